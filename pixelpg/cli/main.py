"""The `pixelpg` command, and how its failures become messages and exit codes."""

import shlex
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from pixelpg import __version__
from pixelpg.cli import check, policies, training
from pixelpg.errors import InputError, RunError, Untrusted, printing_notices, report, show_cause

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
COMMANDS: dict[str, Callable[..., None]] = {"train": training.train, "resume": training.resume}
for _name, _command in (COMMANDS | {"check": check.check} | policies.COMMANDS).items():
    app.command(_name)(_command)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Train reinforcement-learning agents from pixels."""
    if context.invoked_subcommand is None:
        print(f"pixelpg {__version__}" if version else context.get_help())


def run(arguments: list[str], program: str = "pixelpg") -> int:
    """Run a command and return its exit code. Hints start with `program`."""
    try:
        command = typer.main.get_command(app)
        with printing_notices(), command.make_context(program, list(arguments)) as context:
            command.invoke(context)
        return 0
    except typer.Exit as done:
        return done.exit_code
    except Untrusted as error:
        extra = ["--env", error.env] if error.env else ["--trust"]
        again = f"{program} {shlex.join([*arguments, *extra])}"
        also = " (or add --trust)" if error.env else ""
        return _fail(2, f"{error.reason} If you trust the run{also}, type: {again}")
    except InputError as error:
        return _fail(2, str(error))
    except RunError as error:
        show_cause(error)
        return _fail(1, str(error))
    except KeyboardInterrupt as stop:
        return _fail(130, str(stop) or "interrupted")
    except (Exception, SystemExit) as error:  # the user's own code may call sys.exit
        if hasattr(error, "format_message"):  # a usage error, from whichever click typer uses
            return _fail(2, f"{error.format_message().rstrip('.')}. See --help.")
        traceback.print_exc()
        return _fail(1, f"{type(error).__name__}: {error}")


def _fail(code: int, message: str) -> int:
    report("error", message)
    return code


def _program() -> str:
    """What to type to get this command, also from a virtual environment that isn't active."""
    if shutil.which("pixelpg"):
        return "pixelpg"
    is_script = Path(sys.argv[0]).stem == "pixelpg"
    return shlex.join([sys.argv[0]] if is_script else [sys.executable, "-m", "pixelpg"])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # tidy up as for Ctrl-C
    sys.exit(run(sys.argv[1:], _program()))
