"""Small games for the fault run. Each step is random, so a resume that drifts soon shows."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDE = 12


class Chase(gym.Env):
    """Catch a wandering dot in a picture. Moves off the edge are masked, and time runs out."""

    MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hunter, self.prey = self.np_random.integers(SIDE, size=(2, 2))
        self.time = 0
        return self._look()

    def step(self, action):
        self.hunter = self.hunter + self.MOVES[action]
        self.prey = (self.prey + self.np_random.integers(-1, 2, 2)).clip(0, SIDE - 1)
        self.time += 1
        caught = bool(np.abs(self.hunter - self.prey).max() <= 2)
        picture, info = self._look()
        return picture, float(caught), caught, self.time == 11, info

    def _look(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[(*self.hunter, 0)] = picture[(*self.prey, 1)] = 255
        reached = self.hunter + self.MOVES
        return picture, {"action_mask": ((reached >= 0) & (reached < SIDE)).all(1)}


class Relay:
    """A parallel game for two teams. Each agent names its larger number; one may leave early."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def __init__(self):
        self.neighbours = {"red_0": ["blue_0"], "red_1": ["blue_0"], "blue_0": ["red_0", "red_1"]}

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2 if "red" in agent else 3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(self.observation_space(agent).shape[0])

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self._deal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        rewards = {agent: float(self.hands[agent][action]) for agent, action in actions.items()}
        left = {agent: agent == "red_1" and self.rng.random() < 0.2 for agent in actions}
        out_of_time = dict.fromkeys(actions, self.time == 9)
        hands = self._deal()
        self.agents = [agent for agent in actions if not (left[agent] or out_of_time[agent])]
        return hands, rewards, left, out_of_time, {agent: {} for agent in actions}

    def _deal(self):
        sizes = {agent: self.action_space(agent).n for agent in self.agents}
        self.hands = {agent: self.rng.random(size, np.float32) for agent, size in sizes.items()}
        return self.hands
