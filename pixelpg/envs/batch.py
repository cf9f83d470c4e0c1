"""The one layer between every back end and a policy: episodes, scores, lives, limits and replay.

It writes rows that keep the row contract. If row `t` is `live` and not `terminated`, row `t + 1` is
its true successor. An episode cut by a time limit keeps its last observation as a row that is not
live: it has a value and no weight. `first` starts an episode and resets memory and frame stack, so
a lost Atari life is `terminated` with no `first` after it.
"""

import functools
import itertools
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pixelpg.envs.backends.serial import LIVES_KEY, SUCCESS_KEY, Backend
from pixelpg.errors import RunError, Unresponsive, log, suggest
from pixelpg.preprocessing.preprocessor import ByTeam, Preprocessor, RawStep, one_value
from pixelpg.preprocessing.teams import reward_weights
from pixelpg.specs import AgentSpecs, State

# Seeds fit 31 bits, as some simulators need. Evaluation has the lower half and training the upper.
SEED_HALF = 2**30
MAX_REPLAYED_STEPS = 100_000
REPEATS, COMPARED_STEPS = 3, 8  # a game that ignores its seed may repeat a few steps by chance
Calls = deque[tuple[int, Any]]  # calls of the games' methods, each with how many steps ago it was


class Rows(NamedTuple):
    """One team's next row of each column, with the outcome of the row before it."""

    obs: tuple[np.ndarray, ...]
    mask: np.ndarray
    first: np.ndarray
    live: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


class Episode(NamedTuple):
    """A finished episode. Scores are raw returns, averaged over agents."""

    env: int
    score: float
    team_scores: dict[str, float]
    length: int
    truncated: bool
    shaped: float | None = None  # the return above the wrappers, where they change rewards
    info: Mapping[str, float] = {}  # the numbers that `env.info` names, and `is_success`
    seat_scores: Sequence[float] = ()  # each agent's own

    def result(self, seat: int) -> int:
        """0 if all agents scored the same, and else 1 if none scored more than this one, or -1."""
        best = max(self.seat_scores)
        return 0 if best == min(self.seat_scores) else 1 if self.seat_scores[seat] == best else -1


def results(episodes: Sequence[Episode]) -> np.ndarray:
    """Each episode's result for a player who takes the seats in turn."""
    return np.array([x.result(i % len(x.seat_scores)) for i, x in enumerate(episodes)])


class TimeStep(NamedTuple):
    """What a reset or a step brings back."""

    teams: dict[str, Rows]
    episodes: list[Episode]
    steps: int


class EpisodeTracker:
    """Turns `RawStep`s into `TimeStep`s. Arrays are `[environments, agents]`."""

    def __init__(
        self,
        specs: AgentSpecs,
        count: int = 1,
        max_steps: int = 0,
        life_loss: bool = False,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.specs, self.count, self.preprocessor = specs, count, Preprocessor(specs, count)
        self._max_steps, self._life_loss, self._info_keys = max_steps, life_loss, info_keys
        self._sharing = reward_weights(specs).T if specs.share_rewards else None
        shape = count, len(specs.agents)
        self.live, self._terminated = np.zeros((2, *shape), bool)
        self._reward, self._returns, self._scores, self._lives = np.zeros((4, *shape))
        self._infos = np.empty(shape, object)  # each agent's last
        self.lengths = np.zeros(count, int)
        self.cut_short = np.zeros(count, bool)  # its last rows are there to bootstrap from
        self._missing_keys: set[str] = set()

    def begin(self, raw: RawStep) -> None:
        """Start an episode wherever there are observations. The outcome of the last one stays."""
        envs = raw.present.any(1)
        self.preprocessor.reset(envs)
        self.preprocessor.see(raw, envs)
        self.live |= raw.present
        self._returns[envs], self._scores[envs], self.lengths[envs] = 0, 0, 0
        self._infos[envs] = None
        if self._life_loss:
            self._lives[envs] = _lives_in(raw)[envs]

    def record(self, raw: RawStep, envs: Any = slice(None)) -> list[Episode]:
        """Take the outcome of a step of these environments, and return the episodes that ended."""
        acted = self._acting(envs)
        played = acted.any(1)
        self.preprocessor.see(raw, envs)
        self.lengths += played
        going_on = raw.present & ~raw.truncated & (self.lengths != self._max_steps)[:, None]
        ended = played & ~going_on.any(1)
        self.live[envs] = going_on[envs]
        self.cut_short[envs] = (ended & (acted & ~raw.terminated).any(1))[envs]
        self._reward = raw.reward if self._sharing is None else raw.reward @ self._sharing
        self._terminated = raw.terminated
        if self._life_loss:
            lives = _lives_in(raw)
            self._terminated = raw.terminated | (lives < self._lives)
            self._lives[envs] = lives[envs]
        unshaped = np.isnan(raw.raw_reward)
        self._returns += raw.reward
        self._scores += np.where(unshaped, raw.reward, raw.raw_reward)
        np.copyto(self._infos, raw.info, where=np.not_equal(raw.info, np.array(None)))
        return [self._episode(env, not unshaped[env].all()) for env in ended.nonzero()[0].tolist()]

    def rows(self) -> dict[str, Rows]:
        return {
            team: Rows(
                *self.preprocessor.inputs(team),
                self.live[:, columns].flatten(),
                self._reward[:, columns].astype(np.float32).ravel(),
                self._terminated[:, columns].flatten(),
            )
            for team, columns in self.preprocessor.columns.items()
        }

    def _acting(self, envs: Any) -> np.ndarray:
        acting = np.zeros(self.live.shape, bool)
        acting[envs] = self.live[envs]
        return acting

    def _episode(self, env: int, shaped: bool) -> Episode:
        scores = self._scores[env].tolist()
        teams = {team: scores[columns] for team, columns in self.preprocessor.columns.items()}
        return Episode(
            env,
            sum(scores) / len(scores),
            {team: sum(own) / len(own) for team, own in teams.items()},
            int(self.lengths[env]),
            bool(self.cut_short[env]),
            fmean(self._returns[env]) if shaped else None,
            self._numbers(env),
            scores,
        )

    def _numbers(self, env: int) -> dict[str, float]:
        """The named numbers in the agents' last infos, averaged over the agents that have them."""
        infos, numbers = [info for info in self._infos[env] if info], {}
        for key in dict.fromkeys([*self._info_keys, SUCCESS_KEY]):
            values = [value for info in infos if (value := one_value(info.get(key))) is not None]
            if found := [x for x in values if isinstance(x, Real) and math.isfinite(x)]:
                numbers[key] = fmean(found)
            if key not in self._info_keys:
                continue
            for value in (value for value in values if not isinstance(value, Real)):
                raise RunError(
                    f"environment {env}: info[{key!r}] should be one number, as env.info names it, "
                    f"but is {value!r:.60}"
                )
            if not found and key not in self._missing_keys:
                self._missing_keys.add(key)
                held = sorted({str(name) for info in infos for name in info})
                log.warning(
                    f"env.info names {key!r}, but an episode's last info has no such number."
                    f"{suggest(key, set(held) - {key})} Its keys are {held}. Episodes without it "
                    "are left out of the mean."
                )
        return numbers


class EnvBatch(EpisodeTracker):
    """Steps a back end. Each episode has a seed of its own, so that it can be replayed.

    Without `autoreset`, an environment is idle from the end of its episode to the next `reset`.
    `watch` sees each `RawStep` before the game can draw over its observations.
    """

    def __init__(
        self,
        backend: Backend,
        autoreset: bool,
        max_steps: int = 0,
        life_loss: bool = False,
        watch: Callable[[RawStep], None] | None = None,
        info_keys: Sequence[str] = (),
    ) -> None:
        specs = backend.reader.specs
        super().__init__(specs, backend.count, max_steps, life_loss, info_keys)
        self.backend, self.close = backend, backend.close
        self._autoreset, self._watch = autoreset, watch
        self._seeds: dict[int, int] = {}
        self._histories: list[list[list[ByTeam]]] = [[] for _ in range(self.count)]

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        """Start an episode in each environment. One with no seed stays idle."""
        self.live[:] = False
        self.record(self.backend.reader.blank(self.count))
        self._start(
            self.backend.reset, {e: seed for e, seed in enumerate(seeds) if seed is not None}
        )
        return TimeStep(self.rows(), [], 0)

    def step(self, actions: ByTeam, probabilities: ByTeam | None = None) -> TimeStep:
        """`actions` have a row for every column, and only those of the live ones are used."""
        steps, episodes = self._advance(actions, probabilities, slice(None))
        over = (~self.live.any(1) & ~self.cut_short).nonzero()[0].tolist()
        if over and self._autoreset:
            seeds = {env: SEED_HALF + (self._seeds[env] + 1) % SEED_HALF for env in over}
            self._start(self.backend.restart, seeds)
        return TimeStep(self.rows(), episodes, steps)

    def snapshot(self) -> list[State] | None:
        """Each environment's seed and actions so far, or None if they can't be replayed."""
        if not self.backend.independent or self.lengths.max() > MAX_REPLAYED_STEPS:
            return None
        states, checksums = [], self._checksums()
        for env, steps in enumerate(self._histories):
            history = {
                team: [
                    np.array([step[team][self._rows_of(env, team)] for step in field])
                    for field in zip(*steps, strict=True)
                ]
                for team in self.specs.teams
            }
            states.append({"seed": self._seeds[env], "history": history, "crc": checksums[env]})
        return states

    @functools.cached_property
    def repeats(self) -> bool:
        """Whether a seed and some random actions, played several times, give the same each time."""
        if not self.backend.independent:
            return False
        traces = {self._trace() for _ in range(REPEATS)}
        return len(traces) == 1

    def restore(self, snapshot: list[State], calls: Calls | None = None) -> TimeStep | None:
        """Replay the episodes so far. Gives their rows, or None if they came out differently.

        It makes the `calls` at their times, and takes out each one that it has made.
        """
        histories, calls = [state["history"] for state in snapshot], calls or deque()
        lengths = np.array(
            [max((len(x) for xs in h.values() for x in xs), default=0) for h in histories]
        )
        self.reset([])
        for age in range(lengths.max(), -1, -1):  # steps before now, at which all the episodes end
            while calls and calls[0][0] > age:
                self.backend.call(*calls.popleft()[1])
            if seeds := {
                env: snapshot[env]["seed"] for env in np.flatnonzero(lengths == age).tolist()
            }:
                self._start(self.backend.reset, seeds)
            while calls and calls[0][0] == age:
                self.backend.call(*calls.popleft()[1])
            if age and not self._replay_step(histories, lengths >= age, age):
                return None
        same = self._checksums() == [state["crc"] for state in snapshot]
        return TimeStep(self.rows(), [], 0) if same else None

    def _replay_step(self, histories: list[State], envs: np.ndarray, age: int) -> bool:
        # An environment whose episode hasn't begun borrows another's row, which isn't used.
        sources = [histories[env] for env in np.where(envs, np.arange(self.count), envs.argmax())]
        fields = [
            {
                team: np.concatenate([each[team][field][-age] for each in sources])
                for team in self.specs.teams
            }
            for field in range(2 if self.specs.neighbours else 1)
        ]
        if not self.live[envs].any(1).all():
            return False
        try:
            self._advance(fields[0], fields[-1] if self.specs.neighbours else None, envs)
        except Unresponsive:
            raise
        except RunError:  # the replay went another way, where this action is illegal
            return False
        return True

    def _trace(self) -> int:
        steps = itertools.islice(play_at_random(self, SEED_HALF), COMPARED_STEPS)
        return hash(tuple(map(checksum, steps)))

    def _start(self, reset: Callable[[dict[int, int]], RawStep], seeds: dict[int, int]) -> None:
        self._seeds |= seeds
        for env in seeds:
            self._histories[env] = []
        self.begin(self._watched(reset(seeds)))

    def _advance(
        self, actions: ByTeam, probabilities: ByTeam | None, envs: Any
    ) -> tuple[int, list[Episode]]:
        decoded = self.preprocessor.decode(self._acting(envs), actions, probabilities)
        if self.backend.independent:
            # A replay needs the probabilities only where neighbours see them.
            step = (
                [actions, probabilities] if probabilities and self.specs.neighbours else [actions]
            )
            for env in decoded:
                if len(self._histories[env]) < MAX_REPLAYED_STEPS:
                    self._histories[env].append(step)
        return len(decoded), self.record(self._watched(self.backend.step(decoded)), envs)

    def _watched(self, raw: RawStep) -> RawStep:
        if self._watch:
            with self.backend.guard.stepping(0, self.backend.steps[0]):  # it may call `render`
                self._watch(raw)
        return raw

    def _rows_of(self, env: int, team: str) -> slice:
        members = len(self.specs.teams[team].agents)
        return slice(env * members, (env + 1) * members)

    def _checksums(self) -> list[int]:
        checksums = [0] * self.count
        for team, rows in self.rows().items():
            for array, env in itertools.product(
                (*rows.obs, rows.mask, rows.live), range(self.count)
            ):
                checksums[env] = zlib.crc32(
                    array[self._rows_of(env, team)].tobytes(), checksums[env]
                )
        return checksums


def checksum(timestep: TimeStep) -> int:
    arrays = [x for rows in timestep.teams.values() for x in (*rows.obs, rows.reward)]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def _lives_in(raw: RawStep) -> np.ndarray:
    """NaN where an info doesn't say."""
    lives = [one_value(info.get(LIVES_KEY)) if info else None for info in raw.info.flat]
    return np.reshape([x if isinstance(x, Real) else np.nan for x in lives], raw.info.shape)


def play_at_random(
    envs: EnvBatch,
    seed: int,
    keep: float = 0.0,
    taken: dict[str, np.ndarray] | None = None,
    draw: int = 0,
) -> Iterator[TimeStep]:
    """A reset, and then steps of random legal actions without end, which `draw` decides.

    `keep` is the chance of holding an action that is still legal. `taken` gets the latest actions.
    """
    rng = np.random.default_rng(draw)
    timestep = envs.reset([seed + index for index in range(envs.count)])
    draws: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    while True:
        yield timestep
        actions, probabilities = {}, {}
        for name, team in envs.specs.teams.items():
            mask = timestep.teams[name].mask
            if not (keep and name in draws and rng.random() < keep):
                ranks = rng.random(mask.shape)
                draws[name] = ranks, rng.uniform(-1, 1, (len(mask), team.actions.dimensions))
            choices, reals = np.where(mask, draws[name][0], -1).argmax(-1), draws[name][1]
            actions[name] = np.concatenate([choices, reals], axis=1, dtype=np.float32)
            probabilities[name] = mask / mask.sum(-1, keepdims=True)
        if taken is not None:
            taken |= actions
        timestep = envs.step(actions, probabilities)
