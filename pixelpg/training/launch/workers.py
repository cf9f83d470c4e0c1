"""Start processes that train: synchronous workers, which all end if one fails, or lone runs.

Run as a module, this is one worker. The pickles pass only between a parent and its own children.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from pixelpg.config.settings import Config
from pixelpg.envs.factory import pack, unpack
from pixelpg.errors import (
    InputError,
    PeerLost,
    PixelpgError,
    RunError,
    printing_notices,
    show_cause,
)
from pixelpg.lifetime import descendants, describe_exit, exit_with_parent, kill_all
from pixelpg.training.job import Interrupted, Job, Outcome, Run, outcome_of
from pixelpg.training.launch.hook_relay import LauncherEnd
from pixelpg.training.launch.signals import stop_requests
from pixelpg.training.progress import restore_terminal

POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0  # after one worker fails, for the others to say what they saw
WIND_DOWN_SECONDS = 60.0  # after one has finished, for the others to close their environments
WORKER_BYTES = 150_000_000  # the least that a process with torch takes
_INTERFACES = psutil.net_if_addrs().items()
LOOPBACK = next((name for name, a in _INTERFACES if "127.0.0.1" in (x.address for x in a)), "lo")
STOP = "stop"  # a file that asks the workers to save, since Windows has no signal that does


def launch(job: Job, config: Config) -> Run:
    count = config.workers
    if count * WORKER_BYTES > psutil.virtual_memory().available:
        raise InputError(f"{count} workers don't fit in this machine's memory. Lower --workers.")
    network = {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
    return _conclude(*_run_all([job] * count, config, network, together=True))


def launch_apart(jobs: list[Job], config: Config, cores: int) -> tuple[list[Outcome], bool]:
    """How each run ended, on so many cores of its own, and whether a stop was asked for."""
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(cores))}
    results, codes, interrupted = _run_all(jobs, config, threads, together=False)
    pairs = zip(results, codes, strict=True)
    return [outcome_of(_conclude, [each], [code], interrupted) for each, code in pairs], interrupted


def _run_all(
    jobs: list[Job], config: Config, variables: dict[str, str], together: bool
) -> tuple[list[Any], list[int | None], bool]:
    """Each process's result and exit code, and whether a stop was asked for."""
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory(prefix="pixelpg-") as scratch, stop_requests(False) as asked:
        relay = LauncherEnd(jobs[0].hook, Path(scratch)) if jobs[0].hook else None
        # With -P, a worker imports from where we do, and not from whatever folder it runs in.
        start = [sys.executable, "-P", "-m", __name__, scratch, str(os.getpid())]
        workers: list[subprocess.Popen[bytes]] = []
        try:
            for index, job in enumerate(jobs):
                name = job.env if isinstance(job.env, str) else config.env.id
                sent = replace(job, hook=relay.stand_in if relay else None)
                Path(scratch, f"{index}.job").write_bytes(pack((sent, sys.argv), name))
                command = [*start, str(index), str(len(jobs) if together else 1)]
                # In a session of its own, a worker hears of Ctrl-C from us alone.
                workers.append(subprocess.Popen(command, env=environment, start_new_session=True))
            codes = _watch(workers, asked, Path(scratch, STOP), relay, together)
        finally:
            for worker in workers:
                _kill(worker)
            if relay:
                relay.close()
            reports = [Path(scratch, str(index)) for index in range(len(jobs))]
            if workers and jobs[0].progress and not reports[0].exists():
                restore_terminal()
        results = [pickle.loads(path.read_bytes()) if path.exists() else None for path in reports]
    return results, codes, asked()


def _watch(
    workers: list[subprocess.Popen[bytes]],
    asked: Callable[[], bool],
    stop: Path,
    relay: LauncherEnd | None,
    together: bool,
) -> list[int | None]:
    deadline = float("inf")
    while True:
        codes = [worker.poll() for worker in workers]
        if None not in codes or time.monotonic() > deadline:
            return codes
        if together and (any(codes) or 0 in codes):
            patience = GRACE_SECONDS if any(codes) else WIND_DOWN_SECONDS
            deadline = min(deadline, time.monotonic() + patience)
        if asked():
            stop.touch()
        if not (relay and relay.serve(POLL_SECONDS)):
            time.sleep(POLL_SECONDS)


def _kill(worker: subprocess.Popen[bytes]) -> None:
    """With its environment processes, and what they started."""
    if worker.poll() is None:
        kill_all(descendants(worker.pid))
        worker.kill()
    with contextlib.suppress(OSError, AttributeError):  # orphans, where there are groups
        os.killpg(worker.pid, signal.SIGKILL)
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
            raise RunError(f"worker {rank}: {result}") if len(results) > 1 else result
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


def _pass_on_stop(stop: Path) -> None:
    while not stop.exists():
        time.sleep(0.1)
    signal.raise_signal(signal.SIGTERM)


def _work(scratch: Path, parent: int, index: int, count: int) -> None:
    exit_with_parent(parent)
    threading.Thread(target=_pass_on_stop, args=(scratch / STOP,), daemon=True).start()
    from pixelpg.backend.ranks import Ranks
    from pixelpg.training.session import run_job

    result: Any
    try:
        rank = index % count
        ranks = Ranks(rank, count, rank, count, f"file://{scratch / 'rendezvous'}")
        job, sys.argv = unpack((scratch / f"{index}.job").read_bytes())
        with printing_notices():
            result = run_job(job, ranks)
    except (PixelpgError, Interrupted) as error:
        show_cause(error)
        result = error
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        result = RunError(f"{type(error).__name__}: {error}")
    (draft := scratch / f"{index}.draft").write_bytes(pickle.dumps(result))
    draft.replace(scratch / str(index))
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(0 if isinstance(result, Run | Interrupted) else 1)  # a broken group can hang at exit


if __name__ == "__main__":
    _work(Path(sys.argv[1]), *map(int, sys.argv[2:]))
