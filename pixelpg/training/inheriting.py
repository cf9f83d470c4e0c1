"""The settings that a new run takes from the policies with which it starts."""

import contextlib
from typing import Any

from pixelpg.config.reading import Layer, merge
from pixelpg.config.resolving import validate
from pixelpg.config.settings import Config
from pixelpg.envs.factory import EnvLike
from pixelpg.errors import InputError, Untrusted, log
from pixelpg.nets.policy import Design
from pixelpg.preprocessing.observations import MAX_RESIZED_CHANNELS
from pixelpg.specs import Layout, Picture
from pixelpg.storage.own_runs import Ownership
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import METRICS, PathLike, RunFolder
from pixelpg.storage.trust import factory_for

FREE = ("weights", "freeze_encoder", "shift")  # the keys of `model` that shape no layer
STICKY = {"encoder", "freeze_encoder"}  # those that decide how a loaded network learns


def start_from(run: PathLike, user: Layer, env: EnvLike) -> tuple[Layer, EnvLike]:
    """Every team loads the run's policy, and what the user leaves open is as it was there."""
    asked, path = validate(user), str(RunFolder(run).path)
    saved = load_start(path, asked.model.encoder)
    before = _config_beside(run)
    designs = {name: policy.design for name, policy in saved.policies.items()}
    kept = merge(_grouping(before), network_settings(designs))
    kept["env"] = {"from_pixels": saved.env.from_pixels}
    if any(design.q_values for design in designs.values()):
        kept["algo"] = "dqn"
    if env is None and "id" not in asked.env.model_fields_set:
        try:
            factory = factory_for(saved.env, None, trust=False)
        except Untrusted as error:
            raise InputError(f"{error.reason} Name the environment to train on.") from None
        same = {"id", "kwargs", "wrappers", "info", "max_steps", "from_pixels"}
        kept["env"], env = factory.settings.model_dump(include=same), factory.given
    elif saved.env.wrappers and "wrappers" not in asked.env.model_fields_set:
        log.warning(f"the env.wrappers of {path} are left behind: {list(saved.env.wrappers)}.")
    settings = merge(kept, {"teams": {name: {"load": path} for name in saved.policies}}, user)
    _check_network(path, saved, validate(settings))
    return settings, env


def with_loaded_settings(user: Layer) -> Layer:
    """A policy that is loaded brings its own preprocessing, whatever today's defaults are."""
    asked = validate(user)
    kept: Layer = {}
    for name, team in asked.teams.items():
        if not team.load:
            continue
        model = asked.for_team(name).model
        saved, before = load_start(team.load, model.encoder), _config_beside(team.load)
        unseen = {"size", "layout", "range"}
        frames = before.frames.model_dump(include=unseen, exclude_defaults=True) if before else {}
        own: Layer = {"frames": frames | frame_settings(saved.layout)}
        own["env"] = {"frame_skip": saved.env.frame_skip}
        policy = saved.policies.get(name) or next(iter(saved.policies.values()))
        had = policy.design.model.model_dump(include=STICKY, exclude_defaults=True)
        if left := {key: had[key] for key in had.keys() - user.get("model", {}).keys()}:
            own["teams"] = {name: {"model": left}}
        kept = merge(own, kept)
    return merge(kept, user)


def objects_of_loaded(settings: Layer) -> dict[str, Any]:
    """The classes and functions that those runs were given, if this process trained them."""
    runs = [team.load for team in validate(settings).teams.values() if team.load]
    return {name: each for run in runs for name, each in Ownership(run).code.items()}


def load_start(run: str, encoder: str) -> SavedPolicy:
    """Training takes no --trust: naming the encoder again is the user's word."""
    try:
        return load_policy(run, trust=encoder)
    except Untrusted as error:
        raise InputError(
            f"{error.reason} If you trust {run}, give that as model.encoder."
        ) from None


def frame_settings(layout: Layout) -> Layer:
    """The `frames` that give these inputs."""
    specs = [spec for team in layout.teams.values() for spec in team.inputs]
    frames: Layer = {"stack": max(spec.stack for spec in specs)}
    for spec in specs:
        frames = spec.model_dump(include={"crop", "grey"}) | frames
        if isinstance(spec, Picture) and not _kept_its_size(spec):
            frames.setdefault("size", spec.size[0])
    return frames


def network_settings(designs: dict[str, Design]) -> Layer:
    """The settings that give these networks. They go under each team only where teams differ."""
    by_team = {}
    for name, design in designs.items():
        own = {"model": design.model.model_dump(exclude={"weights"})}
        own["learn"] = {"normalize_values": design.normalize_values}
        by_team[name] = own | ({"dqn": {"dueling": design.dueling}} if design.q_values else {})
    first, *others = by_team.values()
    return first if all(other == first for other in others) else {"teams": by_team}


def _kept_its_size(spec: Picture) -> bool:
    """As a small grid of many planes does, whatever `frames.size` is."""
    source = spec.source_shape[spec.height_axis : spec.height_axis + 2]
    return not spec.crop and spec.size == source and spec.source_channels > MAX_RESIZED_CHANNELS


def _config_beside(run: PathLike) -> Config | None:
    """A policy file knows its inputs, but not every setting that led to them."""
    folder = RunFolder.around(run)
    with contextlib.suppress(InputError):  # the policy alone has always been enough
        if folder.inside(METRICS).is_file():
            return folder.read_config()
    return None


def _grouping(before: Config | None) -> Layer:
    if before is None:
        return {}
    layer = before.model_dump(include={"sharing", "neighbours"}, exclude_defaults=True)
    layer["teams"] = {name: {"agents": t.agents} for name, t in before.teams.items() if t.agents}
    return layer


def _check_network(run: str, saved: SavedPolicy, config: Config) -> None:
    for name, policy in saved.policies.items():
        if config.teams[name].load != run:
            continue
        asked = config.for_team(name).model
        for key, had in policy.design.model:
            if key not in FREE and (now := getattr(asked, key)) != had:
                raise InputError(mismatch(f"model.{key}", now, had, run))


def mismatch(setting: str, now: Any, had: Any, run: str) -> str:
    now, had = (list(value) if isinstance(value, tuple) else value for value in (now, had))
    return (
        f"{setting} is {now!r} here, but {had!r} in the policy of {run}. Leave it out, and the "
        "policy's is used."
    )
