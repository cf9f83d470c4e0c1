"""The user's settings, and those that a saved policy, a checkpoint or a dataset fixes."""

import contextlib
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pixelpg.algorithms import Q_LEARNING_ALGO, learner_tables, read_preset
from pixelpg.config.code_refs import WITHHELD, CodeRef
from pixelpg.config.layers import (
    Layer,
    Tables,
    UnknownSetting,
    expand,
    flatten,
    merge,
    nested,
    read_file,
    validate,
)
from pixelpg.config.setting_types import Fixed
from pixelpg.config.settings import Config, EnvSettings, ModelSettings, TeamSettings, entries
from pixelpg.errors import InputError, Untrusted, log
from pixelpg.specs import AgentSpecs, State
from pixelpg.storage.files import PathLike
from pixelpg.storage.migrations import upgrade_config
from pixelpg.storage.runs import CONFIG, METRICS, RunFolder
from pixelpg.storage.trust import Trust

# A dict or a TOML file, or as the command gives them, a file and a dict that goes over it.
Settings = Mapping[str, Any] | PathLike | tuple[PathLike | None, Layer] | None
Starts = Mapping[str, State]  # the policies with which teams start, by `teams.NAME.load`
SAME_GAME = {"id", "kwargs", "wrappers", "info", "max_steps", "from_pixels", "count", "timeout"}


def user_layer(preset: str | None, config: Settings, flags: Mapping[str, Any]) -> Layer:
    """Preset, then file or dict, then the flags that were given. Code becomes `CodeRef`s."""
    file, own = config if isinstance(config, tuple) else (config, None)
    if not isinstance(file, str | os.PathLike):
        file, own = None, own or file
    named = {key: value for key, value in flags.items() if value is not None}
    if "env" in named:
        named["env.id"] = CodeRef.of(named.pop("env"))
    given = merge(expand(own or {}), expand(named))
    from_file = upgrade_config(read_file(Path(file))) if file else {}
    if (
        file
        and (run := RunFolder.around(file)).inside(METRICS).exists()
        and Path(file).name == CONFIG
    ):
        try:
            Trust(run.path).settings(validate(from_file), given)
        except Untrusted as error:
            raise InputError(
                f"{error.reason} If you trust {run.path}, give those settings again yourself, or "
                f"copy {CONFIG} out of it and give the copy."
            ) from None
    presets = read_preset(preset) if preset else {}
    layer = merge(presets, from_file, upgrade_config(given))
    with contextlib.suppress(UnknownSetting):
        return validate(layer).given()
    # The name that was meant may be in a learner's table. Those load torch, so they come second.
    return validate(layer, learner_tables()).given()


def inherit(user: Layer, start_from: PathLike | None = None) -> tuple[Layer, Starts]:
    """The user's settings over those that their policies and demonstrations bring, whatever today's
    defaults are. Each policy is read once."""
    starts: dict[str, State] = {}
    if start_from is not None:
        path = str(RunFolder(start_from).path)
        starts[path] = _read_start(path, validate(user).model.encoder)
        user = _continuing(path, starts[path], user)
    asked, below = validate(user), Layer()
    for name, team in asked.teams.items():
        if team.load:
            starts[team.load] = starts.get(team.load) or _read_start(
                team.load, asked.encoders[name]
            )
            below = merge(_brought_by(team.load, starts[team.load], name, asked), below)
    if asked.demos.path:
        from pixelpg.datasets.sources import find_dataset, locate  # here, as few runs need it

        demos = locate(asked.demos.path).absolute()  # a resume may start elsewhere
        user = merge(user, {"demos": {"path": str(demos)}})
        for origin in find_dataset(demos).origins.values():
            if origin.frame_skip:
                below = merge({"env": {"frame_skip": origin.frame_skip}}, below)
    return merge(below, user), starts


def starting_team(start: State, team: str) -> str:
    """The team of a saved policy whose weights this team takes. A lone one serves any."""
    return team if team in start["teams"] else next(iter(start["teams"]))


def fixed_by_policy(start: State, team: str) -> Layer:
    """The settings that give this team's saved network."""
    from pixelpg.nets.policy import NetworkSpec  # here, as it loads torch

    spec = NetworkSpec.model_validate(start["teams"][starting_team(start, team)]["design"])
    tables = learner_tables() if spec.q_values else {}
    fixed: Layer = {}
    for entry in entries(validate({}, tables)):
        if Fixed.BY_POLICY in entry.tags:
            table, key = entry.path
            value = getattr(spec.model if table == "model" else spec, key)
            fixed = merge(fixed, nested(entry.path, value))
    return fixed


def fixed_by_checkpoint(config: Config, values: Layer | None = None) -> dict[tuple[str, ...], Any]:
    """Those of the `values`, or of the config's own, that a run keeps once it has a checkpoint."""
    tagged = [*entries(config), *entries(TeamSettings())]
    fixed = {entry.path for entry in tagged if any(isinstance(tag, Fixed) for tag in entry.tags)}
    as_saved = json.loads(json.dumps(config.model_dump() if values is None else values))
    return {
        path: value
        for path, value in flatten(as_saved).items()
        if (path[2:4] if path[0] == "teams" else path[:2]) in fixed and value not in ("", [])
    }


def undo_late_edits(asked: Config, checkpoint: State, tables: Tables) -> tuple[Config, list[str]]:
    """The settings that will really be used, and a notice for each edit that is undone."""
    old, new = (
        fixed_by_checkpoint(asked, checkpoint["keeper"]["settled"]),
        fixed_by_checkpoint(asked),
    )
    layer, notices = asked.model_dump(), []
    usual = fixed_by_checkpoint(validate({}, tables))  # also of settings newer than the checkpoint
    for path in sorted(old.keys() | new.keys()):
        before = old.get(path, usual.get(path))
        if before in (new.get(path), WITHHELD):
            continue
        if before is None:
            del functools.reduce(dict.__getitem__, path[:-1], layer)[path[-1]]
        else:
            layer = merge(layer, nested(path, before))
        notices.append(
            f"the edit to {'.'.join(path)} in config.toml can't take effect, since the checkpoint "
            f"fixes it. It {'is taken out' if before is None else f'goes back to {before!r}'}."
        )
    return validate(layer, tables), notices


def mismatch(setting: str, now: Any, had: Any, run: str) -> InputError:
    now, had = (list(value) if isinstance(value, tuple) else value for value in (now, had))
    return InputError(
        f"{setting} is {now!r} here, but {had!r} in the policy of {run}. Leave it out, and the "
        "policy's is used."
    )


def _read_start(run: str, encoder: CodeRef) -> State:
    """Training takes no `trust`: naming the encoder again is the user's word."""
    from pixelpg.storage.policies import read_policy  # here, as it loads torch

    try:
        state = read_policy(run, trust=encoder)
    except Untrusted as error:
        raise InputError(
            f"{error.reason} If you trust {run}, give that as model.encoder."
        ) from None
    return {key: state[key] for key in ("layout", "env", "step", "teams")}  # and not a replay


def _continuing(run: str, start: State, user: Layer) -> Layer:
    """For `start_from`: every team loads the policy, and what the user leaves open is as it was."""
    env, asked = EnvSettings.model_validate(start["env"]), validate(user)
    networks = {name: fixed_by_policy(start, name) for name in start["teams"]}
    for name, network in networks.items():
        free = {"freeze_encoder", "shift", "jitter"} & start["teams"][name]["design"][
            "model"
        ].keys()
        network["model"] |= {key: start["teams"][name]["design"]["model"][key] for key in free}
    first, *others = networks.values()
    kept: Layer = first if all(other == first for other in others) else {"teams": networks}
    kept = merge(kept, _grouping(_config_beside(run)), {"env": {"from_pixels": env.from_pixels}})
    if any(team["design"].get("q_values") for team in start["teams"].values()):
        kept["algo"] = Q_LEARNING_ALGO
    named = asked.env.id if "id" in asked.env.model_fields_set else None
    if "wrappers" in asked.env.model_fields_set:  # so the run's own need no trust
        env = env if Trust(run).trained_here else env.model_copy(update={"wrappers": ()})
    if named is None or named.name == env.id.name:
        try:
            kept["env"] = Trust(run).env(env, named).model_dump(include=SAME_GAME)
            kept["game"] = env.game.model_dump(exclude_defaults=True)
        except Untrusted as error:
            fix = (
                "Give its env.wrappers yourself."
                if env.wrappers
                else "Name the environment to train on."
            )
            raise InputError(f"{error.reason} {fix}") from None
    elif left := env.for_sharing().model_dump(
        include={"kwargs", "wrappers"}, exclude_defaults=True
    ):
        log.warning(f"{named} is another game than that of {run}, so it doesn't get {left}.")
    settings = merge(kept, {"teams": {name: {"load": run} for name in networks}}, user)
    config = validate(settings)
    for name in (name for name in networks if config.teams[name].load == run):
        for key, had in fixed_by_policy(start, name)["model"].items():
            if (now := getattr(config.for_team(name).model, key)) != had:
                raise mismatch(f"model.{key}", now, had, run)
    return settings


def _brought_by(run: str, start: State, team: str, asked: Config) -> Layer:
    """A loaded policy's preprocessing, and the settings that decide how its encoder learns."""
    before = _config_beside(run)
    unseen = {"size", "layout", "range"}  # a policy file doesn't say how these were set
    frames = before.frames.model_dump(include=unseen, exclude_defaults=True) if before else {}
    frames |= AgentSpecs.model_validate(start["layout"]).frame_settings()
    model = ModelSettings(**start["teams"][starting_team(start, team)]["design"]["model"])
    left = {"encoder", "freeze_encoder"} - asked.model.model_fields_set
    own = {
        key: getattr(model, key) for key in left if getattr(model, key) != getattr(asked.model, key)
    }
    layer = {"frames": frames, "env": {"frame_skip": start["env"]["frame_skip"]}}
    return layer | ({"teams": {team: {"model": own}}} if own else {})


def _config_beside(run: PathLike) -> Config | None:
    folder = RunFolder.around(run)
    with contextlib.suppress(InputError):  # the policy alone is enough
        if folder.inside(METRICS).is_file():
            return folder.read_config()
    return None


def _grouping(before: Config | None) -> Layer:
    if before is None:
        return {}
    layer = before.model_dump(include={"sharing", "neighbours"}, exclude_defaults=True)
    layer["teams"] = {name: {"agents": t.agents} for name, t in before.teams.items() if t.agents}
    return layer
