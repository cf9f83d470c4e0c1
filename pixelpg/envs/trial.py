"""Play at random for a moment, through the same checks and preprocessing as training."""

import time
from dataclasses import dataclass, field

import numpy as np

from pixelpg.envs.observations import label
from pixelpg.envs.slots import SEED_HALF
from pixelpg.specs import Actions, Input, Layout
from pixelpg.types import Arrival, Decision, Envs, Episode

MOST_STEPS, MOST_SECONDS = 1000, 5.0
SHOWN_STEPS = (0, 1, 4, 16, 64)
MOST_REPLAYS, REPLAY_SECONDS = 10, 1.0  # one replay of a short episode may agree by chance

Glimpse = dict[str, np.ndarray]  # the inputs of each team's first member, by name


@dataclass
class Trial:
    steps: int = 0
    seconds: float = 0.0
    episodes: list[Episode] = field(default_factory=list)
    rewards: set[float] = field(default_factory=set)
    glimpses: dict[int, Glimpse] = field(default_factory=dict)  # by step
    changed: set[str] = field(default_factory=set)
    repeatable: bool = True

    def doubts(self) -> list[str]:
        """What is allowed, but is often a mistake."""
        found = [f"{name} never changed." for name in self.glimpses[0] if name not in self.changed]
        if len(self.rewards) == 1 and len({episode.length for episode in self.episodes}) < 2:
            found.append("every step paid the same, so random play gave nothing to learn from.")
        if not self.episodes:
            found.append("no episode ended. If none ever does, set env.max_steps to get a score.")
        if not self.repeatable:
            found.append(
                "the same seed and actions gave other observations, so runs won't repeat. Call "
                "super().reset(seed=seed), and draw from self.np_random."
            )
        return found


def try_out(envs: Envs, layout: Layout) -> Trial:
    rng, trial = np.random.default_rng(0), Trial()
    arrival = envs.reset([SEED_HALF + index for index in range(envs.count)])
    first = trial.glimpses[0] = _glimpse(arrival, layout)
    for step in range(1, MOST_STEPS + 1):
        before = arrival.teams
        decisions = {
            name: _random_decision(team.actions, before[name].mask, rng)
            for name, team in layout.teams.items()
        }
        start = time.perf_counter()
        arrival = envs.step(decisions)
        trial.seconds += time.perf_counter() - start
        trial.steps += arrival.steps
        trial.episodes += arrival.episodes
        for name, rows in arrival.teams.items():
            trial.rewards.update(rows.reward[before[name].live].tolist())
        glimpse = _glimpse(arrival, layout)
        trial.changed |= {name for name in first if not np.array_equal(first[name], glimpse[name])}
        if step in SHOWN_STEPS:
            trial.glimpses[step] = glimpse
        if trial.seconds > MOST_SECONDS:
            break
    trial.repeatable = _replays(envs)
    return trial


def input_name(layout: Layout, team: str, spec: Input) -> str:
    name = label(spec.path) if spec.kind in ("picture", "vector") else spec.kind
    return f"{team}: {name}" if layout.multi_agent else name


def _glimpse(arrival: Arrival, layout: Layout) -> Glimpse:
    return {
        input_name(layout, name, spec): values[0]
        for name, team in layout.teams.items()
        for spec, values in zip(team.inputs, arrival.teams[name].inputs, strict=True)
    }


def _random_decision(actions: Actions, mask: np.ndarray, rng: np.random.Generator) -> Decision:
    choices = np.where(mask, rng.random(mask.shape), -1).argmax(-1)
    reals = rng.uniform(-1, 1, (len(mask), actions.dimensions))
    flat = np.concatenate([choices, reals], axis=1, dtype=np.float32)
    return Decision(flat, mask / mask.sum(-1, keepdims=True))


def _replays(envs: Envs) -> bool:
    snapshot, deadline = envs.snapshot(), time.perf_counter() + REPLAY_SECONDS
    for _ in range(MOST_REPLAYS):
        if snapshot is None or time.perf_counter() > deadline:
            break
        if envs.restore(snapshot) is None:
            return False
    return True
