"""Q-learning from a replay (Mnih et al. 2015), with double Q, dueling and n-step returns."""

import copy
from types import MappingProxyType
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from pixelpg import parts

DEFAULTS: dict[str, dict[str, Any]] = {
    "any": {"optim.max_grad_norm": 10, "learn.rollout_steps": 16},
    "pixels": {"steps": 40_000, "learn.rollout_steps": 16},
    "motion": {"optim.lr": [2e-4, 5e-5, 300_000], "dqn.epsilon": [1, 0.01, 0.1]},
    "atari": {"optim.lr": [2e-4, 0], "dqn.epsilon": [1, 0.01, 0.1]},
    "demos": {"dqn.epsilon": [0.05, 0.01, 0.2]},  # or it would start by playing at random
    "vector": {"model.activation": "relu", "model.separate_critic": False, "dqn.replay_ratio": 16},
}


class DqnSettings(parts.Section):
    replay: parts.Count = 100_000
    """Rows that each worker's replay holds."""
    batch: parts.Count = 128
    """Rows in each gradient step, per worker."""
    replay_ratio: Annotated[parts.Real, Field(gt=0, le=10_000)] = 4.0
    """Rows learned from for each row collected."""
    warmup: parts.Whole = 1000
    """Rows that each worker collects before it learns."""
    epsilon: parts.Schedule = (1.0, 0.01, 0.2)
    """Chance of a random legal action."""
    target_every: parts.Whole = 100
    """Gradient steps between copies to the target network; 0 uses none."""
    double: bool = True
    """Choose the next action with the online network."""
    dueling: Annotated[bool, parts.Fixed.BY_POLICY] = True
    """Split Q into a value and advantages."""
    n_step: Annotated[parts.Count, Field(le=100)] = 3
    """Rewards in each target."""
    loss: Annotated[Literal["huber", "mse"], parts.AnyCase] = "huber"
    """Loss on the error of Q."""


class Dqn(parts.Learner):
    defaults = DEFAULTS
    unbroken_columns = discrete_only = True
    cores = ("dense",)
    sections = MappingProxyType({"dqn": DqnSettings})

    @staticmethod
    def unused(settings: parts.LearnerSettings, steps: int) -> dict[str, str]:
        reasons = {"learn.entropy learn.policy_weight learn.value_weight": "its one loss is on Q"}
        if not settings.dqn.target_every:
            reasons["dqn.double"] = "dqn.target_every is 0"
        if 0 < steps < settings.dqn.warmup:
            reasons["dqn optim"] = "the run ends before dqn.warmup, and so learns nothing"
        return reasons

    @staticmethod
    def head(settings: parts.LearnerSettings) -> parts.Head:
        return parts.Head(q_values=True, dueling=settings.dqn.dueling)

    def __init__(
        self, policy: parts.Policy, settings: parts.LearnerSettings, runtime: parts.Runtime
    ) -> None:
        self.policy, self.runtime = policy, runtime
        self.learn = settings.learn
        self.dqn: DqnSettings = settings.dqn
        self.target = copy.deepcopy(policy) if self.dqn.target_every else policy
        self.replay = parts.Replay(policy, self.dqn.replay, self.dqn.n_step, runtime, "dqn.replay")
        self.optimiser = parts.Optimiser(policy, self.loss, settings, runtime)
        self._make_batch = runtime.accelerate(self.make_batch, "the replay's sampling")
        self.gradient_steps = 0
        self.rows_owed = 0.0  # the replay ratio needn't give whole batches
        self.epsilon = parts.Scheduled(runtime.device, self.dqn.epsilon)
        policy.epsilon.copy_(self.epsilon.tensor)

    def update(self, rollout: parts.Rollout, progress: float) -> parts.Metrics:
        self.replay.add(rollout)
        # Q is learned in units of a typical reward: the root mean square of those that aren't 0.
        reward, live = rollout.reward[:-1], rollout.live[:-1]
        sums = self.runtime.sum(parts.moment_sums(reward, live & (reward != 0)))
        sums[1] = 0
        self.policy.value_scale.update(sums)
        epsilon = self.epsilon.move_to(progress)
        self.policy.epsilon.fill_(epsilon)
        if not self.replay.rows or self.replay.written * live.shape[1] < self.dqn.warmup:
            return {"epsilon": epsilon}

        steps, self.rows_owed = divmod(
            self.rows_owed + self.dqn.replay_ratio * live.numel(), self.dqn.batch
        )
        for _ in range(int(steps)):
            if self.dqn.target_every and self.gradient_steps % self.dqn.target_every == 0:
                self.target.load_state_dict(self.policy.state_dict())
            self.optimiser.step(self._make_batch(*self.replay.sample(self.dqn.batch)))
            self.gradient_steps += 1
        return {**(self.optimiser.report() if steps else {}), "epsilon": epsilon}

    @torch.no_grad()
    def make_batch(self, time: Tensor, column: Tensor) -> parts.Batch:
        live, action, reward, terminated = self.replay.window(time, column)
        # The return needs one value: at the window's end, or at the row where a time limit cut it.
        reach = 1 + live[1:-1].long().cumprod(0).sum(0)
        later = self.replay.inputs(time + reach, column)
        output = self.target(later)
        value = output.value
        if self.dqn.double and self.target is not self.policy:
            chosen = self.policy(later).distribution.log_probs.argmax(-1, keepdim=True)
            value = output.scores.gather(-1, chosen)[..., 0, 0]
        reward = reward / self.policy.value_scale.deviation
        returns = parts.lambda_returns(
            reward, terminated, live, value.expand_as(reward), self.learn.gamma, 1.0
        )
        return parts.Batch(self.replay.inputs(time, column), live[:1], action[:1], (returns[:1],))

    def loss(self, batch: parts.Batch) -> dict[str, Tensor]:
        (target,) = batch.targets
        q = self.policy(batch.inputs).scores.gather(-1, batch.action.long()[..., None])[..., 0, 0]
        measure = functional.huber_loss if self.dqn.loss == "huber" else functional.mse_loss
        unit = self.policy.value_scale.deviation
        return {
            "loss": measure(q, target, reduction="none"),
            "q": q * unit,
            "target": target * unit,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "target": self.target.state_dict(),
            "epsilon": float(self.policy.epsilon),
            "gradient_steps": self.gradient_steps,
            "rows_owed": self.rows_owed,
            "replay": self.replay.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target.load_state_dict(state["target"])
        self.policy.epsilon.fill_(state["epsilon"])
        self.gradient_steps, self.rows_owed = state["gradient_steps"], state["rows_owed"]
        self.replay.load_state_dict(state["replay"])
