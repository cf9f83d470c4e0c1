"""Log a policy's episodes, with its probabilities."""

import contextlib
from pathlib import Path

from pixelpg.datasets.likelihood import ActionDistribution
from pixelpg.datasets.logger import Logger, new_dataset
from pixelpg.datasets.origin import check_solo
from pixelpg.envs.factory import EnvLike
from pixelpg.envs.runner import watched
from pixelpg.evaluation.evaluator import Evaluator, check_episodes, play
from pixelpg.specs import SOLO
from pixelpg.storage.outputs import progress
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import PathLike
from pixelpg.storage.trust import factory_for
from pixelpg.types import Episode


def collect(
    run: PathLike,
    out: PathLike,
    *,
    env: EnvLike = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    trust: bool = False,
    format: str = "npz",
) -> Path:
    """Log the episodes that `evaluate` plays with this seed to a new dataset.

    `format` is "npz" or "minari". An interrupted dataset holds the episodes that had ended.
    """
    log_episodes(run, out, env, episodes, seed, max_steps, trust, format)
    return Path(out).expanduser()


def log_episodes(
    run: PathLike,
    out: PathLike,
    env: EnvLike = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    trust: bool = False,
    format: str = "npz",
) -> list[Episode]:
    check_episodes(episodes, seed)
    folder = new_dataset(out, format)
    saved = load_policy(run, trust)
    check_solo(saved.layout)
    evaluator = Evaluator(saved.layout, factory_for(saved.env, env, trust), max_steps)
    team, settings = saved.layout.teams[SOLO], evaluator.factory.settings
    logger, played = Logger(folder, team, settings, step=saved.step, seed=seed), []
    envs = watched(evaluator.factory.make_single(), evaluator.rules, logger.watch)
    with (
        contextlib.closing(envs),
        contextlib.closing(logger),
        progress("Episodes", episodes) as advance,
    ):
        logger.open(format, evaluator.env_info.spaces[SOLO])
        for step in play(saved, envs, range(episodes), seed, greedy=False):
            distribution = ActionDistribution.of(step.actors[SOLO].acted.distribution)
            logger.add(
                step.decisions[SOLO].action[0], step.before.teams[SOLO].mask[0], distribution
            )
            for episode in step.after.episodes:
                logger.finish(episode.truncated)
                played.append(episode)
                advance()
    return played
