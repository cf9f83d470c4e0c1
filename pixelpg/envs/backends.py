"""Choose where a batch of environments runs, and open it."""

from pixelpg.envs.atari import AtariEnvs, fits_emulator
from pixelpg.envs.processes import ProcessEnvs
from pixelpg.envs.readymade import ReadyMadeEnvs
from pixelpg.envs.slots import Rules, SerialEnvs
from pixelpg.envs.source import Source
from pixelpg.envs.survey import Survey
from pixelpg.errors import InputError
from pixelpg.settings import FrameSettings
from pixelpg.types import Envs

SLOW_STEP_SECONDS = 0.001  # below this, a round trip to a process costs more than it saves
WAITING_SHARE = 0.1  # a step that computes for less of its time is waiting, and needs no spare core


def choose_backend(
    source: Source, found: Survey, threads: int, emulator_frames: FrameSettings | None = None
) -> str:
    """The emulator's batch can't pause a game, so only callers that pass its frames may get it."""
    wanted, atari = source.settings.backend, source.atari
    if found.vector_count:
        return "ready-made"
    if source.single:
        return "serial"
    if wanted in ("serial", "process"):
        if wanted == "serial" and found.one_per_process and source.settings.count > 1:
            raise InputError("this environment needs a process each. Set env.backend=process.")
        return wanted
    if atari and emulator_frames and fits_emulator(atari, source.settings, emulator_frames):
        return "ale"
    if wanted == "ale" and emulator_frames:
        raise InputError(
            "env.backend=ale needs an Atari id with grey, uncropped frames and no env.max_steps. "
            "Set env.backend=auto."
        )
    overlaps = threads > 1 or found.step_cpu_seconds < WAITING_SHARE * found.step_seconds
    slow = found.step_seconds > SLOW_STEP_SECONDS and overlaps and source.settings.count > 1
    return "process" if slow or found.one_per_process else "serial"


def open_envs(backend: str, source: Source, rules: Rules, count: int, threads: int = 1) -> Envs:
    if backend == "ready-made":
        return ReadyMadeEnvs(source.make(), rules)
    if backend == "ale":
        return AtariEnvs(source.atari or {}, rules, count, source.settings.frame_skip, threads)
    if backend == "process":
        return ProcessEnvs(source.make, rules, count, source.settings.timeout)
    return SerialEnvs(source.make, rules, 1 if source.single else count)
