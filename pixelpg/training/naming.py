"""Give names to the classes and functions in a user's settings, which are saved as text."""

import copy
from typing import Any

from pixelpg.config.reading import Layer
from pixelpg.envs.factory import name_of
from pixelpg.given import OBJECTS, Given


def with_names(user: Layer, *others: Any) -> tuple[Layer, Given]:
    """The settings with a name wherever code stood for an import path, and that code.

    `others` are the environment and the learner, which keep their own names.
    """
    objects: dict[str, Any] = {}

    def named(value: Any, place: str = "") -> Any:
        if isinstance(value, list | tuple):
            return [named(each, place) for each in value]
        if isinstance(value, dict) and "id" in value:  # a wrapper with its arguments
            return value | {"id": named(value["id"], place)}
        if isinstance(value, str):
            OBJECTS.pop(value, None)  # a notebook may have defined it anew
        if not callable(value):
            return value
        name = name_of(value)
        if place and name.endswith("<lambda>"):  # or it would pass for the game, or another's
            name += f"@{place}.{value.__code__.co_firstlineno}"
        elif place and name.startswith("<instance>"):
            name += f"@{place}"
        while objects.setdefault(name, value) is not value:
            name += "+"
        return name

    def renamed(table: Any, key: str, *deeper: str) -> Any:
        if not isinstance(table, dict):
            return table  # validation will name it
        table = copy.copy(table)
        for each in table.keys() if key == "*" else table.keys() & {key}:
            table[each] = renamed(table[each], *deeper) if deeper else named(table[each], key)
        return table

    named(list(others))
    for place in ("algo", "env.wrappers", "model.encoder", "teams.*.model.encoder"):
        user = renamed(user, *place.split("."))
    return user, Given(objects)
