"""A reward for seeing something new within an episode, for games whose own reward is rare."""

import math

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.ranks import Ranks
from pixelpg.learning.buffers import Rollout
from pixelpg.specs import Picture, State, Team

FEATURES = 16  # random projections keep distances between pictures well enough
REMEMBERED = 256  # steps of each episode


class Curiosity:
    """Episodic novelty in the manner of NGU (Badia et al. 2020), with nothing to train: how far a
    picture is from the nearest earlier one, against how far it is from the typical one."""

    def __init__(self, team: Team, device: torch.device) -> None:
        rng = np.random.default_rng(0)
        self._projections: dict[int, Tensor] = {}
        for index, spec in enumerate(team.actor_inputs):
            matrix = rng.standard_normal((*spec.shape, FEATURES), np.float32)
            if isinstance(spec, Picture):
                matrix[..., : -spec.channels, :] = 0  # only the newest frame counts
            self._projections[index] = torch.from_numpy(matrix).flatten(0, -2).to(device)
        self._features = torch.zeros(0, 0, FEATURES, device=device)  # [B, steps, FEATURES]
        self._ongoing = torch.zeros(0, 0, dtype=torch.bool, device=device)
        self._best_reward = 0.0

    def reward_unit(self, rollout: Rollout, ranks: Ranks) -> float:
        """The power of ten by which to divide small rewards, so that the bonus can't swamp them."""
        found = ranks.gather(float((rollout.reward * rollout.live)[:-1].max()))
        best = self._best_reward = max(self._best_reward, *found)
        return 10.0 ** min(0, math.ceil(math.log10(best) - 1e-6)) if best > 0 else 1.0

    @torch.no_grad()
    def novelty(self, rollout: Rollout) -> Tensor:
        """`[T + 1, B]`, from 0 to 1: how new the picture is to which each row's action led."""
        inputs = rollout.inputs
        features = torch.stack([self._project(row) for row in zip(*inputs.obs, strict=True)], 1)
        if len(self._features) != len(features):
            self._features, self._ongoing = features[:, :0], inputs.first.T[:, :0]
        before = self._features.shape[1]
        features = torch.cat([self._features, features], 1)
        episode = torch.cat([self._ongoing.long() - 1, inputs.first.T.cumsum(1)], 1)

        time = torch.arange(features.shape[1], device=features.device)
        earlier = (episode[:, before:, None] == episode[:, None]) & (time < time[before:, None])
        distance = torch.cdist(
            features[:, before:], features, compute_mode="donot_use_mm_for_euclid_dist"
        )
        nearest = distance.where(earlier, torch.inf).amin(2)
        typical = (distance * earlier).sum(2) / earlier.sum(2).clamp(min=1)
        novelty = (2 * nearest / (typical + 1)).clamp(max=1).where(earlier.any(2), 0)

        # The last row comes again as the next rollout's first.
        kept = slice(-REMEMBERED - 1, -1)
        self._features, self._ongoing = features[:, kept], episode[:, kept] == episode[:, -2:-1]
        return novelty.T.roll(-1, 0) * (rollout.live & ~rollout.terminated)

    def state_dict(self) -> State:
        features = self._features.contiguous()
        return {"features": features, "ongoing": self._ongoing, "best_reward": self._best_reward}

    def load_state_dict(self, state: State) -> None:
        device, self._best_reward = self._features.device, state["best_reward"]
        self._features, self._ongoing = (state[key].to(device) for key in ("features", "ongoing"))

    def _project(self, row: tuple[Tensor, ...]) -> Tensor:
        parts = (row[i].flatten(1).float() @ matrix for i, matrix in self._projections.items())
        return torch.stack(list(parts)).sum(0)
