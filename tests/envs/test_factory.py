"""How an environment is named, where it runs, and what the settings wrap it in."""

import os
import subprocess
import sys
import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import pixelpg
from pixelpg.config.settings import EnvSettings
from pixelpg.envs.backends import choose_backend, open_envs
from pixelpg.envs.factory import EnvFactory, pack
from pixelpg.envs.runner import EpisodeRules
from pixelpg.specs import SOLO
from pixelpg.training.plan import make_plan
from tests.envs.tasks import Cue, bands


class Sleepy(Cue):
    """Waits at each step, and observes its own process id."""

    def __init__(self, seconds=0.01):
        super().__init__(spaces.Box(0, np.inf, (1,)), lambda cue: np.float32([os.getpid()]))
        self._seconds = seconds

    def step(self, action):
        time.sleep(self._seconds)
        return super().step(action)


def factory(name, given=None, **settings):
    return EnvFactory(EnvSettings(id=name, **settings), given)


@pytest.mark.parametrize("name", ["tests.envs.tasks:Cue", "tests/envs/tasks.py:Cue"])
def test_code_is_named_by_module_or_file_and_gets_its_arguments(name, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    assert factory(name, kwargs={"render_mode": "ansi"}).make().render_mode == "ansi"
    assert factory(name).make().render_mode is None
    assert factory(name).make(film=True).render_mode == "rgb_array"


def test_a_file_may_register_the_id_that_follows_it(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    file = tmp_path / "mine.py"
    file.write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'tests.envs.tasks:Cue', max_episode_steps=7)"
    )
    try:
        assert factory(f"{file}:Mine-v0").make().spec.max_episode_steps == 7
    finally:
        del gym.registry["Mine-v0"]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("Cartpole-v1", "CartPole-v1"),
        ("tests.envs.tasks:Recal", "Recall"),
        ("missing.py:Game", "no file"),
        ("builtins:dict", "should give a Gymnasium environment"),
    ],
)
def test_a_wrong_name_gets_a_hint(name, hint):
    with pytest.raises(pixelpg.InputError, match=hint):
        factory(name).make()


def test_the_callers_own_instance_is_left_open(tmp_path):
    env = Cue()
    env.close = lambda: pytest.fail("closed")
    assert pixelpg.train(env, steps=32, out=tmp_path, progress=False).steps == 32


def test_a_slow_environment_from_a_file_gets_a_process_each_even_on_one_core():
    plan = make_plan({}, f"{__file__}:Sleepy")
    backend = choose_backend(plan.factory, plan.env_info, threads=1)
    with closing(open_envs(backend, plan.factory, EpisodeRules(plan.layout, True), 3)) as envs:
        processes = set(envs.reset([0, 1, 2]).teams[SOLO].obs[0].flat)
    assert len(processes - {os.getpid()}) == 3


@pytest.mark.parametrize(
    ("seconds", "threads", "backend"),
    [(1e-4, 8, "serial"), (0.1, 8, "process"), (0.1, 1, "serial")],
)
def test_one_that_computes_gets_processes_only_if_slow_and_with_cores(seconds, threads, backend):
    plan = make_plan({}, Cue)
    plan.env_info.step_seconds = plan.env_info.step_cpu_seconds = seconds
    assert choose_backend(plan.factory, plan.env_info, threads) == backend


def test_frame_skip_adds_up_the_rewards_and_stops_at_the_end():
    env = factory("CartPole-v1", frame_skip=4, kwargs={"max_episode_steps": 6}).make()
    env.reset(seed=0)
    assert [env.step(action)[1:4] for action in (0, 1)] == [(4, False, False), (2, False, True)]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_ready_made_vector_environment_can_be_seen_through_its_rendering(mode, tmp_path):
    def make(render_mode=None):
        makers = [lambda: gym.wrappers.TimeLimit(Cue(render_mode=render_mode), 1)] * 4
        return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)

    env = factory("", make, from_pixels=True).make()
    pictures, _ = env.reset(seed=0)
    cues = env.unwrapped.get_attr("cue")
    np.testing.assert_array_equal(pictures, [bands(cue, (12, 12, 3)) for cue in cues])
    config = {"env.from_pixels": True, "frames.size": 6, "model.width": 8}
    assert pixelpg.train(make, steps=64, config=config, out=tmp_path, progress=False).score > 0


def test_from_pixels_is_refused_where_nothing_renders():
    with pytest.raises(pixelpg.InputError, match="render"):
        factory("tests.envs.tasks:Recall", from_pixels=True).make()


def test_a_child_process_makes_a_registered_game_without_a_warning():
    pong = factory("PongNoFrameskip-v4")
    assert pong.atari
    code = "import sys; from pixelpg.envs.factory import *; unpack(sys.stdin.buffer.read()).make()"
    packed = pack(pong, pong.settings.id)
    done = subprocess.run([sys.executable, "-c", code], input=packed, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
