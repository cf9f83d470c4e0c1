"""Choose where a batch of environments runs, and open it."""

from pixelpg.backend.processes import pack
from pixelpg.config.settings import EnvSettings, FrameSettings
from pixelpg.envs.backends.atari import AtariBackend, fits_emulator
from pixelpg.envs.backends.process import ProcessBackend, try_two_copies
from pixelpg.envs.backends.serial import ONE_COPY, Backend, SerialBackend, make_copies
from pixelpg.envs.backends.vector import VectorBackend
from pixelpg.envs.make import atari_arguments, make_env
from pixelpg.envs.trial import Trial
from pixelpg.errors import InputError, log
from pixelpg.specs import AgentSpecs

SLOW_STEP_SECONDS = 0.001  # below this, a round trip to a process costs more than it saves
WAITING_SHARE = 0.1  # a step that computes for less of its time is waiting, and needs no spare core
COMPUTING_SHARE = 0.8  # one that computes for more gains nothing from more processes than cores


def choose_backend(
    settings: EnvSettings, trial: Trial, cores: int, frames: FrameSettings | None = None
) -> str:
    """`serial`, `process`, `pool`, `ale` or `ready-made`. A pool has a process for each core.

    The emulator's batch can't pause a game, so only callers that pass their `frames` may get it.
    """
    wanted, several = settings.backend, settings.count > 1
    if trial.vector_count:
        return "ready-made"
    if settings.id.is_instance:
        return "serial"
    if wanted in ("serial", "process"):
        if wanted == "serial" and trial.one_per_process and several:
            raise InputError("this environment needs a process each. Set env.backend=process.")
        return wanted
    if frames and fits_emulator(settings, frames):
        return "ale"
    if wanted == "ale" and atari_arguments(settings) and settings.wrappers:
        log.warning("env.backend=ale can't apply env.wrappers, so env.backend=auto is used.")
    elif wanted == "ale" and frames:
        raise InputError(
            "env.backend=ale needs an Atari id with grey, uncropped frames and no env.max_steps. "
            "Set env.backend=auto."
        )
    if trial.one_per_process:
        return "process"
    if settings.id.is_whole_game:  # its work is done elsewhere, so its step would pass for a wait
        return "pool" if several and cores > 1 else "serial"
    waits = trial.step_cpu_seconds < WAITING_SHARE * trial.step_seconds
    if several and (cores > 1 or waits) and trial.step_seconds > SLOW_STEP_SECONDS:
        try:
            pack(settings)
        except InputError as error:
            log.warning(f"the environments take turns in one process, as {error}")
        else:
            computes = trial.step_cpu_seconds > COMPUTING_SHARE * trial.step_seconds
            return "pool" if computes else "process"
    return "process" if several and not shares_a_process(settings, trial) else "serial"


def shares_a_process(settings: EnvSettings, trial: Trial) -> bool:
    """Whether several copies can live in this one."""
    if trial.one_per_process or trial.emulator or settings.id.is_whole_game:
        return not trial.one_per_process
    if obstacle := try_two_copies(settings, trial.specs).obstacle:
        log.warning(f"each environment needs a process, as {obstacle.rstrip('.')}. {ONE_COPY}")
    return not obstacle


def open_backend(
    name: str, settings: EnvSettings, specs: AgentSpecs, count: int, cores: int = 1
) -> Backend:
    if name == "ready-made":
        return VectorBackend(settings, specs, make_env(settings))
    if name == "ale":
        return AtariBackend(settings, specs, count, cores)
    if name == "serial":
        count = 1 if settings.id.is_instance else count
        return SerialBackend(settings, specs, make_copies(settings, count))
    return ProcessBackend(settings, specs, count, cores if name == "pool" else 0)
