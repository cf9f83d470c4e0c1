"""The training loop. Its caller logs, evaluates and saves between updates."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from pixelpg.backend.runtime import Runtime
from pixelpg.errors import log
from pixelpg.nets.policy import Policy
from pixelpg.storage.policies import SavedPolicy
from pixelpg.training.build import open_groups, settle_precision
from pixelpg.training.collector import Collector
from pixelpg.training.episode_stats import EpisodeStats
from pixelpg.training.plan import Plan
from pixelpg.training.team_learner import TeamLearner
from pixelpg.types import Episode, State


class Trainer:
    def __init__(
        self, plan: Plan, policies: dict[str, Policy], runtime: Runtime, cores: int
    ) -> None:
        self.plan, self.runtime = plan, runtime
        config = plan.config
        self.policies = {name: policy.to(runtime.device) for name, policy in policies.items()}
        self.team_learners = {
            name: TeamLearner(name, policy, config, runtime, config.env.count)
            for name, policy in self.policies.items()
        }
        self.stats = EpisodeStats(plan.layout.multi_agent)
        self.seconds = {"environment": 0.0, "acting": 0.0, "update": 0.0}
        self._cap_noticed = False
        with contextlib.ExitStack() as stack:
            groups = open_groups(plan, cores, runtime.device)
            for envs in groups:
                stack.callback(envs.close)
            steps = None if config.algo == "reinforce" else config.learn.rollout_steps
            self.collector = Collector(groups, self.policies, steps, runtime)
            stack.callback(self.collector.close)
            self.close = stack.pop_all().close

    @property
    def finished(self) -> bool:
        config = self.plan.config
        return self.stats.step >= config.steps or self.stats.reached(config.stop_at)

    def updates(self, asked_to_stop: Callable[[], bool] = bool) -> Iterator[dict[str, Any]]:
        """Yield a line of the log after each update. All workers stop at the same one."""
        config, ranks, stopping = self.plan.config, self.runtime.ranks, False
        settled = self.runtime.device.type != "cuda"
        while not (self.finished or stopping):
            self.runtime.streams.begin(self.stats.updates)
            if not settled:
                for name, rows in self.collector.first_rows().items():
                    settle_precision(self.policies[name], rows.inputs, config.gpu.precision)
                settled = True
            experience = self.collector.collect()
            start = time.perf_counter()
            ranks.meet()
            progress = self.stats.step / config.steps
            metrics = {
                name: team_learner.learn(experience.rollouts[name], progress)
                for name, team_learner in self.team_learners.items()
            }
            news = ranks.gather((experience.steps, experience.episodes, asked_to_stop()))
            episodes = [episode for _, finished, _ in news for episode in finished]
            stopping = any(stop for *_, stop in news)
            self._notice_cap(episodes)
            self.seconds["environment"] += experience.env_seconds
            self.seconds["acting"] += experience.act_seconds
            before = self.stats.step
            line = self.stats.add(sum(steps for steps, *_ in news), episodes, metrics)
            for team_learner in self.team_learners.values():
                team_learner.publish(before, self.stats.step)
            self.seconds["update"] += time.perf_counter() - start
            yield line

    def saved_policy(self) -> SavedPolicy:
        policies = {
            name: team_learner.published for name, team_learner in self.team_learners.items()
        }
        return SavedPolicy(self.plan.layout, self.plan.config.env, policies, self.stats.step)

    def state_dict(self) -> State:
        """Every worker must call this. The leader's result is the whole checkpoint."""
        local = {
            "collector": self.collector.state_dict(),
            "teams": {name: each.local_state_dict() for name, each in self.team_learners.items()},
        }
        return self.saved_policy().state_dict() | {
            "board": self.stats.state_dict(),
            "learners": {name: each.state_dict() for name, each in self.team_learners.items()},
            "workers": self.runtime.ranks.gather(local, to_all=False),
        }

    def load_state_dict(self, state: State) -> bool:
        """Take up a checkpoint whose policies this trainer was given. True if that was exact."""
        ranks, workers = self.runtime.ranks, state["workers"]
        self.stats.load_state_dict(state["board"])
        local = workers[ranks.rank % len(workers)]
        exact = len(workers) == ranks.size and self.collector.load_state_dict(local["collector"])
        for name, team_learner in self.team_learners.items():
            team_learner.load_state_dict(state["learners"][name], local["teams"][name], exact)
        return all(ranks.gather(exact))

    def _notice_cap(self, episodes: list[Episode]) -> None:
        cap = self.plan.config.env.max_steps
        cut = any(episode.truncated and episode.length == cap for episode in episodes)
        if cut and not self._cap_noticed and self.runtime.ranks.leads:
            log.warning(f"episodes are being cut at {cap:,} steps; env.max_steps changes that.")
            self._cap_noticed = True
