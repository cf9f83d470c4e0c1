"""Tiny environments whose scores are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SMALL = {"frames.size": 16, "env.count": 8, "learn.rollout_steps": 16, "threads": 1}
SMALL |= {"model.width": 32, "optim.name": "adam", "optim.lr": 6e-3, "learn.value_weight": 0.1}
SMALL |= {"learn.gamma": 0.0, "learn.entropy": 0.0, "ppo.epochs": 4, "ppo.minibatch": 64}


def corner(index, height=24, width=32):
    """A picture with one orange quarter. Turning or mirroring it moves that to another."""
    picture = np.full((height, width, 3), (20, 40, 80), np.uint8)
    top, left = index // 2 * height // 2, index % 2 * width // 2
    picture[top : top + height // 2, left : left + width // 2] = (250, 200, 60)
    return picture


class Corners(gym.Env):
    """Naming the lit quarter pays a half, twice an episode. Guessing scores 0.25. No renderer."""

    observation_space = spaces.Box(0, 255, (24, 32, 3), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 2
        return self._deal(), {}

    def step(self, action):
        self._left -= 1
        reward = 0.5 * (action == self.lit)
        return self._deal(), reward, not self._left, False, {}

    def _deal(self):
        self.lit = int(self.np_random.integers(4))
        return corner(self.lit)


class Cockpit(gym.Env):
    """Five steps of noise, with a nested observation, a nested action and a mask."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 1, (3, 20, 20), np.float32), gear=spaces.Discrete(3, start=1)
    )
    action_space = spaces.Dict(lever=spaces.Discrete(4, start=-1), throttle=spaces.Box(2, 6, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 5
        return self._deal()

    def step(self, action):
        assert self.action_space.contains(action) and self._legal[action["lever"] + 1]
        self._left -= 1
        observation, info = self._deal()
        return observation, float(action["throttle"][0]), not self._left, False, info

    def _deal(self):
        rng = self.np_random
        self._legal = rng.permutation(4) < 2
        observation = {"camera": rng.random((3, 20, 20), np.float32), "gear": rng.integers(1, 4)}
        return observation, {"action_mask": self._legal}


class Dice(gym.Env):
    """Lasts 1 or 30 steps, at even odds. A step pays 1, and a hundredth more for action 1."""

    observation_space = spaces.Box(0, 30, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = self.np_random.choice([1, 30])
        return np.float32([self._left]), {}

    def step(self, action):
        self._left -= 1
        return np.float32([self._left]), 1 + action / 100, not self._left, False, {}
