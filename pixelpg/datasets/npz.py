"""A dataset is a folder of `.npz` files, an episode each. Both directions go a step at a time."""

import contextlib
import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pixelpg.datasets.origin import Origin
from pixelpg.errors import InputError
from pixelpg.specs import Keys
from pixelpg.storage.files import natural_key, replacing, write_atomically, writing
from pixelpg.storage.migrations import VERSIONS, check_version

FORMAT, VERSION, HEADER = "pixelpg-dataset", VERSIONS["dataset"], "dataset.json"
KEY = "episode_id"  # it tells a copy of an episode from one that came out the same by chance
MAX_ARRAY_BYTES = 2**30  # of what is held at once; a small file can claim far more
# Other people's names for the arrays.
ALIASES = {
    "obs": "observations",
    "observation": "observations",
    "action": "actions",
    "acts": "actions",
    "reward": "rewards",
    "rews": "rewards",
    "terminal": "terminals",
    "terminated": "terminals",
    "terminations": "terminals",
    "timeout": "truncated",
    "timeouts": "truncated",
    "truncations": "truncated",
    "done": "dones",
    "episode_start": "episode_starts",
}


def array_name(stem: str, keys: Keys) -> str:
    """`observations`, or `observations.camera` for a leaf of a nested space."""
    return ".".join(map(str, (stem, *keys)))


def write_header(folder: Path, origin: Origin) -> None:
    header = {"format": FORMAT, "version": VERSION, **origin.model_dump()}
    write_atomically(folder / HEADER, json.dumps(header, indent=2).encode())


def read_header(folder: Path) -> Origin:
    if not (folder / HEADER).exists():
        return Origin()
    try:
        header = json.loads((folder / HEADER).read_bytes())
        if header.get("format") != FORMAT and header.keys() - {"version", *Origin.model_fields}:
            return Origin()  # the user's own file of that name
        check_version(folder, "dataset", header["version"])
        return Origin.model_validate(header)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f'{folder / HEADER} is damaged. It should hold {{"version": {VERSION}}}.'
        ) from None


def episode_files(folder: Path) -> list[Path]:
    paths = [folder] if folder.is_file() else folder.glob("[!.]*")
    return sorted((path for path in paths if path.suffix.lower() == ".npz"), key=natural_key)


class NpzWriter:
    """Rows wait in temporary files, since a `.npy` begins with how many there are."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._columns: dict[str, tuple[IO[bytes], np.ndarray]] = {}
        self._length = 0

    def add(self, row: Mapping[str, Any]) -> None:
        with writing(self._folder):
            for name, value in row.items():
                if name not in self._columns:
                    file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                    self._columns[name] = file, np.asarray(value)
                spool, first = self._columns[name]
                spool.write(np.asarray(value, first.dtype).tobytes())
        self._length += 1

    def finish(self, index: int, truncated: bool, last: Mapping[str, np.ndarray], key: int) -> None:
        """The observation after the last step isn't kept: no action was chosen on it."""
        with (
            replacing(self._folder / f"episode-{index:06d}.npz") as draft,
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as file,
        ):
            for name, (spool, first) in self._columns.items():
                header = npy.header_data_from_array_1_0(first)
                header |= {"shape": (self._length, *first.shape), "fortran_order": False}
                with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)
            for name, value in {"truncated": truncated, KEY: key}.items():
                with file.open(f"{name}.npy", "w") as member:
                    npy.write_array(member, np.array(value))
        self.close()

    def close(self) -> None:
        for spool, _ in self._columns.values():
            with contextlib.suppress(OSError):
                spool.close()
        self._columns, self._length = {}, 0


class EpisodeReader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        own = {name.removesuffix(".npy"): name for name in archive.namelist()}
        parts = ((*name.partition("."), member) for name, member in own.items())
        known = {ALIASES.get(stem, stem) + dot + leaf: member for stem, dot, leaf, member in parts}
        self._members = known | {name: own[name] for name in known.keys() & own.keys()}
        self.names = set(self._members)

    def array(self, name: str) -> np.ndarray:
        member, shape, fortran, dtype = self._open(name)
        with member:
            return _read(member, shape, dtype, "F" if fortran else "C")

    def rows(self, name: str, steps: int) -> Iterator[np.ndarray]:
        """The first `steps` rows. There may be one more: the observation after the last step."""
        member, shape, fortran, dtype = self._open(name)
        with member:
            if not shape or shape[0] not in (steps, steps + 1):
                raise InputError(f"`{name}` has shape {shape}, but there are {steps} steps")
            if fortran:
                yield from _read(member, shape, dtype, "F")[:steps]
            else:
                yield from (_read(member, shape[1:], dtype, "C") for _ in range(steps))
            member.read(math.prod(shape[1:]) * dtype.itemsize)  # the end checks the checksum

    def _open(self, name: str) -> tuple[IO[bytes], tuple[int, ...], bool, np.dtype]:
        if name not in self.names:
            raise InputError(f"it has no array `{name}`, only {sorted(self.names)}")
        member = self._archive.open(self._members[name])
        first = npy.read_magic(member) == (1, 0)
        header = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(member)
        if header[2].kind not in "buif":
            raise InputError(f"`{name}` holds {header[2]}, and only arrays of numbers are read")
        return member, *header


def _read(member: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, order: Any) -> np.ndarray:
    return np.frombuffer(member.read(checked_size(shape, dtype)), dtype).reshape(shape, order=order)


def checked_size(shape: tuple[int, ...], dtype: Any) -> int:
    if not 0 <= (size := math.prod(shape) * np.dtype(dtype).itemsize) <= MAX_ARRAY_BYTES:
        raise InputError(f"an array of shape {shape} is too large: the limit is 1 GiB")
    return size
