"""Write the episodes of one environment as a new dataset, as the environment gave them."""

from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.likelihood import ActionDistribution, LoggedActions
from pixelpg.datasets.minari import MinariWriter, dataset_id, require_minari
from pixelpg.datasets.npz import HEADER, NpzWriter, array_name, write_header
from pixelpg.datasets.origin import Origin, atari_game, frame_skip
from pixelpg.envs.identity import identify
from pixelpg.errors import InputError, flag
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import pick
from pixelpg.preprocessing.preprocessor import RawStep
from pixelpg.specs import Team
from pixelpg.storage.files import PathLike, discard, usable

FORMATS = "npz", "minari"


def new_dataset(out: PathLike, format: str = "npz") -> Path:
    """Refuse what couldn't be written, before the work and without making anything."""
    folder = Path(out).expanduser()
    if format not in FORMATS:
        raise InputError(f"{flag('format')} should be {' or '.join(FORMATS)}, not {format!r}.")
    if format == "minari":
        require_minari()
        dataset_id(folder)
    if folder.is_file() or any(folder.glob("*")):
        raise _taken(folder)
    return folder


def _taken(folder: Path) -> InputError:
    return InputError(
        f"{folder} already exists, and is never overwritten. Choose another {flag('out')}. A "
        "folder that holds several datasets is read as one."
    )


class Logger:
    """Let it `watch` every reset and step, and `add` each step after it is taken. An episode
    appears whole or not at all, so an interrupted dataset can still be used."""

    def __init__(self, folder: Path, team: Team, env: EnvSettings, **details: int) -> None:
        self._folder, self._team, self._env = folder, team, env
        self._codec, self._actions = ActionCodec(team.actions), LoggedActions(team.actions)
        self._shapes = {spec.path: spec.source_shape for spec in team.inputs}
        self._origin = Origin.model_validate(
            {"env": env.id.for_sharing(), "game": identify(env), "actions": team.actions}
            | {"atari_game": atari_game(env), "frame_skip": frame_skip(env), **details}
        )
        self._keys = np.random.default_rng(details.get("seed"))
        self._observations: deque[dict[str, np.ndarray]] = deque()
        self.reward, self._count, self._claimed = 0.0, 0, False
        self._writer: NpzWriter | MinariWriter = NpzWriter(folder)

    def open(self, format: str, spaces: tuple[Space, Space]) -> None:
        with usable(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:  # of two writers that both found the folder empty, one fails here
                (self._folder / HEADER).touch(exist_ok=False)
            except FileExistsError:
                raise _taken(self._folder) from None
        self._claimed = True
        write_header(self._folder, self._origin)
        if format == "minari":
            self._writer = MinariWriter(self._folder, *spaces, self._origin, self._env)
            self._shapes = self._writer.shapes

    def watch(self, raw: RawStep) -> None:
        self.reward = float(np.where(np.isnan(raw.raw_reward), raw.reward, raw.raw_reward)[0, 0])
        try:
            leaves = {
                array_name("observations", path): np.array(
                    pick(raw.observation[0, 0], path)
                ).reshape(shape)
                for path, shape in self._shapes.items()
            }
        except (ValueError, TypeError):
            if not raw.terminated[0, 0]:
                raise
            leaves = {}  # what follows termination may be anything
        self._observations.append(leaves)

    def add(
        self, flat: np.ndarray, mask: np.ndarray, distribution: ActionDistribution | None = None
    ) -> None:
        action = self._codec.decode(flat)
        taken = {path: pick(action, path) for path in self._actions.leaves}
        row: dict[str, Any] = self._observations.popleft()
        row |= {array_name("actions", path): value for path, value in taken.items()}
        if distribution and self._team.actions.kind == "discrete":
            row["probabilities"] = np.exp(distribution.log_probs[0, 0])
        elif distribution:
            rows = self._actions.rows([np.asarray(value)[None] for value in taken.values()])
            row["probabilities"] = np.exp(self._actions.log_probability(rows, distribution)[0])
        if self._codec.all_legal.size:
            row["masks"] = mask[self._codec.all_legal]
        self._writer.add(row | {"rewards": self.reward})

    def finish(self, truncated: bool) -> None:
        self._writer.finish(
            self._count, truncated, self._observations.popleft(), int(self._keys.integers(2**62))
        )
        self._count += 1

    def close(self) -> None:
        """Drops an episode that hasn't ended. With none that has, the folder is free again."""
        self._writer.close()
        if self._claimed and not self._count:
            discard(self._folder / "data")
            discard(self._folder / HEADER)
