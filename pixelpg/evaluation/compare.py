"""Compare groups of runs by their final training scores. Atari games are human-normalised."""

import csv
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.make import atari_arguments
from pixelpg.errors import InputError, log
from pixelpg.evaluation.groups import Group, History, group_runs, read_histories, with_scores
from pixelpg.evaluation.reports import MIN_RUNS, MIN_SEEDS_PER_ENV, Report
from pixelpg.maths.statistics import pooled_iqm, probability_of_improvement
from pixelpg.storage.files import PathLike

FINAL_SHARE, FINAL_EPISODES = 0.05, 20
ATARI = "Atari, human-normalised"

Scores = dict[str, np.ndarray]  # by environment, one for each run


def compare(runs: PathLike | Iterable[PathLike]) -> Report:
    """The fields of `compare --json`. Only Atari games share a scale, so only they are pooled."""
    histories = with_scores(read_histories(runs))
    if not histories:
        raise InputError("no episode has ended in these runs. Train them for longer.")
    games = {run.config.env.id for run in histories if reference_for(run.config.env)}
    suites: dict[str, list[History]] = {}
    for run in histories:
        pooled = len(games) > 1 and reference_for(run.config.env)
        suites.setdefault(ATARI if pooled else str(run.config.env.id), []).append(run)
    report = Report(groups=[], comparisons=[])
    for suite, members in suites.items():
        scored = [(group, _scores(group, suite == ATARI)) for group in group_runs(members)]
        report["groups"] += [{"env": suite} | _summary(*pair) for pair in scored]
        ranked = sorted(scored, key=lambda pair: -pooled_iqm(list(pair[1].values()))[0])
        for (first, ours), (second, theirs) in itertools.combinations(ranked, 2):
            if ours.keys() != theirs.keys():
                log.warning(f"{first.label} and {second.label} weren't run on the same games.")
            if ours.keys() & theirs.keys():
                names = {"env": suite, "first": first.label, "second": second.label}
                report["comparisons"].append(names | _contest(ours, theirs))
    return report


def final_score(run: History) -> float:
    """The mean episode of the last 5% of a run, or of its last 20 episodes if those are more."""
    later_episodes = run.episodes[::-1].cumsum()[::-1] - run.episodes
    late = (run.steps >= (1 - FINAL_SHARE) * run.steps[-1]) | (later_episodes < FINAL_EPISODES)
    return float(np.average(run.returns[late], weights=run.episodes[late]))


def _scores(group: Group, normalize: bool) -> Scores:
    by_env: dict[str, dict[tuple[int, float], float]] = {}
    for run in group.runs:
        score, seen = final_score(run), by_env.setdefault(run.config.env.id, {})
        if (run.config.seed, score) in seen:
            log.warning(f"{run.path} repeats the seed and score of another run, and counts once.")
        reference = reference_for(run.config.env) if normalize else None
        seen[run.config.seed, score] = reference.normalize(score) if reference else score
    return {env: np.array(list(seen.values())) for env, seen in by_env.items()}


def _summary(group: Group, scores: Scores) -> dict[str, Any]:
    iqm, ci95 = pooled_iqm(list(scores.values()))
    return {
        "label": group.label,
        "settings": group.settings,
        "runs": [
            {"path": str(run.path), "seed": run.config.seed, "score": final_score(run)}
            for run in group.runs
        ],
        "iqm": iqm,
        "ci95": ci95,
        "range": [float(pick(map(pick, scores.values()))) for pick in (min, max)],
        "metrics": {
            name: fmean(run.ends[name] for run in group.runs if name in run.ends)
            for name in dict.fromkeys(name for run in group.runs for name in run.ends)
        },
        "too_few_seeds": _too_few(list(scores.values())),
    }


def _contest(ours: Scores, theirs: Scores) -> dict[str, Any]:
    shared = sorted(ours.keys() & theirs.keys())
    first, second = ([scores[env] for env in shared] for scores in (ours, theirs))
    probability, ci95 = probability_of_improvement(first, second)
    if ci95 is None or min(map(len, [*first, *second])) < MIN_SEEDS_PER_ENV:
        verdict = "too few seeds to tell"
    elif _too_few(first) or _too_few(second):
        verdict = _from_few_seeds(first[0], second[0])
    else:
        verdict = "better" if ci95[0] > 0.5 else "worse" if ci95[1] < 0.5 else "no clear difference"
    return {"probability_of_improvement": probability, "ci95": ci95, "verdict": verdict}


def _from_few_seeds(ours: np.ndarray, theirs: np.ndarray) -> str:
    """A bootstrap of three runs means little, but their order has an exact chance."""
    wins, pairs = int((ours[:, None] > theirs).sum()), len(ours) * len(theirs)
    if wins < pairs:
        return f"the seeds overlap: ahead in {wins} of {pairs} pairs of runs"
    orders = math.comb(len(ours) + len(theirs), len(ours))
    return f"ahead on every seed; chance alone puts either ahead 1 time in {orders / 2:.0f}"


def _too_few(tasks: list[np.ndarray]) -> bool:
    return sum(map(len, tasks)) < MIN_RUNS or min(map(len, tasks)) < MIN_SEEDS_PER_ENV


class Reference(NamedTuple):
    """Scores on one of the 57 standard Atari games, from google-deepmind/dqn_zoo
    (`dqn_zoo/atari_data.py`): whole games of up to 30 minutes, after 1 to 30 no-op frames."""

    random: float
    human: float

    def normalize(self, score: float) -> float:
        """0 is random play and 1 is human play."""
        return (score - self.random) / (self.human - self.random)


def reference_for(env: EnvSettings) -> Reference | None:
    """None for anything but a standard Atari game in its default mode and difficulty."""
    arguments = atari_arguments(env)
    if arguments.get("mode") or arguments.get("difficulty"):
        return None
    rows = csv.reader(Path(__file__).with_name("atari_scores.csv").read_text().splitlines())
    found = (Reference(*map(float, row[1:])) for row in rows if row[0] == arguments.get("game"))
    return next(found, None)
