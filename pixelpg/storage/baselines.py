"""What random play scored before a run began. It is kept in the run's folder."""

import json
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from pixelpg.storage.files import write_atomically
from pixelpg.storage.runs import RunFolder
from pixelpg.types import Episode

RANDOM_PLAY = "random_play.json"


class Baseline(NamedTuple):
    score: float
    deviation: float  # between episodes
    episodes: int


def baseline_of(episodes: Sequence[Episode]) -> Baseline | None:
    scores = [episode.score for episode in episodes]
    return Baseline(fmean(scores), pstdev(scores), len(scores)) if scores else None


def save_baseline(folder: RunFolder, baseline: Baseline) -> None:
    write_atomically(folder.inside(RANDOM_PLAY), json.dumps(baseline._asdict()).encode())


def read_baseline(folder: RunFolder) -> Baseline | None:
    """Older runs have none, nor has a game in which no random episode ended in time."""
    try:
        return TypeAdapter(Baseline).validate_json(folder.inside(RANDOM_PLAY).read_bytes())
    except (OSError, ValidationError):
        return None
