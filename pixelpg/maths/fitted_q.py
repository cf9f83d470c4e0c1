"""Fitted Q evaluation, with Q linear in fixed features, so that its fixed point is solved for.

Q(s, a) = V(s) + A(s, a), where A is linear in contrasts whose mean under the policy is zero. V is
then the policy's value, and the Bellman error r + V(s') - Q(s, a) has mean zero whatever the logger
did, so no probabilities of its actions are needed. This is LSTD-Q (Lagoudakis and Parr 2003).
Nothing is discounted, which makes V of a first step the score. The time and the points so far are
among the features, since games end by them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special, stats

VALUE_FEATURES, ADVANTAGE_FEATURES, MOST_ADVANTAGE_WEIGHTS = 256, 32, 1024
STEPS_FOR_EACH_WEIGHT = 30
KNOTS = 6
RIDGE = 1e-5  # more would act as a discount
FOLDS = 10
CHUNK = 2048
SELDOM = 0.1  # an action is logged under this share of the times that the policy would take it
PRIOR = 1e-2  # weak, so that a sharp rule stays sharp
ITERATIONS = 60


class Transitions(NamedTuple):
    """Episodes end to end, as one policy regards them."""

    components: np.ndarray  # [N, features], from `principal_components`
    contrasts: np.ndarray  # [N, K]: what was done, less what the policy does on average
    # [N]: how much of a trace outlasts each step. A trace carries later errors back to a step for
    # as long as the logger acts like the policy, and keeps an action's effect from being lost.
    kept: np.ndarray
    reward: np.ndarray
    lengths: np.ndarray


class Fit(NamedTuple):
    value: float
    reach: float  # of a 95% interval for the luck of the episodes alone
    skill: float  # the correlation of unseen episodes' scores with what it makes of their actions


def principal_components(features: np.ndarray) -> np.ndarray:
    """Uncorrelated and of unit variance, strongest first, and no more than the steps support."""
    centred = features - features.mean(0)
    variances, axes = linalg.eigh((centred.T @ centred).astype(float) / len(centred))
    strong = np.flatnonzero(variances > 1e-4 * variances.max(initial=0) + 1e-12)[::-1]
    kept = strong[: min(VALUE_FEATURES, len(centred) // STEPS_FOR_EACH_WEIGHT)]
    return centred @ (axes[:, kept] / np.sqrt(variances[kept])).astype(np.float32)


def affordable_features(steps: Transitions) -> int:
    """On how many features the effect of an action can depend, in a dataset of this size."""
    weights = min(MOST_ADVANTAGE_WEIGHTS, len(steps.reward) // STEPS_FOR_EACH_WEIGHT)
    return min(ADVANTAGE_FEATURES, weights // max(1, steps.contrasts.shape[1]))


def fit(steps: Transitions, advance: Callable[[], None]) -> Fit:
    """Fit once to all episodes, and once more without each fold of them, which is the jackknife.
    `advance` is called twice for each `CHUNK` steps."""
    problem, count = _Problem(steps), len(steps.lengths)
    folds, split = min(FOLDS, count), problem.value_width
    fold = np.arange(count) % folds
    moves, paid = np.zeros((folds, problem.width, problem.width)), np.zeros((folds, problem.width))
    for rows, differences, traces in problem.chunks(advance):
        own = fold[problem.episode[rows]]
        for each in np.unique(own):
            moves[each] += traces[own == each].T @ differences[own == each]
            paid[each] += steps.reward[rows[own == each]] @ traces[own == each]
    whole = moves.sum(0) + np.eye(problem.width) * RIDGE * len(steps.reward)
    first = problem.value_features(problem.starts)
    value = first.mean(0) @ np.linalg.solve(whole, paid.sum(0))[:split]
    weights = np.array(
        [np.linalg.solve(whole - moves[k], paid.sum(0) - paid[k]) for k in range(folds)]
    )
    values = [first[(fold != k) | (folds == 1)].mean(0) @ weights[k, :split] for k in range(folds)]
    reach = stats.t.ppf(0.975, max(folds - 1, 1)) * np.std(values) * (folds - 1) ** 0.5

    advantages = np.zeros(count)  # of each episode's actions, by the fit that didn't see it
    for rows, differences, _ in problem.chunks(advance):
        episode = problem.episode[rows]
        np.add.at(advantages, episode, (differences * weights[fold[episode]])[:, split:].sum(1))
    returns = np.add.reduceat(steps.reward, problem.starts)
    covariance = np.mean((advantages - advantages.mean()) * returns)
    return Fit(
        float(value), float(reach), covariance / (advantages.std() * returns.std() or np.inf)
    )


class _Problem:
    def __init__(self, steps: Transitions) -> None:
        self._steps, count = steps, len(steps.reward)
        self.starts = steps.lengths.cumsum() - steps.lengths
        self.episode = np.arange(len(steps.lengths)).repeat(steps.lengths)
        self._last = np.diff(self.episode, append=-1) != 0
        tallies = np.ones(count), steps.reward.clip(min=0), -steps.reward.clip(max=0)
        self._clocks = [self._share_so_far(each) for each in tallies]
        self._kept = np.where(np.roll(self._last, 1), 0, steps.kept)
        self._advantage_width = 1 + min(affordable_features(steps), steps.components.shape[1])
        self.value_width = self.value_features(self.starts[:1]).shape[1]
        self.width = self.value_width + steps.contrasts.shape[1] * self._advantage_width

    def value_features(self, rows: np.ndarray) -> np.ndarray:
        hats = [1 - abs(c[rows, None] * (KNOTS - 1) - np.arange(KNOTS)) for c in self._clocks]
        parts = np.ones((len(rows), 1)), self._steps.components[rows], np.hstack(hats).clip(min=0)
        return np.hstack(parts)

    def chunks(self, advance: Callable[[], None]) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows, their features of Q less the next step's of V, and their traces."""
        trace, count = np.zeros(self.width), len(self.episode)
        for start in range(0, count, CHUNK):
            rows = np.arange(start, min(start + CHUNK, count))
            values = self.value_features(rows)
            strongest = values[:, None, : self._advantage_width]
            advantages = (self._steps.contrasts[rows, :, None] * strongest).reshape(len(rows), -1)
            features = np.hstack([values, advantages])
            later = self.value_features((rows + 1) % count) * ~self._last[rows, None]
            traces = np.empty_like(features)
            for index, kept in enumerate(self._kept[rows]):
                trace = traces[index] = features[index] + kept * trace
            yield rows, np.hstack([values - later, advantages]), traces
            advance()

    def _share_so_far(self, amounts: np.ndarray) -> np.ndarray:
        before = amounts.cumsum() - amounts
        within = before - before[self.starts][self.episode]
        return within / (within.max() or 1)


def logger_chances(components: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The logger's probability of each option, by softmax regression on `[N, choices, options]`.

    A logger that always does the same in the same state may use every action, and yet say nothing
    of the others there. So coverage is judged against this model of it, state by state.
    """
    inputs = _inputs(components, taken[0].size)

    def log_chances(weights: np.ndarray) -> np.ndarray:
        scores = inputs @ weights.reshape(inputs.shape[1], -1).astype(inputs.dtype)
        return special.log_softmax(scores.reshape(taken.shape), -1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        found = log_chances(weights)
        slope = inputs.T @ (np.exp(found) - taken).reshape(len(taken), -1)
        value = PRIOR * weights @ weights / 2 - found[taken].sum(dtype=float)
        return value, slope.ravel() + PRIOR * weights

    start = np.zeros(inputs.shape[1] * taken[0].size)
    fit = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS}
    )
    return np.exp(log_chances(fit.x))


def seldom_chosen(logger: np.ndarray, policy: np.ndarray) -> float:
    """The share of the policy's choices that the logger seldom makes in the same states."""
    return float((policy * (logger < SELDOM * policy)).sum(-1).mean())


def seldom_reached(components: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> float:
    """The share of continuous dimensions in which the logger varies far less, in the same states,
    than it differs from the policy. `offsets` are its values less the policy's mean."""
    inputs = _inputs(components, 1)
    weights = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ values)[0]
    spread = (values - inputs @ weights).std(0)
    return float((spread < SELDOM * np.sqrt((offsets**2).mean(0))).mean())


def _inputs(components: np.ndarray, outputs: int) -> np.ndarray:
    affordable = len(components) // (STEPS_FOR_EACH_WEIGHT * outputs)
    return np.hstack([np.ones((len(components), 1), np.float32), components[:, :affordable]])
