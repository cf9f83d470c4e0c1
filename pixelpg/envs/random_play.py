"""Play at random for a moment, through the same checks and preprocessing as training."""

import time
from dataclasses import dataclass, field

import numpy as np

from pixelpg.envs.runner import SEED_HALF
from pixelpg.preprocessing.observations import label
from pixelpg.specs import Actions, Input, Layout
from pixelpg.types import Decision, Envs, Episode, TimeStep

MOST_STEPS, MOST_SECONDS = 1000, 5.0
SHOWN_STEPS = (0, 1, 4, 16, 64)
MOST_REPLAYS, REPLAY_SECONDS = 10, 1.0  # one replay of a short episode may agree by chance

NamedInputs = dict[str, np.ndarray]  # the inputs of each team's first member, by name


@dataclass
class RandomPlay:
    steps: int = 0
    seconds: float = 0.0
    episodes: list[Episode] = field(default_factory=list)
    rewards: set[float] = field(default_factory=set)
    inputs_at: dict[int, NamedInputs] = field(default_factory=dict)  # by step
    changed: set[str] = field(default_factory=set)
    repeatable: bool = True

    def doubts(self) -> list[str]:
        """What is allowed, but is often a mistake."""
        found = [f"{name} never changed." for name in self.inputs_at[0] if name not in self.changed]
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


def play_randomly(envs: Envs, layout: Layout) -> RandomPlay:
    rng, played = np.random.default_rng(0), RandomPlay()
    timestep = envs.reset([SEED_HALF + index for index in range(envs.count)])
    first = played.inputs_at[0] = _named_inputs(timestep, layout)
    for step in range(1, MOST_STEPS + 1):
        before = timestep.teams
        decisions = {
            name: _random_decision(team.actions, before[name].mask, rng)
            for name, team in layout.teams.items()
        }
        start = time.perf_counter()
        timestep = envs.step(decisions)
        played.seconds += time.perf_counter() - start
        played.steps += timestep.steps
        played.episodes += timestep.episodes
        for name, rows in timestep.teams.items():
            played.rewards.update(rows.reward[before[name].live].tolist())
        inputs = _named_inputs(timestep, layout)
        played.changed |= {name for name in first if not np.array_equal(first[name], inputs[name])}
        if step in SHOWN_STEPS:
            played.inputs_at[step] = inputs
        if played.seconds > MOST_SECONDS:
            break
    played.repeatable = _replays(envs)
    return played


def input_name(layout: Layout, team: str, spec: Input) -> str:
    name = label(spec.path) if spec.kind in ("picture", "vector") else spec.kind
    return f"{team}: {name}" if layout.multi_agent else name


def _named_inputs(timestep: TimeStep, layout: Layout) -> NamedInputs:
    return {
        input_name(layout, name, spec): values[0]
        for name, team in layout.teams.items()
        for spec, values in zip(team.inputs, timestep.teams[name].obs, strict=True)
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
