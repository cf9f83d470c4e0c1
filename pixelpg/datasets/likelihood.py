"""Actions as the environment receives them, and how likely a policy is to take them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pixelpg.errors import InputError
from pixelpg.maths.distributions import ILLEGAL, Distribution
from pixelpg.preprocessing.actions import finite_span
from pixelpg.specs import Actions

ROUNDING = 1e-5  # of half a box's width


class ActionDistribution(NamedTuple):
    """A lone agent's distribution over each of `N` decisions."""

    log_probs: np.ndarray  # [N, choices, options]; minus infinity where illegal
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, distribution: Distribution) -> "ActionDistribution":
        log_probs, mean, log_std = (x.detach().flatten(0, 1).double().numpy() for x in distribution)
        return cls(np.where(log_probs > ILLEGAL / 2, log_probs, -np.inf), mean, np.exp(log_std))

    def greedy(self) -> "ActionDistribution":
        best = np.arange(self.log_probs.shape[-1]) == self.log_probs.argmax(-1)[..., None]
        return self._replace(log_probs=np.where(best, 0.0, -np.inf))


class LoggedActions:
    """Logged actions as rows: each choice's option, then each dimension in the space's units."""

    def __init__(self, actions: Actions) -> None:
        self.leaves = actions.leaves()
        self.choices = len(actions.choices)
        boxes = [leaf for leaf in self.leaves.values() if leaf.kind == "box"]
        self._low = np.array([bound for box in boxes for bound in box.low])
        self._high = np.array([bound for box in boxes for bound in box.high])
        self._whole = np.array([_is_whole(box) for box in boxes for _ in box.low], bool)
        self._centre, self._half_width = finite_span(self._low, self._high)

    def rows(self, columns: Sequence[np.ndarray], overshoot: float = 0) -> np.ndarray:
        """Take `[N, ...]` values for each leaf of the action space, and check them. A continuous
        one may pass its bounds by `overshoot` half-widths, as one does before a game clips it."""
        choices, reals = [], []
        for leaf, column in zip(self.leaves.values(), columns, strict=True):
            values = np.reshape(column, (len(column), -1)).astype(float)
            low, high = np.array(leaf.low), np.array(leaf.high)
            if values.shape[1] != len(low):
                raise InputError(
                    f"the actions have shape {column.shape[1:]}, and the policy's action space "
                    f"has {leaf.shape}"
                )
            slack = finite_span(low, high)[1] * (not _is_whole(leaf))
            past = abs(values - values.clip(low, high))
            values = np.where(past < ROUNDING * slack, values.clip(low, high), values)
            fits = np.isfinite(values) & (past <= max(overshoot, ROUNDING) * slack)
            fits = (fits & (values == values.round()) if _is_whole(leaf) else fits).all(axis=1)
            if not fits.all():
                raise InputError(
                    f"the action {column[fits.argmin()]} isn't in the policy's action space, "
                    f"which runs from {low.squeeze()} to {high.squeeze()}"
                )
            reals.append(values) if leaf.kind == "box" else choices.append(values - low)
        return np.hstack([*choices, *reals])

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """As the network has them."""
        clipped = rows[..., self.choices :].clip(self._low, self._high)
        reals = (clipped - self._centre) / self._half_width.clip(min=1e-30)
        return np.concatenate([rows[..., : self.choices], reals], -1, dtype=np.float32)

    def log_probability(self, rows: np.ndarray, distribution: ActionDistribution) -> np.ndarray:
        """A continuous value has a density, in the space's own units. On a bound, or in a box of
        integers, it has the probability of all that is clipped or rounded to it."""
        chosen, values = rows[:, : self.choices, None].astype(int), rows[:, self.choices :]
        total = np.take_along_axis(distribution.log_probs, chosen, -1).sum((1, 2))
        mean = self._centre + self._half_width * distribution.mean
        deviation = (self._half_width * distribution.deviation).clip(min=1e-30)
        start = np.where(values == self._low, -np.inf, values - self._whole / 2)
        end = np.where(values == self._high, np.inf, values + self._whole / 2)
        start, end = (start - mean) / deviation, (end - mean) / deviation
        # Mirrored into the lower tail, where the difference keeps its precision.
        mass = np.where(
            start > 0,
            special.ndtr(-start) - special.ndtr(-end),
            special.ndtr(end) - special.ndtr(start),
        )
        density = -0.5 * ((values - mean) / deviation) ** 2 - np.log(deviation * (2 * np.pi) ** 0.5)
        with np.errstate(divide="ignore"):
            return total + np.where(start < end, np.log(mass), density).sum(axis=1)

    def contrasts(self, rows: np.ndarray, distribution: ActionDistribution) -> np.ndarray:
        """Whether each option was taken, and each continuous value and its square, all less their
        means under the distribution."""
        chances = np.exp(distribution.log_probs)
        taken = rows[:, : self.choices, None] == np.arange(chances.shape[-1])
        values, (nodes, weights) = self.flat(rows)[:, self.choices :], special.roots_hermitenorm(9)
        drawn = self._bounded(distribution.mean + distribution.deviation * nodes[:, None, None])
        moments = [values**k - np.average(drawn**k, 0, weights) for k in (1, 2)]
        return np.hstack([(taken - chances).reshape(len(rows), -1), *moments], dtype=np.float32)

    def likeness(self, rows: np.ndarray, distribution: ActionDistribution) -> np.ndarray:
        """How likely each action was, as a share of how likely the likeliest is."""
        chosen, log_probs = rows[:, : self.choices, None].astype(int), distribution.log_probs
        gaps = np.take_along_axis(log_probs, chosen, -1) - log_probs.max(-1, keepdims=True)
        off = self.flat(rows)[:, self.choices :] - self._bounded(distribution.mean)
        return np.exp(gaps.sum((1, 2)) - 0.5 * ((off / distribution.deviation) ** 2).sum(1))

    def _bounded(self, outputs: np.ndarray) -> np.ndarray:
        scale = self._half_width.clip(min=1e-30)
        return outputs.clip((self._low - self._centre) / scale, (self._high - self._centre) / scale)


def _is_whole(leaf: Actions) -> bool:
    return leaf.kind != "box" or np.dtype(leaf.dtype).kind != "f"
