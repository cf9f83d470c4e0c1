"""A paddle-and-ball game: pixelpg train tools/examples/juggle.py:Juggle

A ball falls under gravity, and the paddle on the floor keeps it up. Each bounce scores a point and
sends it off sideways at random. The game ends when the ball is dropped, or after ten bounces.
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

SIDE, PADDLE, BALL, FLOOR = 96, 20, 5, 88
GRAVITY, LAUNCH, PACE, BOUNCES = 0.6, -9, 5, 10


class Juggle(gym.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 20}
    render_mode = "rgb_array"
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)  # stay, left, right

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.bounces, self.paddle = 0, (SIDE - PADDLE) // 2
        self.x, self.y = self.np_random.uniform(0, SIDE - BALL), 10.0
        self.dx, self.dy = self.np_random.uniform(-3, 3), 0.0
        return self.render(), {}

    def step(self, action: int) -> tuple:
        self.paddle = min(max(self.paddle + (0, -PACE, PACE)[action], 0), SIDE - PADDLE)
        self.dy += GRAVITY
        self.x, self.y = self.x + self.dx, min(self.y + self.dy, FLOOR - BALL)
        if not 0 <= self.x <= SIDE - BALL:
            self.x, self.dx = min(max(self.x, 0), SIDE - BALL), -self.dx
        landed = self.y == FLOOR - BALL
        caught = landed and self.paddle - BALL < self.x < self.paddle + PADDLE
        if caught:
            self.bounces += 1
            self.dx, self.dy = self.np_random.uniform(-3, 3), LAUNCH
        over = (landed and not caught) or self.bounces == BOUNCES
        return self.render(), float(caught), over, False, {}

    def render(self) -> np.ndarray:
        picture = np.full((SIDE, SIDE, 3), (25, 25, 50), np.uint8)
        picture[FLOOR : FLOOR + 3, self.paddle : self.paddle + PADDLE] = 90, 200, 250
        top, left = int(self.y), int(self.x)
        picture[top : top + BALL, left : left + BALL] = 250, 120, 90
        return picture
