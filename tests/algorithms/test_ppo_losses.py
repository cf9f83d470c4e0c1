import math

import pytest
import torch

from pixelpg.algorithms import ppo


def value_and_slope(loss, at, *others):
    x = torch.tensor(at, requires_grad=True)
    result = loss(x, *map(torch.tensor, others))
    return result.item(), torch.autograd.grad(result, x)[0].item()


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [
        (1.1, 2.0, -2.2, -2),
        (1.5, 2.0, -2.4, 0),  # no gain beyond the clip
        (0.5, 2.0, -1.0, -2),  # but a step the wrong way is always pulled back
        (0.5, -2.0, 1.6, 0),
        (1.5, -2.0, 3.0, 2),
    ],
)
def test_clipped_surrogate(ratio, advantage, loss, slope):
    result = value_and_slope(ppo.clipped_surrogate, ratio, advantage, 0.2)
    assert result == pytest.approx((loss, slope))


def test_value_loss_is_half_the_squared_error():
    assert value_and_slope(ppo.clipped_value_loss, 4.0, 0.0, 1.0, 0) == (4.5, 3)


@pytest.mark.parametrize(
    ("value", "loss", "slope"),
    [(1.25, 1.53125, -1.75), (2.0, 1.125, 0), (0.0, 4.5, -3), (6.0, 4.5, 3)],
)
def test_clipped_value_loss_from_1_towards_3(value, loss, slope):
    result = value_and_slope(ppo.clipped_value_loss, value, 1.0, 3.0, 0.5)
    assert result == pytest.approx((loss, slope))


def test_approximate_kl_averages_to_the_exact_one():
    old, new = torch.tensor([0.5, 0.5]), torch.tensor([0.25, 0.75])
    estimates = ppo.approximate_kl((new / old).log())
    assert (estimates >= 0).all()
    assert (old @ estimates).item() == pytest.approx(0.5 * math.log(4 / 3), rel=1e-5)
