"""Estimate a policy's score from a dataset, and say when the dataset can't support that."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pixelpg.datasets.files import list_episodes
from pixelpg.datasets.likelihood import check_solo
from pixelpg.datasets.replay import Replayed, Replayer
from pixelpg.errors import InputError, log
from pixelpg.maths import importance
from pixelpg.specs import SOLO
from pixelpg.storage.outputs import progress
from pixelpg.storage.policies import SavedPolicy
from pixelpg.storage.runs import PathLike

MIN_EFFECTIVE_EPISODES = 20
MEAN_WEIGHT_RANGE = 0.67, 1.5
MAX_UNCOVERED = 0.01


def estimate_from_logs(
    saved: SavedPolicy, dataset: PathLike, greedy: bool, most: int | None = None
) -> dict[str, Any]:
    """The fields of `eval --dataset --json`, from the first `most` episodes."""
    check_solo(saved.layout)
    continuous = saved.layout.teams[SOLO].actions.dimensions > 0
    if greedy and continuous:
        raise InputError(
            "no logged action matches a greedy continuous one, so it has no estimate. "
            "Leave --greedy out."
        )
    paths = list_episodes(Path(dataset).expanduser())[:most]
    replayer, episodes = Replayer(saved, greedy), []
    with progress("Episodes", len(paths)) as advance:
        for path in paths:
            episodes.append(replayer.replay(path))
            advance()
    likelihood = float(np.concatenate([each.sampling for each in episodes]).mean())
    agreement = float(np.exp(np.concatenate([each.greedy for each in episodes])).mean())
    report: dict[str, Any] = {
        "estimates": {},
        "effective_sample_size": None,
        "mean_weight": None,
        "episodes": len(episodes),
        "logged_mean": float(np.mean([each.rewards.sum() for each in episodes])),
        "truncated": sum(each.truncated for each in episodes),
        "greedy": greedy,
        "action_agreement": None if continuous else agreement,
        "log_likelihood": likelihood if math.isfinite(likelihood) else None,
    }
    if bare := sum(each.logged is None for each in episodes):
        report["warnings"] = [
            f"{bare} of {len(episodes)} episodes have no `probabilities`. A score can't be "
            "estimated without knowing how likely the logger was to take each action, so there "
            "is only how well this policy agrees with the log."
        ]
    else:
        report |= _weigh(episodes, greedy)
    for warning in report["warnings"]:
        log.warning(warning)
    return report


def _weigh(episodes: list[Replayed], greedy: bool) -> dict[str, Any]:
    log_ratios = [(each.greedy if greedy else each.sampling) - each.logged for each in episodes]
    found = importance.estimate(log_ratios, [each.rewards for each in episodes])
    uncovered = float(np.concatenate([each.uncovered for each in episodes]).mean())
    doubts = []
    if found.effective_sample_size < MIN_EFFECTIVE_EPISODES:
        doubts.append(
            f"the effective sample size is {found.effective_sample_size:.1f} of {len(episodes)} "
            f"episodes, under {MIN_EFFECTIVE_EPISODES}"
        )
    if not MEAN_WEIGHT_RANGE[0] <= found.mean_weight <= MEAN_WEIGHT_RANGE[1]:
        doubts.append(f"the weights average {found.mean_weight:.2g}, far from 1")
    if uncovered > MAX_UNCOVERED:
        doubts.append(f"the logger could never take {uncovered:.0%} of this policy's actions")
    warning = (
        f"these logs can't support an estimate, so don't rely on it or its interval: "
        f"{'; '.join(doubts)}. Log more episodes, or log a policy more like this one."
    )
    return {
        "estimates": {
            name: {"value": each.value, "ci95": list(each.ci95)}
            for name, each in (("pdis", found.plain), ("weighted_pdis", found.weighted))
        },
        "effective_sample_size": found.effective_sample_size,
        "mean_weight": found.mean_weight,
        "warnings": [warning] if doubts else [],
    }
