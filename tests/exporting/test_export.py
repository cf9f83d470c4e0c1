import subprocess
import sys

import cv2
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.wrappers import AtariPreprocessing
from PIL import Image

import pixelpg
from pixelpg.envs.backends import atari
from pixelpg.envs.batch import EnvBatch
from pixelpg.exporting import write
from pixelpg.exporting.graph import PicturePreparer
from pixelpg.preprocessing import frames
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import SOLO, Picture
from pixelpg.storage.policies import load_policy
from tests.algorithms.team_games import Signal
from tests.plans import inputs_after
from tests.toy_games import Cockpit, Corners, corner
from tools.examples import score_onnx


@pytest.fixture(scope="module")
def pong_file(pong, tmp_path_factory):
    return pixelpg.export(pong, tmp_path_factory.mktemp("onnx") / "pong.onnx")


def opened(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run_model(session, feed):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def test_a_plain_policy_goes_from_a_batch_of_frames_to_actions(cli, corners, tmp_path):
    code, out, _ = cli("export", corners, "--out", tmp_path / "a.onnx")
    assert code == 0 and "observation: uint8 [batch, 24, 32, 3]" in out
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]
    session = opened(tmp_path / "a.onnx")
    for lit in ([2], [3, 1, 0, 2, 2]):
        results = run_model(session, {"observation": np.stack([corner(each) for each in lit])})
        assert results["action"].tolist() == results["probabilities"].argmax(1).tolist() == lit
    assert b"site-packages" not in (tmp_path / "a.onnx").read_bytes()


def test_mask_stack_and_memory_are_explicit(cockpit, tmp_path):
    session = opened(pixelpg.export(cockpit, tmp_path / "a.onnx"))
    env, agent, ended = Cockpit(), pixelpg.load(cockpit), False
    observation, info = env.reset(seed=0)
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    while not ended:
        feed = {f"observation.{key}": np.array([value]) for key, value in observation.items()}
        results = run_model(session, feed | {"mask": info["action_mask"][None], "state": state})
        action, state = agent.act(observation, info["action_mask"], True), results["next_state"]
        assert results["action.lever"][0] == action["lever"]
        assert results["action.throttle"][0] == pytest.approx(action["throttle"], abs=1e-4)
        observation, _, ended, _, info = env.step(action)


def test_teams_share_one_file_that_is_refused_if_it_differs(teams, tmp_path, monkeypatch):
    convert, models = write._convert, []

    def convert_then_drift(graph):
        models.append(convert(graph))
        graph.teams[1].policy.action_head.bias.data += 1
        return models[0]

    monkeypatch.setattr(write, "_convert", convert_then_drift)
    with pytest.raises(pixelpg.RunError, match="isn't the agent"):
        write.export(teams, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())

    monkeypatch.setattr(write, "_convert", lambda graph: models[0])
    session = opened(pixelpg.export(teams, tmp_path / "a.onnx"))
    seen, _ = Signal().reset(seed=0)
    results = run_model(session, {f"{a[:-2]}.observation": seen[a][None] for a in seen})
    for agent, action in pixelpg.load(teams).act(seen, greedy=True).items():
        assert results[f"{agent[:-2]}.action"][0] == pytest.approx(action, abs=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_training_the_agent_and_the_file_see_the_same_pong(pong, pong_file, threads, monkeypatch):
    """The agent plays the documented loop. The file may round a grey level differently."""
    monkeypatch.setattr(atari, "MAX_NOOPS", 0)
    saved, session = load_policy(pong), opened(pong_file)
    envs = EnvBatch(atari.AtariBackend(saved.env, saved.specs, 2, threads), autoreset=True)
    game = gym.make("PongNoFrameskip-v4")
    env = AtariPreprocessing(game, noop_max=0, screen_size=(160, 210), grayscale_obs=False)
    rows, (screen, _) = envs.reset([0, 1]), env.reset(seed=0)
    preprocessor, state = Preprocessor(saved.specs), np.zeros((1, 84 * 84 * 3), np.float32)
    for actions in np.random.default_rng(0).integers(6, size=(100, 2, 1)):
        acted_on = inputs_after(preprocessor, screen)[0][0][0]
        assert np.array_equal(rows.teams[SOLO].obs[0][0], acted_on)
        state = run_model(session, {"observation": screen[None], "state": state})["next_state"]
        assert np.abs(state.reshape(84, 84, 3) - acted_on[..., 1:]).max() <= 1
        rows, screen = envs.step({SOLO: actions.astype(np.float32)}), env.step(actions[0, 0])[0]
    envs.close()


def test_the_file_plays_pong_with_neither_torch_nor_pixelpg(pong, pong_file):
    command = [sys.executable, score_onnx.__file__, pong_file, "ale_py:PongNoFrameskip-v4"]
    out = subprocess.run([*command, "--episodes", "1"], capture_output=True, text=True).stdout
    assert "imported: neither" in out and -21 <= float(out.split()[1].rstrip(",")) <= -15


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"grey": True, "crop": (3, 40, 5, 33)},
        {"size": (84, 84)},
        {"size": (42, 42)},
        {"size": (25, 25), "source_shape": (50, 50, 4), "grey": True},
        {"source_shape": (2, 3, 50, 37), "height_axis": 2},
        {"source_shape": (50, 37), "source_dtype": "uint16", "high": 4000},
        {"source_dtype": "float32", "low": -1, "high": 1, "grey": True},
        {"high": 10},
    ],
    ids=str,
)
def test_exported_preprocessing_is_within_one_level_of_the_agents(changes):
    usual = {"path": (), "source_shape": (50, 37, 3), "source_dtype": "uint8", "height_axis": 0}
    usual |= {"low": 0, "high": 255, "crop": (), "size": (16, 16), "grey": False, "stack": 1}
    spec = Picture(**usual | changes)
    source = np.random.default_rng(0).uniform(spec.low, spec.high, spec.source_shape)
    source = source.astype(spec.source_dtype)
    exported = PicturePreparer(spec)(torch.from_numpy(source)[None])[0].numpy()
    assert np.abs(exported - frames.prepare(spec, source)).max() <= 1


def test_a_policy_that_stacks_frames_starts_from_a_state_of_zeros(train, cli, tmp_path):
    run = train(Corners, 1024, {"frames.stack": 2})
    session, agent = opened(pixelpg.export(run, tmp_path / "a.onnx")), pixelpg.load(run)
    feed = {"observation": np.stack([corner(lit) for lit in range(4)])}
    zeros = np.zeros((4, session.get_inputs()[-1].shape[1]), np.float32)
    alone = session.run(None, feed | {"state": zeros})
    for lit in range(4):
        agent.reset()
        expected = agent.predict(corner(lit))
        Image.fromarray(corner(lit)).save(tmp_path / "frame.png")
        (predicted,) = pixelpg.predict(run, [tmp_path / "frame.png"])
        assert alone[0][lit] == predicted["action"] == expected.action == lit
        assert predicted["probabilities"] == pytest.approx(expected.probabilities)
        assert alone[2][lit] == pytest.approx(expected.probabilities, abs=0.01)
        net = cv2.dnn.readNetFromONNX(str(tmp_path / "a.onnx"))
        net.setInput(corner(lit)[None], "observation")
        net.setInput(zeros[:1], "state")
        assert net.forward("probabilities")[0] == pytest.approx(alone[2][lit], abs=0.01)


def test_stacked_vectors_pass_through_the_state(train, tmp_path):
    run = train("CartPole-v1", 128, {"frames.stack": 3})
    session, agent = opened(pixelpg.export(run, tmp_path / "a.onnx")), pixelpg.load(run)
    feed = {"state": np.zeros((1, 8), np.float32)}
    seen = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    for observation in seen:
        action, feed["state"], _ = session.run(None, feed | {"observation": observation[None]})
        assert action[0] == agent.act(observation, greedy=True)
    assert np.array_equal(feed["state"][0], seen[-2:].ravel())
