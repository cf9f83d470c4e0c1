"""Read layers of settings, check them, and lay the user's over the defaults for their game."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from pixelpg.config.settings import Config, Section, TeamSettings, entries
from pixelpg.errors import InputError, brief, suggest

Layer = dict[str, Any]
MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 16
# tomllib takes quadratic time and memory over a dotted key, so a huge one is refused unread.
ENDLESS_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""
)
RECIPES = Path(__file__).with_name("recipes.toml")
Tables = Mapping[str, type[Section]]  # the learners' tables of settings, by name
Table = TypeVar("Table", bound=Section)


class UnknownSetting(InputError):
    pass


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


def flatten(layer: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """Each value of a layer, by the keys that lead to it."""
    flat: dict[tuple[str, ...], Any] = {}
    for key, value in layer.items():
        is_table = isinstance(value, Mapping)
        flat |= flatten(value, (*path, key)) if is_table else {(*path, key): value}
    return flat


def nested(path: Sequence[Any], value: Any) -> Any:
    """The layer that holds one value."""
    return {path[0]: nested(path[1:], value)} if path else value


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


@dataclass
class Recipe:
    """The defaults that suit one environment, and why."""

    name: str
    additions: list[str] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)  # values worked out from the game
    reasons: list[str] = field(default_factory=list)


def default_layer(asked: Config, recipe: Recipe, own: Mapping[str, Mapping[str, Any]]) -> Layer:
    """What lies beneath the user's settings. `own` are the learner's defaults."""
    book = read_file(RECIPES)

    def for_encoder(encoder: str) -> Layer:
        def named(*names: str) -> list[Layer]:
            return [expand(source.get(name, {})) for name in names for source in (book, own)]

        other = recipe.name != "vector" and encoder.lower() != "fast"
        names = [recipe.name, *recipe.additions, *(["other_encoder"] if other else [])]
        specific = flatten(merge(*(expand(own.get(name, {})) for name in names)))
        # The learner's defaults for any recipe give way only to its own for this one.
        general = flatten(expand(own.get("any", {}))).items()
        return merge(
            *named(recipe.name, *recipe.additions),
            expand(recipe.measured),
            *(named("other_encoder") if other else []),
            *(nested(path, value) for path, value in general if path not in specific),
        )

    shared, teams = for_encoder(asked.model.encoder), {}
    for name in asked.teams:  # a team with another encoder than the run's gets what suits its own
        suited = for_encoder(asked.encoders[name])
        if suited["optim"] != shared["optim"]:
            left = suited["optim"].keys() - asked.optim.model_fields_set
            teams[name] = {"optim": {key: suited["optim"][key] for key in sorted(left)}}
        if suited.get("frames", {}).get("size", 0) > shared.get("frames", {}).get("size", 0):
            shared = merge(shared, {"frames": {"size": suited["frames"]["size"]}})
    return merge(shared, {"teams": teams})


def validate(layer: Layer, tables: Tables | None = None) -> Config:
    """Without `tables`, which need torch, the learners' own settings are kept unchecked."""
    tables = tables or {}
    own = {name: check_table(t, layer.get(name, {}), f"{name}.") for name, t in tables.items()}
    known = setting_names(Config.model_validate(own))
    config = check_table(Config, layer | own, known=known)
    for name, value in (config.model_extra or {}).items():
        if name not in own and (tables or not isinstance(value, dict)):
            raise _unknown(name, value, known)
    for name in config.teams:
        _check_team(config, name, strict=bool(tables))
    for key, value in config.env.model_dump(include={"kwargs", "wrappers"}).items():
        try:
            json.dumps(value), tomli_w.dumps({key: value}).encode()
        except (TypeError, ValueError) as error:
            made = "makes" if key == "kwargs" else "wraps"
            raise InputError(
                f"env.{key} can't be saved with the run: {error}. Keep to numbers, text, lists and "
                f"tables, or give a function that {made} the environment."
            ) from None
    return config


def check_table(
    table: type[Table], values: Any, prefix: str = "", known: Sequence[str] = ()
) -> Table:
    """The checked values, or an error that names the setting and the fix."""
    try:
        return table.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    key = prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))
    key, value = key.rstrip("."), problem["input"]
    if problem["type"] == "extra_forbidden":
        own = [prefix + name for name in setting_names(table.model_construct())]
        raise _unknown(key, value, [*own, *(known or setting_names(Config()))])
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "tuple_type":
        reason = "should be a list"
    elif problem["type"] in ("model_type", "dict_type"):
        reason = f"is a table: set one of its keys, as in {key}.KEY=VALUE"
    raise InputError(f"{key} {reason} (got {brief(value)}).")


def to_toml(config: Config) -> str:
    return tomli_w.dumps(config.model_dump(exclude_none=True))


def setting_names(section: Section) -> list[str]:
    return [entry.key for entry in entries(section)]


def _check_team(config: Config, name: str, strict: bool) -> None:
    prefix = f"teams.{name}."
    for key, own in config.teams[name].tables.items():
        shared = getattr(config, key) if key in config.team_tables else None
        if shared is not None and not isinstance(own, dict):
            raise InputError(f"{prefix}{key} is a table: set one of its keys.")
        if not isinstance(own, dict) or (strict and shared is None):
            known = [*TeamSettings.model_fields, *setting_names(config.for_team(""))]
            raise _unknown(prefix + key, own, [prefix + each for each in known])
        if isinstance(shared, Section):
            check_table(type(shared), dict(shared) | own, f"{prefix}{key}.")
    for key in config.teams[name].tables.get("learn", {}).keys() & {"rollout_steps", "life_loss"}:
        raise InputError(f"all teams share learn.{key}; set it outside teams.{name}.")


def _unknown(key: str, value: Any, known: list[str]) -> UnknownSetting:
    if isinstance(value, dict):
        key = ".".join((key, *next(iter(flatten(value)), ())))
    elsewhere = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
    hint = f" Did you mean {' or '.join(map(repr, dict.fromkeys(elsewhere)))}?" if elsewhere else ""
    hint = hint or suggest(key, known)
    return UnknownSetting(f"unknown setting {key!r}.{hint} docs/settings.md lists them all.")
