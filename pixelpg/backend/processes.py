"""The one kind of child process, in which environments, workers and seeds all run.

Each is a fresh interpreter, on every platform, with one pipe to its parent. loky starts it without
running the user's script again, so that needs no `__main__` guard. Pickles pass on that pipe alone.
"""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import psutil
from loky.backend import get_context

from pixelpg.backend.guard import TICK_SECONDS
from pixelpg.errors import Audience, InputError, RunError, printing_notices

PR_SET_PDEATHSIG = 1
SAFE_PATH = "PYTHONSAFEPATH"
EXIT_SECONDS = 3.0  # from the end of its pipe to the end of the process


class RemoteTraceback(Exception):
    """The traceback from another process, as text."""


class Failure(NamedTuple):
    """An error on its way to another process. A pickle would lose its cause."""

    error: BaseException
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        trace = traceback.format_exception(error.__cause__) if error.__cause__ else []
        return cls(error, "".join(trace))

    def throw(self) -> NoReturn:
        raise self.error from (RemoteTraceback(self.trace) if self.trace else None)


def pack(message: Any) -> bytes:
    try:
        return cloudpickle.dumps(message)
    except Exception as error:
        raise InputError(
            f"this can't be sent to another process: {error}. Give code by its import path, and "
            "keep to values that can be pickled."
        ) from None


class Pipe:
    """One end of the pipe between a parent and its child."""

    def __init__(self, connection: Any) -> None:  # whose class differs on Windows
        self.connection: Connection = connection

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # a death shows when its answer is due
            self.connection.send_bytes(pack(message))

    def receive(self) -> Any:
        """Raises EOFError if the other process has gone."""
        try:
            data = self.connection.recv_bytes()
        except OSError:
            raise EOFError from None
        try:
            return cloudpickle.loads(data)
        except Exception as error:
            raise InputError(
                f"this can't be rebuilt in another process: {error!r}. Give code by its import "
                "path."
            ) from None


class Child(Pipe):
    """A process that runs `main` with its end of the pipe. One that is `detached` hears of Ctrl-C
    from its parent alone."""

    def __init__(
        self,
        main: Callable[[Pipe], object],
        variables: Mapping[str, str] = {},
        detached: bool = False,
    ) -> None:
        self._descendants: set[psutil.Process] = set()
        try:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                self._process = get_context("loky").Process(
                    target=_run_child,
                    args=(main, theirs, detached, Audience.uses_flags, SAFE_PATH in os.environ),
                    # With a safe path, no file in the working folder passes for a library.
                    env={**variables, SAFE_PATH: "1"},
                )
                self._process.start()
        except OSError as error:
            raise RunError(
                f"can't start another process: {error.strerror}. Lower env.count or workers, or "
                "raise the system's limit (ulimit -n)."
            ) from None
        super().__init__(ours)

    def has_news(self, seconds: float = TICK_SECONDS) -> bool:
        """Whether a message comes within that time. Raises EOFError if the process has ended."""
        with contextlib.suppress(InterruptedError):  # Ctrl-C, on Windows
            ended = self._process.exitcode is not None  # a simulator may hold its pipe open
            if self.connection.poll(seconds):
                return True
            if ended:
                raise EOFError
        return False

    def has_ended(self, seconds: float) -> bool:
        with contextlib.suppress(InterruptedError):
            self._process.join(seconds)
        return self._process.exitcode is not None

    def describe_exit(self) -> str:
        self.has_ended(EXIT_SECONDS)
        if (code := self._process.exitcode or 0) >= 0:
            return f"exited with code {code}"
        names = {int(number): number.name for number in signal.Signals}
        return f"was killed by {names.get(-code, f'signal {-code}')}"

    def note_descendants(self) -> None:
        """Call this early, as they can't be found once a crash has orphaned them."""
        self._descendants |= _descendants(self._process.pid)

    def kill(self) -> None:
        """End it, and whatever it started."""
        if self._process.exitcode is None:
            self.note_descendants()
            self._descendants.add(psutil.Process(self._process.pid))
        _kill_all(self._descendants)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # a detached child leads a group, with any orphans
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self.connection.close()


def _run_child(
    main: Callable[[Pipe], object],
    connection: Connection,
    detached: bool,
    uses_flags: bool,
    keep_safe_path: bool,
) -> None:
    if not keep_safe_path:  # a program that the game starts must find the modules beside it
        del os.environ[SAFE_PATH]
    multiprocessing.set_start_method(None, force=True)  # a game's own processes mustn't get loky's
    if detached and sys.platform != "win32":
        os.setsid()
    if sys.platform == "linux":  # the thread below can't run while native code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with printing_notices(uses_flags), contextlib.suppress(EOFError):
        main(Pipe(connection))


def _exit_with_parent() -> None:
    """The parent is named by its id, because on Windows a redirector may stand between the two."""
    started_by = multiprocessing.parent_process()
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(started_by.pid if started_by else os.getppid())
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    _kill_all(_descendants(os.getpid()))
    os._exit(1)


def _descendants(pid: int) -> set[psutil.Process]:
    try:
        return set(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return set()


def _kill_all(processes: Iterable[psutil.Process]) -> None:
    """psutil knows a process by its start too, so an id that was reused is safe."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
