"""Run a pygame script in this process, and answer the environment from inside its loop."""

import builtins
import gc
import math
import os
import signal
import sys
import threading
import traceback
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, cast

import cv2
import numpy as np
import pygame

from pixelpg.backend.processes import Failure, Pipe
from pixelpg.errors import InputError, RunError
from pixelpg.games.unchanged.reports import Report, Setup, halved
from pixelpg.games.unchanged.variables import HOOK, OwnCode, Variables
from pixelpg.games.unchanged.virtual import SPINS, Machine, SavedFiles, nothing

UNDRAWN_FRAMES = 600
NEVER_DRAWS = (
    "It should open a window with pygame.display.set_mode, and call pygame.display.flip or update. "
    "If it defines a Gymnasium environment, name that, as in game.py:MyGame."
)


class Restart(BaseException):
    """Unwinds the script. No Exception, which the script might swallow."""


def serve(pipe: Pipe) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # it asks where the script is stuck
    cv2.setNumThreads(1)
    _, _, (setup,) = pipe.receive()
    script = Script(pipe, setup)
    gc.freeze()  # so that collecting an episode's garbage is quick
    pipe.send(None)
    _, _, (script.seed,) = pipe.receive()
    while True:
        script.run()


class Script:
    def __init__(self, pipe: Pipe, setup: Setup) -> None:
        self._pipe, self._setup, self._path = pipe, setup, Path(setup.location)
        self.seed = 0
        home = self._path.parent
        while (home / "__init__.py").is_file() and (home.parent / "__init__.py").is_file():
            home = home.parent
        self._package, self._search = None, [str(self._path.parent), *sys.path]
        if (home / "__init__.py").is_file():  # it may import from its own package
            self._package = ".".join(self._path.parent.relative_to(home.parent).parts)
            self._search.insert(1, str(home.parent))
        # Its files are usually beside it, but it may be meant to start from a folder above.
        self._folders = list(dict.fromkeys([self._path.parent, home.parent, Path.cwd()]))
        self._code = OwnCode(home, setup.score, setup.over)
        self._machine, self._files = Machine(self._on_frame, self._look), SavedFiles()
        self._threads = threading.enumerate()
        self._set_mode, self._close_display = pygame.display.set_mode, pygame.display.quit
        vars(pygame.display).update(set_mode=self._open_window, quit=self._on_quit)
        vars(pygame.display).update(flip=self._on_draw, update=self._on_draw)
        vars(pygame.display).update(toggle_fullscreen=nothing)
        vars(pygame)["quit"], vars(builtins)[HOOK] = self._on_quit, self._on_assignment
        vars(os)["_exit"], self._exit = self._exit_script, os._exit
        threading.excepthook = lambda failure: self._failures.append(failure.exc_value)

    def run(self) -> None:
        """One episode, from the script's first line to the next request for a reset."""
        main = self._prepare()
        try:
            exec(self._code.compiled(str(self._path)), vars(main))
            for thread in (each for each in threading.enumerate() if not each.daemon):
                if thread not in self._threads and not self._unwinding:
                    thread.join()  # the game may be in it
        except BaseException as error:
            self._failures.append(error)
        if not self._unwinding:
            self._finish(next(iter(self._failures), None))
        if {*threading.enumerate()} - {*self._threads}:
            self._exit(0)  # they would play on in the next episode, so that gets a new process

    def _prepare(self) -> ModuleType:
        engine = [name for name in sys.modules if name.startswith("pgz")]  # it holds a game's state
        for name in {*self._code.modules(), *engine}:
            del sys.modules[name]
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__file__=str(self._path), __package__=self._package)
        sys.argv, sys.path[:] = [str(self._path)], self._search
        os.chdir(self._folders[0])
        self._variables, self._failures = Variables(self._code), list[BaseException | None]()
        gc.collect()
        self._close_display()
        self._files.forget()
        self._machine.restart(self.seed)
        self._frames_left, self._undrawn, self._unwinding = 1, 0, 0
        self._has_drawn = self._watching = self._over = self._exited = self._was_reset = False
        self._score, self._first_score = 0.0, 0.0
        self._last_score: float | None = None  # when `over` held, in the middle of this frame
        self._pictures: tuple[np.ndarray, np.ndarray | None] | None = None
        return main

    def _finish(self, error: BaseException | None) -> None:
        """The script has ended by itself."""
        name = self._path.name
        if isinstance(error, FileNotFoundError) and not self._has_drawn and self._folders[1:]:
            self._folders.pop(0)
            return
        if not isinstance(error, SystemExit | None):
            self._crash(error)
        if not self._has_drawn:
            said = f", with {error.code!r}" if error and error.code else ""
            raise InputError(f"{name} ended before it drew anything{said}. {NEVER_DRAWS}")
        self._read_expressions()
        self._over = self._exited = True
        try:
            while True:
                self._answer()
        except Restart:
            pass

    def _crash(self, error: BaseException) -> NoReturn:
        """Its traceback has the script's own frames, and those of what it called."""
        trace, ours = traceback.TracebackException.from_exception(error), str(Path(__file__).parent)
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(ours)]
        crash = RunError(f"{self._path.name} raised {type(error).__name__}: {error}")
        self._pipe.send(Failure(crash, "\n" + "".join(trace.format()).rstrip()))
        self._exit(1)

    def _exit_script(self, code: int) -> None:
        is_ours = threading.current_thread() in self._threads[1:]
        (self._exit if is_ours else sys.exit)(code)

    def _open_window(
        self, size: Any = (0, 0), flags: int = 0, *_: Any, **__: Any
    ) -> pygame.Surface:
        if flags & pygame.OPENGL:
            raise pygame.error("pixelpg can't see a window that is drawn with OpenGL")
        return self._set_mode(size, 0, 32)

    def _on_quit(self) -> None:
        """Many scripts go on after this, and crash. Before play, it may only close a menu."""
        if self._watching and not self._unwinding:
            sys.exit()

    def _on_draw(self, *_: Any, **__: Any) -> None:
        self._machine.thread = threading.current_thread()
        self._machine.reach("draw")
        self._has_drawn |= pygame.display.get_surface() is not None
        self._pictures = self._photograph() if self._frames_left == 1 and self._has_drawn else None
        self._look()

    def _on_frame(self) -> None:
        self._look()
        self._undrawn += not self._has_drawn
        self._frames_left -= self._has_drawn
        self._last_score = None
        if self._undrawn > UNDRAWN_FRAMES:
            error = InputError(f"{self._path.name} runs, but never draws. {NEVER_DRAWS}")
            self._pipe.send(Failure.of(error))
            self._exit(1)
        if not self._frames_left:
            self._answer()

    def _on_assignment(self, resets_score: bool) -> None:
        self._was_reset |= resets_score and self._watching
        if self._watching and self._setup.over and self._last_score is None:
            try:
                if self._variables.value(self._setup.over):
                    self._last_score = float(self._variables.value(self._setup.score))
            except Exception:  # the game is half way through a change
                pass

    def _look(self) -> None:
        if self._unwinding:
            self._unwind()
        if self._has_drawn and threading.current_thread() is self._machine.thread:
            self._variables.follow()
            self._read_expressions()
            if self._over and self._watching:
                self._answer()

    def _read_expressions(self) -> None:
        before, self._problem, self._is_wrong, self._over = self._score, "", False, False
        try:
            self._over = bool(self._setup.over and self._variables.value(self._setup.over))
        except Exception as error:
            self._problem = f"game.over is {self._setup.over!r}, and {_describe(error)}"
        try:
            score = self._variables.value(self._setup.score)
            self._is_wrong = not (isinstance(score, Real | np.bool_) and math.isfinite(score))
            if self._is_wrong:
                raise NameError(f"that should be a number, but is {score!r:.60}")
            self._score = float(score)
        except Exception as error:
            self._problem = f"game.score is {self._setup.score!r}, and {_describe(error)}"
        was_reset = self._was_reset and self._score != before
        self._was_reset &= self._score == before
        if self._score == self._first_score and (was_reset or self._last_score is not None):
            self._over = True  # the game has started over, which costs no points
            self._score = before if self._last_score is None else self._last_score

    def _photograph(self) -> tuple[np.ndarray, np.ndarray | None]:
        screen = pygame.display.get_surface()
        assert screen
        pixels = np.frombuffer(cast(bytes, screen.get_buffer()), np.uint8)
        whole = pixels.reshape(screen.get_height(), -1, 4)
        order = cv2.COLOR_BGRA2RGB if screen.get_shifts()[0] else cv2.COLOR_RGBA2RGB
        small = cv2.cvtColor(halved(whole), order)
        return small, cv2.cvtColor(whole, order) if self._setup.film else None

    def _answer(self) -> None:
        """Report, and wait until there is more to play."""
        state = self._score, self._over, self._exited, self._problem, self._is_wrong
        (small, whole), self._pictures = self._pictures or self._photograph(), None
        self._pipe.send(Report(small, whole, self._machine.now / 1000, *state))
        while (request := self._pipe.receive())[1] == "describe":
            self._pipe.send(("\n".join(self._code.sources.values()), self._variables.listed()))
        if request[1] == "reset":
            (self.seed,) = request[2]
            self._unwind()
        keys, self._frames_left, watching = request[2]
        if watching and not self._watching:
            self._first_score = self._score
        self._watching = watching
        self._machine.hold(keys)

    def _unwind(self) -> None:
        self._unwinding += 1
        if self._unwinding > SPINS:  # a bare `except` in its loop swallows this
            self._exit(0)
        raise Restart


def _describe(error: Exception) -> str:
    return str(error) if type(error) is NameError else f"it raised {type(error).__name__}: {error}"
