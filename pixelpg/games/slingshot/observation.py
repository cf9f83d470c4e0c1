"""The small picture that the agent sees: the whole field in flat, distinct colours."""

from functools import cache

import cv2
import numpy as np

from pixelpg.games.slingshot import levels

SIZE = 84
SHAPE = (SIZE, SIZE, 3)
SKY = (12, 16, 36)
GROUND = (28, 72, 40)
WALL = (70, 150, 255)
TARGET = (255, 190, 40)
SLING = (150, 100, 60)
PIP = (255, 255, 255)

_X_SCALE, _Y_SCALE = SIZE / levels.WIDTH, SIZE / levels.HEIGHT
_SHIFT = 4  # fractional bits, since a pixel is wider than a world unit
_ONE = 1 << _SHIFT
_TARGET_AXES = (
    round((levels.TARGET_RADIUS * _X_SCALE - 0.25) * _ONE),
    round((levels.TARGET_RADIUS * _Y_SCALE - 0.25) * _ONE),
)


def observe(level: levels.Level, shots_left: int) -> np.ndarray:
    picture = _background(shots_left).copy()
    for left, top in level.walls:
        corner = (_column(left + levels.WALL_WIDTH) - 1, _row(levels.GROUND) - 1)
        cv2.rectangle(picture, (_column(left), _row(top)), corner, WALL, cv2.FILLED)
    for target in level.targets:
        cv2.fillConvexPoly(picture, _outline(target), TARGET, cv2.LINE_8, _SHIFT)
    return picture


def _column(x: float) -> int:
    return round(x * _X_SCALE)


def _row(y: float) -> int:
    return round(SIZE - y * _Y_SCALE)


@cache
def _outline(target: levels.Target) -> np.ndarray:
    centre = (target.x * _X_SCALE - 0.5, SIZE - target.y * _Y_SCALE - 0.5)
    fixed_point = (round(centre[0] * _ONE), round(centre[1] * _ONE))
    return np.asarray(cv2.ellipse2Poly(fixed_point, _TARGET_AXES, 0, 0, 360, 30))


@cache
def _background(shots_left: int) -> np.ndarray:
    picture = np.full(SHAPE, SKY, np.uint8)
    ground, sling = _row(levels.GROUND), _column(levels.SLING[0])
    picture[ground:] = GROUND
    picture[_row(levels.SLING[1]) : ground, sling - 1 : sling + 1] = SLING
    for pip in range(shots_left):
        picture[2:5, 2 + 4 * pip : 5 + 4 * pip] = PIP
    return picture
