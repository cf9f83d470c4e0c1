"""Check one leaf of an observation, and turn it into one frame of the network's input."""

import contextlib
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from pixelpg.errors import EnvFault, log
from pixelpg.preprocessing.observations import FAINT, as_array, label, pick
from pixelpg.specs import AgentSpecs, Input, Picture, Vector

_CHANNELS = 1, 3, 4
# Any other range was guessed from a few frames, which the game itself may well go beyond.
USUAL_RANGES = (0, 1), (-1, 1), (0, 255)
OTHER_SCALE = 4  # times the span that the space declared


def prepare(spec: Input, observation: Any) -> np.ndarray:
    """Check and convert the leaf. The result never shares memory with the observation."""
    value = _checked(spec, pick(observation, spec.path))
    return _picture(spec, value) if spec.kind == "picture" else _vector(spec, value)


def renderings(rendered: Any) -> list[np.ndarray]:
    """What `render` returned, as pictures with their channels last: none, one or a list."""
    listed = isinstance(rendered, list | tuple) and all(map(_is_frame, rendered))
    pictures = []
    for frame in rendered if listed else [] if rendered is None else [rendered]:
        picture = as_array(frame.convert("RGB") if hasattr(frame, "getpalette") else frame)
        while picture.ndim > 3 and len(picture) == 1:  # a batch of one
            picture = picture[0]
        if picture.ndim == 3 and picture.shape[0] in _CHANNELS and picture.shape[2] > 4:
            picture = np.moveaxis(picture, 0, -1)
        if picture.ndim not in (2, 3) or not picture.size or picture.dtype.kind not in "buif":
            raise EnvFault(f"`render` should give a height x width x 3 array, not {picture.shape}")
        pictures.append(picture)
    return pictures


def _is_frame(value: Any) -> bool:
    return hasattr(value, "getpalette") or getattr(value, "ndim", 0) >= 2


def _checked(spec: Input, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "buif":
        raise EnvFault(f"the {label(spec.path)} should be numbers, but is {value!r:.60}")
    if array.shape != spec.source_shape:
        if array.size != 1 or np.prod(spec.source_shape) != 1:
            raise EnvFault(
                f"the {label(spec.path)} has shape {array.shape}, but the observation space "
                f"declares {spec.source_shape}. Make the two agree."
            )
        array = array.reshape(spec.source_shape)
    # On a short vector, a search for a false byte is many times faster than `all`.
    if array.dtype.kind == "f" and 0 in np.isfinite(array).tobytes():
        raise EnvFault(f"the {label(spec.path)} holds NaN or infinity. Return finite values.")
    return array


def _vector(spec: Vector, array: np.ndarray) -> np.ndarray:
    if not spec.categories:
        return array.astype(np.float32).ravel()
    index = array.ravel().astype(np.int64) - spec.starts
    if (index < 0).any() or (index >= spec.categories).any():
        raise EnvFault(f"the {label(spec.path)} is {array}, outside its observation space")
    hot = np.zeros(spec.channels, np.float32)
    hot[np.cumsum(spec.categories) - spec.categories + index] = 1
    return hot


def _picture(spec: Picture, source: np.ndarray) -> np.ndarray:
    axis = spec.height_axis
    picture = np.moveaxis(source, (axis, axis + 1), (0, 1)) if axis else source
    if picture.dtype == np.uint8 and picture.shape[2:] == (3,) and _is_transposed(picture):
        picture = cv2.transpose(picture.swapaxes(0, 1))  # far faster than the copy in `resize`
    if spec.crop:
        top, bottom, left, right = spec.crop
        picture = picture[top:bottom, left:right]
    if spec.categories:
        return np.uint8(255) * (picture[..., None] == spec.low + np.arange(spec.categories))
    picture = _to_byte_range(spec, picture.reshape(*picture.shape[:2], -1))
    if spec.grey and picture.shape[2] == 3:
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
    elif spec.grey and picture.shape[2] > 1:
        picture = picture.mean(axis=2, keepdims=True).astype(spec.dtype)
    if picture.shape[:2] == spec.size:
        return picture.copy()
    # OpenCV's area resize takes at most four channels.
    parts = [
        cv2.resize(picture[..., start : start + 4], spec.size[::-1], interpolation=cv2.INTER_AREA)
        for start in range(0, picture.shape[2], 4)
    ]
    return np.concatenate([part.reshape(*spec.size, -1) for part in parts], axis=2)


def _is_transposed(picture: np.ndarray) -> bool:
    """As the screens of games that draw with pygame are."""
    return picture.swapaxes(0, 1).flags.c_contiguous and not picture.flags.c_contiguous


def _to_byte_range(spec: Picture, picture: np.ndarray) -> np.ndarray:
    if picture.dtype == spec.dtype and (spec.low, spec.high) == (0, 255):
        return picture
    # Fractions on the scale of the bytes are rounded. On another, they stay within 1, or clipping
    # would take over a tenth of them away, as it does when they are centred on zero.
    if (
        picture.dtype.kind == "f"
        and spec.dtype == np.uint8
        and (picture % 1).any()
        and (
            np.abs(picture).max() <= 1 < spec.high
            or np.abs(picture - picture.clip(spec.low, spec.high)).mean()
            > np.abs(picture).mean() / 10
        )
    ):
        raise EnvFault(
            f"the {label(spec.path)} holds fractions from {picture.min():.4g} to "
            f"{picture.max():.4g}, but the space that training saw declares {spec.source_dtype} "
            f"from {spec.low:g} to {spec.high:g}. Make the two agree."
        )
    scaled = ((picture - np.float64(spec.low)) * (255 / (spec.high - spec.low))).astype(np.float32)
    return np.rint(scaled).clip(0, 255).astype(np.uint8) if spec.dtype == np.uint8 else scaled


class ScaleCheck:
    """Catches pictures on another scale than a policy learned from, such as bytes for floats.

    It refuses what can only be another scale, and gives one notice for what may be. After one
    picture on the right scale it checks no more, as a game may later leave its usual range.
    """

    def __init__(self, specs: AgentSpecs) -> None:
        self._pictures = {
            agent: [
                spec
                for spec in team.inputs
                if isinstance(spec, Picture)
                and (spec.declared or (spec.low, spec.high) in USUAL_RANGES)
            ]
            for agent, team in specs.agents.items()
        }
        self._noticed = False
        self._confirmed: set[tuple[Picture, np.dtype]] = set()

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
        if (spec, picture.dtype) in self._confirmed:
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
            self._confirmed |= {(spec, picture.dtype)} if least < most else set()
            return
        message = (
            f"the {label(spec.path)} is {picture.dtype} from {least:.4g} to {most:.4g}, but the "
            f"policy learned from {spec.source_dtype} from {spec.low:g} to {spec.high:g}. Scale "
            "it as it was in training."
        )
        if most - least >= (OTHER_SCALE if spec.declared else FAINT) * span:
            raise EnvFault(message)
        if not self._noticed:
            log.warning(message)
            self._noticed = True
