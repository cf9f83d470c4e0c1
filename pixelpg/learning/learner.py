"""What a learning algorithm declares and does, and what pixelpg does around its updates."""

import copy
import math
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import copy_into
from pixelpg.config.settings import LearnerSettings, Section
from pixelpg.errors import InputError, RunError
from pixelpg.learning.buffers import Rollout
from pixelpg.learning.exploration import Exploration
from pixelpg.learning.optimiser import Optimiser, value_at
from pixelpg.maths.returns import moment_sums
from pixelpg.nets.normalizers import InputNormalizer
from pixelpg.nets.policy import Head, Policy
from pixelpg.specs import State

Metrics = Mapping[str, Tensor | float]
FIRST_PICTURES = 256  # seed the pixel statistics
PICTURE_STRIDE = 16  # after that, one picture in so many keeps them up to date
EXPLORATION = "pixelpg.exploration"  # its key beside those of the learner's own state
AVERAGE_SHARE = 0.1  # of the steps so far, at most: early on, an average would lag


class Learner(Protocol):
    """Subclass this for its defaults. Each team of each worker gets one instance."""

    Settings: ClassVar[type[Section]] = Section  # the keys that it reads from `settings.learner`
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # by the recipes in recipes.toml
    whole_episodes: ClassVar[bool] = False  # each column of a rollout is then one episode
    unbroken_columns: ClassVar[bool] = False  # each column goes on from the last rollout's
    keeps_views: ClassVar[bool] = False  # it gives the policy only this rollout's inputs, unedited
    discrete_only: ClassVar[bool] = False  # it needs one Discrete action
    # The learners' tables of settings that it reads, or None for any. A mapping also defines them.
    sections: ClassVar[Collection[str] | None] = None
    cores: ClassVar[tuple[str, ...]] = ("dense", "lstm")

    optimiser: Optimiser  # pixelpg schedules its rate, and saves its state

    def __init__(self, policy: Policy, settings: LearnerSettings, runtime: Runtime) -> None: ...

    @staticmethod
    def head(settings: LearnerSettings) -> Head:
        """What the network's outputs mean. The default is a policy and a value."""
        return Head()

    @staticmethod
    def unused(settings: LearnerSettings, steps: int) -> Mapping[str, str]:
        """Keys that it won't read, each with the reason. A user who changes one is told."""
        return {}

    @abstractmethod
    def update(self, rollout: Rollout, progress: float) -> Metrics:
        """Learn from a rollout, and return numbers to log. `progress` runs from 0 to 1."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What this worker needs to go on, besides the policy and `optimiser`: tensors, arrays
        and plain values, in dicts and lists."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class TeamLearner:
    """One team's policy and learner. A frozen team has no learner."""

    def __init__(
        self,
        policy: Policy,
        learner: type[Learner] | None,
        settings: LearnerSettings,
        runtime: Runtime,
    ) -> None:
        self.policy, self._runtime = policy, runtime
        self._clip_rewards = settings.learn.clip_rewards
        self.learner: Learner | None = None
        if learner:
            self.learner = learner(policy, settings, runtime)
            if not isinstance(getattr(self.learner, "optimiser", None), Optimiser):
                raise InputError(f"{learner.__name__} should set self.optimiser to an Optimiser.")
        self._curiosity = settings.learn.curiosity
        self.exploration = Exploration(policy, runtime) if learner and self._curiosity else None
        if self.learner and self.exploration:
            self.learner.optimiser.extra_losses.append(self.exploration.rehearse)
        self._average = settings.learn.average if self.learner else 0
        self._sharpen = settings.learn.sharpen
        self.ema_policy = copy.deepcopy(policy) if self._average else policy
        if self.learner:
            policy.sharpen(1)  # a checkpoint describes the policy that is saved
        self._normalizers = {
            index: normalizer
            for index, normalizer in enumerate(policy.normalizers)
            if isinstance(normalizer, InputNormalizer)
        }
        self._calibrated = all(normalizer.count > 0 for normalizer in self._normalizers.values())

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        if self.learner is None:
            return {}
        if self._clip_rewards:
            rollout = rollout._replace(reward=rollout.reward.sign())
        if self.exploration:
            rollout = self.exploration.add_bonus(rollout, value_at(self._curiosity, progress))
        # The statistics change after an update, so that the learner sees what the actor saw. The
        # first rollout is the exception: its actions were all but random whatever the input.
        if not self._calibrated:
            self._update_statistics(rollout)
            rollout = rollout._replace(inputs=rollout.inputs._replace(views=()))
        lr = self.learner.optimiser.lr.move_to(progress)
        metrics = _to_floats(self.learner.update(rollout, progress))
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise RunError(
                f"the {broken[0]} is no longer finite. The checkpoints from before are kept: "
                "lower optim.lr in the run's config.toml, and resume."
            )
        if self._calibrated:
            self._update_statistics(rollout)
        self._calibrated = True
        return metrics | {"lr": lr}

    @torch.no_grad()
    def update_average(self, steps_before: int, steps: int) -> None:
        """Move the policy that gets saved towards the learner's, which changes too fast to keep:
        on Pong it can win while it goes on learning, and lose once it is frozen."""
        if not self._average or steps == steps_before:
            return
        share = min(1, (steps - steps_before) / min(self._average, AVERAGE_SHARE * steps))
        latest = dict(self.policy.named_parameters())
        for name, kept in self.ema_policy.named_parameters():
            kept.lerp_(latest[name], share)
        self.ema_policy.sharpen(self._sharpen)
        copy_into(tuple(self.ema_policy.buffers()), tuple(self.policy.buffers()))

    def state_dict(self) -> State:
        """What all workers share, besides the weights of `ema_policy`."""
        state: State = {"optimiser": self.learner.optimiser.state} if self.learner else {}
        return state | ({"weights": self.policy.state_dict()} if self._average else {})

    def local_state_dict(self) -> State:
        state = self.learner.state_dict() if self.learner else {}
        return state | ({EXPLORATION: self.exploration.state_dict()} if self.exploration else {})

    def load_state_dict(self, shared: State, local: State) -> None:
        if self.learner and shared:
            copy_into(self.learner.optimiser.state, tuple(shared["optimiser"]))
            if "weights" in shared:
                self.policy.load_state_dict(shared["weights"])
        if self.exploration and EXPLORATION in local:
            self.exploration.load_state_dict(local[EXPLORATION])
        own = {key: value for key, value in local.items() if key != EXPLORATION}
        if self.learner and own:
            self.learner.load_state_dict(own)

    def _update_statistics(self, rollout: Rollout) -> None:
        for index, normalizer in self._normalizers.items():
            rows, live = rollout.inputs.obs[index][:-1].flatten(0, 1), rollout.live[:-1].flatten()
            if rows.dim() == 2:
                sums = moment_sums(rows, live[:, None].expand_as(rows), dim=0)
            else:
                sums = self._picture_sums(normalizer, rows, live)
            normalizer.update(self._runtime.sum(sums))

    def _picture_sums(self, normalizer: InputNormalizer, pictures: Tensor, live: Tensor) -> Tensor:
        wanted = math.ceil(len(live) / PICTURE_STRIDE) if self._calibrated else FIRST_PICTURES
        order = self._runtime.streams["statistics"].permutation(len(live))
        chosen = self._runtime.upload(order[: min(wanted, FIRST_PICTURES)])
        x = normalizer.raw(pictures.index_select(0, chosen)).flatten(1)
        weight = live[chosen].float()
        sums = [weight.sum().expand(x.shape[1]), weight @ x, weight @ x.square_()]
        return torch.stack(sums).unflatten(1, pictures.shape[1:])


def _to_floats(metrics: Metrics) -> dict[str, float]:
    """Read all the tensors in one transfer."""
    tensors = {name: value for name, value in metrics.items() if isinstance(value, Tensor)}
    values = (
        torch.stack([value.float().reshape(()) for value in tensors.values()]).tolist()
        if tensors
        else []
    )
    read = {**metrics, **dict(zip(tensors, values, strict=True))}
    return {name: value if isinstance(value, int) else float(value) for name, value in read.items()}
