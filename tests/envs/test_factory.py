"""How an environment is named, where it runs, and what the settings wrap it in."""

import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import pixelpg
from pixelpg.backend.processes import pack
from pixelpg.config.settings import EnvSettings
from pixelpg.envs.make import atari_arguments, make_env
from pixelpg.specs import SOLO
from tests.envs.tasks import Cue, bands
from tests.plans import as_if_timed, batch_for, plan_for


class Sleepy(Cue):
    """Waits at each step, and observes its own process id."""

    def __init__(self, seconds=0.01):
        super().__init__(spaces.Box(0, np.inf, (1,)), lambda cue: np.float32([os.getpid()]))
        self._seconds = seconds

    def step(self, action):
        time.sleep(self._seconds)
        return super().step(action)


def made(env, film=False, **settings):
    return make_env(EnvSettings(id=env, **settings), film)


@pytest.mark.parametrize("name", ["tests.envs.tasks:Cue", "tests/envs/tasks.py:Cue"])
def test_code_is_named_by_module_or_file_and_gets_its_arguments(name, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    assert made(name, kwargs={"render_mode": "ansi"}).render_mode == "ansi"
    assert made(name).render_mode is None
    assert made(name, film=True).render_mode == "rgb_array"


def test_a_file_may_register_the_id_that_follows_it(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    file = tmp_path / "mine.py"
    file.write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'tests.envs.tasks:Cue', max_episode_steps=7)"
    )
    try:
        assert made(f"{file}:Mine-v0").spec.max_episode_steps == 7
    finally:
        del gym.registry["Mine-v0"]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("Cartpole-v1", "CartPole-v1"),
        ("tests.envs.tasks:Recal", "Recall"),
        ("missing.py:Game", "no file"),
        ("builtins:dict", "should give a Gymnasium or PettingZoo"),
    ],
)
def test_a_wrong_name_gets_a_hint(name, hint):
    with pytest.raises(pixelpg.InputError, match=hint):
        made(name)


def test_the_callers_own_instance_is_left_open(tmp_path):
    env = Cue()
    env.close = lambda: pytest.fail("closed")
    assert pixelpg.train(env, steps=32, out=tmp_path, progress=False).steps == 32


def test_a_slow_environment_from_a_file_gets_a_process_each_even_on_one_core(brief_trial):
    plan = plan_for({"threads": 1, "env.kwargs.seconds": 0.04}, f"{__file__}:Sleepy")
    with batch_for(plan, 3) as envs:
        processes = set(envs.reset([0, 1, 2]).teams[SOLO].obs[0].flat)
    assert len(processes - {os.getpid()}) == 3


@pytest.mark.parametrize(
    ("seconds", "threads", "backend"),
    [(1e-4, 8, "serial"), (0.1, 8, "pool"), (0.1, 1, "serial")],
)
def test_one_that_computes_gets_processes_only_if_slow_and_with_cores(seconds, threads, backend):
    assert as_if_timed(plan_for({}, Cue), seconds, threads).backend == backend


def test_frame_skip_adds_up_the_rewards_and_stops_at_the_end():
    env = made("CartPole-v1", frame_skip=4, kwargs={"max_episode_steps": 6})
    env.reset(seed=0)
    assert [env.step(action)[1:4] for action in (0, 1)] == [(4, False, False), (2, False, True)]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_ready_made_vector_environment_can_be_seen_through_its_rendering(mode, tmp_path):
    def make(render_mode=None):
        makers = [lambda: gym.wrappers.TimeLimit(Cue(render_mode=render_mode), 1)] * 4
        return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)

    env = made(make, from_pixels=True)
    pictures, _ = env.reset(seed=0)
    cues = env.unwrapped.get_attr("cue")
    np.testing.assert_array_equal(pictures, [bands(cue, (12, 12, 3)) for cue in cues])
    config = {"env.from_pixels": True, "frames.size": 6, "model.width": 8}
    assert pixelpg.train(make, steps=64, config=config, out=tmp_path, progress=False).score > 0


def test_from_pixels_is_refused_where_nothing_renders():
    with pytest.raises(pixelpg.InputError, match="render"):
        made("tests.envs.tasks:Recall", from_pixels=True)


def test_a_child_process_makes_a_registered_game_without_a_warning():
    pong = EnvSettings(id="PongNoFrameskip-v4")
    assert atari_arguments(pong)
    code = "import sys, pickle; from pixelpg.envs.make import make_env"
    code += "; make_env(pickle.load(sys.stdin.buffer))"
    done = subprocess.run([sys.executable, "-c", code], input=pack(pong), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
