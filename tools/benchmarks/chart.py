"""The README's picture: Pong's score against wall-clock time."""

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# Stable-Baselines3's published log (DLR-RM/rl-trained-agents): the mean of the last 100 episodes.
PEER_CURVE = {0: -20.7, 500_000: -18.8, 1_000_000: -12.1, 2_000_000: 14.8}
OURS, THEIRS = "#1769aa", "#c2571a"


def draw(results: dict[str, Any], path: Path) -> None:
    pong, speed = (
        results["pong"],
        median(run["peer_steps_per_second"] for run in results["pong"]["runs"].values()),
    )
    figure = Figure(figsize=(8, 3.6), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    for index, run in enumerate(pong["runs"].values()):
        _, seconds, score = np.transpose(run["curve"])
        label = None if index else f"pixelpg, {len(pong['runs'])} seeds"
        axes.plot(seconds / 60, score, color=OURS, linewidth=1.3, label=label)
    minutes = np.array(list(PEER_CURVE)) / speed / 60
    label = "Stable-Baselines3: published log, at its speed here"
    axes.plot(minutes, list(PEER_CURVE.values()), "o--", color=THEIRS, markersize=4, label=label)
    for seconds, colour in ((pong["median_seconds"], OURS), (pong["peer_seconds"], THEIRS)):
        axes.plot(seconds / 60, 18, "o", color=colour)
        text = f"{seconds / 60:.{int(seconds < 600)}f} min"
        axes.annotate(text, (seconds / 60, 20), color=colour, ha="center", weight="bold")
    axes.axhline(18, color="0.6", linewidth=0.8, zorder=0)
    cores = results["machines"]["pong"]["cores"]
    axes.set(xlabel="minutes", ylabel="score", ylim=(-22, 25))
    axes.set_title(f"Time to 18 on Pong, on {cores} CPU cores", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center", bbox_to_anchor=(0.4, 0.62))
    figure.savefig(path)
