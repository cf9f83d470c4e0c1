"""One return for every algorithm."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from pixelpg.errors import InputError


def lambda_returns(
    reward: Tensor, terminated: Tensor, live: Tensor, value: Tensor, gamma: float, lam: float
) -> Tensor:
    """The lambda return (Sutton and Barto, chapter 12) of rows `0..T-1`, from `[T + 1, B]` data.

    With `k = lam * live[t+1]`:
    `G[t] = r[t] + gamma * (1 - terminated[t]) * ((1 - k) * v[t+1] + k * G[t+1])`, `G[T] = v[T]`.
    GAE is `G - v`. A2C has `lam = 1`; REINFORCE also has `v = 0`. Rows that aren't live get junk.
    """
    if not reward.shape == terminated.shape == live.shape == value.shape:
        raise ValueError("reward, terminated, live and value must all be [T + 1, B]")
    discount = gamma * ~terminated[:-1]
    trace = lam * live[1:]
    now = reward[:-1] + discount * (1 - trace) * value[1:]
    carried = discount * trace
    returns = [value[-1]]
    for t in reversed(range(len(now))):
        returns.append(torch.addcmul(now[t], carried[t], returns[-1]))
    return torch.stack(returns[:0:-1])


def moment_sums(values: Tensor, weight: Tensor, dim: int | None = None) -> Tensor:
    """Count, sum and sum of squares, stacked. Sums from several workers add up."""
    # Double precision keeps the variance of values that sit far from zero.
    values = values if values.device.type == "mps" else values.double()
    values, weight = torch.where(weight > 0, values, 0), weight.to(values.dtype)
    return torch.stack([x.sum(dim) for x in (weight, values * weight, values**2 * weight)])


def mean_and_variance(sums: Tensor) -> tuple[Tensor, Tensor]:
    count = sums[0].clamp(min=1)
    mean = sums[1] / count
    return mean, (sums[2] / count - mean**2).clamp(min=0)


def standardize(values: Tensor, sums: Tensor) -> Tensor:
    """Mean 0 and population deviation 1, at any scale. Constant values give zeros."""
    mean, variance = mean_and_variance(sums)
    deviation = variance.sqrt()
    varies = deviation > 1e-6 * mean.abs() + 1e-20  # under float32's rounding lies no signal
    return torch.where(varies, (values - mean) / deviation, 0).to(values.dtype)


def explained_variance(return_sums: Tensor, error_sums: Tensor) -> Tensor:
    """1 for a perfect critic, 0 for one no better than a constant, or for constant returns."""
    total, left = mean_and_variance(return_sums)[1], mean_and_variance(error_sums)[1]
    return ((total - left) / total.clamp(min=1e-30)).where(total > 0, 0).clamp(min=-1e6).float()


def discounted_returns(
    rewards: Sequence[float] | np.ndarray, gamma: float = 0.99, normalize: bool = False
) -> np.ndarray:
    """The discounted return from each step of one episode, optionally standardised."""
    try:
        array = np.asarray(rewards, np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.ndim != 1 or not np.isfinite(array).all():
        raise InputError("rewards should be a flat sequence of finite numbers.")
    if not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1):
        raise InputError(f"gamma should be a number from 0 to 1, not {gamma!r}.")
    returns = array.copy()
    for t in reversed(range(len(array) - 1)):
        returns[t] += gamma * returns[t + 1]
    if normalize:
        tensor = torch.from_numpy(returns)
        return standardize(tensor, moment_sums(tensor, torch.ones_like(tensor))).numpy()
    return returns
