"""Keep child processes from outliving their parent, and say how one ended."""

import os
import signal
import threading
import time


def exit_with_parent() -> None:
    """End this process soon after its parent has gone, however the parent went."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with code {code}"
