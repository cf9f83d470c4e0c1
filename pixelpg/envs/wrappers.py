"""The few Gymnasium wrappers that settings turn on."""

from typing import Any

import gymnasium as gym
import numpy as np

from pixelpg.envs.games import check_step
from pixelpg.envs.observations import MASK_KEY
from pixelpg.errors import InputError


class FrameSkip(gym.Wrapper):
    """Repeats each action. A picture is the maximum of the last two, so that no sprite flickers."""

    def __init__(self, env: gym.Env, skip: int) -> None:
        super().__init__(env)
        self._skip = skip
        space = env.observation_space
        self._pooled = isinstance(space, gym.spaces.Box) and len(space.shape) > 1

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total, before = 0.0, None
        for left in reversed(range(self._skip)):
            observation, reward, terminated, truncated, info = check_step(self.env.step(action))
            total += reward
            if terminated or truncated:
                break
            if left == 1 and self._pooled:
                before = np.array(observation)
        if before is not None:
            observation = np.maximum(before, observation)
        return observation, total, terminated, truncated, info


class NoopStart(gym.Wrapper):
    """Waits a random number of frames, so that a deterministic game starts in many ways."""

    def __init__(self, env: gym.Env, most: int) -> None:
        super().__init__(env)
        self._most = most

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:  # type: ignore[override]
        observation, info = self.env.reset(**arguments)
        space = self.action_space
        for _ in range(self.np_random.integers(self._most + 1)):
            observation, *_, info = self.env.step(np.zeros(space.shape or (), space.dtype)[()])
        return observation, info


class FromPixels(gym.Wrapper):
    """Observes the rendering. A mask that was in the observation moves to the info."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        env.reset(seed=0)
        frame = env.render() if env.render_mode == "rgb_array" else None
        if not isinstance(frame, np.ndarray):
            raise InputError(
                'env.from_pixels needs an environment that renders with render_mode="rgb_array".'
            )
        self.observation_space = gym.spaces.Box(0, 255, frame.shape, np.uint8)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:  # type: ignore[override]
        observation, info = self.env.reset(**arguments)
        return self.env.render(), self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = check_step(self.env.step(action))
        return self.env.render(), reward, terminated, truncated, self._with_mask(observation, info)

    @staticmethod
    def _with_mask(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        if isinstance(observation, dict) and MASK_KEY in observation:
            return {MASK_KEY: observation[MASK_KEY], **info}
        return info


class Borrowed(gym.Wrapper):
    """The caller's own instance, which is theirs to close."""

    def close(self) -> None:
        pass


class BorrowedVector(gym.vector.VectorWrapper):
    def close(self, **arguments: Any) -> None:
        pass
