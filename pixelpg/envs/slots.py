"""Environments stepped in this process, seeded episode by episode so that they can be replayed."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixelpg.envs.faults import blame
from pixelpg.envs.games import as_game, close_quietly
from pixelpg.envs.scribe import Scribe, join, share_of
from pixelpg.specs import Layout
from pixelpg.types import Arrival, Decision, State

# Seeds fit 31 bits, as some simulators need. Evaluation has the lower half and training the upper.
SEED_HALF = 2**30
MAX_REPLAYED_STEPS = 100_000


@dataclass(frozen=True)
class Rules:
    """How a batch of environments runs its episodes."""

    layout: Layout
    autoreset: bool  # if not, an environment is idle from the end of its episode to the next reset
    max_steps: int = 0
    life_loss: bool = False

    def scribe(self, index: int) -> Scribe:
        return Scribe(self.layout, index, self.max_steps, self.life_loss)


class Slot:
    """One environment, with the seed and decisions that lead to its present state."""

    def __init__(self, make: Callable[[], Any], rules: Rules, index: int) -> None:
        with blame(index, 0):
            self.game = as_game(make())
        self._scribe = rules.scribe(index)
        self._rules, self._index = rules, index
        self._steps = 0
        self._seed = 0
        self._history: list[Mapping[str, Decision]] = []
        self._latest = self._scribe.idle()

    def reset(self, seed: int | None) -> Arrival:
        with blame(self._index, self._steps):
            self._latest = self._scribe.idle() if seed is None else self._begin(seed)
        return self._latest

    def step(self, decisions: Mapping[str, Decision]) -> Arrival:
        scribe, autoreset = self._scribe, self._rules.autoreset
        self._steps += bool(scribe.acting)
        with blame(self._index, self._steps):
            arrival = self._play(decisions) if scribe.acting else scribe.idle()
            if autoreset and not scribe.acting and not scribe.cut_short:
                arrival = self._begin(SEED_HALF + (self._seed + 1) % SEED_HALF, after=arrival)
        self._latest = arrival
        return arrival

    def snapshot(self) -> State | None:
        if len(self._history) > MAX_REPLAYED_STEPS:
            return None
        history = {
            name: [np.array(field) for field in zip(*(d[name] for d in self._history), strict=True)]
            for name in self._rules.layout.teams
        }
        return {"seed": self._seed, "steps": self._steps, "history": history, "crc": self._crc()}

    def restore(self, snapshot: State) -> Arrival | None:
        """Replay the episode so far, and check that it leads to the same observation."""
        self.reset(snapshot["seed"])
        history = snapshot["history"]
        for step in zip(*(zip(*fields, strict=True) for fields in history.values()), strict=True):
            if not self._scribe.acting:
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

    def close(self) -> None:
        close_quietly(self.game.env)

    def _begin(self, seed: int, after: Arrival | None = None) -> Arrival:
        self._seed, self._history = seed, []
        return self._scribe.begin(self.game.reset(seed), after)

    def _play(self, decisions: Mapping[str, Decision]) -> Arrival:
        if len(self._history) <= MAX_REPLAYED_STEPS:
            self._history.append(decisions)
        return self._scribe.record(self.game.step(self._scribe.actions(decisions)))

    def _crc(self) -> int:
        crc = 0
        for rows in self._latest.teams.values():
            for array in (*rows.inputs, rows.mask, rows.live):
                crc = zlib.crc32(array.tobytes(), crc)
        return crc


class SerialEnvs:
    def __init__(self, make: Callable[[], Any], rules: Rules, count: int) -> None:
        self.count = count
        self.slots = [Slot(make, rules, index) for index in range(count)]

    def reset(self, seeds: Sequence[int | None]) -> Arrival:
        return join([slot.reset(seed) for slot, seed in zip(self.slots, seeds, strict=True)])

    def step(self, decisions: dict[str, Decision]) -> Arrival:
        shares = (share_of(decisions, index, self.count) for index in range(self.count))
        return join([slot.step(share) for slot, share in zip(self.slots, shares, strict=True)])

    def snapshot(self) -> list[State] | None:
        return all_or_none([slot.snapshot() for slot in self.slots])

    def restore(self, snapshot: list[State]) -> Arrival | None:
        pairs = zip(self.slots, snapshot, strict=True)
        arrivals = all_or_none([slot.restore(state) for slot, state in pairs])
        return join(arrivals) if arrivals else None

    def close(self) -> None:
        for slot in self.slots:
            slot.close()


def all_or_none(values: Sequence[Any]) -> list[Any] | None:
    return None if any(value is None for value in values) else list(values)
