"""Learning inside a loop that the user owns: a real game, a robot, a folder of screenshots."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from pixelpg.backend.device import pick_device
from pixelpg.backend.runtime import Runtime
from pixelpg.backend.streams import Streams
from pixelpg.backend.trees import leaves, tree_map
from pixelpg.config.reading import merge
from pixelpg.config.resolving import Settings, user_layer, validate
from pixelpg.envs.adapters import Outcome, checked_flag, checked_reward
from pixelpg.envs.factory import EnvFactory
from pixelpg.envs.probe import EnvInfo
from pixelpg.envs.rows import RowBuilder
from pixelpg.errors import InputError, log
from pixelpg.learning.batches import Rollout
from pixelpg.nets.actor import Actor
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import SOLO
from pixelpg.storage.files import write_atomically
from pixelpg.storage.policies import SavedPolicy
from pixelpg.storage.runs import METRICS, POLICY, PathLike, RunFolder
from pixelpg.training.build import new_policies
from pixelpg.training.episode_stats import EpisodeStats
from pixelpg.training.plan import plan_for
from pixelpg.training.team_learner import TeamLearner
from pixelpg.types import Episode, TimeStep

OPEN_ENDED_PROGRESS = 0.8  # with no `steps` given, schedules stop here, so learning never does


class OnlineAgent:
    """Call `act`, `observe` and `learn` in turn. It uses the learners and defaults of `train`,
    and gathers from one environment what `train` would from `env.count` of them."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        algo: str | None = None,
        seed: int | None = None,
        config: Settings = None,
    ) -> None:
        user = merge({"env": {"id": ""}}, user_layer(None, config, {"algo": algo, "seed": seed}))
        env_info = EnvInfo({SOLO: (observation_space, action_space)})
        plan = plan_for(user, EnvFactory(validate(user).env, given=_no_environment), env_info)
        for note in plan.notes:
            log.warning(note)
        self._config, self._layout = plan.config, plan.layout
        self._most_progress = 1.0 if "steps" in user else OPEN_ENDED_PROGRESS
        self._runtime = Runtime(pick_device(plan.config.device), Streams(plan.config.seed))
        policy = new_policies(plan.config, plan.layout)[SOLO].to(self._runtime.device)
        self._trainee = TeamLearner(SOLO, policy, plan.config, self._runtime, envs=1)
        self._actor = Actor(policy, columns=1)
        self._builder = RowBuilder(plan.layout, max_steps=plan.config.env.max_steps)
        self._stats = EpisodeStats(multi_agent=False)
        self._rows: list[Rollout] = []  # each is [1, 1]
        self._episodes: list[Episode] = []
        self._steps = 0  # since the last update
        self._awaiting_outcome = self._masked = False
        self._reward, self._last_observation = 0.0, None
        self._log: list[dict[str, Any]] = []
        self._own_folders: set[Path] = set()
        self._started = time.monotonic()

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Choose an action for an observation as the environment gave it."""
        if self._awaiting_outcome:
            raise InputError("act was called twice in a row. Call observe after each act.")
        inputs = Outcome({SOLO: observation}, {SOLO: mask}, {})
        if self._builder.acting:
            self._take(self._builder.record(inputs._replace(rewards={SOLO: self._reward})))
        if not self._builder.acting:
            self._take(self._builder.begin(inputs))
        in_observation = isinstance(observation, Mapping) and MASK_KEY in observation
        self._masked |= mask is not None or in_observation
        self._awaiting_outcome, self._last_observation = True, observation
        return self._builder.actions({SOLO: self._decision})[SOLO]

    def observe(
        self,
        reward: float,
        terminated: bool,
        truncated: bool = False,
        final_observation: Any = None,
    ) -> None:
        """Report what the last action brought. When a time limit cuts an episode, its return goes
        on from the value of `final_observation`, or else of the last observation acted on."""
        if not self._awaiting_outcome:
            raise InputError("observe was called with no action to report on. Call act first.")
        self._reward = checked_reward(reward)
        ends = checked_flag(terminated, "terminated"), checked_flag(truncated, "truncated")
        if any(ends):
            last = self._last_observation if final_observation is None else final_observation
            results = ({SOLO: value} for value in (self._reward, *ends))
            self._take(self._builder.record(Outcome({SOLO: last}, {}, {}, *results)))
        self._awaiting_outcome = False
        self._steps += 1

    def learn(self) -> dict[str, Any] | None:
        """Update if enough experience has gathered, and return the metrics; else return None."""
        cut = self._cut_episodes() if self._config.algo == "reinforce" else self._cut_steps()
        if cut is None:
            return None
        index, live, used = cut
        columns = zip(*map(leaves, self._rows), strict=True)
        at = self._runtime.upload(index)
        joined = iter([torch.cat(column)[:, 0][at] for column in columns])
        rollout = tree_map(lambda _: next(joined), self._rows[0])
        rollout = rollout._replace(live=rollout.live & self._runtime.upload(live))
        progress = min(self._stats.step / self._config.steps, self._most_progress)
        metrics = self._trainee.learn(rollout, progress)
        line = self._stats.add(self._steps, self._episodes, {SOLO: metrics})
        self._trainee.publish(self._stats.step - self._steps, self._stats.step)
        line["seconds"] = round(time.monotonic() - self._started, 3)
        self._rows, self._episodes, self._steps = self._rows[used:], [], 0
        self._runtime.streams.begin(self._stats.updates)
        self._log.append(line)
        return dict(line)

    def save(self, run: PathLike) -> None:
        """Write a run folder that `load`, `predict`, `export` and `plot` read."""
        folder = RunFolder(run)
        if folder.path.resolve() not in self._own_folders:
            folder.check_unused()
        team = self._layout.teams[SOLO].model_copy(update={"masked": self._masked})
        layout = self._layout.model_copy(update={"teams": {SOLO: team}})
        policies = {SOLO: self._trainee.published}
        saved = SavedPolicy(layout, self._config.env, policies, self._stats.step)
        with folder.locked():
            self._own_folders.add(folder.path.resolve())
            saved.save(folder.inside(POLICY))
            folder.write_config(self._config)
            lines = "".join(json.dumps(line) + "\n" for line in self._log)
            write_atomically(folder.inside(METRICS), lines.encode())

    def _take(self, timestep: TimeStep) -> None:
        rows = timestep.teams[SOLO]
        self._episodes += timestep.episodes
        if timestep.steps:
            self._rows[-1].reward.fill_(float(rows.reward[0]))
            self._rows[-1].terminated.fill_(bool(rows.terminated[0]))
        if rows.live[0] or self._builder.cut_short:
            actor = self._actor
            noise = actor.policy.draw_noise(self._runtime.streams["acting"], 1)
            self._decision = actor.decide(rows, noise)
            live = torch.full_like(actor.inputs.first, bool(rows.live[0]))
            outcome = torch.zeros_like(actor.acted.value), torch.zeros_like(live)
            self._rows.append(Rollout(actor.inputs, actor.acted, live, *outcome))

    def _cut_steps(self) -> tuple[np.ndarray, np.ndarray, int] | None:
        """Fold the rows into columns: their indices, which are live, and how many are used up.
        The last row only lends its value, and starts the next rollout."""
        steps, used = self._config.learn.rollout_steps, len(self._rows) - 1
        if used < steps * self._config.env.count:
            return None
        if self._config.algo == "dqn":  # its replay needs one unbroken column
            steps = used
        index = np.arange(steps + 1)[:, None] + steps * np.arange(math.ceil(used / steps))
        return index.clip(max=used), index < used, used

    def _cut_episodes(self) -> tuple[np.ndarray, np.ndarray, int] | None:
        """The same, with a column for each finished episode."""
        if len(self._episodes) < self._config.env.count:
            return None
        lengths = np.array([episode.length for episode in self._episodes])
        ends = np.cumsum(lengths + [episode.truncated for episode in self._episodes])
        offsets = np.arange(lengths.max() + 1)[:, None]
        index = np.append(0, ends[:-1]) + np.minimum(offsets, lengths - 1)
        return index, offsets < lengths, int(ends[-1])


def _no_environment() -> None:
    raise InputError("an OnlineAgent has no environment of its own.")
