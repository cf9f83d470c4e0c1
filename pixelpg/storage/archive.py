"""A tree of tensors and plain values, as one safetensors file with a version and a checksum.

The metadata key `pixelpg` holds JSON: `format`, `version`, `sha256` and `tree`. In the tree,
`{"$tensor": name}` and `{"$array": name}` stand for the file's tensors.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from pixelpg.errors import InputError
from pixelpg.storage.files import replacing
from pixelpg.types import State

VERSIONS = {"policy": 3, "checkpoint": 3}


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
            raise OSError(str(error).rpartition("I/O error: ")[2]) from None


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
            _check_version(path, header["format"], header["version"])
            if kind not in (None, header["format"]):
                raise ValueError(f"it is a {header['format']}, not a {kind}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(header["version"], header["tree"], arrays) != header["sha256"]:
            raise ValueError("its checksum is wrong")
        return join_tree(header["tree"], arrays)
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"can't read {path}: permission denied. Fix its permissions.") from None
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(
            f"{path} is cut off, damaged or no pixelpg file ({error}). Copy it again, or use one "
            "of the run's checkpoints."
        ) from None


def split_tree(tree: State) -> tuple[Any, dict[str, np.ndarray]]:
    """Plain values and arrays. These also suit another process: a pickled tensor would take its
    device along, and all of the storage that it is a view of."""
    arrays: dict[str, np.ndarray] = {}
    return _pack(tree, "", arrays), arrays


def _check_version(path: Path, kind: str, version: int) -> None:
    if version < 1:
        raise ValueError(f"there is no format {version}")
    if version > VERSIONS[kind]:
        raise InputError(
            f"{path} is in {kind} format {version}, and this pixelpg reads up to "
            f"{VERSIONS[kind]}. Upgrade to a pixelpg that reads format {version}."
        )


def _pack(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, dict):
        return {key: _pack(item, f"{name}/{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pack(item, f"{name}/{index}", arrays) for index, item in enumerate(value)]
    is_tensor = hasattr(value, "detach")
    if not (is_tensor or isinstance(value, np.ndarray)):
        return value
    name = name[1:] if name[1:] not in arrays else f"{name[1:]}#{len(arrays)}"
    arrays[name] = np.asarray(value.detach().cpu() if is_tensor else value, order="C")
    return {"$tensor" if is_tensor else "$array": name}


def join_tree(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [join_tree(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return arrays[value["$array"]]
    if "$tensor" in value:
        import torch  # only here, so that reading logs and settings doesn't load it

        return torch.from_numpy(arrays[value["$tensor"]])
    return {key: join_tree(item, arrays) for key, item in value.items()}


def _checksum(version: int, packed: Any, arrays: dict[str, np.ndarray]) -> str:
    covered = [version, packed] if version >= 3 else packed  # earlier ones left the version out
    digest = hashlib.sha256(json.dumps(covered).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
