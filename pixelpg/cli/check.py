"""The command that reports what pixelpg will make of an environment."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Argument, Option

from pixelpg.cli.training import ENV_HELP, Assignments
from pixelpg.config.reading import parse_assignments
from pixelpg.envs.backends import choose_backend, open_envs
from pixelpg.envs.random_play import RandomPlay, input_name, play_randomly
from pixelpg.envs.runner import EpisodeRules
from pixelpg.errors import log
from pixelpg.specs import Input, Picture
from pixelpg.storage.files import write_atomically
from pixelpg.storage.outputs import checked_file
from pixelpg.training.plan import Plan, make_plan

BACKENDS = {
    "serial": "in the trainer's process",
    "process": "in a process each",
    "ale": "in the emulator's threads",
    "ready-made": "in your vector environment",
}


def check(
    env: Annotated[str | None, Argument(help=f"{ENV_HELP} The default is Slingshot.")] = None,
    assignments: Assignments = None,
    out: Annotated[
        Path, Option(metavar="FILE.png", help="Where the picture of the network's input goes.")
    ] = Path("pixelpg-check.png"),
) -> None:
    """Step an environment briefly, and report what the network will see."""
    from pixelpg.recording.preview import draw_png  # matplotlib is slow to import

    out = checked_file(out, (".png",))
    plan = make_plan(parse_assignments(assignments or ()), env)
    _show(_describe(plan))
    for note in plan.notes:
        log.warning(note)
    played = _play(plan)
    _show(_summarise(played))
    write_atomically(out, draw_png(played.inputs_at))
    _show(_describe_training(plan))
    _show([("picture", str(out)), ("faults", "none")])
    for doubt in played.doubts():
        log.warning(doubt)


def _play(plan: Plan) -> RandomPlay:
    """One environment gets further into its episodes than many would in the same time."""
    config = plan.config
    backend = choose_backend(plan.factory, plan.env_info, threads=1)
    rules = EpisodeRules(plan.layout, True, config.env.max_steps, config.learn.life_loss)
    with closing(open_envs(backend, plan.factory, rules, count=1)) as envs:
        return play_randomly(envs, plan.layout)


def _show(lines: Iterable[tuple[str, str]]) -> None:
    for heading, text in lines:
        print(f"{heading:<12} {text}", flush=True)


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
        score, length = fmean(e.score for e in episodes), fmean(e.length for e in episodes)
        yield "episodes", f"{len(episodes):,}, mean score {score:.4g}, mean length {length:.4g}"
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
