"""Interrupt an environment that stalls in this process, as one in its own process would be."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from pixelpg.envs.runner import EnvRunner
from pixelpg.envs.vector import VectorEnvs
from pixelpg.errors import EnvFault

# Each runs one call of an environment, and adds its name and step to a Fault raised inside.
CALLS = {call.__code__ for kind in (EnvRunner, VectorEnvs) for call in (kind.reset, kind.step)}


@contextlib.contextmanager
def interrupting_stalls(timeout: float) -> Iterator[None]:
    """A thread looks at the stack now and then, so that steps cost nothing more."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not hasattr(signal, "pthread_kill"):
        yield
        return
    ident, done = threading.get_ident(), threading.Event()
    stalled: list[FrameType] = []

    def interrupt(_: int, frame: FrameType | None) -> None:
        if _call_in(frame) in stalled:  # and not one that has started since
            raise EnvFault(
                f"it gave no answer for {timeout:g} s. If it is just slow, raise env.timeout."
            )

    def watch() -> None:
        watched, since = None, 0.0
        while not done.wait(min(1.0, timeout / 10)):
            call = _call_in(sys._current_frames().get(ident))
            if call is not watched:
                watched, since = call, time.monotonic()
            elif call and time.monotonic() - since > timeout:
                stalled[:], watched = [call], None
                signal.pthread_kill(ident, signal.SIGUSR2)  # a real signal also ends a wait

    previous = signal.signal(signal.SIGUSR2, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        signal.signal(signal.SIGUSR2, previous or signal.SIG_DFL)


def _call_in(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code not in CALLS:
        frame = frame.f_back
    return frame
