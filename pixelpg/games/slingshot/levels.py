"""Slingshot's physics and its level generator.

Lengths are world units, with x to the right and y upwards. There are only 90 possible flights, so
they are computed once, and each obstacle is reduced to the tick at which each flight touches it.
"""

import random
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

WIDTH, HEIGHT = 140, 80
GROUND = 6
SLING = (12, 18)
ANGLES = 90
SPEED = 88.0
GRAVITY = 60.0
TICKS_PER_SECOND = 75
STONE_RADIUS = 1.2
WALL_WIDTH = 6

# Difficulty. Wide windows make the game easy to learn, but also reward play that does not look.
TARGET_RADIUS = 5
MIN_WINDOW = 8  # consecutive angles that hit each target
MAX_HITTING_ANGLES = 17  # all the angles that hit it, low shots and lobs together
TARGET_COUNTS = (1, 1, 2, 2, 3)  # drawn evenly, so a repeat makes a count more common
AIM_WEIGHTS = (7, 10, 5, 3, 1, 1, 1)  # per ten degrees; walls rule out most of the low ones
WALL_LEFTS = range(36, 91)
WALL_HEIGHTS = range(8, 33)

_TARGET_XS = range(30, WIDTH - TARGET_RADIUS)
# On the ground, or floating clear of it and below the score strip.
_TARGET_YS = (GROUND + TARGET_RADIUS, *range(GROUND + 2 * TARGET_RADIUS, 68))
_CLEARANCE = 3
_PLACEMENT_TRIES = 40
_TRIES_PER_AIM = 4
_GROUND_WEIGHT = 8
_WINDOW = b"\1" * MIN_WINDOW
_NEVER = np.iinfo(np.int16).max
_Option = TypeVar("_Option")


class Wall(NamedTuple):
    """A block that stands on the ground."""

    left: int
    top: int


class Target(NamedTuple):
    """The centre of a round target."""

    x: int
    y: int

    @property
    def grounded(self) -> bool:
        return self.y == GROUND + TARGET_RADIUS


class Level(NamedTuple):
    walls: tuple[Wall, ...]
    targets: tuple[Target, ...]


class Shot(NamedTuple):
    """A finished flight: its angle, the tick at which it ended and what it hit, if anything."""

    angle: int
    end: int
    hit: Target | None

    @property
    def path(self) -> np.ndarray:
        """The stone's (x, y) at each tick, from the sling to where it stopped."""
        return np.stack([_X[self.angle, : self.end + 1], _Y[self.angle, : self.end + 1]], axis=1)


def _all_flights() -> tuple[np.ndarray, np.ndarray]:
    longest = (SPEED + np.sqrt(SPEED**2 + 2 * GRAVITY * SLING[1])) / GRAVITY
    time = np.arange(int(longest * TICKS_PER_SECOND) + 1) / TICKS_PER_SECOND
    angle = np.radians(np.arange(ANGLES))[:, None]
    x = SLING[0] + SPEED * np.cos(angle) * time
    y = SLING[1] + SPEED * np.sin(angle) * time - GRAVITY * time**2 / 2
    return x.astype(np.float32), y.astype(np.float32)


def _first_tick(touching: np.ndarray) -> np.ndarray:
    return np.where(touching.any(axis=1), touching.argmax(axis=1), _NEVER).astype(np.int16)


_X, _Y = _all_flights()
_OPEN_FIELD_ENDS = _first_tick((_Y <= GROUND + STONE_RADIUS) | (_X >= WIDTH + STONE_RADIUS))


@cache
def _wall_ticks(wall: Wall) -> np.ndarray:
    beside = np.maximum(np.abs(_X - (wall.left + WALL_WIDTH / 2)) - WALL_WIDTH / 2, 0)
    above = np.maximum(_Y - wall.top, 0)
    return _first_tick(beside**2 + above**2 <= STONE_RADIUS**2)


@cache
def _target_ticks(target: Target) -> np.ndarray:
    reach = TARGET_RADIUS + STONE_RADIUS
    return _first_tick((_X - target.x) ** 2 + (_Y - target.y) ** 2 <= reach**2)


def shoot(level: Level, angle: int) -> Shot:
    """Fly a stone until it first touches a target, a wall or the ground, or leaves the field."""
    end, hit = _OPEN_FIELD_ENDS[angle], None
    for wall in level.walls:
        end = min(end, _wall_ticks(wall)[angle])
    for target in level.targets:
        tick = _target_ticks(target)[angle]
        if tick < end:
            end, hit = tick, target
    return Shot(angle, int(end), hit)


def after(level: Level, shot: Shot) -> Level:
    """The level without the target that the shot hit."""
    return Level(level.walls, tuple(target for target in level.targets if target != shot.hit))


def generate_level(seed: int) -> Level:
    """The level with this seed. Its targets can be hit in any order."""
    rng = random.Random(seed)
    count = _pick(rng, TARGET_COUNTS)
    while True:
        walls = _place_walls(rng)
        targets = _place_targets(rng, walls, count)
        if len(targets) == count:
            return Level(walls, targets)


def _pick(rng: random.Random, options: Sequence[_Option]) -> _Option:
    # Unlike choice(), random() is promised to give the same stream in every Python version.
    return options[int(rng.random() * len(options))]


def _place_walls(rng: random.Random) -> tuple[Wall, ...]:
    first, second = (Wall(_pick(rng, WALL_LEFTS), GROUND + _pick(rng, WALL_HEIGHTS)) for _ in "12")
    return (first, second) if abs(first.left - second.left) > 3 * WALL_WIDTH else (first,)


def _place_targets(rng: random.Random, walls: tuple[Wall, ...], count: int) -> tuple[Target, ...]:
    """Up to `count` targets; fewer when these walls leave too little room."""
    ends = _OPEN_FIELD_ENDS
    for wall in walls:
        ends = np.minimum(ends, _wall_ticks(wall))
    targets: list[Target] = []
    for attempt in range(_PLACEMENT_TRIES):
        # Drawing an angle first, and staying with it a while, spreads the answers over the whole
        # range. With places drawn evenly, three fixed angles would hit over half of the targets.
        if attempt % _TRIES_PER_AIM == 0:
            spots = _pick(rng, _spots_by_aim())
        target = _pick(rng, spots)
        if _crowded(target, walls, targets):
            continue
        ticks = _target_ticks(target)
        new_ends = np.minimum(ends, ticks)
        if _fair(ticks < ends) and all(_fair(_target_ticks(t) == new_ends) for t in targets):
            targets.append(target)
            ends = new_ends
            if len(targets) == count:
                break
            spots = _pick(rng, _spots_by_aim())
    return tuple(targets)


@cache
def _spots_by_aim() -> list[list[Target]]:
    """The places that each band of ten degrees can hit. Repeats weight the draw."""
    bands: list[list[Target]] = [[] for _ in AIM_WEIGHTS]
    for spot in (Target(x, y) for x in _TARGET_XS for y in _TARGET_YS):
        flags = (_target_ticks(spot) < _OPEN_FIELD_ENDS).tobytes()
        for window in re.finditer(_WINDOW + b"+", flags):
            band = (window.start() + window.end()) // 2 // 10
            if len(window[0]) <= MAX_HITTING_ANGLES and band < len(bands):
                bands[band] += [spot] * (_GROUND_WEIGHT if spot.grounded else 1)
    return [spots for spots, weight in zip(bands, AIM_WEIGHTS, strict=True) for _ in range(weight)]


def _crowded(target: Target, walls: tuple[Wall, ...], others: list[Target]) -> bool:
    x, y = target
    margin = TARGET_RADIUS + _CLEARANCE
    for left, top in walls:
        if left - margin < x < left + WALL_WIDTH + margin and y < top + margin:
            return True
    return any((x - ox) ** 2 + (y - oy) ** 2 < (margin + TARGET_RADIUS) ** 2 for ox, oy in others)


def _fair(hitting: np.ndarray) -> bool:
    """Whether the angles that hit a target are enough to aim at, but too few to hit by luck."""
    flags = hitting.tobytes()  # searching bytes is several times faster than numpy at this size
    return _WINDOW in flags and flags.count(1) <= MAX_HITTING_ANGLES
