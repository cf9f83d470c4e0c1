"""Stand-ins for all that a script takes from outside: time, keys, chance, sound and saved files.

They replace the real ones for good, so this is only for the script's own process.
"""

import asyncio
import builtins
import contextlib
import datetime
import functools
import io
import os
import random
import shutil
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import pygame

from pixelpg.games.unchanged.keys import CLICK, KEYS

FRAME_MS = 1000 / 60  # for a frame in which the script doesn't wait
SPINS = 100  # a script that makes one call so often within a frame is waiting for something
NOON, DAY = 1_700_049_600, 86_400
MODIFIERS = {
    pygame.K_LSHIFT: pygame.KMOD_LSHIFT,
    pygame.K_RSHIFT: pygame.KMOD_RSHIFT,
    pygame.K_LCTRL: pygame.KMOD_LCTRL,
    pygame.K_RCTRL: pygame.KMOD_RCTRL,
    pygame.K_LALT: pygame.KMOD_LALT,
}
CODES = {name: getattr(pygame, f"K_{key.constant}") for name, key in KEYS.items()}


def nothing(*arguments: Any, **keywords: Any) -> None:
    pass


class Pressed(tuple[bool, ...]):
    """Like the result of `key.get_pressed`, it is indexed by the codes of keys."""

    codes: Collection[int]

    @classmethod
    def of(cls, codes: Collection[int]) -> "Pressed":
        pressed = cls([True] * len(codes) + [False] * (512 - len(codes)))
        pressed.codes = codes
        return pressed

    def __getitem__(self, code: Any) -> Any:
        return code in self.codes


class Machine:
    """A frame ends when the script has drawn, and next asks for input. So each frame gets one
    set of keys, however often it updates the display. A loop that never draws, or never asks,
    ends a frame each time round."""

    def __init__(self, on_frame: Callable[[], None], on_wait: Callable[[], None]) -> None:
        self._on_frame, self._on_wait = on_frame, on_wait
        self.restart(0)
        self._replace_time()
        self._replace_input()
        self._replace_chance()
        _replace_sound()

    def restart(self, seed: int) -> None:
        self.now = self._began = 0.0  # in milliseconds
        self.thread = threading.current_thread()  # the one that plays; others keep real time
        self._epoch = NOON + seed % 10_000 * DAY  # some scripts take their seed from the date
        self._calls, self._called_at = Counter[str](), dict[str, float]()
        self._timers: dict[int, list[Any]] = {}  # the event, when it is due, its period and loops
        self._held, self._before, self._repeat = list[int](), list[int](), (0, 0)
        self._mouse, self._clicking = (0, 0), False
        self._entropy = random.Random(f"entropy {seed}")
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def reach(self, call: str) -> None:
        """The script draws, waits or asks for input."""
        has_drawn = call not in ("draw", "wait") and self._calls["draw"]
        came_round = self._called_at.get(call, self.now) < self.now
        if has_drawn or came_round or self._calls[call] > SPINS:
            self._end_frame()
        self._calls[call] += 1
        self._called_at[call] = self.now

    def hold(self, names: Collection[str]) -> None:
        """Release and press keys, or the mouse's button, so that just these are down."""
        self._before, self._held = self._held, [CODES[name] for name in names if name in CODES]
        for code in (code for code in self._before if code not in self._held):
            _post(self._key_event(pygame.KEYUP, code))
            self._timers.pop(-code, None)
        for code in (code for code in self._held if code not in self._before):
            _post(event := self._key_event(pygame.KEYDOWN, code))
            if self._repeat[0]:
                self._timers[-code] = [event, self.now + self._repeat[0], self._repeat[1], 0]
        click = next(filter(None, map(CLICK.fullmatch, names)), None)
        if click and (screen := pygame.display.get_surface()):
            self._mouse = (int(click[1]), int(click[2])) if click[1] else screen.get_rect().center
        if self._clicking != bool(click):
            self._clicking = bool(click)
            kind = pygame.MOUSEBUTTONDOWN if click else pygame.MOUSEBUTTONUP
            _post(pygame.event.Event(kind, pos=self._mouse, button=1))

    def _key_event(self, kind: int, code: int) -> pygame.event.Event:
        text = chr(code) if code < 128 else ""
        scancode = code & 0xFFFF if code >= 128 else 0
        return pygame.event.Event(kind, key=code, mod=self._mods(), unicode=text, scancode=scancode)

    def _mods(self) -> int:
        return sum(MODIFIERS.get(code, 0) for code in self._held)

    def _end_frame(self) -> None:
        self._pass(FRAME_MS if self.now == self._began else 0)
        self._began, self._before = self.now, self._held
        self._calls.clear()
        self._called_at.clear()
        self._on_frame()

    def _pass(self, milliseconds: float) -> None:
        self.now += max(milliseconds, 0)
        for name, timer in list(self._timers.items()):
            while name in self._timers and timer[1] <= self.now + 1e-6:
                _post(timer[0])
                timer[1], timer[3] = timer[1] + timer[2], timer[3] - 1
                if timer[3] == 0:
                    del self._timers[name]

    def wait(self, milliseconds: float) -> int:
        if not self._is_playing():
            time.sleep(max(milliseconds, 0) / 1000)
            return int(milliseconds)
        self._on_wait()
        self.reach("wait")
        self._pass(milliseconds)
        self._called_at["wait"] = self.now
        return int(milliseconds)

    def _read_clock(self) -> float:
        """A script that spins until some time must see that time come."""
        self._calls["clock"] += 1
        self._pass(self._calls["clock"] > 10 * SPINS)
        return self.now

    def _set_timer(self, event: Any, millis: float, loops: int = 0) -> None:
        event = pygame.event.Event(event) if isinstance(event, int) else event
        self._timers[event.type] = [event, self.now + millis, millis, int(loops)]
        if millis <= 0:
            del self._timers[event.type]

    def _replace_time(self) -> None:
        machine, yield_to_tasks = self, asyncio.sleep

        class Clock:
            def __init__(self) -> None:
                self._last, self._took = machine.now, 0

            def tick(self, framerate: float = 0) -> int:
                machine.wait(self._last + 1000 / framerate - machine.now if framerate > 0 else 0)
                self._last, self._took = machine.now, round(machine.now) - round(self._last)
                return self._took

            def get_time(self) -> int:
                return self._took

            def get_fps(self) -> float:
                return 1000 / (self._took or FRAME_MS)

            tick_busy_loop, get_rawtime = tick, get_time

        class DateTime(datetime.datetime):
            @classmethod
            def now(cls, tz: Any = None) -> Any:
                return cls.fromtimestamp(time.time(), tz)

        async def sleep(delay: float, result: Any = None) -> Any:
            machine.wait(1000 * delay)
            return await yield_to_tasks(0, result)

        def replace(name: str, virtual: Callable[..., Any]) -> None:
            real = getattr(time, name)
            setattr(time, name, lambda *a: (virtual if self._is_playing() else real)(*a))

        replace("sleep", lambda seconds: self.wait(1000 * seconds))
        for name in ("time", "monotonic", "perf_counter"):
            replace(name, lambda: self._epoch + self._read_clock() / 1000)
            replace(f"{name}_ns", lambda: self._epoch * 10**9 + int(self._read_clock() * 1e6))
        vars(pygame.time).update(Clock=Clock, wait=self.wait, delay=self.wait)
        vars(pygame.time).update(get_ticks=lambda: round(self._read_clock()))
        vars(pygame.time).update(set_timer=self._set_timer)
        vars(pygame)["Clock"], vars(datetime)["datetime"] = Clock, DateTime
        vars(asyncio)["sleep"] = sleep

    def _is_playing(self) -> bool:
        return threading.current_thread() is self.thread

    def _replace_input(self) -> None:
        def asking(name: str, answer: Callable[..., Any]) -> Callable[..., Any]:
            def ask(*arguments: Any, **keywords: Any) -> Any:
                self.reach(name)
                return answer(*arguments, **keywords)

            return ask

        def wait_for_event(timeout: int = 0) -> pygame.event.Event:
            end = self.now + (timeout or float("inf"))
            while (event := pygame.event.poll()).type == pygame.NOEVENT and self.now < end:
                self._end_frame()
            return event

        def set_repeat(delay: int = 0, interval: int = 0) -> None:
            self._repeat = delay, interval or delay

        keyboard = {
            "get_pressed": lambda: Pressed.of(self._held),
            "get_just_pressed": lambda: Pressed.of({*self._held} - {*self._before}),
            "get_just_released": lambda: Pressed.of({*self._before} - {*self._held}),
        }
        queue = {name: getattr(pygame.event, name) for name in ("get", "poll", "peek", "pump")}
        for module, answers in ((pygame.key, keyboard), (pygame.event, queue)):
            vars(module).update({name: asking(name, answer) for name, answer in answers.items()})
        vars(pygame.event).update(wait=wait_for_event)
        vars(pygame.key).update(get_mods=self._mods, get_focused=lambda: True)
        vars(pygame.key).update(set_repeat=set_repeat)
        vars(pygame.mouse).update(get_pos=lambda: self._mouse, set_cursor=nothing)
        vars(pygame.mouse).update(get_pressed=lambda n=3: (self._clicking, *[False] * (n - 1)))
        vars(builtins)["input"] = lambda prompt="": ""

    def _replace_chance(self) -> None:
        """A generator that is given no seed, numpy's too, takes one from the episode's."""
        seed = random.Random.seed

        def seeded(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, self._entropy.getrandbits(64) if a is None else a, version)

        random.Random.seed = seeded  # type: ignore[assignment,method-assign]
        vars(random)["seed"] = functools.partial(seeded, vars(random)["_inst"])
        vars(random)["_urandom"] = lambda size: self._entropy.randbytes(size)


def _post(event: pygame.event.Event) -> None:
    with contextlib.suppress(pygame.error):  # there is no display yet, or the queue is full
        pygame.event.post(event)


def _replace_sound() -> None:
    """Real sound would be decoded at every reset, and would keep real time."""

    class Sound(pygame.mixer.Sound):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(buffer=bytes(4))

        def play(self, *arguments: Any, **keywords: Any) -> Any:
            return Channel(0)

    class Channel(pygame.mixer.Channel):
        play = queue = nothing

    pygame.mixer.init(buffer=2**15)  # the larger, the less often its thread wakes
    vars(pygame.mixer).update(Sound=Sound, Channel=Channel, quit=nothing)
    vars(pygame).update(Sound=Sound, Channel=Channel)
    for name in ("load", "play", "queue", "fadeout", "rewind", "set_pos"):
        setattr(pygame.mixer.music, name, nothing)


class SavedFiles:
    """What a script saves goes to copies that last for one episode. Otherwise it would replace the
    user's high scores, its copies would read each other's half-written files, and no episode would
    repeat."""

    def __init__(self) -> None:
        self._scratch, self._copies = Path(os.environ["TMPDIR"]), dict[str, str]()
        self._open, self._remove = open, os.remove
        vars(builtins)["open"] = vars(io)["open"] = self._opened
        for module, name, paths, writes in (
            (os, "stat", 1, False),
            (pygame.image, "load", 1, False),
            (os, "remove", 1, True),
            (os, "unlink", 1, True),
            (sqlite3, "connect", 1, True),
            (os, "rename", 2, True),
            (os, "replace", 2, True),
        ):
            setattr(module, name, self._redirected(getattr(module, name), paths, writes))

    def forget(self) -> None:
        while self._copies:
            with contextlib.suppress(OSError):
                self._remove(self._copies.popitem()[1])

    def _opened(self, file: Any, mode: str = "r", *more: Any, **keywords: Any) -> Any:
        return self._open(self._place(file, bool({*mode} & {*"wax+"})), mode, *more, **keywords)

    def _redirected(self, real: Callable[..., Any], paths: int, writes: bool) -> Callable[..., Any]:
        return lambda *given, **keywords: real(
            *(self._place(path, writes) for path in given[:paths]), *given[paths:], **keywords
        )

    def _place(self, path: Any, writes: bool) -> Any:
        if not isinstance(path, str | os.PathLike) or path in ("", ":memory:"):
            return path
        name = os.path.abspath(path)  # noqa: PTH100 (`resolve` would call `os.stat`, and so this)
        if (
            writes
            and name not in self._copies
            and (Path(name).is_file() or not Path(name).exists())
        ):
            copy = self._scratch / f"{len(self._copies)}{Path(name).suffix}"
            if Path(name).exists():
                with self._open(name, "rb") as old, self._open(copy, "wb") as new:
                    shutil.copyfileobj(old, new)
            self._copies[name] = str(copy)
        return self._copies.get(name, path)
