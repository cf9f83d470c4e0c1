"""Where results and progress go, and how files are ordered and named to people."""

import contextlib
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from pixelpg.errors import InputError
from pixelpg.storage.files import PARTIAL, usable
from pixelpg.storage.runs import PathLike


def checked_file(out: PathLike, suffixes: Sequence[str]) -> Path:
    """Refuse a file that couldn't be written, before the work and without making anything."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"can't write {path}: end the name with {' or '.join(suffixes)}.")
    with usable(path):
        if path.is_dir():
            raise InputError(f"can't write {path}: it is a folder. Name a file.")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        _try_writing(nearest)
    return path


def make_folder(path: Path) -> None:
    with usable(path):
        path.mkdir(parents=True, exist_ok=True)
        _try_writing(path)


def _try_writing(folder: Path) -> None:
    """Not with `tempfile`, which on Windows takes a refusal for a name in use and tries on."""
    trial = folder / f".{uuid.uuid4().hex}{PARTIAL}"
    trial.touch(exist_ok=False)
    trial.unlink()


def natural_key(path: Path) -> tuple[list[str | Decimal], str]:
    """Sorts 2 before 10, whatever the letter case, and 0.25 before 0.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path).casefold())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


@contextlib.contextmanager
def progress(what: str, total: int | None) -> Iterator[Callable[[], None]]:
    """A counter on a terminal, and nothing elsewhere. Call the result to advance it."""
    columns = "{task.description}", MofNCompleteColumn(), TimeElapsedColumn()
    if not sys.stderr.isatty():
        yield lambda: None
        return
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)
