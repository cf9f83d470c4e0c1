"""Write the episodes of one environment as rows that keep the row contract."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixelpg.envs.adapters import Outcome
from pixelpg.envs.scoring import episode_numbers
from pixelpg.envs.values import checked_flag, checked_reward
from pixelpg.preprocessing.neighbours import reward_weights
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import Layout
from pixelpg.types import Decision, Episode, Rows, TimeStep


class RowBuilder:
    def __init__(
        self,
        layout: Layout,
        index: int = 0,
        max_steps: int = 0,
        life_loss: bool = False,
        info: Sequence[str] = (),
    ) -> None:
        self.preprocessor = Preprocessor(layout)
        self.acting: set[str] = set()  # empty between episodes
        self.cut_short = False  # whether the last rows are needed to bootstrap from
        self._layout, self._index = layout, index
        self._max_steps, self._life_loss = max_steps, life_loss
        self._weights = reward_weights(layout) if layout.share_rewards else None
        self._scores = dict.fromkeys(layout.agents, 0.0)
        self._shaped: float | None = None
        self._info_keys = info
        self._infos: dict[str, Any] = {}  # each agent's last
        self._lives: dict[str, Any] = {}
        self._length = 0

    def begin(self, outcome: Outcome, after: TimeStep | None = None) -> TimeStep:
        """The first rows of an episode. They replace those of `after` and keep its outcome."""
        self.preprocessor.reset()
        teams = self.preprocessor.see(outcome.observations, outcome.masks, outcome.observations)
        self.acting = set(outcome.observations)
        self._scores = dict.fromkeys(self._scores, 0.0)
        self._length, self._lives, self.cut_short = 0, {}, False
        self._shaped, self._infos = None, {}
        self._lost_lives(outcome.infos)
        if after is None:
            return TimeStep(teams, [], 0)
        for name, ended in after.teams.items():
            teams[name] = teams[name]._replace(reward=ended.reward, terminated=ended.terminated)
        return after._replace(teams=teams)

    def idle(self) -> TimeStep:
        """Rows of an environment that isn't playing."""
        self.acting, self.cut_short = set(), False
        return TimeStep(self.preprocessor.see({}, {}, ()), [], 0)

    def actions(self, decisions: Mapping[str, Decision]) -> dict[str, Any]:
        return self.preprocessor.decide(decisions, self.acting)

    def record(self, outcome: Outcome) -> TimeStep:
        """The rows that follow a step."""
        rewards = {agent: checked_reward(reward) for agent, reward in outcome.rewards.items()}
        terminated = _flagged(outcome.terminated, "terminated")
        done = terminated | _flagged(outcome.truncated, "truncated")
        acted, going_on = self.acting, set(outcome.observations) - done
        if self._length + 1 == self._max_steps:
            going_on = set()
        # Nothing reads the observation that follows termination, so it may be anything.
        kept = {a: seen for a, seen in outcome.observations.items() if a not in terminated}
        ends = terminated | self._lost_lives(outcome.infos)
        teams = self.preprocessor.see(kept, outcome.masks, going_on, self._share(rewards), ends)
        self.acting = going_on
        self._length += 1
        self._infos |= outcome.infos
        if outcome.earned is not None:
            self._shaped = (self._shaped or 0.0) + sum(rewards.values()) / len(self._scores)
        earned = rewards if outcome.earned is None else outcome.earned
        for agent in self._scores:
            self._scores[agent] += earned.get(agent, 0.0)
        self.cut_short = not going_on and bool(acted - terminated)
        return TimeStep(teams, [] if going_on else [self._episode()], 1)

    def _share(self, rewards: dict[str, float]) -> dict[str, float]:
        if self._weights is None:
            return rewards
        shared = self._weights @ [rewards.get(agent, 0.0) for agent in self._scores]
        return dict(zip(self._scores, shared, strict=True))

    def _lost_lives(self, infos: Mapping[str, Any]) -> set[str]:
        if not self._life_loss:
            return set()
        before = self._lives
        self._lives = {a: info["lives"] for a, info in infos.items() if info and "lives" in info}
        return {agent for agent, lives in self._lives.items() if lives < before.get(agent, lives)}

    def _episode(self) -> Episode:
        team_scores = {
            name: sum(self._scores[agent] for agent in team.agents) / len(team.agents)
            for name, team in self._layout.teams.items()
        }
        score = sum(self._scores.values()) / len(self._scores)
        info = episode_numbers(self._infos.values(), self._info_keys, warn=self._index == 0)
        return Episode(
            self._index, score, team_scores, self._length, self.cut_short, self._shaped, info
        )


def join(timesteps: list[TimeStep]) -> TimeStep:
    """Put the arrivals of several environments side by side."""
    teams = {}
    for name in timesteps[0].teams:
        inputs, *others = zip(*(timestep.teams[name] for timestep in timesteps), strict=True)
        joined = tuple(map(np.concatenate, zip(*inputs, strict=True)))
        teams[name] = Rows(joined, *map(np.concatenate, others))
    episodes = [episode for timestep in timesteps for episode in timestep.episodes]
    return TimeStep(teams, episodes, sum(timestep.steps for timestep in timesteps))


def share_of(
    decisions: Mapping[str, Decision], env: int, count: int, size: int = 1
) -> dict[str, Decision]:
    """The part of a batch of decisions for `size` environments, from `env` on."""
    shares = {}
    for name, (action, probabilities) in decisions.items():
        members = len(action) // count
        columns = slice(env * members, (env + size) * members)
        shares[name] = Decision(action[columns], probabilities[columns])
    return shares


def _flagged(flags: Mapping[str, Any], name: str) -> set[str]:
    return {agent for agent, flag in flags.items() if checked_flag(flag, name)}
