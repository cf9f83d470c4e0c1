"""Losses, one value for each row."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017): no gain from a ratio beyond `1 ± clip`."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    return 0.5 * (value - target) ** 2


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """The larger of the plain loss and that of a value kept within `clip` of the old one."""
    held = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(value_loss(value, target), value_loss(held, target))


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased estimate of KL(old || new) that is never negative."""
    return log_ratio.expm1() - log_ratio
