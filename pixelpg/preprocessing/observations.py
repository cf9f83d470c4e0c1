"""Work out what an observation space holds: pictures, vectors, and what can't be used."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from pixelpg.config.settings import FrameSettings
from pixelpg.errors import EnvFault, InputError
from pixelpg.specs import MAX_RESIZED_CHANNELS, Input, Keys, Picture, Vector

MASK_KEY = "action_mask"
MAX_PICTURE_VALUES = 100_000_000
FAINT = 50  # a picture that covers less than one part in so many of its range is all one shade


def describe_inputs(
    space: Space, frames: FrameSettings, samples: Sequence[Any] = ()
) -> tuple[tuple[Input, ...], list[str]]:
    """Return the network's inputs for this space, and a note on each thing assumed or skipped."""
    inputs: list[Input] = []
    notes: list[str] = []
    leaves = [(path, leaf) for path, leaf in _leaves(space, ()) if path != (MASK_KEY,)]
    _check_layout(frames.layout, [leaf.shape or () for _, leaf in leaves])
    for path, leaf in leaves:
        if isinstance(leaf, spaces.MultiBinary):
            leaf = spaces.Box(0, 1, leaf.shape, np.int8)
        if isinstance(leaf, spaces.Box) and leaf.low.size:
            inputs.append(_describe_box(path, leaf, frames, samples, notes))
        elif (
            isinstance(leaf, spaces.MultiDiscrete) and frames.layout == "hw" and leaf.nvec.ndim == 2
        ):
            low, high = int(leaf.start.min()), int((leaf.start + leaf.nvec).max()) - 1
            as_it_is = frames.model_copy(update={"size": 0, "grey": False, "range": (low, high)})
            board = _describe_box(path, spaces.Box(low, high, leaf.shape), as_it_is, (), notes)
            cells = {"categories": high - low + 1, "source_dtype": np.dtype(leaf.dtype).name}
            inputs.append(board.model_copy(update=cells))
        elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            inputs.append(
                Vector(
                    path=path,
                    source_shape=np.shape(sizes),
                    categories=np.ravel(sizes).tolist(),
                    starts=np.ravel(leaf.start).tolist(),
                )
            )
        else:
            notes.append(f"{label(path)} is skipped: a {type(leaf).__name__} can't be used.")
    if not inputs:
        raise InputError(
            f"nothing in the observation space {space} can be used. Give a Box, Discrete, "
            "MultiDiscrete or MultiBinary space, or set env.from_pixels=true."
        )
    if not any(isinstance(spec, Picture) for spec in inputs):  # or else the pictures show motion
        inputs = [spec.model_copy(update={"stack": frames.stack}) for spec in inputs]
    return tuple(inputs), notes


def offers_inputs(space: Space, inputs: Sequence[Input]) -> bool:
    """Whether the space has every leaf that these inputs read, in the same shape."""
    shapes = {path: leaf.shape for path, leaf in _leaves(space, ())}
    return all(shapes.get(spec.path) == spec.source_shape for spec in inputs)


def check_ranges(space: Space, inputs: Sequence[Input], samples: Sequence[Any]) -> None:
    """Refuse another game's pictures if its space says that they are on another scale."""
    leaves = dict(_leaves(space, ()))
    for spec in inputs:
        if not (isinstance(spec, Picture) and isinstance(box := leaves[spec.path], spaces.Box)):
            continue
        seen, low, high = _values_at(spec.path, samples), box.low.min(), box.high.max()
        margin, span = (spec.high - spec.low) / 2, float(high) - float(low)
        beyond = np.any((seen < spec.low - margin) | (seen > spec.high + margin))
        if 0 < span < margin or (beyond and 4 * margin < span < math.inf):
            raise InputError(
                f"this game's {label(spec.path)} runs from {low:g} to {high:g}, but the policy "
                f"learned from {spec.low:g} to {spec.high:g}. Scale it as it was in training."
            )


def label(path: Keys) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def pick(observation: Any, path: Keys) -> Any:
    """Follow a path into a nested observation."""
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise EnvFault(f"{label(path)} is missing") from None
    return as_array(observation) if hasattr(observation, "detach") else observation


def as_array(value: Any) -> np.ndarray:
    """An array, a PIL image or a tensor, on any device and with or without a gradient."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(value)


def _leaves(space: Space, path: Keys) -> Iterator[tuple[Keys, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces
        for key, child in (
            children.items() if isinstance(children, Mapping) else enumerate(children)
        ):
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _describe_box(
    path: Keys, box: spaces.Box, frames: FrameSettings, samples: Sequence[Any], notes: list[str]
) -> Input:
    name, shape = label(path), box.shape
    axis = _height_axis(name, box, frames.layout, notes)
    if axis is None:
        return Vector(path=path, source_shape=shape)
    if math.prod(shape) > MAX_PICTURE_VALUES:
        raise InputError(
            f"{name} has shape {shape}, over the limit of {MAX_PICTURE_VALUES:,} values. "
            "Make the environment's picture smaller."
        )
    height, width = shape[axis : axis + 2]
    top, bottom, left, right = frames.crop or (0, height, 0, width)
    if bottom > height or right > width:
        raise InputError(
            f"frames.crop {list(frames.crop)} reaches outside {name}, which is {height} high "
            f"and {width} wide. Give [top, bottom, left, right] inside the picture."
        )
    channels = math.prod(shape) // (height * width)
    size = (frames.size or bottom - top, frames.size or right - left)
    if channels > MAX_RESIZED_CHANNELS and max(height, width) < frames.size and not frames.crop:
        size = (height, width)
    if frames.grey and channels not in (1, 3):
        notes.append(f"frames.grey averages the {channels} channels of {name} into one.")
    seen = _values_at(path, samples)
    low, high = frames.range or _value_range(name, box, seen, notes)
    if seen.size and box.dtype.itemsize == 1 and np.ptp(seen) > FAINT * (high - low):
        notes.append(
            f"{name} is taken to run from {low:g} to {high:g}, but it ran from {seen.min():.4g} to "
            f"{seen.max():.4g}, so the network may see one shade. Set frames.range to suit it."
        )
    return Picture(
        path=path,
        source_shape=shape,
        source_dtype=box.dtype.name,
        height_axis=axis,
        low=low,
        high=high,
        crop=frames.crop,
        size=size,
        grey=frames.grey,
        stack=frames.stack,
        declared=not frames.range and (low, high) == (box.low.min(), box.high.max()),
    )


def _check_layout(layout: str, shapes: list[tuple[int, ...]]) -> None:
    pictures = [shape for shape in shapes if len(shape) > 1]
    if layout not in ("auto", "flat") and pictures and len(layout) not in map(len, pictures):
        raise InputError(
            f"frames.layout {layout!r} has {len(layout)} axes, but the observation has shape "
            f"{' and '.join(map(str, pictures))}. Give a letter for each axis, or leave it out."
        )


def _height_axis(name: str, box: spaces.Box, layout: str, notes: list[str]) -> int | None:
    """The axis of the picture's rows, or None if the box is no picture."""
    shape = box.shape
    if len(shape) < 2 or layout == "flat":
        return None
    if layout != "auto" and len(layout) == len(shape):
        return layout.index("h")

    def likeness(axis: int) -> tuple[bool, bool, int]:
        height, width = shape[axis : axis + 2]
        return min(height, width) > 4, height == width, height * width

    axis = max(range(len(shape) - 1), key=likeness)
    side = min(shape[axis : axis + 2])
    if side < (3 if len(shape) > 2 else 5 if box.dtype.itemsize == 1 else 16):
        notes.append(f"{name} of shape {shape} is read as a vector; frames.layout overrides that.")
        return None
    if side <= 4 or max((*shape[:axis], *shape[axis + 2 :], 1)) > 4:
        assumed = "c" * axis + "hw" + "c" * (len(shape) - axis - 2)
        notes.append(f"{name} of shape {shape} is read as {assumed}; frames.layout overrides that.")
    return axis


def _values_at(path: Keys, samples: Sequence[Any]) -> np.ndarray:
    """The least and the greatest finite value of each sample."""
    values = []
    for sample in samples:
        # The run reports a bad sample, with its step.
        with contextlib.suppress(TypeError, ValueError):
            seen = np.asarray(pick(sample, path), np.float64)
            values += [seen[np.isfinite(seen)].min(), seen[np.isfinite(seen)].max()]
    return np.array(values)


def _value_range(name: str, box: spaces.Box, seen: np.ndarray, notes: list[str]) -> Sequence[float]:
    """The values of black and white. Only 8-bit pictures are clipped to them."""
    declared = float(box.low.min()), float(box.high.max())
    least, most = (float(seen.min()), float(seen.max())) if seen.size else (0.0, 0.0)

    def suits(low: float, high: float) -> bool:
        return 0 < high - low < 1e9 and (least == most or (most - least) / (high - low) > 1 / FAINT)

    if box.dtype.itemsize == 1:
        if declared[0] < declared[1] and (
            not seen.size or declared[0] <= least <= most <= declared[1]
        ):
            return declared
        low, high = (-128.0, 127.0) if box.dtype.kind == "i" else (0.0, 255.0)
    elif (narrowest := _narrowest_bounds(box)) is not None:
        low, high = narrowest
    elif suits(*declared) and most - least < FAINT * (declared[1] - declared[0]):
        return declared
    else:
        usual = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
        fitting = (pair for pair in usual if pair[0] <= least <= most <= pair[1] and suits(*pair))
        low, high = next(fitting, (least, most if most > least else least + abs(least)))
    notes.append(f"{name} is taken to run from {low:g} to {high:g}; frames.range overrides that.")
    return low, high


def _narrowest_bounds(box: spaces.Box) -> tuple[float, float] | None:
    """The bounds of a channel that the others' would drown, such as colour beside depth."""
    spans = box.high.astype(np.float64) - box.low
    at = np.where(spans > 0, spans, np.inf).argmin()
    drowned = 0 < FAINT * spans.flat[at] < spans.max()
    return (float(box.low.flat[at]), float(box.high.flat[at])) if drowned else None
