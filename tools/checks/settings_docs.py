"""Write the tables of docs/settings.md from the fields and docstrings of the settings.

python tools/checks/settings_docs.py
"""

import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pixelpg.algorithms import DEFAULT_ALGO, LEARNERS, find_learner, learner_tables
from pixelpg.config.code_refs import CodeRef
from pixelpg.config.layers import validate
from pixelpg.config.settings import Config, TeamSettings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
RECIPES = Path(__file__).parents[2] / "pixelpg" / "config" / "recipes.toml"
MARKER = "<!-- tools/checks/settings_docs.py writes everything below. -->\n"
KINDS = {bool: "true, false", int: "whole number", float: "number", str: "text", CodeRef: "text"}


def page() -> str:
    written = PAGE.read_text("utf-8").partition(MARKER)[0]
    tables = [_recipes(), _table("The run", "", Config)]
    # What a user sets first comes first.
    config = validate({}, learner_tables())
    for name, section in sorted(config, key=lambda pair: pair[0] not in ("env", "frames")):
        if isinstance(section, BaseModel):
            tables.append(_table(f"`{name}`", f"{name}.", type(section)))
    tables.append(_table("`teams.NAME`", "teams.NAME.", TeamSettings))
    sections = ", ".join(f"`{name}`" for name in config.team_tables)
    return f"{written}{MARKER}{''.join(tables)}\nA team may also set its own {sections}.\n"


def _recipes() -> str:
    rows = ["\n### What the recipes set\n", "A learner's own values go over the general ones.\n"]
    rows += ["| Recipe or addition | Learner | Values |", "|---|---|---|"]
    owners = {"any": tomllib.loads(RECIPES.read_text("utf-8"))}
    owners |= {f"`{name}`": find_learner(name).defaults for name in LEARNERS}
    for recipe in dict.fromkeys(name for layers in owners.values() for name in layers):
        for owner, layers in owners.items():
            if values := ", ".join(_assignments(layers.get(recipe, {}))):
                rows.append(f"| `{recipe}` | {owner} | {values} |")
    return "\n".join(rows) + "\n"


def _assignments(layer: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in layer.items():
        if isinstance(value, dict):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield f"`{prefix}{key}={json.dumps(value)}`"


def _table(title: str, prefix: str, model: type[BaseModel]) -> str:
    rows = [f"\n### {title}\n", "| Key | Base default | Values | Meaning |", "|---|---|---|---|"]
    for name, field in model.model_fields.items():
        if field.description:
            value = DEFAULT_ALGO if prefix + name == "algo" else field.default
            default = "none" if value is None else f"`{json.dumps(value)}`"
            meaning = " ".join(field.description.split()).replace("|", "\\|")
            rows.append(f"| `{prefix}{name}` | {default} | {_values(field)} | {meaning} |")
    return "\n".join(rows) + "\n"


def _values(field: FieldInfo) -> str:
    kind, origin = field.annotation, get_origin(field.annotation)
    if origin is Literal:
        return ", ".join(f"`{option}`" for option in get_args(kind))
    if kind == float | tuple[float, ...]:
        return "[schedule](#schedules)"
    words = [KINDS.get(kind) or {tuple: "list", dict: "table"}.get(origin, "number")]
    for bound, phrase, tightest in (("ge", "from", max), ("gt", "above", max), ("le", "to", min)):
        if found := [getattr(rule, bound) for rule in field.metadata if hasattr(rule, bound)]:
            words.append(f"{phrase} {tightest(found):,}")
    return " ".join(words)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
