"""Show a logged player in other places, with the move that leads to where it really went.

Good play holds no mistakes to recover from, and its pictures give the last move away, so a plain
clone repeats that move and drifts. Moved pictures mend both, as they did for the first network
that steered a car (Pomerleau 1991).
"""

import numpy as np
import torch
from scipy import ndimage

from pixelpg.datasets.logs import Logs
from pixelpg.maths.rewards import informative_rewards
from pixelpg.nets.views import Locator
from pixelpg.specs import Picture

SPREAD = 0.1  # of the displacement, as a share of the picture's side
HORIZON = 20  # steps to the place that the player should make for, unless a reward comes first
AS_LOGGED = 0.1  # of the steps, which keep their place and their action
LEAST_EXPLAINED = 0.7  # of the variance of its moves, by the action alone
SAMPLED, VISIBLE = (
    256,
    8,
)  # frames that show the scenery; levels by which the player differs from it


class Displacement:
    """Places are in pixels from the middle of the first picture."""

    def __init__(self, logs: Logs, locator: Locator, action: np.ndarray) -> None:
        """`action` is each step's one choice."""
        self._logs, self._action = logs, action
        self._input = next(i for i, x in enumerate(logs.team.inputs) if isinstance(x, Picture))
        self._spec: Picture = logs.team.inputs[self._input]  # type: ignore[assignment]
        rows, options = np.arange(len(logs)), np.arange(logs.team.actions.choices[0])
        parts = np.array_split(rows, 1 + len(rows) // SAMPLED)
        device = locator.follows.device
        self._places = torch.cat([locator(self._stacks(x).to(device)) for x in parts]).cpu().numpy()
        self._time = rows - logs.starts.repeat(logs.lengths)
        last = (logs.starts + logs.lengths - 1).repeat(logs.lengths)

        moves = self._places[np.minimum(rows + 1, last)] - self._places
        self._shares = (action[:, None] == options).mean(0)
        self._moves = np.array([_usual(moves[action == option]) for option in options])
        # The player may start anew now and then, far away, which says nothing about its steering.
        reach = 2 * abs(self._moves).max()
        moves = moves.clip(-reach, reach)
        unexplained = (moves - self._moves[action]).var(0).sum()
        self.is_steered = bool(unexplained < (1 - LEAST_EXPLAINED) * moves.var(0).sum())

        reward, never = logs.steps.reward, np.zeros(len(rows), bool)
        telling = informative_rewards(reward, never, never, action[:, None], logs.team.actions) != 0
        stops = np.flatnonzero(telling | (rows == last))
        stop = stops[stops.searchsorted(rows)]
        self._targets = self._places[np.minimum(rows + HORIZON, np.minimum(stop + 1, last))]
        # The sign of the reward at the place that each step makes for, or 0 if there is none.
        self.outcomes = np.sign(reward * telling)[stop] * (stop < rows + HORIZON)
        self._find_sprite(np.linspace(0, len(rows) - 1, SAMPLED).astype(int))

    def apply(self, rng: np.random.Generator, rows: np.ndarray, obs: tuple) -> np.ndarray:
        """Move the player in these rows' inputs, `[1, B]`, in place. Returns the new actions."""
        spec, stacks, here = self._spec, obs[self._input][0].numpy(), self._places[rows]
        moved = rng.random(len(rows)) > AS_LOGGED
        there = here + rng.normal(size=here.shape) * moved[:, None] * spec.size * SPREAD
        there = there.clip(self._places.min(0), self._places.max(0))
        there = place = here + (there - here).round()
        for age in range(spec.stack):
            shown = np.flatnonzero(self._time[rows] >= age)  # blank frames stay blank
            frames = stacks[..., (spec.stack - 1 - age) * spec.channels :][..., : spec.channels]
            self._move(frames, shown, self._places[rows[shown] - age], place[shown])
            place = place - rng.choice(self._moves, len(rows))  # a last move that tells nothing

        gaps = abs((there - self._targets[rows])[:, None] + self._moves).sum(2)
        # Among actions that move alike, the logged one comes first, and then the commonest.
        logged = self._action[rows, None] == np.arange(len(self._moves))
        gaps -= 0.05 * abs(self._moves).max() * (logged + self._shares)
        best = np.where(self._logs.steps.mask[rows, 0], gaps, np.inf).argmin(1)
        return np.where(moved, best, self._action[rows])

    def _stacks(self, rows: np.ndarray) -> torch.Tensor:
        return self._logs.inputs(rows[None], 0).obs[self._input][0]

    def _find_sprite(self, rows: np.ndarray) -> None:
        """Its pixels are those that mostly differ from the scenery, once the player is centred."""
        frames = self._stacks(rows)[..., -self._spec.channels :].numpy()
        self._scenery = np.median(frames, axis=0).astype(frames.dtype)
        differs = abs(frames - self._scenery.astype(float)).max(3) > VISIBLE
        shifts = -self._places[rows].round().astype(int)
        centred = [np.roll(x, shift, (0, 1)) for x, shift in zip(differs, shifts, strict=True)]
        body = np.mean(centred, axis=0) > 0.4
        self._sprite = np.argwhere(ndimage.maximum_filter(body, 5))

    def _move(
        self, frames: np.ndarray, shown: np.ndarray, old: np.ndarray, new: np.ndarray
    ) -> None:
        def pixels(places: np.ndarray) -> tuple[np.ndarray, ...]:
            at = (self._sprite + places[:, None].astype(int)) % self._spec.size
            return shown[:, None], at[..., 0], at[..., 1]

        source, target = pixels(old.round()), pixels(old.round() + (new - old).round())
        sprite, scenery = frames[source], self._scenery[source[1:]]
        frames[source] = scenery
        is_player = abs(sprite - scenery.astype(float)).max(2, keepdims=True) > VISIBLE / 2
        frames[target] = np.where(is_player, sprite, frames[target])


def _usual(moves: np.ndarray) -> np.ndarray:
    """The median, since a wall stops some. An action that was never taken is taken to stay."""
    return np.median(moves, axis=0) if len(moves) else np.zeros(2)
