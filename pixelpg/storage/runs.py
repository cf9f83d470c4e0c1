"""A run folder: its settings, log, policy and checkpoints."""

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from pixelpg.config.layers import read_file, to_toml, validate
from pixelpg.config.settings import Config
from pixelpg.errors import InputError, command, flag, log
from pixelpg.specs import State
from pixelpg.storage.archive import Damaged, load_archive, save_archive
from pixelpg.storage.files import (
    PARTIAL,
    PathLike,
    discard,
    replacing,
    usable,
    write_atomically,
    writing,
)
from pixelpg.storage.migrations import upgrade_best, upgrade_config

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
POLICY = "policy.safetensors"
BEST = "best.safetensors"
LOCK = ".lock"
LOCK_SECONDS = 2  # time for the environment processes of a killed run to go
RANDOM_PLAY = "random_play.json"
PROVENANCE = "provenance.json"
SIGNATURES = ".signatures"


def team_scores(line: dict[str, Any]) -> dict[str, float]:
    """Each team's score in a line of the log, once an episode has ended."""
    names = [key for key in line if key.endswith("/score") and not key.startswith("info/")]
    return {key.removesuffix("/score"): line[key] for key in names if line[key] is not None}


def as_path(path: PathLike, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"give the path of {what}, not {path!r:.60}.")
    return Path(path).expanduser()


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path, "a run")

    @classmethod
    def existing(cls, path: PathLike) -> "RunFolder":
        folder = cls(path)
        if not folder.inside(CONFIG).is_file():
            raise InputError(
                f"there is no run at {folder.path}. Give the folder that {command('train')} wrote, "
                f"which holds {CONFIG}."
            )
        return folder

    @classmethod
    def around(cls, path: PathLike) -> "RunFolder":
        """The folder itself, or the one that holds this policy file or checkpoint."""
        given = as_path(path, "a run")
        if given.is_dir():
            return cls(given)
        return cls(given.parent.parent if given.parent.name == "checkpoints" else given.parent)

    @classmethod
    def fresh(cls, env: str, algo: str) -> "RunFolder":
        """Make the first free folder under `runs/`. Runs started together each get their own."""
        env, algo = (
            re.sub(r"[^\w.-]+", "-", re.split("[:/]", name)[-1]).strip("-.").lower()
            for name in (env, algo)
        )
        with usable(Path("runs")):
            Path("runs").mkdir(exist_ok=True)
            for number in itertools.count(1):
                path = Path("runs", f"{env:.100}-{algo:.50}-{number}")
                with contextlib.suppress(FileExistsError):
                    path.mkdir()
                    break
        return cls(path)

    def inside(self, name: str) -> Path:
        """A path in the run. A run from a stranger may hold links that lead elsewhere."""
        path = self.path / name
        with usable(self.path):
            if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path)):
                raise InputError(f"{path} is a link out of the run. Replace it with what it names.")
            if os.path.lexists(path) and not (path.is_file() or path.is_dir()):  # a pipe would hang
                raise InputError(f"{path} is neither a file nor a folder. Remove it.")
        return path

    def for_seed(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    def seeds(self) -> list[Path]:
        """The runs in a folder that `--seeds` wrote."""
        found = [] if self.inside(CONFIG).exists() else self.path.glob(f"seed-*/{CONFIG}")
        return sorted((path.parent for path in found), key=lambda run: (len(run.name), run.name))

    def check_unused(self) -> None:
        with usable(self.path):
            names = {entry.name for entry in self.path.glob("*")}
            if LOCK in names:  # a kill before the settings were written leaves these, and no run
                names -= {LOCK, RANDOM_PLAY, PROVENANCE, SIGNATURES}
            used = self.path.is_file() or any(not name.endswith(PARTIAL) for name in names)
        if used:
            raise InputError(
                f"{self.path} already exists, and pixelpg never overwrites a run. Choose another "
                f"{flag('out')}, or continue that run with {command('resume')}."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and be its only writer."""
        with usable(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.inside(LOCK))
            try:
                lock.acquire(timeout=LOCK_SECONDS)
            except Timeout:
                raise InputError(
                    f"another process is writing {self.path}. Wait for it to end, or stop it."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> Config:
        return validate(upgrade_config(read_file(self.inside(CONFIG))))

    def write_config(self, config: Config) -> None:
        write_atomically(self.inside(CONFIG), to_toml(config).encode())

    def read_metrics(self) -> list[dict[str, Any]]:
        """The log's lines, less any that a kill cut off."""
        lines = []
        with contextlib.suppress(FileNotFoundError), self.inside(METRICS).open("rb") as file:
            for text in file:
                with contextlib.suppress(ValueError, RecursionError):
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
            for leftover in folder.glob(f".*{PARTIAL}"):
                discard(leftover)
            save_archive(path, "checkpoint", state)
            older = [other for other in self.checkpoints() if other.name < path.name]
            for stale in older[: 1 - keep]:
                stale.unlink()

    def load_checkpoint(self) -> State | None:
        """The newest checkpoint that is whole, or None if there is none."""
        damaged = []
        for path in reversed(self.checkpoints()):
            try:
                state = load_archive(path, "checkpoint")
            except Damaged:
                log.warning(f"{path} is damaged; falling back to the checkpoint before it.")
                damaged.append(path)
                continue
            for bad in damaged:  # kept, but out of the way of the ones that will replace it
                with writing(bad):
                    bad.replace(bad.with_suffix(".damaged"))
            return state
        return None


class Baseline(NamedTuple):
    """What random play scored before a run began."""

    score: float
    deviation: float  # between episodes
    episodes: int


def save_baseline(folder: RunFolder, baseline: Baseline | None) -> None:
    if baseline:
        write_atomically(folder.inside(RANDOM_PLAY), json.dumps(baseline._asdict()).encode())
    else:  # a start that was killed may have left another game's
        folder.inside(RANDOM_PLAY).unlink(missing_ok=True)


def read_baseline(folder: RunFolder) -> Baseline | None:
    """There is none if no random episode ended, or the game was never tried."""
    try:
        return TypeAdapter(Baseline).validate_json(folder.inside(RANDOM_PLAY).read_bytes())
    except (OSError, ValidationError):
        return None


def set_aside_newer(folder: RunFolder, step: int, log_size: int) -> None:
    """Copy a policy or a log that goes beyond `step` into a folder of its own."""
    reached = _facts(folder, POLICY).get("step", step)
    names = [POLICY, CONFIG] if reached > step else []
    metrics = folder.inside(METRICS)
    if metrics.is_file() and metrics.stat().st_size > log_size:
        names.append(METRICS)
    if not names:
        return
    free = (f"superseded-{number}" for number in itertools.count(1))
    aside = next(folder.path / name for name in free if not os.path.lexists(folder.path / name))
    for name in names:
        with replacing(aside / name) as draft:
            shutil.copyfile(folder.inside(name), draft)
    what = f"its policy of step {reached:,} and its log are" if reached > step else "its log is"
    log.warning(f"the run had gone past its checkpoint of step {step:,}; {what} kept in {aside}.")


def read_best(folder: RunFolder) -> dict[str, Any]:
    """The tree of best.safetensors, which is empty if there is none."""
    best = _facts(folder, BEST)
    return best and upgrade_best(best, folder.read_metrics())


def _facts(folder: RunFolder, name: str) -> dict[str, Any]:
    path = folder.inside(name)
    with contextlib.suppress(InputError):  # a missing or damaged file holds nothing to lose
        return load_archive(path, "policy")
    return {}
