"""What a run records for those who report it: its game, how it ended, and the versions used."""

import contextlib
import platform
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from pixelpg import __version__
from pixelpg.envs.identity import Game, identify
from pixelpg.storage.files import write_atomically
from pixelpg.storage.runs import PROVENANCE, RunFolder

if TYPE_CHECKING:
    from pixelpg.training.trainer import Trainer


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "gymnasium", "ale-py", "numpy")}
    return {"pixelpg": __version__, "python": platform.python_version(), **libraries}


class Provenance(BaseModel):
    """A run from before these were recorded has the defaults."""

    game: Game = Game()
    capped: bool | None = None  # whether `env.max_steps` cut an episode
    finished_at: int | None = None  # the step, once it has ended as its settings or hook asked
    versions: dict[str, str] = {}

    @classmethod
    def of(cls, folder: RunFolder) -> "Provenance":
        try:
            return cls.model_validate_json(folder.inside(PROVENANCE).read_bytes())
        except (OSError, ValidationError):
            return cls()

    def save(self, folder: RunFolder) -> None:
        write_atomically(folder.inside(PROVENANCE), self.model_dump_json(indent=2).encode())


@contextlib.contextmanager
def recorded(folder: RunFolder, trainer: "Trainer") -> Iterator[None]:
    """Around one sitting of training. After a kill, whether the cap was reached isn't known."""
    before = Provenance.of(folder).capped if trainer.stats.step else False
    game = identify(trainer.plan.config.env)
    record = Provenance(game=game, capped=before or None, versions=versions())
    record.save(folder)
    yield
    record.capped = trainer.capped or before
    record.finished_at = trainer.stats.step if trainer.finished or not trainer.stopping else None
    record.save(folder)


def note_unfinished(folder: RunFolder) -> None:
    Provenance.of(folder).model_copy(update={"finished_at": None}).save(folder)
