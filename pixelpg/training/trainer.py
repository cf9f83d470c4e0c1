"""The training loop. Its caller logs, evaluates and saves between updates."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pixelpg.backend.runtime import Runtime
from pixelpg.errors import InputError, RunError, log
from pixelpg.learning.batches import Rollout
from pixelpg.nets.policy import Policy
from pixelpg.storage.archive import join_tree, split_tree
from pixelpg.storage.policies import SavedPolicy
from pixelpg.training.collector import ExperienceSource, open_collector
from pixelpg.training.episode_stats import EpisodeStats
from pixelpg.training.plan import Plan
from pixelpg.training.team_learner import TeamLearner
from pixelpg.types import Episode, State

MakeCollector = Callable[[Plan, dict[str, Policy], Runtime], ExperienceSource]


class Trainer:
    def __init__(
        self,
        plan: Plan,
        policies: dict[str, Policy],
        runtime: Runtime,
        make_collector: MakeCollector = open_collector,
    ) -> None:
        self.plan, self.runtime = plan, runtime
        self.policies = {name: policy.to(runtime.device) for name, policy in policies.items()}
        self.team_learners = {
            name: TeamLearner(name, policy, plan, runtime) for name, policy in self.policies.items()
        }
        self.stats = EpisodeStats(plan.layout.multi_agent, plan.config.env)
        self.seconds = {"environment": 0.0, "acting": 0.0, "update": 0.0}
        self.stopping = self._cap_noticed = False
        self.collector = make_collector(plan, self.policies, runtime)
        self.close = self.collector.close

    @property
    def finished(self) -> bool:
        config = self.plan.config
        return self.stats.step >= config.steps or self.stats.reached(config.stop_at)

    @property
    def encoders(self) -> list[str]:
        return [policy.design.model.encoder for policy in self.policies.values()]

    def updates(self, asked_to_stop: Callable[[], bool] = bool) -> Iterator[dict[str, Any]]:
        """Yield a line of the log after each update. All workers stop at the same one."""
        while not (self.finished or self.stopping):
            yield self.update(self.stats.step / self.plan.config.steps, asked_to_stop)

    def update(self, progress: float, asked_to_stop: Callable[[], bool] = bool) -> dict[str, Any]:
        """Collect a rollout, learn from it, and return its line of the log."""
        experience = self.collector.collect()
        start, before, ranks = time.perf_counter(), self.stats.step, self.runtime.ranks
        ranks.meet()
        metrics = {
            name: team.learn(experience.rollouts[name], progress)
            for name, team in self.team_learners.items()
        }
        masked = [name for name, each in experience.rollouts.items() if self._masks(name, each)]
        news = ranks.gather((experience.steps, experience.episodes, masked, asked_to_stop()))
        episodes = [episode for _, finished, *_ in news for episode in finished]
        self.note_masks([name for _, _, names, _ in news for name in names])
        self.stopping = any(stop for *_, stop in news)
        self._notice_cap(episodes)
        line = self.stats.add(sum(steps for steps, *_ in news), episodes, metrics)
        for team in self.team_learners.values():
            team.publish(before, self.stats.step)
        self.runtime.streams.begin(self.stats.updates)
        self.seconds["environment"] += experience.env_seconds
        self.seconds["acting"] += experience.act_seconds
        self.seconds["update"] += time.perf_counter() - start
        return line

    def note_masks(self, names: list[str]) -> None:
        """A game may give its first mask long after the trial that made the layout."""
        for name in names:
            layout = self.plan.layout
            team = layout.teams[name].model_copy(update={"masked": True})
            self.plan.layout = layout.model_copy(update={"teams": layout.teams | {name: team}})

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
        ranks = self.runtime.ranks
        sent = ranks.gather(None if ranks.leads else split_tree(local), to_all=False)
        return self.saved_policy().state_dict() | {
            "board": self.stats.state_dict(),
            "learners": {name: each.state_dict() for name, each in self.team_learners.items()},
            "workers": [local, *(join_tree(*part) for part in sent[1:] if part)],
        }

    def load_state_dict(self, state: State) -> bool:
        """Take up a checkpoint whose policies this trainer was given. True if that was exact."""
        ranks, workers = self.runtime.ranks, state["workers"]
        self.stats.load_state_dict(state["board"])
        self.runtime.streams.begin(self.stats.updates)
        local = workers[ranks.rank % len(workers)]
        try:
            for name, team in self.team_learners.items():
                # Making a learner may have reset what it schedules, such as DQN's epsilon.
                for policy in (team.policy, team.published):
                    policy.load_state_dict(state["teams"][name]["weights"])
                team.load_state_dict(state["learners"][name], local["teams"][name])
            same = len(workers) == ranks.size and self.collector.load_state_dict(local["collector"])
        except RunError:
            raise
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"the checkpoint doesn't fit the run's config.toml ({error!r:.200}). Put back the "
                "settings that shape the network, the optimiser or the replay."
            ) from None
        return all(ranks.gather(same))

    def _masks(self, name: str, rollout: Rollout) -> bool:
        """Whether this is the first rollout in which an option was ruled out."""
        team = self.plan.layout.teams[name]
        if team.masked or not team.actions.choices:
            return False
        legal = rollout.inputs.mask.sum((2, 3))
        return bool((rollout.live & (legal < sum(team.actions.choices))).any())

    def _notice_cap(self, episodes: list[Episode]) -> None:
        cap = self.plan.config.env.max_steps
        cut = any(episode.truncated and episode.length == cap for episode in episodes)
        if cut and not self._cap_noticed and self.runtime.ranks.leads:
            log.warning(f"episodes are being cut at {cap:,} steps; env.max_steps changes that.")
            self._cap_noticed = True
