"""What every back end does, and the one that steps environments in turn, in this process."""

import contextlib
import functools
import inspect
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import mtrand

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.make import make_env
from pixelpg.envs.wrappers import (
    OLD_GYM,
    MaskGuard,
    checked_step,
    find_method,
    layers,
    may_change_actions,
    method_of,
    take_raw_rewards,
)
from pixelpg.errors import EnvFault, PixelpgError
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.preprocessing.preprocessor import ABSENT, RawStep, StepReader, checked_flag
from pixelpg.specs import SOLO, AgentSpecs

LIVES_KEY, SUCCESS_KEY = "lives", "is_success"
WATCHED_CALLS = 1000
ONE_COPY = "If only one copy of it can exist, set env.count=1."
Put = Callable[..., None]  # `StepReader.put`, bound to one environment of a `RawStep`
AgentActions = Mapping[str, Any]


class Backend(ABC):
    """Its methods take a value for each environment that they concern, by number."""

    independent = True  # each environment steps on its own, and starts episodes from a seed

    def __init__(self, settings: EnvSettings, specs: AgentSpecs, count: int) -> None:
        self.settings, self.guard, self.count = settings, settings.guard, count
        self.reader = StepReader(specs)
        self.steps = [0] * count  # over each environment's life, for messages

    @abstractmethod
    def reset(self, seeds: Mapping[int, int]) -> RawStep: ...

    @abstractmethod
    def step(self, actions: Mapping[int, AgentActions]) -> RawStep: ...

    def restart(self, seeds: Mapping[int, int]) -> RawStep:
        """Begin the next episodes. One that can't begin yet gives no observation, and is asked
        again after the next step."""
        return self.reset(seeds)

    @abstractmethod
    def call(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Call a method of each environment, through its wrappers, and return the results."""

    @abstractmethod
    def close(self) -> None: ...


class SerialBackend(Backend):
    def __init__(
        self, settings: EnvSettings, specs: AgentSpecs, envs: Sequence[Any], first: int = 0
    ) -> None:
        """It closes `envs` when it is closed. Messages number them from `first`."""
        super().__init__(settings, specs, len(envs))
        self.games, self._first = list(map(adapt, envs)), first
        self._generators = GlobalGenerators()

    def reset(self, seeds: Mapping[int, int]) -> RawStep:
        return self._each("reset", seeds)

    def step(self, actions: Mapping[int, AgentActions]) -> RawStep:
        return self._each("step", actions)

    def call(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        results = []
        for env, function in enumerate([method_of(game.env, method) for game in self.games]):
            with self.guard.stepping(self._first + env, self.steps[env]):
                results.append(function(*arguments, **keywords))
        return results

    def close(self) -> None:
        while self.games:
            self.guard.close(self.games.pop().env)

    def _each(self, method: str, values: Mapping[int, Any]) -> RawStep:
        raw, put = self.reader.blank(self.count), self.reader.put
        with self.guard.stepping() as call:  # once around them all, since that has a cost
            for env, value in values.items():
                self.steps[env] += method == "step"
                call.env, call.step, call.seconds = self._first + env, self.steps[env], 0
                act = getattr(self.games[env], method)
                if not self._generators.needed:
                    act(value, functools.partial(put, raw, env))
                    continue
                with self._generators.of(env, seed=value if method == "reset" else None):
                    act(value, functools.partial(put, raw, env))
        return raw


class GlobalGenerators:
    """Gives each environment its own `random` and `np.random`, from its episode's seed.

    That costs more than a small game's step, so it stops if the first calls never use them.
    """

    def __init__(self) -> None:
        self.needed, self._used, self._calls = True, False, 0
        self._python: dict[int, Any] = {}
        self._numpy: dict[int, np.random.BitGenerator] = defaultdict(np.random.MT19937)
        self._as_seeded: dict[int, Any] = {}

    @contextlib.contextmanager
    def of(self, env: int, seed: int | None) -> Iterator[None]:
        outside = random.getstate(), mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy[env])
        if seed is None:
            random.setstate(self._python[env])
        else:
            self._start(env, seed)
        try:
            yield
        finally:
            self._python[env] = random.getstate()
            random.setstate(outside[0])
            mtrand.set_bit_generator(outside[1])
        self._calls += 1
        if self._calls == WATCHED_CALLS:
            self.needed = self._used = self._used or any(map(self._has_drawn, self._as_seeded))

    def _start(self, env: int, seed: int) -> None:
        self._used = self._used or (env in self._as_seeded and self._has_drawn(env))
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if not self._used:
            self._python[env] = random.getstate()
            self._as_seeded[env] = self._state(env)

    def _has_drawn(self, env: int) -> bool:
        return self._state(env) != self._as_seeded[env]

    def _state(self, env: int) -> tuple[Any, ...]:
        state = self._numpy[env].state["state"]
        return self._python[env], state["key"].tobytes(), state["pos"]


def make_copies(settings: EnvSettings, count: int) -> list[Any]:
    envs: list[Any] = []
    with contextlib.ExitStack() as on_failure:
        while len(envs) < count:
            try:
                envs.append(make_env(settings))
            except PixelpgError as error:
                # The trial has made one copy, so the failure may come from their number.
                advice = "If a process can hold only one, set env.backend=process. " if envs else ""
                message = f"{str(error).rstrip('.')}. {advice}{ONE_COPY}"
                raise type(error)(message) from error.__cause__
            on_failure.callback(settings.guard.close, envs[-1])
        on_failure.pop_all()
    return envs


class GymAdapter:
    """A Gymnasium environment, as a game with one agent."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._masks = find_method(env, "action_masks")
        self._moves = find_method(env, "legal_moves")
        self._guard: MaskGuard | None = None
        self._method_first = False
        *wrappers, game = layers(env)
        discrete = isinstance(getattr(game, "action_space", None), gym.spaces.Discrete)
        plain = all(isinstance(wrapper, gym.Wrapper) for wrapper in wrappers)
        if discrete and plain and any(map(may_change_actions, wrappers)):
            self._guard = MaskGuard(wrappers, GymAdapter(game).any_mask)
            # A wrapper's own mask is for its own actions, which the game's `info` may not be.
            self._method_first = any(hasattr(wrapper, "action_masks") for wrapper in wrappers)

    def reset(self, seed: int, put: Put) -> None:
        with self._guard.inserted() if self._guard else contextlib.nullcontext():
            observation, info = _checked_reset(self.env, seed)
        put(SOLO, observation, self._mask(info), info)

    def step(self, actions: AgentActions, put: Put) -> None:
        if self._guard is None:  # even an empty context slows a small game
            result = checked_step(self.env, actions[SOLO])
        else:
            with self._guard.inserted(actions[SOLO]):
                result = checked_step(self.env, actions[SOLO])
        observation, reward, terminated, truncated, info = result
        over = terminated is not False and checked_flag(terminated, "terminated")
        mask = None if over else self._mask(info)
        raw_reward = take_raw_rewards(self.env)[SOLO]
        put(SOLO, observation, mask, info, reward, terminated, truncated, raw_reward)

    def any_mask(self, observation: Any, info: Any) -> Any:
        mask = self._mask(info)
        return observation.get(MASK_KEY) if mask is None and isinstance(observation, dict) else mask

    def _mask(self, info: Any) -> Any:
        if isinstance(info, (dict, Mapping)) and MASK_KEY in info and not self._method_first:
            return info[MASK_KEY]
        if self._masks:
            return self._masks()
        return moves_to_mask(self._moves(), self.env.action_space) if self._moves else None


class ParallelAdapter:
    """A PettingZoo parallel environment."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._ids = {str(agent): agent for agent in env.possible_agents}
        self._playing: set[str] = set()

    def reset(self, seed: int, put: Put) -> None:
        observations, infos = map(self._by_name, _checked_reset(self.env, seed))
        self._playing = set()
        for name, observation in self._present(observations).items():
            put(name, observation, _mask_in(infos.get(name)), infos.get(name))

    def step(self, actions: AgentActions, put: Put) -> None:
        result = checked_step(self.env, {self._ids[name]: act for name, act in actions.items()})
        observations, rewards, terminated, truncated, infos = map(self._by_name, result)
        observations, raw_reward = self._present(observations), take_raw_rewards(self.env)
        for name in self._ids:
            # It may leave without a flag, or without the last observation that a time limit needs.
            left = name in actions and name not in self._playing
            if left and not (truncated.get(name) and name in observations):
                terminated[name] = True
            seen = observations.get(name, ABSENT), _mask_in(infos.get(name)), infos.get(name)
            flags = terminated.get(name, False), truncated.get(name, False)
            put(name, *seen, rewards.get(name, 0.0), *flags, raw_reward[name])

    def _present(self, observations: dict[str, Any]) -> dict[str, Any]:
        """Those of the agents that are playing, or have just left."""
        before, self._playing = self._playing, set(map(str, self.env.agents))
        if missing := self._playing - observations.keys():
            raise EnvFault(f"there is no observation for {sorted(missing)}, still in `agents`")
        return {name: seen for name, seen in observations.items() if name in before | self._playing}

    def _by_name(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise EnvFault(f"a parallel environment returns dicts by agent, not {values!r:.60}")
        return {str(agent): value for agent, value in values.items() if str(agent) in self._ids}


def adapt(env: Any) -> GymAdapter | ParallelAdapter:
    return ParallelAdapter(env) if hasattr(env, "possible_agents") else GymAdapter(env)


def moves_to_mask(moves: Any, space: gym.Space) -> Any:
    """`legal_moves()` may give a flag for each action or list the legal actions."""
    if not (isinstance(space, gym.spaces.Discrete) and isinstance(moves, Iterable)):
        return moves
    array = np.asarray(moves if isinstance(moves, np.ndarray) else list(moves))
    options = np.arange(space.n) + space.start
    listed = array.dtype.kind in "iu" and len(set(array.flat)) == array.size
    # With two actions, [0, 1] could be either. Flags come as bytes, and a list comes in order.
    flags = array.size == space.n <= 2 and (array.itemsize == 1 or array.tolist() == [1, 0])
    if array.size == 0 or (listed and not flags and np.isin(array, options).all()):
        return np.isin(options, array)
    return array


def _mask_in(info: Any) -> Any:
    return (info or {}).get(MASK_KEY)


def _checked_reset(env: Any, seed: int) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except TypeError:
        parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
        if any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise
        raise EnvFault(f"`reset` takes no seed. {OLD_GYM}") from None
    if not (isinstance(result, tuple) and len(result) == 2):
        raise EnvFault(f"`reset` should return (observation, info). {OLD_GYM}")
    take_raw_rewards(env)  # what a reset earns is no part of the score
    return result
