"""The `pixelpg` command, and how its failures become messages and exit codes."""

import logging
import shlex
import sys
import traceback
from typing import Annotated

import typer

from pixelpg import __version__
from pixelpg.cli import offline, training
from pixelpg.errors import InputError, RunError, Untrusted, log, show_cause

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _name, _command in {
    "train": training.train,
    "resume": training.resume,
    **offline.COMMANDS,
}.items():
    app.command(_name)(_command)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Train reinforcement-learning agents from pixels."""
    if context.invoked_subcommand is None:
        print(f"pixelpg {__version__}" if version else context.get_help())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: the progress bar swaps sys.stderr, to print above itself.
        print(f"warning: {record.getMessage()}", file=sys.stderr)


def run(arguments: list[str]) -> int:
    """Run a command and return its exit code."""
    notices = _Notices()
    log.addHandler(notices)
    try:
        command = typer.main.get_command(app)
        with command.make_context("pixelpg", list(arguments)) as context:
            command.invoke(context)
        return 0
    except typer.Exit as done:
        return done.exit_code
    except Untrusted as error:
        extra = ["--env", error.env] if error.env else ["--trust"]
        again = shlex.join(["pixelpg", *arguments, *extra])
        also = " (or add --trust)" if error.env else ""
        return _fail(2, f"{error.reason} If you trust the run{also}, type: {again}")
    except InputError as error:
        return _fail(2, str(error))
    except RunError as error:
        show_cause(error)
        return _fail(1, str(error))
    except KeyboardInterrupt as stop:
        return _fail(130, str(stop) or "interrupted")
    except Exception as error:
        if hasattr(error, "format_message"):  # a usage error, from whichever click typer uses
            return _fail(2, f"{error.format_message()} See --help.")
        traceback.print_exc()
        return _fail(1, f"{type(error).__name__}: {error}")
    finally:
        log.removeHandler(notices)


def _fail(code: int, message: str) -> int:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return code


def main() -> None:
    sys.exit(run(sys.argv[1:]))
