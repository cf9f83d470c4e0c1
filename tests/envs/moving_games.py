"""Tiny games in which pictures change."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """A dot drifts left or right along a ring. Naming its direction pays, so one frame won't do."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(8, 8), length=8, pay=1.0):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self._length, self._pay = length, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place, self.direction = self.np_random.integers([8, 2])
        self._time = 0
        return self._draw(), {}

    def step(self, action):
        self._time += 1
        self._place += 2 * self.direction - 1
        reward = self._pay * self.judge(action)
        return self._draw(), reward, False, self._time == self._length, {}

    def judge(self, action):
        return float(action == self.direction)

    def _draw(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[:, self._place % 8] = 255
        return picture


class Pedals(Drift):
    action_space = spaces.Box(np.float32([-1, 0, 2]), np.float32([1, 1, 4]))

    def judge(self, action):
        return float(action[0])


class Corridor(gym.Env):
    """Only the far end pays. One action goes forward, and three go back."""

    observation_space, action_space = spaces.Box(0, 255, (6, 12), np.uint8), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self._time = 0
        return self._draw(), {}

    def step(self, action):
        self._time += 1
        self._place = self._place + 1 if action == 0 else max(0, self._place - 2)
        won = self._place == 11
        return self._draw(), float(won), won, self._time == 16, {}

    def _draw(self):
        picture = np.zeros((6, 12), np.uint8)
        picture[:, self._place] = 255
        return picture
