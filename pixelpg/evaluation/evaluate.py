"""Score a policy on episodes that training never saw."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from pixelpg.config.layers import Layer, expand, flatten, merge, read_file, validate
from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.logs import Logs
from pixelpg.envs.batch import results
from pixelpg.envs.identity import Game, chosen, declared, identify
from pixelpg.envs.make import EnvLike
from pixelpg.errors import InputError, PixelpgError, flag, log
from pixelpg.evaluation.episodes import Evaluator, check_episodes
from pixelpg.evaluation.estimate import Estimator
from pixelpg.evaluation.groups import Runs, find_runs, reference_for
from pixelpg.evaluation.matches import Against, Opponent
from pixelpg.evaluation.pictures import Change, changing, perturbations
from pixelpg.evaluation.reports import Report, supported
from pixelpg.evaluation.tables import SUFFIXES, write_table
from pixelpg.maths.statistics import interquartile_mean, interval, share_interval
from pixelpg.progress import progress
from pixelpg.specs import SOLO
from pixelpg.storage.archive import Damaged
from pixelpg.storage.files import PathLike, checked_file
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.provenance import Provenance, versions
from pixelpg.storage.runs import BEST, RunFolder
from pixelpg.storage.trust import Trust

EPISODES = 20
RESULTS = {"wins": 1, "draws": 0, "losses": -1}
_OF_A_CHECKPOINT = "path", "step", "mean", "ci95", "estimates", "recommended", "perturbed"
Settings = Mapping[str, Any] | PathLike | None  # a dict, or a TOML file


def evaluate(
    run: Runs,
    *,
    env: EnvLike = None,
    episodes: int | None = None,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    all_checkpoints: bool = False,
    dataset: PathLike | None = None,
    trust: bool = False,
    config: Settings = None,
    perturb: bool = False,
    out: PathLike | None = None,
    against: Against = None,
) -> Report:
    """Play `episodes` (20) whole episodes and summarise their raw returns.

    `all_checkpoints` scores every kept checkpoint on the same episodes and reports the best.
    `dataset` estimates the score from logged episodes instead, with no environment.
    `config` changes the game's settings, and `perturb` also scores changed pictures.
    Several runs, or a folder of them, give a report for each in `runs`, and the rest in `failed`.
    `against` takes the other seats: "random", which rivals get by default, a run, or a function.
    `out` is a .csv, .md or .tex to write, with a row for each policy.
    """
    count, changes = EPISODES if episodes is None else episodes, _game_settings(config)
    check_episodes(count, seed)
    env = changes.pop("id", env)
    if dataset is not None and (env is not None or max_steps is not None or perturb or against):
        raise InputError(
            f"{flag('dataset')} plays nothing, so it takes no {flag('env')}, {flag('max_steps')}, "
            f"{flag('against')} or {flag('perturb')}."
        )
    table = checked_file(out, SUFFIXES) if out is not None else None

    def one(path: Path) -> list[Report]:
        saved = load_policy(path, trust)
        policies = _checkpoints(path, trust) if all_checkpoints else iter([(str(path), saved)])
        if dataset is not None:
            return _estimate(
                path, saved, policies, changes, dataset, episodes, greedy, all_checkpoints
            )
        settings = _changed(Trust(path, trust).env(saved.env, env), changes)
        opponent = Opponent.of(against, saved.specs, [settings, saved.env], trust)
        evaluator = Evaluator(saved, settings, max_steps, opponent=opponent)
        if perturb and not saved.specs.pictures:
            raise InputError(f"this policy sees no pictures. Leave {flag('perturb')} out.")
        return [
            Report(_score(each, evaluator, count, seed, greedy, perturb), path=where)
            for where, each in policies
        ]

    found, reports, failed, rows = find_runs(run), [], list[str](), []
    several = not isinstance(run, str | os.PathLike) or found[0].path != Path(run).expanduser()
    for path, name, _ in found:
        try:
            scored = one(path)
        except PixelpgError as error:  # the others' scores are still worth having
            if len(failed) + 1 == len(found):
                raise
            log.warning(f"{path} is left out: {error}")
            failed.append(str(path))
            continue
        rows += [{"run": name} | _row(each) for each in sorted(scored, key=lambda x: x.step)]
        reports.append(_best_of(scored) if all_checkpoints else scored[0])
        for warning in reports[-1].get("warnings", ()):
            log.warning(f"{path}: {warning}" if several else warning)
    if count == 1 and dataset is None:
        log.warning(f"one episode gives no interval. Raise {flag('episodes')}.")
    if table:
        how = {"scores": "estimated from logs"} if dataset else {"scores": "held-out", "seed": seed}
        write_table(table, rows, how | {"greedy": greedy, "interval": "95%"} | versions())
    return Report(runs=reports, failed=failed) if several else reports[0]


def _game_settings(config: Settings) -> Layer:
    layer = (
        read_file(Path(config)) if isinstance(config, str | os.PathLike) else expand(config or {})
    )
    given = validate(layer).given()
    for path in (path for path in flatten(given) if path[0] not in ("env", "game")):
        raise InputError(
            f"{'.'.join(path)} can't change once a policy is trained. Only the game's settings "
            "can, such as env.kwargs.level=2."
        )
    return given.pop("env", {}) | given


def _changed(env: EnvSettings, changes: Layer) -> EnvSettings:
    return EnvSettings.model_validate(merge(chosen(env), changes))


def _row(report: Report) -> dict[str, Any]:
    """An estimate that the logs don't support leaves its cells empty."""
    mean, ci95 = supported(report)
    return (
        {"game": report.env, "step": report.step, "episodes": report.protocol["episodes"]}
        | dict(zip(("mean", "low", "high"), (mean, *(ci95 or (None, None))), strict=True))
        | {
            key: report[key]
            for key in ("median", "iqm", "truncated", "against", *RESULTS)
            if key in report
        }
        | report.get("perturbed", {})
        | {"game_id": "-".join(str(part) for part in report.protocol["game"].values())}
    )


def _score(
    saved: SavedPolicy, evaluator: Evaluator, count: int, seed: int, greedy: bool, perturb: bool
) -> Report:
    changes: dict[str, Change] = perturbations(seed) if perturb else {}
    env = evaluator.settings.model_copy(update={"max_steps": evaluator.cap})
    with (
        progress("Episodes", count * (1 + len(changes))) as advance,
        contextlib.closing(evaluator.open(count)) as envs,
    ):
        played, *perturbed = (
            evaluator.episodes(saved, envs, count, seed, greedy, advance, watch)
            for watch in (None, *map(changing, changes.values()))
        )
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
        env=str(env.id.for_sharing()),
        step=saved.step,
        protocol={"episodes": count, "seed": seed, "max_steps": evaluator.max_steps}
        | _record(env, identify(env)),
    )
    if perturb:
        means = (fmean(episode.score for episode in each) for each in perturbed)
        report["perturbed"] = dict(zip(changes, means, strict=True))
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
    if evaluator.opponent:
        report.update(
            _tally(results(played), list(saved.specs.agents)), against=evaluator.opponent.name
        )
    elif saved.specs.multi_agent:
        report["teams"] = {}
        for team in saved.specs.teams:
            scores = np.array([episode.team_scores[team] for episode in played])
            report.teams[team] = {
                "mean": float(scores.mean()),
                "ci95": list(interval(scores, np.mean)),
            }
    return report


def _tally(played: np.ndarray, seats: list[str]) -> dict[str, Any]:
    def counts(some: np.ndarray) -> dict[str, int]:
        return {name: int((some == result).sum()) for name, result in RESULTS.items()}

    total = counts(played)
    intervals = {name: share_interval(count, len(played)) for name, count in total.items()}
    by_seat = {seat: counts(played[index :: len(seats)]) for index, seat in enumerate(seats)}
    return total | {"shares_ci95": intervals, "seats": by_seat}


def _record(env: EnvSettings, game: Game) -> dict[str, Any]:
    shown = json.dumps(chosen(env.for_sharing()))
    return {"env": json.loads(shown), "game": game._asdict(), "versions": versions()}


def _estimate(
    run: Path,
    saved: SavedPolicy,
    policies: Iterator[tuple[str, SavedPolicy]],
    changes: Layer,
    dataset: PathLike,
    most: int | None,
    greedy: bool,
    ranked: bool,
) -> list[Report]:
    env, game = _changed(saved.env, changes), Provenance.of(RunFolder.around(run)).game
    if changes or not game.code:
        game = declared(env)._replace(code=None if "wrappers" in changes else game.code)
    with contextlib.closing(Logs(dataset, saved.specs, env, game, most)) as logs:
        estimator, name = Estimator(logs, greedy), str(env.id.for_sharing())
        facts = {"env": name, "protocol": {"episodes": len(logs.lengths)} | _record(env, game)}
        reports = [
            Report(estimator.report(each.policies[SOLO]), path=path, step=each.step, **facts)
            for path, each in policies
        ]
    weighed = all(each.recommended == "weighted_pdis" for each in reports)
    for each in reports if ranked else ():  # all by one estimator, or it would decide their ranks
        found = each.estimates["weighted_pdis" if weighed else "fqe"]
        each.update(mean=found["value"], ci95=found["ci95"])
    return reports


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


def _best_of(reports: list[Report]) -> Report:
    best = max(reports, key=lambda report: (report.mean, report.step))
    checkpoints = [
        {key: each[key] for key in _OF_A_CHECKPOINT if key in each} | {"best": each is best}
        for each in sorted(reports, key=lambda report: report.step)
    ]
    return Report(best, checkpoints=checkpoints)
