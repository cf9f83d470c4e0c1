"""Trees of tensors and plain values as JSON beside arrays, for files and for other machines.

Nothing here is a pickle, so reading one runs no code. In the JSON, `{"$tensor": name}` and
`{"$array": name}` stand for arrays, and other keys that start with `$` for what JSON lacks.
"""

import dataclasses
import json
import sys
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from pixelpg.errors import InputError, PixelpgError, brief

Named = dict[str, np.ndarray]
_MARKS = {"$array", "$tensor", "$tuple", "$set", "$items", "$record"}


def split_tree(tree: Any, typed: bool = False) -> tuple[Any, Named]:
    """Tuples and records become lists and dicts, unless `typed`. This also suits a child process: a
    pickled tensor would take its device along, and all of the storage that it is a view of."""
    arrays: Named = {}

    def pack(value: Any, name: str) -> Any:
        if typed and (fields := _fields(value)) is not None:
            kind = type(value)
            return {"$record": [kind.__module__, kind.__name__, pack(fields, name)]}
        if isinstance(value, dict):
            packed = {key: pack(item, f"{name}/{key}") for key, item in value.items()}
            plain = all(isinstance(key, str) and key not in _MARKS for key in value)
            return packed if plain else {"$items": [[pack(k, name), x] for k, x in packed.items()]}
        if isinstance(value, list | tuple | set):
            items = [pack(item, f"{name}/{index}") for index, item in enumerate(value)]
            if isinstance(value, set):
                return {"$set": items}
            return {"$tuple": items} if typed and isinstance(value, tuple) else items
        if isinstance(value, str | int | float | np.generic | None):
            return value.item() if isinstance(value, np.generic) else value
        is_tensor = hasattr(value, "detach")
        if not (is_tensor or (isinstance(value, np.ndarray) and value.dtype.kind in "buif")):
            raise InputError(
                f"{brief(value)} can't be saved or sent to other workers. Keep to tensors, arrays "
                "and plain values, in dicts, lists and sets."
            )
        name = name[1:] if name[1:] not in arrays else f"{name[1:]}#{len(arrays)}"
        arrays[name] = np.asarray(value.detach().cpu() if is_tensor else value, order="C")
        return {"$tensor" if is_tensor else "$array": name}

    return pack(tree, ""), arrays


def join_tree(value: Any, arrays: Named) -> Any:
    if isinstance(value, list):
        return [join_tree(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    joined = {key: join_tree(item, arrays) for key, item in value.items()}
    match joined:
        case {"$array": name}:
            return arrays[name]
        case {"$tensor": name}:
            import torch  # only here, so that reading logs and settings doesn't load it

            return torch.from_numpy(arrays[name])
        case {"$tuple": items}:
            return tuple(items)
        case {"$set": items}:
            return set(map(_hashable, items))
        case {"$items": items}:
            return {_hashable(key): item for key, item in items}
        case {"$record": [module, name, fields]}:
            return _record(module, name, fields)
    return joined


def to_bytes(tree: Any) -> bytes:
    packed, arrays = split_tree([tree], typed=True)
    text = np.frombuffer(json.dumps(packed).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"json": text})


def from_bytes(data: bytes) -> Any:
    arrays = safetensors.numpy.load(data)
    return join_tree(json.loads(arrays["json"].tobytes()), arrays)[0]


def _fields(value: Any) -> dict[str, Any] | None:
    """Of one of our own records or errors."""
    if not type(value).__module__.startswith("pixelpg."):
        return None
    if isinstance(value, PixelpgError):
        return {"message": str(value)}
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):
        return dict(vars(value))
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _record(module: str, name: str, fields: dict[str, Any]) -> Any:
    kind: Any = getattr(sys.modules.get(module), name, None)
    if isinstance(kind, type) and kind.__module__.startswith("pixelpg."):
        if issubclass(kind, PixelpgError):
            return kind(fields["message"])
        if dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel | tuple):
            return kind(**fields)
    raise ValueError(f"{name} is no record of pixelpg's")


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
