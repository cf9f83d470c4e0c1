"""Random and human scores on the 57 standard Atari games.

The figures are those of google-deepmind/dqn_zoo, `dqn_zoo/atari_data.py`: whole games of up to
30 minutes, started with 1 to 30 no-op frames.
"""

import csv
from pathlib import Path
from typing import NamedTuple

from pixelpg.envs.factory import EnvFactory


class Reference(NamedTuple):
    random: float
    human: float

    def normalize(self, score: float) -> float:
        """0 is random play and 1 is human play."""
        return (score - self.random) / (self.human - self.random)


def reference_for(factory: EnvFactory) -> Reference | None:
    """None for anything but a standard Atari game in its default mode and difficulty."""
    arguments = factory.atari or {}
    if arguments.get("mode") or arguments.get("difficulty"):
        return None
    rows = csv.reader(Path(__file__).with_name("atari_scores.csv").read_text().splitlines())
    found = (Reference(*map(float, row[1:])) for row in rows if row[0] == arguments.get("game"))
    return next(found, None)
