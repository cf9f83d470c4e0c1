import errno
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import pixelpg
from pixelpg.evaluation.episodes import collect
from tests.toy_games import Corners, corner

minari = pytest.importorskip("minari")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def written_by_minari(root, episodes, **more):
    """An expert's games of Corners. Without JAX, which `DataCollector` alone needs."""
    env, buffers = Corners(), []
    for seed in range(episodes):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(2):
            actions.append(env.lit)
            observations.append(env.step(env.lit)[0])
        fields = {"rewards": [0.5, 0.5], "terminations": [False, True], "truncations": [False] * 2}
        buffer = minari.data_collector.EpisodeBuffer
        buffers.append(buffer(observations=observations, actions=actions, **fields, **more))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with pytest.warns(UserWarning):  # that it has no author, and the like
        minari.create_dataset_from_buffers("toys/corners-v0", buffers, **spaces)
    return root / "toys/corners-v0"


def test_a_dataset_of_minaris_own_is_scored(corners, root):
    folder = written_by_minari(root, 10)
    report = pixelpg.evaluate(corners, dataset=folder)
    assert (report.episodes, report.logged_mean, report.action_agreement) == (10, 1, 1)
    assert pixelpg.evaluate(corners, dataset=folder / "data") == report
    assert pixelpg.evaluate(corners, dataset="toys/corners-v0") == report


def test_minari_loads_ours_and_no_picture_has_changed(slingshot, root):
    collect(slingshot, root / "ours-v0", episodes=2, seed=1, format="minari")
    collect(slingshot, root / "plain", episodes=2, seed=1)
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
        collect(cockpit, root / f"{name}-v0", episodes=4, seed=1, max_steps=4, format=name)
    report = pixelpg.evaluate(cockpit, dataset="minari-v0")
    assert report == pixelpg.evaluate(cockpit, dataset=root / "npz-v0") and report.truncated == 4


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


def test_ours_is_listed_compressed_and_rebuilds_its_game(slingshot, root):
    collect(slingshot, root / "me/ours-v0", episodes=2, format="minari")
    with pytest.raises(pixelpg.InputError, match="names have a version"):
        collect(slingshot, root / "unnumbered", format="minari")
    assert list(minari.list_local_datasets()) == ["me/ours-v0"]
    dataset = minari.load_dataset("me/ours-v0")
    assert dataset.recover_environment().observation_space == dataset.observation_space
    size = sum(path.stat().st_size for path in root.glob("me/ours-v0/data/episode_*"))
    assert size < sum(episode.observations.nbytes for episode in dataset) / 2


@pytest.mark.parametrize("writes", [5, 6, 7])
def test_finished_episodes_survive_a_full_disk(cli, corners, root, monkeypatch, writes):
    left, write = [*range(writes)], Path.write_bytes

    def filling(path, data):
        if not left:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        left.pop()
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", filling)
    code, _, err = cli("collect", corners, "--out", root / "cut-v0", "--format", "minari")
    assert code == 1 and "No space left" in err
    assert [len(each) for each in minari.load_dataset("cut-v0")] == [2] * (writes // 2 - 1)


def test_a_steps_own_infos_are_in_the_row_after_it(corners, root):
    folder = written_by_minari(root, 3, infos={"probabilities": np.array([0.0, 1.0, 1.0])})
    assert pixelpg.evaluate(corners, dataset=folder, greedy=True).mean_weight == 1


def test_jpegs_get_a_notice_and_a_huge_array_is_refused_unread(corners, root, caplog):
    data = written_by_minari(root, 1) / "data"
    with pytest.importorskip("h5py").File(data / "main_data.hdf5", "a") as file:
        file.create_dataset("episode_0/infos/depth", (2**20, 2**20), "u1", chunks=(8, 8))
    space = minari.serialization.serialize_space(gym.spaces.Box(0, 255, (32, 32, 3), np.uint8))
    metadata = json.loads((data / "metadata.json").read_text()) | {"observation_space": space}
    (data / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(pixelpg.InputError, match="the limit is 1 GiB"):
        pixelpg.evaluate(corners, dataset=data)
    assert "as JPEG" in caplog.text
