"""Write GIF and MP4 files a frame at a time, in constant memory."""

import math
import struct
import uuid
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from pixelpg.errors import InputError, require

# GIF delays count hundredths of a second. Browsers slow anything under 2 down to 10.
_TICKS_PER_SECOND = 100
_MIN_DELAY, _MAX_DELAY = 2, 0xFFFF
_LOOP_FOR_EVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\x00\x00\x00"
_KEEP_PREVIOUS_FRAME = 1
_MAX_COLOURS = 255  # one more palette entry means "unchanged"
_EXACT_COLOURS = 96
_MEDIAN_CUT_LIMIT = 10_000  # distinct colours; beyond it median cut takes too long


@contextmanager
def open_video(path: Path, fps: float) -> Iterator["VideoWriter"]:
    """Give a writer for a `.gif` or `.mp4`. The file appears only if the block succeeds."""
    writer_type = _WRITERS.get(path.suffix.lower())
    if writer_type is None:
        raise InputError(f"cannot write a video to {path}: end the name with .gif or .mp4.")
    if not 0 < fps < math.inf:
        raise InputError(f"the frame rate must be a number above 0, not {fps}.")
    writer = writer_type(path, fps)
    try:
        with _explaining_failure(path):
            if path.is_dir():
                raise IsADirectoryError("it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            writer.draft.touch()
        yield writer
        with _explaining_failure(path):
            writer.finish()
            writer.draft.replace(path)
    finally:
        with suppress(OSError):
            writer.release()
        with suppress(OSError):
            writer.draft.unlink()


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"cannot write {path} ({cause}). Choose another place.") from error


class VideoWriter(ABC):
    """Takes frames through `add`. `open_video` makes, finishes and releases it."""

    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        self.fps = fps
        self.draft = path.absolute().with_name(f".{uuid.uuid4().hex}.part")
        self.frame_count = 0
        self._shape: tuple[int, ...] = ()

    def add(self, frame: np.ndarray) -> None:
        """Append an HxWx3 uint8 RGB frame. The caller may reuse the array afterwards."""
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise ValueError(f"a frame must be HxWx3 uint8, not {frame.shape} {frame.dtype}")
        if self.frame_count and frame.shape != self._shape:
            raise ValueError(f"the frame size changed from {self._shape} to {frame.shape}")
        with _explaining_failure(self.path):
            if not self.frame_count:
                self._shape = frame.shape
                self._start(width=frame.shape[1], height=frame.shape[0])
            self._write(frame)
        self.frame_count += 1

    def finish(self) -> None:
        """Complete the draft file."""
        if not self.frame_count:
            raise ValueError(f"no frames were added to {self.path}")
        self._flush()

    @abstractmethod
    def release(self) -> None:
        """Let go of the file or process, whether or not the video was finished."""

    @abstractmethod
    def _start(self, width: int, height: int) -> None: ...

    @abstractmethod
    def _write(self, frame: np.ndarray) -> None: ...

    @abstractmethod
    def _flush(self) -> None: ...


class _GifWriter(VideoWriter):
    """Holds one frame back, because its delay is known only when the picture next changes."""

    def _start(self, width: int, height: int) -> None:
        self._shown = np.full((height, width), -1, np.int32)  # differs from every colour
        self._held = self._shown
        self._held_since = 0
        self._file = self.draft.open("wb")
        # Frames bring their own palettes; the two-colour global one is for strict decoders.
        screen = struct.pack("<HHBBB", width, height, 0xF0, 0, 0)
        self._file.write(b"GIF89a" + screen + bytes(6) + _LOOP_FOR_EVER)

    def _write(self, frame: np.ndarray) -> None:
        picture = _pack(frame)
        if np.array_equal(picture, self._held):
            return
        start = max(self._tick(self.frame_count), self._held_since + _MIN_DELAY)
        # A frame that would be over before it could start takes the held frame's place.
        if self.frame_count and start < self._tick(self.frame_count + 1):
            self._show_held(until=start)
        self._held = picture

    def _flush(self) -> None:
        self._show_held(until=self._tick(self.frame_count))
        self._file.write(b";")
        self._file.close()

    def release(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def _tick(self, frame_index: int) -> int:
        """Rounding each time from the start keeps rounding errors from adding up."""
        return round(frame_index * _TICKS_PER_SECOND / self.fps)

    def _show_held(self, until: int) -> None:
        while self._held_since < until or self._shown is not self._held:
            delay = min(max(until - self._held_since, _MIN_DELAY), _MAX_DELAY)
            self._file.write(_encode_change(self._shown, self._held, delay))
            self._shown = self._held
            self._held_since += delay


def _pack(frame: np.ndarray) -> np.ndarray:
    """One integer per pixel, which makes colours quick to compare and count."""
    packed = frame[..., 0].astype(np.int32)
    for channel in (1, 2):
        packed <<= 8
        packed |= frame[..., channel]
    return packed


def _unpack(colours: np.ndarray) -> np.ndarray:
    return np.stack([colours >> 16, colours >> 8, colours], axis=-1).astype(np.uint8)


def _encode_change(shown: np.ndarray, picture: np.ndarray, delay: int) -> bytes:
    """A GIF frame with only the rectangle that changed, transparent where it did not."""
    changed = shown != picture
    if not changed.any():
        changed[0, 0] = True  # a frame cannot be empty
    rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    changed = changed[box]
    palette, indices = _quantise(picture[box][changed], picture)
    patch = np.full(changed.shape, len(palette), np.uint8)
    patch[changed] = indices
    image = Image.fromarray(patch)
    image.putpalette(palette.tobytes() + bytes(3))
    chunks = GifImagePlugin.getdata(
        image,
        offset=(int(columns[0]), int(rows[0])),
        duration=delay * 1000 // _TICKS_PER_SECOND,
        disposal=_KEEP_PREVIOUS_FRAME,
        include_color_table=True,
        **({} if changed.all() else {"transparency": len(palette)}),
    )
    encoded = b"".join(chunks)
    chunks.clear()  # Pillow keeps this list in a reference cycle, which is freed late
    return encoded


def _quantise(pixels: np.ndarray, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An RGB palette and each packed pixel's place in it, with no dithering."""
    colours, indices, counts = np.unique(pixels, return_inverse=True, return_counts=True)
    if len(colours) <= _MAX_COLOURS:
        return _unpack(colours), indices
    # Common colours stay exact, or things that move would leave ghosts on the background.
    # They are counted over the whole picture too, as a small sprite uncovers only a few pixels.
    sample = np.sort(picture[::4, ::4], axis=None)
    counts += 16 * (sample.searchsorted(colours, "right") - sample.searchsorted(colours))
    by_frequency = np.argsort(-counts, kind="stable")
    common, rare = by_frequency[:_EXACT_COLOURS], by_frequency[_EXACT_COLOURS:]
    few = len(rare) <= _MEDIAN_CUT_LIMIT
    merged = Image.fromarray(_unpack(colours[rare])[None]).quantize(
        _MAX_COLOURS - _EXACT_COLOURS,
        Image.Quantize.MEDIANCUT if few else Image.Quantize.FASTOCTREE,
    )
    places = np.empty(len(colours), np.uint8)
    places[common] = np.arange(_EXACT_COLOURS)
    places[rare] = np.asarray(merged)[0] + _EXACT_COLOURS
    merged_palette = np.array(merged.getpalette(), np.uint8).reshape(-1, 3)
    palette = np.concatenate([_unpack(colours[common]), merged_palette])
    return palette[:_MAX_COLOURS], places[indices]


class _Mp4Writer(VideoWriter):
    def __init__(self, path: Path, fps: float) -> None:
        super().__init__(path, fps)
        self._ffmpeg = require("imageio_ffmpeg", extra="video")

    def _start(self, width: int, height: int) -> None:
        # The H.264 format that players accept needs even sizes.
        self._padding = ((0, height % 2), (0, width % 2), (0, 0))
        self._encoder: Generator[None, np.ndarray | None, None] = self._ffmpeg.write_frames(
            str(self.draft),
            (width + width % 2, height + height % 2),
            fps=self.fps,
            codec="libx264",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=["-crf", "18", "-movflags", "+faststart", "-f", "mp4"],
        )
        self._encoder.send(None)

    def _write(self, frame: np.ndarray) -> None:
        self._encoder.send(np.ascontiguousarray(np.pad(frame, self._padding, mode="edge")))

    def _flush(self) -> None:
        self._encoder.close()
        # imageio does not report ffmpeg's exit status, so see whether the file can be read.
        reader = self._ffmpeg.read_frames(str(self.draft))
        try:
            next(reader)
        except OSError as error:
            raise OSError("ffmpeg could not finish the file") from error
        finally:
            reader.close()

    def release(self) -> None:
        if hasattr(self, "_encoder"):
            self._encoder.close()


_WRITERS: dict[str, type[VideoWriter]] = {".gif": _GifWriter, ".mp4": _Mp4Writer}
