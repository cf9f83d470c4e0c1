"""Choose the defaults from what can be measured of an environment, never from its name."""

from statistics import fmean

from pixelpg.config.layers import Recipe
from pixelpg.config.settings import Config
from pixelpg.envs.trial import RandomPlay, Trial
from pixelpg.specs import AgentSpecs, Picture

FEW_STEPS = 5  # in episodes no longer than this, each picture is a problem of its own
LEAST_GAMMA = 0.8
GRID_SIDE = 16  # up to this size, a picture is a grid whose every cell matters
PLAYER_SIDE = 48  # in a smaller picture, there are few enough places to learn each
# The `fast` encoder's strides cover these sides exactly. At 68 it does 60% of the work of 84.
SIDES = (52, 60, 68)


def choose_recipe(asked: Config, trial: Trial) -> Recipe:
    """With no random play, the spaces alone decide."""
    pictures = trial.specs.pictures
    name, reason = _kind(trial)
    if asked.recipe not in ("auto", name):
        name, reason = asked.recipe, "it was asked for"
    recipe = Recipe(name, reasons=[reason])
    if trial.frame_skip > 1:
        recipe.measured["env.frame_skip"] = trial.frame_skip
    elif trial.emulator:
        frames = trial.emulator.frames_per_step
        recipe.reasons.append(f"a step takes {frames} frame{'s' * (frames > 1)} as it comes")
    if trial.emulator and trial.emulator.stacked and name != "vector":
        recipe.measured |= {"frames.stack": 1, "frames.grey": False}
        recipe.reasons.append("its frames come stacked")
    if name in ("pixels", "motion") and pictures:
        _fit_size(recipe, pictures)
    played, long = trial.played, name != "pixels" or trial.agents.turns
    if played and long and played.seldom_informed:
        recipe.additions.append("rare_reward")
        recipe.reasons.append("random play seldom or never found a reward")
    if name == "motion":
        _fit_motion(recipe, trial)
    if any(len(team.actor_inputs) > 1 for team in trial.specs.teams.values()) and pictures:
        recipe.additions.append("several_inputs")
    if trial.agents.play_each_other(asked):
        _fit_rivals(recipe, trial)
    if trial.agents.turns:
        recipe.additions.append("turns")
    if asked.demos.path:
        recipe.additions += ["demos", "moving_demos"] if name in ("motion", "atari") else ["demos"]
    return recipe


def may_have_player(trial: Trial, specs: AgentSpecs) -> bool:
    """Whether a search can pay. Agents that share a picture would each need a view of their own."""
    if specs.multi_agent or not (specs.pictures and trial.played and trial.played.moved):
        return False
    return min(*specs.pictures[0].size, *_seen_sides(specs.pictures[0])) >= PLAYER_SIDE


def describe_recipe(config: Config, recipe: Recipe, specs: AgentSpecs) -> str:
    """What the run really gets, after the user's own settings, and then the reasons."""
    learn, parts = config.learn, []
    for spec in specs.pictures[:1]:
        frames = "one frame" if spec.stack == 1 else f"{spec.stack} frames"
        changes = ", as differences" * (config.model.differences and spec.stack > 1)
        parts.append(f"{frames} of {spec.size[0]}x{spec.size[1]}{' in grey' * spec.grey}{changes}")
    if config.model.centre:
        parts.append("centred on the player")
    if config.env.frame_skip > 1:
        parts.append(f"each action for {config.env.frame_skip} frames")
    if learn.curiosity:
        parts.append("exploration")
    parts += [f"gamma {learn.gamma:g}", config.optim.name, f"{config.steps:,} steps"]
    return f"{recipe.name} ({'; '.join(parts)}), because {'; '.join(recipe.reasons)}"


def describe_random_play(played: RandomPlay) -> str:
    if played.score is None:
        return f"unknown, as an episode was still going on after {played.steps:,} steps"
    count = len(played.episodes)
    wins = " of the games won" * played.by_wins
    return f"{played.score:.4g}{wins}, over {count:,} episode{'s' * (count > 1)}"


def _kind(trial: Trial) -> tuple[str, str]:
    played = trial.played
    if not trial.specs.pictures:
        return "vector", "there is no picture"
    if trial.emulator:
        return "atari", "an Atari emulator runs the game"
    if trial.agents.turns:
        return "pixels", "the players take turns, so each picture is a position"
    if played is None:
        return "motion", "the game can't be tried beforehand, and it may move"
    if (limit := played.length_limit) and limit <= FEW_STEPS:
        return "pixels", f"no episode lasted over {limit} steps"
    if not played.moved:
        return "motion", "the picture never changed within an episode, but it may in later play"
    return "motion", "the picture changes from step to step"


def _fit_size(recipe: Recipe, pictures: list[Picture]) -> None:
    side = max(max(_seen_sides(spec)) for spec in pictures)
    if side <= GRID_SIDE or all(spec.categories for spec in pictures):
        square = all(len(set(_seen_sides(spec))) == 1 for spec in pictures)
        recipe.measured["frames.size"] = side if square else 0
        if recipe.name == "motion":
            recipe.additions.append("small_grid")
        recipe.reasons.append("it is a small grid, which needs no enlarging")
    elif recipe.name == "motion":
        recipe.measured["frames.size"] = min((s for s in SIDES if s >= side), default=SIDES[-1])


def _fit_motion(recipe: Recipe, trial: Trial) -> None:
    played = trial.played
    if played and played.stacked:
        recipe.measured["frames.stack"] = 1
        recipe.reasons.append("its frames come stacked")
    if any(team.actions.dimensions for team in trial.specs.teams.values()):
        recipe.additions.append("continuous")
        recipe.reasons.append("its actions are continuous")


def _fit_rivals(recipe: Recipe, trial: Trial) -> None:
    played = trial.played
    recipe.additions.append("rivals")
    recipe.reasons.append("its players are rivals, so it plays itself and is scored by its wins")
    if trial.agents.turns:
        recipe.additions += (
            ["rivals_by_turns", "board"] if trial.specs.pictures else ["rivals_by_turns"]
        )
    if played and played.informative > played.steps / 2:  # as in rock-paper-scissors
        recipe.additions.append("matrix_game")
    if trial.agents.turns and played and played.episodes:
        # A horizon of half a game lets a win or a block stand out from the luck of later moves.
        moves = fmean(episode.length for episode in played.episodes) / len(trial.specs.agents)
        recipe.measured["learn.gamma"] = min(0.99, max(LEAST_GAMMA, round(1 - 2 / moves, 2)))


def _seen_sides(spec: Picture) -> tuple[int, ...]:
    if spec.crop:
        top, bottom, left, right = spec.crop
        return bottom - top, right - left
    return spec.source_size
