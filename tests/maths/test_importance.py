"""A two-state problem, solved by dynamic programming and estimated from logs."""

import itertools
import tracemalloc

import numpy as np
import pytest

from pixelpg.maths import importance
from pixelpg.maths.importance import estimate

END, HORIZON = -1, 3
# By state, then action.
NEXT = np.array([[0, 1], [END, 0]])
REWARD = np.array([[0.0, 1.0], [5.0, -2.0]])
TARGET = np.array([[0.2, 0.8], [0.7, 0.3]])
LOGGER = np.array([[0.5, 0.5], [0.25, 0.75]])


def exact_score(policy):
    values = np.zeros(3)  # the last is END's
    for _ in range(HORIZON):
        values[:2] = (policy * (REWARD + values[NEXT])).sum(axis=1)
    return values[0]


def episode(target, draws):
    """The logger takes action 1 when its draw is under that action's probability."""
    state, log_ratios, rewards = 0, [], []
    for draw in draws:
        action = int(draw < LOGGER[state, 1])
        with np.errstate(divide="ignore"):
            log_ratios.append(np.log(target[state, action] / LOGGER[state, action]))
        rewards.append(REWARD[state, action])
        if (state := NEXT[state, action]) == END:
            break
    return np.array(log_ratios), np.array(rewards)


def estimated(target, draws):
    return estimate(*zip(*(episode(target, each) for each in draws), strict=True))


# In these 64 episodes, each course appears exactly as often as the logger takes it.
EVERY_DRAW = list(itertools.product([0.125, 0.375, 0.625, 0.875], repeat=HORIZON))


@pytest.mark.parametrize("target", [TARGET, LOGGER, np.array([[0.0, 1.0], [1.0, 0.0]])])
def test_both_estimators_are_exact_on_a_perfect_sample(target):
    found = estimated(target, EVERY_DRAW)
    assert found.plain.value == pytest.approx(exact_score(target), abs=1e-12)
    assert found.weighted.value == pytest.approx(exact_score(target), abs=1e-12)
    assert found.mean_weight == pytest.approx(1)


def test_figures_worked_by_hand():
    found = estimate([np.log([2, 0.5]), np.log([3])], [np.array([1, 4]), np.array([2])])
    assert found.plain.value == pytest.approx(6)  # (2 + 4 + 6) / 2
    assert found.weighted.value == pytest.approx(2.6)  # (2 + 6) / 5 + 4 / 4
    assert found.effective_sample_size == pytest.approx(1.6)  # of the weights 1 and 3


def test_intervals_from_small_datasets_cover_the_truth():
    rng, truth = np.random.default_rng(0), exact_score(TARGET)
    found = [estimated(TARGET, rng.random((50, HORIZON))) for _ in range(150)]
    for name in ("plain", "weighted"):
        low, high = np.transpose([getattr(each, name).ci95 for each in found])
        assert 0.91 <= np.mean((low <= truth) & (truth <= high)) <= 0.99, name


def test_the_interval_allows_for_episodes_that_the_logs_lack():
    # The weights average a quarter. The rest of the target's play is unseen, and may all pay 1.
    found = estimate([np.log([0.25])] * 200, [np.array([float(i < 20)]) for i in range(200)])
    assert found.weighted.value == pytest.approx(0.1) and found.weighted.ci95[1] > 0.75


@pytest.mark.parametrize("log_ratio", [-np.inf, -5.0, 5.0])
def test_extreme_weights_of_long_episodes_stay_finite(log_ratio):
    found = estimate([np.full(500, log_ratio)] * 3, [np.ones(500)] * 3)
    figures = found.plain.value, *found.plain.ci95, found.weighted.value, *found.weighted.ci95
    assert np.isfinite([*figures, found.effective_sample_size, found.mean_weight]).all()


def test_one_long_episode_among_short_ones_takes_little_memory(monkeypatch):
    monkeypatch.setattr(importance, "RESAMPLES", 20)
    lengths = [20] * 4_999 + [27_000]
    tracemalloc.start()
    found = estimate([np.zeros(n) for n in lengths], [np.ones(n) for n in lengths])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.weighted.value == pytest.approx(np.mean(lengths)) and peak < 100e6
