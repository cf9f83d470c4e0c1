"""One team's policy, with the memory that it carries from one decision to the next."""

import numpy as np
import torch

from pixelpg.nets.policy import Acted, Inputs, Policy
from pixelpg.preprocessing.preprocessor import View
from pixelpg.types import Decision, Rows


class Actor:
    inputs: Inputs  # of the latest decision, `[1, B]`
    acted: Acted

    def __init__(self, policy: Policy, columns: int) -> None:
        self.policy = policy
        self._device = policy.epsilon.device
        self._carry = torch.zeros(columns, policy.carry_size, device=self._device)

    def decide(self, view: View | Rows, noise: np.ndarray) -> Decision:
        def row(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array)[None].to(self._device)

        inputs = tuple(map(row, view.obs))
        self.inputs = Inputs(inputs, row(view.mask), row(view.first), self._carry[None])
        self.acted, self._carry = self.policy.act(self.inputs, row(noise))
        probabilities = self.acted.distribution.log_probs[0].exp()
        return Decision(self.acted.action[0].cpu().numpy(), probabilities.cpu().numpy())
