"""Atari through ale-py's threaded vector environment: the fast path for training."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from pixelpg.config.settings import EnvSettings, FrameSettings
from pixelpg.envs.runner import EpisodeRules
from pixelpg.specs import SOLO, Picture
from pixelpg.types import Decision, Envs, Episode, Rows, TimeStep

MAX_NOOPS = 30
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
            **{key: arguments[key] for key in _PASSED_ON if key in arguments},
        )
        self._life_loss = rules.life_loss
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
            episodes.append(
                Episode(int(index), score, {SOLO: score}, length, not terminated[index])
            )
            self._scores[index], self._lengths[index] = 0, 0
        if self._life_loss:
            terminated = terminated | (played & (info["lives"] < self._lives))
        self._lives = info["lives"]
        return TimeStep(
            self._rows(stacks, ~played, reward, terminated), episodes, int(played.sum())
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
