"""Recognise an Atari game under any wrappers, and measure what they already do."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pixelpg.envs.wrappers import layers

MAX_NOOPS = 30
ATARI_FRAME_SKIP = 4


class Emulator(NamedTuple):
    """An ALE underneath an environment."""

    frames_per_step: int  # by the id and the user's wrappers, before `env.frame_skip`
    stacked: bool  # the observation already holds several frames


def ale_of(env: Any) -> Any:
    return getattr(env.unwrapped, "ale", None) if isinstance(env, gym.Env) else None


def idle_action(space: gym.Space) -> Any:
    return np.zeros(space.shape or (), space.dtype)[()]


def describe_emulator(env: Any, frame_skip: int) -> Emulator:
    """Measured in a few steps, since the id and any wrapper may each repeat frames."""
    env.reset(seed=0)
    ale = ale_of(env)
    start, steps = ale.getFrameNumber(), 4  # several, since a skip may be drawn at random
    for _ in range(steps):
        env.step(idle_action(env.action_space))
    frames = (ale.getFrameNumber() - start) / steps / frame_skip
    return Emulator(max(1, round(frames)), _is_stack(env, env.observation_space))


def find_emulator(env: Any, frame_skip: int) -> Emulator | None:
    if not isinstance(env, gym.vector.VectorEnv):
        return describe_emulator(env, frame_skip) if ale_of(env) else None
    _, infos = env.reset(seed=0)  # a vector environment's games show only in its infos
    if not (isinstance(infos, Mapping) and {"episode_frame_number", "lives"} <= infos.keys()):
        return None
    start = int(infos["episode_frame_number"][0])
    frames = int(env.step(idle_action(env.action_space))[-1]["episode_frame_number"][0]) - start
    return Emulator(max(1, frames), _is_stack(env, env.single_observation_space))


def _is_stack(env: Any, space: gym.Space) -> bool:
    planes = math.prod(sorted(space.shape or ())[:-2])
    stackers = (layer for layer in layers(env) if "stack" in type(layer).__name__.lower())
    return planes not in (1, 3) or any(stackers)


class NoopStart(gym.Wrapper):
    """Waits until a random frame, so that a deterministic game starts in many ways. Frames that
    other wrappers have waited count towards it."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        ale, frame = ale_of(self), self.np_random.integers(MAX_NOOPS + 1)
        while ale.getEpisodeFrameNumber() < frame:
            observation, _, *ends, info = self.env.step(idle_action(self.action_space))
            if any(ends):
                return self.env.reset(**arguments)
        return observation, info


class WholeGames(gym.Wrapper):
    """Plays on where an episodic-life wrapper ends an episode and not the game. Scores are then
    whole games', every seed starts a game, and `learn.life_loss` ends the returns."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        for layer in layers(self.env):
            if "was_real_done" in vars(layer):
                layer.was_real_done = True
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and not truncated and not self.get_wrapper_attr("was_real_done"):
            (observation, _), terminated = self.env.reset(), False
        return observation, reward, terminated, truncated, info
