"""Faster arithmetic on a GPU, where it gives the same answers."""

import torch

from pixelpg.backend.graphs import disagreement
from pixelpg.errors import log
from pixelpg.nets.policy import Inputs, Policy
from pixelpg.nets.towers import Tower

PRECISION_TOLERANCE = 0.1


@torch.no_grad()
def settle_precision(policy: Policy, inputs: Inputs, precision: str) -> None:
    """Use TF32 or bf16 only if it agrees with float32 on real observations."""

    def run(mode: str) -> list[torch.Tensor]:
        torch.backends.cudnn.allow_tf32 = mode != "float32"
        for module in policy.modules():
            if isinstance(module, Tower):
                module.half_precision = mode == "bf16"
        output = policy(inputs)
        return [torch.cat([output.scores.flatten(), output.value.flatten()])]

    expected = run("float32")
    try:
        # Small outputs are differences of large features, so their error is judged loosely.
        if (error := disagreement(expected, run(precision), floor=1.0)) > PRECISION_TOLERANCE:
            raise ArithmeticError(f"it differs from float32 by {error:.1%}")
    except Exception as reason:
        log.warning(f"gpu.precision={precision} is turned off: {reason}")
        run("float32")
