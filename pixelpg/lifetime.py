"""Keep child processes from outliving their parent, and say how one ended."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable

import psutil

PR_SET_PDEATHSIG = 1


def exit_with_parent(parent: int | None = None) -> None:
    """End this process soon after the one that started it has gone, however that went.

    It is named by its id, because on Windows a redirector may stand between the two.
    """
    started_by = multiprocessing.parent_process()
    parent = parent or (started_by.pid if started_by else os.getppid())
    if sys.platform == "linux":  # the thread below can't run while native code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        kill_all(descendants(os.getpid()))
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def descendants(pid: int) -> set[psutil.Process]:
    try:
        return set(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return set()


def kill_all(processes: Iterable[psutil.Process]) -> None:
    """psutil knows a process by its start too, so an id that was reused is safe."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
