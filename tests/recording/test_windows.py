"""The windows on SDL's dummy display, with keys posted to its queue."""

import shutil
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import pixelpg
from pixelpg.interactive import watch, window
from pixelpg.interactive.keys import Controls
from pixelpg.preprocessing.actions import ActionCodec, describe_actions
from tests.toy_games import Corners

pygame = pytest.importorskip("pygame")
CORNERS = "tests.toy_games:Corners"


@pytest.fixture
def typist(monkeypatch):
    """Give it keys, or functions to call: one for each time that the window is drawn. Esc follows.
    It returns the list of status lines that get shown."""
    monkeypatch.setattr(window, "UNSEEN_DRIVERS", ())
    monkeypatch.setattr(window, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    screen = window.Screen()  # in this process, where its queue can be reached
    monkeypatch.setattr(window, "Child", lambda *_, **__: SimpleNamespace(kill=pygame.display.quit))
    monkeypatch.setattr(window.Window, "_ask", lambda _, name, *xs: getattr(screen, name)(*xs))
    show, script, shown = window.Window.show, [], []

    def typing(self, picture, status, legend):
        show(self, picture, status, legend)
        shown.append(status)
        self._due = 0
        entry = script.pop(0) if script else "escape"
        for key in (entry() or "" if callable(entry) else entry).split():
            for kind in (pygame.KEYDOWN, pygame.KEYUP):
                pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(key)))

    monkeypatch.setattr(window.Window, "show", typing)
    return lambda *entries: script.extend(entries) or shown


def logged(folder, name):
    return [np.load(path)[name].tolist() for path in sorted(folder.glob("*.npz"))]


def test_the_episode_under_way_is_kept_as_truncated(cli, typist, tmp_path):
    typist("2", "", "", "x", "0 3 1", "", "", "", "2", "", "")
    code, out, _ = cli("play", CORNERS, "--out", tmp_path)
    assert code == 0 and logged(tmp_path, "actions") == [[2, 0], [3, 1], [2]] and "--demos" in out
    assert logged(tmp_path, "truncated") == [False, False, True]


def test_a_person_takes_the_seats_in_turn_against_an_agent(cli, typist):
    shown = typist(*["0", "", ""] * 12)
    arguments = "tests.rival_games:Nim", "--against", "tests.rival_games:take_one", "--seed", 3
    code, out, _ = cli("play", *arguments, "--episodes", 2)
    seats = [next(seat for seat in ("black", "white") if f"you are {seat}" in x) for x in shown]
    won = len({line.split()[1] for line in shown if "You win" in line})
    assert code == 0 and (seats[0], seats[-1]) == ("black", "white")
    assert f"You won {won}, drew 0 and lost {2 - won}" in out


def test_slingshot_is_aimed_and_then_shot(cli, typist, tmp_path):
    typist("up right right space left space space space space", *[""] * 900)
    assert cli("play", "--out", tmp_path, "--episodes", 1, "--seed", 0)[0] == 0
    assert logged(tmp_path, "actions")[0][:2] == [52, 51]


def test_atari_is_played_with_its_own_keys_at_trainings_frame_skip(
    cli, typist, pong, tmp_path, brief_trial
):
    typist("", "d", "", "left space", "", "", "")
    arguments = "--out", tmp_path, "--episodes", 1, "--set", "env.max_steps=4"
    assert cli("play", "PongNoFrameskip-v4", *arguments)[0] == 0
    assert logged(tmp_path, "actions") == [[2, 0, 5, 0]]
    assert pixelpg.evaluate(pong, dataset=tmp_path).truncated == 1  # it checks the frame skip


def test_a_script_is_played_with_the_keys_of_its_actions(cli, typist, tmp_path, brief_trial):
    typist("", "right", "", "left", "", "", "")
    rain = "tools/examples/rain.py", "--keys", "left,right", "--score", "bucket.score"
    arguments = "--out", tmp_path, "--episodes", 1, "--set", "env.max_steps=4"
    code, out, _ = cli("play", Path(__file__).parents[2] / rain[0], *rain[1:], *arguments)
    assert code == 0 and logged(tmp_path, "actions") == [[2, 0, 1, 0]] and " ".join(rain[1:]) in out


class Typed(Corners):
    def get_keys_to_action(self):
        return {"": 0, "w": 1, "p": 2, "wp": 3}


def test_a_game_may_give_its_keys_as_text_and_use_p(cli, typist, tmp_path):
    volume = pygame.event.Event(pygame.KEYDOWN, key=2**30 + 128)
    typist(lambda: pygame.event.post(volume) and "p", "w p", "", "", "")
    assert cli("play", f"{__name__}:Typed", "--out", tmp_path, "--episodes", 1)[0] == 0
    assert logged(tmp_path, "actions") == [[2, 3]]


def test_continuous_atari_is_played_with_the_arrows(cli, typist, tmp_path, brief_trial):
    typist("", "up", "", "left space", "", "", "")
    settings = "--set", "env.max_steps=4", "--set", "env.kwargs.continuous=true"
    assert cli("play", "ALE/Pong-v5", "--out", tmp_path, "--episodes", 1, *settings)[0] == 0
    game = gym.make("ALE/Pong-v5", continuous=True).unwrapped
    (actions,) = logged(tmp_path, "actions")
    taken = [
        game.map_action_idx(round(r * np.cos(angle)), round(r * np.sin(angle)), fire > 0.5).name
        for r, angle, fire in actions
    ]
    assert taken == ["UP", "NOOP", "LEFTFIRE", "NOOP"]


def test_the_window_leaves_the_games_own_screen_and_events_alone(monkeypatch):
    monkeypatch.setattr(window, "UNSEEN_DRIVERS", ())
    with closing(window.Window("", "")) as opened:
        pygame.display.set_mode((30, 20)).fill("red")
        pygame.event.post(pygame.event.Event(pygame.USEREVENT))
        opened.show(np.zeros((50, 50, 3), np.uint8), "", [])
        opened.wait()
        with pytest.raises(ValueError, match="key"):
            opened.key_name("nokey")
    screen = pygame.display.get_surface()
    assert screen.get_size() == (30, 20) and screen.get_at((5, 5)) == pygame.Color("red")
    assert pygame.event.get(pygame.USEREVENT)
    pygame.display.quit()


def test_an_illegal_move_is_not_taken(cli, typist, tmp_path):
    shown = typist("0", "", "1", "1", "", "")
    assert cli("play", "tests.recording.test_windows:Gated", "--out", tmp_path)[0] == 0
    assert logged(tmp_path, "actions") == [[1, 1]] and any("illegal" in line for line in shown)


class Gated(Corners):
    def action_masks(self):
        return np.arange(4) > 0


def test_keys_can_be_set_and_bad_ones_leave_the_folder_free(cli, typist, tmp_path):
    for keys, cause in (("j=9", "0.0 to 3.0"), ("nokey=1", "nokey"), ("escape=1", "needs escape")):
        code, _, err = cli("play", CORNERS, "--out", tmp_path, "--keys", keys)
        assert code == 2 and cause in err
    typist("j", "", "", "")
    assert cli("play", CORNERS, "--out", tmp_path, "--keys", "none=1, J=3", "--episodes", 1)[0] == 0
    assert logged(tmp_path, "actions") == [[3, 1]]


@pytest.mark.parametrize(
    ("space", "real_time", "keys", "expected"),
    [
        (spaces.Box(np.float32([-1, 0]), 1), True, [], [0, 0]),
        (spaces.Box(np.float32([-1, 0]), 1), True, ["left", "up"], [-1, 1]),
        (spaces.MultiBinary(3), True, ["right", "d"], [1, 0, 1]),
        (spaces.MultiDiscrete([3, 7]), True, ["left", "up", "up"], [1, 2]),
        (spaces.Box(0, 10, (1,)), False, ["right", "space"], [5.5]),
        (spaces.Discrete(5, start=2), True, ["up"], 5),
    ],
)
def test_every_action_space_gets_keys(space, real_time, keys, expected):
    controls = Controls(describe_actions(space), [], real_time)
    controls.bind_defaults()
    action = ActionCodec(describe_actions(space)).decode(controls.action(keys, ()))
    assert action == pytest.approx(expected) and controls.legend()


def test_a_games_map_with_sdl_1_codes_gives_the_arrows(typist):
    env, screen = gym.make("MountainCar-v0").unwrapped, window.Window("", "")
    controls = Controls(describe_actions(env.action_space), [], False)
    controls.bind_game(env.get_keys_to_action(), screen.key_name)
    screen.close()
    held = [], ["left"], ["right"], ["left", "right"]
    assert [controls.action([], keys)[0] for keys in held] == [1, 0, 2, 1]


def test_watching_shows_the_episodes_of_eval(typist, corners):
    typist(*[""] * 20)
    scores = watch.watch(corners, env=Corners, episodes=3, overlay="policy,value")
    assert scores == pixelpg.evaluate(corners, env=Corners, episodes=3).returns


def test_a_pause_holds_the_step_and_right_takes_one(typist, cockpit):
    shown = typist("space", "", "", "right", "", "", "space", "")
    watch.watch(cockpit, trust=True)
    assert [int(line.split("step ")[-1]) for line in shown] == [1, 1, 1, 1, 2, 2, 2, 3, 4]


def test_newer_weights_are_picked_up(typist, corners, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0)
    policy = tmp_path / "policy.safetensors"
    shutil.copy(min((corners / "checkpoints").iterdir()), policy)
    shown = typist(lambda: shutil.copy(corners / policy.name, policy) and "", *[""] * 30)
    scores = watch.watch(tmp_path, env=Corners, episodes=9, greedy=True)
    assert "for 0 steps" in shown[0] and "for 1,024 steps" in shown[-1] and scores[1:] == [1] * 8


def test_with_no_display_each_says_what_to_do(cli, corners, tmp_path):
    code, _, err = cli("watch", corners, "--trust")
    assert code == 2 and "no display" in err and "pixelpg record" in err
    code, _, err = cli("play", "--out", tmp_path / "new")
    assert code == 2 and "no display" in err and not (tmp_path / "new").exists()
