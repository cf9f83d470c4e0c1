"""Reward clipping, lost lives and no-op starts."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.make import make_env
from tests.algorithms.rig import Rig, Script
from tests.plans import updates


@pytest.mark.parametrize(("clip", "expected"), [(True, [1, -1, 0, 1]), (False, [7, -0.5, 0, 0.25])])
def test_clipping_changes_what_is_learned_and_not_the_score(clip, expected):
    settings = {"learn.clip_rewards": clip, "learn.rollout_steps": 4, "env.count": 1}
    rig, learned = Rig(partial(Script, [7, -0.5, 0, 0.25]), "ppo", settings), []
    rig.learner.update = lambda rollout, _: learned.extend(rollout.reward[:-1, 0].tolist()) or {}
    assert next(updates(rig.trainer))["score"] == 6.75
    assert learned == expected


class Cat(gym.Env):
    """Loses a life on its second step, wins one back on its third, and ends on its fifth."""

    observation_space, action_space = Script.observation_space, Script.action_space

    def reset(self, seed=None, options=None):
        self.lives = [3, 2, 3, 3, 3]
        return np.ones(1, np.float32), {"lives": 3}

    def step(self, action):
        lives = self.lives.pop(0)
        return np.ones(1, np.float32), 1.0, not self.lives, False, {"lives": lives}


@pytest.mark.parametrize("backend", ["serial", "process"])
@pytest.mark.parametrize("life_loss", [True, False])
def test_a_lost_life_ends_the_return_but_not_the_episode(backend, life_loss):
    settings = {"learn.life_loss": life_loss, "learn.rollout_steps": 6}
    rig = Rig(Cat, "ppo", settings | {"env.count": 1, "env.backend": backend})
    rollouts, episodes, _ = rig.trainer.collector.collect()
    rig.trainer.collector.close()
    rollout = rollouts["agent"]
    assert rollout.terminated[:6, 0].tolist() == [False, life_loss, False, False, True, False]
    assert rollout.inputs.first[:6, 0].tolist() == [True, False, False, False, False, True]
    assert [episode.score for episode in episodes] == [5]


def test_atari_starts_after_up_to_30_idle_frames_which_the_seed_decides():
    env = make_env(EnvSettings(id="PongNoFrameskip-v4"))
    waits = [env.reset(seed=seed)[1]["episode_frame_number"] for seed in (*range(12), 0)]
    assert waits[0] == waits[-1] and len(set(waits)) > 5
    assert 0 <= min(waits) < 10 < 20 < max(waits) <= 30
