"""The commands that use a trained run. Each imports its work late, so that --help is quick."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pixelpg.cli import options


def evaluate(
    run: options.Run,
    env: options.Env = None,
    episodes: options.Episodes = 20,
    seed: options.Seed = 0,
    greedy: options.Greedy = False,
    max_steps: options.MaxSteps = None,
    as_json: options.Json = False,
    trust: options.Trust = False,
) -> None:
    """Score a run on episodes that training never saw."""
    from pixelpg.offline.evaluate import evaluate

    report = evaluate(
        run, env=env, episodes=episodes, seed=seed, greedy=greedy, max_steps=max_steps, trust=trust
    )
    low, high = report.ci95
    text = f"mean {report.mean:.4g} (95% interval {low:.4g} to {high:.4g})"
    print(json.dumps(report) if as_json else text)


def record(
    run: options.Run,
    out: Annotated[Path, Option(metavar="FILE", help="A .gif or .mp4 to write.")],
    env: options.Env = None,
    episodes: options.Episodes = 1,
    seed: options.Seed = 0,
    greedy: options.Greedy = False,
    max_steps: options.MaxSteps = None,
    overlay: Annotated[
        str | None, Option(metavar="NAMES", help="Any of policy,value,saliency,input.")
    ] = None,
    grid: Annotated[bool, Option("--grid", help="Play the episodes at once, in a grid.")] = False,
    before_after: Annotated[
        bool, Option("--before-after", help="Put the oldest checkpoint beside the policy.")
    ] = False,
    trust: options.Trust = False,
) -> None:
    """Record a run at play, as a GIF or an MP4."""
    from pixelpg.offline.record import record

    path = record(
        run,
        out,
        env=env,
        episodes=episodes,
        seed=seed,
        greedy=greedy,
        max_steps=max_steps,
        overlay=overlay,
        grid=grid,
        before_after=before_after,
        trust=trust,
    )
    _wrote(path)


def plot(
    runs: options.Runs,
    out: Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf to write.")],
    x: Annotated[str, Option("--x", metavar="AXIS", help="steps or seconds.")] = "steps",
) -> None:
    """Draw learning curves. Runs that differ only in their seed share a band."""
    from pixelpg.offline.plot import plot

    _wrote(plot(runs, out, x))


def _wrote(path: Path, more: str = "") -> None:
    from pixelpg.offline.outputs import printable

    print(f"Wrote {printable(path)}{more}")


COMMANDS = {"eval": evaluate, "record": record, "plot": plot}
