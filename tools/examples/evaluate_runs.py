"""Evaluate every run under a folder, into a CSV and a figure of their means.

python tools/examples/evaluate_runs.py runs --out results/scores --episodes 50
"""

import argparse
import csv
import sys
from pathlib import Path

import pixelpg
from pixelpg.evaluation.plot import COLOURS, figure_file


def draw(table: Path, picture: Path) -> None:
    rows = list(csv.DictReader(table.read_text("utf-8").splitlines()))
    games = {row["game_id"]: [x for x in rows if x["game_id"] == row["game_id"]] for row in rows}
    with figure_file(picture) as figure:
        figure.set_size_inches(7, 0.3 + 0.9 * len(games) + 0.3 * len(rows))
        heights = [len(runs) for runs in games.values()]
        panels = figure.subplots(len(games), squeeze=False, height_ratios=heights)[:, 0]
        for axes, runs in zip(panels, games.values(), strict=True):
            for place, row in enumerate(runs):
                low, mean, high = (float(row[name]) for name in ("low", "mean", "high"))
                axes.hlines(place, low, high, COLOURS[0], linewidth=7, alpha=0.25)
                axes.plot(mean, place, "o", color=COLOURS[0])
            axes.set_yticks(range(len(runs)), [row["run"] for row in runs])
            axes.set(title=runs[0]["game"], ylim=(len(runs) - 0.5, -0.5))
        panels[-1].set_xlabel("Mean score, with its 95% interval")


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", default="scores", help="writes OUT.csv and OUT.png")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--greedy", action="store_true")
    parser.add_argument("--trust", action="store_true", help="import the code that runs name")
    options = vars(parser.parse_args(words))
    folder, out = options.pop("folder"), options.pop("out")
    table, picture = (Path(out + suffix).expanduser() for suffix in (".csv", ".png"))
    try:
        report = pixelpg.evaluate([folder], out=table, **options)
        draw(table, picture)
    except pixelpg.PixelpgError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"Wrote {table} and {picture}")
    return int(bool(report.failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
