"""Advantage actor-critic (Mnih et al. 2016): one step for each rollout, on n-step returns."""

from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.config.settings import LearnerSettings
from pixelpg.learning.batches import Batch, Rollout, to_batch
from pixelpg.learning.optimiser import Optimiser, Terms
from pixelpg.learning.schedules import Scheduled
from pixelpg.learning.targets import explained_variance, global_sums, returns_of
from pixelpg.maths import losses
from pixelpg.maths.returns import standardize
from pixelpg.nets.policy import Policy


class A2c:
    def __init__(self, policy: Policy, settings: LearnerSettings, runtime: Runtime) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn, self.a2c = settings.learn, settings.a2c
        self.entropy_weight = Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: Rollout, progress: float) -> dict[str, Tensor | float]:
        self.entropy_weight.move_to(progress)
        returns = returns_of(rollout, self.learn.gamma, lam=1.0)
        advantage = returns - rollout.acted.value[:-1]
        return_sums = global_sums(returns, rollout, self.runtime)
        advantage_sums = global_sums(advantage, rollout, self.runtime)
        scale = self.policy.value_scale
        scale.update(return_sums)
        if self.a2c.normalize_advantages:
            advantage = standardize(advantage, advantage_sums)
        else:
            advantage = advantage / scale.deviation
        self.optimiser.step(to_batch(rollout, advantage, scale.to_units(returns)))
        fit = explained_variance(return_sums, advantage_sums)
        return {**self.optimiser.report(), "explained_variance": fit}

    def loss(self, batch: Batch) -> Terms:
        advantage, target = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        policy_loss = -distribution.log_prob(batch.action) * advantage
        value_loss = losses.value_loss(value, target)
        entropy = distribution.entropy()
        return {
            "loss": self.learn.policy_weight * policy_loss
            + self.learn.value_weight * value_loss
            - self.entropy_weight.tensor * entropy,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
        }
