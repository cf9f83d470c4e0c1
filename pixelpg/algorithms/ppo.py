"""Proximal policy optimisation (Schulman et al. 2017)."""

from types import MappingProxyType
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from pixelpg import parts

# These lengths are in steps, so that a longer run begins as a shorter one does.
MOVING = {
    "optim": {"lr": [1.1e-3, 2.5e-4, 330_000], "muon_scale": 25},
    "learn": {"entropy": [0.01, 0.003, 100_000], "value_weight": 2.0},
    "ppo": {"epochs": 3, "minibatch": 256, "gae_lambda": 0.87},
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "pixels": {"ppo.gae_lambda": 0.85},
    "motion": MOVING,
    "rare_reward": {"env.count": 8, "learn.rollout_steps": 128},  # to hold a whole way to a reward
    # Such episodes are often long and all of one length. Few at once let each learn from the last.
    "continuous": {"env.count": 4, "learn.rollout_steps": 256},
    "atari": MOVING | {"frames.size": 68},
    # The noise of larger steps would undo a good clone.
    "moving_demos": {"optim.lr": [5e-5, 3e-4, 60_000]},
    # With larger steps, rivals circle round a mixed strategy and never settle.
    "rivals": {"optim.lr": [1e-3, 0], "ppo.epochs": 3, "ppo.minibatch": 256},
    "rivals_by_turns": {"ppo.gae_lambda": 0.7},
    "vector": {"learn.rollout_steps": 32, "ppo.epochs": 8},
}


class PpoSettings(parts.Section):
    epochs: parts.Count = 2
    """Passes over each rollout."""
    minibatch: parts.Count = 128
    """Rows in each gradient step, per worker."""
    gae_lambda: parts.Fraction = 0.95
    """Lambda of the advantages and returns."""
    clip: parts.Schedule = 0.2
    """Clip range of the probability ratio."""
    value_clip: parts.Weight = 0.0
    """Clip range of the value loss; 0 turns it off."""
    target_kl: parts.Weight = 0.0
    """Skip the remaining epochs once the approximate KL passes this; 0 turns it off."""
    critic_target: Annotated[Literal["lambda", "td"], parts.AnyCase] = "lambda"
    """What the critic learns: the lambda return or the one-step target."""
    normalize_advantages: bool = True
    """Standardise the advantages over each rollout."""


class Ppo(parts.Learner):
    defaults = DEFAULTS
    keeps_views = True
    sections = MappingProxyType({"ppo": PpoSettings})

    def __init__(
        self, policy: parts.Policy, settings: parts.LearnerSettings, runtime: parts.Runtime
    ) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn = settings.learn
        self.ppo: PpoSettings = settings.ppo
        self.clip = parts.Scheduled(runtime.device, self.ppo.clip, self.learn.anneal)
        self.entropy_weight = parts.Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = parts.Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: parts.Rollout, progress: float) -> parts.Metrics:
        self.clip.move_to(progress)
        self.entropy_weight.move_to(progress)

        old_value, live = rollout.acted.value[:-1], rollout.live[:-1]
        returns = rollout.returns(self.learn.gamma, self.ppo.gae_lambda)
        advantage = returns - old_value
        return_sums = self.runtime.sum(parts.moment_sums(returns, live))
        advantage_sums = self.runtime.sum(parts.moment_sums(advantage, live))
        if self.ppo.critic_target == "td":
            returns = rollout.returns(self.learn.gamma, 0.0)
        scale = self.policy.value_scale
        old_output = scale.to_units(old_value)  # as the critic gave it, before the units move
        scale.update(return_sums)
        if self.ppo.normalize_advantages:
            advantage = parts.standardize(advantage, advantage_sums)
        else:
            advantage = advantage / scale.deviation
        targets = advantage, scale.to_units(returns), old_output
        batch = rollout.batch(rollout.acted.log_prob[:-1], *targets)

        epochs, kl_before, rows_before = 0, 0.0, 0.0
        while epochs < self.ppo.epochs:
            for minibatch in batch.shuffled(self.ppo.minibatch, self.runtime):
                self.optimiser.step(minibatch)
            epochs += 1
            if self.ppo.target_kl:
                kl, rows = self.optimiser.sum_so_far("approx_kl")
                if kl - kl_before > self.ppo.target_kl * (rows - rows_before):
                    break
                kl_before, rows_before = kl, rows
        fit = parts.explained_variance(return_sums, advantage_sums)
        return {**self.optimiser.report(), "explained_variance": fit, "epochs": epochs}

    def loss(self, batch: parts.Batch) -> dict[str, Tensor]:
        old_log_prob, advantage, target, old_value = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        # The clamp only stops an overflow; any ratio so far out is clipped or hopeless.
        log_ratio = (distribution.log_prob(batch.action) - old_log_prob).clamp(max=20)
        ratio = log_ratio.exp()
        policy_loss = clipped_surrogate(ratio, advantage, self.clip.tensor)
        value_loss = clipped_value_loss(value, old_value, target, self.ppo.value_clip)
        entropy = distribution.entropy()
        return {
            "loss": self.learn.policy_weight * policy_loss
            + self.learn.value_weight * value_loss
            - self.entropy_weight.tensor * entropy,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": batch.as_played(approximate_kl(log_ratio)),
            "clip_fraction": ((ratio - 1).abs() > self.clip.tensor).float(),
        }

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """No gain from a ratio beyond `1 ± clip`."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """The larger of the plain loss and that of a value kept within `clip` of the old one."""
    plain = 0.5 * (value - target) ** 2
    if not clip:
        return plain
    held = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(plain, 0.5 * (held - target) ** 2)


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased estimate of KL(old || new) that is never negative."""
    return log_ratio.expm1() - log_ratio
