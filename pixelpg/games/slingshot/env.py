"""Slingshot as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from pixelpg.games.slingshot import animation, art, levels, observation

_PULL, _DOTS = 30, 7


class SlingshotEnv(gym.Env[np.ndarray, int]):
    """Choose a launch angle in whole degrees. There is a shot per target, and each hit pays
    1 / targets, so a cleared level scores 1.0.

    `level` holds the walls and the targets still standing.
    """

    metadata = {  # noqa: RUF012 (Gymnasium declares it as an instance variable)
        "render_modes": ["rgb_array", "rgb_array_list"],
        "render_fps": animation.FPS,
    }

    def __init__(self, render_mode: str | None = None) -> None:
        modes = self.metadata["render_modes"]
        if render_mode is not None and render_mode not in modes:
            raise ValueError(f"render_mode must be None or one of {modes}, not {render_mode!r}")
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, observation.SHAPE, np.uint8)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(levels.ANGLES)
        self.level = levels.Level((), ())
        self._target_count = 0
        self._shots_left = 0
        self._angle = art.RESTING_ANGLE
        # Scenes are drawn only when asked for. A scene with no shot is the opening pause.
        self._unrendered: list[tuple[art.Scene, levels.Shot | None]] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.level = levels.generate_level(int(self.np_random.bit_generator.random_raw()))
        self._target_count = self._shots_left = len(self.level.targets)
        self._angle = art.RESTING_ANGLE
        if self.render_mode == "rgb_array_list":
            self._unrendered = [(self._scene(), None)]
        return observation.observe(self.level, self._shots_left), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._shots_left:
            raise gym.error.ResetNeeded("no shots are left: call reset() to start a level")
        if not self.action_space.contains(action):
            raise ValueError(
                f"the action must be a whole angle from 0 to {levels.ANGLES - 1}, not {action!r}"
            )
        shot = levels.shoot(self.level, int(action))
        if self.render_mode == "rgb_array_list":
            self._unrendered.append((self._scene(), shot))
        self.level = levels.after(self.level, shot)
        self._shots_left -= 1
        self._angle = shot.angle
        reward = 0.0 if shot.hit is None else 1 / self._target_count
        picture = observation.observe(self.level, self._shots_left)
        return picture, reward, self._shots_left == 0, False, {}

    def render(self) -> Any:
        """One picture of the present, or the frames since the last `render` or `reset`."""
        if self.render_mode is None:
            return None
        if not self._target_count:
            raise gym.error.ResetNeeded("there is no level to draw: call reset() first")
        if self.render_mode == "rgb_array":
            return art.still(self._scene())
        unrendered, self._unrendered = self._unrendered, []
        return [frame for scene, shot in unrendered for frame in animation.frames(scene, shot)]

    def _scene(self) -> art.Scene:
        return art.Scene(self.level, self._target_count, self._shots_left, self._angle)


def aimed(env: SlingshotEnv, angle: int) -> np.ndarray:
    """What a person sees while choosing: the sling drawn back,
    with dots along the line in which the stone would leave."""
    canvas, origin = art.field(env.level), art.to_pixels(*levels.SLING)
    for dot in range(_DOTS):
        art.disc(canvas, art.towards(origin, angle, 30 + 16 * dot), 3.5 - 0.3 * dot, art.CREAM)
    art.sling(canvas, angle, _PULL, loaded=True)
    art.hud(canvas, env._scene()._replace(angle=angle))
    return canvas
