"""One team's policy and learner, with what all algorithms do around an update."""

import copy
import math

import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import copy_into
from pixelpg.config.settings import TeamSettings
from pixelpg.errors import InputError, RunError
from pixelpg.learning.batches import Rollout
from pixelpg.learning.curiosity import Curiosity
from pixelpg.learning.learner import Learner, Metrics
from pixelpg.learning.optimiser import Optimiser
from pixelpg.learning.schedules import in_fractions, value_at
from pixelpg.maths.returns import moment_sums
from pixelpg.nets.normalizers import InputNormalizer
from pixelpg.nets.policy import Policy
from pixelpg.training.build import check_learnable
from pixelpg.training.plan import Plan
from pixelpg.types import State

FIRST_PICTURES = 256  # seed the pixel statistics
PICTURE_STRIDE = 16  # after that, one picture in so many keeps them up to date
CURIOSITY = "pixelpg.curiosity"  # its key beside those of the learner's own state
AVERAGE_SHARE = 0.1  # of the steps so far, at most: early on, an average would lag


class TeamLearner:
    def __init__(self, name: str, policy: Policy, plan: Plan, runtime: Runtime) -> None:
        self.policy, self._runtime = policy, runtime
        settings = in_fractions(plan.config.for_team(name), plan.config.steps)
        self._clip_rewards = settings.learn.clip_rewards
        self.learner: Learner | None = None
        if not plan.config.teams.get(name, TeamSettings()).frozen:
            check_learnable(plan, name, policy)
            self.learner = plan.learner(policy, settings, runtime)
            if not isinstance(getattr(self.learner, "optimiser", None), Optimiser):
                raise InputError(f"{plan.config.algo} should set self.optimiser to an Optimiser.")
        self._curiosity_weight = settings.learn.curiosity
        self._curiosity = Curiosity(policy.team, runtime.device) if self._curiosity_weight else None
        self._average = settings.learn.average if self.learner else 0
        self.published = copy.deepcopy(policy) if self._average else policy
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
        if self._curiosity and (weight := value_at(self._curiosity_weight, progress)):
            bonus = weight * self._curiosity.novelty(rollout)
            rollout = rollout._replace(reward=rollout.reward + bonus)
        # The statistics change after an update, so that the learner sees what the actor saw. The
        # first rollout is the exception: its actions were all but random whatever the input.
        if not self._calibrated:
            self._update_statistics(rollout)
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
    def publish(self, steps_before: int, steps: int) -> None:
        """Move the policy that gets saved towards the learner's, which changes too fast to keep:
        on Pong it can win while it goes on learning, and lose once it is frozen."""
        if not self._average or steps == steps_before:
            return
        share = min(1, (steps - steps_before) / min(self._average, AVERAGE_SHARE * steps))
        for kept, new in zip(self.published.parameters(), self.policy.parameters(), strict=True):
            kept.lerp_(new, share)
        copy_into(tuple(self.published.buffers()), tuple(self.policy.buffers()))

    def state_dict(self) -> State:
        """What all workers share, the published weights aside."""
        state: State = {"optimiser": self.learner.optimiser.state} if self.learner else {}
        return state | ({"weights": self.policy.state_dict()} if self._average else {})

    def local_state_dict(self) -> State:
        state = self.learner.state_dict() if self.learner else {}
        return state | ({CURIOSITY: self._curiosity.state_dict()} if self._curiosity else {})

    def load_state_dict(self, shared: State, local: State) -> None:
        if self.learner and shared:
            copy_into(self.learner.optimiser.state, tuple(shared["optimiser"]))
            if "weights" in shared:
                self.policy.load_state_dict(shared["weights"])
        if self._curiosity and CURIOSITY in local:
            self._curiosity.load_state_dict(local[CURIOSITY])
        own = {key: value for key, value in local.items() if key != CURIOSITY}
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
