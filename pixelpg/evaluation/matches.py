"""Play one seat against an opponent that takes the others."""

import copy
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pixelpg.agent import Agent
from pixelpg.config.code_refs import CodeRef
from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.likelihood import LoggedActions
from pixelpg.envs.backends.serial import Backend, GlobalGenerators
from pixelpg.envs.batch import EnvBatch, TimeStep
from pixelpg.envs.identity import declared, identify
from pixelpg.envs.trial import try_game_for
from pixelpg.errors import EnvFault, InputError, RunError, flag
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import pick
from pixelpg.preprocessing.preprocessor import ByTeam, RawStep
from pixelpg.specs import AgentSpecs
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.provenance import Provenance
from pixelpg.storage.runs import RunFolder

RANDOM = "random"
Against = Any  # "random", a run or policy file, a function, or its import path
Player = Callable[[str, Any, np.ndarray], Any]  # from a seat, its observation and its mask


class Opponent:
    """Random play, a saved policy that samples its actions, or a function of one observation."""

    def __init__(
        self,
        name: str = RANDOM,
        saved: SavedPolicy | None = None,
        function: Callable[[Any], Any] | None = None,
    ) -> None:
        self.name, self._saved, self._function = name, saved, function

    @classmethod
    def of(
        cls, against: Against, specs: AgentSpecs, game: Sequence[EnvSettings], trust: bool
    ) -> "Opponent | None":
        """Rivals get random play unless another is named. `game` holds the settings that will be
        played, and then any others that count as the same game."""
        if against is None and not specs.rivals:
            return None
        if len(specs.agents) < 2:
            raise InputError(f"{game[0].id} has one player. Leave {flag('against')} out.")
        if against is None or against == RANDOM:
            return cls()
        ref = CodeRef.of(against)
        if is_run(against):
            saved = load_policy(against, trust)
            _check_same_game(against, saved, game)
            return cls(ref.for_sharing(), saved)
        if not (ref.is_code and callable(function := ref.load())):
            raise InputError(
                f"there is no run or function {ref:.200}. {flag('against')} should be random, a "
                "run, or path/file.py:function."
            )
        return cls(ref.for_sharing(), function=function)

    def sit_down(self, specs: AgentSpecs, rng: np.random.Generator) -> Player:
        """A player for one episode."""

        def at_random(seat: str, _: Any, mask: np.ndarray) -> Any:
            actions = specs.agents[seat].actions
            choices = np.where(mask, rng.random(mask.shape), -1).argmax(-1)
            flat = np.append(choices, rng.uniform(-1, 1, actions.dimensions))
            return ActionCodec(actions).decode(flat)

        if self._saved:
            agent = Agent(self._saved, int(rng.integers(2**62)))
            return lambda seat, seen, mask: agent.act({seat: seen}, {seat: mask})[seat]
        function, generators, seeds = self._function, GlobalGenerators(), [int(rng.integers(2**32))]

        def call(seat: str, seen: Any, mask: np.ndarray) -> Any:
            assert function
            with generators.of(0, seeds.pop() if seeds else None):  # so that its luck repeats
                return function(seen)

        return call if function else at_random


class Match(EnvBatch):
    """The opponent overrules the actions of every seat but one, whose scores the episodes get.

    It reads the game's own observations, so the back end must be in this process.
    """

    def __init__(
        self,
        backend: Backend,
        opponent: Opponent,
        max_steps: int,
        watch: Callable[[RawStep], None] | None = None,
        info_keys: Sequence[str] = (),
    ) -> None:
        super().__init__(backend, False, max_steps, watch=watch, info_keys=info_keys)
        self._opponent, self._observations = opponent, np.full(self.live.shape, None)
        self.seats: list[int] = []  # ours, in each environment
        self._players: list[Player] = []

    def take_seats(self, episodes: Sequence[int], rngs: Sequence[np.random.Generator]) -> None:
        """Call before each `reset`. The seats are taken in turn."""
        self.seats = [episode % len(self.specs.agents) for episode in episodes]
        self._players = [self._opponent.sit_down(self.specs, rng) for rng in rngs]

    def step(self, actions: ByTeam, probabilities: ByTeam | None = None) -> TimeStep:
        actions = {team: rows.copy() for team, rows in actions.items()}
        for team, columns in self.preprocessor.columns.items():
            live, masks = self.live[:, columns], self.preprocessor.inputs(team)[1]
            for row in np.flatnonzero(live).tolist():
                env, member = divmod(row, live.shape[1])
                if (seat := columns.start + member) != self.seats[env]:
                    actions[team][row] = self._their_move(env, seat, masks[row])
        timestep = super().step(actions, probabilities)
        ours = [x._replace(score=x.seat_scores[self.seats[x.env]]) for x in timestep.episodes]
        return timestep._replace(episodes=ours)

    def _watched(self, raw: RawStep) -> RawStep:
        self._observations[raw.present] = copy.deepcopy(raw.observation[raw.present])
        return super()._watched(raw)

    def _their_move(self, env: int, seat: int, mask: np.ndarray) -> np.ndarray:
        name, team = list(self.specs.agents.items())[seat]
        who, form = f"the opponent {self._opponent.name}, as {name},", LoggedActions(team.actions)
        try:
            action = self._players[env](name, self._observations[env, seat], mask)
        except Exception as error:
            raise RunError(f"{who} raised {type(error).__name__}: {error}") from error
        try:
            flat = form.flat(form.rows([np.array([pick(action, at)]) for at in form.leaves]))[0]
        except (InputError, EnvFault, TypeError, ValueError):
            raise RunError(
                f"{who} gave {action!r:.60}. Have it return a member of the game's action space."
            ) from None
        if not mask[np.arange(len(mask)), flat[: len(mask)].astype(int)].all():
            raise RunError(
                f"{who} made the illegal move {action!s:.60}. Have it choose among those that the "
                "game's action mask allows."
            )
        return flat


def _check_same_game(run: Any, saved: SavedPolicy, game: Sequence[EnvSettings]) -> None:
    theirs, code = Provenance.of(RunFolder.around(run)).game, identify(game[0]).code
    if not theirs.code:  # a policy file on its own has only its game's name
        same = saved.env.id.name == game[0].id.name
        theirs = declared(saved.env)._replace(code=None if same else "another")
    differences = min((declared(x)._replace(code=code).differences(theirs) for x in game), key=len)
    try:
        if differences:
            raise InputError(f"the games differ in {differences[0]}. Give a run of this game.")
        try_game_for(saved.specs, game[0])
    except InputError as error:
        raise InputError(
            f"{os.fspath(run)} was trained on {saved.env.id}, and can't be the opponent: {error}"
        ) from None


def is_run(against: Against) -> bool:
    named = isinstance(against, str | os.PathLike) and against != RANDOM
    path = os.path.expanduser(against) if named else ""  # noqa: PTH111
    return os.path.exists(path) and not path.endswith(".py")  # noqa: PTH110 (it never raises)
