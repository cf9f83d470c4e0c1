"""Rollouts, and the batches that are cut from them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import tree_map
from pixelpg.maths.returns import lambda_returns
from pixelpg.nets.policy import Acted, Inputs

PAD_TO = 32  # few distinct shapes, so that kernels and graphs are reused


class Batch(NamedTuple):
    """What a loss needs, `[T, B]`. Columns are independent, so any of them make a batch."""

    inputs: Inputs
    live: Tensor
    action: Tensor
    targets: tuple[Tensor, ...]

    def shuffled(self, rows: int, runtime: Runtime) -> Iterator["Batch"]:
        """Every column once, in minibatches of one shape and of about `rows` rows."""
        length, columns = self.live.shape
        count = math.ceil(columns / max(1, rows // length))
        order = np.full(count * math.ceil(columns / count), -1)
        order[:columns] = runtime.streams["shuffle"].permutation(columns)
        return map(self.take, runtime.upload(order.reshape(-1, count).T.copy()))

    def chunks(self, rows: int) -> Iterator["Batch"]:
        length, columns = self.live.shape
        width = max(1, rows // length)
        for start in range(0, columns, width):
            yield tree_map(lambda x: x[:, start : start + width], self)  # noqa: B023

    def without_idle_columns(self, runtime: Runtime) -> "Batch":
        """Skip the padding of short episodes. It waits for the device: call it once an update."""
        if len(self.live) > 1:
            return self
        index = np.flatnonzero(self.live[0].cpu().numpy())
        padding = np.full(-len(index) % PAD_TO if len(index) else PAD_TO, -1)
        return self.take(runtime.upload(np.concatenate([index, padding])))

    def shifted(self, most: int, runtime: Runtime) -> "Batch":
        """Have the network move each column's pictures by up to `most` pixels (Kostrikov 2020)."""
        shape = (1, self.live.shape[1], 2)
        shifts = tuple(
            runtime.upload(runtime.streams["shift"].integers(-most, most + 1, shape))
            for x in self.inputs.obs
            if x.dim() == 5
        )
        return self._replace(inputs=self.inputs._replace(shifts=shifts))

    def take(self, index: Tensor) -> "Batch":
        """The given columns. An index of -1 is padding, which has no weight."""
        safe = index.clamp(min=0)

        def select(x: Tensor) -> Tensor:  # selecting along the first axis is much the faster
            return x[0].index_select(0, safe)[None] if len(x) == 1 else x.index_select(1, safe)

        taken = tree_map(select, self)
        return taken._replace(live=taken.live & (index >= 0))


class Rollout(NamedTuple):
    """One team's experience, `[T + 1, B]`. The last row is only there for its value. The next
    rollout reuses these tensors, so a learner that keeps any of them must clone it."""

    inputs: Inputs
    acted: Acted
    live: Tensor
    reward: Tensor
    terminated: Tensor

    def returns(self, gamma: float, lam: float) -> Tensor:
        """Lambda returns, `[T, B]`, on the values from the time of acting."""
        return lambda_returns(self.reward, self.terminated, self.live, self.acted.value, gamma, lam)

    def batch(self, *targets: Tensor) -> Batch:
        """Without memory every row is a column of its own; with it, sequences stay whole."""
        rows = tree_map(lambda x: x[:-1], (self.inputs, self.live, self.acted.action))
        batch = Batch(*rows, targets)
        if self.inputs.carry.shape[-1]:
            return batch
        return tree_map(lambda x: x.flatten(0, 1).unsqueeze(0), batch)
