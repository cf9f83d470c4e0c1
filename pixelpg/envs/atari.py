"""Atari through ale-py's threaded vector environment: the fast path for training."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from pixelpg.config.settings import EnvSettings, FrameSettings
from pixelpg.envs.emulator import MAX_NOOPS
from pixelpg.envs.runner import EpisodeRules
from pixelpg.envs.scoring import episode_numbers
from pixelpg.errors import InputError
from pixelpg.specs import SOLO, Picture
from pixelpg.types import Decision, Envs, Episode, Rows, TimeStep

_PASSED_ON = (
    "game",
    "repeat_action_probability",
    "full_action_space",
    "max_num_frames_per_episode",
)


def fits_emulator(arguments: dict[str, Any], env: EnvSettings, frames: FrameSettings) -> bool:
    """Whether the emulator's own preprocessing gives what these settings ask for."""
    return (
        arguments.get("obs_type", "rgb") == "rgb"
        and set(arguments) <= {*_PASSED_ON, "obs_type", "frameskip"}
        and frames.grey
        and not (frames.crop or frames.range or env.max_steps or env.from_pixels)
        and not env.wrappers
        and (env.frame_skip > 1 or env.kwargs.get("frameskip", 1) == 1)
        and frames.layout == "auto"
    )


class AtariEnvs(Envs):
    """In next-step autoreset, a game's last frame is a row that isn't live."""

    def __init__(
        self,
        arguments: dict[str, Any],
        rules: EpisodeRules,
        count: int,
        frame_skip: int,
        threads: int,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        team = rules.layout.teams[SOLO]
        picture = team.inputs[0]
        assert isinstance(picture, Picture)
        self.count = count
        passed = {key: arguments[key] for key in _PASSED_ON if key in arguments}
        if passed.get("max_num_frames_per_episode", 1) in (0, None):  # a lone game's "no limit"
            passed["max_num_frames_per_episode"] = 2**31 - 1
        self._env = AtariVectorEnv(
            num_envs=count,
            num_threads=min(threads, count),
            img_height=picture.size[0],
            img_width=picture.size[1],
            stack_num=picture.stack,
            frameskip=frame_skip,
            maxpool=frame_skip > 1,
            noop_max=MAX_NOOPS,
            reward_clipping=False,
            use_fire_reset=False,  # the agent must learn to serve: a user's loop won't do it
            **passed,
        )
        self._life_loss, self._info_keys = rules.life_loss, rules.info
        self._shape = (count, *picture.shape)
        self._mask = np.ones((count, *team.actions.mask_shape), bool)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, int)
        self._live = np.ones(count, bool)
        self._lives = np.zeros(count, int)

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        stacks, info = self._env.reset(seed=np.array(seeds))
        self._scores[:], self._lengths[:] = 0, 0
        self._live, self._lives = np.ones(self.count, bool), info["lives"]
        rows = self._rows(stacks, self._live, np.zeros(self.count), ~self._live)
        return TimeStep(rows, [], 0)

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        actions = decisions[SOLO].action[:, 0].astype(np.int64)
        stacks, reward, terminated, truncated, info = self._env.step(actions)
        played, self._live = self._live, ~(terminated | truncated)
        self._scores += reward * played
        self._lengths += played
        episodes = []
        for index in np.flatnonzero(~self._live):
            score, length = float(self._scores[index]), int(self._lengths[index])
            last = {key: values[index] for key, values in info.items()}
            numbers = episode_numbers([last], self._info_keys, warn=index == 0)
            cut = not terminated[index]
            episodes.append(Episode(int(index), score, {SOLO: score}, length, cut, info=numbers))
            self._scores[index], self._lengths[index] = 0, 0
        if self._life_loss:
            terminated = terminated | (played & (info["lives"] < self._lives))
        self._lives = info["lives"]
        return TimeStep(
            self._rows(stacks, ~played, reward, terminated), episodes, int(played.sum())
        )

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        raise InputError(
            f"games in the emulator's own batch have no methods, so {method!r} can't be called. "
            "Set env.backend=serial."
        )

    def close(self) -> None:
        self._env.close()

    def _rows(
        self, stacks: np.ndarray, first: np.ndarray, reward: np.ndarray, terminated: np.ndarray
    ) -> dict[str, Rows]:
        pictures = np.empty(self._shape, np.uint8)
        for planes, picture in zip(stacks, pictures, strict=True):
            cv2.merge(list(planes), picture)  # to channels-last, many times faster than numpy
        reward = reward.astype(np.float32)
        return {SOLO: Rows((pictures,), self._mask, first, self._live, reward, terminated)}
