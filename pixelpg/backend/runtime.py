"""Where a learner runs: its device, threads, random streams and fellow workers."""

import contextlib
import ctypes
import gc
import os
import re
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from pixelpg.backend.graphs import Graphed
from pixelpg.backend.ranks import Ranks
from pixelpg.errors import InputError, RunError, flag, log

MAX_THREADS = 16  # these networks are too small to gain from more


class Streams:
    """Named random streams, derived from the update's number so that none has state to save."""

    def __init__(self, seed: int, rank: int = 0) -> None:
        self._key = (seed, rank)
        self.begin(0)

    def begin(self, update: int) -> None:
        self._update = update
        self._open: dict[str, np.random.Generator] = {}

    def __getitem__(self, name: str) -> np.random.Generator:
        if name not in self._open:
            key = [*self._key, self._update, zlib.crc32(name.encode())]
            self._open[name] = np.random.default_rng(key)
        return self._open[name]


@dataclass
class Runtime:
    device: torch.device
    streams: Streams
    ranks: Ranks = field(default_factory=Ranks)
    graphs: bool = False
    precision: str = "float32"  # of the encoders, on a CUDA device
    env_count: int = 1  # of this worker
    threads: int = 1

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up across workers, in place."""
        return self.ranks.sum(tensor)

    def accelerate(
        self, function: Callable[..., Any], name: str, state: Sequence[Tensor] = ()
    ) -> Callable[..., Any]:
        use = self.graphs and self.device.type == "cuda"
        return Graphed(function, name, state) if use else function

    def upload(self, array: np.ndarray) -> Tensor:
        """Move an array to the device without waiting for it."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def pick_device(name: str, local_rank: int = 0) -> torch.device:
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"there is no device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    gpus = 0 if name in ("cpu", "mps") else torch.cuda.device_count()
    if automatic := name == "auto":
        # Never mps: the networks are too small to repay its cost for each call.
        name = "cuda" if gpus and torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError(f"this machine has no mps device. Use {flag('device', 'cpu')}.")
    if not name.startswith("cuda"):
        return torch.device(name)
    index = int(name[5:]) if name[5:] else local_rank % max(gpus, 1)
    if index >= gpus:
        raise InputError(
            f"there is no device {name}: torch sees {gpus} CUDA devices. "
            f"Use {flag('device', 'auto')} or cpu."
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
            raise InputError(f"{problem}, or use {flag('device', 'cpu')}.") from None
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
    on_device = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    try:
        with on_device, _float32_products():
            yield
    except torch.OutOfMemoryError:
        raise RunError(
            f"{device} ran out of memory. Lower optim.chunk first, which changes no result; then "
            "env.count, learn.rollout_steps or the size of the replay."
        ) from None
    finally:
        torch.set_num_threads(before[0])
        if (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) != before[1:]:
            cudnn.allow_tf32 = before[1] == "tf32"
            cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before[1:]


@contextlib.contextmanager
def _float32_products() -> Iterator[None]:
    """Muon amplifies the rounding of TF32, which the caller may have allowed."""
    matmuls: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before, overall = [each.fp32_precision for each in matmuls], "highest"
    with contextlib.suppress(RuntimeError):  # reading it fails once the caller has set those above
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for each, precision in zip(matmuls, before, strict=True):
            each.fp32_precision = precision


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(allowed or 1, psutil.cpu_count(logical=False) or allowed or 1))


def cores_for(ranks: Ranks) -> int:
    """This worker's share of the machine."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    # torchrun sets that to 1 unasked, so it counts for a lone process only.
    lone = int(asked) if asked.isdigit() and ranks.size == 1 else 0
    return lone or max(1, min(usable_cores() // ranks.local_size, MAX_THREADS))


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
    if size > free_memory(device):  # an earlier run in this process may still hold some
        gc.collect()
        torch.cuda.empty_cache()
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
