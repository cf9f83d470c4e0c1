"""Judge a clone by playing, and catch demonstrations whose pictures aren't the game's."""

import contextlib
from collections.abc import Callable
from itertools import chain

import numpy as np

from pixelpg.datasets.logs import Logs
from pixelpg.evaluation.episodes import SIDE_BY_SIDE, Evaluator
from pixelpg.evaluation.pictures import Change, changing
from pixelpg.preprocessing.preprocessor import RawStep
from pixelpg.specs import Picture
from pixelpg.storage.policies import SavedPolicy

MISTAKES: dict[str, Change] = {
    "BGR in place of RGB": lambda x: x[..., ::-1],
    "upside down": lambda x: x[..., ::-1, :, :],
    "mirrored": lambda x: x[..., ::-1, :],
}
LATE = "one step late: each row should hold the picture on which its action was chosen"
STEPS = 4000  # about so many are played for each score
SEED = 2**41  # not `eval`'s default
LONGER = 5  # times the longest logged episode, at which a clone that is stuck is cut
SHORTFALL = 0.2
PLAINLY = 100  # a squared difference, in standard errors


def try_clone(
    clone: SavedPolicy, evaluator: Evaluator, logs: Logs, logged: float, random: float | None
) -> tuple[str | None, np.ndarray]:
    """What is wrong with the logs' pictures, if that can be told, and the clone's scores."""
    count = int(np.clip(STEPS // logs.lengths.mean(), 3, 2 * SIDE_BY_SIDE))
    # Logs that were cut show no more of the game than that.
    longest = logs.lengths.max() if logs.truncated.any() else LONGER * logs.lengths.max()
    longest = min(longest, evaluator.max_steps)
    with contextlib.closing(evaluator.open(SIDE_BY_SIDE)) as envs:

        def play(count: int, steps: int, watch: Callable[[RawStep], None] | None) -> np.ndarray:
            evaluator.max_steps = evaluator.cap = steps
            played = evaluator.episodes(clone, envs, count, SEED, False, watch=watch)
            return np.array([episode.score for episode in played])

        seen: list[list[np.ndarray]] = []  # by turns, the frames of resets and of first steps
        play(SIDE_BY_SIDE, 1, lambda raw: seen.append(list(raw.frames[raw.present])))
        if mistake := _by_first_frames(logs, [*chain(*seen[::2])], [*chain(*seen[1::2])]):
            return mistake, np.zeros(0)
        scores = play(count, longest, None)
        if not logs.rewarded or random is None or logged <= random:
            return None, scores
        # Where the wrong pictures are ones that the game shows too, only the score can tell.
        halfway, cures = (logged + random) / 2, []
        if clone.specs.pictures and scores.mean() + 2 * _error(scores) < halfway:
            for name, change in MISTAKES.items():
                cured = play(count, logs.lengths.max(), changing(change))
                cures += [name] * bool(cured.mean() - 2 * _error(cured) > halfway)
        return ", or ".join(cures) or None, scores


def falls_short(scores: np.ndarray, logged: float, random: float | None) -> bool:
    """Whether a clone lacks a good part of what the logs gain over random play."""
    gain = abs(logged - (random or 0))
    return bool(logged - scores.mean() > max(SHORTFALL * gain, _error(scores)))


def _error(scores: np.ndarray) -> float:
    return float(scores.std() / len(scores) ** 0.5)


def _by_first_frames(logs: Logs, first: list, second: list) -> str | None:
    """Whoever plays, episodes begin alike."""
    logged = logs.inputs(logs.starts[:64, None], 0).obs
    for index, spec in enumerate(logs.team.inputs):
        if isinstance(spec, Picture):
            theirs = logged[index][:, 0, ..., -spec.channels :].numpy()
            ours, later = (np.array([each[index] for each in x]) for x in (first, second))
            gaps = {name: _gap(change(ours), theirs) for name, change in MISTAKES.items()}
            gaps[LATE] = _gap(later, theirs) if len(later) > 1 else np.inf
            nearest = min(gaps, key=gaps.__getitem__)
            if _gap(ours, theirs) > max(PLAINLY, 10 * gaps[nearest]):
                return nearest
    return None


def _gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference between the two's mean rows or columns of pixels."""
    a, b = (np.hstack([x.mean(1), x.mean(2)]) for x in (ours, theirs))
    variance = np.concatenate([a - a.mean(0), b - b.mean(0)]).var(0) * (1 / len(a) + 1 / len(b))
    return float(((a.mean(0) - b.mean(0)) ** 2 / (variance + 0.1)).max())
