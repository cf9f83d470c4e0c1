"""The commands that use a trained run. Each imports its work late, so that --help is quick."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Argument, Context, Option

from pixelpg.cli import options
from pixelpg.config.layers import parse_assignments
from pixelpg.errors import RunError, printable

Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Play a variant, such as env.kwargs.level=2."),
]
Table = Annotated[Path | None, Option(metavar="FILE", help="A .csv, .md or .tex to write.")]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="TEXT", help="Once for each RUN, in their order.")
]


def evaluate(
    context: Context,
    run: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs, folders of them, or policy files.")
    ],
    env: options.Env = None,
    episodes: Annotated[
        int | None,
        Option(min=1, metavar="N", help="How many episodes.  [default: 20, or a whole dataset]"),
    ] = None,
    seed: options.Seed = 0,
    greedy: options.Greedy = False,
    max_steps: options.MaxSteps = None,
    as_json: options.Json = False,
    all_checkpoints: Annotated[
        bool, Option("--all-checkpoints", help="Score each kept checkpoint, and mark the best.")
    ] = False,
    dataset: Annotated[
        Path | None, Option(metavar="DIR", help="Estimate from logged episodes instead of playing.")
    ] = None,
    trust: options.Trust = False,
    assignments: Changes = None,
    perturb: Annotated[
        bool, Option("--perturb", help="Also score with slightly changed pictures.")
    ] = False,
    out: Table = None,
    against: options.Against = None,
) -> None:
    """Score runs on episodes that training never saw."""
    from pixelpg.evaluation.evaluate import evaluate
    from pixelpg.evaluation.reports import describe_evaluation

    with _stdout_reserved():
        runs, config = run if len(run) > 1 else run[0], parse_assignments(assignments or ())
        report = evaluate(**options.given(context, run=runs, config=config))
    print(json.dumps(report) if as_json else describe_evaluation(report))
    if report.get("failed"):
        raise RunError(f"these runs have no score: {', '.join(report.failed)}. See the warnings.")


def record(
    context: Context,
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
        bool, Option("--before-after", help="Put an early policy beside the latest.")
    ] = False,
    trust: options.Trust = False,
    against: options.Against = None,
) -> None:
    """Record a run at play, as a GIF or an MP4."""
    from pixelpg.recording.record import record

    _wrote(record(**options.given(context)))


def plot(
    runs: options.Runs,
    out: Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf to write.")],
    x: Annotated[str, Option("--x", metavar="AXIS", help="steps or seconds.")] = "steps",
    y: Annotated[str, Option("--y", metavar="NAME", help="Any name in metrics.jsonl.")] = "score",
    labels: Labels = None,
    titles: Annotated[
        list[str] | None, Option("--title", metavar="TEXT", help="Once for each panel.")
    ] = None,
    xlabel: Annotated[str | None, Option(metavar="TEXT", help="Beneath the x axis.")] = None,
    ylabel: Annotated[str | None, Option(metavar="TEXT", help="Beside the y axis.")] = None,
    trust: options.UnusedTrust = False,
) -> None:
    """Draw learning curves. Runs that differ only in their seed share a band."""
    from pixelpg.evaluation.plot import plot

    _wrote(plot(runs, out, x, y, labels=labels, titles=titles, xlabel=xlabel, ylabel=ylabel))


def compare(
    context: Context,
    runs: options.Runs,
    episodes: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Rank by so many held-out episodes of each saved policy."),
    ] = None,
    seed: options.Seed = 0,
    greedy: options.Greedy = False,
    max_steps: options.MaxSteps = None,
    assignments: Changes = None,
    labels: Labels = None,
    out: Table = None,
    as_json: options.Json = False,
    trust: options.Trust = False,
) -> None:
    """Say which settings end with the better score, over their seeds."""
    from pixelpg.evaluation.compare import compare
    from pixelpg.evaluation.reports import describe_comparison

    with _stdout_reserved():
        report = compare(**options.given(context, config=parse_assignments(assignments or ())))
    print(json.dumps(report) if as_json else describe_comparison(report))


def predict(
    run: options.Run,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files or folders.")],
    as_json: options.Json = False,
    allow_truncated: Annotated[
        bool, Option("--allow-truncated", help="Read what there is of a cut-off image.")
    ] = False,
    trust: options.Trust = False,
) -> None:
    """Give the action and its probabilities for image files."""
    from pixelpg.evaluation.predict import predict
    from pixelpg.evaluation.reports import describe_predictions

    with _stdout_reserved():
        predictions = predict(run, images, allow_truncated, trust)
    print(json.dumps(predictions) if as_json else describe_predictions(predictions))


def collect(
    context: Context,
    run: options.Run,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the dataset.")],
    env: options.Env = None,
    episodes: options.Episodes = 100,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Picks the episodes.  [default: new ones]")
    ] = None,
    max_steps: options.MaxSteps = None,
    trust: options.Trust = False,
    format: Annotated[str, Option(metavar="NAME", help="npz or minari.")] = "npz",
) -> None:
    """Log a policy's episodes, for `eval --dataset` and `train --demos`."""
    from pixelpg.evaluation.episodes import log_episodes

    played = log_episodes(**options.given(context))
    steps, score = sum(each.length for each in played), fmean(each.score for each in played)
    _wrote(out, f": {len(played):,} episodes, {steps:,} steps, mean score {score:.4g}")


def export(
    run: options.Run,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    trust: options.Trust = False,
) -> None:
    """Write one ONNX file that goes from raw observation to action."""
    from pixelpg.exporting.write import write_model

    exported = write_model(run, out, trust)
    _wrote(exported.path, f", checked against the agent (largest gap {exported.gap:.1g})")
    for name, kind in exported.inputs.items():
        print(f"  input   {printable(name)}: {kind}")
    for name in exported.outputs:
        print(f"  output  {printable(name)}")


def _stdout_reserved() -> contextlib.AbstractContextManager[object]:
    """What the user's environment or encoder prints would spoil the JSON."""
    return contextlib.redirect_stdout(sys.stderr)


def _wrote(path: Path, more: str = "") -> None:
    print(f"Wrote {printable(path)}{more}")


COMMANDS: dict[str, Callable[..., None]] = {
    "eval": evaluate,
    "record": record,
    "plot": plot,
    "compare": compare,
    "predict": predict,
    "collect": collect,
    "export": export,
}
