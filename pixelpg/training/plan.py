"""From what the user asked for to a full config and layout."""

from dataclasses import dataclass

from pixelpg.config.reading import Layer, merge
from pixelpg.config.resolving import resolve, validate
from pixelpg.envs.source import EnvLike, Source, name_of
from pixelpg.envs.survey import Survey, lay_out, survey
from pixelpg.errors import InputError
from pixelpg.settings import Config
from pixelpg.specs import Layout


@dataclass
class Plan:
    config: Config
    source: Source
    found: Survey
    layout: Layout
    notes: list[str]  # what was assumed or skipped


def make_plan(user: Layer, env: EnvLike = None) -> Plan:
    if env is not None:
        user = merge(user, {"env": {"id": name_of(env)}})
    source = Source(validate(user).env, env)
    return plan_for(user, source, survey(source))


def plan_for(user: Layer, source: Source, found: Survey) -> Plan:
    kind = "pixels" if has_pictures(lay_out(found, validate(user))[0]) else "vector"
    if source.atari and kind == "pixels":
        kind, user = "atari", merge(_loaded_frame_size(validate(user)), user)
    config = resolve(user, kind)
    if found.vector_count or source.single:
        env = config.env.model_copy(update={"count": found.vector_count or 1})
        config = config.model_copy(update={"env": env})
    if source.single and (config.workers > 1 or config.eval.every):
        raise InputError(
            "workers and eval.every need more environments than the one instance given. "
            "Give a function that makes the environment."
        )
    layout, notes = lay_out(found, config)
    if all(name in config.teams and config.teams[name].frozen for name in layout.teams):
        raise InputError(
            "every team is frozen, so nothing would learn. Use `pixelpg eval` instead."
        )
    return Plan(config, Source(config.env, source.given), found, layout, notes)


def _loaded_frame_size(asked: Config) -> Layer:
    """Atari's recipes differ in frame size, so a policy that is loaded brings its own."""
    for name, team in asked.teams.items():
        if team.load and "size" not in asked.frames.model_fields_set:
            from pixelpg.storage.policies import load_policy  # here, as it loads torch

            trust = asked.for_team(name).model.encoder
            saved = load_policy(team.load, trust).layout.teams.values()
            for picture in (spec for t in saved for spec in t.inputs if spec.kind == "picture"):
                return {"frames": {"size": picture.size[0]}}
    return {}


def has_pictures(layout: Layout) -> bool:
    return any(spec.kind == "picture" for team in layout.teams.values() for spec in team.inputs)
