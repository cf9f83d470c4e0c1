"""Score a policy on episodes that training never saw."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

from pixelpg.datasets.logs import Logs
from pixelpg.envs.make import EnvLike
from pixelpg.errors import InputError, flag, log
from pixelpg.evaluation.compare import reference_for
from pixelpg.evaluation.episodes import Evaluator, check_episodes
from pixelpg.evaluation.estimate import Estimator
from pixelpg.evaluation.reports import Report
from pixelpg.maths.statistics import interquartile_mean, interval
from pixelpg.progress import progress
from pixelpg.specs import SOLO
from pixelpg.storage.archive import Damaged
from pixelpg.storage.files import PathLike
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import BEST, RunFolder
from pixelpg.storage.trust import Trust

EPISODES = 20


def evaluate(
    run: PathLike,
    *,
    env: EnvLike = None,
    episodes: int | None = None,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    all_checkpoints: bool = False,
    dataset: PathLike | None = None,
    trust: bool = False,
) -> Report:
    """Play `episodes` (20) whole episodes and summarise their raw returns.

    `all_checkpoints` scores every kept checkpoint on the same episodes and reports the best.
    `dataset` estimates the score from logged episodes instead, with no environment.
    """
    count = EPISODES if episodes is None else episodes
    check_episodes(count, seed)
    if dataset is not None:
        if env is not None or max_steps is not None:
            raise InputError(
                f"{flag('dataset')} plays nothing, so it takes no {flag('env')} or "
                f"{flag('max_steps')}."
            )
        return _estimate(run, dataset, episodes, greedy, all_checkpoints, trust)
    saved = load_policy(run, trust)
    evaluator = Evaluator(saved, Trust(run, trust).env(saved.env, env), max_steps)
    if all_checkpoints:
        report = _best_of(
            [
                Report(_score(each, evaluator, count, seed, greedy), path=path)
                for path, each in _checkpoints(run, trust)
            ]
        )
    else:
        report = _score(saved, evaluator, count, seed, greedy)
    if count == 1:
        log.warning(f"one episode gives no interval. Raise {flag('episodes')}.")
    return report


def _score(saved: SavedPolicy, evaluator: Evaluator, count: int, seed: int, greedy: bool) -> Report:
    with progress("Episodes", count) as advance, contextlib.closing(evaluator.open(count)) as envs:
        played = evaluator.episodes(saved, envs, count, seed, greedy, on_end=advance)
    returns = np.array([episode.score for episode in played])
    report = Report(
        mean=float(returns.mean()),
        ci95=list(interval(returns, np.mean)),
        median=float(np.median(returns)),
        median_ci95=list(interval(returns, np.median)),
        iqm=float(interquartile_mean(returns)),
        iqm_ci95=list(interval(returns, interquartile_mean)),
        returns=returns.tolist(),
        lengths=[episode.length for episode in played],
        truncated=sum(episode.truncated for episode in played),
        greedy=greedy,
        env=str(evaluator.settings.id),
        step=saved.step,
    )
    if shaped := [episode.shaped for episode in played if episode.shaped is not None]:
        report["shaped"] = fmean(shaped)
    if names := sorted({name for episode in played for name in episode.info}):
        report["info"] = Report(
            {name: fmean(e.info[name] for e in played if name in e.info) for name in names}
        )
    if reference := reference_for(evaluator.settings):
        report["human_normalized"] = {
            "value": reference.normalize(report.mean),
            "ci95": [reference.normalize(bound) for bound in report.ci95],
            **reference._asdict(),
        }
    if saved.specs.multi_agent:
        report["teams"] = {}
        for team in saved.specs.teams:
            scores = np.array([episode.team_scores[team] for episode in played])
            report.teams[team] = {
                "mean": float(scores.mean()),
                "ci95": list(interval(scores, np.mean)),
            }
    return report


def _estimate(
    run: PathLike, dataset: PathLike, most: int | None, greedy: bool, every: bool, trust: bool
) -> Report:
    saved = load_policy(run, trust)
    with contextlib.closing(Logs(dataset, saved.specs, saved.env, most)) as logs:
        estimator = Estimator(logs, greedy)
        if every:
            reports = [
                Report(estimator.report(each.policies[SOLO]), path=path, step=each.step)
                for path, each in _checkpoints(run, trust)
            ]
            weighed = all(each.recommended == "weighted_pdis" for each in reports)
            for each in reports:  # all by one estimator, or their ranks would be the estimators'
                found = each.estimates["weighted_pdis" if weighed else "fqe"]
                each.update(mean=found["value"], ci95=found["ci95"])
            report = _best_of(reports, "estimates", "recommended")
        else:
            report = Report(estimator.report(saved.policies[SOLO]))
    for warning in report.warnings:
        log.warning(warning)
    return report


def _checkpoints(run: PathLike, trust: bool) -> Iterator[tuple[str, SavedPolicy]]:
    """One for each step, newest first, and then the best of training's evaluations."""
    folder, steps = RunFolder.existing(run), set()
    for path in [*folder.checkpoints()[::-1], *filter(Path.exists, [folder.inside(BEST)])]:
        try:
            saved = load_policy(path, trust)
        except Damaged:
            log.warning(f"{path} is damaged, and was left out.")
            continue
        if saved.step not in steps:
            steps.add(saved.step)
            yield str(path), saved
    if not steps:
        raise InputError(f"{folder.path} has no checkpoints. Leave {flag('all_checkpoints')} out.")


def _best_of(reports: list[Report], *more: str) -> Report:
    best = max(reports, key=lambda report: (report.mean, report.step))
    checkpoints = [
        {key: each[key] for key in ("path", "step", "mean", "ci95", *more)} | {"best": each is best}
        for each in sorted(reports, key=lambda report: report.step)
    ]
    return Report(best, checkpoints=checkpoints)
