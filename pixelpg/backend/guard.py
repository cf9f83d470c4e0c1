"""Run an environment's code in this process, with a time limit, and name it in what goes wrong.

An environment may change the working folder or torch's defaults. It finds them as it left them,
and so does pixelpg. The clock is a thread that counts the seconds of the call in progress, and
sends SIGINT, which every platform has and which also ends a wait.
"""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from pixelpg.errors import EnvFault, RunError, Unresponsive, log

TICK_SECONDS = 0.25
DEAF_SECONDS = 10.0  # of interrupts that native code may ignore before we give up


def silence(seconds: float) -> str:
    return f"it gave no answer for {seconds:g} s. If it is just slow, raise env.timeout."


class _Stalled(BaseException):
    """No Exception, which a retry loop in the environment would swallow."""


@dataclass
class Call:
    """The call that is in progress."""

    timeout: float
    env: int | str = 0
    step: int = 0
    seconds: float = 0.0  # counted in ticks, so a suspended process loses no time


@dataclass(frozen=True)
class EnvGuard:
    """The code of one module or file, and how long one call of it may take."""

    name: str = ""
    timeout: float = math.inf

    @contextlib.contextmanager
    def running(self) -> Iterator[Call]:
        calls = _thread.calls
        depth = len(calls)
        try:
            calls.append(Call(self.timeout))
            if depth:
                yield calls[-1]
            else:
                with _own_state(self.name), clock.watching(calls):
                    yield calls[-1]
        except _Stalled:
            raise Unresponsive(silence(self.timeout)) from None
        finally:
            del calls[depth:]

    @contextlib.contextmanager
    def stepping(self, env: int | str = 0, step: int = 0) -> Iterator[Call]:
        """The same, and any failure becomes a `RunError` that names the environment and step."""
        try:
            with self.running() as call:
                call.env, call.step = env, step
                yield call
        except (Exception, SystemExit) as error:  # a game's exit() must not pass for success
            where = f"environment {call.env}, step {call.step}"
            if isinstance(error, EnvFault | Unresponsive):
                kind = RunError if isinstance(error, EnvFault) else Unresponsive
                raise kind(f"{where}: {error}") from None
            if isinstance(error, RunError):
                raise
            raise RunError(f"{where}: it raised {type(error).__name__}: {error}") from error

    def close(self, env: Any) -> None:
        """A failure to close must not hide the error, or the result, that came before it."""
        try:
            with self.running():
                getattr(env, "close", lambda: None)()
        except Unresponsive as stall:
            log.warning(f"the environment's close() failed: {stall}")
        except (Exception, SystemExit) as error:
            log.warning(f"the environment's close() raised {error!r}")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.folder: str | None = None  # ours, during a call


def our_folder() -> Path:
    """The working folder that the user's paths mean, even while a game has changed it."""
    return Path(_thread.folder or Path.cwd())


@contextlib.contextmanager
def _own_state(name: str) -> Iterator[None]:
    ours = _read_state()
    key = name, ours["folder"]
    try:
        _thread.folder = ours["folder"]
        _write_state(_changes.get(key, {}))
        yield
    finally:
        _thread.folder = None
        if "dtype" not in ours and (torch := sys.modules.get("torch")):  # the game imported it
            ours |= {"gradients": True, "dtype": torch.float32}
        _changes[key] = {part: now for part, now in _read_state().items() if now != ours[part]}
        _write_state({part: ours[part] for part in _changes[key]})


def _read_state() -> dict[str, Any]:
    state: dict[str, Any] = {"folder": None}
    with contextlib.suppress(OSError):  # it may have been deleted
        state["folder"] = os.getcwd()  # noqa: PTH109 (a Path takes longer than a small step)
    if torch := sys.modules.get("torch"):
        state |= {"gradients": torch.is_grad_enabled(), "dtype": torch.get_default_dtype()}
    return state


def _write_state(state: dict[str, Any]) -> None:
    if state.get("folder"):
        with contextlib.suppress(OSError):
            os.chdir(state["folder"])
    if "gradients" in state:
        sys.modules["torch"].set_grad_enabled(state["gradients"])
    if "dtype" in state:
        sys.modules["torch"].set_default_dtype(state["dtype"])


class _Clock:
    """Only the main thread takes signals, so only its calls are timed."""

    def __init__(self) -> None:
        self.give_up: Callable[[str], object] = log.warning  # a command ends its process instead
        self._calls: list[Call] = []
        self._lock, self._ticker, self._sent = threading.Lock(), threading.Thread(), False

    @contextlib.contextmanager
    def watching(self, calls: list[Call]) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def handle(number: int, frame: FrameType | None) -> None:
            if self._sent:
                self._sent = False
                late = calls and calls[-1].seconds > calls[-1].timeout
                if late and frame and frame.f_code.co_filename != __file__:
                    raise _Stalled
            elif callable(previous):
                previous(number, frame)
            elif previous != signal.SIG_IGN:
                raise KeyboardInterrupt

        previous = signal.signal(signal.SIGINT, handle)
        try:
            with self._lock:
                self._calls, self._sent = calls, False
                if not self._ticker.is_alive():
                    self._ticker = threading.Thread(target=self._tick, daemon=True)
                    self._ticker.start()
            yield
        finally:
            with self._lock:
                self._calls = []
            signal.signal(signal.SIGINT, signal.SIG_DFL if previous is None else previous)

    def _tick(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                if not (innermost := self._calls[-1:]):
                    self._ticker = threading.Thread()
                    return
                (call,) = innermost
                call.seconds += TICK_SECONDS
                if call.seconds > call.timeout + TICK_SECONDS:
                    self._sent = True
                    _interrupt_main_thread()
            if call.seconds - TICK_SECONDS <= call.timeout + DEAF_SECONDS < call.seconds:
                self.give_up(
                    f"the environment can't be interrupted, and {silence(call.timeout)} With "
                    "env.backend=process it can always be stopped."
                )


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


_changes: dict[tuple[str, str | None], dict[str, Any]] = {}  # by guard's name, and our folder
_thread, clock = _Thread(), _Clock()
