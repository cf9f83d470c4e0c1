import numpy as np
import pytest

from pixelpg.maths import statistics

# A row for each run and a column for each task. The expected figures are those of rliable 1.2.0:
# `get_interval_estimates` with `aggregate_iqm` (50,000 resamples) and with
# `probability_of_improvement` (3,000). Its intervals are random, hence their tolerance.
FIRST = [
    [0.91, 0.35, 1.42],
    [0.78, 0.52, 1.10],
    [1.05, 0.41, 0.88],
    [0.66, 0.47, 1.31],
    [0.97, 0.12, 1.19],
    [0.84, 0.60, 0.95],
]
SECOND = [
    [0.72, 0.38, 1.02],
    [0.78, 0.29, 0.71],
    [0.59, 0.47, 1.25],
    [0.88, 0.20, 0.64],
    [0.43, 0.33, 0.90],
]


def by_task(runs):
    return list(np.transpose(runs))


@pytest.mark.parametrize(
    ("runs", "iqm", "ci95"), [(FIRST, 0.816, (0.747, 0.891)), (SECOND, 0.622222, (0.5344, 0.7167))]
)
def test_the_interquartile_mean_agrees_with_rliable(runs, iqm, ci95):
    value, interval = statistics.pooled_iqm(by_task(runs))
    assert value == pytest.approx(iqm, abs=1e-6) and interval == pytest.approx(ci95, abs=0.005)


def test_the_probability_of_improvement_agrees_with_rliable():
    value, interval = statistics.probability_of_improvement(by_task(FIRST), by_task(SECOND))
    assert value == pytest.approx(0.766667, abs=1e-6)
    assert interval == pytest.approx((0.5833, 0.9111), abs=0.01)


def test_one_run_has_no_interval():
    assert statistics.pooled_iqm([np.array([3.0])]) == (3.0, None)


def test_intervals_from_ten_episodes_cover_the_mean():
    samples = np.random.default_rng(0).normal(size=(300, 10))
    low, high = np.transpose([statistics.interval(sample, np.mean) for sample in samples])
    assert 0.92 <= np.mean((low < 0) & (high > 0)) <= 0.98
