"""Estimate a policy's score from a dataset, and say when the dataset can't support that."""

import contextlib
import math
from typing import Any

import numpy as np

from pixelpg.datasets.logs import Logs
from pixelpg.datasets.origin import check_solo
from pixelpg.datasets.replay import CHUNK, replay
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
    with contextlib.closing(Logs(dataset, saved.layout, saved.env, most)) as logs:
        sampling, likeliest, uncovered = np.zeros((3, len(logs)))
        with progress("Replaying", math.ceil(len(logs) / CHUNK)) as advance:
            for rows, distribution, *_ in replay(saved.policies[SOLO], logs, advance):
                action, best = logs.steps.action[rows], distribution.greedy()
                sampling[rows] = logs.actions.log_probability(action, distribution)
                likeliest[rows] = logs.actions.log_probability(action, best)
                chances = np.exp((best if greedy else distribution).log_probs)
                uncovered[rows] = (chances * logs.steps.never[rows]).sum((1, 2))
    likelihood, count = float(sampling.mean()), len(logs.lengths)
    report: dict[str, Any] = {
        "estimates": {},
        "effective_sample_size": None,
        "mean_weight": None,
        "episodes": count,
        "logged_mean": float(logs.returns.mean()),
        "truncated": int(logs.truncated.sum()),
        "greedy": greedy,
        "action_agreement": None if continuous else float(np.exp(likeliest).mean()),
        "log_likelihood": likelihood if math.isfinite(likelihood) else None,
    }
    if bare := np.isnan(logs.steps.logged[logs.starts]).sum():
        report["warnings"] = [
            f"{bare} of {count} episodes have no `probabilities`. A score can't be "
            "estimated without knowing how likely the logger was to take each action, so there "
            "is only how well this policy agrees with the log."
        ]
    else:
        report |= _weigh(logs, likeliest if greedy else sampling, float(uncovered.mean()))
    report["warnings"] += logs.notices
    for warning in report["warnings"]:
        log.warning(warning)
    return report


def _weigh(logs: Logs, log_probs: np.ndarray, uncovered: float) -> dict[str, Any]:
    episodes = logs.by_episode(logs.steps.reward)
    found = importance.estimate(logs.by_episode(log_probs - logs.steps.logged), episodes)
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
