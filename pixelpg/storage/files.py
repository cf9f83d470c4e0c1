"""Write files whole or not at all, and check the places that users choose for them."""

import contextlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from pixelpg.errors import InputError, RunError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
RENAME_PAUSES = 0.01, 0.03, 0.1, 0.3, 1, 2, 4  # seconds
DEEPEST = 4  # levels of folders, so that a mistaken path isn't searched for long


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a clear error."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"can't write {path}: {error.strerror or error}. What was saved before is unharmed. "
            "Free some space or fix the folder's permissions, then try again."
        ) from None


@contextlib.contextmanager
def usable(path: Path) -> Iterator[None]:
    """The same before any work is done, when the place that the user chose is at fault."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"can't write {path}: {error.strerror}. Choose a place that you can write."
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write. Once that is done, sync it and rename it over `path`."""
    # A folder, because safetensors makes temporary files of its own, which a kill leaves behind.
    scratch = path.with_name(f".{path.name}{PARTIAL}")
    draft = scratch / path.name
    with writing(path):
        discard(scratch)
        scratch.mkdir(parents=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):  # some disks have no permissions
                draft.chmod(scratch.stat().st_mode & 0o666)  # as the umask says
            _rename(draft, path)
        finally:
            discard(scratch)
    with contextlib.suppress(OSError):  # Windows and some network disks can't sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _rename(draft: Path, path: Path) -> None:
    """Windows refuses for as long as another process is reading the old file."""
    for pause in RENAME_PAUSES:
        with contextlib.suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def discard(path: Path) -> None:
    """Remove a file or a folder if it is there. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def checked_file(out: PathLike, suffixes: Sequence[str]) -> Path:
    """Refuse a file that couldn't be written, before the work and without making anything."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"can't write {path}: end the name with {' or '.join(suffixes)}.")
    with usable(path):
        if path.is_dir():
            raise InputError(f"can't write {path}: it is a folder. Name a file.")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        # Not with `tempfile`, which on Windows takes a refusal for a name in use and tries on.
        trial = nearest / f".{uuid.uuid4().hex}{PARTIAL}"
        trial.touch(exist_ok=False)
        trial.unlink()
    return path


def walk(folder: Path, is_leaf: Callable[[Path], object], levels: int = DEEPEST) -> Iterator[Path]:
    """This folder and those beneath it, in natural order. Nothing beneath a leaf is visited."""
    yield folder
    # `Path.is_dir` raises on overlong names.
    if levels and os.path.isdir(folder) and not is_leaf(folder):  # noqa: PTH112
        for each in sorted(folder.glob("[!.]*/"), key=natural_key):
            yield from walk(each, is_leaf, levels - 1)


def natural_key(path: Path) -> tuple[list[str | Decimal], str]:
    """Sorts 2 before 10, whatever the letter case, and 0.25 before 0.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path).casefold())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
