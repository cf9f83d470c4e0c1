"""A broken environment stops the run with its index, the step and the cause."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import pixelpg
from tests.envs import awkward_envs

TINY = "--set", "frames.size=6", "--set", "model.width=8", "--set", "env.count=2"


class Spoiled(gym.Env):
    """`changes` replace parts of what the third step returns."""

    observation_space = spaces.Dict(gear=spaces.Discrete(2), speed=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(2)

    def __init__(self, **changes):
        self._changes, self._steps = changes, 0

    def reset(self, *, seed=None, options=None):
        return {"gear": 0, "speed": np.zeros(2)}, {}

    def step(self, action):
        self._steps += 1
        result = {"observation": self.reset()[0], "reward": 0, "terminated": False}
        result |= {"truncated": False, "info": {}}
        return tuple((result | self._changes if self._steps == 3 else result).values())


class ResetsWithoutSeed(Spoiled):
    def reset(self):
        return {}


class ResetsWithoutInfo(Spoiled):
    def reset(self, **arguments):
        return super().reset()[0]


class Exits(Spoiled):
    def step(self, action):
        raise SystemExit(0)


class BadConstructor(Spoiled):
    def __init__(self):
        self.size = len(None)


def train(env, folder, **config):
    return pixelpg.train(env, config={"env.count": 2} | config, out=folder, progress=False)


@pytest.mark.parametrize("backend", ["serial", "process"])
@pytest.mark.parametrize("name", awkward_envs.REFUSED)
def test_the_command_names_the_cause(cli, tmp_path, name, backend):
    env = f"{awkward_envs.__file__}:{name}"
    code, _, err = cli("train", env, *TINY, "--set", f"env.backend={backend}", "--out", tmp_path)
    step = {"FourValueStep": 1, "SwappedSides": 0, "FailsMidRun": 50}.get(name, 7)
    last = err.splitlines()[-1]
    assert code == 1 and last.startswith(f"error: environment 0, step {step}: ")
    assert any(word in last.lower() for word in awkward_envs.REFUSED[name])
    assert ('raise RuntimeError("camera unplugged")' in err) == (name == "FailsMidRun")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reward": None}, "reward should be one number"),
        ({"reward": np.ones(2)}, "reward should be one number"),
        ({"reward": -np.inf}, "reward is -inf"),
        ({"observation": None}, r"\['gear'\] is missing"),
        ({"observation": {"gear": 0}}, r"\['speed'\] is missing"),
        ({"observation": {"gear": 0, "speed": [0, None]}}, r"\['speed'\] should be numbers"),
        ({"observation": {"gear": 0, "speed": [0, np.inf]}}, r"\['speed'\] holds NaN or inf"),
        ({"observation": {"gear": 0, "speed": np.zeros(3)}}, r"shape \(3,\)"),
        ({"observation": {"gear": 2, "speed": np.zeros(2)}}, "outside its observation space"),
        ({"terminated": None}, "`terminated` should be True or False"),
        ({"info": {"action_mask": [1, 1, 1]}}, "mask has 3 entries"),
        ({"info": {"action_mask": [0, 0]}}, "no legal action"),
    ],
)
def test_a_bad_value_stops_the_run_at_once(tmp_path, changes, cause):
    with pytest.raises(pixelpg.RunError, match=f"^environment 0, step 3: .*{cause}"):
        train(lambda: Spoiled(**changes), tmp_path)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (ResetsWithoutSeed, "step 0: .*old Gym API"),
        (ResetsWithoutInfo, "step 0: .*old Gym API"),
        (lambda: gym.wrappers.TimeLimit(awkward_envs.FourValueStep(), 9), "step 1: .*old Gym API"),
        (Exits, "step 1: it raised SystemExit"),
    ],
)
def test_a_broken_interface_is_named(tmp_path, env, cause):
    with pytest.raises(pixelpg.RunError, match=cause):
        train(env, tmp_path)


def test_a_bug_in_the_constructor_shows_its_traceback_and_a_wrong_argument_does_not(cli, tmp_path):
    env = f"{__file__}:BadConstructor"
    code, _, err = cli("train", env, "--out", tmp_path)
    assert code == 1 and "self.size = len(None)" in err
    code, _, err = cli("train", env, "--set", "env.kwargs.colour=1", "--out", tmp_path)
    assert code == 2 and "colour" in err and "Traceback" not in err


def test_the_index_is_that_of_the_environment_at_fault(tmp_path):
    makers = [Spoiled, Spoiled, lambda: Spoiled(reward=np.nan)]
    with pytest.raises(pixelpg.RunError, match=r"^environment 2, step 3: the reward is nan"):
        train(lambda: gym.vector.SyncVectorEnv(makers), tmp_path)


def test_what_follows_termination_may_be_anything(tmp_path):
    changes = {"terminated": True, "observation": None, "info": {"action_mask": [0, 0]}}
    assert train(lambda: Spoiled(reward=5, **changes), tmp_path, steps=8).score == 5


def test_a_fault_in_random_play_is_shown_and_no_run_begins(tmp_path):
    with pytest.raises(pixelpg.RunError, match=r"step 50: .*camera unplugged"):
        train(awkward_envs.FailsMidRun, tmp_path)
    assert not any(tmp_path.iterdir())


def test_the_last_good_checkpoint_survives(tmp_path, brief_trial):
    config = {"frames.size": 6, "model.width": 8, "learn.rollout_steps": 16, "checkpoint_every": 1}
    with pytest.raises(pixelpg.RunError, match="camera unplugged"):
        train(awkward_envs.FailsMidRun, tmp_path, **config)
    assert pixelpg.evaluate(tmp_path, env=awkward_envs.FailsMidRun, episodes=2).step == 2 * 48
