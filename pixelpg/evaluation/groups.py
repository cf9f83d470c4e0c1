"""Read the logs of runs, and group the runs that differ only in their seed or environment."""

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pixelpg.config.layers import flatten
from pixelpg.config.settings import Config
from pixelpg.errors import InputError, log, printable
from pixelpg.storage.files import PathLike
from pixelpg.storage.runs import RunFolder

# Besides the seed and the environment, those that change where or how fast, but not what is learnt.
_IGNORED = (
    *("seed", "env.id", "version", "device", "threads", "checkpoint_every", "keep_checkpoints"),
    *("env.backend", "env.timeout", "gpu.graphs", "eval.every", "eval.episodes", "env.info"),
)
MOST_IN_A_LABEL = 4  # settings; past that, a run's path names its group


@dataclass
class History:
    """A run's settings, and an entry for each update in which episodes ended."""

    path: Path
    config: Config
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray  # the mean of those episodes
    episodes: np.ndarray  # how many they were
    ends: dict[str, float] = field(default_factory=dict)  # the last of each of its other scores

    @property
    def name(self) -> str:
        return printable(self.path.resolve().name)


@dataclass
class Group:
    label: str
    settings: dict[str, Any]  # those in which the groups differ
    runs: list[History]


def read_histories(runs: PathLike | Iterable[PathLike]) -> list[History]:
    """The folder that `--seeds` wrote stands for its runs."""
    given = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not given:
        raise InputError("there are no runs in the list. Give one at least.")
    paths = [path for run in given for path in RunFolder(run).seeds() or [Path(run)]]
    folders = {folder.path.resolve(): folder for folder in map(RunFolder.existing, paths)}
    return [_read(folder) for folder in folders.values()]


def with_scores(histories: Sequence[History]) -> list[History]:
    scored = [history for history in histories if len(history.steps)]
    empty = ", ".join(str(history.path) for history in histories if not len(history.steps))
    if empty:
        log.warning(f"left out, as no episode has ended in them: {empty}")
    return scored


def _read(folder: RunFolder) -> History:
    rows, ended, lines = [], 0, folder.read_metrics()
    for line in lines:
        total = line.get("episodes")
        if isinstance(total, int) and "episode_return" in line:
            row = line["step"], line["seconds"], line["episode_return"], max(total - ended, 1)
        elif total == ended:
            continue
        else:  # a log with only the three fields that every log has
            row = line["step"], line["seconds"], line["score"], 1
        ended = total if isinstance(total, int) else ended
        if all(map(_is_number, row)):
            rows.append(row)
    steps, seconds, returns, episodes = np.array(rows, float).reshape(-1, 4).T
    ends = {
        name: value
        for line in lines[-1:]
        for name, value in line.items()
        if re.fullmatch(r"shaped_score|info/.*|.*/score", name) and _is_number(value)
    }
    return History(folder.path, folder.read_config(), steps, seconds, returns, episodes, ends)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def group_runs(histories: Sequence[History]) -> list[Group]:
    members: dict[str, list[History]] = {}
    for history in histories:
        flat = {".".join(path): x for path, x in flatten(history.config.model_dump()).items()}
        settings = {key: value for key, value in flat.items() if key not in _IGNORED}
        members.setdefault(json.dumps(settings, sort_keys=True, default=str), []).append(history)
    tables = [json.loads(key) for key in members]
    keys = sorted({key for table in tables for key in table}, key=lambda k: (k != "algo", k))
    differing = [key for key in keys if _kinds(tables, key) > 1]
    return [
        Group(printable(_label(table, tables, runs)), {k: table.get(k) for k in differing}, runs)
        for table, runs in zip(tables, members.values(), strict=True)
    ]


def _label(table: dict[str, Any], tables: Sequence[dict[str, Any]], runs: list[History]) -> str:
    """Another algorithm brings other defaults, so only runs of one are told apart by settings."""
    alike = [other for other in tables if other["algo"] == table["algo"]]
    keys = sorted(key for key in set().union(*alike) if _kinds(alike, key) > 1)
    if len(keys) > MOST_IN_A_LABEL:
        return f"{table['algo']} as in {runs[0].path}"
    return " ".join([table["algo"], *(f"{key}={table.get(key)}" for key in keys)])


def _kinds(tables: Sequence[dict[str, Any]], key: str) -> int:
    return len({repr(table.get(key)) for table in tables})
