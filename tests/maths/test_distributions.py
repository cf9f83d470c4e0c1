import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from pixelpg.maths.distributions import (
    Distribution,
    draw_noise,
    epsilon_greedy,
    masked_log_softmax,
)

MASK = torch.tensor([[True, False, True], [True, True, True]])


def mixed(seed):
    """Two choices and two reals: ours, and torch's over the legal options alone."""
    logits, mean, log_std = torch.randn(10, generator=torch.manual_seed(seed)).split([6, 2, 2])
    logits = logits.view(2, 3)
    parts = [Categorical(logits=row[legal]) for row, legal in zip(logits, MASK, strict=True)]
    ours = Distribution(masked_log_softmax(logits, MASK), mean, log_std)
    return ours, [*parts, Normal(mean, log_std.exp())]


def test_log_prob_entropy_and_kl_match_torch():
    (ours, theirs), (other, their_other) = mixed(0), mixed(1)
    taken = [torch.tensor(1), torch.tensor(0), torch.tensor([0.3, -2.0])]
    log_prob = sum(part.log_prob(x).sum() for part, x in zip(theirs, taken, strict=True))
    kl = sum(kl_divergence(*pair).sum() for pair in zip(theirs, their_other, strict=True))
    torch.testing.assert_close(ours.log_prob(torch.tensor([2, 0, 0.3, -2.0])), log_prob)
    torch.testing.assert_close(ours.entropy(), sum(part.entropy().sum() for part in theirs))
    torch.testing.assert_close(ours.kl(other), kl)


def test_samples_follow_the_distribution_and_are_never_illegal():
    one, count = mixed(0)[0], 20_000
    many = Distribution(*(x.expand(count, *x.shape) for x in one))
    samples = many.sample(torch.from_numpy(draw_noise(np.random.default_rng(0), (count,), 6, 2)))
    shares = torch.stack([samples[:, i].long().bincount(minlength=3) / count for i in (0, 1)])
    assert shares[0, 1] == 0
    torch.testing.assert_close(shares, one.log_probs.exp(), atol=0.015, rtol=0)
    standard = (samples[:, 2:] - one.mean) / one.log_std.exp()
    assert standard.mean(0).tolist() == pytest.approx([0, 0], abs=0.03)
    assert standard.std(0).tolist() == pytest.approx([1, 1], abs=0.03)


def test_zero_noise_is_greedy_among_legal_options():
    log_probs = masked_log_softmax(torch.tensor([[1.0, 9, 2], [5, 4, 3]]), MASK)
    distribution = Distribution(log_probs, torch.tensor([0.25]), torch.zeros(1))
    assert distribution.sample(torch.zeros(7)).tolist() == [2, 0, 0.25]


def test_an_illegal_option_gets_no_gradient_and_spoils_none():
    logits = torch.tensor([[0.0, 50, 0]], requires_grad=True)
    distribution = Distribution(masked_log_softmax(logits, MASK[:1]), *torch.zeros(2, 0))
    (distribution.log_prob(torch.tensor([0.0])) + distribution.entropy()).backward()
    assert logits.grad[0].tolist() == pytest.approx([0.5, 0, -0.5])


@pytest.mark.parametrize(
    ("epsilon", "expected"), [(0.0, [0, 0, 1]), (0.2, [0.1, 0, 0.9]), (1.0, [0.5, 0, 0.5])]
)
def test_epsilon_greedy_explores_only_legal_actions(epsilon, expected):
    log_probs = epsilon_greedy(torch.tensor([[-3.0, 9, -2]]), MASK[:1], torch.tensor(epsilon))
    assert log_probs[0].exp().tolist() == pytest.approx(expected, abs=1e-3)
    assert log_probs.isfinite().all()
    assert log_probs.argmax() == 2
