"""Translate between the network's flat actions and members of an action space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from pixelpg.errors import EnvFault, InputError
from pixelpg.specs import Actions


def describe_actions(space: Space) -> Actions:
    if isinstance(space, spaces.Dict):
        children = tuple(map(describe_actions, space.values()))
        return Actions(kind="dict", keys=tuple(space.keys()), children=children)
    if isinstance(space, spaces.Tuple):
        return Actions(kind="tuple", children=tuple(map(describe_actions, space)))
    kind: Any
    low: Any
    high: Any
    if isinstance(space, spaces.Discrete):
        kind, low, high = "discrete", int(space.start), int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "choices", space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "choices", np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        # A box of whole numbers stores a missing bound as the limit of its type.
        kind, low = "box", np.where(space.bounded_below, space.low, -np.inf)
        high = np.where(space.bounded_above, space.high, np.inf)
    else:
        raise InputError(
            f"the action space {space} can't be used. Give Discrete, MultiDiscrete, MultiBinary "
            "or Box spaces from Gymnasium, alone or in a Dict or Tuple."
        )
    return Actions(
        kind=kind,
        shape=np.shape(low),
        dtype=np.dtype(space.dtype).name,
        low=np.ravel(low).astype(float).tolist(),
        high=np.ravel(high).astype(float).tolist(),
    )


def finite_span(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre and half-width that map the network's -1..1 onto a box, for any bounds."""
    # Spaces often spell "no bound" as the largest float.
    has_low, has_high = low > -1e30, high < 1e30
    low = np.where(has_low, low, np.where(has_high, high - 2, -1.0))
    high = np.where(has_high, high, low + 2)
    return (high + low) / 2, (high - low) / 2


class ActionCodec:
    def __init__(self, spec: Actions) -> None:
        self.spec = spec
        self._sizes = spec.choices
        self._children = [ActionCodec(child) for child in spec.children]
        self._low, self._high = np.array(spec.low), np.array(spec.high)
        self._centre, self._half_width = finite_span(self._low, self._high)
        self._dimensions = spec.dimensions
        self.all_legal = np.arange(spec.mask_shape[1]) < np.array(self._sizes, int)[:, None]

    def decode(self, flat: np.ndarray) -> Any:
        """The member of the action space that a flat action stands for."""
        return self._decode(flat, flat[len(self._sizes) :])

    def decode_all(self, flat: np.ndarray) -> list[Any]:
        if self.spec.kind == "discrete" and self.spec.dtype == "int64":  # the commonest, at once
            return (flat[:, 0].astype(np.int64) + int(self.spec.low[0])).tolist()
        return list(map(self.decode, flat))

    def _decode(self, choices: np.ndarray, reals: np.ndarray) -> Any:
        spec = self.spec
        if spec.kind == "discrete":
            action = int(choices.item(0) + spec.low[0])
            return action if spec.dtype == "int64" else np.dtype(spec.dtype).type(action)
        if spec.kind == "choices":
            return (choices + self._low).astype(spec.dtype).reshape(spec.shape)
        if spec.kind == "box":
            values = (self._centre + self._half_width * reals).clip(self._low, self._high)
            if np.dtype(spec.dtype).kind != "f":
                values = np.rint(values)
            return values.astype(spec.dtype).reshape(spec.shape)
        parts = []
        for child in self._children:
            parts.append(child._decode(choices[: len(child._sizes)], reals[: child._dimensions]))
            choices, reals = choices[len(child._sizes) :], reals[child._dimensions :]
        return dict(zip(spec.keys, parts, strict=True)) if spec.kind == "dict" else tuple(parts)

    def any_legal(self, mask: Any) -> Any:
        """Some action that the mask allows, for when the choice doesn't matter."""
        try:
            legal = self.mask(mask)
        except EnvFault:  # a final position, where the action is ignored
            legal = self.all_legal
        return self._decode(legal.argmax(axis=1), np.zeros(self._dimensions))

    def mask(self, given: Any) -> np.ndarray:
        """Check a legal-move mask and lay it out as a padded row for each choice."""
        if given is None or not self._sizes:
            return self.all_legal
        flat = self._flatten(given)
        if flat.size == self.all_legal.size > sum(self._sizes):
            flat = flat[self.all_legal.ravel()]  # already padded
        if flat.size != sum(self._sizes):
            raise EnvFault(
                f"the action mask has {flat.size} entries, but the action space has "
                f"{sum(self._sizes)} options. Give one entry for each, true where it is legal."
            )
        if not ((flat == 0) | (flat == 1)).all():
            raise EnvFault(f"the action mask should hold only 0 and 1, but is {given!r:.80}")
        mask = np.zeros_like(self.all_legal)
        mask[self.all_legal] = flat
        if not mask.any(axis=1).all():
            raise EnvFault(
                "the action mask allows no legal action. End the episode, or allow at least one."
            )
        return mask

    def _flatten(self, given: Any) -> np.ndarray:
        if given is None:
            return np.ones(sum(self._sizes))
        if isinstance(given, Mapping) and self.spec.kind == "dict":
            if unknown := [key for key in given if key not in self.spec.keys]:
                raise EnvFault(
                    f"the action mask has the keys {unknown}, but the action space has "
                    f"{list(self.spec.keys)}. Make the two agree."
                )
            given = [given.get(key) for key in self.spec.keys]
        if isinstance(given, list | tuple) and len(given) == len(self._children) > 0:
            pairs = zip(self._children, given, strict=True)
            return np.concatenate([child._flatten(part) for child, part in pairs])
        return _concatenate(given)


def _concatenate(nested: Any) -> np.ndarray:
    if isinstance(nested, list | tuple) and nested and not np.isscalar(nested[0]):
        return np.concatenate([_concatenate(part) for part in nested])
    return np.ravel(nested)
