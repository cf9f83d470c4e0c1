"""Small pygame scripts, in the styles that people write, played as they are."""

import contextlib
import json
import shlex
import subprocess
import sys
import textwrap
import time
import tomllib
from pathlib import Path

import numpy as np
import psutil
import pytest

from pixelpg.config.layers import parse_assignments, validate
from pixelpg.envs.make import make_env
from pixelpg.errors import InputError, RunError

RAIN = Path(__file__).parents[2] / "tools" / "examples" / "rain.py"
HEAD = """\
import pygame, random, sys, time
pygame.init()
screen, clock = pygame.display.set_mode((40, 30)), pygame.time.Clock()
def show(x):
    screen.fill("black")
    screen.fill("red", (x % 40, 0, 1, 30))
    pygame.display.flip()
"""
WALK = """
score, lives = 0, 3
while True:
    pygame.event.pump()
    score += pygame.key.get_pressed()[pygame.K_RIGHT]
    {}
    show(score)
    clock.tick(60)
"""


@pytest.fixture(scope="module", autouse=True)
def brief_search():
    """These games answer their keys at once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pixelpg.games.unchanged.env.TRIED_STEPS", 5)
        patch.setattr("pixelpg.games.unchanged.env.WAITS_TO_BEGIN", (1, 1))
        patch.setattr("pixelpg.games.unchanged.env.LONG_OPENINGS", [])
        patch.setattr("pixelpg.games.unchanged.survey.STEPS", 40)
        yield


@pytest.fixture
def game(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(body, keys="right", score="score", over="", head=HEAD, film=False, **env):
            path = tmp_path / "game.py"
            path.write_text(head + textwrap.dedent(body))
            layer = {
                "env": {"id": path, **env},
                "game": {"keys": keys, "score": score, "over": over},
            }
            made = make_env(validate(layer).env, film)
            stack.callback(made.close)
            return made

        yield make


def episode(env, actions, seed=0):
    """The pictures and rewards, and whether it ended."""
    pictures, rewards, ended = [env.reset(seed=seed)[0]], [], False
    for action in actions:
        picture, reward, ended, _, _ = env.step(action)
        pictures.append(picture)
        rewards.append(reward)
        if ended:
            break
    return np.array(pictures), rewards, ended


def test_keys_are_held_and_their_events_come_once(game):
    env = game(
        """
        def main():
            downs = ups = held = 0
            while True:
                screen.fill("blue")  # never shown
                for event in pygame.event.get():
                    downs += event.type == pygame.KEYDOWN and event.key == pygame.K_SPACE
                    ups += event.type == pygame.KEYUP and event.key == pygame.K_SPACE
                held += pygame.key.get_pressed()[pygame.K_UP]
                screen.fill("black")
                pygame.display.update()
                screen.fill("red", (held % 40, 0, 1, 30))
                pygame.display.update([screen.get_rect()])
                clock.tick(30)
        if __name__ == "__main__":
            main()
        """,
        keys="up,up+space",
        score="held + 100 * downs + 10_000 * ups",
        frame_skip=3,
        film=True,
    )
    pictures, rewards, _ = episode(env, [0, 1, 2, 2, 0])
    assert rewards == [0, 3, 103, 3, 10_000]
    assert [picture[0, :, 0].argmax() for picture in pictures] == [0, 0, 3, 6, 9, 9]
    assert not pictures[..., 1:].any() and np.array_equal(env.render(), pictures[-1])
    assert (env.metadata["render_fps"], env.frame_skip) == (30, 2)


def test_time_is_virtual(game):
    env = game(
        """
        import datetime
        pygame.mixer.Sound("boom.wav").play().set_volume(1)
        pygame.mixer.music.load("song.ogg")
        time.sleep(3600)
        pygame.time.set_timer(pygame.USEREVENT, 500)
        pygame.time.set_timer(pygame.USEREVENT + 1, 100, loops=2)
        start, began, rings = pygame.time.get_ticks(), datetime.datetime.now(), 0
        while True:
            rings += len(pygame.event.get((pygame.USEREVENT, pygame.USEREVENT + 1)))
            show(pygame.key.get_pressed()[pygame.K_RIGHT])
            pygame.time.delay(50)
            until = time.time() + 0.0495
            while time.time() < until:
                pass
        """,
        score="rings",
        over="(datetime.datetime.now() - began).seconds >= 2",
    )
    _, rewards, ended = episode(env, [0] * 30)
    assert ended and 18 <= len(rewards) <= 20
    assert np.flatnonzero(rewards).tolist() == [0, 1, 4, 9, 14]


def test_an_extra_thread_keeps_real_time(game):
    head = HEAD + (
        "import threading\n"
        "def rest():\n    pygame.time.wait(3_600_000)\n"
        "threading.Thread(target=rest, daemon=True).start()\n"
    )
    env = game(WALK.format(""), head=head, over="pygame.time.get_ticks() > 60_000")
    assert episode(env, [1, 1])[1:] == ([1, 1], False)


def test_a_variable_may_hold_numpys_text(game):
    env = game(WALK.format(""), head=HEAD + "import numpy\ncolour = numpy.random.choice(['red'])\n")
    assert env.unwrapped.describe()[1]["colour"] == "red"


def test_a_seed_gives_one_episode_whatever_was_saved_or_left_behind(game, tmp_path):
    (tmp_path / "parts.py").write_text("plays = []\nclass Hero:\n    score = 0\n")
    (tmp_path / "best.txt").write_text("7")
    env = game(
        """
        import numpy, os, parts
        parts.plays.append(1)
        best = int(open("best.txt").read()) + len(parts.plays)
        with open("new.txt", "w") as file:
            file.write(str(best))
        os.replace("new.txt", "best.txt")
        assert open("best.txt").read() == "8"
        random.seed()
        draws = random.random, random.Random().random, numpy.random.default_rng().random
        hero = parts.Hero()
        while True:
            try:
                hero.score += pygame.key.get_pressed()[pygame.K_RIGHT]
                show(int(sum(40 * draw() for draw in draws)) + hash("text"))
            except:
                pass
        """,
        score="hero.score",
    )
    first, other, again = (episode(env, [1] * 8, seed)[0] for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert (tmp_path / "best.txt").read_text() == "7" and not (tmp_path / "new.txt").exists()


@pytest.mark.parametrize(
    ("ending", "over", "rewards"),
    [
        ("if score == 3: sys.exit()", "", [1, 1, 1]),
        ("if score == 3: pygame.quit()", "", [1, 1, 1]),
        ("if score == 3: score = 0", "", [1, 1, 0]),
        ("lives -= score > 0\n    if lives == 0: score, lives = 0, 3", "lives <= 0", [1, 1, 1]),
    ],
)
def test_an_exit_or_a_fresh_start_ends_the_episode(game, ending, over, rewards):
    env = game(WALK.format(ending), over=over)
    assert [episode(env, [1] * 5)[1:] for _ in range(2)] == [(rewards, True)] * 2


def test_a_penalty_is_no_fresh_start(game):
    env = game(WALK.format("score -= pygame.key.get_pressed()[pygame.K_LEFT]"), keys="right,left")
    assert episode(env, [1, 2, 2, 1])[1:] == ([1, -1, -1, 1], False)


def test_a_blinking_title_screen_is_passed(game):
    env = game(
        """
        score, frame, playing = 0, 0, False
        while True:
            frame += 1
            for event in pygame.event.get(pygame.KEYDOWN):
                playing |= event.key == pygame.K_RETURN
            score += playing and pygame.key.get_pressed()[pygame.K_RIGHT]
            show(frame + score)
        """
    )
    assert episode(env, [1, 1])[1] == [1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"score": "scor"}, "no variable 'scor'. Did you mean 'score'"),
        ({"over": "score > 9 and live < 1"}, "no variable 'live'. Did you mean 'lives'"),
        ({"score": "str(score)"}, "should be a number, but is '0'"),
        ({"score": "score +"}, "game.score is 'score \\+', and it raised SyntaxError"),
        ({"keys": "right,up"}, "'up', which .*game.py never reads. It reads right"),
        ({"keys": "rigth"}, "no key. Did you mean 'right'"),
        ({"keys": ""}, "give `keys` and `score`"),
        ({"head": "raise SystemExit('no assets')"}, "before it drew anything, with 'no assets'"),
        ({"head": "import time\nwhile 1: time.sleep(1)"}, "runs, but never draws"),
    ],
)
def test_bad_input_is_named(game, changes, message):
    with pytest.raises(InputError, match=message):
        game(WALK.format(""), **changes)


@pytest.mark.parametrize(
    ("line", "message"), [("1 / 0", "game.py raised ZeroDivisionError"), ("spin()", "hangs")]
)
def test_a_crash_or_a_hang_shows_the_scripts_own_line(game, line, message):
    head = HEAD + "def spin():\n    while True: pass\n"
    env = game(WALK.format(f"if score == 300: {line}"), head=head, timeout=2, frame_skip=100)
    with pytest.raises(RunError, match=message) as caught:
        episode(env, [1] * 4)
    trace = str(caught.value.__cause__)
    assert f"if score == 300: {line}" in trace and "unchanged" not in trace


def test_the_settings_reach_the_environment():
    config = validate(parse_assignments(["game.keys=1,2", "game.over=a == 'x'"]))
    assert (config.env.game.keys, config.env.game.over) == (("1", "2"), "a == 'x'")
    with pytest.raises(InputError, match=r"write game\.keys"):
        validate({"env": {"game": {"score": "x"}}})


def test_from_check_to_a_film_and_a_strangers_run(cli, tmp_path, brief_trial, switch_account):
    code, out, _ = cli("check", RAIN, "--json")
    found = json.loads(out)
    assert code == 0 and found["keys"] == ["left", "right", "space"]
    words = shlex.split(found["command"])[1:]
    assert words[2:] == ["--keys", "left,right", "--score", "bucket.score", "--over", "lives <= 0"]

    run, tiny = tmp_path / "run", ["--set", "env.count=2", "--set", "learn.rollout_steps=8"]
    assert cli(*words, *tiny, "--set", "threads=1", "--steps", 16, "--out", run)[0] == 0
    config = tomllib.loads((run / "config.toml").read_text())
    assert config["game"]["over"] == "lives <= 0" and config["env"]["frame_skip"] == 4
    assert (
        cli("record", run, "--out", tmp_path / "a.gif", "--max-steps", 3, "--episodes", 1)[0] == 0
    )

    edited = (run / "config.toml").read_text().replace("lives <= 0", "exit()")
    (run / "config.toml").write_text(edited)
    code, _, error = cli("resume", run, "--steps", 32)
    assert code == 2 and "exit()" in error and "--trust" in error
    switch_account()
    for named in ([], ["--env", RAIN]):
        code, _, error = cli("eval", run, *named)
        assert code == 2 and "bucket.score" in error and "--trust" in error


def test_no_process_outlives_a_kill():
    assert not survivors_of_a_kill(RAIN, "bucket.score")


def survivors_of_a_kill(path, score):
    layer = {"env": {"id": str(path)}, "game": {"keys": "left", "score": score}}
    program = (
        "from pixelpg.config.layers import validate; from pixelpg.envs.make import make_env\n"
        f"env = make_env(validate({layer}).env); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1) as process:
        assert process.stdout.readline()
        left = psutil.Process(process.pid).children(recursive=True)
        assert left
        process.kill()
    deadline = time.monotonic() + 20
    while (left := list(filter(_is_alive, left))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
