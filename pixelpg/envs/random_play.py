"""Play at random for a moment, through the same checks and preprocessing as training."""

import time
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from pixelpg.envs.runner import SEED_HALF
from pixelpg.preprocessing.observations import label
from pixelpg.specs import Actions, Input, Layout
from pixelpg.types import Decision, Envs, Episode, Rows, TimeStep

MOST_STEPS, MOST_EPISODES, MOST_SECONDS = 1000, 100, 3.0
PATIENT_STEPS, PATIENT_SECONDS = 2000, 20.0  # while no episode has ended
SHOWN_STEPS = (0, 1, 4, 16, 64)
MOST_REPLAYS, REPLAY_SECONDS = 10, 1.0  # one replay of a short episode may agree by chance

NamedInputs = dict[str, np.ndarray]  # the inputs of each team's first member, by name


@dataclass
class RandomPlay:
    steps: int = 0
    seconds: float = 0.0
    episodes: list[Episode] = field(default_factory=list)
    rewards: Counter[float] = field(default_factory=Counter)
    inputs_at: dict[int, NamedInputs] = field(default_factory=dict)  # by step
    changed: set[str] = field(default_factory=set)
    moved: bool = False  # a picture changed within an episode
    lags: set[int] | None = None  # the shifts of its channels that explain every such change

    @property
    def score(self) -> float | None:
        return fmean(episode.score for episode in self.episodes) if self.episodes else None

    @property
    def longest(self) -> int:
        return max((episode.length for episode in self.episodes), default=self.steps)

    @property
    def stacked(self) -> bool:
        """Whether the environment's pictures hold several frames already."""
        return bool(self.lags)

    @property
    def telling_steps(self) -> int:
        """Steps with an unusual reward, and endings that stopped a steady one."""
        usual, count = max(self.rewards.items(), key=lambda pair: pair[1], default=(0.0, 0))
        endings = sum(not episode.truncated for episode in self.episodes) if usual else 0
        return self.rewards.total() - count + endings

    def doubts(self) -> list[str]:
        """What is allowed, but is often a mistake."""
        found = [f"{name} never changed." for name in self.inputs_at[0] if name not in self.changed]
        if len(self.rewards) == 1 and len({episode.length for episode in self.episodes}) < 2:
            found.append("every step paid the same, so random play gave nothing to learn from.")
        if not self.episodes:
            found.append("no episode ended. If none ever does, set env.max_steps to get a score.")
        return found

    def watch(self, before: Rows, after: Rows) -> None:
        """Take note of one team's step."""
        self.rewards.update(after.reward[before.live].tolist())
        if after.first[0] or after.terminated[0] or not before.live[0]:
            return
        for old, new in zip(before.obs, after.obs, strict=True):
            if new.ndim == 4 and not np.array_equal(old[0], new[0]):
                self.moved, channels = True, new.shape[-1]
                if self.lags is None:
                    frames = [lag for lag in range(1, channels) if channels % lag == 0]
                    self.lags = {*frames, *(-lag for lag in frames)}
                self.lags = {lag for lag in self.lags if _slid(old[0], new[0], lag)}


def play_randomly(envs: Envs, layout: Layout, patience: int, most: int | None = None) -> RandomPlay:
    """`patience` is the steps for which it is worth waiting for the first episode to end."""
    rng, played = np.random.default_rng(0), RandomPlay()
    timestep = envs.reset([SEED_HALF + index for index in range(envs.count)])
    first = played.inputs_at[0] = _named_inputs(timestep, layout)
    most = min(most or MOST_STEPS, MOST_STEPS)
    for step in range(1, max(most, patience) + 1):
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
            played.watch(before[name], rows)
        inputs = _named_inputs(timestep, layout)
        played.changed |= {name for name in first if not np.array_equal(first[name], inputs[name])}
        if step in SHOWN_STEPS:
            played.inputs_at[step] = inputs
        waiting = not played.episodes and step < patience and played.seconds < PATIENT_SECONDS
        enough = len(played.episodes) >= MOST_EPISODES or played.seconds > MOST_SECONDS
        if (enough or step >= most) and not waiting:
            break
    return played


def _slid(old: np.ndarray, new: np.ndarray, lag: int) -> bool:
    old, new = (old, new) if lag > 0 else (new, old)
    return np.array_equal(old[..., abs(lag) :], new[..., : -abs(lag)])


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


def replays(envs: Envs) -> bool:
    """Whether the same seed and actions give the same observations again."""
    snapshot, deadline = envs.snapshot(), time.perf_counter() + REPLAY_SECONDS
    for _ in range(MOST_REPLAYS):
        if snapshot is None or time.perf_counter() > deadline:
            break
        if envs.restore(snapshot) is None:
            return False
    return True
