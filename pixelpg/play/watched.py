"""One environment whose raw observations and actions stay in view, for recording and logging."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from pixelpg.envs.faults import blame
from pixelpg.envs.games import Outcome, as_game, close_quietly
from pixelpg.envs.slots import Rules
from pixelpg.errors import InputError
from pixelpg.types import Arrival, Decision, State


class Watched:
    """`watch` gets each outcome at once, since an environment may reuse its arrays."""

    count = 1

    def __init__(self, env: Any, rules: Rules, watch: Callable[[Outcome], None]) -> None:
        self._game, self._scribe, self._watch = as_game(env), rules.scribe(0), watch
        self._steps = 0
        self.actions: dict[str, Any] = {}  # of the latest step, as the environment got them

    def reset(self, seeds: Sequence[int | None]) -> Arrival:
        with blame(0, self._steps):
            outcome = self._game.reset(seeds[0] or 0)
            arrival = self._scribe.begin(outcome)
            self._watch(outcome)
        return arrival

    def step(self, decisions: dict[str, Decision]) -> Arrival:
        self._steps += 1
        with blame(0, self._steps):
            outcome = self._game.step(self._scribe.actions(decisions))
            self.actions = self._scribe.actions(decisions)  # anew: `step` may have altered them
            arrival = self._scribe.record(outcome)
            self._watch(outcome)
        return arrival

    def snapshot(self) -> list[State] | None:
        return None

    def restore(self, snapshot: list[State]) -> Arrival | None:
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
