"""Games that train in seconds, for measuring estimates. Each has a scripted player, `best`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv


class Board(gym.Env):
    """A grey picture of `marks`, and an episode of at most `length` steps."""

    side, length = 12, 60
    action_space: gym.Space = gym.spaces.Discrete(3)

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (self.side, self.side, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.time = 0
        self.begin(self.np_random)
        return self.picture(), {}

    def step(self, action: Any) -> tuple:
        self.time += 1
        reward, over = self.move(action, self.np_random)
        return self.picture(), float(reward), bool(over), self.time >= self.length, {}

    def picture(self) -> np.ndarray:
        picture = np.zeros(self.observation_space.shape, np.uint8)
        for row, column, shade in self.marks():
            picture[int(np.clip(row, 0, self.side - 1)), int(np.clip(column, 0, self.side - 1))] = (
                shade
            )
        return picture


def towards(gap: float, near: float = 0.5) -> int:
    """0, 1 or 2, for back, stay or forward."""
    return 1 if abs(gap) <= near else 2 * int(gap > 0)


class Drop(Board):
    """One ball falls, and a catch pays 1."""

    def begin(self, rng):
        self.ball, self.basket = rng.integers(self.side), self.side // 2

    def move(self, action, rng):
        self.basket = np.clip(self.basket + action - 1, 0, self.side - 1)
        landed = self.time == self.side - 1
        return landed and self.basket == self.ball, landed

    def marks(self):
        return (self.time, self.ball, 255), (self.side - 1, self.basket, 120)

    def best(self):
        return towards(self.ball - self.basket)


class Squash(Board):
    """A bat meets a ball that bounces off the walls. A hit pays 1; a miss costs 1 and ends it."""

    side, length = 16, 112

    def begin(self, rng):
        self.bat = self.side // 2
        self.serve(rng)

    def serve(self, rng):
        self.x, self.y, self.slope = 0, rng.uniform(0, self.side), rng.uniform(-1, 1)

    def height(self, x):
        return self.side - abs((self.y + self.slope * x) % (2 * self.side) - self.side)

    def move(self, action, rng):
        self.bat, self.x = np.clip(self.bat + action - 1, 1, self.side - 2), self.x + 1
        if self.x < 14:
            return 0, False
        hit = abs(self.height(14) - self.bat - 0.5) <= 2
        self.serve(rng)
        return (1, False) if hit else (-1, True)

    def marks(self):
        return (self.height(self.x), self.x, 255), *((self.bat + d, 15, 140) for d in (-1, 0, 1))

    def best(self):
        return towards(self.height(14) - self.bat - 0.5)


class Ledge(Board):
    """Gusts push a walker about, and each step on the ledge pays."""

    def begin(self, rng):
        self.place = self.side / 2

    def move(self, action, rng):
        self.place += 0.7 * (action - 1) + rng.normal(0, 1.1)
        return 1, not 0 <= self.place < self.side

    def marks(self):
        return ((6, self.place, 255),)

    def best(self):
        return towards(self.side / 2 - self.place)


class Forage(Board):
    """Each coin that is picked up pays 1, and another appears."""

    side, length = 8, 40
    action_space = gym.spaces.Discrete(4)
    WAYS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])

    def begin(self, rng):
        self.place, self.coin = rng.integers(self.side, size=(2, 2))

    def move(self, action, rng):
        self.place = (self.place + self.WAYS[action]).clip(0, self.side - 1)
        if found := (self.place == self.coin).all():
            self.coin = rng.integers(self.side, size=2)
        return found, False

    def marks(self):
        return (*self.coin, 255), (*self.place, 120)

    def best(self):
        return int((self.WAYS @ (self.coin - self.place)).argmax())


class Lanes(Board):
    """A car avoids others on six lanes. Each step pays a tenth, and a crash ends it."""

    side = 8

    def begin(self, rng):
        self.lane, self.cars = 3, []

    def move(self, action, rng):
        self.lane = np.clip(self.lane + action - 1, 1, 6)
        self.cars = [(row + 1, lane) for row, lane in self.cars if row < 7]
        self.cars += [(0, rng.integers(1, 7))] * (rng.random() < 0.6)
        return 0.1, (7, self.lane) in self.cars

    def marks(self):
        return *((*car, 255) for car in self.cars), (7, self.lane, 120)

    def best(self):
        return next(
            (a for a in (1, 0, 2) if (6, np.clip(self.lane + a - 1, 1, 6)) not in self.cars), 1
        )


class Errand(Forage):
    """Each step costs 1, until the goal is reached. A step slips one time in five."""

    length = 30

    def move(self, action, rng):
        return -1, super().move(rng.integers(4) if rng.random() < 0.2 else action, rng)[0]


class Shadow(Board):
    """A continuous lever keeps a marker under a wandering light, which pays for being near."""

    length = 30
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def begin(self, rng):
        self.light, self.marker = rng.uniform(0, self.side, 2)

    def move(self, action, rng):
        self.marker = np.clip(self.marker + 1.5 * action[0], 0, self.side)
        self.light = np.clip(self.light + rng.normal(0, 0.7), 0, self.side)
        return abs(self.light - self.marker) < 1.5, False

    def marks(self):
        return (3, self.light, 255), (8, self.marker, 255)

    def best(self):
        return np.float32([(self.light - self.marker) / 1.5]).clip(-1, 1)


class Pole(CartPoleEnv):
    """Gymnasium's CartPole as four numbers, for at most 100 steps."""

    def reset(self, **options: Any) -> tuple:
        self.time = 0
        return super().reset(**options)

    def step(self, action: Any) -> tuple:
        self.time += 1
        return *super().step(action)[:3], self.time >= 100, {}

    def best(self):
        return int(self.state[2] + 0.3 * self.state[3] > 0)
