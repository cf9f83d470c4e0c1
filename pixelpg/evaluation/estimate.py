"""Estimate policies' scores from a dataset, and say when the dataset can't support that."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelpg.datasets.likelihood import ActionDistribution
from pixelpg.datasets.logs import Logs
from pixelpg.errors import InputError, flag
from pixelpg.maths import fitted_q, importance
from pixelpg.nets.policy import Policy
from pixelpg.progress import progress

MIN_EFFECTIVE_EPISODES = 20
MEAN_WEIGHT_RANGE = 0.67, 1.5
MAX_UNCOVERED = 0.01
MIN_FITTED_EPISODES, MIN_FEATURES, MIN_LIKENESS, MAX_SELDOM = 10, 8, 0.05, 0.1
TRACE_POWER = 0.3  # of an action's likeness, in place of a ratio of probabilities
# A fit's errors lean towards the logger's score, so its interval reaches as far again from that. It
# also has room for the features' errors, and for a logger that acted on more than the policy sees.
# These are in deviations of the logged scores, and were set with tools/benchmarks/estimates.py.
FIT_ERROR, HIDDEN_SKILL, LEAST_SHIFT = 0.5, 0.6, 0.3
LEAST_SKILL, MOST_IMITATION, WIDEST = 0.4, 0.4, 1.25
CHUNK = 128


class Judged(NamedTuple):
    """What a policy makes of each logged step."""

    sampling: np.ndarray  # the log-probability of the logged action
    likeliest: np.ndarray  # the same, when it plays greedily
    uncovered: np.ndarray  # its chance of an option that the logger is known never to take
    contrasts: np.ndarray
    likeness: np.ndarray


class Estimator:
    """The first policy that it is given lends its features to all, so give the best first."""

    def __init__(self, logs: Logs, greedy: bool) -> None:
        self._logs, self._greedy = logs, greedy
        self._continuous = logs.team.actions.dimensions > 0
        self._components: np.ndarray | None = None
        self._logger: np.ndarray | None = None  # its chance of each option, as fitted
        choices, options = logs.team.actions.mask_shape
        chosen, self._values = np.hsplit(logs.actions.flat(logs.steps.action), [choices])
        self._taken = chosen[..., None] == np.arange(options)
        if greedy and self._continuous:
            raise InputError(
                "no logged action matches a greedy continuous one, so it has no estimate. "
                f"Leave {flag('greedy')} out."
            )

    def report(self, policy: Policy) -> dict[str, Any]:
        """The fields of `eval --dataset --json`."""
        logs, judged = self._logs, self._judge(policy)
        likelihood, count = float(judged.sampling.mean()), len(logs.lengths)
        agreement = float(np.exp(judged.likeliest).mean())
        report: dict[str, Any] = {
            "estimates": {},
            "effective_sample_size": None,
            "mean_weight": None,
            "episodes": count,
            "logged_mean": float(logs.returns.mean()),
            "truncated": int(logs.truncated.sum()),
            "greedy": self._greedy,
            "action_agreement": None if self._continuous else agreement,
            "log_likelihood": likelihood if math.isfinite(likelihood) else None,
        }
        # The log of the policy's probability of each action over the logger's, or NaN.
        ratios = (judged.likeliest if self._greedy else judged.sampling) - logs.steps.logged
        if bare := np.isnan(logs.steps.logged[logs.starts]).sum():
            weighing = [f"{bare} of {count} episodes have no `probabilities`"]
        else:
            weighing = self._weigh(judged, ratios, report)
        fitting = self._fit(judged, ratios, report)
        report["recommended"], warnings = _recommend(logs.unlike, weighing, fitting)
        return report | {"warnings": warnings + logs.notices}

    def _judge(self, policy: Policy) -> Judged:
        logs, parts, features = self._logs, [], []
        with progress("Running the policy", math.ceil(len(logs) / CHUNK)) as advance:
            for rows, sampled, seen in _run_policy(policy, logs):
                action, best = logs.steps.action[rows], sampled.greedy()
                played = best if self._greedy else sampled
                parts.append(
                    Judged(
                        logs.actions.log_probability(action, sampled),
                        logs.actions.log_probability(action, best),
                        (np.exp(played.log_probs) * logs.steps.never[rows]).sum((1, 2)),
                        logs.actions.contrasts(action, played),
                        logs.actions.likeness(action, played),
                    )
                )
                features += [seen] if self._components is None else []
                advance()
        if self._components is None:
            self._components = fitted_q.principal_components(np.concatenate(features))
        return Judged(*map(np.concatenate, zip(*parts, strict=True)))

    def _weigh(self, judged: Judged, log_ratios: np.ndarray, report: dict[str, Any]) -> list[str]:
        """Add importance sampling's figures, and return the reasons to doubt them."""
        logs = self._logs
        found = importance.estimate(logs.by_episode(log_ratios), logs.by_episode(logs.steps.reward))
        report["estimates"] |= {
            "pdis": _entry(found.plain),
            "weighted_pdis": _entry(found.weighted),
        }
        report["effective_sample_size"] = size = found.effective_sample_size
        report["mean_weight"] = found.mean_weight
        doubts = []
        if size < MIN_EFFECTIVE_EPISODES:
            doubts.append(
                f"the effective sample size is {size:.1f} of {len(logs.lengths)} episodes, under "
                f"{MIN_EFFECTIVE_EPISODES}"
            )
        if not MEAN_WEIGHT_RANGE[0] <= found.mean_weight <= MEAN_WEIGHT_RANGE[1]:
            doubts.append(f"the weights average {found.mean_weight:.2g}, far from 1")
        if (uncovered := judged.uncovered.mean()) > MAX_UNCOVERED:
            doubts.append(f"the logger could never take {uncovered:.0%} of this policy's actions")
        return doubts

    def _fit(self, judged: Judged, log_ratios: np.ndarray, report: dict[str, Any]) -> list[str]:
        """Add fitted Q evaluation's estimate, and return the reasons to doubt it."""
        logs = self._logs
        assert self._components is not None
        # Retrace (Munos et al. 2016), where the logger's probabilities are known.
        unknown = np.isnan(logs.steps.logged)
        kept = np.where(unknown, judged.likeness**TRACE_POWER, np.exp(log_ratios.clip(max=0)))
        steps = fitted_q.Transitions(
            self._components, judged.contrasts, kept, logs.steps.reward, logs.lengths
        )
        with progress("Fitting", 2 * math.ceil(len(logs) / fitted_q.CHUNK)) as advance:
            found = fitted_q.fit(steps, advance)
        spread, shift = logs.returns.std(), found.value - logs.returns.mean()
        down = (FIT_ERROR + HIDDEN_SKILL * unknown.mean()) * spread + max(-shift, 0)
        up = FIT_ERROR * spread + max(shift, 0)
        low, high = (
            found.value - math.hypot(found.reach, down),
            found.value + math.hypot(found.reach, up),
        )
        report["estimates"]["fqe"] = _entry(importance.Estimate(found.value, (low, high)))
        doubts = []
        if len(logs.lengths) < MIN_FITTED_EPISODES:
            doubts.append(f"there are under {MIN_FITTED_EPISODES} episodes to fit Q to")
        if fitted_q.affordable_features(steps) < MIN_FEATURES:
            doubts.append("there are too few steps to fit Q for so many actions")
        if (seldom := self._seldom_logged(steps)) > MAX_SELDOM:
            doubts.append(
                f"{seldom:.0%} of this policy's actions are seldom or never logged in like states"
            )
        elif judged.likeness.mean() < MIN_LIKENESS:
            doubts.append("the logger almost never acts as this policy would")
        # A fit that can't see what actions do gives the logger's score for any policy at all.
        if abs(shift) <= max(found.reach, LEAST_SHIFT * spread) and found.skill < LEAST_SKILL:
            doubts.append(
                "the fit tells neither this policy from the logger, nor good play from bad"
            )
        elif unknown.any() and self._imitation(judged) > MOST_IMITATION:
            doubts.append(
                "this policy imitates the logger, and where they differ the logs don't show "
                "whether the logger acted by chance or knew better"
            )
        if not high - low <= WIDEST * np.ptp(logs.returns):
            doubts.append("the interval is wider than the range of the logged scores")
        return doubts

    def _imitation(self, judged: Judged) -> float:
        """The share of the variance of the logged actions that the policy predicts."""
        done = np.hstack([self._taken.reshape(len(self._taken), -1), self._values])
        missed = (judged.contrasts[:, : done.shape[1]] ** 2).mean(0).sum()
        return float(1 - missed / max(done.var(0).sum(), 1e-9))

    def _seldom_logged(self, steps: fitted_q.Transitions) -> float:
        taken, values, shares = self._taken, self._values, []
        discrete, moments = np.hsplit(steps.contrasts, [taken[0].size])
        if taken.size:
            if self._logger is None:
                self._logger = fitted_q.logger_chances(steps.components, taken)
            policy = taken - discrete.reshape(taken.shape)
            shares.append(fitted_q.seldom_chosen(self._logger, policy))
        if self._continuous:
            offsets = moments[:, : values.shape[1]]
            shares.append(fitted_q.seldom_reached(steps.components, values, offsets))
        return max(shares)


def _entry(found: importance.Estimate) -> dict[str, Any]:
    return {"value": found.value, "ci95": list(found.ci95)}


def _recommend(
    unlike: list[str], weighing: list[str], fitting: list[str]
) -> tuple[str | None, list[str]]:
    """The estimate to read and the warnings, from the doubts about the game and each method."""
    if unlike:
        return None, [
            f"these logs can't tell this policy's score: {'; '.join(unlike)}. Collect logs of the "
            "run's own game."
        ]
    if not weighing:
        return "weighted_pdis", []
    if not fitting:
        return "fqe", [f"read `fqe`, as importance sampling fails here: {'; '.join(weighing)}."]
    return None, [
        "these logs can't support an estimate, so they can't tell this policy's score: "
        f"{'; '.join(weighing + fitting)}. Collect episodes of this policy itself, or of weak and "
        "strong players together, with their `probabilities`."
    ]


def _run_policy(
    policy: Policy, logs: Logs
) -> Iterator[tuple[np.ndarray, ActionDistribution, np.ndarray]]:
    """Show it the logs in order, as one column. Each episode's first row clears the memory.

    Yields some rows, its distribution at each, and the features from which the heads work that out.
    """
    carry = torch.zeros(1, policy.carry_size)
    features: list[torch.Tensor] = []
    with contextlib.ExitStack() as hooks:
        for tower in filter(None, (policy.actor, policy.critic)):
            hooks.enter_context(
                tower.register_forward_hook(lambda _, __, out: features.append(out[0]))
            )
        for start in range(0, len(logs), CHUNK):
            rows = np.arange(start, min(start + CHUNK, len(logs)))
            features.clear()
            with torch.no_grad():
                inputs = logs.inputs(rows[:, None], 0)._replace(carry=carry[None])
                distribution, _, _, carry = policy(inputs)
            yield rows, ActionDistribution.of(distribution), torch.cat(features, -1)[:, 0].numpy()
