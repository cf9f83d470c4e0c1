"""One environment whose raw observations and actions stay in view, for recording and logging."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from pixelpg.envs.adapters import Outcome, adapt, close_quietly
from pixelpg.envs.runner import EpisodeRules
from pixelpg.errors import InputError, blame
from pixelpg.types import Decision, State, TimeStep


class Watched:
    """`watch` gets each outcome at once, since an environment may reuse its arrays."""

    count = 1

    def __init__(self, env: Any, rules: EpisodeRules, watch: Callable[[Outcome], None]) -> None:
        self._game, self._builder, self._watch = adapt(env), rules.builder(0), watch
        self._steps = 0
        self.actions: dict[str, Any] = {}  # of the latest step, as the environment got them

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        with blame(0, self._steps):
            outcome = self._game.reset(seeds[0] or 0)
            timestep = self._builder.begin(outcome)
            self._watch(outcome)
        return timestep

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        self._steps += 1
        with blame(0, self._steps):
            outcome = self._game.step(self._builder.actions(decisions))
            self.actions = self._builder.actions(decisions)  # anew: `step` may have altered them
            timestep = self._builder.record(outcome)
            self._watch(outcome)
        return timestep

    def snapshot(self) -> list[State] | None:
        return None

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        return None

    def close(self) -> None:
        close_quietly(self._game.env)


def check_single(env: Any) -> Any:
    if isinstance(env, VectorEnv):
        close_quietly(env)
        raise InputError(
            "this needs one environment, not a vector of them. Name one with "
            "--env path/file.py:name, or in Python with env=..."
        )
    return env
