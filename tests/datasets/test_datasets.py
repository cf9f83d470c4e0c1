import json

import numpy as np
import pytest

import pixelpg
from pixelpg.evaluation.episodes import collect
from tests.toy_games import Cockpit, Corners, corner


def write_logs(folder, count, **changes):
    """As a user would, with numpy alone. The logger names the lit quarter 40% of the time."""
    rng = np.random.default_rng(0)
    for index in range(count):
        lit = rng.integers(4, size=2)
        actions = (lit + rng.choice(4, size=2, p=[0.4, 0.2, 0.2, 0.2])) % 4
        arrays = {
            "observations": np.stack([corner(each) for each in lit]),
            "actions": actions,
            "rewards": 0.5 * (actions == lit),
            "probabilities": np.where(actions == lit, 0.4, 0.2),
        } | changes
        np.savez(folder / f"{index}.npz", **{k: v for k, v in arrays.items() if v is not None})
    return folder


def rewrite(folder, change):
    for path in folder.glob("*.npz"):
        with np.load(path) as episode:
            arrays = dict(episode) | change(episode)
        np.savez(path, **{k: v for k, v in arrays.items() if v is not None})


def test_a_users_logs_of_a_weak_player_give_the_score(cli, corners, tmp_path):
    code, out, err = cli("eval", corners, "--dataset", write_logs(tmp_path, 250), "--json")
    report, truth = json.loads(out), pixelpg.evaluate(corners, env=Corners, episodes=400).mean
    assert (code, err) == (0, "") and report["logged_mean"] < 0.5 < 0.9 < truth
    assert report["estimates"]["weighted_pdis"]["value"] == pytest.approx(truth, abs=0.05)
    low, high = report["estimates"]["pdis"]["ci95"]
    assert low < truth < high and 25 < report["effective_sample_size"] < 60


def test_too_few_logs_bring_a_warning(cli, corners, tmp_path):
    code, out, err = cli("eval", corners, "--dataset", write_logs(tmp_path, 20))
    assert code == 0 and "weighted estimate" in out and "can't support an estimate" in err


def test_a_logger_that_never_explores_brings_a_warning(corners, tmp_path):
    changes = {"actions": np.array([0, 0]), "probabilities": np.eye(4)[[0, 0]]}
    report = pixelpg.evaluate(corners, dataset=write_logs(tmp_path, 20, **changes), greedy=True)
    assert "could never take" in report.warnings[0]


def test_logs_without_probabilities_give_no_importance_sampling(cli, corners, tmp_path):
    write_logs(tmp_path, 30, probabilities=None)
    code, out, err = cli("eval", corners, "--dataset", tmp_path, "--json")
    report = json.loads(out)
    assert code == 0 and [*report["estimates"]] == ["fqe"] and "no `probabilities`" in err
    # The greedy policy is always right, so it agrees with the logger whenever that was paid.
    assert report["action_agreement"] == pytest.approx(report["logged_mean"])
    assert report["log_likelihood"] < np.log(0.25)


def test_collected_episodes_are_lossless(cli, corners, tmp_path):
    untrained = min((corners / "checkpoints").iterdir())
    assert cli("collect", untrained, "--trust", "--out", tmp_path / "d", "--episodes", 10)[0] == 0
    for path in sorted((tmp_path / "d").glob("*.npz")):
        with np.load(path, allow_pickle=False) as episode:
            for frame, action, reward in zip(
                episode["observations"], episode["actions"], episode["rewards"], strict=True
            ):
                (lit,) = [index for index in range(4) if np.array_equal(frame, corner(index))]
                assert reward == 0.5 * (action == lit)
            assert episode["probabilities"] == pytest.approx(np.full((2, 4), 0.25), abs=0.05)
    code, _, err = cli("collect", untrained, "--trust", "--out", tmp_path / "d")
    assert code == 2 and "never overwritten" in err


def test_a_policys_own_logs_all_weigh_one(cli, cockpit, tmp_path):
    """With memory, a stack, masks, nested spaces and clipped continuous actions."""
    assert cli("collect", cockpit, "--trust", "--out", tmp_path, "--episodes", 25)[0] == 0
    report = pixelpg.evaluate(cockpit, dataset=tmp_path)
    assert report.effective_sample_size == pytest.approx(25) and not report.warnings
    assert report.estimates["pdis"]["value"] == pytest.approx(report.logged_mean, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "no array `rewards`"),
        ({"rewards": np.array([0, np.nan])}, "finite"),
        ({"actions": np.array([0, 4])}, "action space"),
        ({"actions": np.array([0])}, "each of 1 actions"),
        ({"actions": np.array([0, {}])}, "only arrays of numbers"),
        ({"observations": np.zeros((2, 8, 8, 3), np.uint8)}, "(8, 8, 3)"),
        ({"probabilities": np.log([0.5, 0.5])}, "not logarithms"),
        ({"probabilities": np.ones((2, 4))}, "add up to 1"),
    ],
)
def test_a_bad_episode_is_refused_by_name(cli, corners, tmp_path, changes, message):
    code, _, err = cli("eval", corners, "--dataset", write_logs(tmp_path, 1, **changes))
    assert code == 2 and "0.npz" in err and message in err


def test_missing_newer_and_cut_off_datasets_are_refused(corners, tmp_path):
    def refused(message):
        with pytest.raises(pixelpg.InputError, match=message):
            pixelpg.evaluate(corners, dataset=tmp_path)

    refused("no dataset")
    path = write_logs(tmp_path, 1) / "0.npz"
    path.write_bytes(path.read_bytes()[:1000])
    refused("0.npz is cut off")
    (tmp_path / "dataset.json").write_text('{"version": 2}')
    refused("Upgrade")


def test_logs_as_people_save_them_give_the_result_of_clean_ones(corners, tmp_path):
    clean, messy = tmp_path / "clean", tmp_path / "messy"
    for folder in (clean, messy / "monday", messy / "tuesday"):
        folder.mkdir(parents=True)
    for index, path in enumerate(sorted(write_logs(clean, 6).iterdir())):
        with np.load(path) as episode:
            arrays = {k: v[:, None] if v.ndim == 1 else v for k, v in episode.items()}
        with (messy / ("monday" if index < 3 else "tuesday") / f"{index}.NPZ").open("wb") as file:
            np.savez(file, **arrays)
    np.savez(messy / "monday/empty.npz", observations=[], actions=[], rewards=[])
    expected, found = (pixelpg.evaluate(corners, dataset=each) for each in (clean, messy))
    assert "empty.npz" in found.warnings.pop() and found == expected


def test_densities_in_a_column_are_read(cockpit, tmp_path):
    collect(cockpit, tmp_path, env=Cockpit, episodes=3)
    rewrite(tmp_path, lambda arrays: {"probabilities": arrays["probabilities"][:, None]})
    assert pixelpg.evaluate(cockpit, dataset=tmp_path).mean_weight == pytest.approx(1, abs=1e-3)


def test_a_masked_policy_finds_the_masks_or_says_that_there_are_none(cockpit, tmp_path):
    collect(cockpit, tmp_path, env=Cockpit, episodes=3)
    expected = pixelpg.evaluate(cockpit, dataset=tmp_path)
    rewrite(tmp_path, lambda arrays: {"observations.action_mask": arrays["masks"], "masks": None})
    assert pixelpg.evaluate(cockpit, dataset=tmp_path) == expected
    rewrite(tmp_path, lambda _: {"observations.action_mask": None})
    assert "no `masks`" in pixelpg.evaluate(cockpit, dataset=tmp_path).warnings[-1]


def test_pictures_on_another_scale_are_refused(corners, cockpit, tmp_path):
    collect(cockpit, tmp_path / "bytes", env=Cockpit, episodes=1)
    key = "observations.camera"
    rewrite(tmp_path / "bytes", lambda arrays: {key: (arrays[key] * 255).astype(np.uint8)})
    with pytest.raises(pixelpg.InputError, match=r"uint8.*0 to 1"):
        pixelpg.evaluate(cockpit, dataset=tmp_path / "bytes")
    (floats := tmp_path / "floats").mkdir()
    write_logs(floats, 1, observations=np.float32([corner(0), corner(1)]) / 255)
    with pytest.raises(pixelpg.InputError, match=r"fractions.*uint8"):
        pixelpg.evaluate(corners, dataset=floats)


def test_of_two_writers_that_both_found_the_folder_empty_one_is_refused(corners, tmp_path):
    started = []

    def slow_to_start():
        if not started:
            started.append(collect(corners, tmp_path, env=Corners, episodes=3, seed=0))
        return Corners()

    with pytest.raises(pixelpg.InputError, match="never overwritten"):
        collect(corners, tmp_path, env=slow_to_start, episodes=5, seed=1)
    report = pixelpg.evaluate(corners, dataset=tmp_path)
    assert report.episodes == 3 and json.loads((tmp_path / "dataset.json").read_text())["seed"] == 0


@pytest.mark.parametrize(
    ("header", "sides"),
    [
        ({"frame_skip": 1}, "frame_skip=1.*frame_skip=4"),
        ({"env": "ALE/Qbert-v5", "atari_game": "qbert"}, "Qbert.*Pong"),
        ({"actions": {"kind": "discrete", "low": [0], "high": [3]}}, "0 to 3.*0 to 5"),
    ],
)
def test_logs_of_another_game_are_refused_with_both_sides(pong, tmp_path, header, sides):
    collect(pong, tmp_path, episodes=1, max_steps=2)
    path = tmp_path / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | header))
    with pytest.raises(pixelpg.InputError, match=sides):
        pixelpg.evaluate(pong, dataset=tmp_path)
