"""REINFORCE (Williams 1992) on whole episodes, with a guard on the size of each step."""

from types import MappingProxyType
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from pixelpg import parts

DEFAULTS: dict[str, dict[str, Any]] = {
    "any": {"env.max_steps": 2000},
    "pixels": {"env.count": 64, "learn.gamma": 0.9, "optim.muon_scale": 25},
    "motion": {"optim.muon_scale": 25},
    "atari": {"env.count": 4, "env.max_steps": 5000},
    "vector": {"optim.lr": [1e-2, 0], "model.separate_critic": False},
}


class ReinforceSettings(parts.Section):
    normalize: Annotated[Literal["batch", "episode", "none"], parts.AnyCase] = "batch"
    """Over what the returns are standardised."""
    baseline: bool = False
    """Subtract a learned value from the returns."""
    max_kl: parts.Weight = 0.05
    """Halve a step whose KL from the old policy passes this; 0 turns the guard off."""
    max_halvings: parts.Whole = 4
    """Halvings after which the step is undone."""


class Reinforce(parts.Learner):
    defaults = DEFAULTS
    whole_episodes = True
    sections = MappingProxyType({"reinforce": ReinforceSettings})

    @staticmethod
    def unused(settings: parts.LearnerSettings, steps: int) -> dict[str, str]:
        reasons = {}
        if not settings.reinforce.baseline:
            critic = "learn.value_weight learn.normalize_values learn.central_critic"
            reasons[critic] = "reinforce.baseline is false"
        if not settings.reinforce.max_kl:
            reasons["reinforce.max_halvings"] = "reinforce.max_kl is 0"
        return reasons

    def __init__(
        self, policy: parts.Policy, settings: parts.LearnerSettings, runtime: parts.Runtime
    ) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn = settings.learn
        self.reinforce: ReinforceSettings = settings.reinforce
        self.chunk = settings.optim.chunk
        self.entropy_weight = parts.Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = parts.Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: parts.Rollout, progress: float) -> parts.Metrics:
        self.entropy_weight.move_to(progress)
        reward, live = rollout.reward, rollout.live[:-1]
        no_value = torch.zeros_like(reward)
        returns = parts.lambda_returns(
            reward, rollout.terminated, rollout.live, no_value, self.learn.gamma, 1.0
        )
        weight = returns
        if self.reinforce.baseline:
            self.policy.value_scale.update(self.runtime.sum(parts.moment_sums(returns, live)))
            weight = returns - rollout.acted.value[:-1]
        if self.reinforce.normalize == "batch":
            weight = parts.standardize(weight, self.runtime.sum(parts.moment_sums(weight, live)))
        elif self.reinforce.normalize == "episode":
            weight = parts.standardize(weight, parts.moment_sums(weight, live, dim=0))
        target = self.policy.value_scale.to_units(returns)
        old = (part[:-1] for part in rollout.acted.distribution)
        batch = rollout.batch(weight, target, *old).without_idle_columns(self.runtime)

        if not self.reinforce.max_kl:
            self.optimiser.step(batch)
            return self.optimiser.report()
        weights = self.optimiser.parameters
        changing = [*weights, *self.optimiser.state]
        before = [tensor.detach().clone() for tensor in changing]
        self.optimiser.step(batch)
        halvings = 0
        with torch.no_grad():
            # Under Adam a smaller gradient gives the same step, so the step itself is halved.
            while (kl := self.measure_kl(batch)) > self.reinforce.max_kl:
                if halvings == self.reinforce.max_halvings:
                    for tensor, previous in zip(changing, before, strict=True):
                        tensor.copy_(previous)
                    break
                for new, previous in zip(weights, before, strict=False):
                    new.lerp_(previous, 0.5)
                halvings += 1
        undone = kl > self.reinforce.max_kl
        return {**self.optimiser.report(), "kl": kl, "halvings": halvings, "undone": float(undone)}

    def loss(self, batch: parts.Batch) -> dict[str, Tensor]:
        weight, target, *_ = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        policy_loss = -distribution.log_prob(batch.action) * weight
        entropy = distribution.entropy()
        loss = self.learn.policy_weight * policy_loss - self.entropy_weight.tensor * entropy
        terms = {"loss": loss, "policy_loss": policy_loss, "entropy": entropy}
        if self.reinforce.baseline:
            terms["value_loss"] = 0.5 * (value - target) ** 2
            terms["loss"] = loss + self.learn.value_weight * terms["value_loss"]
        return terms

    def measure_kl(self, batch: parts.Batch) -> float:
        """The exact mean KL from the policy that played the batch, over all workers."""
        sums = torch.zeros(2, device=self.runtime.device)
        for chunk in batch.chunks(self.chunk):
            kl = parts.Distribution(*chunk.targets[2:]).kl(self.policy(chunk.inputs).distribution)
            sums += torch.stack([kl.where(chunk.live, 0).sum(), chunk.live.sum()])
        total, rows = self.runtime.sum(sums).tolist()
        return total / max(rows, 1)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
