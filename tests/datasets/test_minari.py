import json
import sys

import gymnasium as gym
import numpy as np
import pytest

import pixelpg
from pixelpg.evaluation.episodes import collect
from tests.toy_games import Cockpit, Corners, corner

minari = pytest.importorskip("minari")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def written_by_minari(root, episodes):
    """An expert's games of Corners. Without JAX, which `DataCollector` alone needs."""
    env, buffers = Corners(), []
    for seed in range(episodes):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(2):
            actions.append(env.lit)
            observations.append(env.step(env.lit)[0])
        fields = {"rewards": [0.5, 0.5], "terminations": [False, True], "truncations": [False] * 2}
        buffer = minari.data_collector.EpisodeBuffer
        buffers.append(buffer(observations=observations, actions=actions, **fields))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with pytest.warns(UserWarning):  # that it has no author, and the like
        minari.create_dataset_from_buffers("toys/corners-v0", buffers, **spaces)
    return root / "toys/corners-v0"


def test_a_dataset_of_minaris_own_is_scored(corners, root):
    folder = written_by_minari(root, 10)
    report = pixelpg.evaluate(corners, dataset=folder)
    assert (report.episodes, report.logged_mean, report.action_agreement) == (10, 1, 1)
    assert pixelpg.evaluate(corners, dataset=folder / "data") == report


def test_minari_loads_ours_and_no_picture_has_changed(slingshot, root):
    collect(slingshot, root / "ours-v0", episodes=2, format="minari")
    collect(slingshot, root / "plain", episodes=2)
    dataset = minari.load_dataset("ours-v0")
    assert dataset.action_space == gym.spaces.Discrete(90)
    for episode, path in zip(dataset, sorted((root / "plain").glob("*.npz")), strict=True):
        with np.load(path) as plain:
            assert np.array_equal(episode.observations[:-1], plain["observations"])
            assert np.array_equal(episode.actions, plain["actions"])
            assert np.array_equal(episode.rewards, plain["rewards"])
        assert episode.terminations[-1] and episode.terminations.sum() == 1


def test_both_formats_give_one_report(cockpit, root):
    """With nested spaces, masks, probabilities and a time limit."""
    for name in ("npz", "minari"):
        collect(cockpit, root / name, env=Cockpit, episodes=4, max_steps=4, format=name)
    report = pixelpg.evaluate(cockpit, dataset=root / "minari")
    assert report == pixelpg.evaluate(cockpit, dataset=root / "npz") and report.truncated == 4


def test_text_is_left_out(train, root):
    def told():
        space = gym.spaces.Dict(image=Corners.observation_space, mission=gym.spaces.Text(9))
        tell = lambda image: {"image": image, "mission": "look"}  # noqa: E731
        return gym.wrappers.TransformObservation(Corners(), tell, space)

    collect(train(told, 16), root / "told-v0", env=told, episodes=1, format="minari")
    (seen,) = minari.load_dataset("told-v0")[0].observations.values()
    assert all(any(np.array_equal(x, corner(lit)) for lit in range(4)) for x in seen)


def test_what_cannot_be_read_is_refused(corners, cockpit, root, monkeypatch):
    folder = written_by_minari(root, 1)

    def refused(run, message):
        with pytest.raises(pixelpg.InputError, match=message):
            pixelpg.evaluate(run, dataset=folder)

    refused(cockpit, r"0 to 3.*lever")
    (folder / "data/main_data.hdf5").write_bytes(b"cut")
    refused(corners, "Minari can't read")
    (folder / "data/metadata.json").write_text(json.dumps({"env_spec": "code to import"}))
    refused(corners, "If you trust it")
    monkeypatch.setitem(sys.modules, "minari", None)
    refused(corners, "'minari' extra")


def test_a_relative_folder_can_be_written(corners, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixelpg.collect(corners, "logs", episodes=2, format="minari", trust=True)
    assert pixelpg.evaluate(corners, dataset="logs").episodes == 2
