"""Write GIF and MP4 files a frame at a time, in constant memory."""

import itertools
import math
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from PIL import GifImagePlugin, Image

from pixelpg.errors import InputError, RunError, require
from pixelpg.storage.files import checked_file, replacing

# GIF delays count hundredths of a second. Browsers slow anything under 2 down to 10.
_TICKS_PER_SECOND = 100
_MIN_DELAY, _MAX_DELAY = 2, 0xFFFF
_LOOP_FOR_EVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\x00\x00\x00"
_KEEP_PREVIOUS_FRAME = 1
_MAX_COLOURS = 255  # one more palette entry means "unchanged"
_MEDIAN_CUT_LIMIT = 10_000  # distinct colours; beyond it median cut takes too long


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write HxWx3 uint8 frames of one size. The file appears only once it is whole."""
    path = checked_file(path, (".gif", ".mp4"))
    if not 0 < fps < math.inf:
        raise InputError(f"the frame rate must be a number above 0, not {fps}.")
    if is_mp4 := path.suffix.lower() == ".mp4":
        require("imageio_ffmpeg", extra="video")
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise RunError("the environment's `render` gave no frames. Make it return some.")
    with replacing(path) as draft:
        (_write_mp4 if is_mp4 else _write_gif)(draft, itertools.chain([first], frames), fps)


def _write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    with imageio.get_writer(
        path,
        fps=fps,
        codec="libx264",
        quality=None,
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=["-crf", "18", "-movflags", "+faststart"],
    ) as video:
        for frame in frames:  # the H.264 that players accept needs even sizes
            padding = (0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)
            video.append_data(np.pad(frame, padding, mode="edge"))
    # ffmpeg's exit status isn't reported, so see whether the file can be read.
    imageio.get_reader(path).close()


def _write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Pillow encodes each frame. Its own writer, and so imageio's, holds them all in memory."""
    shown = None
    with path.open("wb") as file:
        for picture, ticks in _timed(map(np.array, frames), fps):
            if shown is None:
                shown = ~picture  # differs everywhere
                # Frames bring their own palettes; the two-colour one is for strict decoders.
                screen = struct.pack("<HHBBB", *picture.shape[1::-1], 0xF0, 0, 0)
                file.write(b"GIF89a" + screen + bytes(6) + _LOOP_FOR_EVER)
            for start in range(0, max(ticks, 1), _MAX_DELAY):
                delay = min(max(ticks - start, _MIN_DELAY), _MAX_DELAY)
                file.write(_encode_change(shown, picture, delay))
                shown = picture
        file.write(b";")


def _timed(pictures: Iterator[np.ndarray], fps: float) -> Iterator[tuple[np.ndarray, int]]:
    """Each picture that gets shown, and for how long. Times are rounded from the film's start,
    so that the errors don't add up."""
    held, since, count = next(pictures), 0, 1
    for count, picture in enumerate(pictures, 2):
        if not np.array_equal(picture, held):
            start = max(round((count - 1) * _TICKS_PER_SECOND / fps), since + _MIN_DELAY)
            # A frame that would be over before it could start takes the held frame's place.
            if start < round(count * _TICKS_PER_SECOND / fps):
                yield held, start - since
                since = start
            held = picture
    yield held, round(count * _TICKS_PER_SECOND / fps) - since


def _encode_change(shown: np.ndarray, picture: np.ndarray, delay: int) -> bytes:
    """A GIF frame with only the rectangle that changed, transparent where it did not."""
    differs = shown != picture
    changed = differs[..., 0] | differs[..., 1] | differs[..., 2]  # far faster than `any`
    if not changed.any():
        changed[0, 0] = True  # a frame cannot be empty
    rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    changed = changed[box]
    pixels = Image.fromarray(picture[box][changed][None])
    few = pixels.getcolors(_MEDIAN_CUT_LIMIT)
    method = Image.Quantize.MEDIANCUT if few else Image.Quantize.FASTOCTREE
    quantised = pixels.quantize(_MAX_COLOURS, method)
    palette = bytes(quantised.getpalette() or ())[: 3 * _MAX_COLOURS]
    patch = np.full(changed.shape, len(palette) // 3, np.uint8)
    patch[changed] = np.asarray(quantised)[0]
    image = Image.fromarray(patch)
    image.putpalette(palette + bytes(3))
    chunks = GifImagePlugin.getdata(
        image,
        offset=(int(columns[0]), int(rows[0])),
        duration=delay * 1000 // _TICKS_PER_SECOND,
        disposal=_KEEP_PREVIOUS_FRAME,
        include_color_table=True,
        **({} if changed.all() else {"transparency": len(palette) // 3}),
    )
    encoded = b"".join(chunks)
    chunks.clear()  # Pillow keeps this list in a reference cycle, which is freed late
    return encoded
