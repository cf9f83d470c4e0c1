"""From what the user asked for to a full config and layout."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pixelpg.algorithms import find_learner
from pixelpg.config.reading import Layer, merge
from pixelpg.config.resolving import Recipe, resolve, validate
from pixelpg.config.settings import Config
from pixelpg.envs.backends import choose_backend, open_envs
from pixelpg.envs.factory import EnvFactory, EnvLike, name_of
from pixelpg.envs.probe import EnvInfo, make_layout, probe
from pixelpg.envs.random_play import PATIENT_STEPS, RandomPlay, play_randomly
from pixelpg.envs.runner import EpisodeRules
from pixelpg.errors import InputError, RunError
from pixelpg.specs import Layout
from pixelpg.storage.baselines import Baseline, baseline_of
from pixelpg.training.notices import notices
from pixelpg.training.recipe import choose_recipe, pictures_of
from pixelpg.types import Envs

if TYPE_CHECKING:
    from pixelpg.learning.learner import Learner

SURVEY_SHARE = 100  # a run waits for a random episode for one of so many of its steps at most


@dataclass
class Plan:
    config: Config
    learner: "type[Learner]"
    factory: EnvFactory
    env_info: EnvInfo
    layout: Layout
    notes: list[str]  # what was assumed or skipped, and the settings that have no effect
    recipe: Recipe = field(default_factory=lambda: Recipe("pixels"))
    played: RandomPlay | None = None
    baseline: Baseline | None = None  # what that scored, which a resumed run reads back

    def backend(self, cores: int) -> str:
        frames = None if self.learner.whole_episodes else self.config.frames
        return choose_backend(self.factory, self.env_info, cores, frames)


def _alone(measured: Any) -> Any:
    return measured


def make_plan(
    user: Layer, env: EnvLike = None, algo: object = None, agree: Callable[[Any], Any] = _alone
) -> Plan:
    """`env` and `algo` stand in for the names in the settings. `agree` gives every worker what
    the first one measured, so that all of them build the same network."""
    learner = find_learner(validate(user).algo, algo)
    if env is not None:
        user = merge(user, {"env": {"id": name_of(env)}})
    factory = EnvFactory(validate(user).env, env)
    env_info = probe(factory)
    played = _survey(plan_for(user, learner, factory, env_info), validate(user))
    plan = plan_for(user, learner, factory, env_info, agree(played))
    plan.layout = agree(plan.layout)
    return plan


def plan_for(
    user: Layer,
    learner: "type[Learner]",
    factory: EnvFactory,
    env_info: EnvInfo,
    played: RandomPlay | None = None,
) -> Plan:
    asked = validate(user)
    recipe = choose_recipe(asked, make_layout(env_info, asked)[0], env_info, played)
    config = resolve(user, recipe, learner)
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
    factory = EnvFactory(config.env, factory.given, factory.substitute)
    plan = Plan(config, learner, factory, env_info, layout, notes, recipe, played)
    plan.baseline = baseline_of(played.episodes) if played else None
    plan.notes += notices(plan, asked)
    return plan


def open_one(plan: Plan) -> contextlib.closing[Envs]:
    """One environment gets further into its episodes than many would in the same time."""
    config, backend = plan.config, "ready-made" if plan.env_info.vector_count else "serial"
    rules = EpisodeRules(plan.layout, True, config.env.max_steps, config.learn.life_loss)
    if config.env.backend == "process" and backend == "serial" and not plan.factory.single:
        backend = "process"
    return contextlib.closing(open_envs(backend, plan.factory, rules, count=1))


def has_pictures(layout: Layout) -> bool:
    return bool(pictures_of(layout))


def _survey(plan: Plan, asked: Config) -> RandomPlay | None:
    """Random play on single frames, in which a stack of the environment's own shows."""
    frames = plan.config.frames.model_copy(update={"stack": 1})
    layout = make_layout(plan.env_info, plan.config.model_copy(update={"frames": frames}))[0]
    short = "steps" in asked.model_fields_set and not asked.demos.path  # its weights need a score
    patience = min(PATIENT_STEPS, asked.steps // SURVEY_SHARE) if short else PATIENT_STEPS
    # Only for pictures does the recipe depend on it, and that mustn't change with the run's length.
    most = None if has_pictures(layout) or not short else max(1, asked.steps // 10)
    try:
        with open_one(dataclasses.replace(plan, layout=layout)) as envs:
            return play_randomly(envs, layout, patience, most)
    except RunError:  # training meets the fault too, and by then has something to resume from
        return None
