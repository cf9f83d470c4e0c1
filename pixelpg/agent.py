"""A trained policy, for use in the caller's own loop."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pixelpg.errors import InputError
from pixelpg.nets.actor import Actor
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import SOLO
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import PathLike


class Agent:
    """What `pixelpg.load` returns. Crop, resize, colour, stack and memory live inside it."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None) -> None:
        self._layout = saved.layout
        self._preprocessor = Preprocessor(saved.layout)
        self._rng = np.random.default_rng(seed)
        self._actors = {
            name: Actor(policy, len(policy.team.agents)) for name, policy in saved.policies.items()
        }

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._preprocessor.reset()

    def act(self, observation: Any, mask: Any = None, greedy: bool = False) -> Any:
        """Take an observation as the environment returned it, and give an action that it accepts.

        With several agents, the observation, the mask and the result are dicts by agent name.
        """
        if not self._layout.multi_agent:
            return self._act({SOLO: observation}, {SOLO: mask}, greedy)[SOLO]
        if not isinstance(observation, Mapping) or not isinstance(mask, Mapping | None):
            raise InputError(
                f"give dicts by agent name; the agents are {list(self._layout.agents)}."
            )
        keys = {str(key): key for key in observation}
        observations = {name: observation[key] for name, key in keys.items()}
        masks = {str(key): value for key, value in (mask or {}).items()}
        return {
            keys[name]: action for name, action in self._act(observations, masks, greedy).items()
        }

    def _act(
        self, observations: dict[str, Any], masks: dict[str, Any], greedy: bool
    ) -> dict[str, Any]:
        rows = self._preprocessor.see(observations, masks, observations.keys())
        decisions = {}
        for name, actor in self._actors.items():
            noise = actor.policy.draw_noise(self._rng, len(rows[name].first))
            decisions[name] = actor.decide(*rows[name][:3], None if greedy else noise)
        return self._preprocessor.decide(decisions, observations.keys())


def load(run: PathLike, *, seed: int | None = None, trust: bool = False) -> Agent:
    """Open a run folder or a policy file. `seed` makes the sampled actions repeatable."""
    return Agent(load_policy(run, trust), seed)
