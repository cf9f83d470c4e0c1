"""Play whole episodes with a policy, on seeds of their own, and log them."""

import contextlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixelpg.agent import Actor
from pixelpg.backend.runtime import usable_cores
from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.likelihood import ActionDistribution
from pixelpg.datasets.logger import Logger, new_dataset
from pixelpg.datasets.origin import check_solo
from pixelpg.envs.backends.choose import choose_backend, open_backend, shares_a_process
from pixelpg.envs.backends.serial import Backend, SerialBackend
from pixelpg.envs.batch import SEED_HALF, EnvBatch, Episode, TimeStep
from pixelpg.envs.make import EnvLike, make_single
from pixelpg.envs.trial import Trial, try_game_for
from pixelpg.errors import InputError, flag, log
from pixelpg.evaluation.matches import Match, Opponent
from pixelpg.preprocessing.preprocessor import RawStep
from pixelpg.progress import progress
from pixelpg.specs import SOLO
from pixelpg.storage.files import PathLike
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.trust import Trust

SIDE_BY_SIDE = 16
# Where a game with no limit is taken never to end. On Atari it is the usual 30 minutes of play.
MAX_STEPS, ATARI_MAX_STEPS = 50_000, 27_000
MAX_FILMED_STEPS = 5_000


class Transition(NamedTuple):
    """One step of a wave of episodes. Environment `e` plays episode `episodes[e]`."""

    episodes: Sequence[int]
    before: TimeStep
    actors: dict[str, Actor]
    actions: dict[str, np.ndarray]
    after: TimeStep


class Evaluator:
    """An environment that has been checked against a policy."""

    def __init__(
        self,
        saved: SavedPolicy,
        settings: EnvSettings,
        max_steps: int | None = None,
        trial: Trial | None = None,
        backend: str = "",
        opponent: Opponent | None = None,
    ) -> None:
        """Training gives the `trial` and the `backend`, which it has already."""
        if max_steps is not None:
            _check_whole("max_steps", max_steps, 1)
        other_game = settings.id.name != saved.env.id.name
        self.specs, self.settings, self._backend = saved.specs, settings, backend
        self.opponent = opponent
        self.trial = trial or try_game_for(saved.specs, settings, other_game)
        usual = ATARI_MAX_STEPS if self.trial.emulator else MAX_STEPS
        self.cap = max_steps or settings.max_steps
        self.max_steps = self.cap or max(self.trial.time_limit or 0, usual)

    def open(self, episodes: int) -> Backend:
        """As many environments as suit so many episodes."""
        cores, count = usable_cores(), min(episodes, SIDE_BY_SIDE, self.settings.count)
        if self.opponent:
            several = count > 1 and shares_a_process(self.settings, self.trial)
            return open_backend("serial", self.settings, self.specs, count if several else 1)
        self._backend = self._backend or choose_backend(self.settings, self.trial, cores)
        return open_backend(self._backend, self.settings, self.specs, count, cores)

    def episodes(
        self,
        saved: SavedPolicy,
        backend: Backend,
        count: int,
        seed: int,
        greedy: bool,
        on_end: Callable[[], object] = lambda: None,
        watch: Callable[[RawStep], None] | None = None,
    ) -> list[Episode]:
        """Episodes `0..count-1`, in order. `on_end` is called as each one ends."""
        envs, finished = self._batch(backend, self.max_steps, watch), {}
        for transition in play(saved, envs, range(count), seed, greedy):
            for episode in transition.after.episodes:
                finished[transition.episodes[episode.env]] = episode
                on_end()
                if episode.length == MAX_STEPS == self.max_steps and not self.cap:
                    log.warning(
                        f"an episode was cut at {MAX_STEPS:,} steps, as the game may never end. "
                        f"Choose the cap with env.max_steps or {flag('max_steps')}."
                    )
        return [finished[index] for index in range(count)]

    def watched(self, env: Any, watch: Callable[[RawStep], None]) -> EnvBatch:
        """One environment whose raw observations stay in view, for filming."""
        backend = SerialBackend(self.settings, self.specs, [env])
        whole = self.cap or self.trial.time_limit or self.trial.emulator
        return self._batch(backend, self.max_steps if whole else MAX_FILMED_STEPS, watch)

    def _batch(
        self, backend: Backend, max_steps: int, watch: Callable[[RawStep], None] | None
    ) -> EnvBatch:
        if self.opponent:
            return Match(backend, self.opponent, max_steps, watch, self.settings.info)
        return EnvBatch(backend, False, max_steps, watch=watch, info_keys=self.settings.info)


def check_episodes(count: int, seed: int) -> None:
    _check_whole("episodes", count, 1)
    _check_whole("seed", seed, 0)


def _check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{flag(name)} should be a whole number from {least} up, not {value!r}.")


def play(
    saved: SavedPolicy,
    envs: EnvBatch,
    episodes: Sequence[int],
    seed: int,
    greedy: bool,
    held_out: bool = True,
) -> Iterator[Transition]:
    """Each episode has its own level and noise, and each is played to its end. So its score
    doesn't depend on the others, and short episodes aren't favoured. Episodes that may be learned
    from aren't `held_out`, and take their levels from training's half of the seeds."""
    for start in range(0, len(episodes), envs.count):
        wave = episodes[start : start + envs.count]
        # The datasets of version 0.1 hold the levels of `[seed, episode, 0]`.
        rngs = [np.random.default_rng([seed, episode, held_out]) for episode in wave]
        lowest = 0 if held_out else SEED_HALF
        seeds: list[int | None] = [lowest + int(rng.integers(SEED_HALF)) for rng in rngs]
        if isinstance(envs, Match):
            envs.take_seats(wave, rngs)
        before = envs.reset(seeds + [None] * (envs.count - len(wave)))
        actors = {
            name: Actor(policy, len(before.teams[name].live))
            for name, policy in saved.policies.items()
        }
        while envs.live.any():
            actions, probabilities = {}, {}
            for name, actor in actors.items():
                members = len(actor.policy.team.agents)
                noise = np.concatenate([actor.policy.draw_noise(rng, members) for rng in rngs])
                noise = np.pad(noise, ((0, members * (envs.count - len(wave))), (0, 0)))
                actions[name] = actor.decide(*before.teams[name][:4], None if greedy else noise)
                probabilities[name] = actor.probabilities
            after = envs.step(actions, probabilities)
            yield Transition(wave, before, actors, actions, after)
            before = after


def collect(
    run: PathLike,
    out: PathLike,
    *,
    env: EnvLike = None,
    episodes: int = 100,
    seed: int | None = None,
    max_steps: int | None = None,
    trust: bool = False,
    format: str = "npz",
) -> Path:
    """Log episodes that `evaluate` never plays to a new dataset. With no `seed`, they are new ones.

    `format` is "npz" or "minari". An interrupted dataset holds the episodes that had ended.
    """
    log_episodes(run, out, env, episodes, seed, max_steps, trust, format)
    return Path(out).expanduser()


def log_episodes(
    run: PathLike,
    out: PathLike,
    env: EnvLike = None,
    episodes: int = 100,
    seed: int | None = None,
    max_steps: int | None = None,
    trust: bool = False,
    format: str = "npz",
) -> list[Episode]:
    seed = secrets.randbits(48) if seed is None else seed
    check_episodes(episodes, seed)
    folder = new_dataset(out, format)
    saved = load_policy(run, trust)
    check_solo(saved.specs)
    evaluator = Evaluator(saved, Trust(run, trust).env(saved.env, env), max_steps)
    team, settings = saved.specs.teams[SOLO], evaluator.settings
    logged = settings.model_copy(update={"max_steps": evaluator.cap})
    logger, played = Logger(folder, team, logged, step=saved.step, seed=seed), []
    backend = SerialBackend(settings, saved.specs, [make_single(settings)])
    envs = EnvBatch(backend, False, evaluator.max_steps, watch=logger.watch)
    with (
        contextlib.closing(envs),
        contextlib.closing(logger),
        progress("Episodes", episodes) as advance,
    ):
        logger.open(format, evaluator.trial.agents.spaces[SOLO])
        for step in play(saved, envs, range(episodes), seed, greedy=False, held_out=False):
            distribution = ActionDistribution.of(step.actors[SOLO].acted.distribution)
            logger.add(step.actions[SOLO][0], step.before.teams[SOLO].mask[0], distribution)
            for episode in step.after.episodes:
                logger.finish(episode.truncated)
                played.append(episode)
                advance()
    return played
