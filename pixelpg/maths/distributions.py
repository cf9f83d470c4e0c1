"""The distribution over flat actions: masked choices beside a diagonal Gaussian.

`torch.distributions` branches on values, which graph capture and export can't follow.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

ILLEGAL = -1e9  # finite, so that 0 * log 0 is 0 and gradients stay clean
_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


class Distribution(NamedTuple):
    log_probs: Tensor  # [..., choices, options]
    mean: Tensor  # [..., dimensions]
    log_std: Tensor  # [..., dimensions]

    def sample(self, noise: Tensor) -> Tensor:
        """The action that `draw_noise` picks. Zero noise picks the greedy one."""
        choices, options = self.log_probs.shape[-2:]
        gumbel, normal = noise.split([choices * options, self.mean.shape[-1]], dim=-1)
        chosen = (self.log_probs + gumbel.unflatten(-1, (choices, options))).argmax(-1)
        return torch.cat([chosen.to(noise.dtype), self.mean + self.log_std.exp() * normal], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        chosen, reals = action.split([self.log_probs.shape[-2], self.mean.shape[-1]], dim=-1)
        total = self.log_probs.gather(-1, chosen.long().unsqueeze(-1)).sum((-2, -1))
        if self.mean.shape[-1]:
            distance = (reals - self.mean) * (-self.log_std).exp()
            total = total - (0.5 * distance**2 + self.log_std + _LOG_ROOT_TAU).sum(-1)
        return total

    def entropy(self) -> Tensor:
        total = -(self.log_probs.exp() * self.log_probs).sum((-2, -1))
        if self.mean.shape[-1]:
            total = total + (self.log_std + 0.5 + _LOG_ROOT_TAU).sum(-1)
        return total

    def kl(self, other: "Distribution") -> Tensor:
        """The exact KL(self || other)."""
        choices = (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum((-2, -1))
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * (-other.log_std).exp()
        return choices + (0.5 * ((2 * log_ratio).exp() + distance**2 - 1) - log_ratio).sum(-1)


def masked_log_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, logits, ILLEGAL).log_softmax(-1)


def best_legal(q: Tensor, mask: Tensor) -> Tensor:
    """The index of the largest legal Q, keeping the last axis."""
    return torch.where(mask, q, -math.inf).argmax(-1, keepdim=True)


def epsilon_greedy(q: Tensor, mask: Tensor, epsilon: Tensor) -> Tensor:
    """Log-probabilities of the best legal action, mixed with a uniform choice of legal ones."""
    best = torch.arange(q.shape[-1], device=q.device) == best_legal(q, mask)
    epsilon = epsilon.clamp(max=1 - 1e-4)  # the best action stays the likeliest, for greedy play
    probs = epsilon * mask / mask.sum(-1, keepdim=True) + (1 - epsilon) * best
    return probs.log().clamp(min=ILLEGAL)


def draw_noise(
    rng: np.random.Generator, shape: tuple[int, ...], options: int, dimensions: int
) -> np.ndarray:
    """Gumbel noise for each of the padded options, then normal noise for each dimension."""
    parts = [rng.gumbel(size=(*shape, options)), rng.standard_normal((*shape, dimensions))]
    return np.concatenate(parts, axis=-1, dtype=np.float32)
