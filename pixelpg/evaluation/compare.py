"""Compare groups of runs by held-out or final training scores. Atari's are human-normalised."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.identity import Game
from pixelpg.errors import InputError, Untrusted, command, flag, log
from pixelpg.evaluation.evaluate import Settings, evaluate
from pixelpg.evaluation.groups import (
    Group,
    History,
    Runs,
    by_game,
    group_runs,
    read_histories,
    reference_for,
    with_scores,
)
from pixelpg.evaluation.reports import MIN_RUNS, MIN_SEEDS_PER_ENV, Report
from pixelpg.evaluation.tables import SUFFIXES, write_table
from pixelpg.maths.statistics import pooled_iqm, probability_of_improvement
from pixelpg.storage.files import PathLike, checked_file
from pixelpg.storage.provenance import versions

FINAL_SHARE, FINAL_EPISODES = 0.05, 20
ATARI = "Atari, human-normalised"

Scores = dict[str, np.ndarray]  # by game, one for each run


def compare(
    runs: Runs,
    *,
    episodes: int | None = None,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    config: Settings = None,
    labels: Sequence[str] | None = None,
    out: PathLike | None = None,
    trust: bool = False,
) -> Report:
    """The fields of `compare --json`. With `episodes`, each saved policy is evaluated as `evaluate`
    does it, and else its final training score counts. `out` is a .csv, .md or .tex to write."""
    table = checked_file(out, SUFFIXES) if out is not None else None
    if episodes is None and (seed or greedy or max_steps or config):
        raise InputError(f"training's scores can't be played another way. Give {flag('episodes')}.")
    histories = read_histories(runs, labels)
    if unfinished := [str(run.path) for run in histories if not run.finished]:
        log.warning(f"left out, as they haven't finished training: {', '.join(unfinished)}")
    if not (histories := [run for run in histories if run.finished]):
        raise InputError(f"none of these runs has finished. Go on with {command('resume')}.")
    protocol: dict[str, Any] = {"scores": "final training"}
    if episodes is not None:
        protocol = {"scores": "held-out", "episodes": episodes, "seed": seed, "greedy": greedy}
        how = {"max_steps": max_steps, "config": config, "trust": trust}
        histories = [
            _held_out(run, episodes=episodes, seed=seed, greedy=greedy, **how) for run in histories
        ]
    elif not (histories := with_scores(histories)):
        raise InputError(
            f"no episode ended in training. Train for longer, or give {flag('episodes')}."
        )
    report = Report(groups=[], comparisons=[], unfinished=unfinished)
    for suite, games in _suites(by_game(histories), apart_too=episodes is not None):
        groups = group_runs([*itertools.chain(*games.values())])
        scored = [(group, _scores(group, games)) for group in groups]
        report["groups"] += [{"env": suite} | _summary(*pair) for pair in scored]
        ranked = sorted(scored, key=lambda pair: -pooled_iqm(list(pair[1].values()))[0])
        for (first, ours), (second, theirs) in itertools.combinations(ranked, 2):
            if ours.keys() != theirs.keys():
                log.warning(f"{first.label} and {second.label} weren't run on the same games.")
            if ours.keys() & theirs.keys():
                names = {"env": suite, "first": first.label, "second": second.label}
                report["comparisons"].append(names | _contest(ours, theirs))
    report["protocol"] = protocol | {"versions": versions()}
    if table:
        rows = [
            {
                "game": each["env"],
                "group": each["label"],
                "seeds": each["seeds"],
                "iqm": each["iqm"],
            }
            | dict(zip(("low", "high"), each["ci95"] or (None, None), strict=True))
            for each in report.groups
        ]
        write_table(table, rows, protocol | {"interval": "95% bootstrap over seeds"} | versions())
    return report


def _held_out(run: History, **how: Any) -> History:
    """The run, with its evaluation in place of its log."""
    try:
        report = evaluate(run.path, **how)
    except Untrusted as error:  # naming one environment again wouldn't suit several games
        raise Untrusted(f"{run.path}: {error.reason}") from None
    game, one = Game(**report.protocol["game"]), np.ones(1)
    return dataclasses.replace(
        run,
        env=EnvSettings(**report.protocol["env"]),
        game=game,
        capped=report.truncated > 0 and game.cap in report.lengths,
        steps=one,
        returns=one * report.mean,
        episodes=one,
        ends={},
    )


def _suites(
    games: dict[str, list[History]], apart_too: bool
) -> Iterator[tuple[str, dict[str, list[History]]]]:
    """Only Atari games share a scale, so only they are pooled, where they were played alike."""
    pools: defaultdict[Any, dict[str, list[History]]] = defaultdict(dict)
    for title, runs in games.items():
        rules = runs[0].game.arguments, max(run.game.cap * run.capped for run in runs)
        pools[rules if reference_for(runs[0].env) else title][title] = runs
    several = [pool for pool in pools.values() if len(pool) > 1]
    for pool in pools.values():
        if len(pool) > 1:
            yield ATARI + f" ({', '.join(pool)})" * (len(several) > 1), pool
        if len(pool) == 1 or apart_too:
            yield from ((title, {title: runs}) for title, runs in pool.items())


def final_score(run: History) -> float:
    """The mean episode of the last 5% of a run, or of its last 20 episodes if those are more."""
    later_episodes = run.episodes[::-1].cumsum()[::-1] - run.episodes
    late = (run.steps >= (1 - FINAL_SHARE) * run.steps[-1]) | (later_episodes < FINAL_EPISODES)
    return float(np.average(run.returns[late], weights=run.episodes[late]))


def _scores(group: Group, games: dict[str, list[History]]) -> Scores:
    titles = {run.path: title for title, runs in games.items() for run in runs}
    found: dict[str, dict[tuple[int, float], float]] = {}
    for run in group.runs:
        score, seen = final_score(run), found.setdefault(titles[run.path], {})
        if (run.config.seed, score) in seen:
            log.warning(f"{run.path} repeats the seed and score of another run, and counts once.")
        reference = reference_for(run.env) if len(games) > 1 else None
        seen[run.config.seed, score] = reference.normalize(score) if reference else score
    return {title: np.array(list(seen.values())) for title, seen in found.items()}


def _summary(group: Group, scores: Scores) -> dict[str, Any]:
    iqm, ci95 = pooled_iqm(list(scores.values()))
    return {
        "label": group.label,
        "settings": group.settings,
        "runs": [
            {"path": str(run.path), "seed": run.config.seed, "score": final_score(run)}
            | {"game": run.game._asdict(), "versions": run.versions}
            for run in group.runs
        ],
        "seeds": min(map(len, scores.values())),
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
