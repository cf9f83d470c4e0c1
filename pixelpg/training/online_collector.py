"""Gather the steps of a loop that the user owns, and fold them into rollouts."""

import math
from typing import Any

import numpy as np

from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import copy_into, tree_map
from pixelpg.envs.adapters import Outcome
from pixelpg.envs.rows import RowBuilder
from pixelpg.nets.policy import Policy
from pixelpg.specs import SOLO
from pixelpg.training.collector import Experience
from pixelpg.training.plan import Plan
from pixelpg.training.rollout_writer import RolloutWriter, blank_rollout
from pixelpg.types import Episode, State, TimeStep


class OnlineCollector:
    """The rows wait in one column, which doubles when it is full."""

    def __init__(self, plan: Plan, policies: dict[str, Policy], runtime: Runtime) -> None:
        self._plan, self._policy, self._runtime = plan, policies[SOLO], runtime
        self._builder = RowBuilder(plan.layout, max_steps=plan.config.env.max_steps)
        rollout = blank_rollout(self._policy, 8, 1, runtime.device)
        self._writer = RolloutWriter(self._policy, rollout, runtime)
        self._rows = self.steps = 0
        self._episodes: list[Episode] = []
        self._ended: TimeStep | None = None  # an episode's end, whose row the next start takes

    @property
    def ready(self) -> bool:
        config = self._plan.config
        if self._plan.learner.whole_episodes:
            return len(self._episodes) >= config.env.count
        return self._rows > config.learn.rollout_steps * config.env.count

    def act(self, outcome: Outcome) -> Any:
        if self._builder.acting:
            self.record(outcome)
        if not self._builder.acting:
            self._write(self._builder.begin(outcome, after=self._ended))
        return self._builder.actions({SOLO: self._decision})[SOLO]

    def record(self, outcome: Outcome) -> None:
        timestep = self._builder.record(outcome)
        self._episodes += timestep.episodes
        self._write(timestep)

    def collect(self) -> Experience:
        whole = self._plan.learner.whole_episodes
        index, live, used = self._fold_episodes() if whole else self._fold_steps()
        column, at = self._writer.rollout, self._runtime.upload(index)
        rollout = tree_map(lambda x: x[:, 0][at], column)
        rollout.live.logical_and_(self._runtime.upload(live))
        rest = tree_map(lambda x: x[used : self._rows + 1].clone(), column)
        copy_into(tree_map(lambda x: x[: len(rest.live)], column), rest)
        experience = Experience({SOLO: rollout}, self._episodes, self.steps)
        self._rows, self._episodes, self.steps = self._rows - used, [], 0
        return experience

    def state_dict(self) -> State:
        return {"envs": []}  # a real game can't be replayed

    def load_state_dict(self, state: State) -> bool:
        return False

    def close(self) -> None:
        pass

    def _write(self, timestep: TimeStep) -> None:
        writer, t, rows = self._writer, self._rows, timestep.teams[SOLO]
        if t + 2 >= len(writer.rollout.live):
            writer.rollout = blank_rollout(
                self._policy, 2 * t, 1, self._runtime.device, writer.rollout
            )
        writer.write(t, rows)
        self._ended = None if rows.live[0] or self._builder.cut_short else timestep
        if self._ended is None:
            noise = self._policy.draw_noise(self._runtime.streams["acting"], 1)
            self._decision = writer.act(t, self._runtime.upload(noise))
            self._rows += 1

    def _fold_steps(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The rows' indices as columns, which are live, and how many are used up.
        The last row only lends its value, and starts the next rollout."""
        used = self._rows - 1
        steps = (
            used if self._plan.learner.unbroken_columns else self._plan.config.learn.rollout_steps
        )
        index = np.arange(steps + 1)[:, None] + steps * np.arange(math.ceil(used / steps))
        return index.clip(max=used), index < used, used

    def _fold_episodes(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The same, with a column for each finished episode."""
        lengths = np.array([episode.length for episode in self._episodes])
        ends = np.cumsum(lengths + [episode.truncated for episode in self._episodes])
        offsets = np.arange(lengths.max() + 1)[:, None]
        index = np.append(0, ends[:-1]) + np.minimum(offsets, lengths - 1)
        return index, offsets < lengths, int(ends[-1])
