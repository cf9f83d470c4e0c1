"""What a worker is asked to do, and what it reports back."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pixelpg.config.reading import Layer
from pixelpg.envs.factory import EnvLike, name_of
from pixelpg.errors import PixelpgError
from pixelpg.given import Given
from pixelpg.training.hook import AfterUpdate


@dataclass(frozen=True)
class Job:
    settings: Layer  # all that the user gave for a new run; the changes for one that resumes
    env: EnvLike
    folder: Path | None
    algo: str | type | None = None  # as the user gave it
    resume: bool = False
    trust: bool = False
    progress: bool = True
    given: Given = field(default_factory=Given)  # the code in the settings, for another process
    hook: AfterUpdate | None = None

    def objects(self) -> dict[str, Any]:
        """All that was given in place of a name."""
        code = [x for x in (self.env, self.algo) if not isinstance(x, str | os.PathLike | None)]
        return {**self.given, **{name_of(each): each for each in code}}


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


Outcome = Run | PixelpgError | KeyboardInterrupt


def outcome_of(work: Callable[..., Run], *arguments: Any) -> Outcome:
    try:
        return work(*arguments)
    except (PixelpgError, KeyboardInterrupt) as error:
        return error
