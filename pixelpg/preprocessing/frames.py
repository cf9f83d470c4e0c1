"""Turn one leaf of an observation into one input of the network."""

from typing import Any

import cv2
import numpy as np

from pixelpg.errors import EnvFault
from pixelpg.preprocessing.observations import as_array, label, pick
from pixelpg.specs import Input, Picture, Vector

_CHANNELS = 1, 3, 4


def prepare(spec: Input, observation: Any) -> np.ndarray:
    """Check and convert the leaf. The result never shares memory with the observation."""
    value = _checked(spec, pick(observation, spec.path))
    return _picture(spec, value) if isinstance(spec, Picture) else _vector(spec, value)


def push(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Drop the oldest frame of a stack and add the newest."""
    if stack.shape == frame.shape:
        return frame
    return np.concatenate([stack[..., frame.shape[-1] :], frame], axis=-1)


def renderings(rendered: Any) -> list[np.ndarray]:
    """What `render` returned, as pictures with their channels last: none, one or a list."""
    listed = isinstance(rendered, list | tuple) and all(map(_is_frame, rendered))
    pictures = []
    for frame in rendered if listed else [] if rendered is None else [rendered]:
        picture = as_array(frame.convert("RGB") if hasattr(frame, "getpalette") else frame)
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
    if array.dtype.kind == "f" and not np.isfinite(array).all():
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
    if picture.dtype.kind == "f" and spec.dtype == np.uint8 and (picture % 1).any():
        raise EnvFault(
            f"the {label(spec.path)} holds fractions, but the observation space declares "
            f"{spec.source_dtype}. Make the two agree."
        )
    scaled = ((picture - np.float64(spec.low)) * (255 / (spec.high - spec.low))).astype(np.float32)
    return np.rint(scaled).clip(0, 255).astype(np.uint8) if spec.dtype == np.uint8 else scaled
