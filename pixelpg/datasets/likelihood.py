"""How likely a policy is to take an action, as the environment receives it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from pixelpg.errors import InputError
from pixelpg.maths.distributions import ILLEGAL
from pixelpg.nets.actor import Actor
from pixelpg.preprocessing.actions import finite_span
from pixelpg.specs import Actions, Layout, Path


class ActionDistribution(NamedTuple):
    """A lone agent's distribution over one decision."""

    log_probs: np.ndarray  # [choices, options]; minus infinity where illegal
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, actor: Actor) -> "ActionDistribution":
        parts = (part[0, 0].detach().double().numpy() for part in actor.acted.distribution)
        log_probs, mean, log_std = parts
        return cls(np.where(log_probs > ILLEGAL / 2, log_probs, -np.inf), mean, np.exp(log_std))

    def greedy(self) -> "ActionDistribution":
        best = np.arange(self.log_probs.shape[1]) == self.log_probs.argmax(axis=1)[:, None]
        return self._replace(log_probs=np.where(best, 0.0, -np.inf))


def check_solo(layout: Layout) -> None:
    if layout.multi_agent:
        raise InputError(
            "datasets hold the episodes of one agent, and this run has teams. Score it in its "
            "environment, with `pixelpg eval RUN`."
        )


def action_leaves(actions: Actions, path: Path = ()) -> Iterator[tuple[Path, Actions]]:
    if actions.kind not in ("dict", "tuple"):
        yield path, actions
    for key, child in zip(
        actions.keys or range(len(actions.children)), actions.children, strict=True
    ):
        yield from action_leaves(child, (*path, key))


def log_probability(
    leaves: Sequence[Actions], action: Sequence[np.ndarray], distribution: ActionDistribution
) -> float:
    """Take a value for each leaf of the action space.

    A continuous value has a density, in the space's own units. On a bound, or in a box of
    integers, it has the probability of all that is clipped or rounded to it.
    """
    total, choice, dimension = 0.0, 0, 0
    for leaf, given in zip(leaves, action, strict=True):
        values = np.ravel(given).astype(float)
        low, high = np.array(leaf.low), np.array(leaf.high)
        whole = leaf.kind != "box" or np.dtype(leaf.dtype).kind != "f"
        fits = values.size == low.size and np.isfinite(values).all()
        if (
            not fits
            or not ((low <= values) & (values <= high)).all()
            or (whole and (values % 1).any())
        ):
            raise InputError(f"the action {given} isn't in the policy's action space")
        if leaf.kind == "box":
            span = slice(dimension, dimension := dimension + len(values))
            total += _box(
                values, low, high, whole, distribution.mean[span], distribution.deviation[span]
            )
        else:
            rows = np.arange(choice, choice := choice + len(values))
            total += distribution.log_probs[rows, (values - low).astype(int)].sum()
    return float(total)


def _box(
    values: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    whole: bool,
    mean: np.ndarray,
    deviation: np.ndarray,
) -> float:
    centre, half_width = finite_span(low, high)
    mean, deviation = centre + half_width * mean, (half_width * deviation).clip(min=1e-30)
    start = (np.where(values <= low, -np.inf, values - whole / 2) - mean) / deviation
    end = (np.where(values >= high, np.inf, values + whole / 2) - mean) / deviation
    # Mirrored into the lower tail, where the difference keeps its precision.
    mass = np.where(
        start > 0,
        special.ndtr(-start) - special.ndtr(-end),
        special.ndtr(end) - special.ndtr(start),
    )
    with np.errstate(divide="ignore"):
        return np.where(start < end, np.log(mass), stats.norm.logpdf(values, mean, deviation)).sum()
