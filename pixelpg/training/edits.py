"""Edits to config.toml that come too late, because the checkpoint has settled those settings."""

import re
from collections.abc import Iterator
from typing import Any

from pixelpg.config.reading import Layer, merge
from pixelpg.config.settings import Config
from pixelpg.nets.policy import Design
from pixelpg.specs import Layout
from pixelpg.training.inheriting import frame_settings, network_settings
from pixelpg.types import State

_OF_NETWORK = r"model\.(?!shift$).*|dqn\.dueling|learn\.(normalize_values|central_critic)"
SETTLED = re.compile(
    rf"(teams\..+\.)?({_OF_NETWORK})|teams\..+\.(agents|load)|(frames|neighbours)\..*|sharing",
    re.DOTALL,
)


def settled_settings(config: Config) -> Layer:
    """What a checkpoint remembers of its config."""
    return _settled(config.model_dump(mode="json"), keep=True)


def undo_late_edits(config: Config, state: State) -> tuple[Layer, list[str]]:
    """The settings that will really be used, and a notice for each edit that is undone."""
    now = settled_settings(config)
    before = state["keeper"].get("settled")
    if before is None:  # an older checkpoint, whose policy shows most of them
        designs = {name: Design.model_validate(t["design"]) for name, t in state["teams"].items()}
        shown = {"frames": frame_settings(Layout.model_validate(state["layout"]))}
        shown |= network_settings(designs)
        before = settled_settings(Config.model_validate(merge(config.model_dump(), shown)))
    old, new = dict(_flat(before)), dict(_flat(now))
    notices = [
        f"the edit to {key} in config.toml can't take effect, since the checkpoint settles it. "
        + (f"It goes back to {old[key]!r}." if key in old else "It is taken out.")
        for key in sorted(old.keys() | new.keys())
        if _is_edit(key, old, new)
    ]
    return merge(_settled(config.model_dump(mode="json"), keep=False), before), notices


def _is_edit(key: str, old: Layer, new: Layer) -> bool:
    """A team's table that was added for another key brings blanks, and a release new keys."""
    if key not in old:
        return new[key] not in ("", []) and key.startswith(("teams.", "neighbours.graph."))
    return old[key] != new.get(key)


def _settled(table: Layer, keep: bool, prefix: str = "") -> Layer:
    """The settled settings alone, or all but them."""
    part = {}
    for key, value in table.items():
        if isinstance(value, dict) and value:
            if inner := _settled(value, keep, f"{prefix}{key}."):
                part[key] = inner
        elif bool(SETTLED.fullmatch(prefix + key)) == keep:
            part[key] = value
    return part


def _flat(table: Layer, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
