"""Summaries of scores with bootstrap intervals, after Agarwal et al. 2021 (arXiv:2108.13264)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

RESAMPLES = 5_000
_VALUES_AT_ONCE = 2_000_000

Interval = tuple[float, float]


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the middle half."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def interval(scores: np.ndarray, statistic: Callable[..., np.ndarray]) -> Interval:
    """A 95% interval for a statistic of independent episodes.

    The percentile bootstrap is too narrow on small samples, so its level is raised by as much as
    Student's t interval exceeds the normal one with the biased variance.
    """
    count = len(scores)
    if count < 2:
        return float(scores[0]), float(scores[0])
    reach = np.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count - 1)
    return _bootstrap([scores], statistic, level=min(1 - 2 * stats.norm.sf(reach), 0.9999))


def pooled_iqm(tasks: Sequence[np.ndarray]) -> tuple[float, Interval | None]:
    """The interquartile mean over all runs of all tasks. Each task's runs are resampled apart."""

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        return interquartile_mean(np.concatenate(samples, axis), axis)

    return float(statistic(*tasks)), _stratified(tasks, statistic)


def probability_of_improvement(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> tuple[float, Interval | None]:
    """The chance that a run of `first` beats one of `second` on a random task; a tie is half."""

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(samples[: len(first)], samples[len(first) :], strict=True)
        return np.mean([_share_of_wins(*pair) for pair in pairs], axis=0)

    samples = [*first, *second]
    return float(statistic(*samples)), _stratified(samples, statistic)


def _share_of_wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """From ranks, as Mann and Whitney's U is, so that not every pair is held in memory."""
    ranks, count = stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1), ours.shape[-1]
    return (ranks[..., :count].mean(-1) - (count + 1) / 2) / theirs.shape[-1]


def _stratified(
    samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]
) -> Interval | None:
    return _bootstrap(samples, statistic, 0.95) if min(map(len, samples)) > 1 else None


def _bootstrap(
    samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray], level: float
) -> Interval:
    low, high = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // sum(map(len, samples))),
        vectorized=True,
        confidence_level=level,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def share_interval(count: int, total: int) -> list[float]:
    """Wilson's 95% interval, which holds near 0 and 1 too."""
    return list(map(float, stats.binomtest(count, total).proportion_ci(method="wilson")))
