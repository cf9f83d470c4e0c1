"""Refuse a network that memory couldn't train, before any of it is made."""

import math
from collections.abc import Sequence

import torch

from pixelpg.backend.device import check_fits, pick_device
from pixelpg.imports import names_code
from pixelpg.nets.policy import Design, make_policy
from pixelpg.specs import Team

COPIES = 6  # the weights, three of their gradient while it is added up, and Adam's two moments
SURELY_SMALL = 100_000_000  # weights; counting them exactly costs seconds of imports


def check_networks_fit(
    networks: Sequence[tuple[Team, Design]], device_name: str, workers: int
) -> None:
    if sum(_rough_count(*network) for network in networks) < SURELY_SMALL:
        return
    count = sum(_exact_count(*network) for network in networks)
    device = pick_device(device_name)
    check_fits(
        4 * COPIES * count * (workers if device.type == "cpu" else 1),
        device,
        f"training {count:,} weights",
        "Lower model.core_width, model.width, model.hidden, model.branches or frames.size.",
    )


def _rough_count(team: Team, design: Design) -> int:
    model = design.model
    widths = [model.width or 512, model.core_width, *model.hidden, *model.branches]
    ends = sum(math.prod(spec.shape) for spec in team.inputs) + math.prod(team.actions.mask_shape)
    return max(widths) * (4 * sum(widths) + ends)


def _exact_count(team: Team, design: Design) -> int:
    if names_code(design.model.encoder):  # a user's may need real tensors
        model = design.model.model_copy(update={"encoder": "fast"})
        design = design.model_copy(update={"model": model})
    with torch.device("meta"):
        return sum(weights.numel() for weights in make_policy(team, design).parameters())
