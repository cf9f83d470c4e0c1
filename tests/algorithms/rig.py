"""A trainer that a test can stop between collecting and learning, and tiny tasks for it."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.backend.trees import tree_map
from pixelpg.config.layers import expand, merge
from tests.plans import plan_for, trainer_for

# Spelled out, so that tuning the recipes changes no test.
SMALL = {
    "env": {"count": 4, "backend": "serial"},
    "frames": {"size": 12},
    "model": {
        "width": 16,
        "branches": [16],
        "hidden": [],
        "core_width": 16,
        "activation": "tanh",
        "separate_critic": False,
        "normalize_inputs": False,
        "shift": 0,
    },
    "learn": {"rollout_steps": 8, "gamma": 0.9, "entropy": 0.01, "value_weight": 1.0},
    "optim": {"name": "adam", "lr": 1e-3, "max_grad_norm": 0},
    "ppo": {"epochs": 1, "minibatch": 1000},
    "a2c": {"normalize_advantages": False},
    "dqn": {"replay": 2000, "warmup": 0, "batch": 32, "replay_ratio": 1, "n_step": 3},
}


class Rig:
    def __init__(self, env, algo="ppo", settings=None):
        plan = plan_for(merge(SMALL, expand({"algo": algo, **(settings or {})})), env)
        runtime = Runtime(torch.device("cpu"), Streams(0), env_count=plan.config.env.count)
        self.trainer = trainer_for(plan, runtime)
        self._team, team_learner = next(iter(self.trainer.team_learners.items()))
        self.policy, self.learner, self.learn = (
            team_learner.policy,
            team_learner.learner,
            team_learner.learn,
        )

    def collect_all(self):
        rollouts = self.trainer.collector.collect()[0]
        return {name: tree_map(torch.clone, rollout) for name, rollout in rollouts.items()}

    def collect(self):
        return self.collect_all()[self._team]

    def train(self, updates):
        return [self.learn(self.collect(), done / updates) for done in range(updates)]

    def weights(self):
        return torch.cat([weight.detach().flatten() for weight in self.policy.parameters()])

    def scramble(self, seed=0):
        """A new policy is all but uniform, which would hide a wrong input."""
        generator = torch.Generator().manual_seed(seed)
        with torch.no_grad():
            for weight in self.policy.parameters():
                weight += 0.2 * torch.randn(weight.shape, generator=generator)
        return self

    def batches_of(self, rollout):
        """What the learner would step on. The weights stay as they are."""
        batches, optimiser = [], self.learner.optimiser
        optimiser.step = batches.append
        self.learner.update(rollout, 0.0)
        del optimiser.step
        return batches


class Noise(gym.Env):
    """Random observations, rewards and masks. Episodes end by chance or at a time limit."""

    def __init__(self, action_space=None, masked=False, picture=False):
        self.action_space, self._masked = action_space or spaces.Discrete(3), masked
        shape, dtype = ((12, 12, 1), np.uint8) if picture else ((3,), np.float32)
        self.observation_space = spaces.Box(0, 255 if picture else 1, shape, dtype)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 5
        return self._look()

    def step(self, action):
        self._left -= 1
        (observation, info), rng = self._look(), self.np_random
        return observation, rng.normal(), rng.random() < 0.15, self._left == 0, info

    def _look(self):
        space, rng = self.observation_space, self.np_random
        info = {"action_mask": rng.permutation([1, 1, 0])} if self._masked else {}
        return (rng.random(space.shape) * space.high).astype(space.dtype), info


class Script(gym.Env):
    """Pays the given rewards whatever is done. Its observation says nothing."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, rewards, time_limit=False):
        self._rewards, self._time_limit = rewards, time_limit

    def reset(self, seed=None, options=None):
        self._left = list(self._rewards)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward, over = self._left.pop(0), not self._left
        ends = over and not self._time_limit, over and self._time_limit
        return np.ones(1, np.float32), reward, *ends, {}


def scripts(*rewards):
    """Makes a `Script` for each list in turn. The trial takes one first."""
    waiting = [rewards[0], *rewards]
    return lambda: Script(waiting.pop(0))
