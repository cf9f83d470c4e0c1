"""The environments on which a run is evaluated while it trains."""

import contextlib

from pixelpg.evaluation.evaluator import SIDE_BY_SIDE, Evaluator, play_episodes
from pixelpg.storage.policies import SavedPolicy
from pixelpg.training.collector import Collector, ExperienceSource
from pixelpg.training.plan import Plan
from pixelpg.types import Envs, Episode

SEED = 2**40  # not `eval`'s default: the best of many tries would flatter itself on the same levels


class Evaluations:
    """They have copies of their own, which stay open until the run ends, since closing one may
    break the others. With `env.count=1` there may be no second copy, so they borrow the first."""

    def __init__(self, plan: Plan, collector: ExperienceSource) -> None:
        self._evaluator = Evaluator(plan.layout, plan.factory, env_info=plan.env_info)
        self._collector, self._count = collector, plan.config.eval.episodes
        self._envs: Envs | None = None
        self._opened = contextlib.ExitStack()

    def play(self, saved: SavedPolicy) -> list[Episode]:
        if isinstance(self._collector, Collector) and self._collector.can_lend:
            with self._collector.lending(self._evaluator.rules) as envs:
                return play_episodes(saved, envs, self._count, SEED, greedy=False)
        self._envs = self._envs or self._opened.enter_context(
            self._evaluator.opened(min(self._count, SIDE_BY_SIDE))
        )
        return play_episodes(saved, self._envs, self._count, SEED, greedy=False)

    def close(self) -> None:
        self._opened.close()
