"""Choose where a batch of environments runs, and open it."""

import contextlib
import dataclasses
from collections.abc import Iterator

from pixelpg.config.settings import FrameSettings
from pixelpg.envs.adapters import close_quietly
from pixelpg.envs.atari import AtariEnvs, fits_emulator
from pixelpg.envs.factory import EnvFactory, pack
from pixelpg.envs.probe import EnvInfo
from pixelpg.envs.processes import ProcessEnvs
from pixelpg.envs.runner import EpisodeRules, SerialEnvs
from pixelpg.envs.sharing import try_two_copies
from pixelpg.envs.vector import VectorEnvs
from pixelpg.errors import InputError, PixelpgError, log
from pixelpg.types import Envs

SLOW_STEP_SECONDS = 0.001  # below this, a round trip to a process costs more than it saves
WAITING_SHARE = 0.1  # a step that computes for less of its time is waiting, and needs no spare core
COMPUTING_SHARE = 0.8  # one that computes for more gains nothing from more processes than cores
ONE_COPY = "If only one copy of it can exist, set env.count=1."


def choose_backend(
    factory: EnvFactory,
    env_info: EnvInfo,
    threads: int,
    emulator_frames: FrameSettings | None = None,
) -> str:
    """The emulator's batch can't pause a game, so only callers that pass its frames may get it."""
    wanted, atari, several = factory.settings.backend, factory.atari, factory.settings.count > 1
    if env_info.vector_count:
        return "ready-made"
    if factory.single:
        return "serial"
    if wanted in ("serial", "process"):
        if wanted == "serial" and env_info.one_per_process and several:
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
    if several and overlaps and env_info.step_seconds > SLOW_STEP_SECONDS:
        try:
            pack(factory, factory.settings.id)
            return "process"
        except InputError as error:
            log.warning(f"the environments take turns in one process, as {error}")
    if env_info.one_per_process or (several and not shares_a_process(factory, env_info)):
        return "process"
    return "serial"


def shares_a_process(factory: EnvFactory, env_info: EnvInfo) -> bool:
    """Whether several copies can live in this one. Few libraries say so, so it is tried, once."""
    if not (env_info.one_per_process or env_info.sharing_tried or env_info.emulator):
        env_info.sharing_tried = True
        if obstacle := try_two_copies(factory).obstacle:
            env_info.one_per_process = True
            log.warning(f"each environment needs a process, as {obstacle.rstrip('.')}. {ONE_COPY}")
    return not env_info.one_per_process


def open_envs(
    backend: str,
    factory: EnvFactory,
    rules: EpisodeRules,
    count: int,
    threads: int = 1,
    env_info: EnvInfo | None = None,
) -> Envs:
    """With `env_info`, environments that only compute may share a process for each thread."""
    rules = dataclasses.replace(rules, info=factory.settings.info, guest=factory.guest)
    if backend == "ready-made":
        env = factory.make()
        with contextlib.ExitStack() as stack:
            stack.callback(close_quietly, env, factory.guest)
            envs = VectorEnvs(env, rules)
            stack.pop_all()
        return envs
    if backend == "ale":
        return AtariEnvs(factory.atari or {}, rules, count, factory.settings.frame_skip, threads)
    if backend == "process":
        pooled = env_info and factory.settings.backend != "process" and _only_computes(env_info)
        with _advising(count > 1, ONE_COPY):
            return ProcessEnvs(factory, rules, count, threads if pooled else 0)
    count = 1 if factory.single else count
    with _advising(
        count > 1, f"If a process can hold only one, set env.backend=process. {ONE_COPY}"
    ):
        return SerialEnvs(factory.make, rules, count)


def _only_computes(env_info: EnvInfo) -> bool:
    busy = env_info.step_cpu_seconds > COMPUTING_SHARE * env_info.step_seconds
    return busy and not env_info.one_per_process


@contextlib.contextmanager
def _advising(applies: bool, advice: str) -> Iterator[None]:
    """The probe has made one copy, so a failure to make more may come from their number."""
    try:
        yield
    except PixelpgError as error:
        if applies and str(error).startswith(("making", "can't make")):
            error.args = (f"{str(error).rstrip('.')}. {advice}",)
        raise
