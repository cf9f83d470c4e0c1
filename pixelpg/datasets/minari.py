"""Minari's datasets, through Minari, which reads and writes a whole episode at a time."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from pixelpg.datasets.npz import array_name
from pixelpg.datasets.origin import Origin
from pixelpg.errors import InputError, PixelpgError, require
from pixelpg.preprocessing.actions import describe_actions
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import Keys
from pixelpg.storage.archive import Damaged
from pixelpg.storage.files import writing

METADATA = "metadata.json"
INFOS = {"probabilities": "probabilities", "masks": MASK_KEY}  # our arrays, and their infos' keys
NUMERIC = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def data_folder(folder: Path) -> Path | None:
    """Where the data lies, if this is a Minari dataset's folder, or the one inside it."""
    return next((each for each in (folder / "data", folder) if (each / METADATA).is_file()), None)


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

    @contextlib.contextmanager
    def open_episode(self, index: int) -> Iterator["MinariEpisode"]:
        with self._reading():
            episode = MinariEpisode(self._dataset[index])
        yield episode

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PixelpgError:
            raise
        except Exception as error:  # Minari checks with assertions, and its back ends differ
            raise Damaged(f"Minari can't read {self._data}: {error!r:.300}") from None


def _origin_of(spec: Any) -> dict[str, Any]:
    if spec is None:
        return {}
    if not str(spec.entry_point).startswith("ale_py."):
        return {"env": spec.id}
    skip = spec.kwargs.get("frameskip")
    known = isinstance(skip, int) and not spec.additional_wrappers  # which may skip more
    game = spec.kwargs.get("game")
    return {"env": spec.id, "atari_game": game, "frame_skip": skip if known else None}


class MinariEpisode:
    """Under the names that the arrays have in our own format."""

    def __init__(self, episode: Any) -> None:
        self._arrays = {
            array_name(stem, path): leaf
            for stem in ("observations", "actions", "rewards")
            for path, leaf in _leaves(getattr(episode, stem))
        }
        for name, key in INFOS.items():
            if key in (episode.infos or {}):
                self._arrays[name] = episode.infos[key][: len(episode)]
        self._arrays["truncated"] = ~np.any(episode.terminations[-1:])
        self.names = set(self._arrays)

    def array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise InputError(f"it has no array `{name}`, only {sorted(self.names)}")
        array = np.asarray(self._arrays[name])
        if array.dtype.kind not in "buif":
            raise InputError(f"`{name}` holds {array.dtype}, and only arrays of numbers are read")
        return array

    def rows(self, name: str, steps: int) -> Iterator[np.ndarray]:
        if len(array := self.array(name)) < steps:
            raise InputError(f"`{name}` has shape {array.shape}, but there are {steps} rewards")
        return iter(array[:steps])


def _leaves(tree: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(tree, Mapping | tuple | spaces.Tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(child, (*path, key))
    else:
        yield path, tree


class MinariWriter:
    """Pictures are kept as they are, where Minari's default would make JPEGs of them."""

    def __init__(self, folder: Path, observations: Space, actions: Space, origin: Origin) -> None:
        from minari.dataset.minari_storage import MinariStorage

        self._spaces = {"observations": _numeric_part(observations), "actions": actions}
        self.shapes = {
            path: s.shape or () for path, s in _leaves(observations) if isinstance(s, NUMERIC)
        }
        self._folder, self._rows = folder, list[Mapping[str, Any]]()
        name = re.sub(r"[^\w-]", "-", folder.resolve().name)
        metadata = {
            "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
            "minari_version": require_minari().__version__,
            "pixelpg": origin.model_dump(exclude={"actions"}),
        }
        with writing(folder):  # Minari joins a relative path to itself when it measures the files
            self._storage = MinariStorage.new(
                folder.absolute() / "data", *self._spaces.values(), jpeg_encoding=False
            )
            self._storage.update_metadata(metadata)

    def add(self, row: Mapping[str, Any]) -> None:
        self._rows.append(row)

    def finish(self, truncated: bool, last: Mapping[str, np.ndarray]) -> None:
        from minari.data_collector import EpisodeBuffer

        rows, ends = self._rows, np.arange(len(self._rows)) == len(self._rows) - 1
        padded = [*rows, {**rows[-1], **last}]  # observations and infos have one more row
        episode = EpisodeBuffer(
            observations=_nested(self._spaces["observations"], "observations", padded),
            actions=_nested(self._spaces["actions"], "actions", rows),
            rewards=[row["rewards"] for row in rows],
            terminations=list(ends & (not truncated)),
            truncations=list(ends & truncated),
            infos={
                key: np.array([row[name] for row in padded])
                for name, key in INFOS.items()
                if name in rows[0]
            },
        )
        with writing(self._folder):
            self._storage.update_episodes([episode])

    def close(self) -> None:
        self._rows = []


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


def _nested(space: Space, name: str, rows: list[Mapping[str, Any]]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(child, f"{name}.{key}", rows) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(child, f"{name}.{i}", rows) for i, child in enumerate(space))
    return np.array([row.get(name, 0) for row in rows]).reshape(len(rows), *space.shape or ())
