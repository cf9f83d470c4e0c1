"""A trained policy at play: in the caller's own loop, or in one of ours."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelpg.backend.trees import tree_map
from pixelpg.errors import InputError
from pixelpg.nets.policy import Acted, Inputs, Policy
from pixelpg.preprocessing.frames import ScaleCheck
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import SOLO
from pixelpg.storage.files import PathLike
from pixelpg.storage.policies import SavedPolicy, load_policy


class Prediction(NamedTuple):
    action: Any
    probabilities: Any  # an array for one discrete choice, a list of them for several, else None
    value: float  # the discounted return that the critic expects, or the best legal Q


class Agent:
    """What `pixelpg.load` returns. Crop, resize, colour, stack and memory live inside it."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None) -> None:
        self._specs = saved.specs
        self._preprocessor, self._scales = Preprocessor(saved.specs), ScaleCheck(saved.specs)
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
        In a turn-based game they hold only the seat that is to move.
        """
        if not self._specs.multi_agent:
            return self._act({SOLO: observation}, {SOLO: mask}, greedy)[SOLO]
        if not isinstance(observation, Mapping) or not isinstance(mask, Mapping | None):
            raise InputError(
                f"give dicts by agent name; the agents are {list(self._specs.agents)}."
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
        if not self._specs.multi_agent:
            return self._explain(SOLO, action)
        return {key: self._explain(str(key), each) for key, each in action.items()}

    def _act(
        self, observations: dict[str, Any], masks: dict[str, Any], greedy: bool
    ) -> dict[str, Any]:
        self._scales.see(observations)
        raw = self._preprocessor.reader.read(observations, masks)
        for (seat, team), mask in zip(self._specs.agents.items(), raw.mask[0], strict=True):
            if self._specs.turns and team.masked and seat in observations and mask is None:
                raise InputError(
                    f'give the legal moves too: mask={{{seat!r}: info["action_mask"]}}.'
                )
        self._preprocessor.see(raw)
        actions, probabilities = {}, {}
        for name, actor in self._actors.items():
            noise = actor.policy.draw_noise(self._rng, len(actor.policy.team.agents))
            present = raw.present[0, self._preprocessor.columns[name]]
            actions[name] = actor.decide(
                *self._preprocessor.inputs(name), present, None if greedy else noise
            )
            probabilities[name] = actor.probabilities
        return self._preprocessor.decode(raw.present, actions, probabilities).get(0, {})

    def _explain(self, agent: str, action: Any) -> Prediction:
        actor = next(a for a in self._actors.values() if agent in a.policy.team.agents)
        team, acted = actor.policy.team, actor.acted
        member = team.agents.index(agent)
        chances = actor.probabilities[member]
        rows = [row[:size] for row, size in zip(chances, team.actions.choices, strict=True)]
        probabilities = rows[0] if len(rows) == 1 else rows or None
        return Prediction(action, probabilities, float(acted.value[0, member]))


def load(run: PathLike, *, seed: int | None = None, trust: bool = False) -> Agent:
    """Open a run folder or a policy file. `seed` makes the sampled actions repeatable."""
    return Agent(load_policy(run, trust), seed)


class Actor:
    inputs: Inputs  # of the latest decision, `[1, B]`
    acted: Acted

    def __init__(self, policy: Policy, columns: int) -> None:
        self.policy = policy
        self._device = policy.epsilon.device
        self._carry = torch.zeros(columns, policy.carry_size, device=self._device)

    def decide(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        first: np.ndarray,
        live: np.ndarray | None = None,
        noise: np.ndarray | None = None,
    ) -> np.ndarray:
        """A flat action for each column. With no noise, they are the greedy ones. Only the `live`
        columns remember the step."""
        if noise is None:
            noise = np.zeros((len(first), self.policy.noise_size), np.float32)
        arrays = Inputs(tuple(obs), mask, first, self._carry)  # type: ignore[arg-type]
        self.inputs = tree_map(lambda x: torch.as_tensor(x).to(self._device)[None], arrays)
        acted, carry = self.policy.act(self.inputs, torch.from_numpy(noise).to(self._device)[None])
        moving = slice(None) if live is None else live.nonzero()[0]
        self._carry = self._carry.clone()  # the inputs keep the old one
        self._carry[moving] = carry[moving]
        self.acted = tree_map(torch.Tensor.cpu, acted)
        return self.acted.action[0].numpy()

    @property
    def probabilities(self) -> np.ndarray:
        """Of the latest decision's discrete choices, `[B, choices, options]`."""
        return self.acted.distribution.log_probs[0].exp().numpy()
