import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import pixelpg
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder
from tests.algorithms.team_games import Signal
from tests.toy_games import Cockpit, Corners, corner
from tests.training.fragile import TINY, TINY_FLAGS

BRIEF = {"steps": 32, "env.count": 2, "learn.rollout_steps": 8}
UNUSUAL = {"frames.size": 12, "frames.stack": 3, "frames.grey": True, "frames.crop": [0, 20, 2, 30]}
UNUSUAL |= {"model.width": 8, "model.hidden": [6], "env.frame_skip": 2}


class MoreActions(Corners):
    action_space = spaces.Discrete(6)


class Larger(Corners):
    observation_space = spaces.Box(0, 1, (48, 64, 3), np.float32)

    def _deal(self):
        super()._deal()
        return corner(self.lit, 48, 64).astype(np.float32) / 255


@pytest.fixture(scope="module")
def unusual(train):
    return train(Corners, 128, UNUSUAL)


def first(run, team="agent"):
    return load_policy(RunFolder(run).checkpoints()[0]).policies[team].state_dict()


def last(run, team="agent"):
    return load_policy(run).policies[team].state_dict()


def test_a_new_run_has_the_weights_network_and_preprocessing(unusual, tmp_path):
    run = pixelpg.train(Corners, config=BRIEF, start_from=unusual, out=tmp_path / "run")
    torch.testing.assert_close(first(run), last(unusual), rtol=0, atol=0)
    old, new = RunFolder(unusual).read_config(), RunFolder(run).read_config()
    assert (new.frames, new.model, new.env.frame_skip) == (old.frames, old.model, 2)
    assert run.steps == 32


def test_a_lone_policy_file_brings_its_preprocessing_to_a_team(unusual, tmp_path):
    file = shutil.copy(unusual / "policy.safetensors", tmp_path / "lone.safetensors")
    run = pixelpg.train(Corners, config=BRIEF | {"teams.agent.load": file}, out=tmp_path / "run")
    assert load_policy(run).specs == load_policy(unusual).specs
    learner = pixelpg.OnlineAgent(
        Corners.observation_space, Corners.action_space, config={"teams.agent.load": file}
    )
    assert learner.act(corner(0)) in range(4)


def test_a_stack_is_inherited_beside_an_input_that_has_none(cockpit, tmp_path):
    run = pixelpg.train(Cockpit, config=BRIEF, start_from=cockpit, out=tmp_path / "run")
    assert load_policy(run).specs == load_policy(cockpit).specs


def test_what_was_learned_carries_over_to_larger_float_pictures(corners, tmp_path):
    config = BRIEF | {"optim.lr": 0}
    run = pixelpg.train(Larger, config=config, start_from=corners, out=tmp_path / "run")
    assert pixelpg.evaluate(run, env=Larger, greedy=True).mean == 1


def test_other_actions_keep_the_encoder_under_a_new_head(unusual, tmp_path, caplog):
    run = pixelpg.train(MoreActions, config=BRIEF, start_from=unusual, out=tmp_path / "run")
    old, new = last(unusual), first(run)
    assert all(torch.equal(old[key], new[key]) for key in old if key.startswith("actor."))
    assert len(new["action_head.bias"]) == 6 and "a new head" in caplog.text


@pytest.mark.parametrize(
    ("env", "setting", "message"),
    [
        (Corners, {"frames.stack": 2}, "frames.stack is 2 here, but 3 in"),
        (Corners, {"frames.size": 20}, r"frames.size is \[20, 20\] here, but \[12, 12\] in"),
        (Corners, {"model.width": 9}, "model.width is 9 here, but 8 in"),
        (lambda: gym.make("CartPole-v1"), {}, r"picture \(12, 12, 3\), and here .* vector"),
    ],
)
def test_a_mismatch_names_the_setting_and_both_values(env, setting, message, unusual, tmp_path):
    with pytest.raises(pixelpg.InputError, match=message):
        pixelpg.train(env, config=BRIEF | setting, start_from=unusual, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_a_loaded_encoder_can_be_frozen_and_stays_so_until_it_is_freed(unusual, tmp_path):
    def moved(name, earlier, **model):
        config = BRIEF | {"teams.agent.load": earlier, "model": model}
        run = pixelpg.train(Corners, config=config, out=tmp_path / name)
        old, new = last(earlier), last(run)
        changed = [key for key in old if not torch.equal(old[key], new[key])]
        assert "action_head.weight" in changed
        return any(key.startswith("actor.branches.") for key in changed)

    assert not moved("frozen", unusual, freeze_encoder=True)
    assert not moved("still", tmp_path / "frozen")
    assert moved("freed", tmp_path / "frozen", freeze_encoder=False)


def test_with_no_environment_named_it_is_the_runs_own_and_q_values_bring_dqn(cli, tmp_path):
    old = pixelpg.train("CartPole-v1", "dqn", config=TINY, steps=32, out=tmp_path / "old")
    flags = [*TINY_FLAGS, "--steps", 16, "--out", tmp_path / "new"]
    assert cli("train", "--from", old.path, *flags)[0] == 0
    config = RunFolder(tmp_path / "new").read_config()
    assert (config.env.id, config.algo) == ("CartPole-v1", "dqn")


def test_every_team_starts_from_its_own_policy(teams, tmp_path):
    run = pixelpg.train(Signal, config=BRIEF, start_from=teams, out=tmp_path / "run")
    for name in load_policy(teams).policies:
        torch.testing.assert_close(first(run, name), last(teams, name), rtol=0, atol=0)
