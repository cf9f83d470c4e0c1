"""A run folder: its settings, log, policy and checkpoints."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pixelpg.config.reading import read_file
from pixelpg.config.resolving import to_toml, validate
from pixelpg.errors import InputError, log
from pixelpg.settings import Config
from pixelpg.storage.archive import Damaged, load_archive, save_archive
from pixelpg.storage.files import PARTIAL, write_atomically, writing
from pixelpg.types import State

PathLike = str | os.PathLike[str]
CONFIG, METRICS, POLICY, BEST = (
    "config.toml",
    "metrics.jsonl",
    "policy.safetensors",
    "best.safetensors",
)
LOCK = ".lock"
LOCK_SECONDS = 2  # time for the environment processes of a killed run to go


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()

    @classmethod
    def existing(cls, path: PathLike) -> "RunFolder":
        folder = cls(path)
        if not folder.path.is_dir() or not folder.inside(CONFIG).is_file():
            raise InputError(
                f"there is no run at {folder.path}. Give the folder that `pixelpg train` wrote, "
                f"which holds {CONFIG}."
            )
        return folder

    @classmethod
    def fresh(cls, config: Config) -> "RunFolder":
        """The first free name under `runs/`."""
        stem = re.sub(r"[^\w.-]+", "-", re.split("[:/]", config.env.id)[-1]).strip("-.").lower()
        number = 1
        while (path := Path("runs", f"{stem}-{config.algo}-{number}")).exists():
            number += 1
        return cls(path)

    def inside(self, name: str) -> Path:
        """A path in the run. A run from a stranger may hold links that lead elsewhere."""
        path = self.path / name
        if not path.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{path} is a link out of the run. Replace it with the file itself.")
        return path

    def check_unused(self) -> None:
        if self.path.is_file() or any(
            entry.name != LOCK and not entry.name.endswith(PARTIAL) for entry in self.path.glob("*")
        ):
            raise InputError(
                f"{self.path} already exists, and pixelpg never overwrites a run. Choose another "
                "--out, or continue that run with `pixelpg resume`."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and be its only writer."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.inside(LOCK))
            lock.acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise InputError(
                f"another process is writing {self.path}. Wait for it to end, or stop it."
            ) from None
        except OSError as error:
            raise InputError(
                f"can't write to {self.path}: {error.strerror}. Use a folder that you can write."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> Config:
        return validate(read_file(self.inside(CONFIG)))

    def write_config(self, config: Config) -> None:
        write_atomically(self.inside(CONFIG), to_toml(config).encode())

    def read_metrics(self) -> list[dict[str, Any]]:
        """The log's lines, less any that a kill cut off."""
        lines = []
        with contextlib.suppress(FileNotFoundError), self.inside(METRICS).open("rb") as file:
            for text in file:
                with contextlib.suppress(ValueError):
                    line = json.loads(text)
                    if isinstance(line, dict) and {"step", "seconds", "score"} <= line.keys():
                        lines.append(line)
        return lines

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        found = sorted(self.inside("checkpoints").glob("step-*.safetensors"))
        return [self.inside(f"checkpoints/{path.name}") for path in found]

    def save_checkpoint(self, state: State, step: int, keep: int) -> None:
        folder = self.inside("checkpoints")
        path = folder / f"step-{step:012d}.safetensors"
        with writing(path):
            folder.mkdir(exist_ok=True)
            save_archive(path, "checkpoint", state)
            older = [other for other in self.checkpoints() if other.name < path.name]
            for stale in [*older[: 1 - keep], *folder.glob(f".*{PARTIAL}")]:
                stale.unlink()

    def load_checkpoint(self) -> State | None:
        """The newest checkpoint that is whole, or None if the run never got to save one."""
        paths, damaged = self.checkpoints(), []
        for path in reversed(paths):
            try:
                state = load_archive(path)
            except Damaged:
                log.warning(f"{path} is damaged; falling back to the checkpoint before it.")
                damaged.append(path)
                continue
            for bad in damaged:  # kept, but out of the way of the ones that will replace it
                with writing(bad):
                    bad.replace(bad.with_suffix(".damaged"))
            return state
        if paths or self.inside(POLICY).exists():
            raise InputError(
                f"{self.path} has no checkpoint that can be read, so it can't be resumed. To train "
                f"on from its policy: pixelpg train --config {self.path / CONFIG} "
                f"--set teams.TEAM.load={self.path} (a lone agent's TEAM is `agent`)."
            )
        return None
