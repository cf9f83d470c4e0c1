"""Start and resume runs."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pixelpg.envs.make import EnvLike
from pixelpg.errors import Audience, InputError, flag
from pixelpg.planning.inherit import Settings, inherit, user_layer
from pixelpg.storage.files import PathLike
from pixelpg.storage.provenance import note_unfinished
from pixelpg.storage.runs import RunFolder
from pixelpg.storage.trust import Trust, code_in
from pixelpg.training.hooks import Hook, Update
from pixelpg.training.job import Job, Run
from pixelpg.training.seeds import read_seeds, train_seeds
from pixelpg.training.workers import in_workers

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
    keys: str | Iterable[str] | None = None,
    score: str | None = None,
    over: str | None = None,
) -> Any:
    """Train an agent, write a run folder and return its `Run`, or with `seeds` a list of them.

    `env` is an id, an import path, a function that makes the environment, or an environment.
    `algo` is a learner's name, import path or class.
    `config` is a TOML file or a dict of settings, with nested or dotted keys.
    `start_from` is a run or policy file whose weights, network and preprocessing this one takes.
    `on_update` is called after each update, and stops the run by returning True.
    `demos` is a dataset to imitate first. With `steps=0` that is all.
    `keys`, `score` and `over` are for an `env` that is a pygame script or a web page.
    On Ctrl-C the run is saved, and then KeyboardInterrupt is raised.
    """
    flags = {"env": env, "algo": algo, "steps": steps, "stop_at": stop_at, "seed": seed}
    flags |= {"device": device, "workers": workers, "checkpoint_every": checkpoint_every}
    flags |= {"game.keys": keys, "game.score": score, "game.over": over}
    flags["demos.path"] = None if demos is None else str(Path(demos))
    settings, starts = inherit(user_layer(preset, config, flags), start_from)
    hook = None if on_update is None else Hook(on_update)
    folder, hook_name = None if out is None else Path(out), hook.name if hook else ""
    job = Job(settings, folder, starts, None, progress, hook, hook_name)
    run_one = functools.partial(_run, count=settings.get("workers", 1), asked=workers)
    if seeds is None:
        return _announced(run_one(job), progress)
    if seed is not None:
        raise InputError(f"{flag('seed')} and {flag('seeds')} both choose the seed. Leave one out.")
    return train_seeds(job, read_seeds(seeds), run_one, in_turns=_under_torchrun())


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
    flags = {"env": env, "algo": algo, "steps": steps, "device": device, "workers": workers}
    changes, runs_trust, count = user_layer(None, None, flags), Trust(run, trust), 1
    if not _under_torchrun():  # there, the run may be on the first machine alone
        saved = RunFolder.existing(run).read_config()
        count = changes.get("workers", saved.workers)
        runs_trust.code = code_in(saved) | runs_trust.code  # workers lack what the script defines
    if env is not None:
        runs_trust.code.pop("env", None)  # it may be an instance that can't be sent to them
    hook = None if on_update is None else Hook(on_update)
    job = Job(changes, Path(run), {}, runs_trust, progress, hook, hook.name if hook else "")
    return _announced(_run(job, count, workers), progress)


def _run(job: Job, count: int, asked: int | None) -> Run:
    """On `count` workers, unless torchrun has started them."""
    if _under_torchrun() and asked not in (None, int(os.environ["WORLD_SIZE"])):
        raise InputError(f"torchrun sets the number of workers. Leave {flag('workers')} out.")
    if count > 1 and not _under_torchrun():
        run = in_workers(job, count)
    else:
        from pixelpg.backend.ranks import Ranks  # these load torch, which a launcher doesn't need
        from pixelpg.training.session import run_job

        run = run_job(job, Ranks.from_environment())
    if (
        isinstance(job.hook, Hook) and job.hook.error
    ):  # as it was, so that a sweep can catch its own
        note_unfinished(RunFolder(run))
        job.hook.error.add_note(f"The run is saved in {run.path}, at step {run.steps:,}.")
        raise job.hook.error
    return run


def _announced(run: Run, progress: bool) -> Run:
    """The command prints the diagnosis itself, with the score."""
    if run.diagnosis and progress and not Audience.uses_flags:
        print(run.diagnosis, file=sys.stderr)
    return run


def _under_torchrun() -> bool:
    return "MASTER_ADDR" in os.environ and "WORLD_SIZE" in os.environ
