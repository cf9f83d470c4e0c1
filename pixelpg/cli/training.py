"""The commands that train, and the one that says what training would do."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from pixelpg.algorithms import LEARNERS, preset_names
from pixelpg.cli import options
from pixelpg.errors import InputError, command_line, printable
from pixelpg.storage.runs import RunFolder, team_scores
from pixelpg.storage.trust import Trust
from pixelpg.training import api
from pixelpg.training.job import Interrupted, Run

# Text, so that 1e6 and 1_000_000 reach the settings' own parser.
Steps = Annotated[str | None, Option(metavar="N", help="Total steps, summed over workers.")]
Device = Annotated[str | None, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[int | None, Option(metavar="N", help="Synchronous workers on this machine.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeat as needed.")
]
Algo = Annotated[
    str | None, Option(metavar="NAME", help=f"{', '.join(LEARNERS)} or file.py:Learner.")
]
Preset = Annotated[str | None, Option(metavar="NAME", help=", ".join(preset_names()) + ".")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings.")]
OnUpdate = Annotated[
    str | None,
    Option(
        metavar="FILE.py:NAME", help="A function to call after each update. True stops the run."
    ),
]
ENV_HELP = (
    "A Gymnasium or PettingZoo id, package.module:name, path/file.py:name, a pygame script, or a "
    "web page's file or URL."
)


def train(
    context: Context,
    env: Annotated[str | None, Argument(help=f"{ENV_HELP} The default is Slingshot.")] = None,
    algo: Algo = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Steps = None,
    stop_at: Annotated[
        float | None, Option(metavar="SCORE", help="Stop when the training score reaches this.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seed of every random stream.")] = None,
    device: Device = None,
    workers: Workers = None,
    checkpoint_every: Annotated[
        str | None, Option(metavar="STEPS", help="Steps between checkpoints.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder for the run.")] = None,
    start_from: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Start with this run's policy and preprocessing."),
    ] = None,
    demos: Annotated[
        Path | None, Option(metavar="DIR", help="Imitate this dataset first; with --steps 0, only.")
    ] = None,
    on_update: OnUpdate = None,
    seeds: Annotated[
        str | None, Option(metavar="0,1,2", help="Train a run for each, and compare them.")
    ] = None,
    keys: options.Keys = None,
    score: options.Score = None,
    over: options.Over = None,
) -> None:
    """Train an agent and write a run folder."""
    settings = options.settings(config, assignments)
    _report(context, lambda: api.train(**options.given(context, config=settings)))


def resume(
    context: Context,
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    steps: Steps = None,
    env: options.Env = None,
    device: Device = None,
    workers: Workers = None,
    trust: options.Trust = False,
    algo: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Name the run's own learner again.")
    ] = None,
    on_update: OnUpdate = None,
) -> None:
    """Go on from a run's newest checkpoint."""
    _report(context, lambda: api.resume(**options.given(context)))


def _report(context: Context, work: Callable[[], Run | list[Run]]) -> None:
    program = context.find_root().info_name
    leads = os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ
    hook = ["--on-update", name] if (name := context.params["on_update"]) else []
    try:
        run = work()
    except Interrupted as stop:
        hint = f". Go on with: {program} {_arguments('resume', stop.run, *hook)}" if leads else ""
        raise KeyboardInterrupt(f"{stop}{hint}") from None
    if not leads:
        return
    if isinstance(run, list):
        return _report_seeds(program, run)
    print(_outcome(run))
    if run.diagnosis:
        print(*map(printable, run.diagnosis.splitlines()), sep="\n")
    if total := sum(run.time_spent.values()):
        print("Time:", ", ".join(f"{name} {s / total:.0%}" for name, s in run.time_spent.items()))
    print("Next:")
    print(" ", program, _arguments("eval", run))
    print(" ", program, _arguments("record", run, "--out", str(run.path / "play.gif")))
    print(" ", program, command_line(["plot", str(run.path), "--out", str(run.path / "curve.png")]))
    print(" ", program, _arguments("resume", run, "--steps", str(2 * run.steps or 50_000), *hook))


def _report_seeds(program: str | None, runs: list[Run]) -> None:
    from pixelpg.evaluation.compare import compare  # scipy is slow to import
    from pixelpg.evaluation.reports import describe_comparison

    print(*map(_outcome, runs), sep="\n")
    if any(run.score is not None for run in runs):
        print(describe_comparison(compare(runs)))
    parent = runs[0].path.parent
    print("Next:")
    print(" ", program, _arguments("eval", runs[0]))
    print(" ", program, command_line(["plot", str(parent), "--out", str(parent / "curves.png")]))


def _outcome(run: Run) -> str:
    spent = f"{run.steps:,} steps and {run.seconds:,.0f} s"
    return f"{_headline(run)} after {spent}. Saved in {printable(run.path)}"


def _arguments(name: str, run: Run, *more: str) -> str:
    config, trust = RunFolder(run.path).read_config(), Trust(run)
    words = [name, str(run.path), *more]
    try:
        trust.env(config.env)
        for team, encoder in config.encoders.items():
            trust.encoder(encoder, team)
        if name == "resume":
            trust.algo(config.algo)
    except InputError:
        words.append("--trust")
    return command_line(words)


def _headline(run: Run) -> str:
    """With several teams, each one's score: in a zero-sum game their mean is always 0."""
    if not run.steps:
        return "Imitated"
    if run.score is None:
        return "No episode has ended"
    last = RunFolder(run.path).read_metrics()[-1:]
    teams = team_scores(last[0]) if last else {}
    if len(teams) < 2:
        return f"Score {run.score:.4g}"
    return "Scores " + ", ".join(f"{printable(team)} {score:.4g}" for team, score in teams.items())


def check(
    context: Context,
    env: Annotated[str | None, Argument(help=f"{ENV_HELP} The default is Slingshot.")] = None,
    algo: Algo = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    out: Annotated[
        Path, Option(metavar="FILE.png", help="Where the picture of the network's input goes.")
    ] = Path("pixelpg-check.png"),
    as_json: options.Json = False,
    keys: options.Keys = None,
    score: options.Score = None,
    over: options.Over = None,
) -> None:
    """Step an environment briefly, and report what the network will see."""
    from pixelpg.planning.check import check  # here, as it loads torch

    settings = options.settings(config, assignments)
    findings = check(**options.given(context, config=settings))
    print(json.dumps(findings) if as_json else findings)


COMMANDS: dict[str, Callable[..., None]] = {"train": train, "resume": resume, "check": check}
