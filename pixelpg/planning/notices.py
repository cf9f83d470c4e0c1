"""Name each setting that the user changed and that can have no effect on this run."""

from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from pixelpg.backend.runtime import pick_device
from pixelpg.config.layers import flatten
from pixelpg.config.setting_types import is_schedule
from pixelpg.config.settings import Config, LearnerSettings, entries
from pixelpg.envs.trial import Trial
from pixelpg.learning.learner import Learner
from pixelpg.planning.inherit import Starts, fixed_by_policy
from pixelpg.specs import AgentSpecs, Picture, Team

Unused = Iterator[tuple[bool, str, str]]  # whether it holds, the keys or sections, and the reason


def notices(
    asked: Config,
    usual: Config,
    config: Config,
    learner: type[Learner],
    trial: Trial,
    specs: AgentSpecs,
    starts: Starts,
) -> list[str]:
    """`usual` holds the defaults for this game, and `config` the settings that the run will use."""
    defaults = {entry.key: entry.value for entry in entries(usual)}
    changed = [e.key for e in entries(asked) if e.given and e.value != defaults[e.key]]
    for_run = _reasons(_unused_by_run(asked, config, trial, specs))
    by_team = {
        name: _reasons(_unused_by_team(config, learner, name, team, starts))
        for name, team in specs.teams.items()
    }

    found = {}
    for key in changed:
        reasons = [_look_up(unused, key) for unused in by_team.values()]
        found[key] = _look_up(for_run, key) or (reasons[0] if all(reasons) else "")
    for name, team in asked.teams.items():
        for key in (f"{table}.{each}" for table, own in team.tables.items() for each in own):
            found[f"teams.{name}.{key}"] = _look_up(by_team.get(name, {}), key)

    grouped: dict[str, list[str]] = {}
    for key, reason in found.items():
        if reason:
            grouped.setdefault(reason, []).append(key)
    return [
        f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect, as {reason}."
        for reason, keys in grouped.items()
    ] + list(_decimal_commas(config))


def _decimal_commas(config: Config) -> Iterator[str]:
    for entry in entries(config):
        if is_schedule(entry.tags) and isinstance(entry.value, tuple) and len(entry.value) == 2:
            start, end = entry.value
            if start < end and start.is_integer() and end.is_integer():
                yield (
                    f"{entry.key} is a schedule that rises from {start:g} to {end:g}. If you meant "
                    f"the number, write {start:g}.{end:g}."
                )


def _unused_by_run(asked: Config, config: Config, trial: Trial, specs: AgentSpecs) -> Unused:
    env, inputs, pictures = config.env, specs.inputs, specs.pictures
    yield not pictures, "frames.size frames.crop frames.grey frames.range", "there is no picture"
    yield all(len(s.source_shape) < 2 for s in inputs), "frames.layout", "there is no picture"
    yield all(s.source_channels == 1 for s in pictures), "frames.grey", "the picture is grey"
    resized = not config.frames.size or any(
        spec.size == (config.frames.size,) * 2 for spec in pictures
    )
    yield not resized, "frames.size", "a small grid of many planes keeps its size"

    if not trial.tried:
        unused = "workers stop_at checkpoint_every keep_checkpoints eval demos"
        unused += "".join(f" env.{key}" for key, _ in env if key not in ("id", "count", "game"))
        yield True, f"{unused} learn.life_loss", "your own loop runs the game"
    elif env.id.is_instance or trial.vector_count:
        yield asked.env.count != env.count, "env.count", f"the environment given has {env.count}"
        yield True, "env.backend", "the environment given runs as it is"
    yield env.id.is_instance, "env.kwargs", "the environment given is already made"
    yield env.id.is_whole_game, "env.kwargs env.from_pixels", "the game runs as it is"
    yield not env.id.is_whole_game, "game", "the environment is no script or page"
    limit = trial.time_limit
    yield env.max_steps > (limit or env.max_steps), "env.max_steps", f"the game ends at {limit}"
    yield not trial.has_lives, "learn.life_loss", 'info has no "lives"'

    if not specs.rivals:  # they are always evaluated
        yield config.eval.every > config.steps, "eval", "eval.every is more than steps"
        yield not config.eval.every, "eval.episodes", "eval.every is 0"
    yield not config.demos.path, "demos", "there are no demonstrations"
    yield (
        len(specs.agents) == 1,
        "sharing rivals neighbours learn.central_critic",
        "there is one agent",
    )
    links = config.neighbours
    linked = links.observations or links.rewards
    yield not (linked or links.fingerprints), "neighbours", "nothing is shared with neighbours"
    yield not linked, "neighbours.discount", "it weighs only observations and rewards"
    if "gpu" in asked.model_fields_set:
        yield pick_device(config.device, 0).type != "cuda", "gpu", "the run isn't on a CUDA device"


def _unused_by_team(
    config: Config, learner: type[Learner], name: str, team: Team, starts: Starts
) -> Unused:
    settings, own, tables = config.for_team(name), config.team(name), config.model_extra or {}
    learning = f"optim {' '.join(tables)} learner model.shift model.jitter model.freeze_encoder"
    yield own.frozen, learning, "it is frozen"
    yield own.frozen, _keys("learn", settings.learn, ("rollout_steps", "life_loss")), "it is frozen"
    if learner.sections is not None:
        yield True, " ".join(tables.keys() - set(learner.sections)), f"the learner is {config.algo}"
    for keys, reason in learner.unused(settings, config.steps).items():
        yield True, keys, reason
    yield learner.whole_episodes, "learn.rollout_steps", f"{config.algo} plays whole episodes"
    logits = team.actions.choices and not learner.head(settings).q_values
    yield not logits, "learn.sharpen", "the network gives no logits"
    yield not settings.learn.average, "learn.sharpen", "learn.average is 0"
    yield settings.optim.name != "muon", "optim.muon_scale", "the optimiser isn't muon"
    critic = settings.model.separate_critic
    yield not critic, "learn.central_critic", "it needs model.separate_critic=true"
    if own.load in starts:
        reason = f"the network is the one in {own.load}"
        yield True, "model.weights", reason
        for (table, key), had in flatten(fixed_by_policy(starts[own.load], name)).items():
            yield getattr(getattr(settings, table), key) != had, f"{table}.{key}", reason
    yield from _unused_by_network(settings, team)


def _unused_by_network(settings: LearnerSettings, team: Team) -> Unused:
    model = settings.model
    pictures = [spec for spec in team.inputs if isinstance(spec, Picture)]
    vectors = [spec for spec in team.inputs if not isinstance(spec, Picture)]
    for_pictures = "model.encoder model.width model.freeze_encoder model.shift"
    for_pictures += " model.jitter model.steady"
    yield not pictures, for_pictures, "there is no picture"
    single = all(spec.stack == 1 for spec in pictures)
    yield single and model.differences, "model.differences", "frames.stack is 1"
    standardised = model.normalize_inputs and model.encoder.lower() != "resnet18"
    yield model.differences > standardised, "model.differences", "no picture is standardised"
    yield model.steady > standardised, "model.steady", "no picture is standardised"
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


def _keys(section: str, values: BaseModel, but: tuple[str, ...]) -> str:
    return " ".join(f"{section}.{key}" for key, _ in values if key not in but)


def _reasons(unused: Unused) -> dict[str, str]:
    """The first reason for each key."""
    holding = [(key, reason) for holds, keys, reason in unused if holds for key in keys.split()]
    return dict(reversed(holding))


def _look_up(reasons: Mapping[str, str], key: str) -> str:
    return reasons.get(key.partition(".")[0]) or reasons.get(key, "")
