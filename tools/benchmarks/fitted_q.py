"""Measure how well logs of mixed quality rank a run's checkpoints, and how often intervals hold.

    pixelpg train ENV --set checkpoint_every=25000 --set keep_checkpoints=30 --out RUN
    python tools/benchmarks/fitted_q.py RUN OUT

Checkpoints spread evenly over the run each log some episodes. Their true scores come from others.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import pixelpg
from pixelpg.evaluation.episodes import log_episodes
from pixelpg.storage.runs import CONFIG, METRICS, POLICY, RunFolder


def spread_out(paths: list[Path], count: int) -> list[Path]:
    return [paths[index] for index in np.linspace(0, len(paths) - 1, count).round().astype(int)]


def thinned(run: Path, out: Path, count: int) -> list[Path]:
    """A copy of the run with so many of its checkpoints, the untrained one aside."""
    trained = RunFolder(run).checkpoints()[1:]
    (out / "checkpoints").mkdir(parents=True)
    for name in (CONFIG, METRICS, POLICY):
        shutil.copy(run / name, out)
    for path in spread_out(trained, count):
        shutil.copy(path, out / "checkpoints")
    return RunFolder(out).checkpoints()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path, help="a new folder for the logs")
    parser.add_argument("--checkpoints", type=int, default=6, help="how many are ranked")
    parser.add_argument("--loggers", type=int, help="how many of those log; by default all")
    parser.add_argument("--logged", type=int, default=30, help="episodes from each checkpoint")
    parser.add_argument("--played", type=int, default=100, help="episodes for each true score")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000], help="one for each dataset")
    options = parser.parse_args()

    run = options.out / "run"
    checkpoints = thinned(options.run, run, options.checkpoints)
    played = pixelpg.evaluate(run, all_checkpoints=True, episodes=options.played, trust=True)
    truth = np.array([each["mean"] for each in played.checkpoints])
    print("true scores", truth.round(2))
    for seed in options.seeds:
        logs, steps = options.out / f"logs-{seed}", 0
        for index, path in enumerate(spread_out(checkpoints, options.loggers or len(checkpoints))):
            asked = {"episodes": options.logged, "seed": 100 * seed + index, "trust": True}
            steps += sum(each.length for each in log_episodes(path, logs / str(index), **asked))
        start = time.monotonic()
        found = pixelpg.evaluate(run, dataset=logs, all_checkpoints=True).checkpoints
        values = np.array([each["estimates"]["fqe"]["value"] for each in found])
        low, high = np.array([each["estimates"]["fqe"]["ci95"] for each in found]).T
        print(
            f"seed {seed}: {steps:,} steps, {time.monotonic() - start:.0f} s, {values.round(2)}, "
            f"Spearman {spearmanr(values, truth).statistic:.2f}, median error "
            f"{np.median(abs(values - truth)) / np.ptp(truth):.0%} of the spread, "
            f"{((low <= truth) & (truth <= high)).sum()} of {len(truth)} intervals cover, "
            f"median width {np.median(high - low):.3g}",
            flush=True,
        )


if __name__ == "__main__":
    main()
