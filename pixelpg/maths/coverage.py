"""Whether logs show what a policy would do, in each kind of state and not just overall.

A logger that always does the same in the same state may use every action, and yet say nothing of
the others there. So a linear model of the logger is fitted, and compared with the policy.
"""

import numpy as np
from scipy import optimize, special

from pixelpg.maths.fitted_q import STEPS_FOR_EACH_WEIGHT

SELDOM = 0.1  # an action is logged under this share of the times that the policy would take it
PRIOR = 1e-2  # weak, so that a sharp rule stays sharp
ITERATIONS = 60


def logger_chances(components: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The logger's probability of each option, by softmax regression. `taken` is one-hot, and
    `[N, choices, options]`."""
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
