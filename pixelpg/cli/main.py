"""The `pixelpg` command, and how its failures become messages and exit codes."""

import contextlib
import glob
import io
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from pixelpg import __version__
from pixelpg.backend.guard import clock
from pixelpg.cli import interactive, policies, training
from pixelpg.errors import InputError, RunError, Untrusted, command_line, printing_notices, report

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _name, _command in (training.COMMANDS | policies.COMMANDS | interactive.COMMANDS).items():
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
    argv, sys.argv = sys.argv, sys.argv[:1]  # an environment may have a parser of its own
    try:
        command: Any = typer.main.get_command(app)
        options = (option for each in command.commands.values() for option in each.params)
        valued = {name for o in options if not getattr(o, "is_flag", True) for name in o.opts}
        arguments = expand_patterns(arguments, valued)
        with (
            printing_notices(uses_flags=True),
            command.make_context(program, list(arguments)) as context,
        ):
            command.invoke(context)
        sys.stdout.flush()
        return 0
    except typer.Exit as done:
        return done.exit_code
    except Untrusted as error:
        extra = ["--env", error.env] if error.env else ["--trust"]
        again = f"{program} {command_line([*arguments, *extra])}"
        also = " (or add --trust)" if error.env else ""
        return _fail(2, f"{error.reason} If you trust the run{also}, type: {again}")
    except InputError as error:
        return _fail(2, str(error))
    except RunError as error:
        if error.__cause__:  # the user's own code failed
            traceback.print_exception(error.__cause__)
        return _fail(1, str(error))
    except BrokenPipeError:  # whoever read the output has read enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt as stop:
        return _fail(130, str(stop) or "interrupted")
    except (Exception, SystemExit) as error:  # the user's own code may call sys.exit
        if hasattr(error, "format_message"):  # a usage error, from whichever click typer uses
            return _fail(2, f"{error.format_message().rstrip('.')}. See --help.")
        traceback.print_exc()
        return _fail(1, f"{type(error).__name__}: {error}")
    finally:
        sys.argv = argv


def _fail(code: int, message: str) -> int:
    report("error", message)
    return code


def _program() -> str:
    """What to type to get this command, also from a virtual environment that isn't active."""
    if shutil.which("pixelpg"):
        return "pixelpg"
    is_script = Path(sys.argv[0]).stem == "pixelpg"
    return command_line([sys.argv[0]] if is_script else [sys.executable, "-m", "pixelpg"])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # tidy up as for Ctrl-C
    clock.give_up = lambda message: os._exit(_fail(1, message))  # every save is whole already
    prepare_streams(reserve_stdout="--json" in sys.argv)
    code = run(sys.argv[1:], _program())
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    sys.stdout = sys.stderr  # for what an environment prints as the interpreter ends
    sys.exit(code)


def expand_patterns(arguments: list[str], take_values: Collection[str]) -> list[str]:
    """Windows' shells leave `runs/*` to the program. The values of options stay as they are."""
    expanded: list[str] = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_pattern = any(sign in word for sign in "*?") and before not in take_values
        matches = glob.glob(os.path.expanduser(word)) if is_pattern else []  # noqa: PTH111, PTH207
        expanded += sorted(matches) if matches and not os.path.lexists(word) else [word]
    return expanded


def prepare_streams(reserve_stdout: bool) -> None:
    """Spell out what the encoding lacks. With `reserve_stdout` only `sys.stdout` reaches it, and
    what native code or a child process prints goes to stderr."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    sys.stdout.reconfigure(errors="backslashreplace")
    if reserve_stdout:
        sys.stdout.flush()
        own = os.dup(1)
        os.dup2(2, 1)
        sys.stdout = os.fdopen(own, "w", encoding=sys.stdout.encoding, errors="backslashreplace")
