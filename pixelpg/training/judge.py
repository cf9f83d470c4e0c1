"""Evaluate the policy between updates, and keep the best."""

import copy
import math
from statistics import fmean
from typing import Any

from pixelpg.envs.backends.serial import Backend
from pixelpg.envs.batch import Episode, results
from pixelpg.evaluation.episodes import Evaluator
from pixelpg.evaluation.matches import Opponent
from pixelpg.storage.policies import SavedPolicy
from pixelpg.storage.runs import BEST, RunFolder, read_best
from pixelpg.training.trainer import Trainer

# Not `eval`'s default: the best of many tries would flatter itself on the same levels.
EVALUATION_SEED = 2**40
CLEAR_GAIN = 0.75  # over the root of the number of games: about 1.5 standard errors of a share


class Judge:
    """It plays on environments and random streams of its own, so training goes on unchanged."""

    def __init__(self, folder: RunFolder, trainer: Trainer, best_score: float | None) -> None:
        """`best_score` is the checkpoint's. The file of the best policy may be newer."""
        self._folder, self._trainer, self._count = (
            folder,
            trainer,
            trainer.plan.config.eval.episodes,
        )
        self._own_envs: Backend | None = None
        self._best: SavedPolicy | None = None  # which rivals must beat
        self.best_score: float | None = None
        if stored := read_best(folder):
            self.best_score = best_score if stored["eval_score"] is None else stored["eval_score"]
        if stored and trainer.specs.rivals:
            self._best = copy.deepcopy(trainer.saved_policy())
            self._best.step = stored["step"]
            for name, policy in self._best.policies.items():
                policy.load_state_dict(stored["teams"][name]["weights"])

    def evaluate(self) -> dict[str, Any]:
        """What the line of the log gains."""
        saved, teams = self._trainer.saved_policy(), self._trainer.team_learners
        if saved.specs.rivals:
            return self._play_matches(saved)
        # Against a frozen opponent, the mean over everyone might stay at zero for good.
        sizes = {n: len(saved.specs.teams[n].agents) for n in teams if teams[n].learner}
        score = fmean(
            fmean(map(episode.team_scores.__getitem__, sizes), [*sizes.values()])
            for episode in self._play(saved)
        )
        if self.best_score is None or score > self.best_score:
            self._keep(saved, score)
        return {"eval_score": score}

    def close(self) -> None:
        if self._own_envs:
            self._own_envs.close()

    def _play_matches(self, saved: SavedPolicy) -> dict[str, Any]:
        """Random play is soon beaten nearly always. Only an earlier self shows progress after that,
        and only random play shows that it isn't going round in circles."""
        wins = float((results(self._play(saved, Opponent())) > 0).mean())
        line, gain = {"score": wins, "eval_score": wins}, math.inf
        if self._best and self.best_score is not None:
            games = self._play(saved, Opponent(saved=self._best))
            seats = len(saved.specs.agents)
            # Beside the other seats' results, so that equals are even however many play.
            total = fmean(sum(map(game.result, range(seats))) for game in games)
            ours = float(results(games).mean())
            margin = (ours - (total - ours) / (seats - 1)) / 4
            line["against_best"], gain = 0.5 + margin, margin + wins - self.best_score
        if not self._best or gain > CLEAR_GAIN / math.sqrt(self._count):
            self._best = copy.deepcopy(saved)
            self._keep(saved, wins)
        return line | {"best_step": self._best.step}

    def _keep(self, saved: SavedPolicy, score: float) -> None:
        self.best_score = score
        saved.save(self._folder.inside(BEST), eval_score=score)

    def _play(self, saved: SavedPolicy, opponent: Opponent | None = None) -> list[Episode]:
        """On copies that stay open until the run ends, since closing one may break the others.
        With `env.count=1` there may be no second copy, so the one that trains is borrowed."""
        plan, collector = self._trainer.plan, self._trainer.collector
        name = "serial" if plan.backend == "ale" else plan.backend
        evaluator = Evaluator(saved, saved.env, None, plan.trial, name, opponent)
        usable = name == "serial" if opponent else collector.batches[0].backend.independent
        if collector.count == 1 and usable:
            with collector.lending() as backend:
                return evaluator.episodes(saved, backend, self._count, EVALUATION_SEED, False)
        if self._own_envs is None:
            self._own_envs = evaluator.open(self._count)
        return evaluator.episodes(saved, self._own_envs, self._count, EVALUATION_SEED, False)
