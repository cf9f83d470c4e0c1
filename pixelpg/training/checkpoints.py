"""Write a run between updates, and open it again to resume. Only the leader touches the disk."""

import contextlib
import time
import tomllib
from typing import Any

from pixelpg.algorithms import DEFAULT_ALGO
from pixelpg.backend.ranks import Ranks
from pixelpg.config.code_refs import CodeRef, shareable
from pixelpg.config.layers import Layer, merge, nested, to_toml, validate
from pixelpg.config.settings import Config
from pixelpg.errors import InputError, command_line, flag, log
from pixelpg.planning.inherit import fixed_by_checkpoint, inherit
from pixelpg.planning.plan import Plan, Resumed, make_plan
from pixelpg.specs import AgentSpecs, State
from pixelpg.storage.archive import load_archive
from pixelpg.storage.files import PathLike
from pixelpg.storage.metrics import MetricsWriter
from pixelpg.storage.migrations import upgrade_checkpoint
from pixelpg.storage.runs import (
    CONFIG,
    POLICY,
    Baseline,
    RunFolder,
    read_baseline,
    set_aside_newer,
)
from pixelpg.training.job import Job
from pixelpg.training.judge import Judge
from pixelpg.training.trainer import EpisodeStats, Trainer

CHECKPOINT_SECONDS = 600  # a slow environment would otherwise have hours at risk


def save_run(folder: RunFolder, trainer: Trainer, state: State, kept: State) -> None:
    """Write a checkpoint, and then the policy."""
    keep = trainer.plan.config.keep_checkpoints
    fixed = fixed_by_checkpoint(trainer.plan.config).items()
    kept = kept | {"settled": merge(*(nested(path, shareable(value)) for path, value in fixed))}
    folder.save_checkpoint(state | {"keeper": kept}, trainer.stats.step, keep)
    trainer.saved_policy().save(folder.inside(POLICY))


class RunWriter:
    def __init__(self, folder: RunFolder, trainer: Trainer, state: State | None, started: float):
        self._folder, self._trainer = folder, trainer
        self._config, self._ranks = trainer.plan.config, trainer.runtime.ranks
        kept: State = state["keeper"] if state else {"seconds": 0.0, "log_size": 0, "best": None}
        self._started = started - kept["seconds"]
        self._before = self._step = trainer.stats.step
        self.saved_step, self._saved_at = self._step if state else -1, time.monotonic()
        self._logs: MetricsWriter | None = None
        if self._ranks.leads:
            self._judge = Judge(folder, trainer, kept["best"])
            if state:
                set_aside_newer(folder, self._step, kept["log_size"])
            folder.write_config(self._config)
            if state:  # a kill may have come between the checkpoint and the policy
                trainer.saved_policy().save(folder.inside(POLICY))
            self._logs = MetricsWriter(folder, kept["log_size"], self._step)

    @property
    def seconds(self) -> float:
        """Time spent on the run, over all of its resumes."""
        return time.monotonic() - self._started

    def after_update(self, line: dict[str, Any]) -> None:
        self._before, self._step = self._step, line["step"]
        rivals, stats = self._trainer.specs.rivals, self._trainer.stats
        # Rivals have no other score, so they are judged at the start and at the end too.
        ends = rivals and (stats.score is None or self._trainer.finished)
        if ends or self._passed(self._config.eval.every):
            line |= self._judge.evaluate() if self._logs else {}
            stats.wins = self._ranks.broadcast(line["score"]) if rivals else None
        if self._logs:
            line["seconds"] = round(self.seconds, 3)
            self._logs.write(line)

    def save_if_due(self) -> None:
        overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        if self._ranks.broadcast(overdue) or self._passed(self._config.checkpoint_every):
            self.save()

    def save(self) -> None:
        if self._step == self.saved_step:
            return
        state = self._trainer.state_dict()
        if self._logs:
            kept: State = {"seconds": self.seconds, "log_size": self._logs.sync()}
            kept["best"] = self._judge.best_score
            save_run(self._folder, self._trainer, state, kept)
        self._ranks.broadcast(None)  # the others wait for the disk here, where they are patient
        self.saved_step, self._saved_at = self._step, time.monotonic()

    def close(self) -> None:
        if self._logs:
            self._logs.close()
            self._judge.close()

    def _passed(self, every: int) -> bool:
        return every > 0 and self._step // every > self._before // every


def reopen(job: Job, ranks: Ranks, stack: contextlib.ExitStack) -> tuple[Plan, State | None]:
    """The run's plan and checkpoint. A run that was killed before its first has none."""
    assert job.trust and job.folder
    named = job.settings.get("env", {}).get("id")
    saved, checkpoint, baseline = read_run(job.folder, ranks, stack, named)
    if checkpoint is None:
        job.trust.check_restart(saved)
    env = job.trust.env(saved.env, named, say=ranks.leads)
    own: Layer = {"env": env.model_dump(), "workers": ranks.size}
    own["algo"] = job.settings.get("algo") or job.trust.algo(saved.algo or CodeRef(DEFAULT_ALGO))
    settings = merge(saved.model_dump(), job.settings) | own
    if checkpoint is None:
        for team, encoder in saved.encoders.items():
            model = settings["teams"][team].get("model", {}) if team else settings["model"]
            if "encoder" in model:
                model["encoder"] = job.trust.encoder(encoder, team)
        return make_plan(settings, inherit(settings)[1], ranks), None
    if saved.steps != settings["steps"] < checkpoint["step"]:
        raise InputError(
            f"the run is already at step {checkpoint['step']:,}. {flag('steps')} is the total, so "
            "give more."
        )
    stats = EpisodeStats(AgentSpecs.model_validate(checkpoint["layout"]), env)
    stats.load_state_dict(checkpoint["board"])
    if "steps" in job.settings and stats.reached(saved.stop_at):
        settings["stop_at"] = None  # it got there, and the user asks for more
    collector, other_game = checkpoint["workers"][0]["collector"], env.id.name != saved.env.id.name
    going_on = settings["steps"] > checkpoint["step"] and not stats.reached(settings["stop_at"])
    if collector["calls"] and going_on and not (job.hook or other_game) and job.trust.vouched_for:
        raise InputError(
            "this run's hook changed the game as it trained, and would stop doing so. Give it "
            f"again with {flag('on_update')}, or give one that does nothing."
        )
    if other_game or not job.trust.vouched_for:
        collector["calls"] = [(age, "") for age, _ in collector["calls"][-1:]]
    if ranks.leads and not all(call for _, call in collector["calls"]):
        log.warning("what the run's hook changed in the game isn't restored. Let it do that again.")
    resumed = Resumed(job.trust.policy(checkpoint), baseline, other_game)
    return make_plan(settings, ranks=ranks, resumed=resumed), checkpoint


def read_run(
    run: PathLike, ranks: Ranks, stack: contextlib.ExitStack, env: CodeRef | None = None
) -> tuple[Config, State | None, Baseline | None]:
    """Only the leader reads the run, so the machines need no shared disk."""
    text, checkpoint, baseline, parts = "", None, None, []
    if ranks.leads:
        folder = RunFolder.existing(run)
        stack.enter_context(folder.locked())
        config, checkpoint = folder.read_config(), folder.load_checkpoint()
        text, baseline = to_toml(config), read_baseline(folder)
        if checkpoint:
            checkpoint = upgrade_checkpoint(checkpoint, config)
            parts = checkpoint.pop("workers")
        elif folder.checkpoints() or folder.inside(POLICY).exists():
            raise _no_checkpoint(folder, env)
    text, checkpoint, baseline, count = ranks.broadcast((text, checkpoint, baseline, len(parts)))
    if checkpoint:  # each gets its own part alone, as a part may hold a replay
        own = ranks.scatter([parts[rank % count] for rank in range(ranks.size)] if parts else [])
        checkpoint["workers"] = [own] * count
    return validate(tomllib.loads(text)), checkpoint, baseline


def _no_checkpoint(folder: RunFolder, env: CodeRef | None) -> InputError:
    message = f"{folder.path} has no checkpoint that can be read, so it can't be resumed."
    try:
        teams = load_archive(folder.inside(POLICY))["teams"]
    except InputError:
        return InputError(f"{message} Copy it again, or start a new run.")
    words = ["pixelpg", "train", *([env] if env and env.target is None else [])]
    words += ["--config", str(folder.path / CONFIG)]
    for team in teams:
        words += ["--set", f"teams.{team}.load={folder.path / POLICY}"]
    return InputError(
        f"{message} If you trust the run, start a new one from its policy: {command_line(words)}"
    )
