"""Between updates: write the log, evaluate, and save. Only the leading worker touches the disk."""

import time
from statistics import fmean
from typing import Any

from pixelpg.storage.logs import Logs
from pixelpg.storage.newer_work import best_score, set_aside_newer
from pixelpg.storage.runs import BEST, POLICY, RunFolder
from pixelpg.training.edits import settled_settings
from pixelpg.training.evaluations import Evaluations
from pixelpg.training.trainer import Trainer
from pixelpg.types import State

CHECKPOINT_SECONDS = 600  # a slow environment would otherwise have hours at risk


def save_run(folder: RunFolder, trainer: Trainer, state: State, kept: State) -> None:
    """Write a checkpoint, and then the policy."""
    keep = trainer.plan.config.keep_checkpoints
    kept = kept | {"settled": settled_settings(trainer.plan.config)}
    folder.save_checkpoint(state | {"keeper": kept}, trainer.stats.step, keep)
    trainer.saved_policy().save(folder.inside(POLICY))


class RunWriter:
    def __init__(self, folder: RunFolder, trainer: Trainer, state: State | None, started: float):
        self._folder, self._trainer = folder, trainer
        self._config, self._ranks = trainer.plan.config, trainer.runtime.ranks
        kept: State = state["keeper"] if state else {"seconds": 0.0, "log_size": 0, "best": None}
        self._started, self._best = started - kept["seconds"], kept["best"]
        self._step = trainer.stats.step
        self.saved_step, self._saved_at = self._step if state else -1, time.monotonic()
        self._evaluations: Evaluations | None = None
        self._logs: Logs | None = None
        if self._ranks.leads:
            if state:
                self._best = best_score(folder, self._best)
                set_aside_newer(folder, self._step, kept["log_size"])
            folder.write_config(self._config)
            if state:  # a kill may have come between the checkpoint and the policy
                trainer.saved_policy().save(folder.inside(POLICY))
            self._logs = Logs(folder, kept["log_size"], self._step)

    @property
    def seconds(self) -> float:
        """Time spent on the run, over all of its resumes."""
        return time.monotonic() - self._started

    def after_update(self, line: dict[str, Any]) -> None:
        before, self._step = self._step, line["step"]

        def passed(every: int) -> bool:
            return every > 0 and self._step // every > before // every

        if self._logs:
            if passed(self._config.eval.every):
                line["eval_score"] = self._evaluate()
            line["seconds"] = round(self.seconds, 3)
            self._logs.write(line)
        overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        if self._ranks.broadcast(overdue) or passed(self._config.checkpoint_every):
            self.save()

    def save(self) -> None:
        if self._step == self.saved_step:
            return
        state = self._trainer.state_dict()
        if self._logs:
            kept = {"seconds": self.seconds, "log_size": self._logs.sync(), "best": self._best}
            save_run(self._folder, self._trainer, state, kept)
        self._ranks.broadcast(None)  # the others wait for the disk here, where they are patient
        self.saved_step, self._saved_at = self._step, time.monotonic()

    def close(self) -> None:
        if self._logs:
            self._logs.close()
        if self._evaluations:
            self._evaluations.close()

    def _evaluate(self) -> float:
        """On environments and random streams of its own, so that training goes on unchanged."""
        plan, saved = self._trainer.plan, self._trainer.saved_policy()
        self._evaluations = self._evaluations or Evaluations(plan, self._trainer.collector)
        episodes = self._evaluations.play(saved)
        # Against a frozen opponent, the mean over everyone might stay at zero for good.
        teams = self._trainer.team_learners
        sizes = {n: len(plan.layout.teams[n].agents) for n in teams if teams[n].learner}
        score = fmean(
            fmean(map(episode.team_scores.__getitem__, sizes), [*sizes.values()])
            for episode in episodes
        )
        if self._best is None or score > self._best:
            self._best = score
            saved.save(self._folder.inside(BEST), eval_score=score)
        return score
