"""Small games of rivals, whose right play is known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

SEATS = "black", "white"


class Turns(AECEnv):
    """`move` gives the next seat, or None at the end, and the rewards."""

    metadata = {"render_fps": 2}  # noqa: RUF012
    possible_agents, options, states = list(SEATS), 1, 16

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(2 * self.states))

    def action_space(self, agent):
        return spaces.Discrete(self.options)

    def observe(self, agent):
        mine = agent == self.agent_selection
        return {"observation": 2 * self.state + mine, "action_mask": self.legal()}

    def legal(self):
        return np.ones(self.options, np.int8)

    def reset(self, seed=None, options=None):
        self.agents, self.state, self.rng = self.possible_agents[:], 0, np.random.default_rng(seed)
        self.agent_selection, self.infos = self.agents[0], {seat: {} for seat in self.agents}
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        assert self.legal()[action]
        following, rewards = self.move(self.possible_agents.index(self.agent_selection), action)
        self.rewards = dict(zip(self.possible_agents, rewards, strict=True))
        if following is None:
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection = self.possible_agents[following]


class Scripted(Turns):
    """Black, white twice, and black. Each pays the other, and white's second move pays nobody."""

    def move(self, seat, action):
        self.state += 1
        return [(1, (0, 0)), (1, (4, -4)), (0, (0, 0)), (None, (-8, 8))][self.state - 1]


class Nim(Turns):
    """Take one, two or three stones, and win with the last. Taking three earns another move."""

    options = 3

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.state = int(self.rng.integers(1, 8))

    def legal(self):
        return np.int8(np.arange(3) < max(self.state, 1))

    def move(self, seat, action):
        self.state -= action + 1
        if not self.state:
            return None, (1 - 2 * seat, 2 * seat - 1)
        return seat if action == 2 else 1 - seat, (0, 0)


class RockPaperScissors(ParallelEnv):
    metadata = {"render_fps": 2}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._each(np.zeros(1, np.float32)), self._each({})

    def step(self, actions):
        first, second = (actions[seat] for seat in self.possible_agents)
        won, self.agents = (first - second + 1) % 3 - 1, []
        rewards = dict(zip(self.possible_agents, (won, -won), strict=True))
        seen = self._each(np.zeros(1, np.float32))
        return seen, rewards, self._each(True), self._each(False), self._each({})

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def take_one(observation):
    return 0


def take_three(observation):
    return 2
