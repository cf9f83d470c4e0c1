"""An environment that fails on cue, and what the tests of failures share."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

from pixelpg.envs.batch import SEED_HALF
from pixelpg.games.slingshot.env import SlingshotEnv

FRAGILE = f"{__file__}:Fragile"
PIXELPG = [sys.executable, "-m", "pixelpg"]
PATIENCE = 180  # seconds; only a broken product makes a test wait this long
TINY = {
    "device": "cpu",
    "steps": 160,
    "checkpoint_every": 32,
    "env.count": 2,
    "learn.rollout_steps": 8,
    "model.branches": [4],
    "model.hidden": [],
    "ppo.epochs": 1,
    "dqn.warmup": 16,
    "dqn.batch": 16,
    "dqn.replay": 64,
    "dqn.replay_ratio": 1,
}
TINY_FLAGS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
SIGNALS = {
    "die": getattr(signal, "SIGKILL", signal.SIGTERM),
    "freeze": getattr(signal, "SIGSTOP", None),
    "ctrl-c": signal.SIGINT,
    "terminate": signal.SIGTERM,
}


class Fragile(gym.Env):
    """Fails at its step `at` as the file `fault` in the folder `cues` says, while that is there.

    It lets the trial pass, so that there is a run to resume.
    """

    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, cues=None, at=36, rank=None, seeded=True):
        self.cues, self.at, self.rank, self.seeded, self.steps = cues, at, rank, seeded, 0
        if cues:
            Path(cues, f"{os.getpid()}.pid").touch()

    def reset(self, *, seed=None, options=None):
        self.rng, self.left = np.random.default_rng(seed if self.seeded else None), 7
        self.hand = self.rng.random(2, np.float32)
        self.on_trial = SEED_HALF <= seed < SEED_HALF + 1000
        return self.hand, {}

    def step(self, action):
        self.steps += 1
        if self.cues and self.steps == self.at and not self.on_trial and self._on_chosen_worker():
            with contextlib.suppress(FileNotFoundError):
                _fail(Path(self.cues, "fault").read_text())
        reward, self.hand = float(self.hand[action]), self.rng.random(2, np.float32)
        self.left -= 1
        return self.hand, reward, self.left == 0, False, {}

    def _on_chosen_worker(self):
        return self.rank is None or sys.modules["torch"].distributed.get_rank() == self.rank


def _fail(fault):
    if fault == "raise":
        raise ZeroDivisionError("the axle broke")
    if fault == "exit":
        sys.exit(0)
    if fault == "stall":
        time.sleep(3600)
    os.kill(os.getpid(), SIGNALS[fault])


class FewLevels(SlingshotEnv):
    """Slingshot with eight levels, which takes seconds to learn."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=(seed or 0) % 8)


class Cues:
    """The test's side of a `Fragile` environment."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = TINY | {"env.kwargs.cues": str(folder)}
        self.flags = [FRAGILE, *TINY_FLAGS, "--set", f"env.kwargs.cues={folder}"]

    def arm(self, fault):
        (self.folder / "fault").write_text(fault)

    def disarm(self):
        (self.folder / "fault").unlink()

    def processes(self):
        """The others that made the environment and are still alive."""
        alive = []
        for path in self.folder.glob("*.pid"):
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(int(path.stem))
                if process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def last_line(text):
    return text.rstrip("\n").rpartition("\n")[2]
