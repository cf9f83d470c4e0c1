"""Rollouts, how they are written while acting, and the batches that are cut from them."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.graphs import traced
from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import copy_into, tree_map
from pixelpg.maths.distributions import Distribution
from pixelpg.maths.returns import lambda_returns
from pixelpg.nets.policy import Acted, Inputs, Policy, settle_precision
from pixelpg.nets.views import draw_tints
from pixelpg.specs import Picture, Team

UNALTERED = 1 / 8  # of the pictures of a batch that is shifted or tinted
TURNS_PADDED_TO = 2
MOST_VIEWED = 2**25  # numbers in a rollout that keeps its views, which then take 134 MB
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

    def tinted(self, strength: float, team: Team, runtime: Runtime) -> "Batch":
        """Have the network change the contrast and colours of each column's pictures."""
        rng, columns = runtime.streams["tint"], self.live.shape[1]
        tints = tuple(
            runtime.upload(draw_tints(rng, columns, spec.channels, strength)[None])
            for spec in team.inputs
            if isinstance(spec, Picture)
        )
        return self._replace(inputs=self.inputs._replace(tints=tints))

    def partly_unaltered(self, runtime: Runtime) -> "Batch":
        """Undo the shifts and tints of a few columns, on which a learner can measure its policy."""
        plain = runtime.streams["unaltered"].random((1, self.live.shape[1])) < UNALTERED
        weights, inputs = runtime.upload(plain / np.float32(UNALTERED)), self.inputs
        shifts = tuple(x * (weights == 0)[..., None] for x in inputs.shifts)
        tints = tuple(x * (weights == 0)[..., None, None] for x in inputs.tints)
        return self._replace(inputs=inputs._replace(shifts=shifts, tints=tints, plain=(weights,)))

    def as_played(self, values: Tensor) -> Tensor:
        """Weigh a value for each row, so that its mean is that over unaltered pictures alone."""
        return values * self.inputs.plain[0] if self.inputs.plain else values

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


def own_turns(rollouts: dict[str, Rollout], runtime: Runtime) -> dict[str, Rollout]:
    """Leave out the rows in which a seat waits, so that its next row is its next decision. Each
    decision gets what the seat earns until then. A last one whose outcome is still to come has no
    weight, and stays for its value."""
    by_env = [x.live.unflatten(1, (runtime.env_count, -1)) for x in rollouts.values()]
    nobody = ~torch.cat(by_env, 2).any(2)  # such rows end an episode that was cut short
    own = {}
    for (name, rollout), seats in zip(rollouts.items(), by_env, strict=True):
        kept = (seats | nobody[..., None]).flatten(1)
        reward, terminated = rollout.reward.clone(), rollout.terminated.clone()
        reward[-1], terminated[-1] = 0, False
        for t in reversed(range(len(kept) - 1)):
            waits = ~kept[t + 1] & ~terminated[t]
            reward[t] += reward[t + 1] * waits
            terminated[t] |= terminated[t + 1] & waits
        # All workers must take as many gradient steps, and a GPU wants few shapes.
        most = max(runtime.ranks.gather(int(kept.sum(0).max())))
        order = (~kept).byte().argsort(dim=0, stable=True)[: most + 1 + -most % TURNS_PADDED_TO]
        at = order, torch.arange(kept.shape[1], device=kept.device)
        turns = rollout._replace(reward=reward, terminated=terminated)
        turns, kept = tree_map(lambda x: x[at], (turns, kept))  # noqa: B023
        goes_on = (kept & ~turns.inputs.first).roll(-1, 0)
        own[name] = turns._replace(live=turns.live & (turns.terminated | goes_on))
    return own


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


def with_views(rollout: Rollout, policy: Policy) -> Rollout:
    """Add room for the inputs as the actor is shown them. On a CPU, normalising and centring a
    picture costs as much as learning from it, so a learner gains by not doing that again."""
    obs, costly = rollout.inputs.obs, policy.spec.model.normalize_inputs or policy.locator
    if not (costly and rollout.live.is_cpu) or sum(x.numel() for x in obs) > MOST_VIEWED:
        return rollout
    views = tuple(torch.zeros(x.shape) for x in obs)
    return rollout._replace(inputs=rollout.inputs._replace(views=views))


def acting_function(policy: Policy) -> Callable[[Inputs, Tensor], tuple[Acted, Tensor, Tensor]]:
    """`policy.act`, with what the environment needs packed so that one transfer brings it back.
    It fills in the inputs' views."""

    def act(inputs: Inputs, noise: Tensor) -> tuple[Acted, Tensor, Tensor]:
        if inputs.views:
            copy_into(inputs.views, tuple(policy.shown(inputs._replace(views=()))))
        acted, carry = policy.act(inputs, noise)
        probabilities = acted.distribution.log_probs[0].exp().flatten(1)
        return acted, carry, torch.cat([acted.action[0], probabilities], dim=1)

    return act


class RolloutWriter:
    """Writes some columns of one team's rollout, on the learner's device, and acts on them."""

    def __init__(
        self, policy: Policy, rollout: Rollout, runtime: Runtime, columns: slice = slice(None)
    ) -> None:
        self._policy, self._columns = policy, columns
        self.move_to(rollout)
        self._act = runtime.accelerate(acting_function(policy), "acting")
        self._width, self._mask_shape = policy.team.actions.width, policy.team.actions.mask_shape
        self._pinned: Any = None
        self._untried_precision = ""  # a precision that has yet to be tried on real observations
        if runtime.device.type == "cuda":
            self._untried_precision = runtime.precision
            self._pinned = tree_map(lambda x: x.cpu().pin_memory(), self._places(1))

    def move_to(self, rollout: Rollout) -> None:
        self.rollout = share = tree_map(lambda x: x[:, self._columns], rollout)
        # Making a view costs as much as copying a small row, so each is made once.
        self._places = functools.cache(functools.partial(_places_of_rows, share))
        self._row = functools.cache(lambda t: tree_map(lambda x: x[t : t + 1], share[:2]))

    def trace(self) -> None:
        """For a writer that acts beside others, whose threads would else queue for the GIL."""
        if not self._policy.spec.model.encoder.is_code:  # a user's may branch on values
            inputs = tree_map(lambda x: x[:1], self.rollout.inputs)
            noise = self._policy.draw_noise(np.random.default_rng(0), *inputs.first.shape)
            self._act = traced(self._act, self._policy, inputs, torch.from_numpy(noise))

    def write(self, t: int, rows: tuple[Any, ...]) -> None:
        """Write the `Rows` of step `t`, which hold the outcome of the step before it."""
        sources = tuple(map(torch.from_numpy, (*rows[0], *rows[1:])))
        if self._pinned:  # free for reuse: acting has waited for the device since the last copy
            copy_into(self._pinned, sources)
            sources = self._pinned
        copy_into(self._places(t), sources)

    def act(self, t: int, noise: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The flat actions, and the probabilities of their discrete choices."""
        rollout = self.rollout
        inputs, place = self._row(t)
        if self._untried_precision:
            settle_precision(self._policy, inputs, self._untried_precision)
            self._untried_precision = ""
        acted, carry, packed = self._act(inputs, noise[None, self._columns])
        copy_into(place, acted)
        if carry.numel() and t + 1 < len(rollout.live):
            # A seat that waits for its turn remembers nothing new.
            rollout.inputs.carry[t + 1] = carry.where(rollout.live[t, :, None], inputs.carry[0])
        on_host: np.ndarray = packed.cpu().numpy()  # the step's one wait for the device
        probabilities = on_host[:, self._width :].reshape(len(on_host), *self._mask_shape)
        return on_host[:, : self._width], probabilities

    def wrap_around(self) -> None:
        """The last row of one rollout is the first of the next."""
        rows = self.rollout.inputs._replace(views=()), self.rollout.live
        copy_into(tree_map(lambda x: x[0], rows), tree_map(lambda x: x[-1], rows))


def _places_of_rows(rollout: Rollout, t: int) -> tuple[Tensor, ...]:
    # Before row 0, the outcome lands in the last row, whose own is never read.
    inputs, _, live, reward, terminated = rollout
    now = [x[t] for x in (*inputs.obs, inputs.mask, inputs.first, live)]
    return (*now, reward[t - 1], terminated[t - 1])
