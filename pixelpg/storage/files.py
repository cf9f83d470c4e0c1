"""Writes that either happen whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pixelpg.errors import RunError

PARTIAL = ".partial"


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


def write_atomically(path: Path, data: bytes) -> None:
    """Write beside the target, sync, and rename over it."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    with writing(path):
        try:
            partial.unlink(missing_ok=True)  # never write through a link that was left there
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise
    with contextlib.suppress(OSError):  # Windows and some network disks can't sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
