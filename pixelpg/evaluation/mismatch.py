"""Catch demonstrations whose pictures aren't the game's, by playing the policy cloned from them."""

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
PLAINLY = 100  # a squared difference, in standard errors


def find_mismatch(
    clone: SavedPolicy, evaluator: Evaluator, logs: Logs, logged: float, random: float | None
) -> tuple[str | None, float | None]:
    """What is wrong with the logs' pictures, if that can be told, and the clone's score if it is
    plainly nearer to that of `random` play than to the `logged` one."""
    count = int(np.clip(STEPS // logs.lengths.mean(), 3, SIDE_BY_SIDE))
    with contextlib.closing(evaluator.open(SIDE_BY_SIDE)) as envs:

        def play(count: int, steps: int, watch: Callable[[RawStep], None] | None) -> np.ndarray:
            evaluator.max_steps = evaluator.cap = steps
            played = evaluator.episodes(clone, envs, count, SEED, False, watch=watch)
            return np.array([episode.score for episode in played])

        seen: list[list[np.ndarray]] = []  # by turns, the frames of resets and of first steps
        play(SIDE_BY_SIDE, 1, lambda raw: seen.append(list(raw.frames[raw.present])))
        mistake = _by_first_frames(logs, [*chain(*seen[::2])], [*chain(*seen[1::2])])
        if mistake or not logs.rewarded or random is None or logged <= random:
            return mistake, None
        scores, halfway = play(count, logs.lengths.max(), None), (logged + random) / 2
        if scores.mean() + 2 * scores.std() / count**0.5 >= halfway:
            return None, None
        # Where the wrong pictures are ones that the game shows too, only the score can tell.
        cures = []
        for name, change in MISTAKES.items() if clone.specs.pictures else ():
            cured = play(count, logs.lengths.max(), changing(change))
            cures += [name] * bool(cured.mean() - 2 * cured.std() / count**0.5 > halfway)
        return ", or ".join(cures) or None, scores.mean()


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
