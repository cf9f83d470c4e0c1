"""Start and resume runs."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pixelpg.config.resolving import Settings, user_layer, validate
from pixelpg.config.settings import Config
from pixelpg.envs.factory import EnvLike, name_of
from pixelpg.errors import InputError
from pixelpg.given import Given
from pixelpg.storage.own_runs import Ownership, RunsEnv
from pixelpg.storage.runs import PathLike, RunFolder
from pixelpg.storage.trust import algo_for, factory_for
from pixelpg.training.hook import Hook, Update
from pixelpg.training.job import Job, Run
from pixelpg.training.naming import with_names
from pixelpg.training.remote import in_workers
from pixelpg.training.seeds import read_seeds, train_seeds

__all__ = ["Run", "resume", "train"]

OnUpdate = Callable[[Update], object] | str | None  # a function, or its import path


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
    demos: PathLike | None = None,
    on_update: OnUpdate = None,
    seeds: Iterable[int] | str | None = None,
) -> Any:
    """Train an agent, write a run folder and return its `Run`, or with `seeds` a list of them.

    `env` is an id, an import path, a function that makes the environment, or an environment.
    `algo` is a learner's name, import path or class.
    `config` is a TOML file or a dict of settings, with nested or dotted keys.
    `start_from` is a run or policy file whose weights, network and preprocessing this one takes.
    `on_update` is called after each update, and stops the run by returning true.
    `demos` is a dataset to imitate first. With `steps=0` that is all.
    On Ctrl-C the run is saved, and then KeyboardInterrupt is raised.
    """
    flags = {"algo": algo and name_of(algo), "steps": steps, "stop_at": stop_at, "seed": seed}
    flags |= {"device": device, "workers": workers, "checkpoint_every": checkpoint_every}
    flags["demos.path"] = None if demos is None else str(Path(demos))
    settings, given = with_names(user_layer(preset, config, flags), env, algo)
    hook = None if on_update is None else Hook(on_update)
    if start_from is not None or any(team.load for team in validate(settings).teams.values()):
        from pixelpg.training import inheriting  # here, as it loads torch

        if start_from is not None:
            settings, env = inheriting.start_from(start_from, settings, env)
        settings = inheriting.with_loaded_settings(settings)
        given = Given(inheriting.objects_of_loaded(settings) | given)
    if validate(settings).demos.path:
        from pixelpg.training.demos import with_demos  # here, as it loads torch

        settings = with_demos(settings)
    folder = None if out is None else Path(out)
    job = Job(settings, env, folder, algo, progress=progress, given=given, hook=hook)
    if seeds is None:
        return _run(job, validate(settings), workers)
    if seed is not None:
        raise InputError("--seed and --seeds both choose the seed. Leave one out.")
    return train_seeds(
        job,
        read_seeds(seeds),
        lambda one: _run(one, validate(one.settings), workers),
        _under_torchrun(),
    )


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
    on_update: OnUpdate = None,
) -> Run:
    """Go on from a run's newest whole checkpoint, up to a total of `steps`."""
    changes = user_layer(None, None, {"steps": steps, "device": device, "workers": workers})
    hook, own = None if on_update is None else Hook(on_update), Ownership(run)
    job = Job(changes, env, Path(run), algo, True, trust, progress, Given(own.code), hook)
    if _under_torchrun():  # the run may be on the first machine alone
        return _run(job, validate(changes), workers)
    config = RunFolder.existing(run).read_config()
    # These refuse before torch is loaded, and find the objects that a worker would lack.
    maker = factory_for(RunsEnv.of(config.env, own), env, trust, say=False).given
    learner = algo_for(config.algo, algo, trust, own)
    job = replace(
        job, env=maker if env is None else env, algo=learner if isinstance(learner, type) else algo
    )
    return _run(job, validate(config.model_dump() | changes), workers)


def _run(job: Job, config: Config, asked: int | None) -> Run:
    """What the hook raised comes out as it was, so that a sweep can catch its own exception."""
    run = _start(job, config, asked)
    if isinstance(job.hook, Hook) and job.hook.error:
        job.hook.error.add_note(f"The run is saved in {run.path}, at step {run.steps:,}.")
        raise job.hook.error
    return run


def _start(job: Job, config: Config, asked: int | None) -> Run:
    if _under_torchrun():
        if asked not in (None, int(os.environ["WORLD_SIZE"])):
            raise InputError("torchrun sets the number of workers. Leave --workers out.")
    elif config.workers > 1:
        return in_workers(job, config)
    from pixelpg.backend.ranks import Ranks  # these load torch, which a launcher doesn't need
    from pixelpg.training.session import run_job

    return run_job(job, Ranks.from_environment())


def _under_torchrun() -> bool:
    return "MASTER_ADDR" in os.environ and "WORLD_SIZE" in os.environ
