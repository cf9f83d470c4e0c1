"""Show a policy the logs, and note what it makes of each step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from pixelpg.datasets.likelihood import ActionDistribution
from pixelpg.datasets.logs import Logs
from pixelpg.nets.policy import Policy

CHUNK = 128


class Replayed(NamedTuple):
    """Each array has a row for each of some steps."""

    rows: np.ndarray
    distribution: ActionDistribution
    features: np.ndarray  # from which the heads work it out


def replay(policy: Policy, logs: Logs, advance: Callable[[], None]) -> Iterator[Replayed]:
    """In order, as one long column, in which each episode's first row clears the memory."""
    carry, towers = torch.zeros(1, policy.carry_size), filter(None, (policy.actor, policy.critic))
    features: list[torch.Tensor] = []
    hooks = [t.register_forward_hook(lambda _, __, out: features.append(out[0])) for t in towers]
    try:
        for start in range(0, len(logs), CHUNK):
            rows = np.arange(start, min(start + CHUNK, len(logs)))
            features.clear()
            with torch.no_grad():
                inputs = logs.inputs(rows[:, None], 0)._replace(carry=carry[None])
                distribution, _, _, carry = policy(inputs)
            joined = torch.cat(features, -1)[:, 0].numpy()
            yield Replayed(rows, ActionDistribution.of(distribution), joined)
            advance()
    finally:
        for hook in hooks:
            hook.remove()
