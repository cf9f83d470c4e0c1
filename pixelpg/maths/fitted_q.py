"""Fitted Q evaluation, with Q linear in fixed features, so that its fixed point is solved for.

Q(s, a) = V(s) + A(s, a), where A is linear in contrasts whose mean under the policy is zero. V is
then the policy's value, and the Bellman error r + V(s') - Q(s, a) has mean zero whatever the logger
did, so no probabilities of its actions are needed. This is LSTD-Q (Lagoudakis and Parr 2003).
Nothing is discounted, which makes V of a first step the score. The time and the points so far are
among the features, since games end by them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from pixelpg.maths.importance import Estimate

VALUE_FEATURES, ADVANTAGE_FEATURES, MOST_ADVANTAGE_WEIGHTS = 256, 32, 1024
STEPS_FOR_EACH_WEIGHT = 30
KNOTS = 6
# A trace carries later errors back to a step for as long as the logger acts like the policy. Short
# ones lose an action's effect in the features' errors, and long ones are noisy.
TRACE_POWER = 0.3
RIDGE = 1e-5
CHUNK = 2048


class Transitions(NamedTuple):
    """Episodes end to end, as one policy regards them."""

    components: np.ndarray  # [N, features], from `principal_components`
    contrasts: np.ndarray  # [N, K]: what was done, less what the policy does on average
    likeness: np.ndarray  # [N]: the action's probability, as a share of the likeliest one's
    reward: np.ndarray
    lengths: np.ndarray


def principal_components(features: np.ndarray) -> np.ndarray:
    """Uncorrelated and of unit variance, strongest first, and no more than the steps support."""
    centred = features - features.mean(0)
    variances, axes = linalg.eigh((centred.T @ centred).astype(float) / len(centred))
    strong = np.flatnonzero(variances > 1e-4 * variances.max(initial=0) + 1e-12)[::-1]
    kept = strong[: min(VALUE_FEATURES, len(centred) // STEPS_FOR_EACH_WEIGHT)]
    return centred @ (axes[:, kept] / np.sqrt(variances[kept])).astype(np.float32)


def affordable_features(steps: Transitions) -> int:
    """On how many features the effect of an action can depend, in a dataset of this size."""
    weights = min(MOST_ADVANTAGE_WEIGHTS, len(steps.reward) // STEPS_FOR_EACH_WEIGHT)
    return min(ADVANTAGE_FEATURES, weights // max(1, steps.contrasts.shape[1]))


def estimate(steps: Transitions, advance: Callable[[], None]) -> Estimate:
    """The interval allows for the luck of the episodes and, by the gap to a fit with no traces,
    for some of the features' bias. `advance` is called twice for each `CHUNK` steps."""
    problem, count = _Problem(steps), len(steps.lengths)
    traced, plain = (np.eye(problem.width) * RIDGE * len(steps.reward) for _ in range(2))
    traced_reward, plain_reward = np.zeros((2, problem.width))
    for rows, features, differences, traces in problem.chunks(advance):
        traced += traces.T @ differences
        plain += features.T @ differences
        traced_reward += steps.reward[rows] @ traces
        plain_reward += steps.reward[rows] @ features
    first = np.zeros((count, problem.width))
    first[:, : problem.value_width] = problem.value_features(problem.starts)
    factors = linalg.lu_factor(traced)
    weights, leverage = (
        linalg.lu_solve(factors, traced_reward),
        linalg.lu_solve(factors, first.mean(0), trans=1),
    )
    value = float(first.mean(0) @ weights)
    gap = abs(value - float(first.mean(0) @ np.linalg.solve(plain, plain_reward)))

    influence = (first @ weights - value) / count
    for rows, _, differences, traces in problem.chunks(advance):
        errors = steps.reward[rows] - differences @ weights
        np.add.at(influence, problem.episode[rows], (traces @ leverage) * errors)
    others = max(count - 1, 1)
    reach = float(stats.t.ppf(0.975, others) * np.sqrt(influence @ influence * count / others))
    return Estimate(value, (value - reach - gap, value + reach + gap))


class _Problem:
    def __init__(self, steps: Transitions) -> None:
        self._steps, count = steps, len(steps.reward)
        self.starts = steps.lengths.cumsum() - steps.lengths
        self.episode = np.arange(len(steps.lengths)).repeat(steps.lengths)
        self._last = np.diff(self.episode, append=-1) != 0
        tallies = np.ones(count), steps.reward.clip(min=0), -steps.reward.clip(max=0)
        self._clocks = [self._share_so_far(each) for each in tallies]
        self._kept = np.where(np.roll(self._last, 1), 0, steps.likeness**TRACE_POWER)
        self._advantage_width = 1 + min(affordable_features(steps), steps.components.shape[1])
        self.value_width = self.value_features(self.starts[:1]).shape[1]
        self.width = self.value_width + steps.contrasts.shape[1] * self._advantage_width

    def value_features(self, rows: np.ndarray) -> np.ndarray:
        hats = [1 - abs(c[rows, None] * (KNOTS - 1) - np.arange(KNOTS)) for c in self._clocks]
        parts = np.ones((len(rows), 1)), self._steps.components[rows], np.hstack(hats).clip(min=0)
        return np.hstack(parts)

    def chunks(self, advance: Callable[[], None]) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows, their features of Q, those less the next step's of V, and their traces."""
        trace, count = np.zeros(self.width), len(self.episode)
        for start in range(0, count, CHUNK):
            rows = np.arange(start, min(start + CHUNK, count))
            values = self.value_features(rows)
            strongest = values[:, None, : self._advantage_width]
            advantages = (self._steps.contrasts[rows, :, None] * strongest).reshape(len(rows), -1)
            features = np.hstack([values, advantages])
            later = self.value_features((rows + 1) % count) * ~self._last[rows, None]
            traces = np.empty_like(features)
            for index, kept in enumerate(self._kept[rows]):
                trace = traces[index] = features[index] + kept * trace
            yield rows, features, np.hstack([values - later, advantages]), traces
            advance()

    def _share_so_far(self, amounts: np.ndarray) -> np.ndarray:
        before = amounts.cumsum() - amounts
        within = before - before[self.starts][self.episode]
        return within / (within.max() or 1)
