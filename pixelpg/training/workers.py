"""Train in child processes: synchronous workers, which all end if one fails, or lone runs.

A hook stays in the launching process, with its state. The leading worker sends it each line of the
log, answers its calls, and waits for its verdict.
"""

import contextlib
import functools
import math
import os
import queue
import signal
import sys
import tempfile
import threading
import time
import traceback
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil

from pixelpg.backend.processes import Child, Failure, Pipe
from pixelpg.errors import InputError, PeerLost, PixelpgError, RunError, flag
from pixelpg.progress import restore_terminal
from pixelpg.training.hooks import AfterUpdate, Ask, Line, MethodCall
from pixelpg.training.job import Interrupted, Job, Run, stop_requests

POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0  # after one worker fails, for the others to say what they saw
WIND_DOWN_SECONDS = 60.0  # after one has finished, for the others to close their environments
WORKER_BYTES = 150_000_000  # the least that a process with torch takes
_INTERFACES = psutil.net_if_addrs().items()
LOOPBACK = next((name for name, a in _INTERFACES if "127.0.0.1" in (x.address for x in a)), "lo")
STOP = "stop"  # a message that asks a worker to save, since Windows has no signal that does
Ending = Run | Failure | str | None  # a string says how a process died, and None that it hung


def in_workers(job: Job, count: int) -> Run:
    if count * WORKER_BYTES > psutil.virtual_memory().available:
        raise InputError(
            f"{count} workers don't fit in this machine's memory. Lower {flag('workers')}."
        )
    network = {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
    with tempfile.TemporaryDirectory(prefix="pixelpg-") as scratch:
        rendezvous = f"file://{Path(scratch, 'rendezvous')}"
        places = [(rank, count, rank, count, rendezvous) for rank in range(count)]
        return conclude_job(job, *_launch([job] * count, places, network))


def side_by_side(jobs: list[Job], cores: int) -> tuple[list[Ending], bool]:
    """Runs that share the cores. Only the first shows its progress, as bars would collide."""
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(cores // len(jobs)))}
    # Each is a lone worker. Its local rank deals the runs across the machine's GPUs.
    quiet = [replace(job, progress=False) for job in jobs[1:]]
    return _launch([jobs[0], *quiet], [(0, 1, index, 1) for index in range(len(jobs))], threads)


def conclude_job(job: Job, endings: list[Ending], interrupted: bool) -> Run:
    """The job's run, or its first cause of failure, and not what the other workers saw of that."""
    first = endings[0].error if isinstance(endings[0], Failure) else endings[0]
    run = first.run if isinstance(first, Interrupted) else first
    if folder := run.path if isinstance(run, Run) else job.folder:
        job.remember_code(folder)
    if isinstance(first, Run):
        return first
    if isinstance(first, Interrupted):
        raise first
    failures = {rank: each for rank, each in enumerate(endings) if isinstance(each, Failure)}
    for rank, (error, trace) in failures.items():
        if isinstance(error, PixelpgError) and not isinstance(error, PeerLost):
            named = isinstance(error, RunError) and len(endings) > 1
            Failure(RunError(f"worker {rank}: {error}") if named else error, trace).throw()
    if interrupted:
        raise KeyboardInterrupt
    for rank, ending in enumerate(endings):
        if isinstance(ending, str):
            raise RunError(f"worker {rank} {ending}, which ended the job.")
    if None in endings:
        raise RunError(
            f"worker {endings.index(None)} hung, which ended the job. If it is just slow, "
            "raise env.timeout."
        )
    failures[min(failures)].throw()


def _launch(
    jobs: list[Job], places: list[Any], variables: dict[str, str]
) -> tuple[list[Ending], bool]:
    """How each process ended, and whether a stop was asked for. `places` are those of `Ranks`."""
    hook, endings = jobs[0].hook, dict[Child, Ending]()
    with contextlib.ExitStack() as stack:
        asked = stack.enter_context(stop_requests(announce=False))
        workers = []
        for _ in jobs:
            workers.append(Child(_work, variables, detached=True))
            stack.callback(workers[-1].kill)
        for worker, job, place in zip(workers, jobs, places, strict=True):
            worker.send((replace(job, hook=None), place, hook is not None))
        deadline, told = math.inf, False
        while len(endings) < len(workers) and time.monotonic() < deadline:
            running = [worker for worker in workers if worker not in endings]
            for worker in running if asked() and not told else ():
                worker.send(STOP)
                told = True
            wait([worker.connection for worker in running], POLL_SECONDS)
            for worker in running:
                if (ending := _serve(worker, hook)) is not None:
                    endings[worker] = ending
            if endings and places[0][1] > 1:  # synchronous workers can't go on without each other
                failed = not all(map(_saved, endings.values()))
                patience = GRACE_SECONDS if failed else WIND_DOWN_SECONDS
                deadline = min(deadline, time.monotonic() + patience)
    if jobs[0].progress and not isinstance(endings.get(workers[0]), Run | Failure):
        restore_terminal()
    return [endings.get(worker) for worker in workers], asked()


def _saved(ending: Ending) -> bool:
    return isinstance(ending.error if isinstance(ending, Failure) else ending, Run | Interrupted)


def _serve(worker: Child, hook: AfterUpdate | None) -> Ending:
    """Take a worker's message, if it has sent one. Returns how it ended, if it has."""

    def ask(call: MethodCall | None) -> Any:
        worker.send(call)
        try:
            answer = worker.receive()
        except EOFError:
            raise RunError("the workers have ended.") from None
        return answer.throw() if isinstance(answer, Failure) else answer

    try:
        message = worker.receive() if worker.has_news(0) else None
    except EOFError:
        return worker.describe_exit()
    if hook and isinstance(message, dict):
        worker.send(hook(message, ask))
        return None
    return message


def _work(pipe: Pipe) -> None:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    ending: Ending
    try:
        job, place, hooked = pipe.receive()
        threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
        from pixelpg.backend.ranks import Ranks  # these load torch, which a launcher doesn't need
        from pixelpg.training.session import run_job

        relay = functools.partial(_relay, pipe, inbox) if hooked else None
        ending = run_job(replace(job, hook=relay), Ranks(*place))
    except (PixelpgError, Interrupted) as error:
        ending = Failure.of(error)
    except (Exception, SystemExit) as error:
        ending = Failure(RunError(f"{type(error).__name__}: {error}"), traceback.format_exc())
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    pipe.send(ending)
    os._exit(0)  # a broken group of workers can hang at exit


def _listen(pipe: Pipe, inbox: "queue.SimpleQueue[Any]") -> None:
    while True:
        try:
            message = pipe.receive()
        except InputError as error:  # a call of the hook's, which waits for an answer
            pipe.send(Failure.of(error))
        except EOFError:
            return
        else:
            if message == STOP:
                signal.raise_signal(signal.SIGTERM)
            else:
                inbox.put(message)


def _relay(pipe: Pipe, inbox: "queue.SimpleQueue[Any]", line: Line, ask: Ask) -> bool:
    """Stands in for the hook."""
    pipe.send(line)
    while not isinstance(message := inbox.get(), bool):
        try:
            pipe.send(ask(message))
        except PixelpgError as error:
            pipe.send(Failure.of(error))
    return message
