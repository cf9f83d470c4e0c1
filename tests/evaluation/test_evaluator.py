from contextlib import closing

import numpy as np
import pytest

import pixelpg
from pixelpg.envs.backends.choose import open_backend
from pixelpg.evaluation.episodes import Evaluator
from pixelpg.storage.policies import load_policy
from tests.toy_games import SMALL, Dice


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("dice") / "run"
    pixelpg.train(Dice, steps=128, config=SMALL | {"model.core": "lstm"}, out=out, progress=False)
    return out


def scores(run, count, side_by_side, seed=0):
    saved = load_policy(run)
    with closing(open_backend("serial", saved.env, saved.specs, side_by_side)) as backend:
        played = Evaluator(saved, saved.env).episodes(saved, backend, count, seed, greedy=False)
    return [each.score for each in played]


def test_an_episode_scores_the_same_however_many_run_beside_it(run):
    alone = scores(run, 12, side_by_side=1)
    assert len(set(alone)) > 4
    assert scores(run, 12, side_by_side=5) == alone
    assert scores(run, 20, side_by_side=16)[:12] == alone
    assert scores(run, 12, side_by_side=12, seed=1) != alone


def test_short_episodes_are_not_favoured(run):
    # If copies restarted as they ended, the first 100 episodes to end would nearly all be short.
    long = np.array(scores(run, 100, side_by_side=100)) > 2
    assert long.mean() == pytest.approx(0.5, abs=0.15)


def test_evaluation_plays_no_seed_that_training_did(tmp_path):
    seeds = []

    class Noted(Dice):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    pixelpg.train(Noted, steps=1024, config=SMALL, out=tmp_path / "run", progress=False)
    trained = set(seeds)
    seeds.clear()
    pixelpg.evaluate(tmp_path / "run", env=Noted, episodes=40)
    assert len(trained) > 40 and len(set(seeds[-40:]) - trained) == 40
