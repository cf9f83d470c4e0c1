"""What a person sees while choosing an angle."""

import numpy as np

from pixelpg.games.slingshot import art, levels
from pixelpg.games.slingshot.env import SlingshotEnv

_PULL, _DOTS = 30, 7


def aimed(env: SlingshotEnv, angle: int) -> np.ndarray:
    """The sling drawn back, with dots along the line in which the stone would leave."""
    canvas, origin = art.field(env.level), art.to_pixels(*levels.SLING)
    for dot in range(_DOTS):
        art.disc(canvas, art.towards(origin, angle, 30 + 16 * dot), 3.5 - 0.3 * dot, art.CREAM)
    art.sling(canvas, angle, _PULL, loaded=True)
    art.hud(canvas, env._scene()._replace(angle=angle))
    return canvas
