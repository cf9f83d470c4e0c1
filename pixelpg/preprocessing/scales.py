"""Catch pictures on another scale than a policy learned from, such as bytes for floats 0..1."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from pixelpg.errors import EnvFault, log
from pixelpg.preprocessing.observations import FAINT, label, pick
from pixelpg.specs import Layout, Picture

# Any other range was guessed from a few frames, which the game itself may well go beyond.
USUAL_RANGES = (0, 1), (-1, 1), (0, 255)


class ScaleCheck:
    """Refuses what can only be another scale, and gives one notice for what may be.

    One picture on the right scale settles it, as a game may later go beyond its usual range.
    """

    def __init__(self, layout: Layout) -> None:
        self._pictures = {
            agent: [
                spec
                for spec in team.inputs
                if isinstance(spec, Picture) and (spec.low, spec.high) in USUAL_RANGES
            ]
            for agent, team in layout.agents.items()
        }
        self._noticed = False
        self._settled: set[tuple[Picture, np.dtype]] = set()

    def see(self, observations: Mapping[str, Any]) -> None:
        for agent, observation in observations.items():
            for spec in self._pictures.get(agent, ()):
                picture = np.zeros(0)
                with contextlib.suppress(TypeError, ValueError):  # preprocessing reports these
                    picture = np.asarray(pick(observation, spec.path))
                as_trained = picture.dtype == spec.source_dtype == "uint8" and spec.high == 255
                if picture.size and picture.dtype.kind in "uif" and not as_trained:
                    self._check(spec, picture)

    def _check(self, spec: Picture, picture: np.ndarray) -> None:
        if (spec, picture.dtype) in self._settled:
            return
        least, most, span = float(picture.min()), float(picture.max()), spec.high - spec.low
        if picture.shape != spec.source_shape or not np.isfinite([least, most]).all():
            return
        faint = spec.high == 255 and picture.dtype.kind == "f" and -1 <= least < most <= 1
        plane = spec.height_axis, spec.height_axis + 1
        lows, highs = picture.min(plane), picture.max(plane)
        beyond = (lows < spec.low - span / 2) | (highs > spec.high + span / 2)
        # One varied channel within the range is enough, as colour may lie beside depth.
        if not (faint or (beyond.any() and np.all(beyond | (lows == highs)))):
            self._settled |= {(spec, picture.dtype)} if least < most else set()
            return
        message = (
            f"the {label(spec.path)} is {picture.dtype} from {least:.4g} to {most:.4g}, but the "
            f"policy learned from {spec.source_dtype} from {spec.low:g} to {spec.high:g}. Scale "
            "it as it was in training."
        )
        if most - least >= FAINT * span:
            raise EnvFault(message)
        if not self._noticed:
            log.warning(message)
            self._noticed = True
