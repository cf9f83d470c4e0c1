"""Tell the rewards that say something about the game from the mere costs of acting."""

import numpy as np

from pixelpg.specs import Actions

OUTLIERS = 0.05  # of the steps, which the second fit leaves out
ENDING_STEPS = 100  # an ending is worth so many steps' pay, about the discount's horizon


def informative_rewards(
    reward: np.ndarray, terminated: np.ndarray, action: np.ndarray, actions: Actions
) -> np.ndarray:
    """For each step, the size of its reward if that is more than a cost of its flat action, or 0.

    Where every step pays or costs something, an ending counts too, since it stops that.
    """
    if not len(reward):
        return reward
    count = len(actions.choices)
    chosen = [action[:, [i]] == np.arange(options) for i, options in enumerate(actions.choices)]
    reals = action[:, count:].clip(-1, 1).astype(float)
    features = np.hstack([np.ones((len(reward), 1)), *chosen, reals, abs(reals), reals**2])
    usual = np.ones(len(reward), bool)
    for _ in range(2):
        weights = np.linalg.lstsq(features[usual], reward[usual])[0]
        error = abs(reward - features @ weights)
        usual = error <= np.quantile(error, 1 - OUTLIERS)
    rounding = 1e-4 * abs(reward).max()
    error *= error > max(reward[usual].std(), rounding)
    if np.ptp(reward[usual]) > rounding:  # pay for some actions is no cost
        error = np.maximum(error, reward)
    ending = terminated * ENDING_STEPS * abs(np.median(reward))
    return np.maximum(error, ending)
