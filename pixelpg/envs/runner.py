"""Environments stepped in this process, seeded episode by episode so that they can be replayed."""

import contextlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pixelpg.envs.adapters import Outcome, adapt, close_quietly
from pixelpg.envs.layers import method_of
from pixelpg.envs.rows import RowBuilder, join, share_of
from pixelpg.errors import blame
from pixelpg.guests import Guest
from pixelpg.specs import Layout
from pixelpg.types import Decision, Envs, State, TimeStep

# Seeds fit 31 bits, as some simulators need. Evaluation has the lower half and training the upper.
SEED_HALF = 2**30
MAX_REPLAYED_STEPS = 100_000


@dataclass(frozen=True)
class EpisodeRules:
    """How a batch of environments runs its episodes."""

    layout: Layout
    autoreset: bool  # if not, an environment is idle from the end of its episode to the next reset
    max_steps: int = 0
    life_loss: bool = False
    info: tuple[str, ...] = ()
    guest: Guest = field(default_factory=Guest)

    def builder(self, index: int) -> RowBuilder:
        return RowBuilder(self.layout, index, self.max_steps, self.life_loss, self.info)


class EnvRunner:
    """One environment, with the seed and decisions that lead to its present state."""

    def __init__(self, env: Any, rules: EpisodeRules, index: int) -> None:
        self.watch: Callable[[Outcome], None] = lambda _: None  # told at once: arrays get reused
        with blame(index, 0):
            self.game = adapt(env)
        self._index, self._steps, self._seed = index, 0, 0
        self._history: list[Mapping[str, Decision]] = []
        self.follow(rules)

    def follow(self, rules: EpisodeRules) -> None:
        self._rules, self._builder = rules, rules.builder(self._index)
        self._latest = self._builder.idle()

    def reset(self, seed: int | None) -> TimeStep:
        with blame(self._index, self._steps), self._rules.guest.running():
            self._latest = self._builder.idle() if seed is None else self._begin(seed)
        return self._latest

    def step(self, decisions: Mapping[str, Decision]) -> TimeStep:
        builder, autoreset = self._builder, self._rules.autoreset
        self._steps += bool(builder.acting)
        with blame(self._index, self._steps), self._rules.guest.running():
            timestep = self._play(decisions) if builder.acting else builder.idle()
            if autoreset and not builder.acting and not builder.cut_short:
                timestep = self._begin(SEED_HALF + (self._seed + 1) % SEED_HALF, after=timestep)
        self._latest = timestep
        return timestep

    def snapshot(self) -> State | None:
        if len(self._history) > MAX_REPLAYED_STEPS:
            return None
        history = {
            name: [np.array(part) for part in zip(*(d[name] for d in self._history), strict=True)]
            for name in self._rules.layout.teams
        }
        return {"seed": self._seed, "steps": self._steps, "history": history, "crc": self._crc()}

    def restore(self, snapshot: State) -> TimeStep | None:
        """Replay the episode so far, and check that it leads to the same observation."""
        self.reset(snapshot["seed"])
        history = snapshot["history"]
        for step in zip(*(zip(*fields, strict=True) for fields in history.values()), strict=True):
            if not self._builder.acting:
                return None
            decisions = {
                name: Decision(*fields) for name, fields in zip(history, step, strict=True)
            }
            with blame(self._index, self._steps), self._rules.guest.running():
                try:
                    self._latest = self._play(decisions)
                except Exception:  # the replay went another way, where this action is illegal
                    return None
        self._steps = snapshot["steps"]
        return self._latest if self._crc() == snapshot["crc"] else None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function = method_of(self.game.env, method)
        with blame(self._index, self._steps), self._rules.guest.running():
            return function(*arguments, **keywords)

    def _begin(self, seed: int, after: TimeStep | None = None) -> TimeStep:
        self._seed, self._history = seed, []
        outcome = self.game.reset(seed)
        timestep = self._builder.begin(outcome, after)
        self.watch(outcome)
        return timestep

    def _play(self, decisions: Mapping[str, Decision]) -> TimeStep:
        if len(self._history) <= MAX_REPLAYED_STEPS:
            self._history.append(decisions)
        outcome = self.game.step(self._builder.actions(decisions))
        timestep = self._builder.record(outcome)
        self.watch(outcome)
        return timestep

    def _crc(self) -> int:
        crc = 0
        for rows in self._latest.teams.values():
            for array in (*rows.obs, rows.mask, rows.live):
                crc = zlib.crc32(array.tobytes(), crc)
        return crc


class SerialEnvs(Envs):
    """Each method runs the guest once around them all, since that has a cost."""

    def __init__(
        self, make: Callable[[], Any], rules: EpisodeRules, count: int, first: int = 0
    ) -> None:
        self.count, self._rules = count, rules
        self.runners: list[EnvRunner] = []
        with contextlib.ExitStack() as stack:
            for index in range(first, first + count):
                env = make()
                stack.callback(close_quietly, env, rules.guest)
                self.runners.append(EnvRunner(env, rules, index))
            self._closing = stack.pop_all()

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        return join(self._each(EnvRunner.reset, seeds))

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        shares = [share_of(decisions, index, self.count) for index in range(self.count)]
        return join(self._each(EnvRunner.step, shares))

    def snapshot(self) -> list[State] | None:
        return all_or_none([runner.snapshot() for runner in self.runners])

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        timesteps = all_or_none(self._each(EnvRunner.restore, snapshot))
        return join(timesteps) if timesteps else None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        return [runner.call(method, arguments, keywords) for runner in self.runners]

    def follow(self, rules: EpisodeRules) -> EpisodeRules:
        """Run episodes by other rules from the next reset on, and return those until now."""
        for runner in self.runners:
            runner.follow(rules)
        before, self._rules = self._rules, rules
        return before

    def close(self) -> None:
        self._closing.close()

    def _each(self, method: Callable[[EnvRunner, Any], Any], values: Sequence[Any]) -> list[Any]:
        with Guest(self._rules.guest.name).running():
            return [method(runner, v) for runner, v in zip(self.runners, values, strict=True)]


def watched(env: Any, rules: EpisodeRules, watch: Callable[[Outcome], None]) -> SerialEnvs:
    """One environment whose raw observations stay in view, for recording and logging."""
    envs = SerialEnvs(lambda: env, rules, 1)
    envs.runners[0].watch = watch
    return envs


def all_or_none(values: Sequence[Any]) -> list[Any] | None:
    return None if any(value is None for value in values) else list(values)
