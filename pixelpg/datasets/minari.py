"""Minari's datasets, which are read and written a whole episode at a time."""

import contextlib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec

from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.npz import KEY, array_name, checked_size
from pixelpg.datasets.origin import Origin
from pixelpg.envs.identity import chosen
from pixelpg.envs.make import make_single
from pixelpg.errors import InputError, PixelpgError, RunError, log, require
from pixelpg.preprocessing.actions import describe_actions
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import Keys
from pixelpg.storage.files import write_atomically

METADATA, MAIN = "metadata.json", "main_data.hdf5"
INFOS = {"probabilities": "probabilities", "masks": MASK_KEY}  # our arrays, and their infos' keys
NUMERIC = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def data_folder(folder: Path) -> Path | None:
    """Where the data lies, if this is a Minari dataset's folder, or the one inside it."""
    for each in (folder / "data", folder):
        if (each / METADATA).is_file() and (
            (each / MAIN).exists() or b'"minari_version"' in (each / METADATA).read_bytes()
        ):
            return each
    return None


def dataset_id(folder: Path) -> str:
    """In Minari's own folder the place is the id, and one that Minari can't parse breaks its list
    of all datasets."""
    place, root = folder.resolve(), minari_root().resolve()
    if not place.is_relative_to(root):
        name = re.sub(r"[^\w-]", "-", place.name)
        return name if re.search(r".-v\d+$", name) else f"{name}-v0"
    if not re.fullmatch(
        r"([\w-][\w/-]*[\w-]/)?[\w-]+-v\d+", name := place.relative_to(root).as_posix()
    ):
        raise InputError(
            f"{folder} is among Minari's datasets, whose names have a version. Name it like "
            f"{root / 'mine/game-v0'}."
        )
    return name


def require_minari() -> Any:
    return require("minari", "minari")


class MinariReader:
    def __init__(self, data: Path) -> None:
        self._data, minari = data, require_minari()
        with self._reading():
            metadata = json.loads((data / METADATA).read_bytes())
            if not {"observation_space", "action_space"} <= metadata.keys():
                # Minari would find them by importing the code that the dataset names.
                raise InputError(
                    f"{data / METADATA} doesn't give the dataset's spaces. If you trust it, load "
                    "it with Minari and save it anew."
                )
            self._dataset = minari.MinariDataset(data)
            self.count = len(self._dataset)
            known = metadata.get("pixelpg") or _origin_of(self._dataset.env_spec)
            actions = describe_actions(self._dataset.action_space)
            self.origin = Origin.model_validate(known | {"actions": actions})
            # Minari keeps what a step reports in the row after it. Version 0.1 of pixelpg didn't.
            self._late = "pixelpg" not in metadata or "game" in metadata["pixelpg"]
            self._jpegs = {
                path: space.shape
                for path, space in _leaves(self._dataset.observation_space)
                if metadata.get("jpeg_encoding", True)
                and minari.dataset.minari_storage.is_image_space(space)
            }
        if self._jpegs:
            log.warning(
                f"{data} holds its pictures as JPEG, so they differ a little from the game's. "
                "Minari keeps them exact with jpeg_encoding=False."
            )

    def as_npz(self, index: int) -> ZipFile:
        """An episode in our own format, in memory."""
        with self._reading():
            # Minari would read an array whole, whatever size its file claims.
            if (self._data / MAIN).exists():
                with require("h5py", "minari").File(self._data / MAIN) as file:
                    for _, array in _leaves(file[f"episode_{index}"]):
                        checked_size(array.shape, array.dtype)
            (facts,) = self._dataset.storage.get_episode_metadata([index])
            for shape in self._jpegs.values():
                checked_size((int(facts.get("total_steps", 0)), *shape), np.uint8)

            episode = self._dataset[index]
            arrays = {
                array_name(stem, path): leaf
                for stem in ("observations", "actions", "rewards")
                for path, leaf in _leaves(getattr(episode, stem))
            }
            for name, key in INFOS.items():
                if key in (episode.infos or {}):
                    rows, shifted = episode.infos[key], self._late and name == "probabilities"
                    arrays[name] = rows[-len(episode) :] if shifted else rows[: len(episode)]
            arrays |= {KEY: facts[KEY]} if KEY in facts else {}
            buffer = io.BytesIO()
            np.savez(buffer, truncated=~np.any(episode.terminations[-1:]), **arrays)
            return ZipFile(buffer)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PixelpgError:
            raise
        except Exception as error:  # Minari checks with assertions, and its back ends differ
            raise InputError(f"Minari can't read {self._data}: {error!r:.300}") from None


def _origin_of(spec: Any) -> dict[str, Any]:
    if spec is None:
        return {}
    if not str(spec.entry_point).startswith("ale_py."):
        return {"env": spec.id}
    skip = spec.kwargs.get("frameskip")
    known = isinstance(skip, int) and not spec.additional_wrappers  # which may skip more
    game = spec.kwargs.get("game")
    return {"env": spec.id, "atari_game": game, "frame_skip": skip if known else None}


def _leaves(tree: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(tree, Mapping | tuple | spaces.Tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(child, (*path, key))
    else:
        yield path, tree


def recover(**settings: Any) -> Any:
    """The game as it was logged, for Minari's `recover_environment`. Datasets name it."""
    return make_single(EnvSettings(**settings))


class MinariWriter:
    """Minari's own writer changes its files in place, so a kill or a full disk can ruin them all.
    Here each episode is a compressed file, to which the main one links, and each file is replaced
    whole. The metadata, which says how many there are, comes last."""

    def __init__(
        self, folder: Path, observations: Space, actions: Space, origin: Origin, env: EnvSettings
    ) -> None:
        self._spaces = {"observations": _numeric_part(observations), "actions": actions}
        self.shapes = {
            path: s.shape or () for path, s in _leaves(observations) if isinstance(s, NUMERIC)
        }
        self._data, self._rows, self._links = folder / "data", list[Mapping[str, Any]](), 0
        self._h5py, minari = require("h5py", "minari"), require_minari()
        self._metadata: dict[str, Any] = {
            "dataset_id": dataset_id(folder),
            "minari_version": minari.__version__,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "observation_space": minari.serialization.serialize_space(self._spaces["observations"]),
            "action_space": minari.serialization.serialize_space(actions),
            "pixelpg": origin.model_dump(exclude={"actions"}),
        } | dict.fromkeys(("total_episodes", "total_steps", "dataset_size"), 0)
        if env.id.importable:
            name = re.sub(r"[^\w/.-]", "-", env.id.name)
            shared = chosen(env.for_sharing())
            self._metadata["env_spec"] = EnvSpec(
                name, f"{__name__}:recover", kwargs=shared
            ).to_json()

    def add(self, row: Mapping[str, Any]) -> None:
        self._rows.append(row)

    def finish(self, index: int, truncated: bool, last: Mapping[str, np.ndarray], key: int) -> None:
        rows, self._rows = self._rows, []
        ends = np.arange(len(rows)) == len(rows) - 1
        # Observations and infos have one more row, and a step's own infos are in the row after it.
        padded = [*rows, {**rows[-1], **last}]
        infos = {"masks": padded, "probabilities": [rows[0], *rows]}
        arrays: dict[Keys, Any] = {
            ("rewards",): [row["rewards"] for row in rows],
            ("terminations",): ends & (not truncated),
            ("truncations",): ends & truncated,
            **{("infos", INFOS[n]): [row[n] for row in infos[n]] for n in infos if n in rows[0]},
        }
        for stem, steps in ("observations", padded), ("actions", rows):
            for path, space in _leaves(self._spaces[stem]):
                values = [step.get(array_name(stem, path), 0) for step in steps]
                arrays[stem, *path] = np.reshape(values, (len(steps), *space.shape))
        with self._file(f"episode_{index}.hdf5") as file:
            file.attrs.update({"id": index, "total_steps": len(rows), KEY: key})
            for path, array in arrays.items():
                name = "/".join(f"_index_{k}" if isinstance(k, int) else k for k in path)
                file.create_dataset(name, data=array, compression="gzip")
        if index == self._links:  # ahead of need, so that the list isn't written for each episode
            self._link(2 * index + 16)
        size = (self._data / f"episode_{index}.hdf5").stat().st_size / 1e6
        added = {"total_episodes": 1, "total_steps": len(rows), "dataset_size": size}
        self._metadata |= {name: self._metadata[name] + more for name, more in added.items()}
        write_atomically(self._data / METADATA, json.dumps(self._metadata).encode())

    def close(self) -> None:
        if self._links:
            with contextlib.suppress(RunError):  # a spare link does a reader no harm
                self._link(self._metadata["total_episodes"])

    def _link(self, count: int) -> None:
        with self._file(MAIN) as file:
            for index in range(count):
                file[f"episode_{index}"] = self._h5py.ExternalLink(f"episode_{index}.hdf5", "/")
        self._links = count

    @contextlib.contextmanager
    def _file(self, name: str) -> Iterator[Any]:
        """Made in memory, since HDF5 crashes on a full disk."""
        with self._h5py.File(name, "w", driver="core", backing_store=False) as file:
            yield file
            file.flush()
            write_atomically(self._data / name, file.id.get_file_image())


def _numeric_part(space: Space) -> Space:
    """Less text and the like. A tuple keeps a constant in its place, so that indices hold."""
    if isinstance(space, spaces.Dict):
        usable = NUMERIC | spaces.Dict | spaces.Tuple
        return spaces.Dict(
            [(k, _numeric_part(s)) for k, s in space.items() if isinstance(s, usable)]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_numeric_part, space))
    return space if isinstance(space, NUMERIC) else spaces.Discrete(1)
