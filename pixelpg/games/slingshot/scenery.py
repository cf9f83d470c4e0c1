"""The landscape behind the large rendering, in flat colours so that it suits a GIF."""

from functools import cache

import cv2
import numpy as np

from pixelpg.games.slingshot import levels

Colour = tuple[int, int, int]

SCALE = 6  # pixels per world unit
WIDTH, HEIGHT = levels.WIDTH * SCALE, levels.HEIGHT * SCALE
GROUND_ROW = HEIGHT - levels.GROUND * SCALE

_FINE = 3  # drawn this many times larger, then shrunk, for smooth edges
_SKY = ((126, 196, 232), (140, 204, 235), (156, 212, 237), (174, 220, 238), (194, 229, 238))
_CLOUDS = ((290, 104, 1.0), (560, 165, 0.7), (735, 92, 0.85), (60, 215, 0.55))
_PUFFS = ((-42, 14), (-18, 25), (14, 32), (46, 18))
_TREES = ((165, 0.8), (192, 1.0), (452, 0.75), (738, 1.0), (768, 0.75), (800, 0.9))


@cache
def backdrop() -> np.ndarray:
    """The shared landscape. Copy it before drawing on it."""
    canvas = np.full((HEIGHT * _FINE, WIDTH * _FINE, 3), _SKY[0], np.uint8)
    for band, colour in enumerate(_SKY[1:]):
        _fill_below(canvas, _wave(125 + 58 * band, 7, 150, 1.3 * band), colour)
    _disc(canvas, 110, 108, 46, (176, 218, 230))
    _disc(canvas, 110, 108, 34, (255, 243, 190))
    for x, y, size in _CLOUDS:
        _cloud(canvas, x, y, size)
    _fill_below(canvas, _wave(318, 30, 78, 0.6), (164, 205, 214))
    _fill_below(canvas, _wave(362, 20, 104, 3.4), (150, 204, 178))
    meadow = _wave(404, 13, 128, 0.9)
    for x, size in _TREES:
        _tree(canvas, x, meadow[x], size)
    _fill_below(canvas, meadow, (140, 200, 138))
    _ground(canvas)
    picture = cv2.resize(canvas, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    picture.flags.writeable = False
    return picture


def _wave(row: float, height: float, length: float, phase: float) -> np.ndarray:
    along = np.arange(WIDTH + 1) / length + phase
    return row + height * (np.sin(along) + 0.35 * np.sin(2.3 * along + 1))


def _polygon(canvas: np.ndarray, corners: list[tuple[float, float]], colour: Colour) -> None:
    cv2.fillPoly(canvas, [np.rint(np.array(corners) * _FINE).astype(np.int32)], colour)


def _fill_below(canvas: np.ndarray, rows: np.ndarray, colour: Colour) -> None:
    _polygon(canvas, [*enumerate(rows), (WIDTH, HEIGHT), (0, HEIGHT)], colour)


def _disc(canvas: np.ndarray, x: float, y: float, radius: float, colour: Colour) -> None:
    cv2.circle(canvas, (round(x * _FINE), round(y * _FINE)), round(radius * _FINE), colour, -1)


def _cloud(canvas: np.ndarray, x: float, base: float, size: float) -> None:
    white = (244, 250, 253)
    for offset, radius in _PUFFS:
        _disc(canvas, x + offset * size, base + (20 - radius) * size, radius * size, white)
    left, right, bottom = x + _PUFFS[0][0] * size, x + _PUFFS[-1][0] * size, base + 20 * size
    _polygon(canvas, [(left, base), (right, base), (right, bottom), (left, bottom)], white)


def _tree(canvas: np.ndarray, x: float, foot: float, size: float) -> None:
    for tier in range(3):
        half, base = (15 - 3 * tier) * size, foot + (4 - 12 * tier) * size
        _polygon(
            canvas, [(x - half, base), (x + half, base), (x, base - 24 * size)], (116, 182, 146)
        )


def _ground(canvas: np.ndarray) -> None:
    canvas[GROUND_ROW * _FINE :] = (142, 104, 78)
    for x in range(0, WIDTH + 20, 20):
        _disc(canvas, x, GROUND_ROW + 10, 9, (88, 164, 90))
    canvas[GROUND_ROW * _FINE : (GROUND_ROW + 13) * _FINE] = (88, 164, 90)
    canvas[GROUND_ROW * _FINE : (GROUND_ROW + 3) * _FINE] = (112, 186, 98)
    for pebble in range(18):
        x, y = 22 + 47 * pebble + pebble**2 % 17, GROUND_ROW + 25 + pebble**2 % 7
        _disc(canvas, x, y, 2 + pebble % 2, (166, 128, 98))
