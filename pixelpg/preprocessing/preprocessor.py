"""What the agents of one environment see. Training and a loaded agent share this code."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pixelpg.errors import EnvFault
from pixelpg.preprocessing import frames
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.neighbours import Neighbourhood
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import Layout
from pixelpg.types import Decision, Rows


class Preprocessor:
    """Preprocessing, frame stacks, masks and neighbours, with their state over an episode."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._teams = layout.agents
        self.codecs = {agent: ActionCodec(team.actions) for agent, team in self._teams.items()}
        self._neighbourhood = Neighbourhood(layout)
        self._blank = {
            agent: [np.zeros(spec.shape, spec.dtype) for spec in team.inputs]
            for agent, team in self._teams.items()
        }
        self.reset()

    def reset(self) -> None:
        self._inputs = {agent: list(blank) for agent, blank in self._blank.items()}
        self._seen: set[str] = set()
        self._neighbourhood.reset()

    def see(
        self,
        observations: Mapping[str, Any],
        masks: Mapping[str, Any],
        acting: Collection[str],
        rewards: Mapping[str, float] = {},
        ends: Collection[str] = (),
    ) -> dict[str, Rows]:
        """Take observations by agent. A missing one keeps the last; a bad one changes nothing."""
        legal = {agent: codec.all_legal for agent, codec in self.codecs.items()}
        prepared = {}
        for agent, observation in observations.items():
            try:
                prepared[agent] = self._prepare(agent, observation)
                legal[agent] = self._mask(agent, observation, masks.get(agent), agent in acting)
            except EnvFault as fault:
                raise (
                    EnvFault(f"{agent}: {fault}") if self.layout.multi_agent else fault
                ) from None
        for agent, new_frames in prepared.items():
            for index, frame in enumerate(new_frames):
                self._inputs[agent][index] = frames.push(self._inputs[agent][index], frame)
        self._neighbourhood.fill(self._inputs)
        new = observations.keys() - self._seen
        self._seen |= new
        return {
            name: Rows(
                tuple(map(_stack, zip(*(self._inputs[a] for a in team.agents), strict=True))),
                _stack([legal[agent] for agent in team.agents]),
                first=np.array([agent in new for agent in team.agents]),
                live=np.array([agent in acting for agent in team.agents]),
                reward=np.array([rewards.get(agent, 0.0) for agent in team.agents], np.float32),
                terminated=np.array([agent in ends for agent in team.agents]),
            )
            for name, team in self.layout.teams.items()
        }

    def decide(self, decisions: Mapping[str, Decision], acting: Collection[str]) -> dict[str, Any]:
        """Note the teams' decisions and return the acting agents' actions."""
        actions = {}
        for name, team in self.layout.teams.items():
            flat, probabilities = decisions[name]
            for member, agent in enumerate(team.agents):
                if agent in acting:
                    actions[agent] = self.codecs[agent].decode(flat[member])
                    self._neighbourhood.remember(agent, probabilities[member])
        return actions

    def _prepare(self, agent: str, observation: Any) -> list[np.ndarray]:
        if agent not in self._teams:
            raise EnvFault(f"no such agent; the agents are {list(self._teams)}")
        own = (spec for spec in self._teams[agent].inputs if spec.kind in ("picture", "vector"))
        return [frames.prepare(spec, observation) for spec in own]

    def _mask(self, agent: str, observation: Any, given: Any, acting: bool) -> np.ndarray:
        if given is None and isinstance(observation, Mapping):
            given = observation.get(MASK_KEY)
        try:
            return self.codecs[agent].mask(given)
        except EnvFault:
            if acting:
                raise
            return self.codecs[agent].all_legal  # a final position may have no move


def _stack(arrays: Any) -> np.ndarray:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
