"""The large rendering of Slingshot, for people: landscape, walls, targets, sling and score."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from pixelpg.games.slingshot import levels

Colour = tuple[int, int, int]
Point = tuple[float, float]

SCALE = 6  # pixels per world unit
WIDTH, HEIGHT = levels.WIDTH * SCALE, levels.HEIGHT * SCALE
GROUND_ROW = HEIGHT - levels.GROUND * SCALE
HUD_HEIGHT = 40
RESTING_ANGLE = 45
INK = (38, 50, 76)
CREAM = (255, 250, 238)
GOLD = (255, 204, 84)
RED = (236, 78, 82)

_BALLOONS = (RED, (250, 146, 52), (214, 84, 168))
_WOOD, _BARK, _RUBBER = (176, 118, 66), (112, 72, 46), (84, 48, 48)
_BRICKS, _MORTAR = ((128, 138, 162), (142, 152, 174), (118, 128, 152)), (82, 92, 118)
_SHIFT = 4  # fractional bits, for motion finer than a pixel
_FONT = cv2.FONT_HERSHEY_DUPLEX

_FINE = 3  # the landscape is drawn this many times larger, then shrunk, for smooth edges
_SKY = ((126, 196, 232), (140, 204, 235), (156, 212, 237), (174, 220, 238), (194, 229, 238))
_CLOUDS = ((290, 104, 1.0), (560, 165, 0.7), (735, 92, 0.85), (60, 215, 0.55))
_PUFFS = ((-42, 14), (-18, 25), (14, 32), (46, 18))
_TREES = ((165, 0.8), (192, 1.0), (452, 0.75), (738, 1.0), (768, 0.75), (800, 0.9))


class Scene(NamedTuple):
    """Everything that a still picture shows."""

    level: levels.Level
    target_count: int
    shots_left: int
    angle: int

    @property
    def hits(self) -> int:
        return self.target_count - len(self.level.targets)


def still(scene: Scene) -> np.ndarray:
    """A picture of the game between shots."""
    canvas = field(scene.level)
    sling(canvas, scene.angle, pull=0, loaded=scene.shots_left > 0)
    hud(canvas, scene)
    return canvas


def field(level: levels.Level) -> np.ndarray:
    """A new canvas with the landscape, the walls and the targets."""
    canvas = backdrop().copy()
    for target in level.targets:
        (_bullseye if target.grounded else _balloon)(canvas, target)
    for wall in level.walls:
        _wall(canvas, wall)
    return canvas


def to_pixels(x: float, y: float) -> Point:
    return x * SCALE, HEIGHT - y * SCALE


def towards(start: Point, degrees: float, distance: float) -> Point:
    angle = math.radians(degrees)
    return start[0] + distance * math.cos(angle), start[1] - distance * math.sin(angle)


def target_colour(target: levels.Target) -> Colour:
    return RED if target.grounded else _BALLOONS[(target.x + target.y) % len(_BALLOONS)]


def disc(canvas: np.ndarray, centre: Point, radius: float, colour: Colour) -> None:
    size = round(radius * (1 << _SHIFT))
    cv2.circle(canvas, _fixed(centre), size, colour, cv2.FILLED, cv2.LINE_AA, _SHIFT)


def stroke(canvas: np.ndarray, points: Sequence[Point], width: int, colour: Colour) -> None:
    for start, end in pairwise(points):
        cv2.line(canvas, _fixed(start), _fixed(end), colour, width, cv2.LINE_AA, _SHIFT)


def text(canvas: np.ndarray, words: str, centre: Point, size: float, colour: Colour) -> None:
    weight = 2 if size > 0.65 else 1
    (width, height), _ = cv2.getTextSize(words, _FONT, size, weight)
    corner = (round(centre[0] - width / 2), round(centre[1] + height / 2))
    cv2.putText(canvas, words, corner, _FONT, size, colour, weight, cv2.LINE_AA)


def stone(canvas: np.ndarray, centre: Point) -> None:
    radius = levels.STONE_RADIUS * SCALE
    disc(canvas, centre, radius, INK)
    disc(canvas, (centre[0] - 2, centre[1] - 2), radius / 3, (150, 162, 188))


def sling(canvas: np.ndarray, angle: float, pull: float, loaded: bool) -> None:
    """The slingshot, with its pouch drawn back by `pull` pixels."""
    x, y = to_pixels(*levels.SLING)
    pouch = towards((x, y), angle, -pull)
    left, right, crotch = (x - 18, y - 3), (x + 18, y - 6), (x, y + 36)
    for width, colour in ((10, _BARK), (5, _WOOD)):
        stroke(canvas, [(x, GROUND_ROW), crotch, (x - 15, y + 19), left], width, colour)
        stroke(canvas, [crotch, (x + 15, y + 18), right], width, colour)
    for tip in (left, right):
        stroke(canvas, [(tip[0] - 5, tip[1] + 3), (tip[0] + 5, tip[1] + 3)], 3, _RUBBER)
        stroke(canvas, [(tip[0], tip[1] + 3), towards(pouch, angle, -4)], 2, _RUBBER)
    disc(canvas, towards(pouch, angle, -4), 7 if loaded else 4, (196, 92, 64))
    if loaded:
        stone(canvas, pouch)


def hud(canvas: np.ndarray, scene: Scene) -> None:
    """The strip along the top: score, shots left and angle."""
    cv2.rectangle(canvas, (0, 0), (WIDTH, HUD_HEIGHT - 1), INK, cv2.FILLED)
    middle, faint = HUD_HEIGHT / 2 - 1, (156, 172, 204)
    for label, x in (("SCORE", 52), ("SHOTS", 380), ("ANGLE", 738)):
        text(canvas, label, (x, middle), 0.55, faint)
    text(canvas, f"{scene.hits / scene.target_count:.2f}", (122, middle), 0.7, GOLD)
    for shot in range(scene.target_count):
        colour = CREAM if shot < scene.shots_left else (74, 88, 120)
        disc(canvas, (432 + 24 * shot, middle + 1), 7, colour)
    text(canvas, str(scene.angle), (795, middle), 0.7, CREAM)
    cv2.circle(canvas, (816, 14), 3, CREAM, 1, cv2.LINE_AA)  # the font has no degree sign


def _fixed(point: Point) -> tuple[int, int]:
    return round(point[0] * (1 << _SHIFT)), round(point[1] * (1 << _SHIFT))


def _mix(colour: Colour, other: Colour, share: float) -> Colour:
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(colour, other, strict=True))
    return red, green, blue


def _balloon(canvas: np.ndarray, target: levels.Target) -> None:
    x, y = to_pixels(*target)
    radius, colour = levels.TARGET_RADIUS * SCALE, target_colour(target)
    shade, knot = _mix(colour, INK, 0.2), y + radius
    string = [(x + 3 * math.sin(drop / 5), knot + drop) for drop in range(0, 34, 3)]
    stroke(canvas, string, 1, CREAM)
    stroke(canvas, [(x, knot), (x - 3, knot + 5), (x + 3, knot + 5), (x, knot)], 3, shade)
    disc(canvas, (x, y), radius, shade)
    disc(canvas, (x - 2.5, y - 3), radius - 4, colour)
    shine = [towards((x, y), degrees, radius * 0.7) for degrees in range(112, 160, 9)]
    stroke(canvas, shine, 5, _mix(colour, CREAM, 0.65))


def _bullseye(canvas: np.ndarray, target: levels.Target) -> None:
    x, y = to_pixels(*target)
    radius = levels.TARGET_RADIUS * SCALE
    stroke(canvas, [(x - 24, GROUND_ROW), (x, y - 10), (x + 24, GROUND_ROW)], 6, _BARK)
    disc(canvas, (x, y), radius, _mix(RED, INK, 0.2))
    for share, colour in ((0.93, RED), (0.72, CREAM), (0.48, RED), (0.24, GOLD)):
        disc(canvas, (x, y), radius * share, colour)


def _wall(canvas: np.ndarray, wall: levels.Wall) -> None:
    left, top = wall.left * SCALE, HEIGHT - wall.top * SCALE
    width, course = levels.WALL_WIDTH * SCALE, 14
    cv2.rectangle(canvas, (left, top), (left + width, GROUND_ROW + 1), _MORTAR, cv2.FILLED)
    for row, y in enumerate(range(top + 2, GROUND_ROW - 1, course)):
        joints = (
            (0, width // 4, 3 * width // 4, width - 1) if row % 2 else (0, width // 2, width - 1)
        )
        bottom = min(y + course - 3, GROUND_ROW - 1)
        for brick, (start, end) in enumerate(pairwise(joints)):
            colour = _BRICKS[(row * row + brick) % len(_BRICKS)]
            cv2.rectangle(canvas, (left + start + 2, y), (left + end - 1, bottom), colour, -1)


@cache
def backdrop() -> np.ndarray:
    """The landscape, in flat colours so that it suits a GIF. Copy it before drawing on it."""
    canvas = np.full((HEIGHT * _FINE, WIDTH * _FINE, 3), _SKY[0], np.uint8)
    for band, colour in enumerate(_SKY[1:]):
        _fill_below(canvas, _wave(125 + 58 * band, 7, 150, 1.3 * band), colour)
    _fine_disc(canvas, 110, 108, 46, (176, 218, 230))
    _fine_disc(canvas, 110, 108, 34, (255, 243, 190))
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


def _fine_disc(canvas: np.ndarray, x: float, y: float, radius: float, colour: Colour) -> None:
    cv2.circle(canvas, (round(x * _FINE), round(y * _FINE)), round(radius * _FINE), colour, -1)


def _cloud(canvas: np.ndarray, x: float, base: float, size: float) -> None:
    white = (244, 250, 253)
    for offset, radius in _PUFFS:
        _fine_disc(canvas, x + offset * size, base + (20 - radius) * size, radius * size, white)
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
        _fine_disc(canvas, x, GROUND_ROW + 10, 9, (88, 164, 90))
    canvas[GROUND_ROW * _FINE : (GROUND_ROW + 13) * _FINE] = (88, 164, 90)
    canvas[GROUND_ROW * _FINE : (GROUND_ROW + 3) * _FINE] = (112, 186, 98)
    for pebble in range(18):
        x, y = 22 + 47 * pebble + pebble**2 % 17, GROUND_ROW + 25 + pebble**2 % 7
        _fine_disc(canvas, x, y, 2 + pebble % 2, (166, 128, 98))
