"""Environments stepped in this process, seeded episode by episode so that they can be replayed."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixelpg.envs.adapters import Outcome, adapt, close_quietly
from pixelpg.envs.layers import method_of
from pixelpg.envs.rows import RowBuilder, join, share_of
from pixelpg.errors import blame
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

    def builder(self, index: int) -> RowBuilder:
        return RowBuilder(self.layout, index, self.max_steps, self.life_loss, self.info)


class EnvRunner:
    """One environment, with the seed and decisions that lead to its present state."""

    def __init__(self, make: Callable[[], Any], rules: EpisodeRules, index: int) -> None:
        self.watch: Callable[[Outcome], None] = lambda _: None  # told at once: arrays get reused
        with blame(index, 0):
            self.game = adapt(make())
        self._builder = rules.builder(index)
        self._rules, self._index = rules, index
        self._steps = 0
        self._seed = 0
        self._history: list[Mapping[str, Decision]] = []
        self._latest = self._builder.idle()

    def reset(self, seed: int | None) -> TimeStep:
        with blame(self._index, self._steps):
            self._latest = self._builder.idle() if seed is None else self._begin(seed)
        return self._latest

    def step(self, decisions: Mapping[str, Decision]) -> TimeStep:
        builder, autoreset = self._builder, self._rules.autoreset
        self._steps += bool(builder.acting)
        with blame(self._index, self._steps):
            timestep = self._play(decisions) if builder.acting else builder.idle()
            if autoreset and not builder.acting and not builder.cut_short:
                timestep = self._begin(SEED_HALF + (self._seed + 1) % SEED_HALF, after=timestep)
        self._latest = timestep
        return timestep

    def snapshot(self) -> State | None:
        if len(self._history) > MAX_REPLAYED_STEPS:
            return None
        history = {
            name: [np.array(field) for field in zip(*(d[name] for d in self._history), strict=True)]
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
            try:
                self._latest = self._play(decisions)
            except Exception:  # the replay went another way, where this action is illegal
                return None
        self._steps = snapshot["steps"]
        return self._latest if self._crc() == snapshot["crc"] else None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function = method_of(self.game.env, method)
        with blame(self._index, self._steps):
            return function(*arguments, **keywords)

    def close(self) -> None:
        close_quietly(self.game.env)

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
    def __init__(self, make: Callable[[], Any], rules: EpisodeRules, count: int) -> None:
        self.count = count
        self.runners = [EnvRunner(make, rules, index) for index in range(count)]

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        return join([runner.reset(seed) for runner, seed in zip(self.runners, seeds, strict=True)])

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        shares = (share_of(decisions, index, self.count) for index in range(self.count))
        return join(
            [runner.step(share) for runner, share in zip(self.runners, shares, strict=True)]
        )

    def snapshot(self) -> list[State] | None:
        return all_or_none([runner.snapshot() for runner in self.runners])

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        pairs = zip(self.runners, snapshot, strict=True)
        timesteps = all_or_none([runner.restore(state) for runner, state in pairs])
        return join(timesteps) if timesteps else None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        return [runner.call(method, arguments, keywords) for runner in self.runners]

    def close(self) -> None:
        for runner in self.runners:
            runner.close()


def watched(env: Any, rules: EpisodeRules, watch: Callable[[Outcome], None]) -> SerialEnvs:
    """One environment whose raw observations stay in view, for recording and logging."""
    envs = SerialEnvs(lambda: env, rules, 1)
    envs.runners[0].watch = watch
    return envs


def all_or_none(values: Sequence[Any]) -> list[Any] | None:
    return None if any(value is None for value in values) else list(values)
