from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import pixelpg
from pixelpg.learning.exploration import _priorities
from pixelpg.maths.rewards import informative_rewards
from pixelpg.preprocessing.actions import describe_actions
from pixelpg.storage.policies import load_policy
from tests.plans import plan_for, trainer_for

QUICK = {"env.count": 8, "learn.rollout_steps": 32, "ppo.epochs": 3, "optim.lr": 3e-3}


class Hill(gym.Env):
    """Pushing costs, and the cart rolls back. Only a long push reaches the top."""

    observation_space, action_space = gym.spaces.Box(0, 10, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.time = 0.0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.height, self.time = max(0, self.height + float(action[0]) - 0.4), self.time + 1
        top = self.height >= 6
        reward = self.scale * (100 * top - 0.1 * float(action[0]) ** 2)
        return np.float32([self.height]), reward, top, self.time == 100, {}


def test_costs_of_acting_are_not_informative():
    action = np.random.default_rng(0).normal(size=(500, 1))
    reward, never = -0.1 * action[:, 0].clip(-1, 1) ** 2, np.zeros(500, bool)
    actions = describe_actions(Hill.action_space)
    sizes = partial(informative_rewards, still=never, action=action, actions=actions)
    assert not sizes(reward, never).any() and not sizes(np.full(500, -1.0), never).any()
    assert sizes(np.full(500, -1.0), np.arange(500) == 7).nonzero()[0].tolist() == [7]
    assert np.count_nonzero(sizes(reward + np.sin(np.arange(500)), never)) > 100
    assert np.count_nonzero(sizes(action[:, 0].clip(-1, 1), never)) > 200  # pay for pushing
    reward[9] += 0.5
    assert sizes(reward, never) == pytest.approx(0.5 * (np.arange(500) == 9), abs=1e-6)


class Ledge(gym.Env):
    """A walk with a wall on the left. Its goal is out of reach."""

    observation_space, action_space = gym.spaces.Box(0, 50, (1,)), gym.spaces.Discrete(3)

    def __init__(self, cost=0.0, bump=0.0, pit=False, hail=False, ends=False):
        self.cost, self.bump, self.pit, self.hail, self.ends = cost, bump, pit, hail, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        bumped = self.place == action == 0
        self.place, self.time = max(0, self.place + action - 1), self.time + 1
        fell = self.pit and self.place == 4
        hit = self.hail and self.time % 10 == 0 and self.place != self.np_random.integers(3)
        reward, late = -self.cost - self.bump * bumped - fell - hit, self.time == 40
        return np.float32([self.place]), reward, fell or (late and self.ends), late, {}


@pytest.mark.parametrize(
    "trap",
    [
        {"bump": 0.01},
        {"pit": True},
        {"pit": True, "cost": 0.01},
        {"cost": 1, "bump": 1, "ends": True},
    ],
)
def test_walls_pits_and_time_outs_are_no_finds_and_the_verdict_says_so(trap, tmp_path):
    run = pixelpg.train(partial(Ledge, **trap), steps=1024, config=QUICK, out=tmp_path / "run")
    assert run.diagnosis.startswith("No goal was reached")
    assert pixelpg.resume(run).diagnosis == run.diagnosis


def test_penalties_that_no_held_action_escapes_need_no_exploration():
    assert not plan_for({}, partial(Ledge, hail=True)).config.learn.curiosity


def test_a_long_push_is_found_and_then_exploration_fades(tmp_path):
    run = pixelpg.train(Hill, steps=6000, config=QUICK, out=tmp_path / "run")
    assert run.random_score < 0 and pixelpg.evaluate(run).mean > 95
    assert 95 < run.score < 100  # which holds no bonus
    without = QUICK | {"learn.curiosity": 0}
    assert pixelpg.train(Hill, steps=6000, config=without, out=tmp_path / "plain").score < 0


def test_the_scale_of_the_reward_changes_nothing():
    def learned(scale):
        trainer = trainer_for(plan_for(QUICK, partial(Hill, scale)))
        scores = [trainer.update(0)["score"] for _ in range(12)]
        assert scores[-1] > 0
        return trainer.policies["agent"].action_head.weight

    assert torch.allclose(learned(2.0**-12), learned(2.0**8), atol=1e-5)


def test_it_resumes_bit_for_bit_while_it_explores(tmp_path):
    def train(name, **more):
        return pixelpg.train(Hill, steps=1536, config=QUICK, out=tmp_path / name, **more)

    train("halves", on_update=lambda update: update.step >= 768)
    runs = train("whole"), pixelpg.resume(tmp_path / "halves")
    whole, resumed = (load_policy(run).policies["agent"].state_dict() for run in runs)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_detours_and_other_episodes_get_no_credit_for_a_find():
    pictures, episodes = [*"zabcbdaz"], [0, 1, 1, 1, 1, 1, 2, 2]
    priorities = _priorities(pictures, episodes, [0, 0, 0, 0, 0, 1, 0, 0], [0] * 8, [True] * 8)
    assert np.flatnonzero(priorities).tolist() == [1, 4, 5]
    assert priorities[1] < priorities[4] < priorities[5] == 1


class Lamp(gym.Env):
    """A red square, and a reward for the second action."""

    observation_space = gym.spaces.Box(0, 255, (20, 20, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.picture = np.zeros((20, 20, 3), np.uint8)
        self.picture[5:10, 5:10, 0] = 240
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action), True, False, {}


def test_some_finds_are_rehearsed_in_grey_and_all_are_kept_in_colour():
    trainer, squares = trainer_for(plan_for(QUICK | {"learn.curiosity": 0.01}, Lamp)), []
    trainer.update(0)
    finds = trainer.team_learners["agent"].exploration._finds
    trainer.policies["agent"].register_forward_pre_hook(
        lambda _, given: squares.extend(given[0].obs[0][0].amax((1, 2)).tolist())
    )
    finds.loss(0)
    assert {tuple(colour) for colour in squares} == {(240, 0, 0), (80, 80, 80)}
    assert not finds.rows[0][..., 1:].any()
