"""Turn Ctrl-C and SIGTERM into a request to stop, so that the run can be saved first."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

REPEAT_SECONDS = 1.0  # a signal to a process group can reach us twice; that is no second Ctrl-C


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
