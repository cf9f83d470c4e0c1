"""Keep child processes from outliving their parent, and say how one ended."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

PR_SET_PDEATHSIG = 1


def exit_with_parent(parent: int | None = None) -> None:
    """End this process soon after its parent has gone, however the parent went."""
    started_by = multiprocessing.parent_process()
    parent = parent or (started_by.pid if started_by else os.getppid())
    if sys.platform == "linux":  # the thread below can't run while native code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
