"""Estimate one policy's score from another's episodes, by per-decision importance sampling.

With `w[t]` the product, up to step `t`, of the target's probability of each logged action over
the logger's, the plain estimate is `sum_t mean(w[t] * r[t])` and the weighted one is
`sum_t sum(w[t] * r[t]) / sum(w[t])`. An episode that has ended keeps its weight and earns nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2_000
_MAX_LOG_WEIGHT = 300.0  # its square still fits a float
_VALUES_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    value: float
    ci95: tuple[float, float]


class Estimates(NamedTuple):
    plain: Estimate
    weighted: Estimate
    effective_sample_size: float  # of the weights of whole episodes
    mean_weight: float  # near 1, if the logs cover what the target does


def estimate(log_ratios: Sequence[np.ndarray], rewards: Sequence[np.ndarray]) -> Estimates:
    """Take, for each episode, each step's log of the ratio of probabilities and its reward."""
    count, longest = len(rewards), max(map(len, rewards))
    log_weights, paid = np.zeros((2, count, longest))
    for row, (log_ratio, reward) in enumerate(zip(log_ratios, rewards, strict=True)):
        log_weights[row, : len(reward)], paid[row, : len(reward)] = log_ratio, reward
    log_weights = log_weights.cumsum(axis=1)
    weights = np.exp(log_weights.clip(max=_MAX_LOG_WEIGHT))
    totals = (weights * paid).sum(axis=1)
    # The largest weight of each step is scaled to 1, or long episodes would underflow.
    peaks = log_weights.max(axis=0)
    shares = np.exp(log_weights - np.where(np.isfinite(peaks), peaks, 0))
    last = shares[:, -1]
    paying = paid.any(axis=0)
    shares, earned = shares[:, paying], (shares * paid)[:, paying]

    def plain(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value = counts @ totals / count
        return value, (totals - value[:, None]) / count

    def weighted(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = 1 / (counts @ shares).clip(min=1e-100)
        means = counts @ earned * inverse
        return means.sum(axis=1), inverse @ earned.T - (means * inverse) @ shares.T

    batch = max(1, _VALUES_AT_ONCE // max(count, longest))
    return Estimates(
        _with_interval(plain, count, batch),
        _widened(_with_interval(weighted, count, batch), weights, paid),
        float(last.sum() ** 2 / (last**2).sum()) if last.any() else 0.0,
        float(weights[:, -1].mean()),
    )


def _widened(found: Estimate, weights: np.ndarray, paid: np.ndarray) -> Estimate:
    """Allow for episodes that the target would play and the logs lack, which no resample shows.

    A step's weights should average 1. The shortfall stands for such episodes, and they may earn
    the least or the most that was logged at that step.
    """
    missing = (1 - weights.mean(axis=0)).clip(min=0)
    means = (weights * paid).sum(axis=0) / weights.sum(axis=0).clip(min=1e-100)
    limit = missing.max() * np.ptp(paid.sum(axis=1))  # no episode earns each step's extreme
    down = np.clip(missing @ (means - paid.min(axis=0)), 0, limit)
    up = np.clip(missing @ (paid.max(axis=0) - means), 0, limit)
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
