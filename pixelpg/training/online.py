"""Learning inside a loop that the user owns: a real game, a robot, a folder of screenshots."""

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from gymnasium import Space

from pixelpg.algorithms import find_learner
from pixelpg.backend.device import computing
from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import cores_for, make_runtime
from pixelpg.config.reading import merge
from pixelpg.config.resolving import Settings, user_layer, validate
from pixelpg.envs.adapters import Outcome, checked_flag, checked_reward
from pixelpg.envs.factory import EnvFactory, name_of
from pixelpg.envs.probe import EnvInfo
from pixelpg.errors import InputError, log
from pixelpg.from_python import from_python
from pixelpg.nets.policy import Policy
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import SOLO
from pixelpg.storage.files import write_atomically
from pixelpg.storage.own_runs import Ownership, claim_run, remember
from pixelpg.storage.policies import SavedPolicy
from pixelpg.storage.runs import METRICS, PathLike, RunFolder
from pixelpg.storage.trust import algo_for
from pixelpg.training.build import new_policies
from pixelpg.training.edits import undo_late_edits
from pixelpg.training.inheriting import with_loaded_settings
from pixelpg.training.naming import with_names
from pixelpg.training.online_collector import OnlineCollector
from pixelpg.training.plan import Plan, has_pictures, plan_for
from pixelpg.training.resuming import read_run
from pixelpg.training.run_writer import save_run
from pixelpg.training.trainer import Trainer

OPEN_ENDED_PROGRESS = 0.8  # with no `steps` given, schedules stop here, so learning never does


class OnlineAgent:
    """Call `act`, `observe` and `learn` in turn. It uses the learners and defaults of `train`,
    and gathers from one environment what `train` would from `env.count` of them."""

    @from_python
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        algo: str | type | None = None,
        seed: int | None = None,
        config: Settings = None,
    ) -> None:
        flags = {"algo": algo and name_of(algo), "seed": seed}
        user, given = with_names(user_layer(None, config, flags), algo)
        user = with_loaded_settings(merge({"env": {"id": ""}}, user))
        asked, env_info = validate(user), EnvInfo({SOLO: (observation_space, action_space)})
        factory = EnvFactory(asked.env, given=_no_environment)
        plan = plan_for(user, find_learner(asked.algo, algo), factory, env_info)
        for note in plan.notes:
            log.warning(note)
        self._start(plan, new_policies(plan), 1.0 if "steps" in user else OPEN_ENDED_PROGRESS)
        self._objects: dict[str, Any] | None = dict(given)  # None if the run is a stranger's

    @classmethod
    @from_python
    def resume(cls, run: PathLike, *, algo: str | type | None = None, trust: bool = False) -> Self:
        """Go on from `save`, with the optimiser and schedules as they were, in a new episode."""
        folder = RunFolder.existing(run)
        with contextlib.ExitStack() as stack:
            config, state = read_run(run, Ranks(), stack)
        if state is None:
            raise InputError(f"{folder.path} has no checkpoint. Make a new OnlineAgent.")
        own = Ownership(run)
        saved = SavedPolicy.from_state(state, trust, own)
        if saved.layout.multi_agent:
            raise InputError(f"{folder.path} has teams. Go on with pixelpg.resume instead.")
        algo = algo_for(config.algo, algo, trust, own)
        learner = find_learner(name_of(algo), algo)
        settings, notices = undo_late_edits(config, state)
        config = validate(settings)
        for notice in notices:
            log.warning(notice)
        plan = Plan(config, learner, EnvFactory(config.env), EnvInfo({}), saved.layout, [])
        agent = cls.__new__(cls)
        agent._start(plan, saved.policies, state["keeper"].get("most_progress", 1.0))
        agent._trainer.load_state_dict(state)
        agent._log = [line for line in folder.read_metrics() if line["step"] <= saved.step]
        agent._own_folders.add(folder.path.resolve())
        agent._objects = own.objects if own.trained_here else None
        agent._started -= state["keeper"]["seconds"]
        return agent

    def _start(self, plan: Plan, policies: dict[str, Policy], most_progress: float) -> None:
        runtime = make_runtime(plan.config, Ranks(), env_count=1)
        threads = cores_for(plan.config, runtime.ranks) if has_pictures(plan.layout) else 1
        self._place, self._most_progress = (runtime.device, threads), most_progress
        self._trainer = Trainer(plan, policies, runtime, OnlineCollector)
        self._collector: Any = self._trainer.collector
        self._awaiting_outcome, self._masked = False, plan.layout.teams[SOLO].masked
        self._reward, self._last_observation = 0.0, None
        self._log: list[dict[str, Any]] = []
        self._own_folders: set[Path] = set()
        self._started = time.monotonic()

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Choose an action for an observation as the environment gave it."""
        if self._awaiting_outcome:
            raise InputError("act was called twice in a row. Call observe after each act.")
        with computing(*self._place):
            outcome = Outcome({SOLO: observation}, {SOLO: mask}, {}, {SOLO: self._reward})
            action = self._collector.act(outcome)
        in_observation = isinstance(observation, Mapping) and MASK_KEY in observation
        self._masked |= mask is not None or in_observation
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
            results = ({SOLO: value} for value in (self._reward, *ends))
            with computing(*self._place):
                self._collector.record(Outcome({SOLO: last}, {}, {}, *results))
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

    @from_python
    def save(self, run: PathLike) -> None:
        """Write a run folder that `OnlineAgent.resume`, `load` and the commands read."""
        folder, plan = RunFolder(run), self._trainer.plan
        if folder.path.resolve() not in self._own_folders:
            folder.check_unused()
        self._trainer.note_masks([SOLO] * self._masked)
        lines = "".join(json.dumps(line) + "\n" for line in self._log).encode()
        kept = {"seconds": time.monotonic() - self._started, "log_size": len(lines), "best": None}
        state = self._trainer.state_dict()
        with folder.locked():
            self._own_folders.add(folder.path.resolve())
            folder.write_config(plan.config)
            write_atomically(folder.inside(METRICS), lines)
            save_run(folder, self._trainer, state, kept | {"most_progress": self._most_progress})
            if self._objects is not None:
                claim_run(folder, plan.config, self._trainer.encoders)
                remember(folder.path, self._objects)


def _no_environment() -> None:
    raise InputError("an OnlineAgent has no environment of its own.")
