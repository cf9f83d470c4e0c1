"""The records that pass between environments and policies.

The row contract. Data is time-major, `[T, B]`. If row `t` is `live` and not `terminated`, row
`t + 1` is its true successor. An episode cut by a time limit keeps its last observation as a row
that is not live: it has a value and no weight. `first` starts an episode and resets memory and
frame stack, so a lost Atari life is `terminated` with no `first` after it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from pixelpg.errors import InputError

State = dict[str, Any]  # nested dicts and lists of tensors, arrays and plain values


class Rows(NamedTuple):
    """One team's next row of each column, with the outcome of the row before it."""

    obs: tuple[np.ndarray, ...]
    mask: np.ndarray
    first: np.ndarray
    live: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


class Episode(NamedTuple):
    """A finished episode. Scores are raw returns, averaged over agents."""

    env: int
    score: float
    team_scores: dict[str, float]
    length: int
    truncated: bool
    shaped: float | None = None  # the return above the wrappers, where they change rewards
    info: Mapping[str, float] = {}  # the numbers that `env.info` names, and `is_success`


class TimeStep(NamedTuple):
    """What a reset or a step brings back."""

    teams: dict[str, Rows]
    episodes: list[Episode]
    steps: int


class Decision(NamedTuple):
    """One team's flat actions, and the probabilities of its discrete choices."""

    action: np.ndarray
    probabilities: np.ndarray


class Envs(Protocol):
    """A batch of environments that keeps the row contract."""

    count: int

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        """Start an episode in each environment; one with no seed stays idle."""

    def step(self, decisions: dict[str, Decision]) -> TimeStep: ...

    def snapshot(self) -> list[State] | None:
        """What `restore` needs, or None if these environments can't be restored."""
        return None

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        """Return to a snapshot and give its rows, or None if that didn't work."""
        return None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """Call a method of each environment, through its wrappers, and return the results."""
        raise InputError(f"these environments can't be reached to call {method!r}.")

    def close(self) -> None: ...
