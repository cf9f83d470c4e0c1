"""Fitted Q evaluation against the scores that policies really get, in long episodes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import pixelpg


class Ledge(gym.Env):
    """Gusts push a walker about. Each step on the ledge pays, until it falls or 150 have passed."""

    observation_space = spaces.Box(-2, 2, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = 0.0, 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += 0.12 * self.push(action) + self.np_random.normal(0, 0.1)
        self.steps += 1
        return np.float32([self.x]), 1.0, abs(self.x) > 1, self.steps == 150, {}

    def push(self, action):
        return action - 1


class SmoothLedge(Ledge):
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def push(self, action):
        return float(action[0])


def trained(game, folder):
    config = {"checkpoint_every": 512, "keep_checkpoints": 9, "ppo.epochs": 4}
    return pixelpg.train(game, steps=1536, config=config, out=folder, progress=False)


def log(game, folder, choose, episodes=150):
    """With no probabilities, as a user's own logger might."""
    env, rng = game(), np.random.default_rng(0)
    folder.mkdir()
    for index in range(episodes):
        seen, rows, over = env.reset(seed=index)[0], [], False
        while not over:
            action = choose(rng, env.x)
            after, reward, fell, cut, _ = env.step(action)
            rows.append((seen, action, reward))
            seen, over = after, fell or cut
        arrays = zip(("observations", "actions", "rewards"), zip(*rows, strict=True), strict=True)
        np.savez(folder / f"{index}.npz", **dict(arrays), truncated=cut)
    return folder


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    return trained(Ledge, tmp_path_factory.mktemp("walker") / "run")


def test_logs_of_random_play_score_and_rank_a_runs_checkpoints(walker, tmp_path, cli):
    logs = log(Ledge, tmp_path / "logs", lambda rng, _: rng.integers(3))
    truth = pixelpg.evaluate(walker, all_checkpoints=True, episodes=100)
    found = pixelpg.evaluate(walker, all_checkpoints=True, dataset=logs)
    true, estimated = ([each["mean"] for each in report.checkpoints] for report in (truth, found))
    assert max(true) > 2 * found.logged_mean
    assert estimated == pytest.approx(true, abs=0.25 * np.ptp(true))
    for each, score in zip(found.checkpoints, true, strict=True):
        assert each["ci95"][0] < score < each["ci95"][1]
    assert found.recommended == "fqe" and found.checkpoints[0]["mean"] == min(estimated)
    code, out, _ = cli("eval", walker.path, "--dataset", logs, "--all-checkpoints")
    assert code == 0 and "The best is" in out and "read this" in out


def test_continuous_actions_are_scored(tmp_path):
    run = trained(SmoothLedge, tmp_path / "run")
    logs = log(SmoothLedge, tmp_path / "logs", lambda rng, _: rng.uniform(-1, 1, 1))
    truth, found = pixelpg.evaluate(run, episodes=100).mean, pixelpg.evaluate(run, dataset=logs)
    gain = truth - found.logged_mean
    assert gain > 30 and found.estimates["fqe"]["value"] == pytest.approx(truth, abs=0.3 * gain)
    assert found.recommended == "fqe"
    scripted = log(SmoothLedge, tmp_path / "scripted", lambda _, x: np.float32([x / 2]), 40)
    assert "seldom or never logged" in pixelpg.evaluate(run, dataset=scripted).warnings[0]


def test_logs_that_lack_the_policys_actions_recommend_nothing(walker, tmp_path):
    report = pixelpg.evaluate(walker, dataset=log(Ledge, tmp_path / "logs", lambda *_: 1, 40))
    assert report.recommended is None and "seldom or never logged" in report.warnings[0]


def test_a_player_that_uses_every_action_but_never_varies_recommends_nothing(walker, tmp_path):
    logs = log(Ledge, tmp_path / "logs", lambda _, x: np.digitize(-x, [-0.05, 0.05]), 40)
    report = pixelpg.evaluate(walker, dataset=logs)
    assert report.recommended is None and "seldom or never logged" in report.warnings[0]


class Secret(gym.Env):
    """Naming a hidden coin pays. The observation is a hint that is right four times in five."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.toss(), {}

    def step(self, action):
        self.steps, reward = self.steps + 1, float(action == self.x)
        return self.toss(), reward, self.steps == 10, False, {}

    def toss(self):
        self.x = int(self.np_random.integers(2))
        return np.float32([self.x ^ (self.np_random.random() < 0.2)])


def test_logs_of_a_player_that_knew_more_give_a_clone_an_honest_interval_or_none(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("pixelpg.training.imitation.LEAST_STEPS", 40)
    monkeypatch.setattr("pixelpg.training.imitation.MOST_PASSES", 1)
    logs = log(Secret, tmp_path / "logs", lambda rng, x: x ^ (rng.random() < 0.05), 60)
    options = {"config": {"optim.lr": 0.01}, "out": tmp_path / "run", "progress": False}
    clone = pixelpg.train(Secret, demos=logs, steps=0, **options)
    report = pixelpg.evaluate(clone, dataset=logs)
    truth = pixelpg.evaluate(clone, episodes=100).mean
    assert truth < 7.5 < 9 < report.estimates["fqe"]["value"]
    assert report.recommended is None and "Collect episodes of this policy" in report.warnings[0]

    slips = iter(np.linspace(0, 1, 100).repeat(10))
    mixed = log(
        Secret, tmp_path / "mixed", lambda rng, x: x ^ (rng.random() < next(slips) / 2), 100
    )
    report = pixelpg.evaluate(clone, dataset=mixed)
    low, high = report.estimates[report.recommended]["ci95"]
    assert low < truth < high < low + 6 and report.estimates["fqe"]["value"] > truth + 0.5
