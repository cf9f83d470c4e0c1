"""What a learner needs to know about where it runs."""

import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.device import keep_freed_memory, pick_device, usable_cores
from pixelpg.backend.graphs import Graphed
from pixelpg.backend.ranks import Ranks
from pixelpg.config.settings import Config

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


def make_runtime(config: Config, ranks: Ranks, env_count: int) -> Runtime:
    device, streams = pick_device(config.device, ranks.local_rank), Streams(config.seed, ranks.rank)
    keep_freed_memory()
    return Runtime(device, streams, ranks, config.gpu.graphs, config.gpu.precision, env_count)


def cores_for(config: Config, ranks: Ranks) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    # torchrun sets that to 1 unasked, so it counts for a lone process only.
    lone = int(asked) if asked.isdigit() and ranks.size == 1 else 0
    return config.threads or lone or max(1, min(usable_cores() // ranks.local_size, MAX_THREADS))
