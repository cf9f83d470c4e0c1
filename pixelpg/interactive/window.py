"""A window with a picture above some lines of text, and the keys that are pressed in it.

It lives in a child process. pygame has one screen and one queue of events in each process, and the
game may be using them.
"""

import functools
import sys
import time
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pixelpg.backend.processes import Child, Failure, Pipe
from pixelpg.errors import InputError, require
from pixelpg.recording import drawing

UNSEEN_DRIVERS = "dummy", "offscreen"
QUIT = "escape"
OWN_KEYS = {"p": "P: pause", "-": "-: slower", "=": "=: faster", QUIT: "Esc: quit"}
MIN_WIDTH, LINE_HEIGHT, MARGIN = 640, 22, 12
IDLE_SECONDS, MOST_DOUBLINGS = 0.01, 4
REPEAT_MILLISECONDS = 250, 50


class Closed(Exception):
    """The person closed the window."""


class Window:
    def __init__(self, title: str, instead: str) -> None:
        """`instead` says what to do where there is no display."""
        self._process = Child(_serve, detached=True)
        try:
            if self._ask("open", title) in (None, *UNSEEN_DRIVERS):
                raise InputError(f"there is no display to open a window on. {instead}")
        except BaseException:
            self.close()
            raise
        self.paused, self.held, self._own = False, set[str](), OWN_KEYS
        self._pressed: list[str] = []
        self._doublings, self._due = 0, 0.0

    def close(self) -> None:
        self._process.kill()

    def give_up(self, keys: Collection[str]) -> None:
        """Leave these keys to the game, all but Esc."""
        self._own = {key: use for key, use in OWN_KEYS.items() if key == QUIT or key not in keys}

    def show(self, picture: np.ndarray, status: str, legend: Sequence[str]) -> None:
        speed = f"    speed x{2**self._doublings:g}" if self._doublings else ""
        status += speed + "    PAUSED" * self.paused
        self._ask("show", picture, status, (*legend, "    ".join(self._own.values())))

    def wait(self, fps: float | None = None) -> None:
        """Listen until the next frame is due, or for a moment."""
        period = 1 / (fps * 2**self._doublings) if fps else IDLE_SECONDS
        self._due = max(self._due + period, time.monotonic())
        self._listen()
        while (left := self._due - time.monotonic()) > 0:
            time.sleep(min(left, IDLE_SECONDS))
            self._listen()

    def pressed(self) -> list[str]:
        """The keys that went down since the last call, in order. A key that is held repeats."""
        pressed, self._pressed = self._pressed, []
        return pressed

    def key_name(self, key: int | str) -> str:
        """Of a key code, a character or a name. It raises ValueError for what is no key."""
        return self._ask("key_name", key)

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._process.send((method, arguments))
        try:
            answer = self._process.receive()
        except EOFError:
            raise Closed from None
        return answer.throw() if isinstance(answer, Failure) else answer

    def _listen(self) -> None:
        for key, down in self._ask("keys"):
            if down:
                self._press(key)
            else:
                self.held.discard(key)

    def _press(self, key: str) -> None:
        if key not in self._own:
            self._pressed.append(key)
        elif key == QUIT:
            raise Closed
        elif key == "p":
            self.paused ^= key not in self.held
        else:
            change = 1 if key == "=" else -1
            self._doublings = max(-MOST_DOUBLINGS, min(MOST_DOUBLINGS, self._doublings + change))
        self.held.add(key)


class Screen:
    """The child's side, which alone uses pygame."""

    def open(self, title: str) -> str | None:
        """Gives the name of the video driver, if there is one."""
        self._pygame = pygame = require("pygame", "play")
        self._title, self._size = title, (0, 0)
        try:
            with warnings.catch_warnings(action="ignore"):
                pygame.display.init()
        except pygame.error:
            return None
        return pygame.display.get_driver()

    def show(self, picture: np.ndarray, status: str, legend: tuple[str, ...]) -> None:
        pygame, width = self._pygame, max(picture.shape[1], MIN_WIDTH)
        panel = _line(status, width), _legend(legend, width)
        whole = np.concatenate([drawing.fit(picture, len(picture), width), *panel])
        if (size := whole.shape[1::-1]) != self._size:
            pygame.display.set_mode(size, pygame.RESIZABLE)
            pygame.display.set_caption(self._title)
            pygame.key.set_repeat(*REPEAT_MILLISECONDS)
            self._size = size
        screen = pygame.display.get_surface()
        fitted = drawing.fit(whole, screen.get_height(), screen.get_width())
        screen.blit(pygame.image.frombuffer(fitted.tobytes(), screen.get_size(), "RGB"), (0, 0))
        pygame.display.flip()

    def keys(self) -> list[tuple[str, bool]]:
        """Each key that moved since the last call, and whether it went down."""
        pygame, moved = self._pygame, []
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                moved.append((QUIT, True))
            elif event.type in (pygame.KEYDOWN, pygame.KEYUP):
                moved.append((self.key_name(event.key), event.type == pygame.KEYDOWN))
        return moved

    def key_name(self, key: int | str) -> str:
        if isinstance(key, str):
            key = ord(key.lower()) if len(key) == 1 else self._pygame.key.key_code(key)
        name = self._pygame.key.name(key).removeprefix("[").removesuffix("]")
        return name or (chr(key) if key <= sys.maxunicode else f"key {key}")


def _serve(pipe: Pipe) -> None:
    screen = Screen()
    while True:
        method, arguments = pipe.receive()
        try:
            pipe.send(getattr(screen, method)(*arguments))
        except Exception as error:
            pipe.send(Failure.of(error))


@functools.lru_cache(maxsize=1)
def _line(text: str, width: int) -> np.ndarray:
    canvas = drawing.Canvas(width, LINE_HEIGHT + MARGIN)
    canvas.text(MARGIN, LINE_HEIGHT / 2 + MARGIN / 1.5, text, drawing.GOLD, 16)
    return canvas.picture()


@functools.lru_cache(maxsize=1)
def _legend(entries: tuple[str, ...], width: int) -> np.ndarray:
    lines = [""]
    for entry in entries:
        if lines[-1] and drawing.text_width(lines[-1] + entry, 14) > width - 2 * MARGIN:
            lines.append("")
        lines[-1] += entry + "    "
    canvas = drawing.Canvas(width, LINE_HEIGHT * len(lines) + MARGIN)
    for index, line in enumerate(lines):
        canvas.text(MARGIN, LINE_HEIGHT * (index + 0.5), line, drawing.MUTED, 14)
    return canvas.picture()
