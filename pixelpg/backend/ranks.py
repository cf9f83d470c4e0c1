"""The synchronous workers of one job. A lone process is a job of one."""

import itertools
import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pixelpg.backend.serialise import from_bytes, to_bytes
from pixelpg.errors import PeerLost

JOIN_SECONDS = 600
LEADER_PATIENCE = 10  # times the usual wait, since the leader alone evaluates and saves


@dataclass
class Ranks:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    rendezvous: str = "env://"
    _wait: timedelta = timedelta(seconds=JOIN_SECONDS)
    _host_group: Any = None
    _device_group: Any = None
    _patient_group: Any = None

    @classmethod
    def from_environment(cls) -> "Ranks":
        """Read what torchrun has set."""
        if "MASTER_ADDR" not in os.environ:
            return cls()
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        rank, size, local_rank, local_size = (int(os.environ.get(*pair)) for pair in names.items())
        return cls(rank, size, local_rank, local_size)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        with self._talking():
            dist.init_process_group("gloo", self.rendezvous, self._wait, self.size, self.rank)
        yield
        dist.destroy_process_group()  # not after a failure, when it could wait on a dead worker

    def configure(self, device: torch.device, timeout: float) -> None:
        """From now, wait `timeout` seconds at most, and send gradients by NCCL if we can."""
        if self.size == 1:
            return
        # NCCL refuses two workers on one GPU; gloo takes CUDA tensors too.
        places = self.gather((platform.node(), str(device)))
        nccl = len(set(places)) == self.size and all("cuda" in name for _, name in places)
        with self._talking():
            self._wait = timedelta(seconds=timeout)
            self._host_group = self._device_group = dist.new_group(timeout=self._wait)
            self._patient_group = dist.new_group(timeout=self._wait * LEADER_PATIENCE)
            if nccl and dist.is_nccl_available():
                self._device_group = dist.new_group(timeout=self._wait, backend="nccl")

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up across workers, in place."""
        if self.size > 1:
            with self._talking():
                shared = tensor.cpu() if tensor.is_mps else tensor  # gloo has no mps
                dist.all_reduce(shared, group=self._device_group)
                if shared is not tensor:
                    tensor.copy_(shared)
        return tensor

    def meet(self) -> None:
        """Wait for everyone. The leader's error names any worker that doesn't come."""
        if self.size > 1:
            with self._talking():
                dist.monitored_barrier(self._host_group, self._wait, wait_all_ranks=True)

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        """Every worker's value, by rank. Without `to_all`, only the leader gets them."""
        if self.size == 1:
            return [value]
        if not self.leads:
            self._send(value, [0], self._host_group)
            return self._receive(0, self._host_group) if to_all else []
        values = [value, *(self._receive(rank, self._host_group) for rank in self._others)]
        if to_all:
            self._send(values, self._others, self._host_group)
        return values

    def broadcast(self, value: Any) -> Any:
        """The leader's value."""
        if not self.leads:
            return self._receive(0, self._patient_group)
        self._send(value, self._others, self._patient_group)
        return value

    def scatter(self, values: list[Any]) -> Any:
        """This worker's entry in the leader's list."""
        if not self.leads:
            return self._receive(0, self._host_group)
        for rank in self._others:
            self._send(values[rank], [rank], self._host_group)
        return values[0]

    @property
    def _others(self) -> range:
        return range(1, self.size)

    def _send(self, value: Any, ranks: Sequence[int], group: Any) -> None:
        """As tensors and JSON. torch's calls for objects would unpickle what the network brings."""
        if ranks:
            data = torch.frombuffer(bytearray(to_bytes(value)), dtype=torch.uint8)
            with self._talking():
                for rank, tensor in itertools.product(ranks, (torch.tensor([len(data)]), data)):
                    dist.send(tensor, rank, group)

    def _receive(self, rank: int, group: Any) -> Any:
        with self._talking():
            dist.recv(size := torch.zeros(1, dtype=torch.int64), rank, group)
            dist.recv(data := torch.empty(int(size), dtype=torch.uint8), rank, group)
        return from_bytes(data.numpy().tobytes())

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            first_line = str(error).strip().partition("\n")[0]
            detail = re.sub(r"\[\S+:\d+\] ", "", first_line).partition(". ")[0].rstrip(".")
            raise PeerLost(
                f"worker {self.rank} lost touch with the others: {detail:.300}. "
                "If a worker is just slow, raise env.timeout."
            ) from None
