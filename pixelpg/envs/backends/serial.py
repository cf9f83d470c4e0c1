"""What every back end does, and the one that steps environments in turn, in this process."""

import contextlib
import functools
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import mtrand

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.backends.adapters import AgentActions, adapt
from pixelpg.envs.make import make_env
from pixelpg.envs.wrappers import layers, method_of
from pixelpg.errors import PixelpgError
from pixelpg.preprocessing.preprocessor import RawStep, StepReader
from pixelpg.specs import AgentSpecs

LIVES_KEY, SUCCESS_KEY = "lives", "is_success"
# Code that has generators of its own. Keeping the global ones apart would cost more than its step.
OWN_GENERATORS = (
    "gymnasium.envs.",
    "gymnasium.wrappers.common",
    "pettingzoo.classic.",
    "pettingzoo.utils.",
)
ONE_COPY = "If only one copy of it can exist, set env.count=1."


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
        modules = (type(layer).__module__ for env in envs for layer in layers(env))
        trusted = all(module.startswith(OWN_GENERATORS) for module in modules)
        self._generators = None if trusted else GlobalGenerators()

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
                if self._generators is None:
                    act(value, functools.partial(put, raw, env))
                    continue
                with self._generators.of(env, seed=value if method == "reset" else None):
                    act(value, functools.partial(put, raw, env))
        return raw


class GlobalGenerators:
    """Gives each environment its own `random` and `np.random`, from its episode's seed."""

    def __init__(self) -> None:
        self._python: dict[int, Any] = {}
        self._numpy: dict[int, np.random.BitGenerator] = defaultdict(np.random.MT19937)

    @contextlib.contextmanager
    def of(self, env: int, seed: int | None) -> Iterator[None]:
        outside = random.getstate(), mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy[env])
        if seed is None:
            random.setstate(self._python[env])
        else:
            random.seed(seed)
            np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            self._python[env] = random.getstate()
            random.setstate(outside[0])
            mtrand.set_bit_generator(outside[1])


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
