"""One update: collect, learn and count. Its caller logs, evaluates and saves between updates."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import Any

from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import Runtime, Streams, keep_freed_memory, pick_device
from pixelpg.config.settings import EnvSettings
from pixelpg.envs.batch import Episode
from pixelpg.errors import InputError, RunError, log
from pixelpg.learning.buffers import Rollout
from pixelpg.learning.learner import TeamLearner
from pixelpg.learning.optimiser import in_fractions
from pixelpg.nets.policy import Policy
from pixelpg.planning.plan import Plan
from pixelpg.specs import AgentSpecs, State
from pixelpg.storage.policies import SavedPolicy
from pixelpg.training.collector import Collects

WINDOW = 20  # episodes in the training score
SHAPED = "shaped_score"
OWN_METRICS = {"step", "seconds", "score", "episodes", "episode_return", "episode_length"}
OWN_METRICS |= {"eval_score", "against_best", "best_step", SHAPED}


class Trainer:
    def __init__(
        self,
        plan: Plan,
        policies: dict[str, Policy],
        runtime: Runtime,
        make_collector: Callable[[Plan, dict[str, Policy], Runtime], Collects],
    ) -> None:
        config = plan.config
        self.plan, self.specs, self.runtime = plan, plan.specs, runtime
        self.policies = {name: policy.to(runtime.device) for name, policy in policies.items()}
        self.team_learners = {}
        for name, policy in self.policies.items():
            learner = None if config.team(name).frozen else plan.learner
            settings = in_fractions(config.for_team(name), config.steps)
            self.team_learners[name] = TeamLearner(policy, learner, settings, runtime)
        self.stats = EpisodeStats(plan.specs, config.env)
        self.update_seconds = 0.0
        self.stopping = self.capped = False
        collector: Any = make_collector(plan, self.policies, runtime)
        collector.explorers = {name: each.exploration for name, each in self.team_learners.items()}
        self.collector = collector

    def update(self, progress: float, asked_to_stop: Callable[[], bool] = bool) -> dict[str, Any]:
        """Collect a rollout, learn from it, and return its line of the log."""
        rollouts, episodes, steps = self.collector.collect()
        start, before, ranks = time.perf_counter(), self.stats.step, self.runtime.ranks
        ranks.meet()
        metrics = {
            name: team.learn(rollouts[name], progress) for name, team in self.team_learners.items()
        }
        # Every worker hears from every other, so that all of them count alike and stop together.
        masked = [name for name, rollout in rollouts.items() if self._newly_masked(name, rollout)]
        news = ranks.gather((steps, episodes, masked, asked_to_stop()))
        all_steps, all_episodes, all_masked, stops = zip(*news, strict=True)
        episodes = list(itertools.chain(*all_episodes))
        self.stopping = any(stops)
        self.note_masks(itertools.chain(*all_masked))
        self._notice_cap(episodes)
        line = self.stats.add(sum(all_steps), episodes, metrics)
        for team in self.team_learners.values():
            team.update_average(before, self.stats.step)
        self.runtime.streams.begin(self.stats.updates)
        self.update_seconds += time.perf_counter() - start
        return line

    @property
    def finished(self) -> bool:
        config = self.plan.config
        return self.stats.step >= config.steps or self.stats.reached(config.stop_at)

    @property
    def encoders(self) -> list[str]:
        return [policy.spec.model.encoder for policy in self.policies.values()]

    def note_masks(self, names: Iterable[str]) -> None:
        """A game may give its first mask long after the trial."""
        for name in names:
            team = self.specs.teams[name].model_copy(update={"masked": True})
            self.specs = self.specs.model_copy(update={"teams": self.specs.teams | {name: team}})

    def saved_policy(self) -> SavedPolicy:
        policies = {name: team.ema_policy for name, team in self.team_learners.items()}
        config = self.plan.config
        env = config.env.model_copy(update={"max_steps": 0}) if config.eval.uncut else config.env
        return SavedPolicy(self.specs, env, policies, self.stats.step)

    def state_dict(self) -> State:
        """Every worker must call this. The leader's result is the whole checkpoint."""
        local = {
            "collector": self.collector.state_dict(),
            "teams": {name: each.local_state_dict() for name, each in self.team_learners.items()},
        }
        ranks = self.runtime.ranks
        sent = ranks.gather(local, to_all=False)
        return self.saved_policy().state_dict() | {
            "board": self.stats.state_dict(),
            "learners": {name: each.state_dict() for name, each in self.team_learners.items()},
            "workers": sent,
        }

    def load_state_dict(self, state: State) -> bool:
        """Take up a checkpoint whose policies this trainer was given. True if that was exact."""
        ranks, workers = self.runtime.ranks, state["workers"]
        self.stats.load_state_dict(state["board"])
        self.runtime.streams.begin(self.stats.updates)
        local = workers[ranks.rank % len(workers)]
        try:
            for name, team in self.team_learners.items():
                # Making a learner may have reset what it schedules, such as epsilon.
                for policy in (team.policy, team.ema_policy):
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

    def _newly_masked(self, name: str, rollout: Rollout) -> bool:
        """Whether this is the first rollout in which an option was ruled out."""
        team = self.specs.teams[name]
        if team.masked or not team.actions.choices:
            return False
        legal = rollout.inputs.mask.sum((2, 3))
        return bool((rollout.live & (legal < sum(team.actions.choices))).any())

    def _notice_cap(self, episodes: list[Episode]) -> None:
        cap = self.plan.config.env.max_steps
        cut = any(episode.truncated and episode.length == cap for episode in episodes)
        if cut and not self.capped and self.runtime.ranks.leads:
            log.warning(f"episodes are being cut at {cap:,} steps; env.max_steps changes that.")
            self.capped = True


def make_runtime(plan: Plan, ranks: Ranks, env_count: int) -> Runtime:
    config = plan.config
    device, streams = pick_device(config.device, ranks.local_rank), Streams(config.seed, ranks.rank)
    keep_freed_memory()
    # Unless the user asks for more, the small networks for vectors are faster on one thread.
    threads = config.threads or (plan.cores if plan.specs.pictures else 1)
    graphs, precision = config.gpu.graphs, config.gpu.precision
    return Runtime(device, streams, ranks, graphs, precision, env_count, threads)


class EpisodeStats:
    """Counts steps and episodes, and makes each update's line of the log."""

    def __init__(self, specs: AgentSpecs, env: EnvSettings) -> None:
        self._specs = specs
        self.wins: float | None = None  # the rivals' score: their share against random play
        # Like the score, these are in every line, so that a hook can count on them.
        self._expected = [SHAPED] if env.wrappers else []
        self._expected += [f"info/{key}" for key in env.info]
        self._numbers: dict[str, deque[float]] = {}
        self.step = self.updates = self.episodes = 0
        self.recent: deque[tuple[float, dict[str, float]]] = deque(maxlen=WINDOW)

    @property
    def score(self) -> float | None:
        if self._specs.rivals:
            return self.wins
        return fmean(score for score, _ in self.recent) if self.recent else None

    def reached(self, goal: float | None) -> bool:
        if goal is None or self.score is None:
            return False
        return (self._specs.rivals or len(self.recent) == WINDOW) and self.score >= goal - 1e-9

    def add(
        self, steps: int, episodes: list[Episode], metrics: dict[str, dict[str, float]]
    ) -> dict[str, Any]:
        self.step += steps
        self.updates += 1
        self.episodes += len(episodes)
        self.recent.extend((episode.score, episode.team_scores) for episode in episodes)
        line = {"step": self.step, "seconds": 0.0, "score": self.score, "episodes": self.episodes}
        for name, value in (pair for episode in episodes for pair in _numbers(episode)):
            self._numbers.setdefault(name, deque(maxlen=WINDOW)).append(value)
        line |= dict.fromkeys(self._expected)
        line |= {name: fmean(values) for name, values in self._numbers.items()}
        if episodes and not self._specs.rivals:
            line["episode_return"] = fmean(episode.score for episode in episodes)
        if episodes:
            line["episode_length"] = fmean(episode.length for episode in episodes)
        for team, values in metrics.items():
            prefix = f"{team}/" if self._specs.multi_agent else ""
            if self._specs.multi_agent and (len(metrics) > 1 or not self._specs.rivals):
                scores = [by_team[team] for _, by_team in self.recent]
                line[f"{team}/score"] = fmean(scores) if scores else None
            for name, value in values.items():
                taken = name in OWN_METRICS or name.startswith("info/")
                line[f"{prefix}learner/{name}" if taken else prefix + name] = value
        return line

    def state_dict(self) -> State:
        state = {"counts": [self.step, self.updates, self.episodes], "recent": list(self.recent)}
        numbers = [(name, list(each)) for name, each in self._numbers.items()]
        return state | {"numbers": numbers, "wins": self.wins}

    def load_state_dict(self, state: State) -> None:
        self.step, self.updates, self.episodes = state["counts"]
        self.recent.extend(state["recent"])
        self.wins = state["wins"]
        self._numbers = {name: deque(each, WINDOW) for name, each in state["numbers"]}


def _numbers(episode: Episode) -> Iterator[tuple[str, float]]:
    if episode.shaped is not None:
        yield SHAPED, episode.shaped
    yield from ((f"info/{key}", value) for key, value in episode.info.items())
