"""Read one layer of settings from a file, from `--set` flags or from a dict."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pixelpg.errors import InputError, suggest

Layer = dict[str, Any]
MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 16
# tomllib takes quadratic time and memory over a dotted key, so a huge one is refused unread.
ENDLESS_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""
)
PRESETS = Path(__file__).with_name("presets")


def read_file(path: Path) -> Layer:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of 1 MB for a config file. Is it one?")
        text = data.decode("utf-8-sig")
        if ENDLESS_KEY.search(text):
            raise RecursionError
        return expand(tomllib.loads(text))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} isn't UTF-8 text. Save it again as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path} isn't valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        raise InputError(f"{path} nests deeper than the limit of {MAX_NESTING} levels.") from None


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_preset(name: str) -> Layer:
    names = preset_names()
    if name.lower() not in names:
        raise InputError(
            f"unknown preset {name!r}.{suggest(name, names)} The presets are {', '.join(names)}."
        )
    return read_file(PRESETS / f"{name.lower()}.toml")


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Values are TOML where they parse as such, and text otherwise."""
    layers = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set needs KEY=VALUE, such as optim.lr=1e-3, not {assignment!r}.")
        layers.append(expand({key.strip(): _parse_value(text.strip())}))
    return merge(*layers)


def expand(values: Mapping[str, Any]) -> Layer:
    """Turn dotted keys at the top, such as `"model.core"`, into nested tables."""
    if not isinstance(values, Mapping):
        raise InputError(f"config should be a dict of settings or a file, not {values!r:.60}.")
    layers = []
    for key, value in values.items():
        for part in reversed(str(key).split(".")):
            value = {part: value}
        layers.append(_checked(value))
    return merge(*layers)


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Later layers win, key by key."""
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if both else value
    return merged


def _parse_value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d+)?", text):  # TOML wants digits on both sides
        return float(text)
    if re.match(r"[^\"'\[{]*[#\n]", text):  # TOML would drop the rest as a comment
        return text
    for spelling in (text, f"[{text}]"):
        try:
            value = tomllib.loads(f"value = {spelling}")["value"]
        except (ValueError, RecursionError):
            continue
        if isinstance(value, int | float | str | list | dict) and text:
            return value
        break  # a date or a time stays text
    return text


def _checked(value: Any, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"the settings nest deeper than the limit of {MAX_NESTING} levels.")
    if isinstance(value, Mapping):
        return {key: _checked(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_checked(item, depth + 1) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value  # numpy's numbers and arrays
