"""One team's policy, with the memory that it carries from one decision to the next."""

from collections.abc import Sequence

import numpy as np
import torch

from pixelpg.backend.trees import tree_map
from pixelpg.nets.policy import Acted, Inputs, Policy
from pixelpg.types import Decision


class Actor:
    inputs: Inputs  # of the latest decision, `[1, B]`
    acted: Acted

    def __init__(self, policy: Policy, columns: int) -> None:
        self.policy = policy
        self._carry = torch.zeros(columns, policy.carry_size)

    def decide(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        first: np.ndarray,
        noise: np.ndarray | None = None,
    ) -> Decision:
        """With no noise, the decision is the greedy one."""
        if noise is None:
            noise = np.zeros((len(first), self.policy.noise_size), np.float32)
        arrays = Inputs(tuple(obs), mask, first, self._carry)  # type: ignore[arg-type]
        self.inputs = tree_map(lambda x: torch.as_tensor(x)[None], arrays)
        self.acted, self._carry = self.policy.act(self.inputs, torch.from_numpy(noise)[None])
        probabilities = self.acted.distribution.log_probs[0].exp()
        return Decision(self.acted.action[0].numpy(), probabilities.numpy())
