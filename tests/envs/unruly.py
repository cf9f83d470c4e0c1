"""Environments that behave as other people's programs do."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gymnasium import spaces

from tests.envs.tasks import Cue, Recall, bands

HELPER = ThreadPoolExecutor(1)  # a forked copy of it would have no thread


class Counted(Recall):
    """Keeps a list of its open copies, and refuses more than `most`."""

    open = []  # noqa: RUF012

    def __init__(self, most=99):
        if len(self.open) == most:
            raise RuntimeError("the device is taken")
        super().__init__()
        self.open.append(self)
        self.broken = False

    def step(self, action):
        assert not self.broken, "another copy's close() shut the library down"
        return super().step(action)

    def close(self):
        self.open.remove(self)
        for other in self.open:
            other.broken = True


class Entangled(Cue):
    """All the copies in a process share one clock, which they observe."""

    clock = 0

    def __init__(self):
        super().__init__(spaces.Box(0, 99, (1,)), lambda _: np.float32([Entangled.clock]))

    def reset(self, **arguments):
        Entangled.clock = 0
        return super().reset(**arguments)

    def step(self, action):
        Entangled.clock += 1
        return self._draw(0), 0, False, False, {}


class Wanderer(Cue):
    """Moves to the folder of its assets and needs to stay there, and changes torch's defaults."""

    def __init__(self, folder, render_mode=None):
        super().__init__(render_mode=render_mode)
        os.chdir(folder)
        sys.modules["torch"].set_grad_enabled(False)
        sys.modules["torch"].set_default_dtype(sys.modules["torch"].float64)

    def step(self, action):
        assert Path("level.txt").exists()
        return super().step(action)


class Stalling(Recall):
    """Stops answering in the method that `Stalling.at` names, and shrugs off errors there."""

    at = None

    def __init__(self, render_mode=None):
        super().__init__()
        self._stall("__init__")

    def step(self, action):
        self._stall("step")
        return super().step(action)

    def close(self):
        self._stall("close")

    def _stall(self, name):
        for _ in range(2 * (self.at == name)):
            try:
                time.sleep(30)
            except Exception:
                continue


class Launcher(Cue):
    """Starts a simulator that it never stops, and gives its own id and the simulator's."""

    def __init__(self):
        super().__init__()
        self._simulator = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(60)"])

    def ids(self):
        return os.getpid(), self._simulator.pid

    def crash(self):
        os._exit(3)


class Whereabouts(Recall):
    def process(self):
        return os.getpid()


class EntangledWhereabouts(Entangled):
    process = Whereabouts.process


def threaded():
    return Cue(draw=lambda cue: HELPER.submit(int, cue).result())


def talkative(render_mode=None):
    argparse.ArgumentParser().parse_args()
    os.write(1, b"engine 1.0\n")
    return Cue(render_mode=render_mode)


def sized(size=(4, 4), other=None):
    assert isinstance(size, tuple)
    return Cue(spaces.Box(0, 1, (1,) + other), lambda cue: np.zeros((1, *other)))  # noqa: RUF005


def drawn_as(form, **metadata):
    """A maker of a game whose rendering is `form` of its picture."""

    class Drawn(Cue):
        def render(self):
            return form(bands(self.cue, (12, 12, 3)))

    Drawn.metadata = {"render_modes": ["rgb_array"], **metadata}
    return Drawn
