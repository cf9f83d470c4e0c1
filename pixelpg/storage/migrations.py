"""Upgrade stored files as they are read, so that no other code knows an older format."""

import json
from collections.abc import Iterable
from typing import Any

from pixelpg.config.layers import Layer, merge
from pixelpg.config.settings import CONFIG_VERSION, Config
from pixelpg.errors import InputError
from pixelpg.specs import AgentSpecs, State

VERSIONS = {"config": CONFIG_VERSION, "policy": 4, "checkpoint": 4, "dataset": 1}
# The settings that each config format added, with the values that give the behaviour before it.
ADDED_SETTINGS: dict[int, Layer] = {
    2: {"model": {"differences": False, "start_at_zero": False}, "learn": {"curiosity": 0.0}},
    3: {
        "model": {"steady": False, "centre": False},
        "learn": {"sharpen": 1.0},
        "demos": {"displace": False},
    },
}
MOVED_GAMES = {
    "pixelpg.envs.slingshot.env:SlingshotEnv": "pixelpg/Slingshot-v0",
    "pixelpg.envs.traffic:TrafficEnv": "pixelpg/Traffic-v0",
}


def check_version(what: object, kind: str, version: int) -> None:
    if version > VERSIONS[kind]:
        raise InputError(
            f"{what} is in {kind} format {version}, and this pixelpg reads up to "
            f"{VERSIONS[kind]}. Upgrade to a pixelpg that reads format {version}."
        )


def upgrade_config(layer: Layer) -> Layer:
    """A run's own settings must repeat that run, whatever today's defaults are."""
    version = layer.get("version", CONFIG_VERSION)
    if not isinstance(version, int):
        return layer  # validation will name it
    check_version("the file of settings", "config", version)
    lacking = (values for added, values in ADDED_SETTINGS.items() if added > version)
    return _with_moved_game(merge(*lacking, layer))


def checksummed_part(version: int, tree: Any) -> Any:
    """Before format 3, an archive's checksum left its version out."""
    return [version, tree] if version >= 3 else tree


def upgrade_policy(policy: State) -> State:
    """A checkpoint is a policy too."""
    return _with_moved_game(policy)


def upgrade_checkpoint(checkpoint: State, config: Config) -> State:
    checkpoint["board"] = {"numbers": [], "wins": None} | checkpoint["board"]
    for worker in checkpoint["workers"]:
        worker["collector"].setdefault("calls", [])
        for own in worker["teams"].values():
            if own.pop("pixelpg.curiosity", None):  # its bonus was made for rewards of 1
                own["pixelpg.exploration"] = {"found": 1, "unit": 1.0}
    keeper = checkpoint["keeper"]
    keeper.setdefault("most_progress", 1.0)
    if "settled" not in keeper:  # before format 3, only the policy shows which settings made it
        shown = [{"frames": AgentSpecs.model_validate(checkpoint["layout"]).frame_settings()}]
        first, *others = (team["design"] for team in checkpoint["teams"].values())
        if all(other == first for other in others):
            learn = {"normalize_values": first["normalize_values"]}
            shown.append({"model": first["model"], "learn": learn})
        keeper["settled"] = merge(json.loads(config.model_dump_json()), *shown)
    return checkpoint


def upgrade_best(best: State, log_lines: Iterable[State]) -> State:
    """Before format 3, the score of best.safetensors was in the log alone."""
    if "eval_score" not in best:
        scores = (line.get("eval_score") for line in log_lines if line["step"] == best["step"])
        best["eval_score"] = next(scores, None)
    return best


def _with_moved_game(tree: State) -> State:
    name = tree["env"].get("id") if isinstance(tree.get("env"), dict) else None
    moved = isinstance(name, str) and name in MOVED_GAMES
    return merge(tree, {"env": {"id": MOVED_GAMES[str(name)]}}) if moved else tree
