"""How much each input counts toward the chosen action: gradient times input."""

import torch
from torch import Tensor

from pixelpg.nets.policy import Inputs, Policy


def saliency(policy: Policy, inputs: Inputs, action: Tensor, column: int) -> list[Tensor]:
    """A map the shape of each input, for one column of a `[1, B]` decision.

    It is taken after the normalisers. Their clipping would hide the gradient of the rarest
    pixels, such as a ball, and their centring leaves a background that never changes at zero.
    """
    taps: list[Tensor] = []

    def tap(module: object, arguments: object, output: Tensor) -> Tensor:
        taps.append(output.detach().requires_grad_())
        return taps[-1]

    hooks = [normalizer.register_forward_hook(tap) for normalizer in policy.normalizers]
    try:
        with torch.enable_grad():
            output = policy(inputs)
            scores, legal = output.scores[0, column], inputs.mask[0, column]
            chosen = scores.gather(-1, action[0, column, : len(scores), None].long())
            # The lead over the other options: a probability near 1 has no gradient left.
            lead = chosen.sum() - ((scores * legal).sum(-1) / legal.sum(-1)).sum()
            target = lead + output.distribution.mean[0, column].sum()
            gradients = torch.autograd.grad(target, taps, materialize_grads=True)
    finally:
        for hook in hooks:
            hook.remove()
    return [(g[column] * x[column].detach()).abs() for g, x in zip(gradients, taps, strict=True)]
