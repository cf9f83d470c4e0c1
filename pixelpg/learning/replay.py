"""A replay that keeps each frame once and rebuilds stacks when it is sampled."""

import math

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime, check_fits
from pixelpg.backend.trees import copy_into, leaves, tree_map
from pixelpg.learning.buffers import Rollout
from pixelpg.nets.policy import Inputs, Policy
from pixelpg.specs import Picture, State


class Replay:
    """A ring of rows, `[length, columns]`, that keeps the row contract. Times never wrap: row `t`
    lives at `t % length`."""

    def __init__(
        self, policy: Policy, rows: int, window: int, runtime: Runtime, setting: str = "its size"
    ) -> None:
        """`setting` is what the user is told to lower if memory is short."""
        team = policy.team
        columns = runtime.env_count * len(team.agents)
        self._runtime, self._columns, self._window = runtime, columns, window
        self._stacks = [spec.stack if isinstance(spec, Picture) else 1 for spec in team.inputs]
        self._history = max(self._stacks) - 1
        self._length = max(math.ceil(rows / columns), 2 * (window + self._history + 1))
        self.written = 0

        def ring(device: str | torch.device) -> tuple:
            def zeros(*shape: int, dtype: torch.dtype) -> Tensor:
                return torch.zeros(self._length, columns, *shape, dtype=dtype, device=device)

            frames = tuple(
                zeros(
                    *spec.shape[:-1], spec.shape[-1] // stack, dtype=getattr(torch, spec.dtype.name)
                )
                for spec, stack in zip(team.inputs, self._stacks, strict=True)
            )
            first, live, terminated = (zeros(dtype=torch.bool) for _ in range(3))
            mask = zeros(*team.actions.mask_shape, dtype=torch.bool)
            action, reward = (
                zeros(team.actions.width, dtype=torch.float32),
                zeros(dtype=torch.float32),
            )
            return frames, mask, first, live, action, reward, terminated

        self.size_in_bytes = sum(tensor.nbytes for tensor in leaves(ring("meta")))
        check_fits(
            self.size_in_bytes, runtime.device, f"a replay of {rows:,} rows", f"Lower {setting}."
        )
        self._ring = ring(runtime.device)
        self._frames, self._mask, self._first, self._live = self._ring[:4]
        self._action, self._reward, self._terminated = self._ring[4:]

    @property
    def rows(self) -> int:
        """How many rows can start a sample."""
        return max(0, self.written - self._window - self._oldest) * self._columns

    @property
    def _oldest(self) -> int:
        return 0 if self.written <= self._length else self.written - self._length + self._history

    def add(self, rollout: Rollout) -> None:
        inputs = rollout.inputs
        pairs = zip(inputs.obs, self._frames, strict=True)
        newest = tuple(x[..., -kept.shape[-1] :] for x, kept in pairs)
        new = newest, inputs.mask, inputs.first, rollout.live, rollout.acted.action
        steps = len(rollout.live) - 1
        kept = min(steps, self._length)
        if self.written:  # a resume may start new episodes, which leaves a row with no successor
            last = (self.written - 1) % self._length
            self._live[last] &= self._terminated[last] | ~inputs.first[0]
        self.written += steps
        at = (
            torch.arange(self.written - kept, self.written, device=self._live.device) % self._length
        )
        for ring, rows in zip(leaves(self._ring), leaves((*new, *rollout[3:])), strict=True):
            ring.index_copy_(0, at, rows[steps - kept : steps])

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Times and columns at which windows start."""
        rng = self._runtime.streams["replay"]
        time = rng.integers(self._oldest, self.written - self._window, count)
        both = self._runtime.upload(np.stack([time, rng.integers(self._columns, size=count)]))
        return both[0], both[1]

    def window(self, time: Tensor, column: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Live, action, reward and terminated of the `window + 1` rows from each start."""
        at = (time + torch.arange(self._window + 1, device=time.device)[:, None]) % self._length
        fields = self._live, self._action, self._reward, self._terminated
        return tree_map(lambda ring: ring[at, column], fields)

    def inputs(self, time: Tensor, column: Tensor) -> Inputs:
        """What the network saw at these rows, as `[1, count]`."""
        back = torch.arange(self._history + 1, device=time.device)[:, None]
        at = (time - back) % self._length * self._columns + column
        first = self._first.flatten()[at]
        # A frame belongs to the stack unless an episode started after it.
        present = first.cumsum(0) - first.long() == 0
        inputs = []
        for frames, stack in zip(self._frames, self._stacks, strict=True):
            parts = []
            for age in reversed(range(stack)):
                frame = frames.flatten(0, 1).index_select(0, at[age])
                parts.append(frame.mul_(present[age].view(-1, 1, 1, 1)) if age else frame)
            inputs.append((torch.cat(parts, -1) if stack > 1 else parts[0])[None])
        mask = self._mask.flatten(0, 1)[at[:1]]
        return Inputs(tuple(inputs), mask, first[:1], self._reward.new_zeros(1, len(time), 0))

    def state_dict(self) -> State:
        return {"written": self.written, "ring": [x[: self.written] for x in leaves(self._ring)]}

    def load_state_dict(self, state: State) -> None:
        written, ring = state["written"], tuple(state["ring"])
        length, columns = ring[0].shape[:2]
        if columns == self._columns and length == min(written, self._length):
            self.written = written
            copy_into(tree_map(lambda x: x[:written], self._ring), ring)
        else:
            self._deal(tuple(x.roll(-written, 0) if written > length else x for x in ring))

    def _deal(self, ring: tuple[Tensor, ...]) -> None:
        """Take the rows, oldest first, of a replay of another shape. Its columns are laid end to
        end and cut anew, and the rows beside each cut are no longer learned from."""
        length, columns = ring[0].shape[:2]
        kept = min(length, self._length * self._columns // columns)
        self.written = kept * columns // self._columns
        place = torch.arange(self.written * self._columns).view(self._columns, self.written).T
        time, column = place % max(kept, 1), place // max(kept, 1)
        for target, source in zip(leaves(self._ring), ring, strict=True):
            target[: self.written] = source[length - kept + time, column]
        row = torch.arange(self.written)[:, None]
        cut = (time.minimum(row) < self._history) | (time == kept - 1) | (row == self.written - 1)
        self._live[: self.written] &= ~cut.to(self._live.device)
