"""Score a policy on episodes that training never saw."""

from typing import Any

import numpy as np

from pixelpg.envs.source import EnvLike
from pixelpg.errors import InputError
from pixelpg.play.stage import Stage
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import PathLike
from pixelpg.storage.trust import source_for


class Report(dict[str, Any]):
    """The fields of `eval --json`, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def evaluate(
    run: PathLike,
    *,
    env: EnvLike = None,
    episodes: int = 20,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    trust: bool = False,
) -> Report:
    if episodes < 1 or seed < 0:
        raise InputError("--episodes should be at least 1, and --seed at least 0.")
    saved = load_policy(run, trust)
    stage = Stage(saved.layout, source_for(saved.env, env, trust), max_steps)
    played = stage.episodes(saved, episodes, seed, greedy)
    returns = np.array([episode.score for episode in played])
    means = np.random.default_rng(0).choice(returns, (2000, len(returns))).mean(axis=1)
    return Report(
        mean=float(returns.mean()),
        ci95=np.percentile(means, [2.5, 97.5]).tolist(),
        returns=returns.tolist(),
        truncated=sum(episode.truncated for episode in played),
        greedy=greedy,
    )
