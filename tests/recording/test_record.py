import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import pixelpg
from pixelpg.agent import Actor
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.recording import camera
from pixelpg.recording.overlays import saliency
from pixelpg.storage.policies import load_policy
from tests.algorithms.team_games import Signal
from tests.plans import inputs_after
from tests.toy_games import Cockpit, Corners, Dice, corner

ALL = "policy,value,saliency,input"


def read(path):
    """The frames of a GIF, and how many milliseconds each is shown."""
    with Image.open(path) as gif:
        assert gif.info["loop"] == 0
        pairs = [
            (np.asarray(frame.convert("RGB")), frame.info["duration"])
            for frame in ImageSequence.Iterator(gif)
        ]
    return zip(*pairs, strict=True)


def test_the_command_records_slingshots_flight(cli, slingshot, tmp_path):
    code, out, _ = cli("record", slingshot, "--out", tmp_path / "a.gif", "--max-steps", 1)
    frames, delays = read(tmp_path / "a.gif")
    assert code == 0 and "a.gif" in out
    assert len(frames) > 20 and frames[0].shape[1] > 800 and min(delays) >= 20


def test_with_no_renderer_the_observations_are_recorded(corners, tmp_path):
    frames, delays = read(pixelpg.record(corners, tmp_path / "a.gif", env=Corners, episodes=3))
    assert sum(delays) == 900  # three pictures an episode, ten a second
    for frame in frames:
        small = frame[::13, ::13]
        assert any(np.array_equal(small, corner(index)) for index in range(4))


def test_atari_plays_at_true_speed_and_flickering_sprites_stay(pong, tmp_path):
    class Flickering(gym.ObservationWrapper):
        """Adds a red sprite to every other frame."""

        def observation(self, screen):
            screen[100:110, 60:70] = 255 * (self.unwrapped.ale.getFrameNumber() % 2), 0, 0
            return screen

    def make(render_mode=None):
        return Flickering(gym.make("PongNoFrameskip-v4", render_mode=render_mode))

    frames, delays = read(pixelpg.record(pong, tmp_path / "a.gif", env=make, max_steps=29))
    assert sum(delays) == 2000  # 30 pictures, four sixtieths of a second each
    assert all(tuple(frame[210, 130]) == (255, 0, 0) for frame in frames[1:])


@pytest.mark.parametrize("overlay", ALL.split(","))
def test_an_overlay_follows_the_play_and_leaves_the_game_alone(corners, tmp_path, overlay):
    options = {"env": Corners, "episodes": 2}
    plain, _ = read(pixelpg.record(corners, tmp_path / "a.gif", **options))
    frames, _ = read(pixelpg.record(corners, tmp_path / "b.gif", overlay=overlay, **options))
    height, width = plain[0].shape[:2]
    assert np.array_equal(frames[0][:height, :width], plain[0])
    assert len({frame[:, width:].tobytes() for frame in frames}) > 1


def test_overlays_take_memory_masks_continuous_actions_and_teams(cockpit, teams, tmp_path):
    for run, env, steps in ((cockpit, Cockpit, 5), (teams, Signal, 2)):
        _, delays = read(pixelpg.record(run, tmp_path / "a.gif", env=env, overlay=ALL))
        assert sum(delays) == 100 * (steps + 1)


def test_saliency_lies_on_what_decides(corners):
    saved = load_policy(corners)
    actor = Actor(saved.policies["agent"], 1)
    for lit in range(4):
        actor.decide(*inputs_after(Preprocessor(saved.specs), corner(lit)))
        (weights,) = saliency(actor.policy, actor.inputs, actor.acted.action, 0)
        assert torch.sum(weights.reshape(2, 8, 2, 8, 3), (1, 3, 4)).argmax() == lit


def test_a_grid_plays_the_episodes_at_once(corners, tmp_path):
    path = pixelpg.record(corners, tmp_path / "a.gif", env=Corners, episodes=4, grid=True)
    frames, delays = read(path)
    cells = [frames[0][top:, left:][:312, :416] for top in (0, -312) for left in (0, -416)]
    assert sum(delays) == 300 and len({cell.tobytes() for cell in cells}) > 1


@pytest.mark.parametrize("part", ["", "policy.safetensors"], ids=["checkpoint", "none kept"])
def test_before_and_after_are_two_policies_on_one_level(corners, tmp_path, part):
    options = {"env": Corners, "overlay": "policy", "before_after": True}
    (first, *_), _ = read(pixelpg.record(corners / part, tmp_path / "a.gif", **options))
    width = first.shape[1] // 2 - 3
    before, after = first[-312:, :width], first[-312:, -width:]
    assert np.array_equal(before[:, :416], after[:, :416])
    assert not np.array_equal(before[:, 416:], after[:, 416:])


def test_memory_stays_flat_over_10000_frames(train, tmp_path, monkeypatch):
    used = {}

    class Endless(Dice):
        metadata = {"render_modes": ["rgb_array_list"], "render_fps": 50}  # noqa: RUF012

        def __init__(self, render_mode=None):
            self.render_mode, self._shown = render_mode, 0

        def step(self, action):
            return np.float32([1]), 0, False, False, {}

        def render(self):
            if self._shown == 9000:
                tracemalloc.start()  # only for the last tenth, as it is slow
            used[self._shown] = tracemalloc.get_traced_memory()[0]
            self._shown += 20
            return [corner(index // 10) for index in range(20)]

    monkeypatch.setattr(camera, "MIN_SIDE", 32)
    try:
        pixelpg.record(train(Dice, 128), tmp_path / "a.gif", env=Endless, max_steps=500)
    finally:
        tracemalloc.stop()
    assert used[10_000] - used[9200] < 100 * corner(0).nbytes


def test_an_mp4_can_be_written(corners, tmp_path):
    path = pixelpg.record(corners, tmp_path / "a.mp4", env=Corners)
    assert path.read_bytes()[4:8] == b"ftyp"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "a.avi"], ".gif or .mp4"),
        (["--out", "a.gif", "--overlay", "salience"], "Did you mean 'saliency'"),
        (["--out", "a.gif", "--grid", "--before-after"], "Choose one"),
        (["--out", "a.gif", "--grid", "--episodes", 100], "up to 36"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(
    cli, slingshot, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    code, _, err = cli("record", slingshot, *flags)
    assert code == 2 and message in err and not list(tmp_path.iterdir())


def test_a_plain_render_is_filmed_at_the_speed_of_a_wrappers_frame_skip(corners, tmp_path):
    class Green(Corners):
        metadata = {"render_fps": 20}  # noqa: RUF012

        def render(self):
            return np.full((20, 30, 3), (0, 200, 0), np.uint8)

    def game():
        return gym.wrappers.MaxAndSkipObservation(Green(), 2)

    frames, delays = read(pixelpg.record(corners, tmp_path / "a.gif", env=game))
    assert tuple(frames[0][50, 50]) == (0, 200, 0)
    assert sum(delays) == 200  # the start and one step, which is two frames at 20 a second
