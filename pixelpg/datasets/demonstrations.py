"""Logs as something to imitate: which episodes count for how much, and batches of their steps."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch

from pixelpg.backend.trees import tree_map
from pixelpg.config.settings import LearnSettings
from pixelpg.datasets.displacement import Displacement
from pixelpg.datasets.logs import Logs
from pixelpg.errors import InputError
from pixelpg.learning.buffers import Batch
from pixelpg.maths.returns import discounted_returns
from pixelpg.nets.views import Locator

Upload = Callable[[np.ndarray], torch.Tensor]
HELD_OUT = 0.1
GOOD_ENOUGH, SHARPNESS = 0.85, 4  # of the way from the worst return to the best; a power
MISTAKE_WEIGHT = 0.01  # of the way to a place where the player was punished
MEMORY_STEPS = 32  # a window learns from so many rows, after as many that only fill the memory


def episode_weights(returns: np.ndarray, random_score: float = 0) -> np.ndarray:
    """1 for episodes near the best tenth, falling steeply to 0 for the worst.

    The worst lies at least as far below the best as random play is from it. So among good episodes
    alone, small differences of luck count for little.
    """
    best = np.sort(returns)[-math.ceil(len(returns) / 10) :].mean()
    reach = max(best - returns.min(), abs(best - random_score)) or 1
    return ((1 - (best - returns) / reach) / GOOD_ENOUGH).clip(0, 1) ** SHARPNESS


class Demonstrations:
    """Windows of steps. Without memory each is one step."""

    def __init__(
        self, logs: Logs, learn: LearnSettings, carry_size: int, random_score: float
    ) -> None:
        self.logs, self._carry_size = logs, carry_size
        self.displacement: Displacement | None = None
        self.episode_weights = episode_weights(logs.returns, random_score)
        self.action = logs.actions.flat(logs.steps.action)
        episode = np.arange(len(logs.lengths)).repeat(logs.lengths)
        chosen = self.action[:, : logs.actions.choices, None].astype(int)
        if not (legal := np.take_along_axis(logs.steps.mask, chosen, -1).all((1, 2))).all():
            at = episode[legal.argmin()]
            raise InputError(
                f"{logs.names[at]}: the action of step {legal.argmin() - logs.starts[at]} is one "
                "that its mask forbids. Log each mask with the action that was chosen under it."
            )
        self.reward = np.sign(logs.steps.reward) if learn.clip_rewards else logs.steps.reward
        pairs = zip(logs.by_episode(self.reward), logs.truncated, strict=True)
        self.returns = np.concatenate([_returns(*pair, learn.gamma) for pair in pairs])

        self._stride = min(MEMORY_STEPS, logs.lengths.max()) if carry_size else 1
        time = np.arange(len(logs)) - logs.starts[episode]
        self.first_rows = np.flatnonzero(time % self._stride == 0)
        self.episode = episode[self.first_rows]
        self.weights = self.episode_weights[self.episode]
        self.length = min(2 * self._stride, logs.lengths.max()) if carry_size else 1

    def displaced(self, locator: Locator | None) -> "Demonstrations | None":
        """The same steps with the player in other places, if its actions plainly steer it."""
        actions = self.logs.team.actions
        if not locator or self._carry_size or actions.dimensions or len(actions.choices) > 1:
            return None
        moved = copy.copy(self)
        moved.displacement = Displacement(self.logs, locator, self.action[:, 0].astype(int))
        # The way to a reward is worth learning, however badly its episode went on.
        outcomes = moved.displacement.outcomes
        moved.weights = np.select(
            [outcomes > 0, outcomes < 0], [1, MISTAKE_WEIGHT * self.weights], self.weights
        )
        return moved if moved.displacement.is_steered else None

    def held_out(self) -> np.ndarray:
        """Which windows to keep back: those of episodes spread evenly over the good ones. Of only
        a few, a whole one would be missed, so their ends are kept back."""
        good = np.flatnonzero(self.episode_weights > 0.5)
        if len(good) < 1 / HELD_OUT:
            owns, least = [np.flatnonzero(self.episode == x) for x in good], int(len(good) == 1)
            ends = np.concatenate([x[::-1][: max(least, round(HELD_OUT * len(x)))] for x in owns])
            if len(ends):
                return np.isin(np.arange(len(self.episode)), ends)
        parts = np.array_split(good, max(1, round(HELD_OUT * len(good))))
        return np.isin(self.episode, [part[len(part) // 2] for part in parts])

    def draw(self, rng: np.random.Generator, totals: np.ndarray, rows: int) -> np.ndarray:
        """Windows for about so many rows, by weights whose running sum is `totals`."""
        count = max(4, rows // self._stride)
        return totals.searchsorted(rng.random(count) * totals[-1], side="right")

    def batch(self, windows: np.ndarray, rng: np.random.Generator, upload: Upload) -> Batch:
        first, episode = self.first_rows[windows], self.episode[windows]
        start = self.logs.starts[episode]
        end = np.minimum(first + self._stride, start + self.logs.lengths[episode])
        rows = np.maximum(start, end - self.length) + np.arange(self.length)[:, None]
        live, rows = (first <= rows) & (rows < end), np.minimum(rows, end - 1)
        inputs, action = self.logs.inputs(rows, self._carry_size), self.action[rows]
        if self.displacement:
            action[0, :, 0] = self.displacement.apply(rng, rows[0], inputs.obs)
        arrays = live, action, (self.returns[rows].astype(np.float32),)
        batch = Batch(inputs, *tree_map(torch.as_tensor, arrays))
        return tree_map(lambda x: upload(x.numpy()), batch)


def _returns(rewards: np.ndarray, truncated: bool, gamma: float) -> np.ndarray:
    """An episode that a time limit cut is taken to go on as it went."""
    later = rewards.mean() / max(1 - gamma, 1 / len(rewards)) if truncated else 0
    return discounted_returns(np.append(rewards, later), gamma)[:-1]
