"""Find runs, read their logs, and sort them by game and into groups that differ only in seed."""

import csv
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixelpg.config.code_refs import CodeRef, shareable
from pixelpg.config.layers import flatten
from pixelpg.config.settings import Config, EnvSettings
from pixelpg.envs.identity import Game, declared, is_secret
from pixelpg.envs.make import atari_arguments
from pixelpg.errors import InputError, flag, log, printable
from pixelpg.storage.files import PathLike, walk
from pixelpg.storage.provenance import Provenance
from pixelpg.storage.runs import CONFIG, POLICY, RunFolder, as_path

Runs = PathLike | Iterable[PathLike]
# Besides the seed and the environment, those that change where or how fast, but not what is learnt.
_IGNORED = (
    *("seed", "env.id", "version", "device", "threads", "checkpoint_every", "keep_checkpoints"),
    *("env.backend", "env.timeout", "gpu.graphs", "eval.every", "eval.episodes", "env.info"),
)
MOST_IN_A_LABEL = 4  # settings; past that, a run's path names its group
MATCH_GAMES = 100  # about so many lie behind each score of rivals


class Found(NamedTuple):
    path: Path
    name: str  # for others to read, so without this machine's folders
    label: str  # that the user gave it, if any


@dataclass
class History:
    """A run's settings, and an entry for each update in which episodes ended."""

    path: Path
    name: str
    label: str
    config: Config
    env: EnvSettings  # in which its scores were earned, as `game` was
    game: Game
    capped: bool  # whether the game's cap cut any of those episodes, or may have
    finished: bool
    last: dict[str, Any]  # its last line, in which no episode need have ended
    versions: dict[str, str]
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray  # the mean of those episodes
    episodes: np.ndarray  # how many they were
    ends: dict[str, float] = field(default_factory=dict)  # the last of each of its other scores


@dataclass
class Group:
    label: str
    settings: dict[str, Any]  # those in which the groups differ
    runs: list[History]


def find_runs(runs: Runs, labels: Sequence[str] | None = None) -> list[Found]:
    """A folder stands for all the runs beneath it. Each label goes with one of the paths given."""
    paths = runs if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    given = [as_path(path, "a run") for path in paths]
    labels = [labels] if isinstance(labels, str) else labels
    if not given:
        raise InputError("there are no runs in the list. Give one at least.")
    if labels and len(labels) != len(given):
        raise InputError(
            f"there are {len(labels)} labels for {len(given)} paths. Give a {flag('label')} for "
            "each path, in their order."
        )
    found = {
        path.resolve(): (path, label)
        for top, label in zip(given, labels or [""] * len(given), strict=True)
        for path in [*filter(_is_run, walk(top, _is_run))] or [top]
    }
    names = [
        path.relative_to(Path.home()) if Path.home() in path.parents else path for path in found
    ]
    shared = len(os.path.commonprefix([name.parts[:-1] for name in names]))  # noqa: RUF071
    return [
        Found(path, printable(Path(*name.parts[shared:]).as_posix()), label)
        for name, (path, label) in zip(names, found.values(), strict=True)
    ]


def _is_run(folder: Path) -> bool:
    return os.path.exists(folder / CONFIG)  # noqa: PTH110 (Path.exists raises on overlong names)


def read_histories(runs: Runs, labels: Sequence[str] | None = None) -> list[History]:
    return list(map(_read, find_runs(runs, labels)))


def with_scores(histories: Sequence[History]) -> list[History]:
    scored = [history for history in histories if len(history.steps)]
    empty = ", ".join(str(history.path) for history in histories if not len(history.steps))
    if empty:
        log.warning(f"left out, as no episode has ended in them: {empty}")
    return scored


def _read(found: Found) -> History:
    folder = RunFolder.existing(found.path)
    rows, ended, lines = [], 0, folder.read_metrics()
    matches = [line for line in lines if "best_step" in line]  # rivals have no score between them
    for line in matches or lines:
        total = line.get("episodes")
        if isinstance(total, int) and "episode_return" in line:
            row = line["step"], line["seconds"], line["episode_return"], max(total - ended, 1)
        elif total == ended:
            continue
        else:  # a log with only the three fields that every log has
            row = line["step"], line["seconds"], line["score"], MATCH_GAMES if matches else 1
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
    config, recorded = folder.read_config(), Provenance.of(folder)
    capped, goal = recorded.capped, math.inf if config.stop_at is None else config.stop_at
    if capped is None:  # the log has only mean lengths, so one near the cap may have reached it
        capped = any(2 * line.get("episode_length", 0) >= config.env.max_steps for line in lines)
    last: dict[str, Any] = lines[-1] if lines else {"step": 0, "score": None}
    end = recorded.finished_at
    if not recorded.versions:  # an older run, an `OnlineAgent`'s, or a log that was kept alone
        reached = _is_number(last["score"]) and last["score"] >= goal - 1e-9
        unplanned = not (config.env.id and folder.inside(POLICY).exists())
        end = 0 if reached or unplanned else config.steps
    return History(
        *found,
        config=config,
        env=config.env,
        game=recorded.game if recorded.game.code else declared(config.env),
        capped=capped,
        finished=last["step"] >= (math.inf if end is None else end),
        last=last,
        versions=recorded.versions,
        steps=steps,
        seconds=seconds,
        returns=returns,
        episodes=episodes,
        ends=ends,
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def by_game(runs: Sequence[History]) -> dict[str, list[History]]:
    """The runs whose scores can be compared, under a title that tells each game from the others."""
    binding = {run.game for run in runs if run.capped}
    known, games = defaultdict[Any, set](set), defaultdict(list)
    for run in runs:
        known[run.env.id, run.game.arguments] |= {run.game.code} - {None}
    for run in runs:
        code, arguments, cap = run.game
        if not code and "<" in run.env.id:  # an older run's lambda or instance may be any game
            code = str(run.path.resolve()).rpartition("seed-")[0] or str(run.path)
        elif not code:
            codes = known[run.env.id, arguments]
            code = min(codes) if len(codes) == 1 else run.env.id
        games[code, arguments, cap * (run.game in binding)].append(run)
    tables = []
    for (_, _, cap), (first, *_) in games.items():
        env = first.env.for_sharing().model_dump(include={"id", "kwargs", "wrappers"})
        settings = {".".join(path): x for path, x in flatten(env | {"max_steps": cap}).items()}
        tables.append({"name": settings.pop("id")} | settings)
    titles = _titles(tables, [members[0] for members in games.values()])
    return dict(zip(titles, games.values(), strict=True))


def group_runs(histories: Sequence[History]) -> list[Group]:
    members: dict[str, list[History]] = {}
    for run in histories:
        flat = {".".join(path): x for path, x in flatten(run.config.model_dump()).items()}
        settings = {k: x for k, x in flat.items() if k not in _IGNORED and not is_secret(k, x)}
        settings["name"] = run.label or run.config.algo
        members.setdefault(json.dumps(settings, sort_keys=True, default=str), []).append(run)
    tables = [{key: _shown(key, x) for key, x in json.loads(text).items()} for text in members]
    keys = sorted(set().union(*tables) - {"name"}, key=lambda k: (k != "algo", k))
    differing = [key for key in keys if _kinds(tables, key) > 1]
    titles = _titles(tables, [runs[0] for runs in members.values()])
    return [
        Group(title, {key: table.get(key) for key in differing}, runs)
        for title, table, runs in zip(titles, tables, members.values(), strict=True)
    ]


def _shown(key: str, value: Any) -> Any:
    """A path to a dataset, a policy or some code keeps its last part."""
    is_path = isinstance(value, str) and not key.startswith(("env.kwargs", "learner"))
    return str(CodeRef(value).for_sharing()) if is_path else shareable(value, key)


def _titles(tables: Sequence[dict[str, Any]], examples: Sequence[History]) -> list[str]:
    """Each one's name, with the settings that tell it from others of that name if they are few.
    Titles that are still alike each name a run."""
    titles = []
    for table in tables:
        alike = [other for other in tables if other["name"] == table["name"]]
        keys = sorted(key for key in set().union(*alike) if _kinds(alike, key) > 1)
        shown = [f"{k}={table[k]}" for k in keys if k in table and len(keys) <= MOST_IN_A_LABEL]
        titles.append(printable(" ".join([table["name"], *shown])))
    return [
        title if titles.count(title) == 1 else f"{title} as in {run.name}"
        for title, run in zip(titles, examples, strict=True)
    ]


def _kinds(tables: Sequence[dict[str, Any]], key: str) -> int:
    return len({repr(table.get(key)) for table in tables})


class Reference(NamedTuple):
    """Scores on one of the 57 standard Atari games, from google-deepmind/dqn_zoo
    (`dqn_zoo/atari_data.py`): whole games of up to 30 minutes, after 1 to 30 no-op frames."""

    random: float
    human: float

    def normalize(self, score: float) -> float:
        """0 is random play and 1 is human play."""
        return (score - self.random) / (self.human - self.random)


def reference_for(env: EnvSettings) -> Reference | None:
    """None for anything but a standard Atari game in its default mode and difficulty."""
    arguments = atari_arguments(env)
    if arguments.get("mode") or arguments.get("difficulty"):
        return None
    rows = csv.reader(Path(__file__).with_name("atari_scores.csv").read_text().splitlines())
    found = (Reference(*map(float, row[1:])) for row in rows if row[0] == arguments.get("game"))
    return next(found, None)
