"""The names of keys, which are the same for scripts and pages."""

import re
import string
from typing import NamedTuple

from pixelpg.errors import InputError, suggest


class Key(NamedTuple):
    constant: str  # pygame's, after `K_`
    key: str  # this and the rest are those of a browser's events
    code: str
    number: int


KEYS = {
    "left": Key("LEFT", "ArrowLeft", "ArrowLeft", 37),
    "right": Key("RIGHT", "ArrowRight", "ArrowRight", 39),
    "up": Key("UP", "ArrowUp", "ArrowUp", 38),
    "down": Key("DOWN", "ArrowDown", "ArrowDown", 40),
    "space": Key("SPACE", " ", "Space", 32),
    "return": Key("RETURN", "Enter", "Enter", 13),
    "escape": Key("ESCAPE", "Escape", "Escape", 27),
    "tab": Key("TAB", "Tab", "Tab", 9),
    "backspace": Key("BACKSPACE", "Backspace", "Backspace", 8),
    "shift": Key("LSHIFT", "Shift", "ShiftLeft", 16),
    "rshift": Key("RSHIFT", "Shift", "ShiftRight", 16),
    "ctrl": Key("LCTRL", "Control", "ControlLeft", 17),
    "rctrl": Key("RCTRL", "Control", "ControlRight", 17),
    "alt": Key("LALT", "Alt", "AltLeft", 18),
    "comma": Key("COMMA", ",", "Comma", 188),
    "period": Key("PERIOD", ".", "Period", 190),
    "slash": Key("SLASH", "/", "Slash", 191),
    **{c: Key(c, c, f"Key{c.upper()}", ord(c.upper())) for c in string.ascii_lowercase},
    **{c: Key(c, c, f"Digit{c}", ord(c)) for c in string.digits},
}
ALIASES = {"enter": "return", "esc": "escape", "lshift": "shift", "lctrl": "ctrl", "lalt": "alt"}
SDL_NAMES = {
    "shift": "left shift",
    "rshift": "right shift",
    "ctrl": "left ctrl",
    "rctrl": "right ctrl",
    "alt": "left alt",
    "comma": ",",
    "period": ".",
    "slash": "/",
}
CLICK = re.compile(r"click(?:@(\d+)x(\d+))?")
WAIT = "wait"


def read_keys(action: str, setting: str) -> tuple[str, ...]:
    """The keys of one action, such as `up+space`."""
    words = [word.strip().lower() for word in action.split("+")]
    names = tuple(ALIASES.get(word, word) for word in words)
    for name in (name for name in names if name not in KEYS):
        known = ", ".join(key for key in KEYS if len(key) > 1)
        raise InputError(
            f"{setting} has {name!r}, which is no key.{suggest(name, KEYS)} The keys are the "
            f"letters, the digits and {known}. Join those that are held together with +."
        )
    return names


def keys_in(source: str, is_page: bool) -> list[str]:
    """The keys that a game's text names. It may work out others as it runs."""
    return [name for name, key in KEYS.items() if re.search(_spellings(key, is_page), source)]


def _spellings(key: Key, is_page: bool) -> str:
    if not is_page:
        return rf"\b(K_{key.constant}|(?i:key(s|board)\.{key.constant}))\b"  # or Pygame Zero's
    text = rf"[\"'`]{re.escape(key.key)}[\"'`]"
    # A letter or a number is a key only where the code compares with it, or looks it up.
    compared = r"(?:(?i:key\w*(?:\.toLowerCase\(\))?|which|code)\s*(?:[!=]==?|\[)|\bcase)\s*"
    named = rf"\b{key.code}\b" if key.code.startswith(("Arrow", "Key")) else rf"[\"'.]{key.code}\b"
    return rf"{named}|{compared}(?:(?i:{text})|{key.number}\b)"
