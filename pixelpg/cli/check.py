"""The command that reports what pixelpg will make of an environment."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pixelpg.cli import options
from pixelpg.cli.training import ENV_HELP, Algo, Assignments, ConfigFile, Preset
from pixelpg.config.reading import merge, parse_assignments, read_file
from pixelpg.training import checking


def check(
    env: Annotated[str | None, Argument(help=f"{ENV_HELP} The default is Slingshot.")] = None,
    algo: Algo = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    out: Annotated[
        Path, Option(metavar="FILE.png", help="Where the picture of the network's input goes.")
    ] = checking.PICTURE,
    as_json: options.Json = False,
) -> None:
    """Step an environment briefly, and report what the network will see."""
    settings = merge(read_file(config) if config else {}, parse_assignments(assignments or ()))
    findings = checking.check(env, algo, preset=preset, config=settings, out=out)
    print(json.dumps(findings) if as_json else findings)
