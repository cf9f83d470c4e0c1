import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pixelpg
from pixelpg.maths.returns import lambda_returns, moment_sums, standardize

NUMBERS = st.floats(-10, 10)
ROW = st.tuples(NUMBERS, NUMBERS, st.sampled_from(["on", "on", "on", "terminated", "cut"]))


def mixture_of_n_step_returns(t, reward, value, terminated, live, gamma, lam):
    """The definition: each n-step return weighs (1 - lam) lam^(n-1), and the last has the rest."""
    total, earned, n = 0.0, 0.0, 0
    while True:
        earned += gamma**n * reward[t + n]
        n += 1
        if terminated[t + n - 1]:
            return total + lam ** (n - 1) * earned
        n_step = earned + gamma**n * value[t + n]
        if t + n == len(reward) - 1 or not live[t + n]:
            return total + lam ** (n - 1) * n_step
        total += (1 - lam) * lam ** (n - 1) * n_step


@given(st.lists(ROW, min_size=2, max_size=12), *[st.sampled_from([0, 0.5, 0.875, 1])] * 2)
def test_returns_match_a_mixture_of_n_step_returns(rows, gamma, lam):
    reward, value, kinds = zip(*rows, strict=True)
    terminated, live = [kind == "terminated" for kind in kinds], [kind != "cut" for kind in kinds]
    columns = [torch.from_numpy(np.array(x))[:, None] for x in (reward, terminated, live, value)]
    returns = lambda_returns(*columns, gamma, lam)
    assert returns.shape == (len(rows) - 1, 1)
    for t in np.flatnonzero(live[:-1]):
        expected = mixture_of_n_step_returns(t, reward, value, terminated, live, gamma, lam)
        assert returns[t, 0].item() == pytest.approx(expected, abs=1e-9)


def test_returns_refuse_shapes_that_would_broadcast():
    flags = torch.ones(3, 2, dtype=torch.bool)
    with pytest.raises(ValueError, match="must all be"):
        lambda_returns(torch.ones(3, 2), flags, flags, torch.ones(3, 1), 0.9, 1.0)


def test_discounted_returns_give_the_worked_example():
    assert pixelpg.discounted_returns([0, 0, 1], gamma=0.9) == pytest.approx([0.81, 0.9, 1])
    normalized = pixelpg.discounted_returns([0, 0, 1], gamma=0.9, normalize=True)
    assert normalized == pytest.approx([-1.2027, -0.0430, 1.2457], abs=1e-4)


@pytest.mark.parametrize(
    ("rewards", "gamma"),
    [([5], 0.9), ([0, 0, 0], 0.9), ([3, 3, 3], 0), ([0.1, 0.1, 0.1, 1], 0.9), ([], 0.9)],
)
def test_returns_that_do_not_vary_normalize_to_zeros(rewards, gamma):
    returns = pixelpg.discounted_returns(rewards, gamma, normalize=True)
    assert returns.dtype.kind == "f"
    assert returns.tolist() == [0] * len(rewards)


def test_discounted_returns_leave_the_rewards_alone():
    rewards = np.ones(2)
    assert pixelpg.discounted_returns(rewards, 0.5).tolist() == [1.5, 1]
    assert rewards.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("rewards", "gamma", "cause"),
    [
        ([1, float("nan")], 0.9, "rewards"),
        ([[1, 2]], 0.9, "rewards"),
        (["one"], 0.9, "rewards"),
        (None, 0.9, "rewards"),
        ([1], 1.5, "gamma"),
        ([1], float("nan"), "gamma"),
        ([1], "high", "gamma"),
    ],
)
def test_discounted_returns_refuse_bad_input(rewards, gamma, cause):
    with pytest.raises(pixelpg.InputError, match=cause):
        pixelpg.discounted_returns(rewards, gamma)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e4)])
def test_standardizing_works_at_any_scale_and_skips_rows_with_no_weight(scale, offset):
    values = torch.tensor([1.0, 3.0, float("inf")]) * scale + offset
    sums = moment_sums(values, torch.tensor([True, True, False]))
    assert standardize(values, sums)[:2].tolist() == pytest.approx([-1, 1], abs=1e-5)


def test_standardizing_with_no_live_row_stays_finite():
    values = torch.tensor([1e15, -3.0])
    assert standardize(values, moment_sums(values, torch.zeros(2))).tolist() == [0, 0]
