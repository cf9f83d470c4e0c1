"""What a worker is asked to do, how it is asked to stop, and what it reports back."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pixelpg.config.layers import Layer, validate
from pixelpg.envs.trial import Trial
from pixelpg.planning.inherit import Starts
from pixelpg.storage.trust import Trust, code_in, remember
from pixelpg.training.hooks import AfterUpdate

REPEAT_SECONDS = 1.0  # a signal to a process group can reach us twice; that is no second Ctrl-C


@dataclass(frozen=True)
class Job:
    settings: Layer  # all that the user gave for a new run; the changes for one that resumes
    folder: Path | None
    starts: Starts = field(default_factory=dict)
    trust: Trust | None = None  # of the run that it resumes
    progress: bool = True
    hook: AfterUpdate | None = None
    hook_name: str = ""  # for the commands that the run suggests
    trial: Trial | None = None  # if several seeds share one

    def remember_code(self, run: Path) -> None:
        """So that this process can open the run again, though its code has no importable name."""
        given = {
            place: ref
            for place, ref in code_in(validate(self.settings)).items()
            if ref.target is not None
        }
        remember(run, (self.trust.code if self.trust else {}) | given)


@dataclass(frozen=True)
class Run:
    """A run that has stopped. It can be passed wherever a run's path is wanted."""

    path: Path
    steps: int
    score: float | None  # the mean of the last 20 training episodes
    seconds: float
    time_spent: dict[str, float]  # seconds in the environment, in acting and in updates
    random_score: float | None = None
    diagnosis: str = ""  # how it did against random play and, if it didn't learn, what to try

    def __fspath__(self) -> str:
        return str(self.path)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, after it was saved."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"interrupted at step {self.run.steps:,}; the run is saved in {self.run.path}"


@contextlib.contextmanager
def stop_requests(announce: bool = True) -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a stop was asked for. A second Ctrl-C stops at once."""
    asked: list[float] = []

    def handle(number: int, _: object) -> None:
        if not asked:
            asked.append(time.monotonic())
            if announce:  # Ctrl-C also ends a `tee` that reads stderr, and that mustn't end us
                with contextlib.suppress(OSError):
                    os.write(2, b"\nSaving after this update. Ctrl-C again stops at once.\n")
        elif number == signal.SIGINT and time.monotonic() - asked[0] > REPEAT_SECONDS:
            raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield lambda: bool(asked)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
