"""The defaults follow from what is measured of a game."""

import itertools
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from torch import nn

import pixelpg
from pixelpg.exporting.graph import PicturePreparer
from pixelpg.preprocessing.frames import prepare
from pixelpg.specs import SOLO
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder
from tests.algorithms.rig import Rig
from tests.algorithms.team_games import together
from tests.envs.moving_games import Corridor, Drift, Pedals
from tests.plans import plan_for

QUICK = {"model.width": 32, "learn.rollout_steps": 16, "ppo.minibatch": 64}


def plan_of(env, settings=None, preset=None):
    return plan_for({"steps": 1000} | (settings or {}), env, preset)


def seen(plan):
    return plan.specs.teams[SOLO].inputs[0].shape


def test_slingshot_keeps_its_one_frame():
    plan = plan_for({})
    assert (plan.config.recipe, seen(plan), plan.config.steps) == ("pixels", (84, 84, 3), 60_000)


@pytest.mark.parametrize(
    ("shape", "shown"),
    [
        ((8, 8, 3), (8, 8, 6)),
        ((6, 8), (6, 8, 2)),
        ((24, 30), (52, 52, 2)),
        ((56, 56), (60, 60, 2)),
        ((90, 120), (68, 68, 2)),
    ],
)
def test_a_moving_game_gets_two_frames_of_a_size_that_suits_it(shape, shown):
    plan = plan_of(partial(Drift, shape))
    assert (plan.config.recipe, seen(plan)) == ("motion", shown)
    assert not plan.config.learn.curiosity and plan.trial.played.score == pytest.approx(4, abs=0.5)


def test_a_stack_of_the_games_own_is_not_stacked_again():
    assert seen(plan_of(lambda: FrameStackObservation(Drift((8, 8, 3)), 3))) == (8, 8, 9)


class Title(Drift):
    """It stands still for longer than any trial."""

    def _draw(self):
        return super()._draw() * np.uint8(self._time > 5000)


class Fragile(Drift):
    """After the first step, seven actions of eight end the game."""

    action_space = gym.spaces.Discrete(8)

    def step(self, action):
        picture, reward, _, truncated, info = super().step(action)
        return picture, reward, self._time > 1 and not reward, truncated, info


@pytest.mark.parametrize("game", [Title, Fragile])
def test_a_trial_that_is_unsure_shows_motion(game):
    assert seen(plan_of(game)) == (8, 8, 2)


def test_a_game_that_cannot_be_tried_shows_motion(tmp_path):
    pixelpg.OnlineAgent(Drift().observation_space, Drift.action_space).save(tmp_path / "run")
    assert load_policy(tmp_path / "run").specs.pictures[0].stack == 2


class Uneven(Drift):
    """Its episodes last 5 steps and `long` steps in turn, and each step costs 1."""

    def __init__(self, long):
        super().__init__()
        self._lengths = itertools.cycle([5, long])

    def reset(self, **arguments):
        self._length = next(self._lengths)
        return super().reset(**arguments)

    def judge(self, action):
        return -1.0


def test_random_plays_score_counts_the_long_episodes_or_is_unknown(monkeypatch):
    monkeypatch.setattr("pixelpg.envs.trial.MOST_STEPS", 20)
    monkeypatch.setattr("pixelpg.envs.trial.PATIENT_STEPS", 60)
    for resets in (0, 1):  # whichever kind comes first

        def game(long, resets=resets):
            env = Uneven(long)
            for _ in range(resets):
                env.reset()
            return env

        assert plan_of(partial(game, 45)).baseline.score <= -25
        assert plan_of(partial(game, 100)).baseline is None


class Errand(gym.Env):
    """The vector says which of two lamps to name the side of."""

    observation_space = gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (6, 6), np.uint8), wanted=gym.spaces.Discrete(2)
    )
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, wanted = self.np_random.integers(2, size=2)
        camera = np.zeros((6, 6), np.uint8)
        camera[1, 5 * side], camera[4, 5 - 5 * side] = 255, 255
        self._answer, self._seen = side ^ wanted, {"camera": camera, "wanted": wanted}
        return self._seen, {}

    def step(self, action):
        return self._seen, float(action == self._answer), True, False, {}


def test_a_goal_can_change_what_a_picture_means(tmp_path):
    assert pixelpg.train(Errand, steps=8000, config=QUICK, out=tmp_path).score > 0.85


class Board(Drift):
    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.MultiDiscrete(np.full((20, 10), 3))

    def _draw(self):
        return np.eye(20, 10, dtype=np.int64) * 2


def test_a_board_of_choices_has_a_plane_for_each_kind_of_cell():
    (spec,) = plan_of(Board, {"frames.layout": "hw"}).specs.pictures
    planes = prepare(spec, Board().reset()[0])
    assert spec.shape == (20, 10, 6) and planes[3, 3:5].tolist() == [[0, 0, 255], [255, 0, 0]]
    assert (
        PicturePreparer(spec)(torch.tensor(Board().reset()[0])[None])[0].numpy() == planes
    ).all()


def test_a_board_keeps_its_shape_in_a_run_that_starts_from_it(tmp_path):
    first = pixelpg.train(partial(Drift, (6, 8)), steps=1, config=QUICK, out=tmp_path / "a")
    policy = first.path / "policy.safetensors"
    assert seen(plan_of(partial(Drift, (6, 8)), {"teams.agent.load": policy})) == (6, 8, 2)


@pytest.mark.parametrize("change", [{"model.shift": 2}, {"model.jitter": 0.5}])
def test_the_kl_measures_the_policys_change_and_not_the_pictures(change):
    rig = Rig(
        Drift,
        settings=change
        | {"model.normalize_inputs": False, "optim.lr": 0.01, "ppo.epochs": 4, "env.count": 16},
    )
    assert max(line["approx_kl"] for line in rig.train(4)) > 1e-4
    rig.learner.optimiser.lr.move_to = lambda _: rig.learner.optimiser.lr.tensor.zero_().item()
    assert rig.train(1)[0]["approx_kl"] < 1e-8


def any_channels(shape):
    return nn.Sequential(nn.Conv2d(shape[0], 2, 8, 8), nn.Flatten())


def test_an_encoder_of_ones_own_sees_motion_too():
    plan = plan_of(partial(Drift, (8, 8, 3)), {"model.encoder": any_channels})
    assert seen(plan) == (84, 84, 6)


def test_the_trial_is_the_same_on_a_slow_machine_and_for_any_length_or_seed(monkeypatch):
    def measured(**settings):
        plan = plan_for(settings, Corridor)
        return plan.trial.played.steps, plan.baseline, plan.recipe

    expected = measured()
    assert measured(steps=1, seed=7) == expected
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)  # a second for each look
    assert measured() == expected


def test_training_makes_the_game_once_before_the_copies_that_train(tmp_path):
    made = []

    def game():
        made.append(Drift())
        return made[-1]

    pixelpg.train(game, steps=1, config=QUICK | {"env.count": 1}, out=tmp_path)
    assert len(made) == 2


def test_a_team_with_another_encoder_gets_its_own_optimiser():
    plan = plan_of(Drift, {"teams.agent.model.encoder": "nature", "optim.max_grad_norm": 3})
    optim = plan.config.for_team(SOLO).optim
    assert (optim.name, optim.lr, optim.max_grad_norm) == ("adam", (3e-4, 0), 3)
    assert plan.config.optim.name == "muon" and seen(plan) == (84, 84, 2)


def test_a_loaded_encoder_gets_its_own_optimiser(tmp_path):
    config = {"model.encoder": "nature", "model.width": 8, "learn.rollout_steps": 1}
    first = pixelpg.train(Drift, steps=1, config=config, out=tmp_path / "a", progress=False)
    config = {"teams.agent.load": first.path, "learn.rollout_steps": 1}
    second = pixelpg.train(Drift, steps=1, config=config, out=tmp_path / "b", progress=False)
    assert RunFolder(second).read_config().for_team(SOLO).optim.name == "adam"


def test_vectors_keep_their_recipe():
    assert plan_of(together("a", "b")).config.recipe == "vector"


def test_pedals_start_released():
    rig = Rig(Pedals)
    means = rig.collect().acted.distribution.mean.mean((0, 1)).numpy()
    low, high = Pedals.action_space.low, Pedals.action_space.high
    assert np.interp(means, [-2, 2], [-0.5, 1.5]) * (high - low) + low == pytest.approx(
        [0, 0, 3], abs=0.05
    )


def pong(**arguments):
    return gym.make("ale_py:PongNoFrameskip-v4", **arguments)


@pytest.mark.parametrize(
    ("env", "skip", "stack"),
    [
        (lambda: gym.Wrapper(pong()), 4, 4),
        (lambda: gym.make("ale_py:ALE/Pong-v5"), 1, 4),
        (lambda: FrameStackObservation(AtariPreprocessing(pong()), 4), 1, 1),
    ],
)
def test_atari_is_known_under_any_wrappers_and_nothing_is_done_twice(env, skip, stack, brief_trial):
    plan = plan_of(env)
    config = plan.config
    assert (config.recipe, config.env.frame_skip, config.frames.stack) == ("atari", skip, stack)
    assert seen(plan) == (68, 68, 4)


def test_the_atari_preset_names_that_recipe_for_any_game():
    plan = plan_of(partial(Drift, (40, 40, 3)), preset="atari")
    assert (seen(plan), plan.config.env.frame_skip) == ((68, 68, 4), 4)


def test_the_defaults_see_motion_and_say_so(cli, tmp_path):
    sets = [word for pair in QUICK.items() for word in ("--set", "{}={}".format(*pair))]
    env = f"{Drift.__module__}:Drift"
    code, out, err = cli("train", env, "--steps", 3000, "--out", tmp_path / "run", *sets)
    assert code == 0 and "Recipe: motion (2 frames of 8x8" in err and "Random play's score" in err
    assert "above random play's" in out and "likely cause" not in out
    # The first step shows no motion yet, so 7.5 of 8 is the best.
    assert pixelpg.evaluate(tmp_path / "run", episodes=50, greedy=True).mean > 7


def test_curiosity_finds_a_reward_that_chance_does_not(tmp_path):
    run = pixelpg.train(Corridor, steps=6000, config=QUICK, out=tmp_path / "run")
    assert run.random_score == 0 and 0.8 < run.score <= 1


def test_a_run_that_is_made_longer_goes_on_as_the_longer_run_would(tmp_path):
    def train(name, steps):
        return pixelpg.train(Corridor, steps=steps, config=QUICK, out=tmp_path / name)

    runs = train("long", 1000), pixelpg.resume(train("short", 500), steps=1000)
    long, resumed = (load_policy(run).policies[SOLO].state_dict() for run in runs)
    assert all(torch.equal(long[name], resumed[name]) for name in long)
