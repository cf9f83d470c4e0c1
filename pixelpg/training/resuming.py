"""Open a run that has stopped, and take up its checkpoint."""

import contextlib

from pixelpg.algorithms import find_learner
from pixelpg.backend.ranks import Ranks
from pixelpg.config.reading import merge
from pixelpg.config.resolving import validate
from pixelpg.config.settings import Config
from pixelpg.envs.factory import name_of
from pixelpg.envs.probe import probe
from pixelpg.errors import InputError, Untrusted, command_line
from pixelpg.storage.archive import load_archive
from pixelpg.storage.own_runs import Ownership, RunsEnv
from pixelpg.storage.runs import CONFIG, POLICY, PathLike, RunFolder
from pixelpg.storage.trust import algo_for, check_encoder, factory_for
from pixelpg.training.edits import undo_late_edits
from pixelpg.training.episode_stats import EpisodeStats
from pixelpg.training.job import Job
from pixelpg.training.plan import Plan, plan_for
from pixelpg.types import State


def reopen(
    job: Job, ranks: Ranks, stack: contextlib.ExitStack
) -> tuple[Plan, State | None, Ownership]:
    """The run's plan and checkpoint. A run that was killed before its first has none."""
    saved, state = read_run(job.folder or "", ranks, stack, job.env)
    own = Ownership(job.folder or "")
    own.objects |= job.given
    if state is None and not job.trust:
        _check_restart(saved, own)
    factory = factory_for(RunsEnv.of(saved.env, own), job.env, job.trust, say=ranks.leads)
    algo = algo_for(saved.algo, job.algo, job.trust, own)
    settings, notices = undo_late_edits(saved, state) if state else (saved.model_dump(), [])
    settings |= {"env": factory.settings.model_dump(), "workers": ranks.size}
    settings = merge(settings, job.settings, {"algo": name_of(algo)})
    total = validate(settings).steps
    if state and total != saved.steps and total < state["step"]:
        raise InputError(
            f"the run is already at step {state['step']:,}. --steps is the total, so give more."
        )
    if state and "steps" in job.settings:
        stats = EpisodeStats(multi_agent=False)
        stats.load_state_dict(state["board"])
        if stats.reached(saved.stop_at):
            settings["stop_at"] = None  # it got there, and the user asks for more
    learner = find_learner(validate(settings).algo, algo)
    plan = plan_for(settings, learner, factory, probe(factory))
    plan.notes += notices
    return plan, state, own


def read_run(
    run: PathLike, ranks: Ranks, stack: contextlib.ExitStack, env: object = None
) -> tuple[Config, State | None]:
    """Only the leader reads the run, so the machines need no shared disk."""
    config, state, parts = None, None, []
    if ranks.leads:
        folder = RunFolder.existing(run)
        stack.enter_context(folder.locked())
        config, state = folder.read_config(), folder.load_checkpoint()
        if state:
            parts = state.pop("workers")
        elif folder.checkpoints() or folder.inside(POLICY).exists():
            raise _no_checkpoint(folder, env)
    config, state, count = ranks.broadcast((config, state, len(parts)))
    if state:  # each gets its own part alone, as a part may hold a replay
        own = ranks.scatter([parts[rank % count] for rank in range(ranks.size)] if parts else [])
        state["workers"] = [own] * count
    return config, state


def _no_checkpoint(folder: RunFolder, env: object) -> InputError:
    message = f"{folder.path} has no checkpoint that can be read, so it can't be resumed."
    try:
        teams = load_archive(folder.inside(POLICY))["teams"]
    except InputError:
        return InputError(f"{message} Copy it again, or start a new run.")
    words = ["pixelpg", "train", *([env] if isinstance(env, str) else [])]
    words += ["--config", str(folder.path / CONFIG)]
    for team in teams:
        words += ["--set", f"teams.{team}.load={folder.path / POLICY}"]
    return InputError(
        f"{message} If you trust the run, start a new one from its policy: {command_line(words)}"
    )


def _check_restart(config: Config, own: Ownership) -> None:
    """A run that never saved starts over, which opens whatever its settings name."""
    for model in (config.model, *(config.for_team(name).model for name in config.teams)):
        check_encoder(model.encoder, False, own)
        outside = model.weights or any(team.load for team in config.teams.values())
        if outside and not own.of_start(config):
            raise Untrusted("this run has no checkpoint yet, and starts from files outside it.")
