"""Choose the defaults from what can be measured of an environment, never from its name."""

import math

from pixelpg.config.resolving import Recipe
from pixelpg.config.settings import Config
from pixelpg.envs.probe import EnvInfo
from pixelpg.envs.random_play import RandomPlay
from pixelpg.imports import names_code
from pixelpg.specs import Layout, Picture

FEW_STEPS = 5  # in episodes no longer than this, each picture is a problem of its own
RARE = 500  # steps of random play for each one that tells good from bad
GRID_SIDE = 16  # up to this size, a picture is a grid whose every cell matters
# The `fast` encoder's strides cover these sides exactly. At 68 it does 60% of the work of 84.
SIDES = (52, 60, 68)


def choose_recipe(
    asked: Config, layout: Layout, env_info: EnvInfo, played: RandomPlay | None
) -> Recipe:
    """With no random play, the spaces alone decide."""
    pictures = pictures_of(layout)
    name, reason = _kind(pictures, env_info, played)
    if asked.recipe not in ("auto", name):
        name, reason = asked.recipe, "it was asked for"
    recipe = Recipe(name, reasons=[reason])
    if env_info.emulator:
        _fit_emulator(recipe, asked, env_info)
    if name in ("pixels", "motion") and pictures:
        _fit_size(recipe, pictures)
    if name == "motion":
        _fit_motion(recipe, asked, layout, played)
    return recipe


def pictures_of(layout: Layout) -> list[Picture]:
    return [s for team in layout.teams.values() for s in team.inputs if isinstance(s, Picture)]


def describe_recipe(config: Config, recipe: Recipe, layout: Layout) -> str:
    """What the run really gets, after the user's own settings, and then the reasons."""
    learn, parts = config.learn, []
    for spec in pictures_of(layout)[:1]:
        frames = "one frame" if spec.stack == 1 else f"{spec.stack} frames"
        changes = ", as differences" * (config.model.differences and spec.stack > 1)
        parts.append(f"{frames} of {spec.size[0]}x{spec.size[1]}{' in grey' * spec.grey}{changes}")
    parts += [f"each action for {config.env.frame_skip} frames"] * (config.env.frame_skip > 1)
    parts += ["curiosity"] * bool(learn.curiosity)
    parts += [f"gamma {learn.gamma:g}", config.optim.name, f"{config.steps:,} steps"]
    return f"{recipe.name} ({'; '.join(parts)}), because {'; '.join(recipe.reasons)}"


def describe_random_play(played: RandomPlay) -> str:
    if played.score is None:
        return f"unknown, as no episode ended in {played.steps:,} steps"
    count = len(played.episodes)
    return f"{played.score:.4g}, over {count:,} episode{'s' * (count > 1)}"


def _kind(pictures: list[Picture], env_info: EnvInfo, played: RandomPlay | None) -> tuple[str, str]:
    if not pictures:
        return "vector", "there is no picture"
    if env_info.emulator:
        return "atari", "an Atari emulator runs the game"
    if played is None:
        return "pixels", "the game can't be tried beforehand"
    if played.longest <= FEW_STEPS and played.episodes:
        return "pixels", f"no episode lasted over {played.longest} steps"
    if not played.moved:
        return "pixels", "the picture never changed within an episode"
    return "motion", "the picture changes from step to step"


def _fit_emulator(recipe: Recipe, asked: Config, env_info: EnvInfo) -> None:
    assert env_info.emulator
    frames, stacked = env_info.emulator
    if frames > 1 or "frameskip" in asked.env.kwargs or env_info.vector_count:
        recipe.measured["env.frame_skip"] = 1
        recipe.reasons.append(f"a step takes {frames} frame{'s' * (frames > 1)} as it comes")
    else:
        recipe.measured["env.frame_skip"] = 4  # for its memory as for its screen
    if stacked and recipe.name != "vector":
        recipe.measured |= {"frames.stack": 1, "frames.grey": False}
        recipe.reasons.append("its frames come stacked")


def _fit_size(recipe: Recipe, pictures: list[Picture]) -> None:
    side = max(max(_seen_sides(spec)) for spec in pictures)
    if side <= GRID_SIDE:
        recipe.measured["frames.size"] = side
        recipe.additions += ["small_grid"] * (recipe.name == "motion")
        recipe.reasons.append("it is a small grid, which needs no enlarging")
    elif recipe.name == "motion":
        recipe.measured["frames.size"] = min((s for s in SIDES if s >= side), default=SIDES[-1])


def _fit_motion(recipe: Recipe, asked: Config, layout: Layout, played: RandomPlay | None) -> None:
    encoders = [asked.for_team(team).model.encoder for team in ("", *asked.teams)]
    if played and played.stacked:
        recipe.measured["frames.stack"] = 1
        recipe.reasons.append("its frames come stacked")
    elif any(map(names_code, encoders)) and "stack" not in asked.frames.model_fields_set:
        recipe.measured["frames.stack"] = 1
        recipe.reasons.append("your encoder may expect one frame (frames.stack=2 shows it motion)")
    if played and played.telling_steps < math.ceil(played.steps / RARE):
        recipe.additions.append("rare_reward")
        recipe.reasons.append("random play seldom or never changed the reward")
    if any(team.actions.dimensions for team in layout.teams.values()):
        recipe.additions.append("continuous")
        recipe.reasons.append("its actions are continuous")


def _seen_sides(spec: Picture) -> tuple[int, ...]:
    if spec.crop:
        top, bottom, left, right = spec.crop
        return bottom - top, right - left
    return spec.source_shape[spec.height_axis : spec.height_axis + 2]
