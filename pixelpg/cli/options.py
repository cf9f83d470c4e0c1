"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from pixelpg.config.layers import Layer, parse_assignments

Run = Annotated[Path, Argument(metavar="RUN", help="A run folder, or a policy file.")]
Runs = Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")]
Env = Annotated[
    str | None, Option("--env", metavar="ENV", help="Use this environment instead of the run's.")
]
Trust = Annotated[bool, Option("--trust", help="Import the Python code that the run names.")]
# So that one command line suits every command that takes a run.
UnusedTrust = Annotated[bool, Option("--trust", help="No effect: this reads logs alone.")]
Episodes = Annotated[int, Option(min=1, metavar="N", help="How many episodes to play.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Picks the levels and the sampled actions.")]
Greedy = Annotated[bool, Option("--greedy", help="Take the likeliest action instead of sampling.")]
MaxSteps = Annotated[int | None, Option(min=1, metavar="N", help="Cut each episode here.")]
Keys = Annotated[
    str | None,
    Option("--keys", metavar="KEYS", help="A script's or page's actions: left,right,up+space."),
]
Score = Annotated[
    str | None, Option("--score", metavar="CODE", help="Its score, such as player.score.")
]
Over = Annotated[
    str | None, Option("--over", metavar="CODE", help='Its ending, such as "lives <= 0".')
]
Against = Annotated[
    str | None,
    Option(metavar="WHO", help="Takes the other seats: random, a run, or file.py:function."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def given(context: Context, **changes: Any) -> dict[str, Any]:
    """A command's parameters, for the function of the same name."""
    params = context.params | changes
    return {key: value for key, value in params.items() if key not in ("as_json", "assignments")}


def settings(file: Path | None, assignments: list[str] | None) -> tuple[Path | None, Layer]:
    """`--config`, and `--set` over it."""
    return file, parse_assignments(assignments or ())
