"""Write one team's rows into its rollout, on the learner's device, and act on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.tracing import traced
from pixelpg.backend.trees import copy_into, tree_map
from pixelpg.imports import names_code
from pixelpg.learning.batches import Rollout
from pixelpg.maths.distributions import Distribution
from pixelpg.nets.policy import Acted, Inputs, Policy
from pixelpg.nets.precision import settle_precision
from pixelpg.types import Decision, Rows


def blank_rollout(
    policy: Policy,
    length: int,
    columns: int,
    device: torch.device | str,
    start: Rollout | None = None,
) -> Rollout:
    """Zeros, after the rows of `start`."""

    def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(length, columns, *shape, dtype=dtype, device=device)

    actions = policy.team.actions
    obs = tuple(zeros(*s.shape, dtype=getattr(torch, s.dtype.name)) for s in policy.team.inputs)
    first, live, terminated = (zeros(dtype=torch.bool) for _ in range(3))
    inputs = Inputs(
        obs, zeros(*actions.mask_shape, dtype=torch.bool), first, zeros(policy.carry_size)
    )
    mean, log_std = zeros(actions.dimensions), zeros(actions.dimensions)
    distribution = Distribution(zeros(*actions.mask_shape), mean, log_std)
    acted = Acted(zeros(actions.width), zeros(), distribution, zeros())
    rollout = Rollout(inputs, acted, live, zeros(), terminated)
    if start:
        copy_into(tree_map(lambda x: x[: len(start.live)], rollout), start)
    return rollout


def acting_function(policy: Policy) -> Callable[[Inputs, Tensor], tuple[Acted, Tensor, Tensor]]:
    """`policy.act`, with what the environment needs packed so that one transfer brings it back."""

    def act(inputs: Inputs, noise: Tensor) -> tuple[Acted, Tensor, Tensor]:
        acted, carry = policy.act(inputs, noise)
        probabilities = acted.distribution.log_probs[0].exp().flatten(1)
        return acted, carry, torch.cat([acted.action[0], probabilities], dim=1)

    return act


class RolloutWriter:
    def __init__(self, policy: Policy, rollout: Rollout, runtime: Runtime) -> None:
        self.rollout, self._policy = rollout, policy
        self._act = runtime.accelerate(acting_function(policy), "acting")
        self._width, self._mask_shape = policy.team.actions.width, policy.team.actions.mask_shape
        self._pinned: Any = None
        self._unsettled = ""  # a precision that has yet to be tried on real observations
        if runtime.device.type == "cuda":
            self._unsettled = runtime.precision
            self._pinned = tree_map(lambda x: x.cpu().pin_memory(), self._places(1))

    def trace(self) -> None:
        """For a writer that acts beside others, whose threads would else queue for the GIL."""
        if not names_code(self._policy.design.model.encoder):  # a user's may branch on values
            inputs = tree_map(lambda x: x[:1], self.rollout.inputs)
            noise = self._policy.draw_noise(np.random.default_rng(0), *inputs.first.shape)
            self._act = traced(self._act, self._policy, inputs, torch.from_numpy(noise))

    def write(self, t: int, rows: Rows) -> None:
        """Write row `t`, and the outcome of the row before it."""
        sources = tree_map(torch.from_numpy, tuple(rows))
        if self._pinned:  # free for reuse: acting has waited for the device since the last copy
            copy_into(self._pinned, sources)
            sources = self._pinned
        copy_into(self._places(t), sources)

    def act(self, t: int, noise: Tensor) -> Decision:
        rollout = self.rollout
        inputs = tree_map(lambda x: x[t : t + 1], rollout.inputs)
        if self._unsettled:
            settle_precision(self._policy, inputs, self._unsettled)
            self._unsettled = ""
        acted, carry, packed = self._act(inputs, noise[None])
        copy_into(tree_map(lambda x: x[t : t + 1], rollout.acted), acted)
        if carry.numel() and t + 1 < len(rollout.live):
            rollout.inputs.carry[t + 1] = carry
        on_host: np.ndarray = packed.cpu().numpy()  # the step's one wait for the device
        probabilities = on_host[:, self._width :].reshape(len(on_host), *self._mask_shape)
        return Decision(on_host[:, : self._width], probabilities)

    def wrap_around(self) -> None:
        """The last row of one rollout is the first of the next."""
        rows = self.rollout.inputs, self.rollout.live
        copy_into(tree_map(lambda x: x[0], rows), tree_map(lambda x: x[-1], rows))

    def _places(self, t: int) -> tuple:
        # Before row 0, the outcome lands in the last row, whose own is never read.
        inputs, _, live, reward, terminated = self.rollout
        now = tree_map(lambda x: x[t], (inputs.obs, inputs.mask, inputs.first, live))
        return (*now, reward[t - 1], terminated[t - 1])
