"""Classes and functions that were given in place of import paths. Settings hold their names."""

from collections.abc import Iterable, Mapping
from typing import Any

OBJECTS: dict[str, Any] = {}  # by name; looked up before anything is imported


class Given(dict[str, Any]):
    """Makes these names stand for these objects, here and in any process that it is sent to."""

    def __init__(self, objects: Mapping[str, Any] = {}) -> None:
        super().__init__(objects)
        OBJECTS.update(objects)

    def __reduce__(self) -> tuple[Any, ...]:
        return Given, (dict(self),)


def wrapper_names(entries: Iterable[Any]) -> list[str]:
    return [str(entry.get("id") if isinstance(entry, Mapping) else entry) for entry in entries]
