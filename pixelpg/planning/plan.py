"""The settings, the trial and any saved policy become one frozen plan."""

import contextlib
import functools
from dataclasses import dataclass, replace
from statistics import fmean, pstdev
from typing import NamedTuple

from pixelpg.algorithms import DEFAULT_ALGO, find_learner, learner_tables
from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import cores_for
from pixelpg.config.layers import (
    MAX_FILE_BYTES,
    Layer,
    Recipe,
    check_table,
    default_layer,
    merge,
    to_toml,
    validate,
)
from pixelpg.config.settings import CONFIG_VERSION, Config, OptimSettings
from pixelpg.envs.backends.choose import choose_backend, open_backend
from pixelpg.envs.batch import EnvBatch
from pixelpg.envs.trial import Trial, try_game, try_game_for
from pixelpg.errors import InputError, command, flag, suggest
from pixelpg.learning.learner import Learner
from pixelpg.learning.optimiser import value_at
from pixelpg.nets.views import Locator
from pixelpg.planning.inherit import Starts, undo_late_edits
from pixelpg.planning.notices import notices
from pixelpg.planning.player import Player, find_player, finds_player, watch_play
from pixelpg.planning.recipe import choose_recipe, may_have_player
from pixelpg.preprocessing.teams import check_team_names, make_specs
from pixelpg.specs import AgentSpecs, State
from pixelpg.storage.runs import Baseline


@dataclass(frozen=True)
class Plan:
    config: Config  # with every setting decided
    learner: type[Learner]
    trial: Trial
    specs: AgentSpecs
    recipe: Recipe
    cores: int
    baseline: Baseline | None
    starts: Starts
    notes: tuple[str, ...]  # what was assumed or skipped, and the settings that have no effect
    player: Player | None = None  # if it was looked for
    from_scratch: OptimSettings | None = None  # in place of the small steps that protect a clone

    @functools.cached_property
    def backend(self) -> str:
        """Worked out on first use, since that may try two copies of the game."""
        frames = None if self.learner.whole_episodes else self.config.frames
        return choose_backend(self.config.env, self.trial, self.cores, frames)


class Resumed(NamedTuple):
    """What a plan takes from a run that goes on."""

    checkpoint: State
    baseline: Baseline | None
    other_game: bool = False


def make_plan(
    user: Layer,
    starts: Starts | None = None,
    ranks: Ranks | None = None,
    trial: Trial | None = None,
    resumed: Resumed | None = None,
) -> Plan:
    """A caller with no game to try gives the `trial`. Every worker takes what the leader measured,
    so that all of them build the same network."""
    ranks, starts = ranks or Ranks(), starts or {}
    user = merge({"algo": DEFAULT_ALGO}, user)
    learner = find_learner(user["algo"])
    tables = learner_tables(learner)
    asked = validate(user, tables)
    if resumed:
        asked, notes = undo_late_edits(asked, resumed.checkpoint, tables)
        specs = AgentSpecs.model_validate(resumed.checkpoint["layout"])
        check_team_names(asked, specs.teams)
        trial = trial or try_game_for(specs, asked.env, resumed.other_game)
    trial = trial or try_game(asked)
    measured = choose_recipe(asked, trial), resumed.baseline if resumed else _baseline(trial)
    recipe, baseline = ranks.broadcast(measured)
    defaults = default_layer(asked, recipe, learner.defaults)
    if defaults.get("env", {}).get("max_steps") and "max_steps" not in asked.env.model_fields_set:
        defaults = merge(defaults, {"eval": {"uncut": True}})  # that cap is no part of the task
    if asked.demos.path and "lr" in asked.optim.model_fields_set:
        defaults = merge(defaults, {"demos": {"lr": value_at(asked.optim.lr, 0)}})
    config = validate(merge(defaults, asked.given(), _decided(asked, recipe, trial)), tables)
    config = _with_own_settings(config, learner)
    if not resumed:
        specs, notes = ranks.broadcast(make_specs(trial.agents, config))
    _check(config, specs)
    player = None
    if config.model.centre and not resumed:
        player = ranks.broadcast(
            _look_for_player(config, trial, specs, starts) if ranks.leads else None
        )
    if player and not (starts and asked.model.centre):
        model = config.model.model_copy(update={"centre": bool(player.locator)})
        config = config.model_copy(update={"model": model})
        if asked.model.centre and not player.locator:
            notes = [*notes, f"model.centre has no effect, as {player.verdict}."]
    usual = validate(merge(defaults, {"algo": config.algo}), tables)
    notes = [*trial.notes, *notes, *notices(asked, usual, config, learner, trial, specs, starts)]
    cores = config.threads or cores_for(ranks)
    plan = Plan(
        config, learner, trial, specs, recipe, cores, baseline, starts, tuple(notes), player
    )
    if "moving_demos" not in recipe.additions:
        return plan
    plain = replace(recipe, additions=[x for x in recipe.additions if x != "moving_demos"])
    layer = merge(default_layer(asked, plain, learner.defaults), asked.given())
    return replace(plan, from_scratch=validate(layer, tables).optim)


def open_one(config: Config, trial: Trial, specs: AgentSpecs) -> contextlib.closing[EnvBatch]:
    """One environment, which is in this process unless the user has asked for another."""
    settings = config.env
    apart = settings.backend == "process" and not settings.id.is_instance
    name = "ready-made" if trial.vector_count else "process" if apart else "serial"
    backend = open_backend(name, settings, specs, count=1)
    return contextlib.closing(EnvBatch(backend, True, settings.max_steps, info_keys=settings.info))


def _look_for_player(config: Config, trial: Trial, specs: AgentSpecs, starts: Starts) -> Player:
    if not may_have_player(trial, specs):
        return Player(None, "the search needs one agent, and a large picture that was seen to move")
    saved = [team for start in starts.values() for team in start["teams"].values()][:1]
    own = Player(None, "the saved policy brings its own view")
    if saved and not saved[0]["design"]["model"].get("centre"):
        return own
    with open_one(config, trial, specs) as envs:
        play, spec = watch_play(envs), specs.pictures[0]
    if saved and finds_player(saved[0]["weights"], play, spec):
        return own
    found = find_player(play, spec, config.model.jitter)
    # The network needs a locator, and a blank one moves nothing.
    return found._replace(locator=Locator(spec)) if saved and not found.locator else found


def _baseline(trial: Trial) -> Baseline | None:
    scores = trial.played.scores if trial.played else []
    return Baseline(fmean(scores), pstdev(scores), len(scores)) if scores else None


def _decided(asked: Config, recipe: Recipe, trial: Trial) -> Layer:
    """What no setting can overrule."""
    count = trial.vector_count or int(asked.env.id.is_instance)
    return {
        "recipe": recipe.name,
        "version": CONFIG_VERSION,
        "env": {"count": count} if count else {},
    }


def _with_own_settings(config: Config, learner: type[Learner]) -> Config:
    """Check the table `learner` of the run and of each team, and fill in the run's defaults."""
    known = learner.Settings.model_fields
    for team in (*config.teams, ""):
        given = config.for_team(team).learner
        for key in given.keys() - known.keys():
            raise InputError(
                f"{learner.__name__} has no setting learner.{key}.{suggest(key, known)}"
            )
        own = check_table(learner.Settings, given, "learner.")
    return config.model_copy(update={"learner": own.model_dump(mode="json", exclude_none=True)})


def _check(config: Config, specs: AgentSpecs) -> None:
    if not (config.steps or config.demos.path):
        raise InputError(f"steps should be 1 or more. With {flag('demos')}, 0 only imitates.")
    if config.env.id.is_instance and (config.workers > 1 or config.eval.every):
        raise InputError(
            "workers and eval.every need more environments than the one instance given. "
            "Give a function that makes the environment."
        )
    if all(config.team(name).frozen for name in specs.teams):
        raise InputError(
            f"every team is frozen, so nothing would learn. Use {command('evaluate')} instead."
        )
    if len(to_toml(config).encode()) > MAX_FILE_BYTES:  # the run couldn't be opened again
        raise InputError(
            "the settings are over the limit of 1 MB. Put large data in a file, and name that file "
            "in env.kwargs."
        )
