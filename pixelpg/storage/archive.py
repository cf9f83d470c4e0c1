"""A tree of tensors and plain values, as one safetensors file with a version and a checksum.

The metadata key `pixelpg` holds JSON: `format`, `version`, `sha256` and `tree`, which refers to the
file's tensors as `backend/serialise.py` describes.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from pixelpg.backend.serialise import join_tree, split_tree
from pixelpg.errors import InputError
from pixelpg.specs import State
from pixelpg.storage.files import replacing
from pixelpg.storage.migrations import VERSIONS, check_version, checksummed_part, upgrade_policy


class Damaged(InputError):
    """A file is cut off or corrupt."""


def save_archive(path: Path, kind: str, tree: State) -> None:
    packed, arrays = split_tree(tree)
    checksum = _checksum(VERSIONS[kind], packed, arrays)
    header = {"format": kind, "version": VERSIONS[kind], "sha256": checksum}
    metadata = {"pixelpg": json.dumps(header | {"tree": packed})}
    with replacing(path) as draft:
        try:  # straight to the file: making the bytes first would need a replay's memory thrice
            safetensors.numpy.save_file(arrays, draft, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from None


def load_archive(path: Path, kind: str | None = None) -> State:
    """With `kind`, a file of another kind counts as damaged."""
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path.")
    try:
        path.open("rb").close()  # safetensors would call a forbidden file a missing one
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "pixelpg" not in metadata:
                raise Damaged(f"{path} wasn't written by pixelpg. Give a run or its policy file.")
            header = json.loads(metadata["pixelpg"])
            check_version(path, header["format"], header["version"])
            if kind not in (None, header["format"]):
                raise ValueError(f"it is a {header['format']}, not a {kind}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(header["version"], header["tree"], arrays) != header["sha256"]:
            raise ValueError("its checksum is wrong")
        return upgrade_policy(join_tree(header["tree"], arrays))
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"can't read {path}: permission denied. Fix its permissions.") from None
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(
            f"{path} is cut off, damaged or no pixelpg file ({error}). Copy it again, or use one "
            "of the run's checkpoints."
        ) from None


def _checksum(version: int, packed: Any, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(checksummed_part(version, packed)).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@contextlib.contextmanager
def describing_damage() -> Iterator[None]:
    """For reading a policy whose checksum is right, but whose parts may not belong together."""
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        reason = " ".join(str(error).split())
        raise Damaged(
            f"the saved policy doesn't fit its own description ({reason:.300}). Copy it again, "
            "or use one of the run's checkpoints."
        ) from None
