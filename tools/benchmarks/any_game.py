"""Train the games of games.py with no flag but --steps, and score the saved policies.

    python tools/benchmarks/any_game.py [GAME...] [--seeds 1000 1001 1002] [--steps N]

Each result is added to data/games.jsonl as it comes, and the table is made from all of them. A run
takes one core, so start two of these side by side on two. Seeds under 1,000 are for tuning, and
their results aren't kept.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from measure import FIRST_FRESH_SEED, ROOT, describe_machine, evaluate, run_pixelpg

RESULTS = ROOT / "data" / "games.jsonl"


class Game(NamedTuple):
    budget: int
    random: float
    target: float
    episodes: int  # on which the policy is scored


GAMES = {
    "slingshot": Game(60_000, 0.26, 0.95, 500),
    "cart_pole": Game(200_000, 24, 400, 20),
    "flappy_bird": Game(300_000, -7.9, 40, 20),
    "dodge": Game(100_000, 2.9, 25, 50),
    "treasure": Game(100_000, 0.0, 12, 30),
    "pendulum": Game(150_000, -1160, -250, 20),
    "car_racing": Game(200_000, -33, 600, 10),
    "mini_breakout": Game(1_000_000, 0.4, 20, 100),
    "door_key": Game(300_000, 0.0, 0.85, 100),
    "unlock": Game(300_000, 0.0, 0.85, 100),
    "mountain_car": Game(150_000, -33, 80, 20),
    "health_gathering": Game(300_000, 362, 1800, 30),
}


def measure(name: str, seed: int, steps: int, out: Path) -> dict[str, Any]:
    env = f"{Path(__file__).with_name('games.py')}:{name}"
    run = run_pixelpg(env, "--steps", steps, "--seed", seed, out=out)
    return {
        "game": name,
        "seed": seed,
        "steps": steps,
        "minutes": round(run.seconds / 60, 1),
        "score": round(evaluate(out, GAMES[name].episodes), 3),
        "curve": run.curve(12),
        "machine": describe_machine(),
    }


def table(results: list[dict[str, Any]]) -> str:
    rows = ["| Game | Random | Target | Mean | Each seed | Steps | Budget | Minutes |"]
    rows.append("|---" * 8 + "|")
    for name, game in GAMES.items():
        for steps in sorted({each["steps"] for each in results if each["game"] == name}):
            runs = [each for each in results if (each["game"], each["steps"]) == (name, steps)]
            scores = [each["score"] for each in sorted(runs, key=lambda each: each["seed"])]
            cells = [f"`{name}`", *map(_figure, (game.random, game.target, fmean(scores)))]
            cells += [", ".join(map(_figure, scores)), f"{steps:,}", f"{game.budget:,}"]
            cells.append(f"{fmean(each['minutes'] for each in runs):.0f}")
            rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("games", nargs="*", metavar="GAME", help=", ".join(GAMES))
    parser.add_argument("--seeds", type=int, nargs="*", default=[1000, 1001, 1002])
    parser.add_argument("--steps", type=int, help="in place of each game's budget")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    if unknown := set(options.games) - set(GAMES):
        parser.error(f"no such game: {', '.join(unknown)}")
    os.environ["OMP_NUM_THREADS"] = "1"

    with tempfile.TemporaryDirectory() as scratch:
        for name in options.games or GAMES:
            for seed in options.seeds:
                out = (options.keep or Path(scratch)).absolute() / f"{name}-{seed}"
                result = measure(name, seed, options.steps or GAMES[name].budget, out)
                print(f"{name}, seed {seed}: {result['score']}", flush=True)
                if seed >= FIRST_FRESH_SEED:
                    with RESULTS.open("a") as file:
                        file.write(json.dumps(result) + "\n")
    if RESULTS.exists():
        print(table([json.loads(line) for line in RESULTS.read_text().splitlines()]))


if __name__ == "__main__":
    main()
