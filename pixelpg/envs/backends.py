"""Choose where a batch of environments runs, and open it."""

import dataclasses

from pixelpg.config.settings import FrameSettings
from pixelpg.envs.atari import AtariEnvs, fits_emulator
from pixelpg.envs.factory import EnvFactory, pack
from pixelpg.envs.probe import EnvInfo
from pixelpg.envs.processes import ProcessEnvs
from pixelpg.envs.runner import EpisodeRules, SerialEnvs
from pixelpg.envs.vector import VectorEnvs
from pixelpg.errors import InputError, log
from pixelpg.types import Envs

SLOW_STEP_SECONDS = 0.001  # below this, a round trip to a process costs more than it saves
WAITING_SHARE = 0.1  # a step that computes for less of its time is waiting, and needs no spare core


def choose_backend(
    factory: EnvFactory,
    env_info: EnvInfo,
    threads: int,
    emulator_frames: FrameSettings | None = None,
) -> str:
    """The emulator's batch can't pause a game, so only callers that pass its frames may get it."""
    wanted, atari = factory.settings.backend, factory.atari
    if env_info.vector_count:
        return "ready-made"
    if factory.single:
        return "serial"
    if wanted in ("serial", "process"):
        if wanted == "serial" and env_info.one_per_process and factory.settings.count > 1:
            raise InputError("this environment needs a process each. Set env.backend=process.")
        return wanted
    if atari and emulator_frames and fits_emulator(atari, factory.settings, emulator_frames):
        return "ale"
    if wanted == "ale" and atari and factory.settings.wrappers:
        log.warning("env.backend=ale can't apply env.wrappers, so env.backend=auto is used.")
    elif wanted == "ale" and emulator_frames:
        raise InputError(
            "env.backend=ale needs an Atari id with grey, uncropped frames and no env.max_steps. "
            "Set env.backend=auto."
        )
    overlaps = threads > 1 or env_info.step_cpu_seconds < WAITING_SHARE * env_info.step_seconds
    slow = env_info.step_seconds > SLOW_STEP_SECONDS and overlaps and factory.settings.count > 1
    if slow and wanted == "auto" and not env_info.one_per_process:
        try:
            pack(factory, factory.settings.id)
        except InputError as error:
            log.warning(f"the environments take turns in one process, as {error}")
            return "serial"
    return "process" if slow or env_info.one_per_process else "serial"


def open_envs(
    backend: str, factory: EnvFactory, rules: EpisodeRules, count: int, threads: int = 1
) -> Envs:
    rules = dataclasses.replace(rules, info=factory.settings.info)
    if backend == "ready-made":
        return VectorEnvs(factory.make(), rules)
    if backend == "ale":
        return AtariEnvs(factory.atari or {}, rules, count, factory.settings.frame_skip, threads)
    if backend == "process":
        return ProcessEnvs(factory, rules, count)
    return SerialEnvs(factory.make, rules, 1 if factory.single else count)
