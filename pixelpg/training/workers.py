"""Start synchronous workers on this machine, and end them all if one fails.

Run as a module, this is one worker. The pickles pass only between a parent and its own children.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import cloudpickle

from pixelpg.errors import InputError, PeerLost, PixelpgError, RunError, show_cause
from pixelpg.lifetime import describe_exit, exit_with_parent
from pixelpg.training.job import Interrupted, Job, Run
from pixelpg.training.signals import stop_requests

GRACE_SECONDS = 5.0  # after one worker fails, for the others to say what they saw
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def launch(job: Job, count: int) -> Run:
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": LOOPBACK,
        "NCCL_SOCKET_IFNAME": LOOPBACK,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with tempfile.TemporaryDirectory(prefix="pixelpg-") as scratch, stop_requests(False) as asked:
        try:
            Path(scratch, "job").write_bytes(cloudpickle.dumps(job))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"the environment can't be sent to workers: {error}. Give its import path instead."
            ) from None
        workers: list[subprocess.Popen[bytes]] = []
        try:
            for rank in range(count):
                command = [sys.executable, "-m", __name__, scratch, str(rank), str(count)]
                # In a session of its own, a worker hears of Ctrl-C from us alone.
                workers.append(subprocess.Popen(command, env=environment, start_new_session=True))
            codes = _watch(workers, asked)
        finally:
            for worker in workers:
                _kill(worker)
        reports = [Path(scratch, str(rank)) for rank in range(count)]
        results = [pickle.loads(path.read_bytes()) if path.exists() else None for path in reports]
    return _conclude(results, codes, asked())


def _watch(workers: list[subprocess.Popen[bytes]], asked: Any) -> list[int | None]:
    deadline, told = float("inf"), False
    while True:
        codes = [worker.poll() for worker in workers]
        if None not in codes or time.monotonic() > deadline:
            return codes
        if any(codes):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        if asked() and not told:
            told = True
            for worker in workers:
                worker.terminate()
        time.sleep(0.05)


def _kill(worker: subprocess.Popen[bytes]) -> None:
    """With its group, which holds its environment processes."""
    try:
        os.killpg(worker.pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError, AttributeError):
        worker.kill()
    worker.wait()


def _conclude(results: list[Any], codes: list[int | None], interrupted: bool) -> Run:
    """Blame the first cause, not the workers that only saw its effect."""
    if isinstance(results[0], Run):
        return results[0]
    if isinstance(results[0], Interrupted):
        raise results[0]
    for rank, result in enumerate(results):
        if isinstance(result, InputError):
            raise result
        if isinstance(result, RunError) and not isinstance(result, PeerLost):
            raise RunError(f"worker {rank}: {result}")
    if interrupted:
        raise KeyboardInterrupt
    for rank, (result, code) in enumerate(zip(results, codes, strict=True)):
        if result is None and code is not None:
            raise RunError(f"worker {rank} {describe_exit(code)}, which ended the job.")
    if None in results:
        raise RunError(
            f"worker {results.index(None)} hung, which ended the job. If it is just slow, "
            "raise env.timeout."
        )
    raise next(result for result in results if isinstance(result, PeerLost))


def _work(scratch: Path, rank: int, count: int) -> None:
    exit_with_parent()
    from pixelpg.backend.ranks import Ranks
    from pixelpg.training.session import run_job

    result: Any
    try:
        ranks = Ranks(rank, count, rank, count, f"file://{scratch / 'rendezvous'}")
        result = run_job(pickle.loads((scratch / "job").read_bytes()), ranks)
    except (PixelpgError, Interrupted) as error:
        show_cause(error)
        result = error
    except Exception as error:
        traceback.print_exc()
        result = RunError(f"{type(error).__name__}: {error}")
    (scratch / str(rank)).write_bytes(pickle.dumps(result))
    sys.stdout.flush()
    os._exit(0 if isinstance(result, Run | Interrupted) else 1)  # a broken group can hang at exit


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
