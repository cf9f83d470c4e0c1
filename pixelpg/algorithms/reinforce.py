"""REINFORCE (Williams 1992) on whole episodes, with a guard on the size of each step."""

import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import copy_into, tree_map
from pixelpg.config.settings import LearnerSettings
from pixelpg.learning.batches import Batch, Rollout, chunks, to_batch, without_idle_columns
from pixelpg.learning.optimiser import Optimiser, Terms
from pixelpg.learning.schedules import Scheduled
from pixelpg.learning.targets import global_sums
from pixelpg.maths import losses
from pixelpg.maths.distributions import Distribution
from pixelpg.maths.returns import lambda_returns, moment_sums, standardize
from pixelpg.nets.policy import Policy


class Reinforce:
    def __init__(self, policy: Policy, settings: LearnerSettings, runtime: Runtime) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn, self.reinforce = settings.learn, settings.reinforce
        self.chunk = settings.optim.chunk
        self.entropy_weight = Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: Rollout, progress: float) -> dict[str, Tensor | float]:
        """Each column of the rollout is one episode."""
        self.entropy_weight.move_to(progress)
        reward, live = rollout.reward, rollout.live
        no_value = torch.zeros_like(reward)
        returns = lambda_returns(reward, rollout.terminated, live, no_value, self.learn.gamma, 1.0)
        weight = returns
        if self.reinforce.baseline:
            self.policy.value_scale.update(global_sums(returns, rollout, self.runtime))
            weight = returns - rollout.acted.value[:-1]
        if self.reinforce.normalize == "batch":
            weight = standardize(weight, global_sums(weight, rollout, self.runtime))
        elif self.reinforce.normalize == "episode":
            weight = standardize(weight, moment_sums(weight, live[:-1], dim=0))
        target = self.policy.value_scale.to_units(returns)
        old = tree_map(lambda x: x[:-1], rollout.acted.distribution)
        batch = without_idle_columns(to_batch(rollout, weight, target, *old), self.runtime)

        if not self.reinforce.max_kl:
            self.optimiser.step(batch)
            return {**self.optimiser.report()}
        weights, state = tuple(self.optimiser.parameters), self.optimiser.state
        before = tree_map(lambda x: x.detach().clone(), (weights, state))
        self.optimiser.step(batch)
        halvings = 0
        with torch.no_grad():
            # Under Adam a smaller gradient gives the same step, so the step itself is halved.
            while (kl := self.measure_kl(batch)) > self.reinforce.max_kl:
                if halvings == self.reinforce.max_halvings:
                    copy_into((weights, state), before)
                    break
                for new, previous in zip(weights, before[0], strict=True):
                    new.lerp_(previous, 0.5)
                halvings += 1
        undone = kl > self.reinforce.max_kl
        return {**self.optimiser.report(), "kl": kl, "halvings": halvings, "undone": float(undone)}

    def loss(self, batch: Batch) -> Terms:
        weight, target, *_ = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        policy_loss = -distribution.log_prob(batch.action) * weight
        entropy = distribution.entropy()
        loss = self.learn.policy_weight * policy_loss - self.entropy_weight.tensor * entropy
        terms = {"loss": loss, "policy_loss": policy_loss, "entropy": entropy}
        if self.reinforce.baseline:
            terms["value_loss"] = losses.value_loss(value, target)
            terms["loss"] = loss + self.learn.value_weight * terms["value_loss"]
        return terms

    def measure_kl(self, batch: Batch) -> float:
        """The exact mean KL from the policy that played the batch, over all workers."""
        sums = torch.zeros(2, device=self.runtime.device)
        for chunk in chunks(batch, self.chunk):
            kl = Distribution(*chunk.targets[2:]).kl(self.policy(chunk.inputs).distribution)
            sums += torch.stack([kl.where(chunk.live, 0).sum(), chunk.live.sum()])
        total, rows = self.runtime.ranks.sum(sums).tolist()
        return total / max(rows, 1)
