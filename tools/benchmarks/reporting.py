"""Go from a study to a table and a figure, and measure that at ten times the runs and logged steps.

    python tools/benchmarks/reporting.py OUT

The study is of two algorithms, two games and three seeds. The larger one has copies of its runs
under other seeds. Memory is the most that Python and NumPy held beyond what they held before.
"""

import argparse
import itertools
import shutil
import time
import tracemalloc
from pathlib import Path

import numpy as np

import pixelpg
from pixelpg.storage.runs import RunFolder

GAMES, ALGOS, SEEDS = ("CartPole-v1", "Acrobot-v1"), ("ppo", "a2c"), (1000, 1001, 1002)
SETTINGS = {"threads": 1, "env.count": 4, "learn.rollout_steps": 16}


def measured(name: str, function, *arguments, **options) -> None:
    start = time.process_time()
    function(*arguments, **options)
    seconds = time.process_time() - start
    tracemalloc.start()  # it slows the work, so that is done again
    function(*arguments, **options)
    print(
        f"{name:40} {seconds:6.2f} s {tracemalloc.get_traced_memory()[1] / 1e6:6.1f} MB", flush=True
    )
    tracemalloc.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a new folder")
    out = parser.parse_args().out
    for algo, game, seed in itertools.product(ALGOS, GAMES, SEEDS):
        run = out / "12" / algo / game / f"seed-{seed}"
        pixelpg.train(game, algo, steps=2000, seed=seed, config=SETTINGS, out=run, progress=False)
        for other in range(seed, seed + 30, 3):
            copy = RunFolder(shutil.copytree(run, out / "120" / algo / game / f"seed-{other}"))
            copy.write_config(copy.read_config().model_copy(update={"seed": other}))
    study = [out / "12" / algo for algo in ALGOS]
    pixelpg.compare(study, episodes=10, out=out / "table.tex")
    pixelpg.plot(study, out / "curves.pdf")
    for count in ("12", "120"):
        measured(f"compare, {count} runs", pixelpg.compare, out / count)
        measured(f"plot, {count} runs", pixelpg.plot, out / count, out / f"{count}.png")
        held_out = {"episodes": 2, "max_steps": 10}
        measured(f"compare --episodes, {count} runs", pixelpg.compare, out / count, **held_out)
    rng, run = np.random.default_rng(0), study[0] / GAMES[0] / f"seed-{SEEDS[0]}"
    for steps in (5_000, 50_000):
        arrays = {"obs": rng.normal(size=(steps, 4)), "actions": rng.integers(2, size=steps)}
        np.savez(
            out / "logs.npz", **arrays, rewards=rng.random(steps), dones=np.arange(steps) % 50 == 49
        )
        measured(
            f"eval --dataset, {steps:,} steps", pixelpg.evaluate, run, dataset=out / "logs.npz"
        )


if __name__ == "__main__":
    main()
