"""Self-imitation (Oh et al. 2018) on n-step returns (Tang 2020): repeat what went well.

pixelpg train --algo tools/examples/self_imitation.py:SelfImitation --set learner.replays=2
"""

from typing import Any

import torch
from torch import Tensor

from pixelpg import parts


class SelfImitation(parts.Learner):
    class Settings(parts.Section):
        rows: int = 10_000  # in each worker's replay
        replays: int = 2  # steps on old rows, for each step on new ones
        batch: int = 128
        n_step: int = 5

    defaults = {"pixels": {"learn.rollout_steps": 8, "learn.gamma": 0.9}}  # noqa: RUF012
    unbroken_columns = True  # the replay joins each rollout to the last
    cores = ("dense",)

    def __init__(
        self, policy: parts.Policy, settings: parts.LearnerSettings, runtime: parts.Runtime
    ) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn, self.own = settings.learn, self.Settings(**settings.learner)
        self.replay = parts.Replay(policy, self.own.rows, self.own.n_step, runtime)
        self.entropy_weight = parts.Scheduled(runtime.device, self.learn.entropy)
        self.optimiser = parts.Optimiser(policy, self.loss, settings, runtime)

    def update(self, rollout: parts.Rollout, progress: float) -> parts.Metrics:
        self.entropy_weight.move_to(progress)
        returns, scale = rollout.returns(self.learn.gamma, lam=1.0), self.policy.value_scale
        scale.update(self.runtime.sum(parts.moment_sums(returns, rollout.live[:-1])))
        no_floor = torch.full_like(returns, -torch.inf)
        self.optimiser.step(rollout.batch(scale.to_units(returns), no_floor))
        self.replay.add(rollout)
        for _ in range(self.own.replays if self.replay.rows else 0):
            self.optimiser.step(self.recall())
        return self.optimiser.report()

    @torch.no_grad()
    def recall(self) -> parts.Batch:
        """Old rows with their n-step returns, whose advantages count only above zero."""
        time, column = self.replay.sample(self.own.batch)
        live, action, reward, terminated = self.replay.window(time, column)
        reach = 1 + live[1:-1].long().cumprod(0).sum(0)  # a time limit ends the window early
        scale = self.policy.value_scale
        value = scale.from_units(self.policy(self.replay.inputs(time + reach, column)).value)
        returns = parts.lambda_returns(
            reward, terminated, live, value.expand_as(reward), self.learn.gamma, 1.0
        )[:1]
        targets = scale.to_units(returns), torch.zeros_like(returns)
        return parts.Batch(self.replay.inputs(time, column), live[:1], action[:1], targets)

    def loss(self, batch: parts.Batch) -> dict[str, Tensor]:
        target, floor = batch.targets
        distribution, value, *_ = self.policy(batch.inputs)
        advantage, entropy = (target - value).maximum(floor), distribution.entropy()
        policy_loss = -distribution.log_prob(batch.action) * advantage.detach()
        value_loss = 0.5 * advantage**2 * torch.where(floor < 0, 1.0, 0.1)
        loss = policy_loss + value_loss - self.entropy_weight.tensor * entropy
        return {"loss": loss, "value_loss": value_loss, "entropy": entropy}

    def state_dict(self) -> dict[str, Any]:
        return self.replay.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state)
