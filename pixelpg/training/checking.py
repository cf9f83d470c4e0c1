"""Try an environment, and report what training will make of it."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from pixelpg.config.resolving import Settings, user_layer
from pixelpg.envs.factory import EnvLike, name_of
from pixelpg.envs.random_play import RandomPlay, input_name, play_randomly, replays
from pixelpg.errors import log
from pixelpg.specs import Input, Picture
from pixelpg.storage.files import write_atomically
from pixelpg.storage.outputs import checked_file
from pixelpg.storage.runs import PathLike
from pixelpg.training.naming import with_names
from pixelpg.training.plan import Plan, make_plan, open_one
from pixelpg.training.recipe import describe_random_play, describe_recipe

PICTURE = Path("pixelpg-check.png")
BACKENDS = {
    "serial": "in the trainer's process",
    "process": "in processes of their own",
    "ale": "in the emulator's threads",
    "ready-made": "in your vector environment",
}
UNREPEATABLE = (
    "the same seed and actions gave other observations, so runs won't repeat. Call "
    "super().reset(seed=seed), and draw from self.np_random."
)


class Findings(dict[str, Any]):
    """A dict that reads as the command's report, with its keys as attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __str__(self) -> str:
        return "\n".join(f"{heading:<12} {text}" for heading, text in self["summary"])

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def check(
    env: EnvLike = None,
    algo: str | type | None = None,
    *,
    preset: str | None = None,
    config: Settings = None,
    out: PathLike = PICTURE,
) -> Findings:
    """Step an environment briefly, draw the network's input to `out`, and say what `train` would
    do with the same arguments. A fault in the environment is raised."""
    from pixelpg.recording.preview import draw_png  # matplotlib is slow to import

    picture = checked_file(out, (".png",))
    user = user_layer(preset, config, {"algo": algo and name_of(algo)})
    plan = make_plan(with_names(user, env, algo)[0], env, algo)
    for note in plan.notes:
        log.warning(note)
    with open_one(plan) as envs:  # again, now as the network will see it
        played = play_randomly(envs, plan.layout, patience=0)
        repeatable = replays(envs)
    write_atomically(picture, draw_png(played.inputs_at))
    surveyed = plan.played or played
    summary = [*_describe(plan), *_summarise(surveyed), *_describe_training(plan)]
    doubts = surveyed.doubts() + [UNREPEATABLE] * (not repeatable)
    for doubt in doubts:
        log.warning(doubt)
    return Findings(
        environment=plan.config.env.id,
        recipe=plan.config.recipe,
        reasons=plan.recipe.reasons,
        random_score=surveyed.score,
        random_episodes=len(surveyed.episodes),
        steps_per_second=played.steps / played.seconds,
        picture=str(picture),
        warnings=[*plan.notes, *doubts],
        settings=plan.config.model_dump(mode="json"),
        summary=[*map(list, summary), ["picture", str(picture)], ["faults", "none"]],
    )


def _describe(plan: Plan) -> Iterator[tuple[str, str]]:
    yield "environment", plan.config.env.id
    for name, team in plan.layout.teams.items():
        if plan.layout.multi_agent:
            yield "team", f"{name}: {', '.join(team.agents)}"
        for spec in team.inputs:
            yield "input", f"{input_name(plan.layout, name, spec)}: {_treatment(spec)}"
        mask = "with a" if team.masked else "no"
        yield "actions", f"{plan.env_info.spaces[team.agents[0]][1]}, {mask} legal-move mask"


def _treatment(spec: Input) -> str:
    if not isinstance(spec, Picture):
        return f"a {'one-hot ' * bool(spec.categories)}vector of {spec.shape[0]}"
    changes = [f"cropped to {list(spec.crop)}"] * bool(spec.crop) + ["grey"] * spec.grey
    changes += [f"{spec.stack} frames stacked"] * (spec.stack > 1)
    source = f"a {spec.source_dtype} picture {spec.source_shape} from {spec.low:g} to {spec.high:g}"
    return ", ".join([source, *changes, f"seen as {'x'.join(map(str, spec.shape))}"])


def _summarise(played: RandomPlay) -> Iterator[tuple[str, str]]:
    rewards = f"rewards from {min(played.rewards):g} to {max(played.rewards):g}"
    yield "random play", f"{played.steps:,} steps, {rewards}"
    if episodes := played.episodes:
        yield "episodes", f"{len(episodes):,}, mean length {fmean(e.length for e in episodes):.4g}"
    yield "random score", describe_random_play(played)
    yield "speed", f"{played.steps / played.seconds:,.0f} steps/s, preprocessing included"


def _describe_training(plan: Plan) -> Iterator[tuple[str, str]]:
    from pixelpg.backend.device import usable_cores  # these load torch
    from pixelpg.training.build import check_learnable, new_policies

    config = plan.config
    backend = plan.backend(config.threads or usable_cores())
    policies = new_policies(plan)
    for name, policy in policies.items():
        if name not in config.teams or not config.teams[name].frozen:
            check_learnable(plan, name, policy)
    size = sum(weights.numel() for policy in policies.values() for weights in policy.parameters())
    where = f"{config.env.count} environments {BACKENDS[backend]}"
    yield "training", f"{config.algo}, {size:,} weights, {where}"
    yield "recipe", describe_recipe(config, plan.recipe, plan.layout)
