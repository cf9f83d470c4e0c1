"""Learning inside a loop that the user owns: a real game, a robot, a folder of screenshots."""

import contextlib
import json
import math
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import Space

from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import Runtime, computing
from pixelpg.backend.trees import copy_into, tree_map
from pixelpg.config.code_refs import CodeRef
from pixelpg.config.layers import merge, validate
from pixelpg.envs.batch import Episode, EpisodeTracker
from pixelpg.envs.trial import Trial
from pixelpg.errors import InputError, log
from pixelpg.learning.buffers import RolloutWriter, blank_rollout
from pixelpg.nets.policy import Policy
from pixelpg.planning.inherit import Settings, inherit, user_layer
from pixelpg.planning.networks import starting_policies
from pixelpg.planning.plan import Plan, Resumed, make_plan
from pixelpg.preprocessing.preprocessor import RawStep, StepReader, checked_flag, checked_reward
from pixelpg.preprocessing.teams import Agents, make_specs
from pixelpg.specs import SOLO, AgentSpecs, State
from pixelpg.storage.files import PathLike, write_atomically
from pixelpg.storage.runs import METRICS, RunFolder
from pixelpg.storage.trust import Trust, claim_run, code_in, remember
from pixelpg.training.checkpoints import read_run, save_run
from pixelpg.training.collector import Collected
from pixelpg.training.trainer import Trainer, make_runtime

OPEN_ENDED_PROGRESS = 0.8  # with no `steps` given, schedules stop here, so learning never does


class OnlineAgent:
    """Call `act`, `observe` and `learn` in turn. It uses the learners and defaults of `train`,
    and gathers from one environment what `train` would from `env.count` of them."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        algo: str | type | None = None,
        seed: int | None = None,
        config: Settings = None,
    ) -> None:
        user = merge({"env": {"id": ""}}, user_layer(None, config, {"algo": algo, "seed": seed}))
        user, starts = inherit(user)
        agents = Agents({SOLO: (observation_space, action_space)})
        plan = make_plan(user, starts, trial=Trial(agents, make_specs(agents, validate(user))[0]))
        self._start(plan, None, 1.0 if "steps" in user else OPEN_ENDED_PROGRESS)
        self._code: dict[str, CodeRef] | None = code_in(plan.config)  # None for a stranger's run

    @classmethod
    def resume(cls, run: PathLike, *, algo: str | type | None = None, trust: bool = False) -> Self:
        """Go on from `save`, with the optimiser and schedules as they were, in a new episode."""
        folder, runs_trust = RunFolder.existing(run), Trust(run, trust)
        with contextlib.ExitStack() as stack:
            config, checkpoint, _ = read_run(run, Ranks(), stack)
        if checkpoint is None:
            raise InputError(f"{folder.path} has no checkpoint. Make a new OnlineAgent.")
        specs = AgentSpecs.model_validate(checkpoint["layout"])
        if specs.multi_agent:
            raise InputError(f"{folder.path} has teams. Go on with pixelpg.resume instead.")
        changes = user_layer(None, None, {"algo": algo or runs_trust.algo(config.algo)})
        resumed = Resumed(runs_trust.policy(checkpoint), None)
        plan = make_plan(
            config.model_dump() | changes, trial=Trial(Agents({}), specs), resumed=resumed
        )
        agent = cls.__new__(cls)
        agent._start(plan, checkpoint, checkpoint["keeper"]["most_progress"])
        agent._trainer.load_state_dict(checkpoint)
        agent._log = [line for line in folder.read_metrics() if line["step"] <= checkpoint["step"]]
        agent._own_folders.add(folder.path.resolve())
        agent._code = runs_trust.code if runs_trust.trained_here else None
        agent._started -= checkpoint["keeper"]["seconds"]
        return agent

    def _start(self, plan: Plan, checkpoint: State | None, most_progress: float) -> None:
        for note in plan.notes:
            log.warning(note)
        runtime = make_runtime(plan, Ranks(), env_count=1)
        self._place, self._most_progress = (runtime.device, runtime.threads), most_progress
        self._trainer = Trainer(plan, starting_policies(plan, checkpoint), runtime, OnlineCollector)
        self._collector: OnlineCollector = self._trainer.collector
        self._reader = StepReader(plan.specs)
        self._awaiting_outcome = False
        self._reward, self._last_observation = 0.0, None
        self._log: list[dict[str, Any]] = []
        self._own_folders: set[Path] = set()
        self._started = time.monotonic()

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Choose an action for an observation as the environment gave it."""
        if self._awaiting_outcome:
            raise InputError("act was called twice in a row. Call observe after each act.")
        raw = self._reader.blank()
        self._reader.put(raw, 0, SOLO, observation, mask, reward=self._reward)
        with computing(*self._place):
            action = self._collector.act(raw)
        if raw.mask[0, 0] is not None and not self._trainer.specs.teams[SOLO].masked:
            self._trainer.note_masks([SOLO])
        self._awaiting_outcome, self._last_observation = True, observation
        return action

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
            raw = self._reader.blank()
            self._reader.put(raw, 0, SOLO, last, None, None, self._reward, *ends)
            with computing(*self._place):
                self._collector.record(raw)
        self._awaiting_outcome = False
        self._collector.steps += 1

    def learn(self) -> dict[str, Any] | None:
        """Update if enough experience has gathered, and return the metrics; else return None."""
        if not self._collector.ready:
            return None
        progress = self._trainer.stats.step / self._trainer.plan.config.steps
        with computing(*self._place):
            line = self._trainer.update(min(progress, self._most_progress))
        self._log.append(line | {"seconds": round(time.monotonic() - self._started, 3)})
        return dict(self._log[-1])

    def save(self, run: PathLike) -> None:
        """Write a run folder that `OnlineAgent.resume`, `load` and the commands read."""
        folder, plan = RunFolder(run), self._trainer.plan
        if folder.path.resolve() not in self._own_folders:
            folder.check_unused()
        lines = "".join(json.dumps(line) + "\n" for line in self._log).encode()
        kept = {"seconds": time.monotonic() - self._started, "log_size": len(lines), "best": None}
        state = self._trainer.state_dict()
        with folder.locked():
            self._own_folders.add(folder.path.resolve())
            folder.write_config(plan.config)
            write_atomically(folder.inside(METRICS), lines)
            save_run(folder, self._trainer, state, kept | {"most_progress": self._most_progress})
            if self._code is not None:
                claim_run(folder, plan.config, self._trainer.encoders)
                remember(folder.path, self._code)


class OnlineCollector:
    """Gathers the user's steps in one column, which doubles when it is full, and folds them into
    rollouts."""

    def __init__(self, plan: Plan, policies: dict[str, Policy], runtime: Runtime) -> None:
        self._plan, self._policy, self._runtime = plan, policies[SOLO], runtime
        self._tracker = EpisodeTracker(plan.specs, max_steps=plan.config.env.max_steps)
        rollout = blank_rollout(self._policy, 8, 1, runtime.device)
        self._writer = RolloutWriter(self._policy, rollout, runtime)
        self._rows = self.steps = 0
        self._episodes: list[Episode] = []
        self.seconds: dict[str, float] = {}

    @property
    def ready(self) -> bool:
        config = self._plan.config
        if self._plan.learner.whole_episodes:
            return len(self._episodes) >= config.env.count
        return self._rows > config.learn.rollout_steps * config.env.count

    def act(self, raw: RawStep) -> Any:
        tracker = self._tracker
        if tracker.live.any():
            self.record(raw)
        if not tracker.live.any():
            if tracker.cut_short.any():  # that row has taken the last outcome already
                tracker.record(tracker.preprocessor.reader.blank())
            tracker.begin(raw)
            self._write()
        return tracker.preprocessor.decode(tracker.live, {SOLO: self._action})[0][SOLO]

    def record(self, raw: RawStep) -> None:
        self._episodes += self._tracker.record(raw)
        self._write()

    def collect(self) -> Collected:
        whole = self._plan.learner.whole_episodes
        index, live, used = self._fold_episodes() if whole else self._fold_steps()
        column, at = self._writer.rollout, self._runtime.upload(index)
        rollout = tree_map(lambda x: x[:, 0][at], column)
        rollout.live.logical_and_(self._runtime.upload(live))
        rest = tree_map(lambda x: x[used : self._rows + 1].clone(), column)
        copy_into(tree_map(lambda x: x[: len(rest.live)], column), rest)
        collected = {SOLO: rollout}, self._episodes, self.steps
        self._rows, self._episodes, self.steps = self._rows - used, [], 0
        return collected

    def state_dict(self) -> State:
        return {"envs": [], "calls": []}  # a real game can't be replayed

    def load_state_dict(self, state: State) -> bool:
        return False

    def _write(self) -> None:
        writer, t, device = self._writer, self._rows, self._runtime.device
        if t + 2 >= len(writer.rollout.live):
            writer.move_to(blank_rollout(self._policy, 2 * t, 1, device, writer.rollout))
        writer.write(t, self._tracker.rows()[SOLO])
        # After termination the row stays open, for the next episode's first observation.
        if self._tracker.live.any() or self._tracker.cut_short.any():
            noise = self._policy.draw_noise(self._runtime.streams["acting"], 1)
            self._action, _ = writer.act(t, self._runtime.upload(noise))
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
        starts = np.append(0, ends[:-1])
        index = np.minimum(starts + offsets, ends - 1)  # a time limit's last row lends its value
        return index, offsets < lengths, int(ends[-1])
