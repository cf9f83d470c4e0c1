import numpy as np
import pytest
import torch

import pixelpg
from pixelpg.agent import Agent
from pixelpg.interactive import watch
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder

SETTINGS = {"env.count": 1, "learn.rollout_steps": 4, "optim.lr": 1e-2, "keep_checkpoints": 100}


def train(out, average):
    config = SETTINGS | {"learn.average": average, "checkpoint_every": 1}
    pixelpg.train("CartPole-v1", "a2c", steps=240, config=config, out=out, progress=False)
    return RunFolder(out)


def head(path):
    return load_policy(path).policies["agent"].action_head.weight.detach().flatten()


def test_the_saved_policy_moves_more_smoothly_and_training_is_unchanged(tmp_path):
    plain, averaged = train(tmp_path / "plain", 0), train(tmp_path / "averaged", 1000)
    logs = [[line | {"seconds": 0} for line in run.read_metrics()] for run in (plain, averaged)]
    assert logs[0] == logs[1]

    raw, smooth = (torch.stack([*map(head, run.checkpoints())]) for run in (plain, averaged))
    assert torch.equal(raw[5], smooth[5])  # too early to lag
    assert smooth[-20:].diff(dim=0).norm() < 0.8 * raw[-20:].diff(dim=0).norm()
    assert (raw.min(0).values <= smooth[-1]).all() and (smooth[-1] <= raw.max(0).values).all()
    assert torch.equal(head(averaged.path), smooth[-1])


def test_resuming_a_finished_run_leaves_its_averaged_policy_as_it_was(tmp_path):
    config = SETTINGS | {"learn.average": 100, "dqn": {"warmup": 8, "batch": 8, "replay": 100}}
    run = pixelpg.train("CartPole-v1", "dqn", steps=40, config=config, out=tmp_path / "run")
    before = load_policy(run).policies["agent"].state_dict()
    pixelpg.resume(run)
    assert before["epsilon"] < 0.1
    torch.testing.assert_close(load_policy(run).policies["agent"].state_dict(), before)


def test_sharpening_changes_how_the_saved_policy_plays_and_never_what_is_learned(tmp_path):
    def odds_and_weights(sharpen):
        """After a run, a resume, and a second run that starts from the first."""
        config = SETTINGS | {"learn.average": 100, "learn.sharpen": sharpen}
        first, second = tmp_path / f"{sharpen}-first", tmp_path / f"{sharpen}-second"
        pixelpg.train("CartPole-v1", "a2c", steps=20, config=config, out=first)
        pixelpg.resume(first, steps=40)
        pixelpg.resume(first)
        pixelpg.train("CartPole-v1", "a2c", steps=20, config=config, out=second, start_from=first)
        seen = np.array([0, 1, 0.1, -1], np.float32)
        chances = [pixelpg.load(run).predict(seen).probabilities for run in (first, second)]
        return np.array([left / right for left, right in chances]), head(second)

    (plain, weights), (sharp, same) = odds_and_weights(1), odds_and_weights(3)
    assert torch.equal(weights, same)
    assert plain != pytest.approx(1, rel=1e-2) and sharp == pytest.approx(plain**3, rel=1e-4)


def test_a_hook_and_a_watcher_get_the_policy_that_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0)
    run, watchers, agents = tmp_path / "run", [], []

    def hook(update):
        watchers.append(watch.Newest(run, trust=False))
        agents.append(update.agent)

    config = SETTINGS | {"learn.average": 100, "learn.sharpen": 3}
    pixelpg.train("CartPole-v1", "a2c", steps=12, config=config, out=run, on_update=hook)
    assert watchers[0].saved.step == 0
    watchers[0].look()
    saved, hooked, watched = (
        agent.predict(np.array([0, 1, 0.1, -1], np.float32)).probabilities
        for agent in (pixelpg.load(run), agents[-1], Agent(watchers[0].saved))
    )
    assert np.array_equal(hooked, saved) and np.array_equal(watched, saved)
