"""Work out what an observation space holds: pictures, vectors, and what can't be used."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from pixelpg.envs.faults import Fault
from pixelpg.errors import InputError
from pixelpg.settings import FrameSettings
from pixelpg.specs import Input, Path, Picture, Vector

MASK_KEY = "action_mask"
MAX_PICTURE_VALUES = 100_000_000
MAX_RESIZED_CHANNELS = 16  # a small grid with more planes than this isn't enlarged


def describe_inputs(
    space: Space, frames: FrameSettings, sample: Any = None
) -> tuple[tuple[Input, ...], list[str]]:
    """Return the network's inputs for this space, and a note on each thing assumed or skipped."""
    inputs: list[Input] = []
    notes: list[str] = []
    for path, leaf in _leaves(space, ()):
        if path == (MASK_KEY,):
            continue
        if isinstance(leaf, spaces.MultiBinary):
            leaf = spaces.Box(0, 1, leaf.shape, np.int8)
        if isinstance(leaf, spaces.Box) and math.prod(leaf.shape):
            inputs.append(_describe_box(path, leaf, frames, sample, notes))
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
    return tuple(inputs), notes


def offers_inputs(space: Space, inputs: Sequence[Input]) -> bool:
    """Whether the space has every leaf that these inputs read, in the same shape."""
    shapes = {path: leaf.shape for path, leaf in _leaves(space, ())}
    own = [spec for spec in inputs if spec.kind in ("picture", "vector")]
    return all(shapes.get(spec.path) == spec.source_shape for spec in own)


def label(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def pick(observation: Any, path: Path) -> Any:
    """Follow a path into a nested observation."""
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise Fault(f"{label(path)} is missing, though the observation space declares it") from None
    return observation


def _leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces
        for key, child in (
            children.items() if isinstance(children, Mapping) else enumerate(children)
        ):
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _describe_box(
    path: Path, box: spaces.Box, frames: FrameSettings, sample: Any, notes: list[str]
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
    if frames.crop:
        _, bottom, _, right = frames.crop
        if bottom > height or right > width:
            raise InputError(
                f"frames.crop {list(frames.crop)} reaches outside {name}, which is {height} high "
                f"and {width} wide. Give [top, bottom, left, right] inside the picture."
            )
    channels = math.prod(shape) // (height * width)
    size = (frames.size, frames.size)
    if channels > MAX_RESIZED_CHANNELS and max(height, width) < frames.size and not frames.crop:
        size = (height, width)
    low, high = frames.range or _value_range(name, box, path, sample, notes)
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
    )


def _height_axis(name: str, box: spaces.Box, layout: str, notes: list[str]) -> int | None:
    """The axis of the picture's rows, or None if the box is no picture."""
    shape = box.shape
    if len(shape) < 2 or layout == "flat":
        return None
    if layout != "auto":
        if len(layout) != len(shape):
            raise InputError(
                f"frames.layout {layout!r} has {len(layout)} axes, but {name} has shape {shape}. "
                "Give a letter for each axis, or leave the setting out."
            )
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


def _value_range(
    name: str, box: spaces.Box, path: Path, sample: Any, notes: list[str]
) -> Sequence[float]:
    low, high = float(box.low.min()), float(box.high.max())
    if box.dtype.itemsize == 1 and low < high:
        return low, high
    try:
        seen = np.asarray(pick(sample, path), np.float64).ravel()
        seen = seen[np.isfinite(seen)]
    except (TypeError, ValueError):  # the run reports a bad sample, with its step
        seen = np.zeros(0)
    spread = float(np.ptp(seen)) if seen.size else 0.0
    # Bounds far wider than the picture would leave it all one shade.
    if 0 < high - low < 1e30 and (not spread or high - low < 50 * spread):
        return low, high
    low = min(0.0, float(seen.min(initial=0.0)))
    peak = float(seen.max(initial=0.0))
    high = 1.0 if peak <= 1 else 255.0 if 32 < peak <= 255 else peak
    notes.append(f"{name} is taken to run from {low:g} to {high:g}; frames.range overrides that.")
    return low, high
