"""A trained policy, for use in the caller's own loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pixelpg.errors import InputError
from pixelpg.nets.actor import Actor
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.preprocessing.scales import ScaleCheck
from pixelpg.specs import SOLO
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import PathLike


class Prediction(NamedTuple):
    action: Any
    probabilities: Any  # an array for one discrete choice, a list of them for several, else None
    value: float  # the discounted return that the critic expects, or the best legal Q


class Agent:
    """What `pixelpg.load` returns. Crop, resize, colour, stack and memory live inside it."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None) -> None:
        self._layout = saved.layout
        self._preprocessor, self._scales = Preprocessor(saved.layout), ScaleCheck(saved.layout)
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

    def predict(self, observation: Any, mask: Any = None, greedy: bool = True) -> Any:
        """Decide as `act` does, and give the `action`, its `probabilities` and the `value`.

        It counts as a step of the episode, so call it in place of `act`, and not as well.
        """
        action = self.act(observation, mask, greedy)
        if not self._layout.multi_agent:
            return self._explain(SOLO, action)
        return {key: self._explain(str(key), each) for key, each in action.items()}

    def _act(
        self, observations: dict[str, Any], masks: dict[str, Any], greedy: bool
    ) -> dict[str, Any]:
        self._scales.see(observations)
        rows = self._preprocessor.see(observations, masks, observations.keys())
        decisions = {}
        for name, actor in self._actors.items():
            noise = actor.policy.draw_noise(self._rng, len(rows[name].first))
            decisions[name] = actor.decide(*rows[name][:3], None if greedy else noise)
        return self._preprocessor.decide(decisions, observations.keys())

    def _explain(self, agent: str, action: Any) -> Prediction:
        actor = next(a for a in self._actors.values() if agent in a.policy.team.agents)
        team, acted = actor.policy.team, actor.acted
        member = team.agents.index(agent)
        chances = acted.distribution.log_probs[0, member].exp().numpy()
        rows = [row[:size] for row, size in zip(chances, team.actions.choices, strict=True)]
        probabilities = rows[0] if len(rows) == 1 else rows or None
        return Prediction(action, probabilities, float(acted.value[0, member]))


def load(run: PathLike, *, seed: int | None = None, trust: bool = False) -> Agent:
    """Open a run folder or a policy file. `seed` makes the sampled actions repeatable."""
    return Agent(load_policy(run, trust), seed)
