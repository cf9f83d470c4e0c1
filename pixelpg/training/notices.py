"""Name each setting that the user changed and that can have no effect on this run."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from pixelpg.config.resolving import resolve
from pixelpg.config.setting_types import is_schedule
from pixelpg.config.settings import Config, LearnerSettings, TeamSettings
from pixelpg.errors import InputError
from pixelpg.specs import Picture, Team

if TYPE_CHECKING:
    from pixelpg.training.plan import Plan

Unused = Iterator[tuple[bool, str, str]]  # whether it holds, the keys or sections, and the reason
SECTIONS = "ppo reinforce a2c dqn"


def notices(plan: "Plan", asked: Config) -> list[str]:
    config = plan.config
    usual = resolve({"model": {"encoder": asked.model.encoder}}, plan.recipe, plan.learner)
    defaults = {key: value for key, value, _ in _entries(usual)} | {"model.encoder": "fast"}
    changed = [key for key, value, _ in _entries(asked, given=True) if value != defaults[key]]
    for_run = _reasons(_unused_by_run(plan, asked))
    by_team = {name: _reasons(_unused_by_team(plan, name)) for name in plan.layout.teams}

    found = {}
    for key in changed:
        reasons = [_look_up(unused, key) for unused in by_team.values()]
        found[key] = _look_up(for_run, key) or (reasons[0] if all(reasons) else "")
    for name, team in asked.teams.items():
        for section in LearnerSettings.model_fields:
            for key in (f"{section}.{each}" for each in getattr(team, section)):
                found[f"teams.{name}.{key}"] = _look_up(by_team[name], key)

    grouped: dict[str, list[str]] = {}
    for key, reason in found.items():
        if reason:
            grouped.setdefault(reason, []).append(key)
    return [
        f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect, as {reason}."
        for reason, keys in grouped.items()
    ] + list(_decimal_commas(config))


def _unused_by_run(plan: "Plan", asked: Config) -> Unused:
    config, info, env = plan.config, plan.env_info, plan.config.env
    inputs = [spec for team in plan.layout.teams.values() for spec in team.inputs]
    pictures = [spec for spec in inputs if isinstance(spec, Picture)]
    yield not pictures, "frames.size frames.crop frames.grey frames.range", "there is no picture"
    yield all(len(s.source_shape) < 2 for s in inputs), "frames.layout", "there is no picture"
    yield all(s.source_channels == 1 for s in pictures), "frames.grey", "the picture is grey"
    resized = any(spec.size == (config.frames.size,) * 2 for spec in pictures)
    yield not resized, "frames.size", "a small grid of many planes keeps its size"

    if not info.samples:
        unused = "workers stop_at checkpoint_every keep_checkpoints eval demos"
        unused += "".join(f" env.{key}" for key, _ in env if key not in ("id", "count"))
        yield True, f"{unused} learn.life_loss", "your own loop runs the game"
    elif plan.factory.single or info.vector_count:
        yield asked.env.count != env.count, "env.count", f"the environment given has {env.count}"
        yield True, "env.backend", "the environment given runs as it is"
    yield plan.factory.single, "env.kwargs", "the environment given is already made"
    limit = info.time_limit
    yield env.max_steps > (limit or env.max_steps), "env.max_steps", f"the game ends at {limit}"
    infos = [each for sample in info.samples for each in sample.infos.values() if each]
    yield not any("lives" in each for each in infos), "learn.life_loss", 'info has no "lives"'

    yield config.eval.every > config.steps, "eval", "eval.every is more than steps"
    yield not config.eval.every, "eval.episodes", "eval.every is 0"
    yield not config.demos.path, "demos", "there are no demonstrations"
    yield len(info.spaces) == 1, "sharing neighbours learn.central_critic", "there is one agent"
    links = config.neighbours
    linked = links.observations or links.rewards
    yield not (linked or links.fingerprints), "neighbours", "nothing is shared with neighbours"
    yield not linked, "neighbours.discount", "it weighs only observations and rewards"
    if "gpu" in asked.model_fields_set:
        from pixelpg.backend.device import pick_device  # here, as it loads torch

        yield pick_device(config.device, 0).type != "cuda", "gpu", "the run isn't on a CUDA device"


def _unused_by_team(plan: "Plan", name: str) -> Unused:
    config, learner, team = plan.config, plan.learner, plan.layout.teams[name]
    settings, own = config.for_team(name), config.teams.get(name, TeamSettings())
    yield own.frozen, f"optim {SECTIONS} learner model.shift model.freeze_encoder", "it is frozen"
    shared = ("rollout_steps", "life_loss")
    yield own.frozen, _keys("learn", settings.learn, shared), "it is frozen"
    for section in set(SECTIONS.split()) - set(learner.sections):
        yield True, section, f"the learner is {config.algo}"
    for keys, reason in learner.unused(settings, config.steps).items():
        yield True, keys, reason
    yield learner.whole_episodes, "learn.rollout_steps", f"{config.algo} plays whole episodes"
    muon = settings.optim.name == "muon"
    yield not muon, "optim.muon_scale", "the optimiser isn't muon"
    critic = settings.model.separate_critic
    yield not critic, "learn.central_critic", "it needs model.separate_critic=true"
    if own.load:
        yield from _unused_beside_loaded(settings, name, own.load)
    yield from _unused_by_network(settings, team)


def _unused_beside_loaded(settings: LearnerSettings, name: str, run: str) -> Unused:
    from pixelpg.training.inheriting import FREE, load_start, network_settings  # these load torch

    try:
        policies = load_start(run, settings.model.encoder).policies
    except InputError:  # a resumed run has its own copy, and a new one is refused later
        return
    policy = policies.get(name) or next(iter(policies.values()))
    reason = f"the network is the one in {run}"
    yield True, "model.weights", reason
    for section, values in network_settings({name: policy.design}).items():
        for key, had in values.items():
            differs = key not in FREE and getattr(getattr(settings, section), key) != had
            yield differs, f"{section}.{key}", reason


def _unused_by_network(settings: LearnerSettings, team: Team) -> Unused:
    model = settings.model
    pictures = [spec for spec in team.inputs if isinstance(spec, Picture)]
    vectors = [spec for spec in team.inputs if not isinstance(spec, Picture)]
    for_pictures = "model.encoder model.width model.freeze_encoder model.shift"
    yield not pictures, for_pictures, "there is no picture"
    single = all(spec.stack == 1 for spec in pictures)
    yield single and model.differences, "model.differences", "frames.stack is 1"
    standardised = model.normalize_inputs and model.encoder.lower() != "resnet18"
    yield model.differences > standardised, "model.differences", "no picture is standardised"
    yield not team.actions.dimensions, "model.start_at_zero", "no action is continuous"
    numbers = any(not spec.categories and spec.kind != "fingerprints" for spec in vectors)
    fixed = not pictures or model.encoder.lower() == "resnet18"
    yield fixed and not numbers, "model.normalize_inputs", "no input is of a kind that it scales"
    yield not vectors, "model.branches", "no input is a vector"
    surplus = len(model.branches) > len(vectors)
    yield surplus, "model.branches", f"there are only {len(vectors)} vector inputs for its entries"
    core = model.core == "dense" and model.core_width
    dense = model.hidden or core or (vectors and model.branches)
    yield not dense, "model.activation", "there is no dense layer; model.hidden adds some"


def _decimal_commas(config: Config) -> Iterator[str]:
    for key, value, schedule in _entries(config):
        if schedule and isinstance(value, tuple) and len(value) == 2:
            start, end = value
            if start < end and start.is_integer() and end.is_integer():
                yield (
                    f"{key} is a schedule that rises from {start:g} to {end:g}. If you meant the "
                    f"number, write {start:g}.{end:g}."
                )


def _entries(
    settings: BaseModel, prefix: str = "", given: bool = False
) -> Iterator[tuple[str, Any, bool]]:
    """Each key, or each that was given, with its value and whether it is a schedule."""
    for name, value in settings:
        if isinstance(value, BaseModel):
            yield from _entries(value, f"{prefix}{name}.", given)
        elif name in settings.model_fields_set or not given:
            yield prefix + name, value, is_schedule(type(settings).model_fields[name])


def _keys(section: str, values: BaseModel, but: tuple[str, ...]) -> str:
    return " ".join(f"{section}.{key}" for key, _ in values if key not in but)


def _reasons(unused: Unused) -> dict[str, str]:
    """The first reason for each key."""
    holding = [(key, reason) for holds, keys, reason in unused if holds for key in keys.split()]
    return dict(reversed(holding))


def _look_up(reasons: Mapping[str, str], key: str) -> str:
    return reasons.get(key.partition(".")[0]) or reasons.get(key, "")
