"""Know the runs that this account trained, as Jupyter knows the notebooks that you ran.

A run holds an HMAC of each thing that it names, under a key that never leaves the home folder.
The place and contents of the files that those things would import are signed with them.
"""

import contextlib
import hashlib
import hmac
import importlib.util
import json
import os
import secrets
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from pixelpg.errors import InputError
from pixelpg.storage.files import write_atomically
from pixelpg.storage.runs import RunFolder

SIGNATURES = ".signatures"
KEY_BYTES = 32
MAX_BYTES = 1_000_000


class Claim(NamedTuple):
    """That the user named this code, with these arguments."""

    role: str
    references: tuple[str, ...] = ()
    arguments: Any = None


def sign(folder: RunFolder, claims: Iterable[Claim]) -> None:
    """With no home folder to keep a key in, the run stays a stranger's."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _key_path()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # runs may start together
            if not _key():
                path.touch(0o600)
                path.write_bytes(secrets.token_bytes(KEY_BYTES))
    if key := _key():
        marks = _marks(folder) | {_mark(key, claim) for claim in claims}
        write_atomically(folder.inside(SIGNATURES), b"\n".join(sorted(marks)))


def is_signed(folder: RunFolder, claim: Claim) -> bool:
    key, marks = _key(), _marks(folder)
    return bool(key and marks) and _mark(key, claim) in marks


def _key_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "pixelpg", "key")


def _key() -> bytes:
    with contextlib.suppress(OSError, RuntimeError):
        if len(key := _key_path().read_bytes()) == KEY_BYTES:
            return key
    return b""


def _marks(folder: RunFolder) -> set[bytes]:
    with contextlib.suppress(OSError, InputError), folder.inside(SIGNATURES).open("rb") as file:
        return set(file.read(MAX_BYTES).split())
    return set()


def _mark(key: bytes, claim: Claim) -> bytes:
    sources = [_source(name.rpartition(":")[0]) for name in claim.references]
    text = json.dumps([*claim, sources], sort_keys=True, default=str)
    return hmac.new(key, text.encode(), "sha256").hexdigest().encode()


def _source(location: str) -> tuple[str, str] | None:
    """The file that importing this would run, and its checksum."""
    with contextlib.suppress(OSError, ValueError, ImportError, RuntimeError):
        name = location if location.endswith(".py") else _module_file(location)
        if name and (path := Path(name).expanduser().resolve()).is_file():
            with path.open("rb") as file:
                return str(path), hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _module_file(module: str) -> str | None:
    """Found part by part, since `find_spec` would import the packages on the way."""
    if module == "__main__":  # is running already
        return None
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    top, *parts = module.split(".")
    spec = importlib.util.find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return spec.origin if spec else None
