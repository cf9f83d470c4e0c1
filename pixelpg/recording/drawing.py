"""Small drawing tools. Every picture is HxWx3 uint8 RGB."""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
Box = tuple[float, float, float, float]  # left, top, right, bottom

BACKGROUND, CARD, FAINT = (17, 22, 34), (29, 37, 55), (54, 66, 92)
TEXT, MUTED, BLUE, GOLD = (236, 240, 248), (150, 163, 190), (96, 165, 250), (255, 204, 84)
GAP = 6
_SMOOTH = 2  # shapes are drawn this much larger, then reduced
_MAX_BARS = 128


class Canvas:
    """A canvas with smooth edges."""

    def __init__(self, width: int, height: int, colour: Colour = BACKGROUND) -> None:
        self._image = Image.new("RGB", (width * _SMOOTH, height * _SMOOTH), colour)
        self._draw = ImageDraw.Draw(self._image)

    def box(self, box: Box, colour: Colour, radius: float = 0) -> None:
        left, top, right, bottom = (round(side * _SMOOTH) for side in box)
        corners = left, top, max(left, right - 1), max(top, bottom - 1)
        self._draw.rounded_rectangle(corners, radius * _SMOOTH, colour)

    def dot(self, x: float, y: float, radius: float, colour: Colour) -> None:
        corners = x - radius, y - radius, x + radius, y + radius
        self._draw.ellipse([side * _SMOOTH for side in corners], colour)

    def line(self, points: Sequence[tuple[float, float]], colour: Colour, width: int = 2) -> None:
        self._draw.line([(x * _SMOOTH, y * _SMOOTH) for x, y in points], colour, width * _SMOOTH)

    def text(
        self, x: float, y: float, text: str, colour: Colour, size: int = 12, anchor: str = "lm"
    ) -> None:
        self._draw.text((x * _SMOOTH, y * _SMOOTH), text, colour, _font(size * _SMOOTH), anchor)

    def paste(self, picture: np.ndarray, box: Box) -> None:
        left, top, right, bottom = (round(side * _SMOOTH) for side in box)
        self._image.paste(
            Image.fromarray(fit(picture, bottom - top, right - left, CARD)), (left, top)
        )

    def bars(self, values: np.ndarray, box: Box, limit: float, colour: Colour = BLUE) -> None:
        """Signed bars about the middle of the box, which spans `-limit..limit`."""
        left, top, right, bottom = box
        middle, values = (top + bottom) / 2, values[:_MAX_BARS]
        pitch = (right - left) / len(values)
        self.line([(left, middle), (right, middle)], FAINT, 1)
        for index, value in enumerate(np.clip(values / limit, -1, 1).tolist()):
            x, y = left + pitch * index, middle - value * (bottom - top) / 2
            self.box((x + 0.15 * pitch, min(y, middle), x + 0.85 * pitch, max(y, middle)), colour)

    def picture(self) -> np.ndarray:
        return np.asarray(self._image.reduce(_SMOOTH))


def text_width(text: str, size: int) -> float:
    return _font(size * _SMOOTH).getlength(text) / _SMOOTH


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def resize(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Enlarging keeps pixels sharp; shrinking averages them."""
    if picture.shape[:2] == (height, width):
        return picture
    method = cv2.INTER_NEAREST_EXACT if height > picture.shape[0] else cv2.INTER_AREA
    return cv2.resize(picture, (width, height), interpolation=method)


def fit(picture: np.ndarray, height: int, width: int, fill: Colour = BACKGROUND) -> np.ndarray:
    """Scale to fit, keeping the proportions, and centre."""
    if picture.shape[:2] == (height, width):
        return picture
    scale = min(height / picture.shape[0], width / picture.shape[1])
    high, wide = (max(1, round(side * scale)) for side in picture.shape[:2])
    top, left = (height - high) // 2, (width - wide) // 2
    margins = top, height - high - top, left, width - wide - left
    return border(resize(picture, high, wide), margins, fill)


def border(
    picture: np.ndarray, margins: tuple[int, int, int, int], fill: Colour = BACKGROUND
) -> np.ndarray:
    """Add margins at the top, bottom, left and right."""
    return cv2.copyMakeBorder(picture, *margins, cv2.BORDER_CONSTANT, value=fill)


def tile(
    pictures: Sequence[np.ndarray], columns: int = 0, gap: int = GAP, fill: Colour = BACKGROUND
) -> np.ndarray:
    """Lay pictures out in rows, each in a cell the size of the first."""
    if len(pictures) == 1:
        return pictures[0]
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    height, width = pictures[0].shape[:2]
    rows = math.ceil(len(pictures) / columns)
    canvas = np.empty((rows * (height + gap) - gap, columns * (width + gap) - gap, 3), np.uint8)
    canvas[0] = fill
    canvas[1:] = canvas[0]
    for index, picture in enumerate(pictures):
        top, left = index // columns * (height + gap), index % columns * (width + gap)
        canvas[top : top + height, left : left + width] = fit(picture, height, width, fill)
    return canvas


def planes(frames: np.ndarray, channels: int) -> list[np.ndarray]:
    """Split HxWxC values from 0 to 255 into colour pictures if a frame has three channels, and
    otherwise into a grey picture for each channel."""
    frames = frames if frames.dtype == np.uint8 else frames.clip(0, 255).astype(np.uint8)
    step = 3 if channels == 3 else 1
    parts = (frames[..., start : start + step] for start in range(0, frames.shape[2], step))
    return [np.repeat(part, 3 // step, axis=2) for part in parts]
