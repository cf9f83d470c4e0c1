"""The few Gymnasium wrappers that settings turn on."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from pixelpg.envs.adapters import checked_step
from pixelpg.envs.values import checked_reward
from pixelpg.errors import InputError, blame
from pixelpg.preprocessing.frames import renderings
from pixelpg.preprocessing.observations import MASK_KEY


class FrameSkip(gym.Wrapper):
    """Repeats each action. An Atari screen is the maximum of the last two, since its sprites
    flicker; elsewhere that would erase whatever is dark and moves."""

    def __init__(self, env: gym.Env, skip: int) -> None:
        super().__init__(env)
        self._skip = skip
        self._pooled = hasattr(env.unwrapped, "ale") and len(env.observation_space.shape or ()) > 1

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total, before = 0.0, None
        for left in reversed(range(self._skip)):
            observation, reward, terminated, truncated, info = checked_step(self.env, action)
            total += checked_reward(reward)
            if terminated or truncated:
                break
            if left == 1 and self._pooled:
                before = np.array(observation)
        if before is not None:
            observation = np.maximum(before, observation)
        return observation, total, terminated, truncated, info


class FromPixels(gym.Wrapper):
    """Observes the rendering. A mask that was in the observation moves to the info."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = _rendering_space(env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return _still(self.env.render()), _with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        return (
            _still(self.env.render()),
            reward,
            terminated,
            truncated,
            _with_mask(observation, info),
        )


class VectorFromPixels(gym.vector.VectorWrapper):
    """The same for a vector environment."""

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env)
        self.single_observation_space = space = _rendering_space(env)
        self.observation_space = gym.vector.utils.batch_space(space, env.num_envs)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(**arguments)
        self._frames = self._stills()
        return self._frames, _with_mask(observations, infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = checked_step(self.env, actions)
        if "final_obs" in infos:  # it is past rendering, so the frame before stands in
            infos = {**infos, "final_obs": self._frames}
        self._frames = self._stills()
        return self._frames, rewards, terminated, truncated, _with_mask(observations, infos)

    def _stills(self) -> np.ndarray:
        rendered: Any = self.env.render()
        return np.array([_still(each) for each in rendered])


def _still(rendered: Any) -> Any:
    return pictures[-1] if (pictures := renderings(rendered)) else None


def _rendering_space(env: gym.Env | gym.vector.VectorEnv) -> gym.spaces.Box:
    frame: Any = None
    with blame(0, 0), contextlib.suppress(NotImplementedError):
        env.reset(seed=0)
        frame = env.render()
    if isinstance(env, gym.vector.VectorEnv) and frame is not None:
        frame = frame[0]
    if isinstance(frame, str) or (frame := _still(frame)) is None:
        raise InputError(
            "env.from_pixels needs an environment whose render() returns a picture. Give it "
            'the render_mode "rgb_array", or leave the setting out.'
        )
    low, high = (0, 255) if frame.dtype.kind != "f" else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, frame.shape, frame.dtype.type)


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
