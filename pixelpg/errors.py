"""The errors that pixelpg raises on purpose, its notices, and the words in them."""

import contextlib
import difflib
import importlib
import logging
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

log = logging.getLogger("pixelpg")
CHECKOUT = Path(__file__).parents[1]  # or site-packages, after an ordinary install


class PixelpgError(Exception):
    """Base class of the errors that pixelpg raises on purpose."""


class InputError(PixelpgError, ValueError):
    """A setting, file or argument is wrong. The command exits with 2."""


class RunError(PixelpgError, RuntimeError):
    """Work began and could not go on. The command exits with 1."""


class Unresponsive(RunError):
    """An environment stalled, or its process ended."""


class PeerLost(RunError):
    """Another worker failed or fell silent; this one is only the witness."""


class Untrusted(InputError):
    """A run names code or files. `env` is the environment to name again, if that is enough."""

    def __init__(self, reason: str, env: str | None = None) -> None:
        super().__init__(reason, env)
        self.reason, self.env = reason, env

    def __str__(self) -> str:
        again = "name the environment again (env=...), or " if self.env else ""
        return f"{self.reason} If you trust the run, {again}pass trust=True."


class EnvFault(InputError):
    """A value from an environment that can't be used.

    It is bad input where the user passed the value in; `EnvGuard` makes it a failure of the run.
    """


class Audience:
    """Messages name flags for someone at the command line, and arguments for someone in Python."""

    uses_flags = False


def flag(name: str, value: str = "") -> str:
    """How the user spells this argument, as in `--max-steps` or `max_steps`."""
    if Audience.uses_flags:
        return f"--{name.replace('_', '-')} {value}".rstrip()
    return f'{name}="{value}"' if value else f"`{name}`"


def command(name: str) -> str:
    """How the user spells this function, as in `pixelpg resume` or `pixelpg.resume`."""
    if Audience.uses_flags:
        return f"`pixelpg {'eval' if name == 'evaluate' else name}`"
    return f"`pixelpg.{name}`"


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            report("warning", message)


@contextlib.contextmanager
def printing_notices(uses_flags: bool) -> Iterator[None]:
    handler, Audience.uses_flags = _Notices(), uses_flags
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        Audience.uses_flags = False


def printable(name: object) -> str:
    """Text with its control characters and undecodable bytes spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))


def brief(value: object) -> str:
    """The start of a value, to quote in a message."""
    try:
        return f"{value!r:.60}"
    except ValueError:  # Python won't spell an integer of thousands of digits
        return "a huge number"


def command_line(words: Iterable[object]) -> str:
    """A command to be typed into this system's shell."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return printable(join([str(word) for word in words]))


def report(kind: str, message: str) -> None:
    """Print one line on stderr. Text from a stranger's file can't steer the terminal."""
    line = printable(" ".join(message.splitlines()))
    with contextlib.suppress(OSError):  # whoever read stderr may have gone
        print(f"{kind}: {line}", file=sys.stderr, flush=True)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the closest known word, or nothing."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module}, which is in the {extra!r} extra. {_how_to_install(extra)}"
        ) from error


def _how_to_install(extra: str) -> str:
    install = f"{command_line([sys.executable])} -m pip install"
    if (CHECKOUT / "pyproject.toml").is_file():
        return f'In {CHECKOUT}, run: {install} -e ".[{extra}]"'
    # This Python has pixelpg already, so pip fetches the extra's packages alone.
    return f'Run: {install} "pixelpg[{extra}]"'
