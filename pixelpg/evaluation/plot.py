"""Draw learning curves: a panel for each game, a colour for each group of runs."""

import contextlib
import dataclasses
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from pixelpg.errors import InputError, flag, log, printable, suggest
from pixelpg.evaluation.groups import (
    History,
    Runs,
    by_game,
    group_runs,
    read_histories,
    with_scores,
)
from pixelpg.evaluation.reports import ShownPath
from pixelpg.storage.files import PathLike, checked_file, write_atomically
from pixelpg.storage.provenance import versions
from pixelpg.storage.runs import RunFolder, read_baseline

SCORE, AGAINST_BEST = "score", "against_best"
POINTS = 200
LABEL_WIDTH = 40  # in letters
WINDOW = 0.025  # of a run's length, on either side of each point
COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#64748b")
DASHES: tuple[Any, ...] = "-", (0, (4, 1.2)), (0, (5, 1, 1, 1))  # for print without colour
_STYLE = {
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",  # text can be edited
    "text.parse_math": False,  # a `$` in a run's name is text
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "grid.color": "#e8ecf2",
    "xtick.color": "#475569",
    "ytick.color": "#475569",
    "legend.frameon": False,
}


@contextlib.contextmanager
def figure_file(out: PathLike) -> Iterator[Figure]:
    """A figure in the house style, saved if the block succeeds."""
    path = checked_file(out, (".png", ".svg", ".pdf"))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, image = Figure(layout=ConstrainedLayoutEngine(h_pad=0.14, w_pad=0.14)), io.BytesIO()
        yield figure
        made_by = ", ".join(map(" ".join, versions().items()))
        figure.savefig(
            image, format=path.suffix[1:].lower(), dpi=140, metadata={"Creator": made_by}
        )
    write_atomically(path, image.getvalue())


def plot(
    runs: Runs,
    out: PathLike,
    x: str = "steps",
    y: str = SCORE,
    *,
    labels: Sequence[str] | None = None,
    titles: Sequence[str] | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> Path:
    """Draw `y`, which is the score or any other name in `metrics.jsonl`. There is a label for each
    of `runs`, and a title for each panel."""
    if x not in ("steps", "seconds"):
        raise InputError(f"{flag('x')} should be steps or seconds, not {x!r}.")
    with figure_file(out) as figure:
        histories = read_histories(runs, labels)
        games = by_game(histories if y == SCORE else _of_metric(histories, y))
        titles = [titles] if isinstance(titles, str) else titles or list(games)
        if len(titles) != len(games):
            raise InputError(f"give a {flag('title')} for each of the panels: {', '.join(games)}.")
        columns = len(games) if len(games) < 4 else math.ceil(math.sqrt(len(games)))
        rows = math.ceil(len(games) / columns)
        figure.set_size_inches(1.6 + 3.8 * columns, 0.5 + 3 * rows)
        styles: dict[str, int] = {}
        for index, (title, members) in enumerate(zip(titles, games.values(), strict=True)):
            axes = figure.add_subplot(rows, columns, index + 1)
            _panel(axes, with_scores(members), x, y, styles)
            axes.set_title(textwrap.fill(printable(title), LABEL_WIDTH))
            axes.set_xlabel(printable(xlabel or x.capitalize()))
            axes.set_ylabel(printable(ylabel or ("Score" if y == SCORE else y)))
    return ShownPath(out).expanduser()


def _logged(history: History, name: str) -> History | None:
    """The run with this metric's values in place of its returns, if it logged any."""
    lines = RunFolder(history.path).read_metrics()
    rows = [(line["step"], line["seconds"], line.get(name), 1) for line in lines]
    numbers = [row for row in rows if all(isinstance(value, int | float) for value in row)]
    if not numbers:
        return None
    steps, seconds, values, ones = np.array(numbers, float).T
    return dataclasses.replace(history, steps=steps, seconds=seconds, returns=values, episodes=ones)


def _of_metric(histories: list[History], name: str) -> list[History]:
    found = [run for history in histories if (run := _logged(history, name))]
    if not found:
        known = {
            key for x in histories for line in RunFolder(x.path).read_metrics() for key in line
        }
        raise InputError(
            f"no run has logged {name!r}.{suggest(name, known)} "
            f"{flag('y')} takes one of {', '.join(sorted(known)) or SCORE}."
        )
    if left_out := {each.path for each in histories} - {each.path for each in found}:
        log.warning(f"left out, as they have no {name}: {', '.join(sorted(map(str, left_out)))}")
    return found


def _panel(axes: Axes, histories: list[History], x: str, y: str, styles: dict[str, int]) -> None:
    lines, labels = [], []
    for group in group_runs(histories):
        style = styles.setdefault(group.label, len(styles))
        lines.append(_curve(axes, group.runs, x, COLOURS[style % len(COLOURS)]))
        lines[-1].set_linestyle(DASHES[style % len(DASHES)])
        count = len(group.runs)
        label = f"{group.label} ({f'{count} runs' if count > 1 else group.runs[0].name})"
        labels.append(textwrap.fill(group.label if group.runs[0].label else label, LABEL_WIDTH))
        if y == SCORE and (
            rivals := [*filter(None, (_logged(r, AGAINST_BEST) for r in group.runs))]
        ):
            lines.append(_curve(axes, rivals, x, COLOURS[style % len(COLOURS)]))
            lines[-1].set(linewidth=1, alpha=0.5)
            labels.append("against its best earlier self")
    baselines = [read_baseline(RunFolder(history.path)) for history in histories]
    if y == SCORE and (scores := [baseline.score for baseline in baselines if baseline]):
        lines.append(axes.axhline(fmean(scores), color="#475569", linestyle=":", linewidth=1))
        labels.append("random play")
    if lines:
        axes.legend(lines, labels, loc="best")
    else:
        axes.text(0.5, 0.5, "No episode has ended yet", ha="center", transform=axes.transAxes)
    axes.set_xlim(left=0)
    if x == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _curve(axes: Axes, runs: list[History], x: str, colour: str) -> Line2D:
    start = min(getattr(run, x).min() for run in runs)
    grid = np.linspace(start, max(getattr(run, x).max() for run in runs), POINTS)
    if len(runs) == 1:
        middle, low, high = smooth(runs[0], x, grid)
    else:
        ends = np.array([run.last["step" if x == "steps" else x] for run in runs])
        # A run that stopped early counts only as far as it went.
        means = np.ma.array([smooth(run, x, grid)[0] for run in runs], mask=grid > ends[:, None])
        middle, low, high = means.mean(axis=0), means.min(axis=0), means.max(axis=0)
    axes.fill_between(grid, low, high, color=colour, alpha=0.16, linewidth=0)
    marker = "o" if grid[0] == grid[-1] else None
    return axes.plot(grid, middle, color=colour, linewidth=2, marker=marker)[0]


def smooth(run: History, x: str, grid: np.ndarray) -> list[np.ndarray]:
    """The mean episode near each point of the grid, and the 10th and 90th percentile update."""
    order = np.argsort(getattr(run, x), kind="stable")
    places, returns, counts = getattr(run, x)[order], run.returns[order], run.episodes[order]
    centres = places[:: math.ceil(len(places) / (2 * POINTS))]
    centres = np.unique([*centres, places[-1]])
    # The window narrows toward the start, where a one-sided mean would flatter a rising curve.
    reach = np.minimum(WINDOW * places[-1], centres - places[0])
    starts = np.searchsorted(places, centres - reach, "left")
    ends = np.searchsorted(places, centres + reach, "right")
    summaries = [
        (np.average(returns[a:b], weights=counts[a:b]), *np.percentile(returns[a:b], (10, 90)))
        for a, b in zip(starts, ends, strict=True)
    ]
    return [np.interp(grid, centres, column) for column in np.transpose(summaries)]
