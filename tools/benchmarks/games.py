"""Games that differ in what they ask of a learner, each seen through pictures alone.

pip install "gymnasium[classic-control,box2d]" minatar minigrid vizdoom flappy-bird-gymnasium
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AddRenderObservation, TimeLimit


def slingshot() -> gym.Env:
    return gym.make("pixelpg:pixelpg/Slingshot-v0")


def cart_pole() -> gym.Env:
    return AddRenderObservation(gym.make("CartPole-v1", render_mode="rgb_array"))


def pendulum() -> gym.Env:
    return AddRenderObservation(gym.make("Pendulum-v1", render_mode="rgb_array"))


def flappy_bird() -> gym.Env:
    name = "flappy_bird_gymnasium:FlappyBird-v0"
    env = gym.make(name, render_mode="rgb_array", use_lidar=False, audio_on=False)
    return TimeLimit(AddRenderObservation(env), 1000)


def car_racing() -> gym.Env:
    return gym.make("CarRacing-v3")


def mini_breakout() -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


def door_key() -> gym.Env:
    from minigrid.wrappers import RGBImgPartialObsWrapper

    return RGBImgPartialObsWrapper(gym.make("MiniGrid-DoorKey-8x8-v0"))


def unlock() -> gym.Env:
    from minigrid.wrappers import RGBImgPartialObsWrapper

    return RGBImgPartialObsWrapper(gym.make("MiniGrid-UnlockPickup-v0"))


def mountain_car() -> gym.Env:
    return AddRenderObservation(gym.make("MountainCarContinuous-v0", render_mode="rgb_array"))


def health_gathering() -> gym.Env:
    return gym.make("vizdoom.gymnasium_wrapper:VizdoomHealthGathering-v1", frame_skip=4)


def dodge() -> gym.Env:
    return TimeLimit(Dodge(), 500)


def treasure() -> gym.Env:
    return TimeLimit(Treasure(), 250)


class Treasure(gym.Env):
    """A hero walks among two coins, which pay 1, and two traps, which cost 1. Each turns up
    somewhere else once it is touched."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 15}
    render_mode = "rgb_array"
    observation_space = gym.spaces.Box(0, 255, (160, 160, 3), np.uint8)
    action_space = gym.spaces.Discrete(4)
    BOUNDS, SPRITE, PACE = (8, 152), 10, 7
    HEADINGS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
    WORTHS = (1, 1, -1, -1)
    COLOURS: ClassVar = {1: (250, 210, 40), -1: (170, 60, 220), 0: (90, 200, 250)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.hero, self.places = self._anywhere(), [self._anywhere() for _ in self.WORTHS]
        return self.render(), {}

    def step(self, action: int) -> tuple:
        self.hero, reward = (self.hero + self.PACE * self.HEADINGS[action]).clip(*self.BOUNDS), 0.0
        for index, worth in enumerate(self.WORTHS):
            if abs(self.places[index] - self.hero).max() < self.SPRITE:
                self.places[index], reward = self._anywhere(), reward + worth
        return self.render(), reward, False, False, {}

    def render(self) -> np.ndarray:
        picture = np.full(self.observation_space.shape, 35, np.uint8)
        for place, worth in [*zip(self.places, self.WORTHS, strict=True), (self.hero, 0)]:
            top, left = place.astype(int) - self.SPRITE // 2
            picture[top : top + self.SPRITE, left : left + self.SPRITE] = self.COLOURS[worth]
        return picture

    def _anywhere(self) -> np.ndarray:
        return self.np_random.uniform(*self.BOUNDS, 2)


class Dodge(gym.Env):
    """A ship earns 0.1 for each step on which it avoids four rocks, thrown from the far edges."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 30}
    render_mode = "rgb_array"
    observation_space = gym.spaces.Box(0, 255, (180, 240, 3), np.uint8)
    action_space = gym.spaces.Discrete(5)
    FIELD, SPRITE, PACE = np.array([180.0, 240.0]), 9, 5
    HEADINGS = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.ship = self.FIELD / 2
        self.rocks = [self._new_rock() for _ in range(4)]
        return self.render(), {}

    def step(self, action: int) -> tuple:
        wanted = self.ship + self.PACE * self.HEADINGS[action]
        self.ship = wanted.clip(self.PACE, self.FIELD - self.PACE)
        moved = [(place + velocity, velocity) for place, velocity in self.rocks]
        self.rocks = [rock if self._in_field(rock[0]) else self._new_rock() for rock in moved]
        crashed = any(abs(place - self.ship).max() < self.SPRITE for place, _ in self.rocks)
        return self.render(), 0.1 * (not crashed), crashed, False, {}

    def render(self) -> np.ndarray:
        picture = np.zeros(self.observation_space.shape, np.uint8)
        sprites = [(place, (200, 120, 60)) for place, _ in self.rocks]
        for place, colour in [*sprites, (self.ship, (80, 220, 255))]:
            top, left = place.astype(int) - self.SPRITE // 2
            picture[max(top, 0) : top + self.SPRITE, max(left, 0) : left + self.SPRITE] = colour
        return picture

    def _in_field(self, place: np.ndarray) -> bool:
        return bool(place.min() >= 0 and (place <= self.FIELD).all())

    def _new_rock(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.np_random
        place, axis = self.FIELD * rng.random(2), rng.integers(2)
        place[axis] = self.FIELD[axis] if self.ship[axis] < self.FIELD[axis] / 2 else 0
        towards = self.ship + rng.normal(0, 8, 2) - place
        return place, towards * rng.uniform(3, 6) / np.hypot(*towards)


class Rally(gym.Env):
    """A ball crosses in 17 steps and bounces on the way. Ten catches win, and a miss ends it."""

    metadata: ClassVar[dict[str, Any]] = {"render_fps": 20}
    observation_space = gym.spaces.Box(0, 255, (140, 150, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)
    FLIGHT, SPEED = 17, 6

    def height(self, step: int) -> float:
        """Of the ball, at that step of its flight."""
        return 140 - abs((self.start + self.climb * step) % 280 - 140)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.paddle, self.balls = 70.0, 0
        self._launch()
        return self._picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.paddle = min(128, max(12, self.paddle + self.SPEED * (0, -1, 1)[action]))
        self.flown, reward = self.flown + 1, 0.0
        if self.flown == self.FLIGHT:
            reward = 1.0 if abs(self.height(self.FLIGHT) - self.paddle) <= 15 else -1.0
            self.balls += 1
            self._launch()
        return self._picture(), reward, reward < 0 or self.balls == 10, False, {}

    def _launch(self) -> None:
        rng, self.flown = self.np_random, 0
        self.start, self.climb = rng.uniform(0, 140), rng.choice([-1, 1]) * rng.uniform(3, 9)

    def _picture(self) -> np.ndarray:
        picture = np.full(self.observation_space.shape, (20, 45, 30), np.uint8)
        row, column, middle = int(self.height(self.flown)), 2 + 8 * self.flown, int(self.paddle)
        picture[max(0, row - 3) : row + 3, column : column + 6] = 255
        picture[middle - 12 : middle + 12, 142:147] = 255, 150, 60
        return picture
