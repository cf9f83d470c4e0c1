"""Which keys make which action, for any action space."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixelpg.datasets.likelihood import LoggedActions
from pixelpg.errors import InputError
from pixelpg.interactive.window import QUIT
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import pick
from pixelpg.specs import Actions

Keys = frozenset[str]
KeyName = Callable[[int | str], str]

PAIRS = [("left", "right"), ("down", "up"), *zip("asqzjkfgcb", "dwexlihtvn", strict=True)]
ARROWS = {"a": "left", "d": "right", "w": "up", "s": "down"}
BY_MEANING = {"left": "left", "right": "right", "up": "up", "forward": "up", "down": "down"}
OLD_CODES: dict[int | str, str] = {273: "up", 274: "down", 275: "right", 276: "left"}  # SDL 1's
SPARE = "left", "right", "up", "down", "space"
CONFIRM = "space", "return"
MOST_KEYED, NOTCHES, STRIDE = 10, 20, 5


def joystick() -> dict[tuple[str, ...], np.ndarray]:
    """The keys of continuous Atari, whose action is a radius, an angle and the button."""
    across, along = {"": 0, "left": -1, "right": 1}, {"": 0, "down": -1, "up": 1}
    actions = {}
    for keys in itertools.product(across, along, ("", "space")):
        x, y = across[keys[0]], along[keys[1]]
        action = bool(x or y), np.arctan2(y, x), bool(keys[2])
        actions[tuple(filter(None, keys))] = np.array(action, np.float32)
    return actions


@dataclass
class Dial:
    """One number of the flat action, which keys turn and which stays where it is left."""

    slot: int
    turns: dict[str, float]
    low: float
    high: float


class Controls:
    """In real time the game goes on, with the keys that are down. Otherwise it waits for one."""

    def __init__(self, actions: Actions, names: Sequence[str], real_time: bool) -> None:
        self._actions, self._logged = actions, LoggedActions(actions)
        self._codec, self._names, self.real_time = ActionCodec(actions), names, real_time
        self.idle = self._logged.flat(self._logged.rows(self._split(None)))[0]
        self._bindings: dict[Keys, np.ndarray] = {}
        self._dials: list[Dial] = []

    @property
    def keys(self) -> set[str]:
        return {key for keys in (*self._bindings, *(d.turns for d in self._dials)) for key in keys}

    def bind_defaults(self) -> None:
        sizes = self._actions.choices
        if self._actions.kind == "discrete" and sizes[0] <= MOST_KEYED:
            self._bind_options(sizes[0])
            return
        if self._actions.width > len(PAIRS):
            raise InputError(
                f"this game's actions have {self._actions.width} parts, and there are keys for "
                f"{len(PAIRS)}. Choose the actions that you need with --keys."
            )
        for slot, (less, more) in enumerate(PAIRS[: self._actions.width]):
            real = slot >= len(sizes)
            low, high, notch = (-1, 1, 2 / NOTCHES) if real else (0, sizes[slot] - 1, 1)
            if self.real_time and (real or high <= 2):
                ends = (-1, 1) if real else (1, high)
                for key, value in zip((less, more), ends, strict=True):
                    self._bindings[frozenset([key])] = self._with(slot, min(value, high))
                continue
            turns = {less: -notch, more: notch}
            if self._actions.width == 1:
                turns |= {"down": -STRIDE * notch, "up": STRIDE * notch}
                self.idle[slot] = 0 if real else (high + 1) // 2
            self._dials.append(Dial(slot, turns, low, high))

    def bind_game(self, keys: Mapping[Any, Any], name: KeyName) -> None:
        """Take what Gymnasium's `get_keys_to_action` gives. The arrows double W, A, S and D."""
        self.real_time = True
        for combination, action in keys.items():
            own = combination if isinstance(combination, tuple | str) else (combination,)
            columns = [np.asarray(pick(action, path))[None] for path in self._logged.leaves]
            self._bind(frozenset(name(OLD_CODES.get(key) or key) for key in own), columns)
        if not any(combination & {*ARROWS.values()} for combination in self._bindings):
            for combination, flat in list(self._bindings.items()):
                self._bindings[frozenset(ARROWS.get(key, key) for key in combination)] = flat

    def bind_text(self, text: str, name: KeyName) -> None:
        """Take `--keys`, such as `none=0,left=1,up+space=2`."""
        self.real_time = False
        for entry in text.split(","):
            keys, _, numbers = entry.partition("=")
            try:
                words = [word.strip() for word in keys.split("+")]
                combination = frozenset(name(word) for word in words if word.lower() != "none")
                if QUIT in combination:
                    raise ValueError(f"the window needs {QUIT} itself")
                self._bind(combination, self._split([float(word) for word in numbers.split()]))
            except ValueError as error:
                raise InputError(
                    f"--keys has {entry.strip()!r}: {error}. Give KEY=ACTION with commas between, "
                    "as in none=0,left=1,up+space=2, and spaces between an action's numbers."
                ) from None

    def action(self, pressed: Sequence[str], held: Collection[str]) -> np.ndarray | None:
        """The flat action to take now, or None to go on waiting."""
        for key, dial in itertools.product(pressed, self._dials):
            turned = self.idle[dial.slot] + dial.turns.get(key, 0)
            self.idle[dial.slot] = np.clip(round(turned, 6), dial.low, dial.high)
        down = {*pressed, *held}
        # Where keys disagree, the larger combination wins, and then the newer key.
        active = sorted(
            (keys for keys in self._bindings if keys <= down),
            key=lambda keys: (len(keys), bool(keys & {*pressed[-1:]})),
        )
        triggers = CONFIRM if self._dials else itertools.chain(*active)
        if not self.real_time and not {*pressed} & {*triggers}:
            return None
        flat = self.idle.copy()
        for keys in active:
            bound = self._bindings[keys]
            flat = bound.copy() if len(flat) == 1 else np.where(bound != self.idle, bound, flat)
        turned_slots = [dial.slot for dial in self._dials]
        flat[turned_slots] = self.idle[turned_slots]
        return flat

    def status(self) -> str:
        return f"    action {self._label(self.idle)}" if self._dials else ""

    def legend(self) -> list[str]:
        keys_of: dict[str, list[str]] = {}
        for keys, flat in self._bindings.items():
            if len(keys) == 1 or not all(frozenset([key]) in self._bindings for key in keys):
                keys_of.setdefault(self._label(flat), []).append("+".join(sorted(keys)).title())
        entries = [f"{' or '.join(keys)}: {label}" for label, keys in keys_of.items()]
        for dial in self._dials:
            less, more, *fast = (key.title() for key in dial.turns)
            part = "the action" if self._actions.width == 1 else f"part {dial.slot + 1}"
            entries.append(f"{less} and {more}: change {part}")
            entries += [f"{' and '.join(fast)}: by {STRIDE}"] if fast else []
        if self.real_time:
            return entries if self._dials else [*entries, f"No key: {self._label(self.idle)}"]
        return [*entries, "Space: take it"] if self._dials else entries

    def _bind_options(self, count: int) -> None:
        keys = {BY_MEANING[n]: i for i, n in enumerate(self._names) if n in BY_MEANING}
        if not keys and count == 2:
            keys = {"left": 0, "right": 1, "space": 1}
        elif not keys:  # in real time the first action is the one that needs no key
            keys = dict(zip(SPARE, range(self.real_time, count), strict=False))
        for key, option in (keys | {str(option): option for option in range(count)}).items():
            self._bindings[frozenset([key])] = self._with(0, option)

    def _bind(self, keys: Keys, columns: Sequence[np.ndarray]) -> None:
        flat = self._logged.flat(self._logged.rows(columns))[0]
        if keys:
            self._bindings[keys] = flat
        else:
            self.idle, self.real_time = flat, True

    def _with(self, slot: int, value: float) -> np.ndarray:
        flat = self.idle.copy()
        flat[slot] = value
        return flat

    def _split(self, numbers: Sequence[float] | None) -> list[np.ndarray]:
        """A column for each leaf. With no numbers: the first options, and values nearest 0."""
        leaves = self._logged.leaves.values()
        if numbers is None:
            return [
                np.clip([[0.0]], leaf.low, leaf.high)
                if leaf.kind == "box"
                else np.array([leaf.low])
                for leaf in leaves
            ]
        if len(numbers) != self._actions.width:
            raise ValueError(f"an action of this game has {self._actions.width} number(s)")
        return np.split(np.array([numbers]), np.cumsum([len(x.low) for x in leaves])[:-1], axis=1)

    def _label(self, flat: np.ndarray) -> str:
        if self._actions.kind == "discrete" and len(self._names) == self._actions.choices[0]:
            return self._names[int(flat[0])]
        action = self._codec.decode(flat)
        parts = (np.ravel(pick(action, path)) for path in self._logged.leaves)
        return " ".join(f"{value:.3g}" for part in parts for value in part.astype(float))
