"""Start and resume runs."""

import os
from pathlib import Path

from pixelpg.config.resolving import Settings, user_layer, validate
from pixelpg.config.settings import Config
from pixelpg.envs.factory import EnvLike, name_of
from pixelpg.errors import InputError
from pixelpg.storage.runs import PathLike, RunFolder
from pixelpg.storage.trust import algo_for, factory_for
from pixelpg.training.job import Job, Run
from pixelpg.training.launch.workers import launch

__all__ = ["Run", "resume", "train"]


def train(
    env: EnvLike = None,
    algo: str | type | None = None,
    *,
    preset: str | None = None,
    config: Settings = None,
    steps: int | None = None,
    stop_at: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    checkpoint_every: int | None = None,
    out: PathLike | None = None,
    progress: bool = True,
    start_from: PathLike | None = None,
) -> Run:
    """Train an agent and write a run folder.

    `env` is an id, an import path, a function that makes the environment, or an environment.
    `algo` is a learner's name, import path or class.
    `config` is a TOML file or a dict of settings, with nested or dotted keys.
    `start_from` is a run or policy file whose weights, network and preprocessing this one takes.
    On Ctrl-C the run is saved, and then KeyboardInterrupt is raised.
    """
    flags = {"algo": algo and name_of(algo), "steps": steps, "stop_at": stop_at, "seed": seed}
    flags |= {"device": device, "workers": workers, "checkpoint_every": checkpoint_every}
    settings = user_layer(preset, config, flags)
    if start_from is not None or any(team.load for team in validate(settings).teams.values()):
        from pixelpg.training import inheriting  # here, as it loads torch

        if start_from is not None:
            settings, env = inheriting.start_from(start_from, settings, env)
        settings = inheriting.with_loaded_settings(settings)
    job = Job(settings, env, None if out is None else Path(out), algo, progress=progress)
    return _run(job, validate(settings), workers)


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    env: EnvLike = None,
    device: str | None = None,
    workers: int | None = None,
    trust: bool = False,
    progress: bool = True,
    algo: str | type | None = None,
) -> Run:
    """Go on from a run's newest whole checkpoint, up to a total of `steps`."""
    changes = user_layer(None, None, {"steps": steps, "device": device, "workers": workers})
    job = Job(changes, env, Path(run), algo, resume=True, trust=trust, progress=progress)
    if _under_torchrun():  # the run may be on the first machine alone
        return _run(job, validate(changes), workers)
    config = RunFolder.existing(run).read_config()
    factory_for(config.env, env, trust)  # refuse before torch is loaded
    algo_for(config.algo, algo, trust)
    return _run(job, validate(config.model_dump() | changes), workers)


def _run(job: Job, config: Config, asked: int | None) -> Run:
    if _under_torchrun():
        if asked not in (None, int(os.environ["WORLD_SIZE"])):
            raise InputError("torchrun sets the number of workers. Leave --workers out.")
    elif config.workers > 1:
        return launch(job, config)
    from pixelpg.backend.ranks import Ranks  # these load torch, which a launcher doesn't need
    from pixelpg.training.session import run_job

    return run_job(job, Ranks.from_environment())


def _under_torchrun() -> bool:
    return "MASTER_ADDR" in os.environ and "WORLD_SIZE" in os.environ
