"""Evaluate every run under a folder, into a CSV and a figure.

python tools/examples/evaluate_runs.py runs --out results/scores --episodes 50
"""

import argparse
import csv
import io
import sys
from pathlib import Path

import pixelpg
from pixelpg.errors import printable
from pixelpg.evaluation.plot import COLOURS, figure_file
from pixelpg.storage.files import checked_file, write_atomically


def evaluate_all(folder: Path, **options: object) -> tuple[list[dict], int]:
    """A row for each run, and how many runs failed."""
    rows, failures = [], 0
    for run in sorted(path.parent for path in folder.rglob("policy.safetensors")):
        try:
            report = pixelpg.evaluate(run, **options)
        except pixelpg.PixelpgError as error:
            print(f"warning: {printable(run)} is left out: {error}", file=sys.stderr)
            failures += 1
            continue
        name = run.relative_to(folder) if run != folder else run.resolve().name
        rows.append(
            {"run": printable(name), "env": printable(report.env), "step": report.step}
            | {"mean": report.mean, "low": report.ci95[0], "high": report.ci95[1]}
            | {"median": report.median, "iqm": report.iqm, "truncated": report.truncated}
        )
    return rows, failures


def as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_table(rows: list[dict], path: Path) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(as_text, row.values()) for row in rows)])
    write_atomically(path, text.getvalue().encode())


def draw(rows: list[dict], path: Path) -> None:
    envs = {row["env"]: [each for each in rows if each["env"] == row["env"]] for row in rows}
    with figure_file(path) as figure:
        figure.set_size_inches(7, 0.3 + 0.9 * len(envs) + 0.3 * len(rows))
        heights = [len(runs) for runs in envs.values()]
        panels = figure.subplots(len(envs), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (env, runs) in zip(panels, envs.items(), strict=True):
            for place, row in enumerate(runs):
                axes.hlines(place, row["low"], row["high"], COLOURS[0], linewidth=7, alpha=0.25)
                axes.plot(row["mean"], place, "o", color=COLOURS[0])
            axes.set_yticks(range(len(runs)), [row["run"] for row in runs])
            axes.set(title=env, ylim=(len(runs) - 0.5, -0.5))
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
    try:
        table, picture = (checked_file(out + suffix, [suffix]) for suffix in (".csv", ".png"))
        rows, failures = evaluate_all(folder, **options)
        if not rows:
            raise pixelpg.InputError(f"no run under {folder} could be evaluated. Check the path.")
        draw(rows, picture)
        write_table(rows, table)
    except pixelpg.PixelpgError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"Wrote {table} and {picture}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
