"""Measure how often the intervals that `eval --dataset` recommends hold the true score.

    python -m tools.benchmarks.estimates OUT                 # the games and seed that are reported
    python -m tools.benchmarks.estimates OUT --games Drop Squash Ledge Forage --seed 0   # tuned on

Each game has five policies and five datasets of 100 episodes, and every pair is estimated. The true
scores come from 400 other episodes. What OUT holds already is used again.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np

import pixelpg
from tools.benchmarks import small_games

STEPS = {"Drop": 16_000, "Squash": 40_000, "Ledge": 8_000, "Forage": 30_000}
REPORTED = {"Lanes": 30_000, "Errand": 30_000, "Shadow": 16_000, "Pole": 16_000}
LEVELS = "untrained", "weak", "middling", "strong"
NARROW, MIXED = ("weak", "strong", "script"), ("checkpoints", "scripts")
EPISODES, TRUE_EPISODES = 100, 400


def log_script(game: type, folder: Path, slips: np.ndarray, seed: int) -> None:
    """The scripted player, with each episode's share of random actions, and no probabilities."""
    env, rng = game(), np.random.default_rng([seed, len(folder.name)])
    env.action_space.seed(seed)
    folder.mkdir()
    for index, slip in enumerate(slips):
        seen, rows, over = env.reset(seed=2**30 + int(rng.integers(2**30)))[0], [], False
        while not over:
            action = env.action_space.sample() if rng.random() < slip else env.best()
            after, reward, ended, cut, _ = env.step(action)
            rows.append((seen, action, reward))
            seen, over = after, ended or cut
        arrays = zip(("observations", "actions", "rewards"), zip(*rows, strict=True), strict=True)
        np.savez_compressed(folder / f"{index}.npz", **dict(arrays), truncated=cut and not ended)


def prepare(name: str, folder: Path, seed: int) -> dict[str, tuple[str, float]]:
    """Train, log and clone. Gives each policy's path and true score."""
    if (folder / "truth.json").exists():
        return json.loads((folder / "truth.json").read_text())
    game, steps = getattr(small_games, name), (STEPS | REPORTED)[name]
    shape = game().observation_space.shape
    config = {"threads": 1} | ({"frames.size": min(shape[0], 32)} if len(shape) > 1 else {})
    common = {"env": game, "seed": seed, "progress": False}
    kept = {"checkpoint_every": steps // 16, "keep_checkpoints": 20, "learn.average": 0}
    run = pixelpg.train(steps=steps, config=config | kept, out=folder / "run", **common)
    found = pixelpg.evaluate(run, all_checkpoints=True, episodes=32, seed=seed + 1).checkpoints
    scores = np.array([each["mean"] for each in found])
    wanted = np.linspace(scores[0], scores.max(), len(LEVELS))
    paths = {
        level: found[abs(scores - score).argmin()]["path"]
        for level, score in zip(LEVELS, wanted, strict=True)
    }
    for index, (level, path) in enumerate(paths.items()):
        part = folder / "checkpoints" / level
        pixelpg.collect(path, part, episodes=EPISODES // len(LEVELS), seed=10 * seed + index)
        if level in NARROW:
            pixelpg.collect(path, folder / level, episodes=EPISODES, seed=10 * seed + 5 + index)
    log_script(game, folder / "script", np.full(EPISODES, 0.05), seed)
    log_script(game, folder / "scripts", np.linspace(0, 1, EPISODES), seed)
    pixelpg.train(demos=folder / "script", steps=0, config=config, out=folder / "clone", **common)
    truth = {
        level: (path, pixelpg.evaluate(path, episodes=TRUE_EPISODES, seed=seed).mean)
        for level, path in (paths | {"clone": str(folder / "clone")}).items()
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    return truth


def summarise(title: str, pairs: list[dict]) -> None:
    read = [pair for pair in pairs if pair["recommended"]]
    held = sum(pair["low"] <= pair["truth"] <= pair["high"] for pair in read)
    width = np.median([(pair["high"] - pair["low"]) / pair["span"] for pair in read] or [np.nan])
    error = np.median([abs(p["value"] - p["truth"]) / p["span"] for p in read] or [np.nan])
    print(f"{title:14} {len(pairs):5} {len(read):12} {held:5} {error:13.0%} {width:13.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a folder for the runs and the logs")
    parser.add_argument("--games", nargs="+", choices=STEPS | REPORTED, default=list(REPORTED))
    parser.add_argument("--seed", type=int, default=1000)
    options, pairs = parser.parse_args(), []
    logging.getLogger("pixelpg").setLevel(logging.ERROR)
    for name in options.games:
        folder = options.out / f"{name}-{options.seed}"
        policies = prepare(name, folder, options.seed)
        span = np.ptp([truth for _, truth in policies.values()])
        for policy, (path, truth) in policies.items():
            for logs in NARROW + MIXED:
                report = pixelpg.evaluate(path, dataset=folder / logs, trust=True)
                found = report.estimates[report.recommended or "fqe"]
                pairs.append(
                    {"game": name, "policy": policy, "logs": logs, "truth": truth, "span": span}
                    | {"recommended": report.recommended, "value": found["value"]}
                    | dict(zip(("low", "high"), found["ci95"], strict=True))
                )
    (options.out / "pairs.json").write_text(json.dumps(pairs, indent=1))
    print("Errors and widths are shares of the span of a game's five true scores.")
    print(f"{'':14} pairs  recommended  held  median error  median width")
    for key in ("game", "policy", "recommended"):
        for value in filter(None, dict.fromkeys(pair[key] for pair in pairs)):
            summarise(value, [pair for pair in pairs if pair[key] == value])
    summarise("narrow logs", [pair for pair in pairs if pair["logs"] in NARROW])
    summarise("mixed logs", [pair for pair in pairs if pair["logs"] in MIXED])
    summarise("all", pairs)


if __name__ == "__main__":
    main()
