"""A paddle-and-ball game: pixelpg train tools/examples/squash.py:Squash

The ball bounces off three walls, and the bat guards the fourth. Each return scores a point and
sends the ball off at a new angle. A miss ends the game, and so do 500 steps.
"""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

HEIGHT, WIDTH, BAT, BALL, STEPS = 120, 160, 24, 4, 500
BAT_SPEED, BALL_SPEED, BAT_LINE = 5, 6, WIDTH - 10


class Squash(gym.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 30}
    render_mode = "rgb_array"
    observation_space = gym.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)  # stay, up, down

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.steps, self.bat = 0, (HEIGHT - BAT) // 2
        self.x, self.y = 0, self.np_random.uniform(0, HEIGHT - BALL)
        self.dx, self.dy = BALL_SPEED, self.np_random.uniform(-4, 4)
        return self.render(), {}

    def step(self, action: int) -> tuple:
        self.steps += 1
        self.bat = min(max(self.bat + (0, -BAT_SPEED, BAT_SPEED)[action], 0), HEIGHT - BAT)
        self.x, self.y = self.x + self.dx, self.y + self.dy
        if not 0 <= self.y <= HEIGHT - BALL:
            self.y, self.dy = min(max(self.y, 0), HEIGHT - BALL), -self.dy
        if self.x <= 0:
            self.dx = BALL_SPEED
        arrived = self.x + BALL >= BAT_LINE
        hit = arrived and self.bat - BALL < self.y < self.bat + BAT
        if hit:
            self.dx, self.dy = -BALL_SPEED, self.np_random.uniform(-4, 4)
        return self.render(), float(hit), arrived and not hit, self.steps >= STEPS, {}

    def render(self) -> np.ndarray:
        picture = np.full((HEIGHT, WIDTH, 3), (20, 60, 40), np.uint8)
        picture[self.bat : self.bat + BAT, BAT_LINE : BAT_LINE + 4] = 230, 230, 230
        picture[int(self.y) : int(self.y) + BALL, self.x : self.x + BALL] = 250, 220, 60
        return picture
