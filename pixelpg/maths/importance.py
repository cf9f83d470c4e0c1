"""Estimate one policy's score from another's episodes, by per-decision importance sampling.

With `w[t]` the product, up to step `t`, of the target's probability of each logged action over
the logger's, the plain estimate is `sum_t mean(w[t] * r[t])` and the weighted one is
`sum_t sum(w[t] * r[t]) / sum(w[t])`. An episode that has ended keeps its weight and earns nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

RESAMPLES = 2_000
_MAX_LOG_WEIGHT = 300.0  # its square still fits a float
_NEVER = -1e100  # the log of a weight of 0, kept finite so that differences are numbers
_VALUES_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    value: float
    ci95: tuple[float, float]


class Estimates(NamedTuple):
    plain: Estimate
    weighted: Estimate
    effective_sample_size: float  # of the weights of whole episodes
    mean_weight: float  # near 1, if the logs cover what the target does


class _Steps:
    """Episodes of any lengths, as sparse `[episodes, steps]` matrices: nothing is padded."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.count, self.longest = len(lengths), int(lengths.max())
        self.lengths, self.bounds = lengths, np.append(0, lengths.cumsum())
        self.time = np.arange(lengths.sum()) - self.bounds[:-1].repeat(lengths)

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, self.time, self.bounds), (self.count, self.longest))

    def extreme(self, pick: np.ufunc, values: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Each step's least or greatest value, where an episode that is over has `ended`."""
        found = np.full(self.longest + 1, np.nan)
        pick.at(found, self.lengths, ended)
        found = pick.accumulate(found)
        pick.at(found, self.time, values)
        return found[:-1]


def estimate(log_ratios: Sequence[np.ndarray], rewards: Sequence[np.ndarray]) -> Estimates:
    """Take, for each episode, each step's log of the ratio of probabilities and its reward."""
    lengths, paid = np.array([len(each) for each in rewards]), np.concatenate(rewards, dtype=float)
    steps, count = _Steps(lengths), len(lengths)
    log_weights = np.concatenate([np.cumsum(each, dtype=float) for each in log_ratios])
    log_weights = log_weights.clip(min=_NEVER)
    log_last = log_weights[steps.bounds[1:] - 1]
    totals = steps.matrix(_bounded(log_weights) * paid).sum(axis=1)
    # The largest weight of each step is scaled to 1, or long episodes would underflow.
    peaks = steps.extreme(np.fmax, log_weights, log_last)
    scaled = np.exp(log_weights - peaks[steps.time]) * (log_weights > _NEVER)
    shares, earned = steps.matrix(scaled), steps.matrix(scaled * paid)
    # Episodes that are over weigh in by their last weights, pooled by their lengths.
    ends, group = np.unique(lengths, return_inverse=True)
    tops = np.full(len(ends), -np.inf)
    np.maximum.at(tops, group, log_last)
    kept = np.exp(log_last - tops[group]) * (log_last > _NEVER)
    pooled = sparse.csr_array((kept, group, np.arange(count + 1)), (count, len(ends)))
    over = ends[:, None] <= np.arange(steps.longest)
    lasting = np.exp(np.where(over, tops[:, None] - peaks, -np.inf))

    def total_shares(counts: np.ndarray) -> np.ndarray:
        return counts @ shares + counts @ pooled @ lasting

    def plain(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value = counts @ totals / count
        return value, (totals - value[:, None]) / count

    def weighted(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = 1 / total_shares(counts).clip(min=1e-100)
        means = counts @ earned * inverse
        pull = means * inverse
        influences = inverse @ earned.T - pull @ shares.T - pull @ lasting.T @ pooled.T
        return means.sum(axis=1), influences

    total = total_shares(np.ones(count))
    mean_weights, means = _bounded(peaks) * total / count, earned.sum(0) / total.clip(min=1e-100)
    last = np.exp(log_last - log_last.max()) * (log_last > _NEVER)
    batch = max(1, _VALUES_AT_ONCE // max(count, steps.longest))
    return Estimates(
        _with_interval(plain, count, batch),
        _widened(_with_interval(weighted, count, batch), mean_weights, means, steps, paid),
        float(last.sum() ** 2 / (last**2).sum()) if last.any() else 0.0,
        float(_bounded(log_last).mean()),
    )


def _bounded(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(log_weights.clip(max=_MAX_LOG_WEIGHT))


def _widened(
    found: Estimate, mean_weights: np.ndarray, means: np.ndarray, steps: _Steps, paid: np.ndarray
) -> Estimate:
    """Allow for episodes that the target would play and the logs lack, which no resample shows.

    A step's weights should average 1. The shortfall stands for such episodes, and they may earn
    the least or the most that was logged at that step.
    """
    missing, nothing = (1 - mean_weights).clip(min=0), np.zeros(steps.count)
    limit = missing.max() * np.ptp(steps.matrix(paid).sum(axis=1))  # none earns every extreme
    down = np.clip(missing @ (means - steps.extreme(np.fmin, paid, nothing)), 0, limit)
    up = np.clip(missing @ (steps.extreme(np.fmax, paid, nothing) - means), 0, limit)
    value, (low, high) = found
    ci95 = value - math.hypot(value - low, down), value + math.hypot(high - value, up)
    return Estimate(value, ci95)


def _with_interval(
    estimator: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], count: int, batch: int
) -> Estimate:
    """The studentised bootstrap, which follows the skew of the weights; scipy has none.

    `estimator` takes how often each episode is drawn, `[resamples, episodes]`, and gives the
    estimates and each episode's influence on them.
    """

    def measure(counts: np.ndarray) -> np.ndarray:
        values, influences = estimator(counts)
        return np.array([values, np.sqrt((counts * influences**2).sum(axis=1))])

    value, error = measure(np.ones((1, count)))[:, 0]
    rng, even = np.random.default_rng(0), np.full(count, 1 / count)
    sizes = np.diff([*range(0, RESAMPLES, batch), RESAMPLES])
    values, errors = np.hstack([measure(rng.multinomial(count, even, n) * 1.0) for n in sizes])
    # A resample with no spread would make the interval endless.
    pivots = (values - value) / errors.clip(min=max(error / 10, 1e-100))
    low, high = value - error * np.percentile(pivots, (97.5, 2.5))
    return Estimate(float(value), (float(min(low, value)), float(max(high, value))))
