"""Logs as people have them: flat, otherwise named, copied, or not quite like the game."""

import errno
import io
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import pixelpg
from pixelpg.datasets.logs import find_copies
from tests.toy_games import SMALL, Dice, corner

ENDS = np.arange(24) % 2 == 1


def flat(**changes):
    """Twelve of an expert's games of Corners, end to end."""
    lit = np.random.default_rng(0).integers(4, size=24)
    arrays = {"obs": np.stack([*map(corner, lit)]), "actions": lit, "rewards": np.full(24, 0.5)}
    return {name: x for name, x in (arrays | changes).items() if x is not None}


@pytest.mark.parametrize(
    ("flags", "episodes", "cut"),
    [
        ({"terminals": ENDS, "timeouts": ENDS * 0}, 12, 0),
        ({"terminals": ENDS * 0.0, "timeouts": ENDS}, 12, 12),
        ({"dones": ENDS[:, None]}, 12, 0),
        ({"episode_starts": ~ENDS}, 12, 0),
        ({"dones": ENDS & (np.arange(24) < 23)}, 11, 0),
    ],
)
def test_one_file_of_flat_arrays_is_cut_into_its_episodes(corners, tmp_path, flags, episodes, cut):
    np.savez(tmp_path / "all.npz", **flat(**flags))
    report = pixelpg.evaluate(corners, dataset=tmp_path / "all.npz")
    assert (report.episodes, report.truncated, report.logged_mean) == (episodes, cut, 1)
    assert report.action_agreement == 1


def test_the_users_own_json_files_are_left_alone(corners, tmp_path):
    (tmp_path / "monday").mkdir()
    np.savez(tmp_path / "monday/all.npz", **flat(dones=ENDS))
    for name in ("metadata.json", "monday/dataset.json"):
        (tmp_path / name).write_text('{"player": "one", "version": 7}')
    assert pixelpg.evaluate(corners, dataset=tmp_path).episodes == 12


def test_collecting_gives_new_levels_that_evaluation_never_plays(train, tmp_path):
    seeds = []

    class Noted(Dice):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    run, played = train(Dice, 16), []
    for name, seed in (("a", None), ("b", None), ("c", 0)):
        pixelpg.collect(run, tmp_path / name, env=Noted, episodes=3, seed=seed)
        played += seeds[-3:]
    pixelpg.evaluate(run, env=Noted, episodes=3)
    assert len({*played, *seeds[-3:]}) == 12


def test_copies_count_once_and_chance_repeats_all_count(corners, tmp_path):
    for name in "ab":  # there are only 16 ways for its episodes to go
        pixelpg.collect(corners, tmp_path / name, episodes=18, seed=1)
    np.savez(tmp_path / "mine.npz", **flat(dones=ENDS))
    shutil.copy(tmp_path / "mine.npz", tmp_path / "mine again.npz")
    report = pixelpg.evaluate(corners, dataset=tmp_path)
    assert report.episodes == 30 and "copies" in report.warnings[-1]
    drawn = [(b"", bytes([x])) for x in np.random.default_rng(0).integers(6, size=500)]
    assert not find_copies(drawn).any() and find_copies(drawn + drawn[:70]).sum() == 70


def test_a_full_temporary_folder_is_not_blamed_on_the_logs(corners, tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, *_):
            raise OSError(errno.ENOSPC, "No space left on device")

        flush = write

    np.savez(tmp_path / "all.npz", **flat())
    monkeypatch.setattr("tempfile.TemporaryFile", Full)
    with pytest.raises(pixelpg.RunError, match="No space left"):
        pixelpg.evaluate(corners, dataset=tmp_path)


class Doors(gym.Env):
    """Turning the wheel towards the red door of two pays. In BGR, the other door is the red one."""

    observation_space, action_space = (
        spaces.Box(0, 255, (8, 8, 3), np.uint8),
        spaces.Box(-1, 1, (1,)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = 0
        return self.deal(), {}

    def step(self, action):
        self.turn, paid = self.turn + 1, float((action[0] > 0) == self.red)
        return self.deal(), paid, self.turn == 6, False, {}

    def deal(self):
        self.red, picture = self.np_random.integers(2), np.full((8, 8, 3), (0, 0, 200), np.uint8)
        picture[:, 4 * self.red : 4 * self.red + 4] = 200, 0, 0
        picture[0, 3:5] = 100 + 25 * self.turn
        return picture


def cloned(folder, change=lambda x: x[:-1], steps=0, rewards=True):
    env, episodes = Doors(), []
    for seed in range(12):
        pictures, actions = [env.reset(seed=seed)[0]], []
        for _ in range(6):
            actions.append([1.4 if env.red else -1.0000001])
            pictures.append(env.step(actions[-1])[0])
        episodes.append((change(np.array(pictures)), actions, np.arange(6) == 5))
    arrays = dict(
        zip(
            ("obs", "actions", "dones"),
            map(np.concatenate, zip(*episodes, strict=True)),
            strict=True,
        )
    )
    np.savez(folder / "logs.npz", **arrays | ({"rewards": np.ones(72)} if rewards else {}))
    options = {"config": SMALL | {"frames.size": 8, "frames.stack": 1}, "out": folder / "run"}
    return pixelpg.train(Doors, demos=folder / "logs.npz", steps=steps, progress=False, **options)


@pytest.fixture
def hasty(monkeypatch):
    """Random play is scored, and imitation stops early."""
    monkeypatch.setattr("pixelpg.envs.trial.MOST_STEPS", 120)
    monkeypatch.setattr("pixelpg.envs.trial.PATIENT_STEPS", 120)
    monkeypatch.setattr("pixelpg.training.imitation.LEAST_STEPS", 20)
    monkeypatch.setattr("pixelpg.training.imitation.MOST_PASSES", 1)


@pytest.mark.usefixtures("hasty")
def test_cloning_needs_no_rewards_and_clips_actions(tmp_path, caplog):
    assert pixelpg.evaluate(cloned(tmp_path, rewards=False), episodes=8).mean > 5.5
    assert "demonstrations" not in caplog.text


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x[:-1, ..., ::-1], "BGR"),
        (lambda x: x[1:], "one step late"),
        (lambda x: x[:-1, ::-1], "upside down"),
    ],
)
def test_pictures_unlike_the_games_are_caught_before_training(tmp_path, change, words):
    with pytest.raises(pixelpg.InputError, match=words):
        cloned(tmp_path, change, steps=1000)
    assert not (tmp_path / "run").exists()
