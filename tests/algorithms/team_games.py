"""Tiny PettingZoo parallel environments with known answers."""

import numpy as np
from gymnasium import spaces


class Game:
    """Each agent sees its own number and the time, and earns its number at each step.

    `spans` says from which step to which each agent plays. Those in `cut` end by a time limit, and
    those in `vanish` leave with no flag or last observation.
    """

    def __init__(self, spans, actions=None, cut=(), vanish=(), neighbours=None):
        self.possible_agents, self._spans = list(spans), spans
        self._actions, self._cut, self._vanish = actions or {}, cut, vanish
        if neighbours is not None:
            self.neighbours = neighbours

    def observation_space(self, agent):
        return spaces.Box(0, 100, (2,))

    def action_space(self, agent):
        return self._actions.get(agent, spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        self._time, self.agents = 0, []
        return self._look(), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        self._time += 1
        observations = self._look()
        left = set(observations) - set(self.agents)
        terminated = {agent: agent in left and agent not in self._cut for agent in observations}
        truncated = {agent: agent in left and agent in self._cut for agent in observations}
        return observations, {a: self._number(a) for a in actions}, terminated, truncated, {}

    def _number(self, agent):
        return 1 + self.possible_agents.index(agent)

    def _look(self):
        leaving = [agent for agent in self.agents if agent not in self._vanish]
        self.agents = [a for a, (start, end) in self._spans.items() if start <= self._time < end]
        return {a: np.float32([self._number(a), self._time]) for a in leaving + self.agents}


def together(*agents, steps=3, **options):
    return lambda: Game(dict.fromkeys(agents, (0, steps)), **options)


class Signal:
    """Only the speaker sees a coin, and both are paid if the listener calls it a step later.

    The speaker has 4 continuous actions and the listener 7; the first of each is what counts.
    """

    possible_agents = ("speaker_0", "listener_0")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1 if agent == "speaker_0" else 2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (4 if agent == "speaker_0" else 7,))

    def reset(self, seed=None, options=None):
        self._coin, self._spoken = np.random.default_rng(seed).choice([-1, 1]), False
        self.agents = list(self.possible_agents)
        return {"speaker_0": np.float32([self._coin]), "listener_0": np.zeros(2, np.float32)}, {}

    def step(self, actions):
        over, self._spoken = self._spoken, True
        heard = np.float32([actions["speaker_0"][0], 1])
        observations = {"speaker_0": np.zeros(1, np.float32), "listener_0": heard}
        reward = float(over and actions["listener_0"][0] * self._coin > 0)
        results = [dict.fromkeys(self.agents, x) for x in (reward, over, False)]
        self.agents = [] if over else self.agents
        return observations, *results, {}
