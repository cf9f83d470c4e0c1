"""The environment, whose game runs in another process, and how it gets past a title screen."""

import contextlib
import difflib
import functools
import itertools
import multiprocessing
import os
import re
import shutil
import signal
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import cv2
import gymnasium as gym
import numpy as np

from pixelpg.backend.guard import TICK_SECONDS, our_folder
from pixelpg.backend.processes import EXIT_SECONDS, Child, Failure
from pixelpg.config.settings import EnvSettings
from pixelpg.errors import InputError, RunError, Unresponsive, log
from pixelpg.games.unchanged.keys import CLICK, SDL_NAMES, WAIT, keys_in, read_keys
from pixelpg.games.unchanged.reports import Report, Setup, serve

SCRIPT = "pixelpg.games.unchanged.script", "pygame", "play"
PAGE = "pixelpg.games.unchanged.page", "playwright", "browser"
VARIABLES = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
STEPS_A_SECOND = 15  # of the game's time, as on Atari
HANG_SECONDS, HANG_SHARE = 20, 1 / 6  # of `env.timeout`, which is for a whole step
TRIED_STEPS, TRIED_FRAMES = 40, 6
WAITS_TO_BEGIN = (1,) * 4 + (8,) * 40  # in frames
PAUSE_FRAMES, TAP_FRAMES, WAIT_FRAMES = 10, 2, 60
USUAL_OPENINGS = (), ("space",), ("return",), ("click",)
LONG_OPENINGS = [
    taps
    for key in ("return", "space")
    for taps in ((key, key), (*[WAIT] * 5, key), (key, *[WAIT] * 5))  # a menu, a logo, a countdown
]


class Opening(NamedTuple):
    """How an episode begins, and what the game is like from there."""

    taps: Sequence[str]
    shape: tuple[int, ...]
    fps: float
    idle: list[tuple[int, float]]  # what follows if no key is pressed


class Host:
    """The process of one script, or of the browser that all of this process's pages share."""

    def __init__(self, kind: tuple[str, str, str]) -> None:
        scratch = tempfile.mkdtemp(prefix="pixelpg-")  # for saved files, or the browser's profile
        variables = VARIABLES | dict.fromkeys(("TMPDIR", "TEMP"), scratch)
        self.child = Child(functools.partial(serve, *kind), variables, detached=True)
        self.stop = weakref.finalize(self, _stop, self.child, scratch)
        self.games: set[int] = set()
        self.pid = self.child.receive()


def _stop(child: Child, scratch: str) -> None:
    child.kill()
    shutil.rmtree(scratch, ignore_errors=True)


_browsers: weakref.WeakSet[Host] = weakref.WeakSet()
_openings: dict[tuple[str, ...], Opening] = {}  # so that 16 copies search only once


class UnchangedGame(gym.Env[np.ndarray, np.int64]):
    """Action 0 holds no key, and the others hold those of `game.keys`, for `env.frame_skip` frames.

    The observation is the screen, halved until it is small, and `render` gives all of it.
    """

    def __init__(self, settings: EnvSettings, film: bool = False, is_guess: bool = False) -> None:
        """With `is_guess`, keys that the game never reads are no error."""
        self._settings, self._game, self._name = settings, settings.game, str(settings.id)
        self._actions = [(), *(read_keys(action, "game.keys") for action in self._game.keys)]
        self.is_page = settings.id.is_url or not self._name.endswith(".py")
        self._host: Host | None = None
        path = (our_folder() / Path(self._name).expanduser()).resolve()
        if not (settings.id.is_url or path.is_file()):
            raise InputError(f"there is no file {path}. Check the path.")
        location = self._name if settings.id.is_url else str(path)
        self._setup = Setup(location, self._game.score, self._game.over, film)
        try:
            self._restart(0)
            source, _ = self.describe()
            named = keys_in(source, self.is_page)
            known = location, self._game.model_dump_json(), source
            self.opening = _openings.get(known) or self._find_opening(named)
            if not (is_guess or known in _openings):
                self._check_keys(named)
                _openings[known] = self.opening
        except BaseException:
            self.close()
            raise
        self.frame_skip = max(1, round(self.opening.fps / STEPS_A_SECOND))  # that suits it
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self.opening.fps}
        self.render_mode = "rgb_array" if film else None
        self.observation_space = gym.spaces.Box(0, 255, self.opening.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if problem := self._begin(int(self.np_random.integers(2**31)), self.opening.taps):
            raise RunError(f"an episode of {self._name} can't begin: {problem}.")
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        before = self._report.score
        report = self._play(self._actions[int(action)], self._settings.frame_skip)
        if report.is_wrong and not report.over:
            raise RunError(f"{report.problem}.")
        return self._observation(), report.score - before, report.over, False, {}

    def render(self) -> Any:
        return self._report.whole

    def get_action_meanings(self) -> list[str]:
        return ["+".join(keys) or "none" for keys in self._actions]

    def get_keys_to_action(self) -> dict[tuple[str, ...], int]:
        named = (tuple(SDL_NAMES.get(key, key) for key in keys) for keys in self._actions)
        return {keys: action for action, keys in enumerate(named)}

    def describe(self) -> tuple[str, dict[str, Any]]:
        """The game's source, and its numbers and texts by the expressions that give them."""
        return self._ask("describe")

    def _observation(self) -> np.ndarray:
        picture, size = self._report.picture, self.opening.shape[1::-1]
        is_resized = picture.shape != self.opening.shape
        return cv2.resize(picture, size, interpolation=cv2.INTER_AREA) if is_resized else picture

    def _restart(self, seed: int) -> None:
        if self._host and not self.is_page:
            with contextlib.suppress(EOFError):  # a script that can't be unwound ends its process
                self._report = self._exchange("reset", seed)
                return
            self.close()
        if not self._host:
            alive = (host for host in _browsers if self.is_page and host.stop.alive)
            self._host = next(alive, None) or Host(PAGE if self.is_page else SCRIPT)
            self._host.games.add(id(self))
            if self.is_page:
                _browsers.add(self._host)
            self._ask("open", self._setup)
            self._host.child.note_descendants()
        self._report = self._ask("reset", seed)

    def close(self) -> None:
        if host := self._host:
            host.games.discard(id(self))
            if self.is_page and host.stop.alive:
                with contextlib.suppress(RunError):
                    self._ask("close")
            self._host = None
            if not host.games:
                host.stop()

    def _play(self, keys: Sequence[str], frames: int, watching: bool = True) -> Report:
        self._report = self._ask("play", keys, frames, watching)
        return self._report

    def _ask(self, method: str, *arguments: Any) -> Any:
        try:
            return self._exchange(method, *arguments)
        except EOFError:
            assert self._host
            how = self._host.child.describe_exit()
            raise Unresponsive(f"the process of {self._name} {how}.") from None

    def _exchange(self, method: str, *arguments: Any) -> Any:
        host, timeout = self._host, self._settings.timeout
        if not (host and host.stop.alive):
            raise RunError(f"{self._name} has been closed.")
        seconds = min(max(HANG_SECONDS, HANG_SHARE * timeout), 0.8 * timeout)
        ticks = itertools.count() if method == "open" else range(int(seconds / TICK_SECONDS) + 1)
        try:
            host.child.send((id(self), method, arguments))
            if not any(host.child.has_news() for _ in ticks):
                self._report_hang(host, seconds)
            answer = host.child.receive()
        except BaseException:  # an answer that comes late would be taken for the next
            host.stop()
            raise
        return answer.throw() if isinstance(answer, Failure) else answer

    def _report_hang(self, host: Host, seconds: float) -> None:
        hang = RunError(
            f"{self._name} hangs: it drew nothing for {seconds:g} s. If it is just slow, raise "
            "env.timeout."
        )
        if not self.is_page:  # its traceback shows where
            os.kill(host.pid, signal.SIGINT)
            with contextlib.suppress(EOFError):
                if host.child.has_news(EXIT_SECONDS):
                    Failure(hang, getattr(host.child.receive(), "trace", "")).throw()
        raise hang

    def _begin(self, seed: int, taps: Sequence[str]) -> str:
        """Start the game and go on until it is in play. Returns what prevents that, if anything."""
        self._restart(seed)
        for tap in taps:
            self._play((), WAIT_FRAMES if tap == WAIT else PAUSE_FRAMES, watching=False)
            if tap != WAIT:
                keys = (tap,) if CLICK.fullmatch(tap) else read_keys(tap, "game.start")
                self._play(keys, TAP_FRAMES, watching=False)
                self._play((), 1, watching=False)
        for frames in WAITS_TO_BEGIN:
            if self._report.exited or not (self._report.problem or self._report.over):
                break
            self._play((), frames, watching=False)
        if self._report.exited:
            return self._report.problem or (
                f"{self._name} ends before any key is pressed. If its rounds are that short, give "
                "its keys and score yourself"
            )
        always = f"game.over is {self._game.over!r}, and that is true from the start"
        return self._report.problem or (always if self._report.over else "")

    def _find_opening(self, named: list[str]) -> Opening:
        """A game is in play if its keys change the picture. A title screen may be still, so the
        first opening after which the picture also moves by itself is the best."""
        others = [(key,) for key in named if (key,) not in USUAL_OPENINGS]
        found: dict[bool, Opening] = {}  # by whether the keys work
        problems: list[tuple[dict[str, Any], str]] = []
        candidates = [*USUAL_OPENINGS, *others, *LONG_OPENINGS]
        for taps in [self._game.start] if self._game.start else candidates:
            if True in found and taps not in USUAL_OPENINGS:
                break
            if problem := self._begin(0, taps):
                problems.append((self.describe()[1], problem))
                continue
            shape, idle = self._report.picture.shape, list(self._trace([()]))
            works = self._changes(taps, idle, self._actions[1:])
            frames = np.diff([seconds for _, seconds in idle[:-1]]) / TRIED_FRAMES
            opening = Opening(taps, shape, round(1 / median(frames.tolist() or [1 / 60]), 2), idle)
            found.setdefault(works, opening)
            if works and len({checksum for checksum, _ in idle}) > 2:
                found[True] = opening
                break
        if not found:
            variables, problem = max(problems, key=lambda each: len(each[0]))
            raise InputError(f"{problem}.{_near_names(problem, variables)}")
        if True not in found and self._game.keys and not multiprocessing.parent_process():
            log.warning(
                f"the keys changed nothing in the first seconds of {self._name}. If it waits in a "
                "menu, set game.start to the keys and clicks that lead through that."
            )
        return found.get(True) or found[False]

    def _trace(self, actions: Sequence[Sequence[str]]) -> Iterator[tuple[int, float]]:
        """Checksums of the pictures, and their times, while each action is held in turn."""
        turns = itertools.cycle(each for keys in actions for each in (keys, keys, keys, ()))
        for keys in itertools.islice(turns, TRIED_STEPS):
            report = self._play(keys, TRIED_FRAMES)
            yield zlib.crc32(report.picture.tobytes() + str(report.score).encode()), report.seconds
            if report.over:
                return

    def _changes(self, taps: Sequence[str], idle: list[Any], actions: Sequence[Any]) -> bool:
        self._begin(0, taps)
        return any(now != then for now, then in zip(self._trace(actions), idle, strict=False))

    def responds_to(self, key: str) -> bool:
        """Whether it changes the first seconds of play."""
        return self._changes(self.opening.taps, self.opening.idle, [(key,)])

    def _check_keys(self, named: list[str]) -> None:
        """A key that the source doesn't name may still be read, so it is tried."""
        for key in sorted({*itertools.chain(*self._actions)} - {*named}):
            if not self.responds_to(key):
                reads = f"It reads {', '.join(named)}." if named else "It names no key."
                raise InputError(f"game.keys has {key!r}, which {self._name} never reads. {reads}")


def _near_names(problem: str, variables: dict[str, Any]) -> str:
    """The game's variables that are spelt most like those in the expression."""
    expression, near = problem.partition(", and ")[0].partition(" is ")[2], []
    for name in re.findall(r"[^\W\d][\w.]*", expression):
        if name not in variables:
            leaves = {each.rpartition(".")[2].lower() for each in variables}
            alike = difflib.get_close_matches(name.rpartition(".")[2].lower(), leaves, cutoff=0.7)
            near += [v for leaf in alike for v in variables if v.lower().split(".")[-1] == leaf]
    return f" Did you mean {' or '.join(map(repr, near[:4]))}?" if near else ""
