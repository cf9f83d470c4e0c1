"""Each cause of not learning has a tiny game that shows it."""

import shlex
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import pixelpg
from pixelpg.storage.runs import Baseline
from pixelpg.training import diagnosis
from tests.envs.moving_games import Drift
from tests.envs.tasks import Cue, bands

TINY = {"model.width": 16, "learn.rollout_steps": 8, "ppo.minibatch": 64}
PICTURE = spaces.Box(0, 255, (12, 12), np.uint8)


def dark():
    return Cue(PICTURE, lambda cue: np.zeros((12, 12), np.uint8))


class Lottery(Cue):
    """The pay is noise, whatever is seen or done."""

    def __init__(self):
        super().__init__(PICTURE, bands, pay=lambda *_: self.np_random.normal())


class LateBloom(Drift):
    """Its pay climbs steadily, from below where random play was measured."""

    def __init__(self):
        super().__init__()
        self._age = 0

    def judge(self, action):
        self._age += 1
        return self._age / 100


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (partial(Drift, length=-1), {}, diagnosis.NO_EPISODE),
        (dark, {}, diagnosis.BLANK),
        (partial(Drift, pay=0), {}, diagnosis.NO_REWARD),
        (LateBloom, {}, diagnosis.CUT_SHORT),
        (Lottery, {"optim.name": "adam", "optim.lr": 0.3, "learn.entropy": 0}, diagnosis.COLLAPSE),
        (Lottery, {}, diagnosis.BLIND_CRITIC),
        (Drift, {"steps": 128}, diagnosis.TOO_SHORT),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_run_that_did_not_learn_names_the_cause(env, settings, cause, tmp_path):
    config = TINY | {"steps": 1536} | settings
    run = pixelpg.train(env, config=config, out=tmp_path / "run", progress=False)
    assert cause.text in run.diagnosis and f"Try: pixelpg.{cause.command}" in run.diagnosis


def test_a_healthy_run_names_none(tmp_path, capsys):
    config = TINY | {"optim.name": "adam", "optim.lr": 0.01, "ppo.epochs": 4}
    game = partial(Cue, PICTURE, bands)
    run = pixelpg.train(game, steps=1536, config=config, out=tmp_path / "run")
    assert run.random_score == pytest.approx(0.5, abs=0.15)
    assert run.diagnosis.endswith("had levelled off.") and run.diagnosis in capsys.readouterr().err


@pytest.mark.parametrize("game", ["dark", "Lottery"])
def test_the_command_that_it_prints_works(cli, game, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = "--set", "learn.rollout_steps=2", "--set", "model.width=8"
    _, out, _ = cli("train", f"{__file__}:{game}", "--steps", 320, "--out", "my run", *sets)
    (advice,) = (line for line in out.splitlines() if line.startswith("Try: pixelpg "))
    code, _, err = cli(*shlex.split(advice)[2:])
    assert code == 0 and "no effect" not in err


def test_a_run_that_learned_says_whether_it_was_still_rising():
    def verdict(returns):
        lines = [{"episode_return": value, "episodes": i} for i, value in enumerate(returns)]
        return diagnosis.diagnose(lines, returns[-8:], Baseline(0, 1, 50), blank=False).verdict

    assert "still rising" in verdict(list(range(40)))
    assert "still rising" in verdict([1, 1, 1, 2, 2, 4, 4, 8, 6, 9, 14, 12, 8, 14, 10, 14, 22])
    assert "levelled off" in verdict([min(value, 15) for value in range(40)])


def test_one_lucky_episode_is_too_few_to_tell():
    lines = [{"episode_return": 9.0, "episodes": 1}]
    assert "Too few" in diagnosis.diagnose(lines, [9.0], Baseline(0, 1, 50), blank=False).verdict


def test_all_of_the_late_episodes_count():
    lines = [{"episode_return": 0.9, "episodes": 512 * i} for i in range(30)]
    last = [1.0] * 15 + [0.0] * 5
    assert diagnosis.diagnose(lines, last, Baseline(0.52, 0.5, 100), blank=False).cause is None


def test_a_deviation_of_a_quarter_is_no_collapse():
    entropies = [1.42] * 4 + [1.42 + np.log(0.25)] * 4
    lines = [{"episode_return": 0.0, "episodes": i, "entropy": x} for i, x in enumerate(entropies)]
    found = diagnosis.diagnose(lines, [-1.0, 1.0] * 5, Baseline(0, 1, 50), False, dimensions=1)
    assert found.cause is diagnosis.TOO_SHORT
