"""Returns and advantages of a rollout, with statistics taken over all workers."""

from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.learning.batches import Rollout
from pixelpg.maths.returns import lambda_returns, mean_and_variance, moment_sums


def returns_of(rollout: Rollout, gamma: float, lam: float) -> Tensor:
    value = rollout.acted.value
    return lambda_returns(rollout.reward, rollout.terminated, rollout.live, value, gamma, lam)


def global_sums(values: Tensor, rollout: Rollout, runtime: Runtime) -> Tensor:
    return runtime.ranks.sum(moment_sums(values, rollout.live[:-1]))


def explained_variance(return_sums: Tensor, error_sums: Tensor) -> Tensor:
    """1 for a perfect critic, 0 for one no better than a constant, or for constant returns."""
    total, left = mean_and_variance(return_sums)[1], mean_and_variance(error_sums)[1]
    return ((total - left) / total.clamp(min=1e-30)).where(total > 0, 0).clamp(min=-1e6).float()
