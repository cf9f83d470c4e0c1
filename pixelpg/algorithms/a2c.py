"""Advantage actor-critic (Mnih et al. 2016): one step for each rollout, on n-step returns."""

from types import MappingProxyType
from typing import Any

from torch import Tensor

from pixelpg import parts

DEFAULTS: dict[str, dict[str, Any]] = {
    "pixels": {"steps": 80_000, "learn.rollout_steps": 8},
    "motion": {"learn.rollout_steps": 16},
    "atari": {"learn.rollout_steps": 16},
    "vector": {"optim.name": "rmsprop", "optim.lr": [3e-3, 0], "learn.rollout_steps": 5},
    "other_encoder": {"optim.name": "rmsprop", "optim.lr": [7e-4, 0]},
}


class A2cSettings(parts.Section):
    normalize_advantages: bool = False
    """Standardise the advantages over each rollout."""


class A2c(parts.Learner):
    defaults = DEFAULTS
    keeps_views = True
    sections = MappingProxyType({"a2c": A2cSettings})

    def __init__(
        self, policy: parts.Policy, settings: parts.LearnerSettings, runtime: parts.Runtime
    ) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn = settings.learn
        self.a2c: A2cSettings = settings.a2c
        self.entropy_weight = parts.Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = parts.Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: parts.Rollout, progress: float) -> parts.Metrics:
        self.entropy_weight.move_to(progress)
        returns, live = rollout.returns(self.learn.gamma, lam=1.0), rollout.live[:-1]
        advantage = returns - rollout.acted.value[:-1]
        return_sums = self.runtime.sum(parts.moment_sums(returns, live))
        advantage_sums = self.runtime.sum(parts.moment_sums(advantage, live))
        scale = self.policy.value_scale
        scale.update(return_sums)
        if self.a2c.normalize_advantages:
            advantage = parts.standardize(advantage, advantage_sums)
        else:
            advantage = advantage / scale.deviation
        self.optimiser.step(rollout.batch(advantage, scale.to_units(returns)))
        fit = parts.explained_variance(return_sums, advantage_sums)
        return {**self.optimiser.report(), "explained_variance": fit}

    def loss(self, batch: parts.Batch) -> dict[str, Tensor]:
        advantage, target = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        policy_loss = -distribution.log_prob(batch.action) * advantage
        value_loss = 0.5 * (value - target) ** 2
        entropy = distribution.entropy()
        return {
            "loss": self.learn.policy_weight * policy_loss
            + self.learn.value_weight * value_loss
            - self.entropy_weight.tensor * entropy,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
        }

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
