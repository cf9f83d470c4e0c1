"""What happened after a checkpoint, or was changed since, is neither lost nor passed over."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator as loader

import pixelpg
from pixelpg.envs.batch import Episode
from pixelpg.storage import metrics
from pixelpg.storage.runs import RunFolder
from pixelpg.training.judge import Judge
from tests.toy_games import SMALL, Corners, Dice
from tests.training.fragile import FRAGILE, TINY, TINY_FLAGS


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trained for 160 steps, and without its last checkpoint."""
    monkeypatch.setattr(metrics, "BOARD_SECONDS", 0)
    folder = RunFolder(pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "run"))
    folder.checkpoints()[-1].unlink()
    return folder


def test_a_newer_policy_and_log_are_set_aside(run, caplog):
    before = {n: run.inside(n).read_bytes() for n in ("policy.safetensors", "metrics.jsonl")}
    assert pixelpg.resume(run.path, on_update=lambda update: True).steps == 144
    aside = run.path / "superseded-1"
    assert {name: (aside / name).read_bytes() for name in before} == before
    assert "step 160" in caplog.text and str(aside) in caplog.text
    assert pixelpg.evaluate(aside, episodes=2).step == 160
    pixelpg.resume(run.path)
    assert list(run.path.glob("superseded-*")) == [aside]


def test_tensorboard_forgets_the_steps_that_a_resume_dropped(run):
    pixelpg.resume(run.path, on_update=lambda update: True)
    board = loader.EventAccumulator(
        str(run.path / "tensorboard"), tensor_size_guidance={"scalars": 0}
    )
    assert [event.step for event in board.Reload().Tensors("loss")] == list(range(16, 145, 16))


def test_the_best_policy_outlives_a_crash_before_the_next_checkpoint(tmp_path, monkeypatch):
    scores = iter([1, 9, 2, 3, 4])

    def episodes(*_, **__):
        return [Episode(0, score := next(scores), {"agent": score}, 1, False)]

    monkeypatch.setattr(Judge, "_play", episodes)
    config = TINY | {"eval.every": 16, "steps": 32, "checkpoint_every": 16}
    folder = RunFolder(pixelpg.train("CartPole-v1", config=config, out=tmp_path / "run"))
    best = folder.inside("best.safetensors").read_bytes()
    for _ in range(2):  # the second time, the log has lost the best score too
        folder.checkpoints()[-1].unlink()
        pixelpg.resume(folder.path)
    assert folder.inside("best.safetensors").read_bytes() == best


def edit(folder, *changes):
    text = folder.inside("config.toml").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    folder.inside("config.toml").write_text(text)


def test_edits_that_cannot_take_effect_are_named_and_undone(tmp_path, caplog):
    config = SMALL | {"frames.stack": 1, "steps": 128}
    folder = RunFolder(pixelpg.train(Corners, config=config, out=tmp_path / "run"))
    before = folder.read_config()
    late = {
        "model.width": ("width = 32", "width = 64"),
        "frames.stack": ("stack = 1", "stack = 3"),
        "neighbours.observations": ("observations = false", "observations = true"),
        "sharing": ('sharing = "name"', 'sharing = "none"'),
        "learn.normalize_values": ("normalize_values = true", "normalize_values = false"),
        "teams.agent.model.hidden": ("[teams]", "[teams.agent.model]\nhidden = [5]"),
    }
    edit(folder, *late.values(), ("shift = 0", "shift = 1"), ("gamma = 0.0", "gamma = 0.5"))
    caplog.clear()
    pixelpg.resume(folder.path, steps=256)
    assert {each.split()[3] for each in caplog.messages if "the edit" in each} == late.keys()
    after = folder.read_config()
    assert (after.frames, after.neighbours, after.sharing) == (
        before.frames,
        before.neighbours,
        "name",
    )
    assert after.for_team("agent").model == before.model.model_copy(update={"shift": 1})
    assert (after.learn.gamma, after.learn.normalize_values) == (0.5, True)


def test_so_are_those_to_a_run_from_the_first_release(tmp_path, caplog):
    old = Path(__file__).parents[1] / "fixtures/formats-1.1.1.1/run"
    folder = RunFolder(shutil.copytree(old, tmp_path / "run"))
    edit(folder, ('core = "lstm"', 'core = "dense"'))
    pixelpg.resume(folder.path, steps=48)
    assert [each.split()[3] for each in caplog.messages if "the edit" in each] == ["model.core"]
    assert folder.read_config().model.core == "lstm"


@pytest.mark.parametrize("command", ["eval", "resume"])
def test_arguments_that_another_environment_is_not_given_are_named(command, cli, tmp_path):
    (tmp_path / "game.py").write_text("from tests.training.fragile import Fragile as make")
    run = pixelpg.train(FRAGILE, config=TINY | {"env.kwargs.at": 5}, out=tmp_path / "run")
    code, _, err = cli(command, run.path, "--env", f"{tmp_path}/game.py:make")
    assert code == 0 and "without the env.kwargs" in err and "{'at': 5}" in err


class LateMasks(Dice):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"action_mask": np.array([0, 1])} if 0 < self._left < 20 else {}


def test_a_mask_that_first_comes_late_is_an_input_of_the_export(tmp_path):
    run = pixelpg.train(LateMasks, config=TINY, out=tmp_path / "run")
    session = onnxruntime.InferenceSession(pixelpg.export(run, tmp_path / "a.onnx"))
    feed = {"observation": np.ones((2, 1), np.float32), "mask": np.eye(2, dtype=bool)}
    assert session.run(None, feed)[0].tolist() == [0, 1]


class Duel:
    """Red wins what blue loses."""

    possible_agents = agents = ("red_0", "blue_0")

    def observation_space(self, agent):
        return gym.spaces.Discrete(1)

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        ends = (dict.fromkeys(self.agents, flag) for flag in (True, False))
        return dict.fromkeys(self.agents, 0), {"red_0": 2, "blue_0": -2}, *ends, {}


def test_a_zero_sum_game_is_summed_up_by_each_teams_score(cli, tmp_path):
    flags = [*TINY_FLAGS, "--set", "teams.blue.frozen=true", "--set", "eval.every=160"]
    code, out, err = cli("train", f"{__file__}:Duel", *flags, "--out", tmp_path)
    assert code == 0 and out.startswith("Scores red 2, blue -2 after"), err
    assert RunFolder(tmp_path).read_metrics()[-1]["eval_score"] == 2
    assert "blue/score -2" in cli("compare", tmp_path)[1]
    assert cli("eval", tmp_path)[1].splitlines()[1].split()[:3] == ["team", "red", "2"]
