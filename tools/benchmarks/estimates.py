"""Measure how close estimates from a weaker policy's logs come, and how often intervals hold.

    python tools/benchmarks/estimates.py RUN RUN/checkpoints/step-....safetensors

The logs stay in memory, and are cut into independent datasets of each size.
"""

import argparse
from collections import defaultdict
from contextlib import closing

import numpy as np

from pixelpg.agent import Actor
from pixelpg.envs.batch import EnvBatch
from pixelpg.evaluation.episodes import Evaluator, play
from pixelpg.evaluation.evaluate import evaluate
from pixelpg.maths.importance import estimate
from pixelpg.specs import SOLO
from pixelpg.storage.policies import load_policy
from pixelpg.storage.trust import Trust


def log_episodes(target_run: str, logger_run: str, count: int) -> tuple[list, list]:
    """For each of the logger's episodes, the log of each step's ratio, and each reward."""
    logger, target = load_policy(logger_run), load_policy(target_run).policies[SOLO]
    evaluator = Evaluator(logger, Trust(logger_run).env(logger.env))
    log_ratios, rewards = defaultdict(list), defaultdict(list)
    with closing(EnvBatch(evaluator.open(count), False, evaluator.max_steps)) as envs:
        judge = Actor(target, envs.count)
        for transition in play(logger, envs, range(count), seed=1, greedy=False):
            rows, acted = transition.before.teams[SOLO], transition.actors[SOLO].acted
            judge.decide(*rows[:3])
            log_ratio = judge.acted.distribution.log_prob(acted.action) - acted.log_prob
            for env in np.flatnonzero(rows.live):
                log_ratios[transition.episodes[env]].append(float(log_ratio[0, env]))
                rewards[transition.episodes[env]].append(transition.after.teams[SOLO].reward[env])
    return list(log_ratios.values()), list(rewards.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", help="the run to estimate")
    parser.add_argument("logger", help="the weaker run or checkpoint that plays")
    parser.add_argument("--episodes", type=int, default=40_000, help="logged in all")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 200, 500, 2000])
    arguments = parser.parse_args()

    truth = evaluate(arguments.target, episodes=arguments.episodes // 8)
    log_ratios, rewards = log_episodes(arguments.target, arguments.logger, arguments.episodes)
    print(f"true score {truth.mean:.3f}; the logger's {np.mean(list(map(sum, rewards))):.3f}")
    print("episodes  datasets  effective  estimator  median error  within 0.05  covered")
    for size in arguments.sizes:
        starts = range(0, len(rewards) - size + 1, size)
        found = [estimate(log_ratios[i : i + size], rewards[i : i + size]) for i in starts]
        effective = np.median([each.effective_sample_size for each in found])
        for name in ("weighted", "plain"):
            values, intervals = zip(*(getattr(each, name) for each in found), strict=True)
            errors = np.abs(np.array(values) - truth.mean)
            covered = np.mean([low <= truth.mean <= high for low, high in intervals])
            print(
                f"{size:8} {len(found):9} {effective:10.0f}  {name:9} {np.median(errors):13.3f} "
                f"{np.mean(errors <= 0.05):12.0%} {covered:8.0%}"
            )


if __name__ == "__main__":
    main()
