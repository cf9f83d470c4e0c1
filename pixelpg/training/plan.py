"""From what the user asked for to a full config and layout."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pixelpg.algorithms import find_learner
from pixelpg.config.reading import Layer, merge
from pixelpg.config.resolving import resolve, validate
from pixelpg.config.settings import Config
from pixelpg.envs.backends import choose_backend
from pixelpg.envs.factory import EnvFactory, EnvLike, name_of
from pixelpg.envs.probe import EnvInfo, make_layout, probe
from pixelpg.errors import InputError
from pixelpg.specs import Layout

if TYPE_CHECKING:
    from pixelpg.learning.learner import Learner


@dataclass
class Plan:
    config: Config
    learner: "type[Learner]"
    factory: EnvFactory
    env_info: EnvInfo
    layout: Layout
    notes: list[str]  # what was assumed or skipped

    def backend(self, cores: int) -> str:
        frames = None if self.learner.whole_episodes else self.config.frames
        return choose_backend(self.factory, self.env_info, cores, frames)


def make_plan(user: Layer, env: EnvLike = None, algo: object = None) -> Plan:
    """`env` and `algo` stand in for the names in the settings."""
    learner = find_learner(validate(user).algo, algo)
    if env is not None:
        user = merge(user, {"env": {"id": name_of(env)}})
    factory = EnvFactory(validate(user).env, env)
    return plan_for(user, learner, factory, probe(factory))


def plan_for(user: Layer, learner: "type[Learner]", factory: EnvFactory, env_info: EnvInfo) -> Plan:
    kind = "pixels" if has_pictures(make_layout(env_info, validate(user))[0]) else "vector"
    if factory.atari and kind == "pixels":
        kind, user = "atari", merge(_loaded_frame_size(validate(user)), user)
    config = resolve(user, kind, learner)
    if env_info.vector_count or factory.single:
        env = config.env.model_copy(update={"count": env_info.vector_count or 1})
        config = config.model_copy(update={"env": env})
    if factory.single and (config.workers > 1 or config.eval.every):
        raise InputError(
            "workers and eval.every need more environments than the one instance given. "
            "Give a function that makes the environment."
        )
    layout, notes = make_layout(env_info, config)
    if all(name in config.teams and config.teams[name].frozen for name in layout.teams):
        raise InputError(
            "every team is frozen, so nothing would learn. Use `pixelpg eval` instead."
        )
    return Plan(config, learner, EnvFactory(config.env, factory.given), env_info, layout, notes)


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
