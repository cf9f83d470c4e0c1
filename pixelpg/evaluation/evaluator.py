"""Play whole episodes with a policy, on seeds that training never uses."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from pixelpg.backend.device import usable_cores
from pixelpg.envs.backends import choose_backend, open_envs
from pixelpg.envs.factory import EnvFactory
from pixelpg.envs.probe import EnvInfo, check_fit, probe
from pixelpg.envs.runner import SEED_HALF, EpisodeRules
from pixelpg.errors import InputError
from pixelpg.nets.actor import Actor
from pixelpg.specs import Layout
from pixelpg.storage.policies import SavedPolicy
from pixelpg.types import Decision, Envs, Episode, TimeStep

SIDE_BY_SIDE = 16
MAX_STEPS, ATARI_MAX_STEPS = 5_000, 27_000  # the second is the usual 30 minutes of play


class Transition(NamedTuple):
    """One step of a wave of episodes. Environment `e` plays episode `episodes[e]`."""

    episodes: Sequence[int]
    before: TimeStep
    actors: dict[str, Actor]
    decisions: dict[str, Decision]
    after: TimeStep


class Evaluator:
    """An environment that has been checked against a policy's layout."""

    def __init__(
        self,
        layout: Layout,
        factory: EnvFactory,
        max_steps: int | None = None,
        env_info: EnvInfo | None = None,
    ) -> None:
        if max_steps is not None and (not isinstance(max_steps, Integral) or max_steps < 1):
            raise InputError(f"--max-steps should be a whole number from 1 up, not {max_steps!r}.")
        self.factory, self.env_info = factory, env_info or probe(factory)
        check_fit(layout, self.env_info, factory)
        usual = ATARI_MAX_STEPS if self.env_info.emulator else MAX_STEPS
        max_steps = max_steps or max(self.env_info.time_limit or 0, usual)
        self.rules = EpisodeRules(
            layout, False, max_steps, info=factory.settings.info, guest=factory.guest
        )

    @contextlib.contextmanager
    def opened(self, count: int) -> Iterator[Envs]:
        cores = usable_cores()
        backend = choose_backend(self.factory, self.env_info, cores)
        count = min(count, self.factory.settings.count)
        envs = open_envs(backend, self.factory, self.rules, count, cores, self.env_info)
        with contextlib.closing(envs):
            yield envs

    def episodes(
        self,
        saved: SavedPolicy,
        count: int,
        seed: int,
        greedy: bool,
        side_by_side: int = SIDE_BY_SIDE,
        on_end: Callable[[], object] = lambda: None,
    ) -> list[Episode]:
        """Episodes `0..count-1`, in order. `on_end` is called as each one ends."""
        with self.opened(min(count, side_by_side)) as envs:
            return play_episodes(saved, envs, count, seed, greedy, on_end)


def play_episodes(
    saved: SavedPolicy,
    envs: Envs,
    count: int,
    seed: int,
    greedy: bool,
    on_end: Callable[[], object] = lambda: None,
) -> list[Episode]:
    finished = {}
    for transition in play(saved, envs, range(count), seed, greedy):
        for episode in transition.after.episodes:
            finished[transition.episodes[episode.env]] = episode
            on_end()
    return [finished[index] for index in range(count)]


def check_episodes(count: int, seed: int) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"--episodes should be a whole number from 1 up, not {count!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"--seed should be a whole number from 0 up, not {seed!r}.")


def play(
    saved: SavedPolicy, envs: Envs, episodes: Sequence[int], seed: int, greedy: bool
) -> Iterator[Transition]:
    """Each episode has its own level and noise, and each is played to its end. So its score
    doesn't depend on the others, and short episodes aren't favoured."""
    for start in range(0, len(episodes), envs.count):
        wave = episodes[start : start + envs.count]
        rngs = [np.random.default_rng([seed, episode]) for episode in wave]
        seeds: list[int | None] = [int(rng.integers(SEED_HALF)) for rng in rngs]
        before = envs.reset(seeds + [None] * (envs.count - len(wave)))
        actors = {
            name: Actor(policy, len(before.teams[name].live))
            for name, policy in saved.policies.items()
        }
        while any(rows.live.any() for rows in before.teams.values()):
            decisions = {}
            for name, actor in actors.items():
                members = len(actor.policy.team.agents)
                noise = np.concatenate([actor.policy.draw_noise(rng, members) for rng in rngs])
                noise = np.pad(noise, ((0, members * (envs.count - len(wave))), (0, 0)))
                decisions[name] = actor.decide(*before.teams[name][:3], None if greedy else noise)
            after = envs.step(decisions)
            yield Transition(wave, before, actors, decisions, after)
            before = after
