"""A dataset as one policy sees it: checked, preprocessed once, and read back in any order."""

import contextlib
import hashlib
import itertools
import math
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.likelihood import LoggedActions
from pixelpg.datasets.npz import KEY, EpisodeReader, array_name
from pixelpg.datasets.origin import check_solo
from pixelpg.datasets.sources import find_dataset
from pixelpg.envs.identity import Game
from pixelpg.errors import InputError
from pixelpg.nets.policy import Inputs
from pixelpg.preprocessing.frames import ScaleCheck
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.progress import progress
from pixelpg.specs import SOLO, AgentSpecs, Keys
from pixelpg.storage.files import PathLike, writing

MASK_ARRAYS = "masks", f"observations.{MASK_KEY}"
OVERSHOOT = 8  # half-widths of a box; an action that lies further outside it is in other units
FEWEST_DEMOS = 10  # with fewer left, copies stay: they may be all the ways that the game can go
COINCIDENCE = 1e-3  # the chance of taking any episodes for copies that aren't


class Steps(NamedTuple):
    """Each array has a row for each step."""

    reward: np.ndarray
    action: np.ndarray  # see `LoggedActions`
    logged: np.ndarray  # the logger's log-probability of its action, or NaN
    never: np.ndarray  # the options that the logger is known to have had no chance of taking
    mask: np.ndarray
    stored: np.ndarray  # where its inputs begin in the temporary file, their size and checksum


class _Episode(NamedTuple):
    name: str
    steps: Steps
    truncated: bool
    key: bytes  # empty, unless `collect` or `play` gave it one


class Logs:
    """Episodes end to end. The network's inputs wait, compressed, in a temporary file."""

    def __init__(
        self,
        dataset: PathLike,
        specs: AgentSpecs,
        env: EnvSettings,
        game: Game,
        most: int | None = None,
        to_imitate: bool = False,
    ) -> None:
        check_solo(specs)
        self.team, self._preprocessor = specs.teams[SOLO], Preprocessor(specs)
        self.actions, self._scales = LoggedActions(self.team.actions), ScaleCheck(specs)
        self._to_imitate, self.rewarded = to_imitate, True
        self._noted: defaultdict[str, list[str]] = defaultdict(list)  # the names of episodes
        origins, sources = find_dataset(dataset)
        for folder, origin in origins.items():
            origin.check_fit(folder, self.team.actions, env)
        with writing(Path(tempfile.gettempdir())):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        episodes: list[_Episode] = []
        with progress("Reading episodes", len(sources[:most])) as advance:
            for source in sources:
                if most and len(episodes) >= most:
                    break
                with source.opened() as arrays:
                    episodes += self._read(arrays, source.name)
                advance()
        if not episodes:
            raise InputError(f"every episode in {dataset} is empty: `actions` has no steps.")
        copied = find_copies([(each.key, _digest(each.steps)) for each in episodes[:most]])
        copied &= not to_imitate or (~copied).sum() >= FEWEST_DEMOS
        for each in itertools.compress(episodes, copied):
            self._noted["copies of other episodes were left out"].append(each.name)
        self.names, steps, truncated, _ = zip(*itertools.compress(episodes, ~copied), strict=True)
        self.steps = Steps(*map(np.concatenate, zip(*steps, strict=True)))
        self.steps.reward[:] *= self.rewarded  # or those without would count as the worst
        self.lengths = np.array([len(each.reward) for each in steps])
        self.starts = self.lengths.cumsum() - self.lengths
        self.truncated = np.array(truncated, bool)
        self.returns = np.add.reduceat(self.steps.reward, self.starts)
        self._first = np.isin(np.arange(len(self)), self.starts)
        self.notices = [f"{what}: {len(x):,}, such as {x[0]}." for what, x in self._noted.items()]
        # The ways in which the game of the logs isn't this one.
        self.unlike = sorted({x for each in origins.values() for x in each.differences(env, game)})
        cut_at = {each.game.cap for each in origins.values()} & {*self.lengths[self.truncated]}
        if not to_imitate and (cut_at - {game.cap} or 0 < game.cap < self.lengths.max()):
            self.unlike.append(f"the logs weren't cut at this run's env.max_steps={game.cap}")

    def __len__(self) -> int:
        return len(self.steps.reward)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def by_episode(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.starts[1:])

    def inputs(self, rows: np.ndarray, carry_size: int) -> Inputs:
        """What the network sees at these `[T, B]` rows, with its memory blank."""
        specs = self.team.inputs
        obs = [np.empty((rows.size, *spec.shape), spec.dtype) for spec in specs]
        for index, (start, size, _) in enumerate(self.steps.stored[rows.ravel()].tolist()):
            self._file.seek(start)
            data = zlib.decompress(self._file.read(size))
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

    def _read(self, arrays: EpisodeReader, name: str) -> list[_Episode]:
        columns = [array_name("actions", keys) for keys in self.actions.leaves]
        if not (steps := len(np.atleast_1d(arrays.array(columns[0])))):
            self._noted["episodes with no steps were left out"].append(name)
            return []
        action = self.actions.rows([_column(arrays, each, steps) for each in columns], OVERSHOOT)
        self.rewarded &= "rewards" in arrays.names or not self._to_imitate
        reward = arrays.array("rewards").astype(float) if self.rewarded else np.zeros(steps)
        if (*reward.shape[:1], reward.size) != (steps, steps) or not (abs(reward) < 1e30).all():
            raise InputError(
                f"`rewards` should be a finite number for each of {steps} actions, and has shape "
                f"{reward.shape}"
            )
        if self.team.masked and arrays.names.isdisjoint(MASK_ARRAYS):
            self._noted["every move is taken to be legal in files with no `masks`"].append(name)
        last, cut = _endings(arrays, steps)
        seen = zip(*self._see(arrays, np.append(True, last[:-1])), strict=True)
        whole = reward.ravel(), action, *self._chances(arrays, action), *map(np.array, seen)
        bounds = [0, *np.flatnonzero(last[:-1]) + 1, steps]
        if len(bounds) > 2 and not (last[-1] or self._to_imitate):  # its score isn't known
            self._noted["episodes that a file's end cut off were left out"].append(name)
            bounds.pop()
        key = arrays.array(KEY).tobytes() if KEY in arrays.names and len(bounds) == 2 else b""
        return [
            _Episode(
                f"{name}, episode {index}" if len(bounds) > 2 else name,
                Steps(*(x[start:end] for x in whole)),
                cut[end - 1] or not last[end - 1],
                key,
            )
            for index, (start, end) in enumerate(itertools.pairwise(bounds))
        ]

    def _see(
        self, arrays: EpisodeReader, first: np.ndarray
    ) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Store each step's inputs, and yield its mask and where they are."""
        specs, steps = self.team.inputs, len(first)
        streams = [arrays.rows(array_name("observations", spec.path), steps) for spec in specs]
        given = [arrays.rows(name, steps) for name in MASK_ARRAYS if name in arrays.names]
        for begins, *row in zip(first, *streams, *given[:1], strict=True):
            if begins:
                self._preprocessor.reset()
            values, masks = row[: len(specs)], dict(zip([SOLO], row[len(specs) :], strict=False))
            observation = _nest([spec.path for spec in specs], values)
            self._scales.see({SOLO: observation})
            self._preprocessor.see(self._preprocessor.reader.read({SOLO: observation}, masks))
            obs, mask, _ = self._preprocessor.inputs(SOLO)
            data = zlib.compress(b"".join(x.tobytes() for x in obs), 1)
            with writing(Path(tempfile.gettempdir())):
                stored = [self._file.tell(), self._file.write(data), zlib.crc32(data)]
                self._file.flush()
            yield mask[0], stored

    def _chances(self, arrays: EpisodeReader, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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


def _endings(arrays: EpisodeReader, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each step ends an episode, and whether that is by a time limit. A file with no flag
    for each step is one episode."""
    flags, each_step = {}, False
    for name in ("terminals", "dones", "truncated", "episode_starts"):
        given = arrays.array(name).ravel() if name in arrays.names else np.zeros(1)
        if given.size not in (1, steps) or not np.isin(given, (0, 1)).all():
            raise InputError(f"`{name}` should be true or false for each of the {steps} steps")
        flags[name] = np.append(np.zeros(steps - given.size), given) > 0
        each_step |= given.size > 1 and name in ("terminals", "dones")
    last = flags["terminals"] | flags["dones"] | flags["truncated"]
    last |= np.append(flags["episode_starts"][1:], not each_step)
    return last, flags["truncated"] & ~flags["terminals"]


def _digest(steps: Steps) -> bytes:
    parts = steps.reward, steps.action, steps.stored[:, 2]
    return hashlib.sha256(b"".join(x.tobytes() for x in parts)).digest()


def find_copies(episodes: list[tuple[bytes, bytes]]) -> np.ndarray:
    """Which of these keys and digests are copies. In a small game episodes come out the same by
    chance, and must all count. So one with no key is a copy only if all have as many doubles, or
    if it lies in a repeated run that is too long for chance."""
    count, copied = len(episodes), np.zeros(len(episodes), bool)
    totals, seen, runs = Counter(episodes), Counter[object](), set()
    times = math.gcd(*totals.values())
    alike = sum((total / count) ** 2 for total in totals.values())
    run = math.ceil(math.log(COINCIDENCE / count**2, alike)) if alike < 1 else count
    for index, episode in enumerate(episodes):
        seen[episode] += 1
        copied[index] = seen[episode] > (1 if episode[0] else totals[episode] // times)
        if times == 1 and index + 1 >= run:
            latest = hash(tuple(episodes[index + 1 - run : index + 1]))
            copied[index + 1 - run : index + 1] |= latest in runs
            runs.add(latest)
    return copied


def _column(arrays: EpisodeReader, name: str, steps: int) -> np.ndarray:
    array = arrays.array(name)
    if array.shape[:1] != (steps,):
        raise InputError(f"`{name}` has shape {array.shape}, but there are {steps} steps")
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
