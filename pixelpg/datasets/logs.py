"""A dataset as one policy sees it: checked, preprocessed once, and read back in any order."""

import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.likelihood import LoggedActions
from pixelpg.datasets.npz import array_name
from pixelpg.datasets.origin import check_solo
from pixelpg.datasets.sources import Arrays, find_dataset
from pixelpg.errors import InputError
from pixelpg.nets.policy import Inputs
from pixelpg.preprocessing.frames import ScaleCheck
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.progress import progress
from pixelpg.specs import SOLO, AgentSpecs, Keys
from pixelpg.storage.files import PathLike, writing

MASK_ARRAYS = "masks", f"observations.{MASK_KEY}"


class Steps(NamedTuple):
    """Each array has a row for each step."""

    reward: np.ndarray
    action: np.ndarray  # see `LoggedActions`
    mask: np.ndarray
    logged: np.ndarray  # the logger's log-probability of its action, or NaN
    never: np.ndarray  # the options that the logger is known to have had no chance of taking


class Logs:
    """Episodes end to end. The network's inputs wait, compressed, in a temporary file."""

    def __init__(
        self, dataset: PathLike, specs: AgentSpecs, env: EnvSettings, most: int | None = None
    ) -> None:
        check_solo(specs)
        self.team, self._preprocessor = specs.teams[SOLO], Preprocessor(specs)
        self.actions, self._scales = LoggedActions(self.team.actions), ScaleCheck(specs)
        self.notices: list[str] = []
        origins, sources = find_dataset(dataset)
        for folder, origin in origins.items():
            origin.check_fit(folder, self.team.actions, env)
        if others := {origin.env for origin in origins.values() if origin.is_other_than(env)}:
            self.notices.append(
                f"the logs are of {', '.join(sorted(map(str, others)))}, and this run is of "
                f"{env.id}. They mislead unless that is the same game."
            )
        self._file, self._offsets = tempfile.TemporaryFile(), [0]  # noqa: SIM115
        self.names: list[str] = []
        episodes, truncated, empty, unmasked = [], [], [], 0
        with progress("Reading episodes", len(sources[:most])) as advance:
            for source in sources[:most]:
                with source.opened() as arrays:
                    if steps := self._read(arrays):
                        episodes.append(steps)
                        self.names.append(source.name)
                        cut = "truncated" in arrays.names and arrays.array("truncated").any()
                        truncated.append(cut)
                        unmasked += arrays.names.isdisjoint(MASK_ARRAYS)
                    else:
                        empty.append(source.name)
                advance()
        if not episodes:
            raise InputError(f"every episode in {dataset} is empty: `rewards` has no steps.")
        self.steps = Steps(*map(np.concatenate, zip(*episodes, strict=True)))
        self.lengths = np.array([len(each.reward) for each in episodes])
        self.starts = self.lengths.cumsum() - self.lengths
        self.truncated = np.array(truncated, bool)
        self.returns = np.add.reduceat(self.steps.reward, self.starts)
        self._first = np.isin(np.arange(len(self)), self.starts)
        if empty:
            self.notices.append(
                f"episodes with no steps were left out: {len(empty):,}, such as {empty[0]}."
            )
        if unmasked and self.team.masked:
            self.notices.append(
                f"the game has action masks, but {unmasked:,} of {len(episodes):,} episodes have "
                "no `masks`. Every move is taken to be legal there, unlike in play."
            )

    def __len__(self) -> int:
        return len(self.steps.reward)

    def close(self) -> None:
        self._file.close()

    def by_episode(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.starts[1:])

    def inputs(self, rows: np.ndarray, carry_size: int) -> Inputs:
        """What the network sees at these `[T, B]` rows, with its memory blank."""
        specs = self.team.inputs
        obs = [np.empty((rows.size, *spec.shape), spec.dtype) for spec in specs]
        for index, row in enumerate(rows.flat):
            self._file.seek(self._offsets[row])
            data = zlib.decompress(self._file.read(self._offsets[row + 1] - self._offsets[row]))
            offset = 0
            for x in obs:
                x[index] = np.frombuffer(data, x.dtype, x[0].size, offset).reshape(x.shape[1:])
                offset += x[0].nbytes
        return Inputs(
            tuple(torch.from_numpy(x).unflatten(0, rows.shape) for x in obs),
            torch.from_numpy(self.steps.mask[rows]),
            torch.from_numpy(self._first[rows]),
            torch.zeros(1, rows.shape[1], carry_size),
        )

    def _read(self, arrays: Arrays) -> Steps | None:
        reward = arrays.array("rewards").astype(float)
        if not reward.size:
            return None
        if reward.shape[:1] != (reward.size,) or not (np.abs(reward) < 1e30).all():
            raise InputError(
                f"`rewards` should be a finite number for each step, and has shape {reward.shape}"
            )
        steps = len(reward)
        names = (array_name("actions", keys) for keys in self.actions.leaves)
        action = self.actions.rows([_column(arrays, name, steps) for name in names])
        logged, never = self._chances(arrays, action)
        return Steps(
            reward.ravel(), action, np.array(list(self._see(arrays, steps))), logged, never
        )

    def _see(self, arrays: Arrays, steps: int) -> Iterator[np.ndarray]:
        """Store each step's inputs, and yield its mask."""
        specs = self.team.inputs
        streams = [arrays.rows(array_name("observations", spec.path), steps) for spec in specs]
        given = [arrays.rows(name, steps) for name in MASK_ARRAYS if name in arrays.names]
        self._preprocessor.reset()
        for row in zip(*streams, *given[:1], strict=True):
            values, masks = row[: len(specs)], dict(zip([SOLO], row[len(specs) :], strict=False))
            observation = _nest([spec.path for spec in specs], values)
            self._scales.see({SOLO: observation})
            self._preprocessor.see(self._preprocessor.reader.read({SOLO: observation}, masks))
            obs, mask, _ = self._preprocessor.inputs(SOLO)
            data = zlib.compress(b"".join(x.tobytes() for x in obs), 1)
            with writing(Path(tempfile.gettempdir())):
                self._offsets.append(self._offsets[-1] + self._file.write(data))
            yield mask[0]

    def _chances(self, arrays: Arrays, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space, steps = self.team.actions, len(action)
        never = np.zeros((steps, *space.mask_shape), bool)
        if "probabilities" not in arrays.names:
            return np.full(steps, np.nan), never
        chances = _column(arrays, "probabilities", steps).astype(float)
        if space.kind == "discrete" and chances.shape[1:] == space.choices:
            if not (chances >= 0).all() or not np.allclose(chances.sum(axis=1), 1, atol=0.01):
                raise InputError("each row of `probabilities` should add up to 1")
            never[:, 0] = chances == 0
            chances = chances[np.arange(steps), action[:, 0].astype(int)]
        if chances.size != steps:
            each = f", or of each of the policy's {space.choices[0]}" if space.choices else ""
            raise InputError(
                f"`probabilities` has shape {chances.shape}; give that of each action taken"
                + each * (space.kind == "discrete")
            )
        most = np.finfo(float).max if space.dimensions else 1 + 1e-6  # a density may pass 1
        if not ((chances > 0) & (chances <= most)).all():
            raise InputError(
                "the `probabilities` of the actions taken should be above 0 and at most 1, "
                "and not logarithms"
            )
        return np.log(chances.ravel()), never


def _column(arrays: Arrays, name: str, steps: int) -> np.ndarray:
    array = arrays.array(name)
    if array.shape[:1] != (steps,):
        raise InputError(f"`{name}` has shape {array.shape}, but there are {steps} rewards")
    return array


def _nest(paths: list[Keys], values: Sequence[np.ndarray]) -> Any:
    """An observation in which each path leads to its value."""
    root: dict[Any, Any] = {}
    for path, value in zip(paths, values, strict=True):
        branch, keys = root, (None, *path)
        for key in keys[:-1]:
            branch = branch.setdefault(key, {})
        branch[keys[-1]] = value
    return root[None]
