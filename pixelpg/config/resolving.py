"""Lay the user's settings over the recipe for their environment, and check the result."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from pydantic import BaseModel, ValidationError

from pixelpg.config.reading import MAX_FILE_BYTES, Layer, expand, merge, read_file, read_preset
from pixelpg.config.settings import CONFIG_VERSION, Config, LearnerSettings, TeamSettings
from pixelpg.errors import InputError, suggest

if TYPE_CHECKING:
    from pixelpg.learning.learner import Learner

RECIPES = Path(__file__).with_name("recipes.toml")
# The keys that format 1 lacked, as they then behaved. A run's own settings must repeat that run.
BEFORE_FORMAT_2 = {
    "model": {"differences": False, "start_at_zero": False},
    "learn": {"curiosity": 0.0},
}
Settings = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass
class Recipe:
    """The defaults that suit one environment, and why."""

    name: str
    additions: list[str] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)  # values worked out from the game
    reasons: list[str] = field(default_factory=list)


def user_layer(preset: str | None, config: Settings, flags: Mapping[str, Any]) -> Layer:
    """Preset, then file or dict, then the flags that were given."""
    return merge(
        read_preset(preset) if preset else {},
        read_file(Path(config)) if isinstance(config, str | os.PathLike) else expand(config or {}),
        expand({key: value for key, value in flags.items() if value is not None}),
    )


def resolve(user: Layer, recipe: Recipe, learner: "type[Learner]") -> Config:
    user = merge(BEFORE_FORMAT_2, user) if user.get("version") == 1 else user
    asked, book = validate(user), read_file(RECIPES)

    def defaults(encoder: str) -> Layer:
        names = ["any", recipe.name, *recipe.additions]
        other = recipe.name != "vector" and encoder.lower() != "fast"
        layers = [expand(each.get(name, {})) for name in names for each in (book, learner.defaults)]
        last = [expand(each.get("other_encoder", {})) for each in (book, learner.defaults) if other]
        return merge(*layers, expand(recipe.measured), *last)

    shared, teams = defaults(asked.model.encoder), {}
    for name in asked.teams:  # a team with another encoder than the run's gets what suits its own
        own = defaults(asked.for_team(name).model.encoder)
        if own["optim"] != shared["optim"]:
            given = user.get("optim", {})
            teams[name] = {"optim": {k: v for k, v in own["optim"].items() if k not in given}}
        if own.get("frames", {}).get("size", 0) > shared.get("frames", {}).get("size", 0):
            shared = merge(shared, {"frames": {"size": own["frames"]["size"]}})
    decided = {"recipe": recipe.name, "version": CONFIG_VERSION}
    config = validate(merge(shared, {"teams": teams}, user, decided))
    for team in ("", *config.teams):
        _own_settings(learner, config.for_team(team).learner)
    config = config.model_copy(update={"learner": _own_settings(learner, config.learner)})
    if len(to_toml(config).encode()) > MAX_FILE_BYTES:  # the run couldn't be opened again
        raise InputError(
            "the settings are over the limit of 1 MB. Put large data in a file, and name that file "
            "in env.kwargs."
        )
    return config


def validate(layer: Layer) -> Config:
    version = layer.get("version", CONFIG_VERSION)
    if isinstance(version, int) and version > CONFIG_VERSION:
        raise InputError(
            f"these settings are in format {version}, and this pixelpg reads up to "
            f"{CONFIG_VERSION}. Upgrade to a pixelpg that reads format {version}."
        )
    prefix = ""
    try:
        config = Config.model_validate(layer)
        for name in config.teams:
            prefix = f"teams.{name}."
            config.for_team(name)
    except ValidationError as error:
        raise InputError(_explain(error, prefix)) from None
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


def to_toml(config: Config) -> str:
    return tomli_w.dumps(config.model_dump(exclude_none=True))


def setting_names(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, declared in model.model_fields.items():
        if isinstance(declared.default, BaseModel):
            yield from setting_names(type(declared.default), f"{prefix}{name}.")
        else:
            yield prefix + name


def _own_settings(learner: "type[Learner]", given: Layer) -> Layer:
    known = learner.Settings.model_fields
    for key in given.keys() - known.keys():
        raise InputError(f"{learner.__name__} has no setting learner.{key}.{suggest(key, known)}")
    try:
        return learner.Settings.model_validate(given).model_dump(mode="json", exclude_none=True)
    except ValidationError as error:
        raise InputError(_explain(error, "learner.")) from None


def _explain(error: ValidationError, prefix: str) -> str:
    problem = error.errors()[0]
    location = [str(part) for part in problem["loc"] if isinstance(part, str)]
    key, value = ".".join(location), problem["input"]
    if problem["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:
            part, value = next(iter(value.items()))
            key += f".{part}"
        known = list(setting_names())
        if prefix:
            known = [prefix + name for name in setting_names(LearnerSettings)]
        elif location[0] == "teams" and len(location) > 1:
            known = [f"teams.{location[1]}.{name}" for name in TeamSettings.model_fields]
        elsewhere = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
        hint = f" Did you mean {' or '.join(map(repr, elsewhere))}?" if elsewhere else ""
        return (
            f"unknown setting {prefix + key!r}.{hint or suggest(prefix + key, known)} "
            "docs/settings.md lists them all."
        )
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    reason = reason.replace("a valid tuple", "a list")
    if problem["type"] in ("model_type", "dict_type"):
        reason = f"is a table: set one of its keys, as in {prefix}{key}.KEY=VALUE"
    return f"{prefix}{key} {reason} (got {value!r:.60})." if key else f"{reason}."
