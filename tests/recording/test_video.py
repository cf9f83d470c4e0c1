import sys
import tracemalloc

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from pixelpg.errors import InputError, RunError
from pixelpg.recording.video import write_video


def write(path, frames, fps=25):
    write_video(path, frames, fps)
    return path


def read_gif(path):
    with Image.open(path) as gif:
        shown = [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)
        ]
    return [picture for picture, _ in shown], [delay for _, delay in shown]


def speckle(height=30, width=41):
    colours = np.random.default_rng(0).integers(256, size=(50, 3), dtype=np.uint8)
    return colours[np.random.default_rng(1).integers(50, size=(height, width))]


def moving_square(count, background=None):
    background = speckle() if background is None else background
    for step in range(count):
        frame = background.copy()
        frame[5 + step % 7 :, step % 30 :][:6, :6] = (255, step % 256, 0)
        yield frame


def test_a_gif_of_few_colours_is_exact_and_loops(tmp_path):
    frames = list(moving_square(40))
    path = write(tmp_path / "new" / "folder" / "clip.GIF", frames)
    np.testing.assert_array_equal(read_gif(path)[0], frames)
    with Image.open(path) as gif:
        assert gif.info["loop"] == 0
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fps", [0.5, 15, 25, 29.97, 40, 50, 60, 144, 1000])
def test_gif_timing_is_true_and_ends_on_the_last_frame(tmp_path, fps):
    frames = list(moving_square(120))
    pictures, delays = read_gif(write(tmp_path / "clip.gif", frames, fps))
    assert sum(delays) == pytest.approx(120_000 / fps, abs=15)
    assert min(delays) >= 20
    assert len(pictures) == pytest.approx(120 * min(1, 50 / fps), abs=1)
    np.testing.assert_array_equal(pictures[-1], frames[-1])


def test_identical_frames_become_one_long_frame(tmp_path):
    first, second = moving_square(2)
    _, delays = read_gif(write(tmp_path / "clip.gif", [first] * 10 + [second] * 3))
    assert delays == [400, 120]


def test_a_pause_too_long_for_one_gif_frame_is_split(tmp_path):
    pictures, delays = read_gif(write(tmp_path / "clip.gif", [speckle()] * 10, fps=0.01))
    assert sum(delays) == 1_000_000
    np.testing.assert_array_equal(pictures[-1], speckle())


def test_a_still_background_is_stored_once(tmp_path):
    one = write(tmp_path / "one.gif", moving_square(1, speckle(200, 300)))
    many = write(tmp_path / "many.gif", moving_square(50, speckle(200, 300)))
    assert many.stat().st_size < 1.5 * one.stat().st_size


@pytest.mark.parametrize("side", [40, 160])
def test_many_colours_stay_close_and_flat_areas_stay_exact(tmp_path, side):
    ramp = np.linspace(0, 255, side).astype(np.uint8)
    frame = np.stack(np.broadcast_arrays(ramp, ramp[:, None], np.uint8(90)), axis=2)
    frame[:10] = (13, 77, 201)
    (picture,), _ = read_gif(write(tmp_path / "clip.gif", [frame]))
    np.testing.assert_array_equal(picture[:10], frame[:10])
    assert np.abs(picture.astype(int) - frame).mean() < 6


def test_the_caller_may_reuse_its_array(tmp_path):
    frame = np.zeros((4, 4, 3), np.uint8)
    write(tmp_path / "clip.gif", (np.add(frame, 10, out=frame) for _ in range(3)))
    assert [picture.max() for picture in read_gif(tmp_path / "clip.gif")[0]] == [10, 20, 30]


def test_memory_does_not_grow_with_the_length_of_a_gif(tmp_path):
    write(tmp_path / "warm-up.gif", moving_square(2))
    tracemalloc.start()
    try:
        write(tmp_path / "clip.gif", moving_square(600, speckle(84, 84)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 600 * 84 * 84 / 4


def test_an_mp4_keeps_every_frame_and_pads_odd_sizes(tmp_path):
    frames = [np.full((31, 45, 3), (200, 10 * step, 40), np.uint8) for step in range(20)]
    reader = imageio_ffmpeg.read_frames(str(write(tmp_path / "clip.Mp4", frames, fps=60)))
    meta = next(reader)
    assert (meta["size"], meta["fps"]) == ((46, 32), 60)
    colours = [np.frombuffer(raw, np.uint8).reshape(-1, 3).mean(axis=0) for raw in reader]
    np.testing.assert_allclose(colours, [frame[0, 0] for frame in frames], atol=5)


def test_mp4_without_ffmpeg_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(InputError, match="video"):
        write(tmp_path / "clip.mp4", [])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["clip.gif", "clip.mp4"])
def test_an_interrupted_recording_leaves_the_old_file_alone(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"old")

    def frames():
        yield speckle()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(path, frames())
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("name", "fps", "message"),
    [
        ("clip.avi", 25, r"\.gif or \.mp4"),
        ("clip.gif", 0, "frame rate"),
        ("folder.gif", 25, "is a folder"),
        ("file/clip.gif", 25, "can't write"),
    ],
)
def test_bad_input_is_refused_before_any_frame_is_needed(tmp_path, name, fps, message):
    (tmp_path / "folder.gif").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        write(tmp_path / name, [], fps)


def test_a_film_with_no_frames_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(RunError, match="no frames"):
        write(tmp_path / "clip.gif", [])
    assert not list(tmp_path.iterdir())
