"""Try an environment, and report what training will make of it."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pixelpg.config.layers import validate
from pixelpg.envs.batch import SEED_HALF, play_at_random
from pixelpg.envs.make import EnvLike
from pixelpg.envs.trial import RandomPlay, input_name, named_inputs
from pixelpg.errors import log
from pixelpg.evaluation.reports import Report
from pixelpg.games.unchanged.survey import survey
from pixelpg.planning.inherit import Settings, inherit, user_layer
from pixelpg.planning.networks import starting_policies
from pixelpg.planning.plan import Plan, make_plan, open_one
from pixelpg.planning.recipe import describe_random_play, describe_recipe
from pixelpg.recording import drawing
from pixelpg.specs import Input, Picture
from pixelpg.storage.files import PathLike, checked_file, write_atomically

NamedInputs = dict[str, np.ndarray]
SHOWN_STEPS = (0, 1, 4, 16, 64)
REPLAYS = 10  # one replay of a short episode may agree by chance
BACKENDS = {
    "serial": "in the trainer's process",
    "process": "in processes of their own",
    "pool": "in a process for each core",
    "ale": "in the emulator's threads",
    "ready-made": "in your vector environment",
}
UNREPEATABLE = (
    "the same seed and actions gave other observations, so runs won't repeat. Call "
    "super().reset(seed=seed), and draw from self.np_random."
)
MOST_INPUTS, MOST_PLANES = 8, 16
CELL_INCHES = 2.4


class Findings(Report):
    """It reads as the command's report."""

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
    out: PathLike = "pixelpg-check.png",
    keys: str | Iterable[str] | None = None,
    score: str | None = None,
    over: str | None = None,
) -> Findings:
    """Step an environment briefly, draw the network's input to `out`, and say what `train` would
    do with the same arguments. A fault in the environment is raised. For a script or a page
    with no `keys` or no `score`, it suggests them instead."""
    picture = checked_file(out, (".png",))
    game = {"game.keys": keys, "game.score": score, "game.over": over}
    user = user_layer(preset, config, {"env": env, "algo": algo} | game)
    if (asked := validate(user).env).id.is_whole_game and not (
        asked.game.keys and asked.game.score
    ):
        return Findings(**survey(asked))
    plan = make_plan(*inherit(user))
    played = plan.trial.played
    assert played
    for note in plan.notes:
        log.warning(note)
    inputs_at, repeatable = _play_as_training_would(plan)
    write_atomically(picture, draw_png(inputs_at))
    summary = [*_describe(plan), *_summarise(played), *_describe_training(plan)]
    doubts = played.doubts() + ([] if repeatable else [UNREPEATABLE])
    for doubt in doubts:
        log.warning(doubt)
    return Findings(
        environment=str(plan.config.env.id),
        recipe=plan.config.recipe,
        reasons=plan.recipe.reasons,
        centred=plan.config.model.centre,
        random_score=played.score,
        random_episodes=len(played.scores),
        steps_per_second=played.steps / played.seconds,
        picture=str(picture),
        warnings=[*plan.notes, *doubts],
        settings=json.loads(plan.config.model_dump_json()),
        summary=[*map(list, summary), ["picture", str(picture)], ["faults", "none"]],
    )


def _play_as_training_would(plan: Plan) -> tuple[dict[int, NamedInputs], bool]:
    """The network's inputs at a few steps, and whether a seed and actions give them again."""
    with open_one(plan.config, plan.trial, plan.specs) as envs:
        steps = itertools.islice(play_at_random(envs, SEED_HALF), SHOWN_STEPS[-1] + 1)
        inputs_at = {
            t: named_inputs(x, plan.specs) for t, x in enumerate(steps) if t in SHOWN_STEPS
        }
        snapshot = envs.snapshot()
        return inputs_at, snapshot is None or all(envs.restore(snapshot) for _ in range(REPLAYS))


def _describe(plan: Plan) -> Iterator[tuple[str, str]]:
    yield "environment", str(plan.config.env.id)
    if plan.specs.multi_agent:
        how = "take turns" if plan.specs.turns else "move at once"
        yield "players", f"they {how}" + ", and are rivals" * plan.specs.rivals
    for name, team in plan.specs.teams.items():
        if plan.specs.multi_agent:
            yield "team", f"{name}: {', '.join(team.agents)}"
        for spec in team.inputs:
            yield "input", f"{input_name(plan.specs, name, spec)}: {_treatment(spec)}"
        mask = "with a" if team.masked else "no"
        yield "actions", f"{plan.trial.agents.spaces[team.agents[0]][1]}, {mask} legal-move mask"


def _treatment(spec: Input) -> str:
    if not isinstance(spec, Picture):
        return f"a {'one-hot ' * bool(spec.categories)}vector of {spec.shape[0]}"
    changes = [
        f"cropped to {list(spec.crop)}" if spec.crop else "",
        "grey" if spec.grey else "",
        f"{spec.stack} frames stacked" if spec.stack > 1 else "",
    ]
    source = f"a {spec.source_dtype} picture {spec.source_shape} from {spec.low:g} to {spec.high:g}"
    return ", ".join([source, *filter(None, changes), f"seen as {'x'.join(map(str, spec.shape))}"])


def _summarise(played: RandomPlay) -> Iterator[tuple[str, str]]:
    rewards = f"rewards from {min(played.rewards):g} to {max(played.rewards):g}"
    yield "random play", f"{played.steps:,} steps, {rewards}"
    if episodes := played.episodes:
        yield "episodes", f"{len(episodes):,}, mean length {fmean(e.length for e in episodes):.4g}"
    yield "random score", describe_random_play(played)
    yield "speed", f"{played.steps / played.seconds:,.0f} steps/s, preprocessing included"


def _describe_training(plan: Plan) -> Iterator[tuple[str, str]]:
    config, policies = plan.config, starting_policies(plan).values()
    size = sum(weights.numel() for policy in policies for weights in policy.parameters())
    where = f"{config.env.count} environments {BACKENDS[plan.backend]}"
    yield "training", f"{config.algo}, {size:,} weights, {where}"
    if plan.player:
        yield "player", plan.player.verdict
    yield "recipe", describe_recipe(config, plan.recipe, plan.specs)


def draw_png(inputs_at: dict[int, NamedInputs]) -> bytes:
    """A row for each input, and a column for each step."""
    names = sorted(inputs_at[0], key=lambda name: inputs_at[0][name].ndim == 1)[:MOST_INPUTS]
    size = CELL_INCHES * len(inputs_at), CELL_INCHES * len(names) + 0.3
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(names), len(inputs_at), squeeze=False, sharey="row")
    for name, row in zip(names, grid, strict=True):
        row[0].set_ylabel(name, fontsize=8, parse_math=False)
        for (step, inputs), axes in zip(inputs_at.items(), row, strict=True):
            values = inputs[name]
            axes.set_title(f"step {step}", fontsize=9)
            if values.ndim == 1:
                axes.stairs(values, fill=True)
            else:
                axes.imshow(montage(values), interpolation="nearest")
                axes.set(xticks=[], yticks=[])
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def montage(picture: np.ndarray) -> np.ndarray:
    """Tile the channels, oldest frame first: in threes as colour if they divide so, else grey."""
    planes = drawing.planes(picture, 1 if picture.shape[2] % 3 else 3)
    return drawing.tile(planes[:MOST_PLANES], gap=1, fill=(255, 255, 255))
