"""`pixelpg check`."""

import json
import re

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import pixelpg
from pixelpg.planning.check import montage
from tests.envs import awkward_envs
from tests.envs.moving_games import Drift
from tests.envs.tasks import Cue

CASES = awkward_envs.__file__


def magenta():
    space = spaces.Dict(camera=spaces.Box(0, np.inf, (3, 20, 30)), mission=spaces.Text(4))
    picture = np.broadcast_to(np.float32([1, 0, 1])[:, None, None], (3, 20, 30))
    return Cue(space, lambda cue: {"camera": picture, "mission": "wait"})


def unseeded():
    entropy = np.random.default_rng(0)
    return Cue(spaces.Box(0, 1, (1,)), lambda cue: entropy.random(1))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_reports_inputs_mask_scores_and_speed(cli):
    code, out, err = cli("check", f"{CASES}:MaskFromLegalMoves", "--set", "frames.stack=2")
    assert (code, err) == (0, "")
    assert "uint8 picture (40, 40, 3)" in out and "seen as 84x84x6" in out
    assert "Discrete(4), with a legal-move mask" in out and "steps/s" in out
    length, score = re.search(r"mean length (\S+)\nrandom score (\S+),", out).groups()
    assert float(score) == pytest.approx(1 / 3, abs=0.1) and length == "2"


def test_it_draws_what_the_network_sees_and_says_what_it_assumed(cli):
    code, _, err = cli("check", f"{__file__}:magenta", "--out", "seen.png")
    assert code == 0
    assert "frames.range" in err and "['mission'] is skipped" in err and "never changed" in err
    picture = np.asarray(Image.open("seen.png").convert("RGB"))
    assert (picture == (255, 0, 255)).all(-1).mean() > 0.3


@pytest.mark.parametrize(
    ("env", "doubt"),
    [(f"{CASES}:NeverEnds", "no episode ended"), (f"{__file__}:unseeded", "won't repeat")],
)
def test_a_likely_mistake_is_a_warning(cli, env, doubt):
    code, _, err = cli("check", env)
    assert code == 0 and doubt in err


@pytest.mark.parametrize(("name", "words"), awkward_envs.REFUSED.items())
def test_it_finds_each_fault(cli, name, words):
    code, _, err = cli("check", f"{CASES}:{name}")
    last = err.splitlines()[-1].lower()
    assert code == 1 and last.startswith("error:") and any(word in last for word in words)


def test_a_picture_that_cannot_be_written_is_refused_first(cli):
    code, out, err = cli("check", "--out", "/dev/null/seen.png")
    assert (code, out) == (2, "") and "can't write" in err


def test_the_drawing_shows_every_channel():
    shades = np.uint8([10, 20, 30, 40, 50])
    assert set(montage(np.broadcast_to(shades, (4, 4, 5))).flat) >= set(shades)


def test_json_and_python_give_the_recipe_and_random_plays_score(cli):
    found = json.loads(cli("check", "tests.envs.moving_games:Drift", "--json")[1])
    assert found["recipe"] == "motion" and found["random_score"] == pytest.approx(4, abs=0.5)
    assert pixelpg.check(Drift).random_score == found["random_score"]
