"""Tell the rewards that say something about the game from the mere costs of acting."""

import numpy as np

from pixelpg.specs import Actions

OUTLIERS = 0.05  # of the steps, which the second fit leaves out
ENDING_STEPS = 100  # an ending is worth so many steps' pay, about the discount's horizon


def informative_rewards(
    reward: np.ndarray, ended: np.ndarray, still: np.ndarray, action: np.ndarray, actions: Actions
) -> np.ndarray:
    """For each step, the size of its reward if that is more than a cost of its flat action, or 0.
    The size of a penalty is negative.

    Where every step pays or costs something, an ending counts too, since it stops that. A charge
    for a step that left the observation `still`, as against a wall, is a cost.
    """
    sizes, counted = np.zeros(len(reward)), ~still | ended | (reward >= 0)
    if not counted.any():
        return sizes
    reward, ended, action = reward[counted], ended[counted], action[counted]
    count = len(actions.choices)
    chosen = [action[:, [i]] == np.arange(options) for i, options in enumerate(actions.choices)]
    reals = action[:, count:].clip(-1, 1).astype(float)
    features = np.hstack([np.ones((len(reward), 1)), *chosen, reals, abs(reals), reals**2])
    usual = np.ones(len(reward), bool)
    for _ in range(2):
        expected = features @ np.linalg.lstsq(features[usual], reward[usual])[0]
        error = abs(reward - expected)
        usual = error <= np.quantile(error, 1 - OUTLIERS)
    rounding, pay = 1e-4 * abs(reward).max(), np.median(reward)
    error *= error > max(reward[usual].std(), rounding)
    penalty = (error > 0) & (reward < expected.clip(max=0)) & (pay <= 0)
    # Beside frequent penalties, a step without one is above the fit, and yet it is no gain.
    error *= penalty | (abs(reward - pay) > rounding)
    if np.ptp(reward[usual]) > rounding:  # pay for some actions is no cost
        error = np.maximum(error, reward)
    sizes[counted] = np.where(penalty, -error, np.maximum(error, ended * ENDING_STEPS * abs(pay)))
    return sizes
