"""Count steps and episodes, and write each update's line of the log."""

from collections import deque
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from pixelpg.config.settings import EnvSettings
from pixelpg.types import Episode, State

WINDOW = 20  # episodes in the training score
SHAPED = "shaped_score"


class EpisodeStats:
    def __init__(self, multi_agent: bool, env: EnvSettings = EnvSettings()) -> None:  # noqa: B008
        self._multi_agent = multi_agent
        # Like the score, these are in every line, so that a hook can count on them.
        self._expected = [SHAPED] * bool(env.wrappers) + [f"info/{key}" for key in env.info]
        self._numbers: dict[str, deque[float]] = {}
        self.step = self.updates = self.episodes = 0
        self.recent: deque[tuple[float, dict[str, float]]] = deque(maxlen=WINDOW)

    @property
    def score(self) -> float | None:
        return fmean(score for score, _ in self.recent) if self.recent else None

    def reached(self, goal: float | None) -> bool:
        return (
            goal is not None and len(self.recent) == WINDOW and (self.score or 0.0) >= goal - 1e-9
        )

    def add(
        self, steps: int, episodes: list[Episode], metrics: dict[str, dict[str, float]]
    ) -> dict[str, Any]:
        self.step += steps
        self.updates += 1
        self.episodes += len(episodes)
        self.recent.extend((episode.score, episode.team_scores) for episode in episodes)
        line = {"step": self.step, "seconds": 0.0, "score": self.score, "episodes": self.episodes}
        for name, value in (pair for episode in episodes for pair in _numbers(episode)):
            self._numbers.setdefault(name, deque(maxlen=WINDOW)).append(value)
        line |= dict.fromkeys(self._expected)
        line |= {name: fmean(values) for name, values in self._numbers.items()}
        if episodes:
            line["episode_return"] = fmean(episode.score for episode in episodes)
            line["episode_length"] = fmean(episode.length for episode in episodes)
        for team, values in metrics.items():
            prefix = f"{team}/" if self._multi_agent else ""
            if self._multi_agent:
                scores = [by_team[team] for _, by_team in self.recent]
                line[f"{team}/score"] = fmean(scores) if scores else None
            line |= {prefix + name: value for name, value in values.items()}
        return line

    def state_dict(self) -> State:
        state = {"counts": [self.step, self.updates, self.episodes], "recent": list(self.recent)}
        return state | {"numbers": [(name, list(each)) for name, each in self._numbers.items()]}

    def load_state_dict(self, state: State) -> None:
        self.step, self.updates, self.episodes = state["counts"]
        self.recent.extend(state["recent"])
        self._numbers = {name: deque(each, WINDOW) for name, each in state.get("numbers", ())}


def _numbers(episode: Episode) -> Iterator[tuple[str, float]]:
    if episode.shaped is not None:
        yield SHAPED, episode.shaped
    yield from ((f"info/{key}", value) for key, value in episode.info.items())
