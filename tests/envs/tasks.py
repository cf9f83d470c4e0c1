"""Tiny environments with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def bands(cue, shape=(12, 12), dark=0, lit=255, dtype=np.uint8):
    """A picture whose left or right half is lit."""
    picture = np.full(shape, dark, dtype)
    half = shape[1] // 2
    picture[:, cue * half : (cue + 1) * half] = lit
    return picture


class Cue(gym.Env):
    """One step: `draw` shows a cue, 0 or 1, and `pay` judges the action. Guessing scores 0.5."""

    def __init__(self, seen=None, draw=int, actions=None, pay=None, render_mode=None):
        self.observation_space = spaces.Discrete(2) if seen is None else seen
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.render_mode = render_mode
        self._draw, self._pay = draw, pay or (lambda action, cue: action == cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self._draw(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self._draw(self.cue), self._pay(action, self.cue), True, False, {}

    def render(self):
        return bands(self.cue, (12, 12, 3))


class Recall(gym.Env):
    """A cue, two blank frames, then a choice of four doors, of which two are open.

    Doors 0 and 1 pay for the left cue, and doors 2 and 3 for the right. One of each pair is open,
    and the picture doesn't show which. With `mixed`, a throttle must agree with the cue too.
    """

    LENGTH = 4

    def __init__(self, mixed=False):
        self.observation_space = spaces.Box(0, 255, (12, 12), np.uint8)
        doors = spaces.Discrete(4)
        throttle = spaces.Box(0, 10, (1,))
        self.action_space = spaces.Dict(door=doors, throttle=throttle) if mixed else doors
        self._mixed = mixed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return bands(self._cue), self._open_doors()

    def step(self, action):
        door = action["door"] if self._mixed else action
        assert self.action_space.contains(action) and self._open[door], action
        right = door // 2 == self._cue
        if self._mixed:
            right &= (action["throttle"][0] > 5) == self._cue
        self._time += 1
        ended = self._time == self.LENGTH
        return (
            np.zeros((12, 12), np.uint8),
            float(ended and right),
            ended,
            False,
            self._open_doors(),
        )

    def _open_doors(self):
        self._open = np.zeros(4, bool)
        self._open[self.np_random.integers([0, 2], [2, 4])] = True
        return {"action_mask": self._open}


class Counter(gym.Env):
    """Observes `[episode, time, last action]`, where an episode's number is drawn at random.

    An episode lasts one to four steps. Its number says how many, and whether it is terminated
    or truncated. Each step pays its time. One action of three is illegal at each step.
    """

    observation_space = spaces.Box(-1, 2**20, (3,))
    action_space = spaces.Discrete(3)

    @staticmethod
    def length(episode):
        return episode % 4 + 1

    @staticmethod
    def terminates(episode):
        return episode // 4 % 2 == 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode, self._time = int(self.np_random.integers(2**20)), 0
        return np.array([self._episode, 0, -1], np.float32), {}

    def action_masks(self):
        return np.arange(3) != (self._episode + self._time) % 3

    def step(self, action):
        assert self._time < self.length(self._episode), "stepped after the end"
        assert self.action_masks()[action], "illegal action"
        self._time += 1
        ended, terminates = self._time == self.length(self._episode), self.terminates(self._episode)
        observation = np.array([self._episode, self._time, action], np.float32)
        return observation, self._time, ended and terminates, ended and not terminates, {}


class Stairs(gym.Env):
    """Three steps, each of which pays the level."""

    observation_space, action_space = gym.spaces.Box(0, 3, (1,)), gym.spaces.Discrete(2)
    level = 1

    def set_level(self, level):
        self.level = level
        return level

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"hits": 2 * self.time, "is_success": np.bool_(self.time == 3), "name": "stairs"}
        return np.float32([self.time]), self.level, self.time == 3, False, info


def wrapped():
    """Here, so that a child process finds it without importing torch."""
    return gym.Wrapper(gym.Wrapper(Counter()))
