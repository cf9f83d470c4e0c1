"""The environment is someone else's program."""

import json
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import pixelpg
from pixelpg.config.settings import EnvSettings
from pixelpg.envs import make
from pixelpg.envs.backends.choose import open_backend
from pixelpg.envs.batch import EnvBatch
from pixelpg.envs.make import make_env
from pixelpg.storage.runs import RunFolder
from tests.envs import unruly
from tests.envs.tasks import Cue, Stairs, bands
from tests.plans import as_if_timed, batch_for, plan_for
from tests.training.fragile import PIXELPG, wait_for

TINY = {"env.count": 2, "learn.rollout_steps": 8, "frames.size": 6, "model.width": 8}


def train(env, out, **config):
    return pixelpg.train(env, config=TINY | config, steps=32, out=out, progress=False)


def opened(env, count, threads=1, **settings):
    plan = plan_for({"env": {"count": count} | settings, "threads": threads}, env)
    return batch_for(as_if_timed(plan, 1, threads) if threads > 1 else plan, count)


def test_one_copy_is_all_that_any_command_opens(tmp_path):
    run = train(unruly.Counted, tmp_path / "run", **{"env.count": 1, "env.kwargs.most": 1})
    assert len(pixelpg.evaluate(run, env=unruly.Counted, episodes=3).returns) == 3
    pixelpg.record(run, tmp_path / "play.gif", env=unruly.Counted, episodes=2)
    assert not unruly.Counted.open


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (unruly.Counted, {"env.count": 1, "env.kwargs.most": 1}),
        ("tests.envs.pygame_game:Quitter", {}),
    ],
)
def test_evaluations_leave_the_copies_that_train_alone(env, config, tmp_path):
    run = train(env, tmp_path, **config, **{"eval.every": 16, "eval.episodes": 2})
    assert sum("eval_score" in line for line in RunFolder(run).read_metrics()) >= 2


def test_a_game_that_draws_nothing_under_sdls_dummy_driver_is_seen(monkeypatch):
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)

    def game():
        shown = os.environ.get("SDL_VIDEODRIVER") != "dummy"
        return Cue(gym.spaces.Box(0, 255, (8, 8), np.uint8), lambda _: np.full((8, 8), 99 * shown))

    with opened(game, 1) as envs:
        assert envs.reset([0]).teams["agent"].obs[0].min() == 99


def test_a_modules_thread_is_there_in_every_process(tmp_path):
    config = {"env.backend": "process", "env.timeout": 20}
    assert train(unruly.threaded, tmp_path, **config).steps == 32


def test_copies_are_closed_when_a_later_one_fails():
    with pytest.raises(pixelpg.RunError, match=r"taken.*env.backend=process.*env.count=1"):
        opened(unruly.Counted, 5, backend="serial", kwargs={"most": 3})
    assert not unruly.Counted.open


@pytest.mark.parametrize(
    ("env", "kwargs", "cause"),
    [(unruly.Counted, {"most": 1}, "the device is taken"), (unruly.Entangled, {}, "disturb")],
)
def test_copies_that_cant_share_a_process_get_one_each(env, kwargs, cause, caplog):
    assert plan_for({"env": {"kwargs": kwargs}}, env).backend == "process"
    assert cause in caplog.text and not unruly.Counted.open


def test_a_game_that_ignores_its_seed_isnt_taken_for_an_entangled_one():
    rng = np.random.default_rng(0)
    for _ in range(20):
        assert plan_for({}, lambda: Cue(draw=lambda _: rng.integers(2))).backend == "serial"


@pytest.mark.parametrize(
    ("env", "processes"), [(unruly.Whereabouts, 2), (unruly.EntangledWhereabouts, 3)]
)
def test_games_that_compute_share_a_process_for_each_core_if_they_can(env, processes):
    with opened(env, 3, threads=2) as envs, opened(env, 3, backend="serial") as serial:
        assert len(set(envs.backend.call("process", (), {})) - {os.getpid()}) == processes
        first, expected = (each.reset([4, 5, 6]).teams["agent"] for each in (envs, serial))
        np.testing.assert_equal(first, expected)
        np.testing.assert_equal(envs.restore(envs.snapshot()).teams["agent"], expected)


def test_it_keeps_its_folder_and_torchs_defaults_to_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (assets := tmp_path / "assets").mkdir()
    (assets / "level.txt").touch()
    train(unruly.Wanderer, "run", **{"env.kwargs.folder": str(assets)})
    pixelpg.record("run", "play.gif", env=unruly.Wanderer)
    assert {path.name for path in Path().iterdir()} == {"assets", "run", "play.gif"}
    assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float32


def test_a_file_that_moves_on_import_is_found_again_and_stays_where_it_went(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("game").mkdir()
    Path("game/game.py").write_text(
        "import os\nos.chdir('game')\nfrom tests.envs.tasks import Cue\n"
        "def make(): return os.path.exists('game.py') and Cue()\n"
    )
    assert train("game/game.py:make", "run").steps == 32 and (tmp_path / "run").is_dir()


@pytest.fixture(scope="module")
def stalling_run(tmp_path_factory):
    return train(unruly.Stalling, tmp_path_factory.mktemp("run"), **{"env.timeout": 0.5})


@pytest.mark.parametrize(
    ("command", "at"),
    [("eval", "step"), ("eval", "__init__"), ("record", "step"), ("collect", "step")],
)
def test_a_stall_ends_any_command(command, at, stalling_run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(unruly.Stalling, "at", at)
    monkeypatch.setattr(make, "LEAST_SECONDS_TO_MAKE", 0)
    out = [] if command == "eval" else ["--out", tmp_path / "out.gif"]
    handler = signal.getsignal(signal.SIGINT)
    code, _, err = cli(command, stalling_run.path, "--env", "tests.envs.unruly:Stalling", *out)
    assert code == 1 and "no answer for 0.5 s" in err
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_stall_in_a_later_copys_constructor_ends_the_run(monkeypatch):
    monkeypatch.setattr(make, "LEAST_SECONDS_TO_MAKE", 0)

    def game():
        time.sleep(30 * (len(unruly.Counted.open) == 2))
        return unruly.Counted()

    with pytest.raises(pixelpg.RunError, match="no answer"):
        opened(game, 3, backend="serial", timeout=0.5)
    assert not unruly.Counted.open


def test_a_stall_in_a_replay_ends_it_and_one_in_close_loses_nothing(monkeypatch, caplog):
    with opened(unruly.Stalling, 1, timeout=0.5) as envs:
        envs.reset([0])
        (state,) = envs.snapshot()
        state["history"] = {"agent": [np.zeros((1, 1, 1)), np.zeros((1, 1, 1, 4))]}
        monkeypatch.setattr(unruly.Stalling, "at", "step")
        with pytest.raises(pixelpg.RunError, match="no answer"):
            envs.restore([state])
        monkeypatch.setattr(unruly.Stalling, "at", "close")
    assert "close() failed: it gave no answer" in caplog.text


def test_ctrl_c_inside_a_step_is_still_ctrl_c():
    game = lambda: Cue(pay=lambda *_: signal.raise_signal(signal.SIGINT) or time.sleep(1))  # noqa: E731
    with pytest.raises(KeyboardInterrupt):
        plan_for({}, game)


def test_no_simulator_outlives_its_process_and_an_interrupted_wait_goes_on(monkeypatch):
    poll, waits = multiprocessing.connection.Connection.poll, []

    def as_on_windows(pipe, seconds):
        waits.append(seconds)
        if len(waits) == 1:
            raise InterruptedError
        return poll(pipe, seconds)

    plan = plan_for({}, Cue)
    monkeypatch.setattr(multiprocessing.connection.Connection, "poll", as_on_windows)
    backend = open_backend("process", EnvSettings(id=unruly.Launcher), plan.specs, 1)
    with closing(EnvBatch(backend, autoreset=True)) as envs:
        envs.reset([0])
        processes = list(map(psutil.Process, *envs.backend.call("ids", (), {})))
        with pytest.raises(pixelpg.RunError, match="exited with code 3"):
            envs.backend.call("crash", (), {})
    wait_for(lambda: all(not p.is_running() or p.status() == "zombie" for p in processes))


def test_it_sees_none_of_our_arguments_and_cant_spoil_our_json(cli, tmp_path):
    env = ["tests.envs.unruly:talkative"]
    assert cli("train", *env, "--steps", 16, "--set", "env.count=1", "--out", tmp_path)[0] == 0
    words = [*PIXELPG, "eval", tmp_path, "--env", *env, "--json"]
    done = subprocess.run(words, capture_output=True, cwd=Path(__file__).parents[2], check=True)
    assert len(json.loads(done.stdout)["returns"]) == 20 and b"engine 1.0" in done.stderr


def test_the_callers_choice_of_precision_stays(tmp_path, request):
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = "ieee"
    assert train(Cue, tmp_path, device="cpu").steps == 32
    assert conv.fp32_precision == "ieee"


FORMS = {
    "list": lambda picture: [0 * picture, picture],
    "image": Image.fromarray,
    "palette": lambda picture: Image.fromarray(picture).quantize(),
    "tensor": lambda picture: torch.tensor(picture * 1.0, requires_grad=True).permute(2, 0, 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_rendering_is_observed_and_filmed(form, tmp_path, caplog):
    game = unruly.drawn_as(FORMS[form], **{"video.frames_per_second": 4})
    env = make_env(EnvSettings(id=game, from_pixels=True))
    np.testing.assert_equal(env.reset(seed=0)[0], bands(env.unwrapped.cue, (12, 12, 3)))
    film = pixelpg.record(train(game, tmp_path / "run"), tmp_path / "play.gif", env=game)
    with Image.open(film) as gif:
        assert gif.info["duration"] == 500 and np.mean(gif.convert("L")) == pytest.approx(127.5)
    assert "frame rate" not in caplog.text and "one colour" not in caplog.text


def test_an_observation_may_carry_a_gradient(tmp_path):
    def game():
        return Cue(gym.spaces.Box(0, 1, (2,)), lambda cue: cue * torch.ones(2, requires_grad=True))

    assert pixelpg.load(train(game, tmp_path)).act(game().reset()[0]) in (0, 1)


def test_a_blank_film_and_an_assumed_frame_rate_get_notices(tmp_path, caplog):
    game = unruly.drawn_as(np.zeros_like)
    pixelpg.record(train(game, tmp_path / "run"), tmp_path / "play.gif", env=game)
    assert "all black" in caplog.text and "10 a second is assumed" in caplog.text


def sb3_batch():
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([Cue])


def test_a_batch_from_stable_baselines3_gets_the_right_advice():
    with pytest.raises(pixelpg.InputError, match="Stable-Baselines3 VecEnv"):
        plan_for({}, sb3_batch)


def test_a_list_in_the_settings_becomes_the_tuple_that_is_wanted():
    settings = EnvSettings(id=unruly.sized, kwargs={"size": [1, 2], "other": [3]})
    assert make_env(settings).observation_space.shape == (1, 3)
    resized = [{"id": "gymnasium.wrappers:ResizeObservation", "shape": [8, 8]}]
    assert make_env(EnvSettings(wrappers=resized)).observation_space.shape == (8, 8, 3)


@pytest.mark.parametrize(
    "game",
    [
        lambda: gym.wrappers.NormalizeObservation(Stairs()),
        lambda: gym.vector.SyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(Stairs())]),
        lambda: gym.vector.SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Stairs())]),
    ],
)
def test_running_statistics_that_would_make_a_score_wrong_are_refused(game):
    with pytest.raises(pixelpg.InputError, match=r"^Normalize.*Leave it out"):
        plan_for({}, game)


def test_a_score_is_counted_beneath_normalised_rewards():
    plain, wrapped = (
        plan_for({}, Stairs),
        plan_for({}, lambda: gym.wrappers.NormalizeReward(Stairs())),
    )
    assert wrapped.baseline == plain.baseline


def test_evaluation_plays_to_the_games_own_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("pixelpg.evaluation.episodes.MAX_STEPS", 5)
    game = lambda: gym.Wrapper(gym.wrappers.TimeLimit(unruly.Entangled(), 9))  # noqa: E731
    run = train(game, tmp_path, **{"env.count": 1})
    assert pixelpg.evaluate(run, env=game, episodes=2).lengths == [9, 9]


def test_an_id_with_no_version_gets_the_highest(monkeypatch):
    for version in (2, 10):
        spec = gym.envs.registration.EnvSpec(f"Versioned-v{version}", Cue)
        monkeypatch.setitem(gym.registry, spec.id, spec)
    assert make_env(EnvSettings(id="Versioned")).spec.version == 10


def test_atari_takes_no_limit_on_frames_to_mean_none():
    with opened("ALE/Pong-v5", 1, kwargs={"max_num_frames_per_episode": 0}) as envs:
        envs.reset([0])
        idle = {"agent": np.zeros((1, 1))}
        assert [envs.step(idle).steps for _ in range(5)] == [1] * 5


def test_atari_skips_frames_when_it_shows_its_memory():
    env = EnvSettings(id="PongNoFrameskip-v4", kwargs={"obs_type": "ram"}, frame_skip=3)
    with closing(make_env(env)) as game:
        start = game.reset(seed=0)[1]["episode_frame_number"]
        memory, *_, info = game.step(0)
        assert info["episode_frame_number"] == start + 3
        np.testing.assert_equal(memory, game.unwrapped.ale.getRAM())
