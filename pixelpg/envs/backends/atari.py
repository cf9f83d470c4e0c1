"""Atari through ale-py's threaded vector environment: the fast path for training."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pixelpg.config.settings import EnvSettings, FrameSettings
from pixelpg.envs.backends.adapters import AgentActions
from pixelpg.envs.backends.serial import Backend
from pixelpg.envs.emulator import MAX_NOOPS
from pixelpg.envs.make import atari_arguments
from pixelpg.errors import InputError
from pixelpg.preprocessing.frames import prepare
from pixelpg.preprocessing.preprocessor import RawStep
from pixelpg.specs import SOLO, AgentSpecs

_PASSED_ON = (
    "game",
    "repeat_action_probability",
    "full_action_space",
    "max_num_frames_per_episode",
)


def fits_emulator(env: EnvSettings, frames: FrameSettings) -> bool:
    """Whether the emulator's batch plays the game that these settings ask for."""
    arguments = atari_arguments(env)
    return (
        bool(arguments)
        and arguments.get("obs_type", "rgb") == "rgb"
        and set(arguments) <= {*_PASSED_ON, "obs_type", "frameskip"}
        and frames.grey
        and not (frames.crop or frames.range or env.max_steps or env.from_pixels)
        and not env.wrappers
        and (env.frame_skip > 1 or env.kwargs.get("frameskip", 1) == 1)
        and frames.layout == "auto"
    )


class AtariBackend(Backend):
    """The emulator restarts a game on the step after its end.

    It gives whole screens, in colour. Its own grey ones take the larger of two frames after the
    conversion and not before it, and a policy that learned from those played worse anywhere else.
    """

    independent = False

    def __init__(self, settings: EnvSettings, specs: AgentSpecs, count: int, threads: int) -> None:
        from ale_py.vector_env import AtariVectorEnv

        super().__init__(settings, specs, count)
        (picture,), arguments = specs.pictures, atari_arguments(settings)
        passed = {key: arguments[key] for key in _PASSED_ON if key in arguments}
        if passed.get("max_num_frames_per_episode", 1) in (0, None):  # a lone game's "no limit"
            passed["max_num_frames_per_episode"] = 2**31 - 1
        threads = min(threads, count)
        self._prepare = functools.partial(prepare, picture)
        self._threads = ThreadPoolExecutor(threads) if threads > 1 else None
        self._env = AtariVectorEnv(
            num_envs=count,
            num_threads=threads,
            img_height=picture.source_shape[0],
            img_width=picture.source_shape[1],
            grayscale=False,
            stack_num=1,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_skip > 1,
            noop_max=MAX_NOOPS,
            reward_clipping=False,
            use_fire_reset=False,  # the agent must learn to serve: a user's loop won't do it
            **passed,
        )
        self._ended = np.zeros(count, bool)

    def reset(self, seeds: Mapping[int, int]) -> RawStep:
        self._screens, self._infos = self._env.reset(seed=np.array(list(seeds.values())))
        self._ended[:] = False
        return self._observe(seeds)

    def step(self, actions: Mapping[int, AgentActions]) -> RawStep:
        chosen = np.array(
            [actions[env][SOLO] if env in actions else 0 for env in range(self.count)]
        )
        self._screens, reward, terminated, truncated, self._infos = self._env.step(chosen)
        self._ended = terminated | truncated
        raw = self._observe(actions)
        raw.reward[:, 0] = reward * raw.present[:, 0]
        raw.terminated[:, 0], raw.truncated[:, 0] = terminated, truncated
        raw.present[terminated] = False
        return raw

    def restart(self, seeds: Mapping[int, int]) -> RawStep:
        return self._observe(env for env in seeds if not self._ended[env])

    def call(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        raise InputError(
            f"games in the emulator's own batch have no methods, so {method!r} can't be called. "
            "Set env.backend=serial."
        )

    def close(self) -> None:
        self._env.close()
        if self._threads:
            self._threads.shutdown()

    def _observe(self, envs: Iterable[int]) -> RawStep:
        raw, envs = self.reader.blank(self.count), list(envs)
        screens = [self._screens[env, 0] for env in envs]
        frames = (self._threads.map if self._threads else map)(self._prepare, screens)
        infos = {key: values.tolist() for key, values in self._infos.items()}
        for env, frame in zip(envs, frames, strict=True):
            raw.present[env, 0], raw.frames[env, 0] = True, [frame]
            raw.info[env, 0] = {key: values[env] for key, values in infos.items()}
        return raw
