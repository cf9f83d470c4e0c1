"""Slingshot in motion: the frames that show a level and each shot."""

from collections.abc import Iterator

import numpy as np

from pixelpg.games.slingshot import art, levels

FPS = 25

_OPENING_FRAMES = 10
_AIM_FRAMES = 12
_IMPACT_FRAMES = 10
_CLOSING_FRAMES = 16
_FULL_PULL = 40
_TICKS_PER_FRAME = levels.TICKS_PER_SECOND // FPS
_TWANG = (-16, 10, -6, 3)  # the pouch's swing in the frames after release


def frames(scene: art.Scene, shot: levels.Shot | None) -> Iterator[np.ndarray]:
    """The shot played from this scene, or with no shot a pause on it."""
    if shot is None:
        yield from _hold(art.still(scene), _OPENING_FRAMES)
        return
    path = [art.to_pixels(x, y) for x, y in shot.path.tolist()]
    fired = scene._replace(shots_left=scene.shots_left - 1, angle=shot.angle)
    landed = fired._replace(level=levels.after(scene.level, shot))
    yield from _aim(scene, shot.angle)
    yield from _flight(fired, path)
    yield from _impact(landed, path, shot.hit)
    if not landed.shots_left:
        yield from _hold(_verdict(landed, path), _CLOSING_FRAMES)


def _hold(frame: np.ndarray, count: int) -> Iterator[np.ndarray]:
    return (frame.copy() for _ in range(count))  # copies, since callers draw overlays on them


def _ease_out(progress: float) -> float:
    return 1 - (1 - progress) ** 3


def _aim(scene: art.Scene, angle: int) -> Iterator[np.ndarray]:
    field, origin = art.field(scene.level), art.to_pixels(*levels.SLING)
    for frame in range(1, _AIM_FRAMES + 1):
        progress = _ease_out(frame / _AIM_FRAMES)
        aim = scene.angle + (angle - scene.angle) * progress
        canvas = field.copy()
        for dot in range(5):
            centre = art.towards(origin, aim, (30 + 15 * dot) * progress)
            art.disc(canvas, centre, 3.5 - 0.4 * dot, art.CREAM)
        art.sling(canvas, aim, _FULL_PULL * progress, loaded=True)
        art.hud(canvas, scene._replace(angle=round(aim)))
        yield canvas


def _trail(canvas: np.ndarray, path: list[art.Point]) -> None:
    for point in path[2 * _TICKS_PER_FRAME :: _TICKS_PER_FRAME]:
        art.disc(canvas, point, 2.2, art.CREAM)


def _flight(scene: art.Scene, path: list[art.Point]) -> Iterator[np.ndarray]:
    field, last = art.field(scene.level), len(path) - 1
    for frame, tick in enumerate([*range(_TICKS_PER_FRAME, last, _TICKS_PER_FRAME), last]):
        canvas = field.copy()
        _trail(canvas, path[:tick])
        art.sling(canvas, scene.angle, _TWANG[frame] if frame < len(_TWANG) else 0, loaded=False)
        art.stone(canvas, path[tick])
        art.hud(canvas, scene)
        yield canvas


def _aftermath(scene: art.Scene, path: list[art.Point]) -> np.ndarray:
    canvas = art.field(scene.level)
    _trail(canvas, path)
    art.sling(canvas, scene.angle, pull=0, loaded=False)
    return canvas


def _impact(
    scene: art.Scene, path: list[art.Point], hit: levels.Target | None
) -> Iterator[np.ndarray]:
    aftermath = _aftermath(scene, path)
    for frame in range(1, _IMPACT_FRAMES + 1):
        canvas, progress = aftermath.copy(), frame / (_IMPACT_FRAMES + 1)
        if hit is None:
            _thud(canvas, path[-1], progress)
        else:
            _pop(canvas, hit, progress, reward=1 / scene.target_count)
        art.hud(canvas, scene)
        yield canvas


def _pop(canvas: np.ndarray, target: levels.Target, progress: float, reward: float) -> None:
    x, y = art.to_pixels(*target)
    reach = levels.TARGET_RADIUS * art.SCALE * (0.5 + 1.5 * _ease_out(progress))
    colours = (art.target_colour(target), art.GOLD, art.target_colour(target), art.CREAM)
    if progress < 0.4:
        for degrees in range(9, 360, 36):
            ray = [art.towards((x, y), degrees, reach * share) for share in (0.8 + progress, 1.25)]
            art.stroke(canvas, ray, 3, art.CREAM)
    for piece in range(20):
        falling = (x, y + 26 * progress**2)
        centre = art.towards(falling, 18 * piece, reach * (1 - 0.17 * (piece % 3)))
        art.disc(canvas, centre, 8 * (1 - progress), colours[piece % len(colours)])
    art.text(canvas, f"+{reward:.2f}", (x, y - 14 * progress), 0.7, art.INK)


def _thud(canvas: np.ndarray, point: art.Point, progress: float) -> None:
    for degrees in range(0, 360, 45):
        centre = art.towards(point, degrees, 8 + 18 * _ease_out(progress))
        art.disc(canvas, centre, 7 * (1 - progress), (232, 220, 198))
    art.stone(canvas, point)


def _verdict(scene: art.Scene, path: list[art.Point]) -> np.ndarray:
    canvas, cleared = _aftermath(scene, path), not scene.level.targets
    x, y = art.WIDTH / 2, 215
    art.stroke(canvas, [(x - 85, y), (x + 85, y)], 58, art.INK)
    words = "CLEARED!" if cleared else f"{scene.hits} OF {scene.target_count} HIT"
    art.text(canvas, words, (x, y - 1), 1.0, art.GOLD if cleared else art.CREAM)
    art.hud(canvas, scene)
    return canvas
