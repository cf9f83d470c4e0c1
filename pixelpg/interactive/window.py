"""A window with a picture above some lines of text, and the keys that are pressed in it."""

import functools
import time
import warnings
from collections.abc import Sequence

import numpy as np

from pixelpg.errors import InputError, require
from pixelpg.recording import drawing

UNSEEN_DRIVERS = "dummy", "offscreen"
OWN_KEYS = "escape", "p", "-", "="
OWN_HELP = "P: pause    - and =: slower and faster    Esc: quit"
MIN_WIDTH, LINE_HEIGHT, MARGIN = 640, 22, 12
IDLE_SECONDS, MOST_DOUBLINGS = 0.01, 4
REPEAT_MILLISECONDS = 250, 50


class Closed(Exception):
    """The person closed the window."""


class Window:
    def __init__(self, title: str, instead: str) -> None:
        """`instead` says what to do where there is no display."""
        self._pygame = pygame = require("pygame", "play")
        self._title, self._size = title, (0, 0)
        try:
            with warnings.catch_warnings(action="ignore"):
                pygame.display.init()
            seen = pygame.display.get_driver() not in UNSEEN_DRIVERS
        except pygame.error:
            seen = False
        if not seen:
            self.close()
            raise InputError(f"there is no display to open a window on. {instead}")
        self.paused, self.held = False, set[str]()
        self._pressed: list[str] = []
        self._doublings, self._due = 0, 0.0

    def close(self) -> None:
        self._pygame.display.quit()

    def show(self, picture: np.ndarray, status: str, legend: Sequence[str]) -> None:
        pygame = self._pygame
        speed = f"    speed x{2**self._doublings:g}" if self._doublings else ""
        status += speed + "    PAUSED" * self.paused
        width = max(picture.shape[1], MIN_WIDTH)
        panel = _line(status, width), _legend((*legend, OWN_HELP), width)
        whole = np.concatenate([drawing.fit(picture, len(picture), width), *panel])
        size = whole.shape[1::-1]
        if (
            not pygame.display.get_init()
            or pygame.display.get_surface() is None
            or size != self._size
        ):
            pygame.display.init()  # a game that draws with pygame may have shut it down
            pygame.display.set_mode(size, pygame.RESIZABLE)
            pygame.display.set_caption(self._title)
            pygame.key.set_repeat(*REPEAT_MILLISECONDS)
            self._size = size
        screen = pygame.display.get_surface()
        fitted = drawing.fit(whole, screen.get_height(), screen.get_width())
        screen.blit(pygame.image.frombuffer(fitted.tobytes(), screen.get_size(), "RGB"), (0, 0))
        pygame.display.flip()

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
        if isinstance(key, str):
            key = ord(key.lower()) if len(key) == 1 else self._pygame.key.key_code(key)
        return self._pygame.key.name(key).removeprefix("[").removesuffix("]") or chr(key)

    def _listen(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                raise Closed
            if event.type == pygame.KEYUP:
                self.held.discard(self.key_name(event.key))
            elif event.type == pygame.KEYDOWN:
                self._press(self.key_name(event.key))

    def _press(self, key: str) -> None:
        if key == "escape":
            raise Closed
        if key == "p":
            self.paused ^= key not in self.held
        elif key in OWN_KEYS:
            change = 1 if key == "=" else -1
            self._doublings = max(-MOST_DOUBLINGS, min(MOST_DOUBLINGS, self._doublings + change))
        else:
            self._pressed.append(key)
        self.held.add(key)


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
