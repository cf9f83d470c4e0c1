"""Train the example script and page as they are, until the last 20 episodes average 15.

    python tools/benchmarks/unchanged.py [rain.py] [gates.html] [--seeds 1000 1001 1002]

It prints a line of JSON for each run. The times are those of the whole command, so run it alone.
"""

import argparse
import json
import tempfile
from pathlib import Path

from measure import FIRST_FRESH_SEED, ROOT, describe_machine, run_pixelpg

TARGET = 15
GAMES = {
    "rain.py": ("--keys", "left,right", "--score", "bucket.score", "--over", "lives <= 0"),
    "gates.html": ("--keys", "left,right", "--score", "passed", "--over", "missed >= 3"),
}


def measure(game: str, seed: int) -> dict[str, object]:
    path = str(ROOT / "tools" / "examples" / game)
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        measured = run_pixelpg(path, *GAMES[game], "--stop-at", TARGET, "--seed", seed, out=run)
    return {
        "game": game,
        "seed": seed,
        "score": measured.lines[-1]["score"],
        "steps": measured.lines[-1]["step"],
        "seconds": round(measured.seconds),
        "steps_per_second": round(measured.steps_per_second),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES), metavar="GAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=[FIRST_FRESH_SEED])
    asked = parser.parse_args()
    print(json.dumps(describe_machine()))
    for game in asked.games:
        for seed in asked.seeds:
            print(json.dumps(measure(game, seed)), flush=True)
