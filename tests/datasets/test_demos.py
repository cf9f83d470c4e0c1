import shutil
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import pixelpg
from pixelpg.backend.runtime import Runtime
from pixelpg.datasets.demonstrations import episode_weights
from pixelpg.storage.policies import load_policy
from tests.toy_games import SMALL, Corners

QUICK = {"threads": 1, "env.count": 4, "optim.lr": 1e-2, "learn.rollout_steps": 8}


def log_games(folder, env, players, prefix=""):
    """A game for each player, which is a function of the environment."""
    folder.mkdir(exist_ok=True)
    for seed, player in enumerate(players):
        (observation, info), rows, ended = env.reset(seed=seed), [], False
        while not ended:
            action = player(env)
            row = {"observations": observation}
            row |= {"masks": info["action_mask"]} if info else {}
            parts = action if isinstance(action, dict) else {}
            row |= {f"actions.{key}": part for key, part in parts.items()} or {"actions": action}
            observation, reward, ended, _, info = env.step(action)
            rows.append(row | {"rewards": reward})
        np.savez(folder / f"{prefix}{seed}.npz", **{k: [row[k] for row in rows] for k in rows[0]})
    return folder


def expert(env):
    return env.best()


class Lamps(Corners):
    """Corners, seen as four numbers."""

    observation_space = spaces.Box(0, 1, (4,))

    def best(self):
        return self.lit

    def _deal(self):
        super()._deal()
        return np.eye(4, dtype=np.float32)[self.lit]


class Recall(gym.Env):
    """Shows a number at the start. The last of three steps pays for setting a lever to it, and for
    the first legal switch."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(lever=spaces.Box(10, 30, (1,)), switch=spaces.Discrete(3, start=5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left, self._number = 3, self.np_random.uniform(-0.8, 0.8)
        return np.float32([self._number]), self._mask()

    def step(self, action):
        best, self._left = self.best(), self._left - 1
        miss = abs(action["lever"] - best["lever"])[0] / 10 + (action["switch"] != best["switch"])
        return (
            np.zeros(1, np.float32),
            (1 - miss) * (not self._left),
            not self._left,
            False,
            self._mask(),
        )

    def best(self):
        return {"lever": np.float32([20 + 10 * self._number]), "switch": 5 + self._legal.argmax()}

    def _mask(self):
        self._legal = self.np_random.permutation(3) < 2
        return {"action_mask": self._legal}


@pytest.fixture
def demos(tmp_path):
    return log_games(tmp_path / "demos", Lamps(), [expert] * 20)


@pytest.fixture
def imitated(tmp_path):
    def call(env, demos, steps=0, config=None, out="run", **options):
        config = QUICK | (config or {})
        options |= {"config": config, "out": tmp_path / out, "progress": False}
        return pixelpg.train(env, demos=demos, steps=steps, **options)

    return call


def score(run, env=Lamps):
    return pixelpg.evaluate(run, env=env, episodes=32).mean


def test_imitation_alone_gives_an_ordinary_run(cli, tmp_path):
    demos = log_games(tmp_path / "demos", Corners(), [lambda env: env.lit] * 20)
    sets = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
    env, run = "tests.toy_games:Corners", tmp_path / "run"
    code, out, err = cli("train", env, "--demos", demos, "--steps", 0, "--out", run, *sets)
    assert code == 0 and "Imitating 20 episodes" in err and "--steps 50000" in out
    assert "The clone scores 1" in out and "falls short" not in out
    assert "likely cause" not in out + err
    assert score(run, Corners) > 0.95
    assert pixelpg.resume(run, env=env, steps=256, progress=False).score > 0.9


@pytest.mark.parametrize("algo", ["ppo", "reinforce", "dqn"])
def test_each_learner_starts_as_good_as_the_demonstrations(imitated, demos, algo):
    run = imitated(Lamps, demos, 64, {"dqn.warmup": 16} if algo == "dqn" else {}, algo=algo)
    assert run.score > 0.85 and score(run) > 0.85


def test_a_clone_is_saved_as_sharp_as_a_policy_that_has_played(demos, tmp_path):
    def doubt(sharpen):
        config = QUICK | {"learn.average": 100, "learn.sharpen": sharpen}
        run = pixelpg.train(Lamps, demos=demos, steps=0, config=config, out=tmp_path / f"{sharpen}")
        return pixelpg.load(run).predict(np.eye(4, dtype=np.float32)[0]).probabilities[1:].sum()

    assert doubt(2) < doubt(1) / 2


def test_a_perfect_clone_is_not_blamed_for_the_luck_of_the_best_logs(imitated, tmp_path):
    class Lottery(Lamps):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward * 10 * (self.np_random.random() < 0.3), *rest

    run = imitated(Lottery, log_games(tmp_path / "lucky", Lottery(), [expert] * 40))
    assert score(run) > 0.95 and "falls short" not in run.diagnosis


def test_only_a_useful_clone_is_protected_by_small_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("pixelpg.training.imitation.LEAST_STEPS", 60)

    class Blindfold(Corners):
        def _deal(self):
            return super()._deal() * 0

    def rate(game, name):
        logs = log_games(tmp_path / f"{name}-logs", game(), [lambda env: env.lit] * 20)
        config = {"recipe": "motion", "frames.size": 12, "model.width": 16}
        run = pixelpg.train(game, demos=logs, steps=0, config=config, out=tmp_path / name)
        return tomllib.loads((run.path / "config.toml").read_text())["optim"]["lr"][0]

    assert rate(Blindfold, "blind") > 10 * rate(Corners, "seeing")


def test_the_critic_is_warm(imitated, demos):
    prediction = pixelpg.load(imitated(Lamps, demos)).predict(np.eye(4)[0])
    assert prediction.value == pytest.approx(0.75, abs=0.15)  # one or two halves are to come


def test_memory_masks_and_a_nested_continuous_action_are_imitated(imitated, tmp_path):
    demos = log_games(tmp_path / "demos", Recall(), [expert] * 40)
    config = {"model.core": "lstm", "model.core_width": 16, "model.separate_critic": False}
    assert score(imitated(Recall, demos, config=config), Recall) > 0.85  # 0.6 without memory


def test_bad_episodes_that_outnumber_the_good_do_no_harm(imitated, demos):
    log_games(demos, Lamps(), [lambda env: (env.lit + 1) % 4] * 60, prefix="bad")
    assert score(imitated(Lamps, demos)) > 0.95


def test_luck_among_good_episodes_counts_for_little():
    assert episode_weights(np.array([0.96, 0.97, 0.99])).min() == 1
    assert episode_weights(np.array([-21.0] * 30 + [18.0])).round(2).tolist() == [0] * 30 + [1]
    assert episode_weights(np.zeros(3)).tolist() == [1, 1, 1]


def test_the_imitation_term_holds_the_policy_until_it_fades(imitated, tmp_path):
    demos = log_games(tmp_path / "demos", Lamps(), [lambda _: 0] * 4)
    for path in demos.iterdir():  # so that they all count, though most are wrong
        with np.load(path) as episode:
            np.savez(path, **dict(episode) | {"rewards": np.ones(2)})
    config = {"learn.entropy": 0.3, "learn.gamma": 0.0, "ppo.epochs": 4}
    held = imitated(Lamps, demos, 1500, config | {"demos.weight": 20}, out="held")
    faded = imitated(Lamps, demos, 1500, config | {"demos.weight": [20, 0, 0.1]}, out="faded")
    assert score(held) < 0.5 < 0.75 < score(faded)


def test_a_resume_is_exact_and_needs_the_logs_only_until_they_fade(imitated, demos):
    run = imitated(Lamps, demos, 128, {"keep_checkpoints": 9}, checkpoint_every=32).path
    whole = load_policy(run).policies["agent"].state_dict()
    for path in sorted((run / "checkpoints").iterdir())[2:]:
        path.unlink()
    moved = shutil.move(demos, demos.with_name("moved"))
    with pytest.raises(pixelpg.InputError, match=r"demos\.weight"):
        pixelpg.resume(run, env=Lamps)
    shutil.move(moved, demos)
    pixelpg.resume(run, env=Lamps, progress=False)
    again = load_policy(run).policies["agent"].state_dict()
    assert all(whole[name].equal(again[name]) for name in whole)
    shutil.rmtree(demos)
    assert pixelpg.resume(run, env=Lamps, steps=160, progress=False).steps == 160


def test_a_run_takes_the_frame_skip_of_its_demonstrations(imitated, demos):
    (demos / "dataset.json").write_text('{"version": 1, "frame_skip": 2}')
    assert load_policy(imitated(Lamps, demos)).env.frame_skip == 2
    with pytest.raises(pixelpg.InputError, match=r"frame_skip=2.*frame_skip=1"):
        imitated(Lamps, demos, config={"env.frame_skip": 1}, out="other")


def test_what_cannot_be_imitated_is_refused_before_a_run_is_made(imitated, demos, tmp_path):
    with pytest.raises(pixelpg.InputError, match=r"\(4,\).*\(24, 32, 3\)"):
        imitated(Corners, demos)
    with pytest.raises(pixelpg.InputError, match="0 only imitates"):
        imitated(Lamps, None)
    np.savez(
        demos / "x.npz", observations=np.eye(4)[:1], actions=[0], rewards=[1], masks=[[0, 1] * 2]
    )
    with pytest.raises(pixelpg.InputError, match=r"x\.npz.*mask forbids"):
        imitated(Lamps, demos)
    assert not (tmp_path / "run").exists()


class RichLamps(Lamps):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 10, *rest


def test_an_offset_in_the_scores_hides_no_bad_episode(imitated, tmp_path):
    players = [expert] * 20 + [lambda env: (env.lit + 1) % 4] * 60
    run = imitated(RichLamps, log_games(tmp_path / "rich", RichLamps(), players))
    assert pixelpg.evaluate(run, episodes=40, greedy=True).mean > 20.95
    assert "above random play's" in pixelpg.resume(run, steps=256).diagnosis


def test_every_episode_under_a_folder_is_read_and_another_games_name_is_noted(imitated, tmp_path):
    for place in ("", "a", "a/b"):
        log_games(tmp_path / "all" / place, Lamps(), [expert] * (3 + len(place)))
    (tmp_path / "all/a/dataset.json").write_text('{"version": 1, "env": "old.py:Torches"}')
    report = pixelpg.evaluate(imitated(Lamps, tmp_path / "all"), dataset=tmp_path / "all")
    assert report.episodes == 13 and "logs are of old.py:Torches" in report.warnings[0]


def test_batches_reach_the_device_without_waiting_for_it(imitated, demos, monkeypatch):
    """`Runtime.upload` is the way that doesn't block."""
    moved, upload, to = [], Runtime.upload, torch.Tensor.to

    def noting(tensor, *arguments, **options):
        moved.append(sys._getframe(1).f_code.co_filename)
        return to(tensor, *arguments, **options)

    monkeypatch.setattr(Runtime, "upload", lambda *given: moved.append("upload") or upload(*given))
    monkeypatch.setattr(torch.Tensor, "to", noting)
    monkeypatch.setattr("pixelpg.training.imitation.LEAST_STEPS", 1)
    imitated(Lamps, demos, 32)
    assert moved.count("upload") > 7 * 20 and not [x for x in moved if "demonstrations" in x]
