"""The commands that open a window."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Argument, Context, Option

from pixelpg.cli import options
from pixelpg.cli.training import ENV_HELP, Assignments, ConfigFile, Preset
from pixelpg.config.layers import Layer, merge, validate
from pixelpg.errors import InputError, command_line, printable
from pixelpg.planning.inherit import inherit, user_layer

NO_SCREEN = "Play on a machine with a screen, or log a policy with `pixelpg collect`."
Episodes = Annotated[
    int | None, Option(min=1, metavar="N", help="Stop after so many.  [default: at Esc]")
]


def watch(
    context: Context,
    run: options.Run,
    env: options.Env = None,
    episodes: Episodes = None,
    seed: options.Seed = 0,
    greedy: options.Greedy = False,
    max_steps: options.MaxSteps = None,
    overlay: Annotated[
        str | None, Option(metavar="NAMES", help="Any of policy,value,saliency,input.")
    ] = None,
    trust: options.Trust = False,
    against: options.Against = None,
) -> None:
    """Watch a run play in a window. It follows a run that is still training."""
    from pixelpg.interactive.watch import watch

    if scores := watch(**options.given(context)):
        print(f"Mean score {fmean(scores):.4g} over {len(scores):,} episode(s)")


def play(
    context: Context,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the dataset.")] = None,
    env: Annotated[str | None, Argument(help=f"{ENV_HELP} The default is Slingshot.")] = None,
    episodes: Episodes = None,
    keys: Annotated[
        str | None,
        Option(
            metavar="KEY=ACTION,...",
            help="Your own keys, as in none=0,left=1. For a script or a page, as for train.",
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Picks the levels.  [default: new ones]")
    ] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    score: options.Score = None,
    over: options.Over = None,
    against: options.Against = None,
    trust: options.Trust = False,
) -> None:
    """Play with the keyboard: against an agent, or to log it for `train --demos`."""
    from pixelpg.datasets.logger import Logger, new_dataset
    from pixelpg.datasets.origin import check_solo
    from pixelpg.interactive.play import KeyboardGame
    from pixelpg.interactive.window import Window
    from pixelpg.planning.plan import make_plan
    from pixelpg.specs import SOLO

    if (out is None) == (against is None):
        raise InputError("give --out to log a game of one player, or --against to play a rival.")
    flags = {"env": env, "game.score": score, "game.over": over}
    settings = user_layer(preset, options.settings(config, assignments), flags)
    if out is None:
        return _play_against(against, settings, keys, episodes, seed, trust)
    folder = new_dataset(out)
    if keys and validate(settings).env.id.is_whole_game:  # its keys are its actions
        settings, keys = merge(settings, {"game": {"keys": keys}}), None
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(Window("pixelpg play", NO_SCREEN)))
        plan = make_plan(*inherit(settings))
        check_solo(plan.specs)
        logger = Logger(folder, plan.specs.teams[SOLO], plan.config.env)
        stack.callback(logger.close)
        logger.open("npz", plan.trial.agents.spaces[SOLO])
        game = KeyboardGame(window, plan.config.env, plan.specs, keys, logger)
        stack.callback(game.close)
        played = game.play(episodes, seed)
    if not played:
        print("No step was played, so nothing was logged.")
        return
    steps, mean = sum(each.length for each in played), fmean(each.score for each in played)
    print(
        f"Wrote {printable(out)}: {len(played):,} episodes, {steps:,} steps, mean score {mean:.4g}"
    )
    words = ["train", plan.config.env.id, "--demos", str(out)]
    if plan.config.env.id.is_whole_game:
        words += ["--keys", ",".join(plan.config.game.keys), "--score", plan.config.game.score]
        words += ["--over", over] if over else []
    words += ["--preset", preset] if preset else []
    words += ["--config", str(config)] if config else []
    words += [word for assignment in assignments or () for word in ("--set", assignment)]
    print(f"Next:\n  {context.find_root().info_name} {printable(command_line(words))}")


def _play_against(
    against: str | None,
    settings: Layer,
    keys: str | None,
    episodes: int | None,
    seed: int | None,
    trust: bool,
) -> None:
    from pixelpg.envs.batch import results
    from pixelpg.evaluation.matches import Opponent, is_run
    from pixelpg.interactive.play import KeyboardGame
    from pixelpg.interactive.window import Window
    from pixelpg.planning.plan import make_plan
    from pixelpg.storage.policies import load_policy
    from pixelpg.storage.trust import Trust

    if against and is_run(against):  # its game, unless the user names another
        saved, given = load_policy(against, trust), settings.get("env", {})
        own = Trust(against, trust).env(saved.env, given.get("id")).model_dump()
        settings = merge({"env": own}, settings, {"env": {"id": own["id"]}})
    with contextlib.closing(Window("pixelpg play", NO_SCREEN)) as window:
        plan = make_plan(*inherit(settings))
        opponent = Opponent.of(against, plan.specs, [plan.config.env], trust)
        game = KeyboardGame(window, plan.config.env, plan.specs, keys, opponent=opponent)
        with contextlib.closing(game):
            played = results(game.play(episodes, seed)).tolist()
    print(f"You won {played.count(1)}, drew {played.count(0)} and lost {played.count(-1)}.")


COMMANDS: dict[str, Callable[..., None]] = {"watch": watch, "play": play}
