"""Pick a device, and set the process up to compute on it."""

import contextlib
import ctypes
import os
import re
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
import torch

from pixelpg.errors import InputError, RunError, log


def pick_device(name: str, local_rank: int = 0) -> torch.device:
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"there is no device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    gpus = 0 if name in ("cpu", "mps") else torch.cuda.device_count()
    if (
        automatic := name == "auto"
    ):  # the networks are too small for MPS to repay its cost for each call
        name = "cuda" if gpus and torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("this machine has no mps device. Use --device cpu.")
    if not name.startswith("cuda"):
        return torch.device(name)
    index = int(name[5:]) if name[5:] else local_rank % max(gpus, 1)
    if index >= gpus:
        raise InputError(
            f"there is no device {name}: torch sees {gpus} CUDA devices. Use --device auto or cpu."
        )
    device = torch.device("cuda", index)
    try:  # torch lists cards for which it has no kernels, and those with too old a driver
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        problem = (
            f"torch can't compute on {device}: {reason}. Update the driver, or install a build "
            "of torch that supports this card"
        )
        if not automatic:
            raise InputError(f"{problem}, or use --device cpu.") from None
        log.warning(f"{problem}. The CPU is used.")
        return torch.device("cpu")
    return device


@contextlib.contextmanager
def computing(device: torch.device, threads: int) -> Iterator[None]:
    """Set torch up for a run, and leave it afterwards as the caller had it."""
    cudnn: Any = torch.backends.cudnn
    # Reading the older `allow_tf32` raises once the caller has used these.
    before = torch.get_num_threads(), cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    torch.set_num_threads(threads)
    try:
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            yield
    except torch.OutOfMemoryError:
        raise RunError(
            f"{device} ran out of memory. Lower optim.chunk first, which changes no result; then "
            "env.count, learn.rollout_steps or dqn.replay."
        ) from None
    finally:
        torch.set_num_threads(before[0])
        if (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) != before[1:]:
            cudnn.allow_tf32 = before[1] == "tf32"
            cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before[1:]


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(allowed or 1, psutil.cpu_count(logical=False) or allowed or 1))


def single_core_threads(count: int) -> ThreadPoolExecutor:
    """Threads in each of which torch keeps to one core, so that they don't fight."""
    pool, ready, own = ThreadPoolExecutor(count), threading.Barrier(count), torch.get_num_threads()

    def set_up(_: int) -> None:
        torch.get_num_threads()  # a first use sets the thread up, which would undo the next line
        torch.set_num_threads(1)
        ready.wait()  # so that every thread gets one of these calls

    list(pool.map(set_up, range(count)))
    torch.set_num_threads(own)
    return pool


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available


def check_fits(size: int, device: torch.device, what: str, fix: str) -> None:
    if size > (free := free_memory(device)):
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB, but {device} has {free / 1e9:,.1f} GB free. {fix}"
        )


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back, only to fault them in again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 256 << 20)
