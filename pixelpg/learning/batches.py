"""Rollouts, and the batches that are cut from them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import tree_map
from pixelpg.nets.policy import Acted, Inputs

PAD_TO = 32  # few distinct shapes, so that kernels and graphs are reused


class Rollout(NamedTuple):
    """One team's experience, `[T + 1, B]`. The last row is only there for its value."""

    inputs: Inputs
    acted: Acted
    live: Tensor
    reward: Tensor
    terminated: Tensor


class Batch(NamedTuple):
    """What a loss needs, `[T, B]`. Columns are independent, so any of them make a batch."""

    inputs: Inputs
    live: Tensor
    action: Tensor
    targets: tuple[Tensor, ...]


def to_batch(rollout: Rollout, *targets: Tensor) -> Batch:
    """Without memory every row is a column of its own; with it, sequences stay whole."""
    rows = tree_map(lambda x: x[:-1], (rollout.inputs, rollout.live, rollout.acted.action))
    batch = Batch(*rows, targets)
    if rollout.inputs.carry.shape[-1]:
        return batch
    return tree_map(lambda x: x.flatten(0, 1).unsqueeze(0), batch)


def shuffled(batch: Batch, rows: int, runtime: Runtime) -> Iterator[Batch]:
    """Every column once, in minibatches of one shape and of about `rows` rows."""
    length, columns = batch.live.shape
    count = math.ceil(columns / max(1, rows // length))
    order = np.full(count * math.ceil(columns / count), -1)
    order[:columns] = runtime.streams["shuffle"].permutation(columns)
    for index in runtime.upload(order.reshape(-1, count).T.copy()):
        yield take(batch, index)


def chunks(batch: Batch, rows: int) -> Iterator[Batch]:
    length, columns = batch.live.shape
    width = max(1, rows // length)
    if width >= columns:
        yield batch
        return
    for start in range(0, columns, width):
        yield tree_map(lambda x: x[:, start : start + width], batch)  # noqa: B023


def without_idle_columns(batch: Batch, runtime: Runtime) -> Batch:
    """Skip the padding of short episodes. This waits for the device, so call it once an update."""
    if len(batch.live) > 1:
        return batch
    index = np.flatnonzero(batch.live[0].cpu().numpy())
    padding = np.full(-len(index) % PAD_TO if len(index) else PAD_TO, -1)
    return take(batch, runtime.upload(np.concatenate([index, padding])))


def take(batch: Batch, index: Tensor) -> Batch:
    """The given columns. An index of -1 is padding, which has no weight."""
    safe = index.clamp(min=0)

    def select(x: Tensor) -> Tensor:  # selecting along the first axis is much the faster
        return x[0].index_select(0, safe)[None] if len(x) == 1 else x.index_select(1, safe)

    taken = tree_map(select, batch)
    return taken._replace(live=taken.live & (index >= 0))


def shift_pictures(batch: Batch, most: int, runtime: Runtime) -> Batch:
    """Move each column's pictures by up to `most` pixels, repeating the edge (Kostrikov 2020)."""
    columns, device = batch.live.shape[1], batch.live.device

    def shift(x: Tensor) -> Tensor:
        if x.dim() != 5:
            return x
        offsets = runtime.upload(
            runtime.streams["shift"].integers(-most, most + 1, (2, columns, 1))
        )
        down, across = (
            (torch.arange(side, device=device) + offset).clamp(0, side - 1)
            for side, offset in zip(x.shape[2:4], offsets, strict=True)
        )
        column = torch.arange(columns, device=device)[:, None, None]
        return x[:, column, down[:, :, None], across[:, None, :]]

    return batch._replace(inputs=batch.inputs._replace(obs=tree_map(shift, batch.inputs.obs)))
