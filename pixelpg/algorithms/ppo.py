"""Proximal policy optimisation (Schulman et al. 2017)."""

from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.config.settings import LearnerSettings
from pixelpg.learning.batches import Batch, Rollout, shuffled, to_batch
from pixelpg.learning.optimiser import Optimiser, Terms
from pixelpg.learning.schedules import Scheduled
from pixelpg.learning.targets import explained_variance, global_sums, returns_of
from pixelpg.maths import losses
from pixelpg.maths.returns import standardize
from pixelpg.nets.policy import Policy


class Ppo:
    def __init__(self, policy: Policy, settings: LearnerSettings, runtime: Runtime) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn, self.ppo = settings.learn, settings.ppo
        self.clip = Scheduled(runtime.device, self.ppo.clip, self.learn.anneal)
        self.entropy_weight = Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: Rollout, progress: float) -> dict[str, Tensor | float]:
        self.clip.move_to(progress)
        self.entropy_weight.move_to(progress)

        old_value = rollout.acted.value[:-1]
        returns = returns_of(rollout, self.learn.gamma, self.ppo.gae_lambda)
        advantage = returns - old_value
        return_sums = global_sums(returns, rollout, self.runtime)
        advantage_sums = global_sums(advantage, rollout, self.runtime)
        if self.ppo.critic_target == "td":
            returns = returns_of(rollout, self.learn.gamma, 0.0)
        scale = self.policy.value_scale
        old_output = scale.to_units(old_value)  # as the critic gave it, before the units move
        scale.update(return_sums)
        if self.ppo.normalize_advantages:
            advantage = standardize(advantage, advantage_sums)
        else:
            advantage = advantage / scale.deviation
        targets = advantage, scale.to_units(returns), old_output
        batch = to_batch(rollout, rollout.acted.log_prob[:-1], *targets)

        epochs, kl_before, rows_before = 0, 0.0, 0.0
        while epochs < self.ppo.epochs:
            for minibatch in shuffled(batch, self.ppo.minibatch, self.runtime):
                self.optimiser.step(minibatch)
            epochs += 1
            if self.ppo.target_kl:
                kl, rows = self.optimiser.sum_so_far("approx_kl")
                if kl - kl_before > self.ppo.target_kl * (rows - rows_before):
                    break
                kl_before, rows_before = kl, rows
        fit = explained_variance(return_sums, advantage_sums)
        return {**self.optimiser.report(), "explained_variance": fit, "epochs": epochs}

    def loss(self, batch: Batch) -> Terms:
        old_log_prob, advantage, target, old_value = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        # The clamp only stops an overflow; any ratio so far out is clipped or hopeless.
        log_ratio = (distribution.log_prob(batch.action) - old_log_prob).clamp(max=20)
        ratio = log_ratio.exp()
        policy_loss = losses.clipped_surrogate(ratio, advantage, self.clip.tensor)
        if self.ppo.value_clip:
            value_loss = losses.clipped_value_loss(value, old_value, target, self.ppo.value_clip)
        else:
            value_loss = losses.value_loss(value, target)
        entropy = distribution.entropy()
        return {
            "loss": self.learn.policy_weight * policy_loss
            + self.learn.value_weight * value_loss
            - self.entropy_weight.tensor * entropy,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": losses.approximate_kl(log_ratio),
            "clip_fraction": ((ratio - 1).abs() > self.clip.tensor).float(),
        }
