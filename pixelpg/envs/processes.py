"""A process for each environment, with frames in shared memory (Gymnasium's AsyncVectorEnv)."""

import contextlib
import functools
import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from pixelpg.envs.rows import join, share_of
from pixelpg.envs.runner import EnvRunner, EpisodeRules, all_or_none
from pixelpg.errors import RunError
from pixelpg.lifetime import describe_exit, exit_with_parent
from pixelpg.types import Decision, State, TimeStep

CLOSE_SECONDS = 3.0


class RemoteTraceback(Exception):
    """The traceback from an environment's process, as text."""


class _Server(gym.Env):
    """Runs a `EnvRunner` in the worker. Its action is a call, and its observation is the inputs."""

    def __init__(self, make: Callable[[], Any], rules: EpisodeRules, index: int) -> None:
        self._open = functools.partial(EnvRunner, make, rules, index)
        self._runner: EnvRunner | None = (
            None  # made late: the parent builds a server to read its spaces
        )
        self.action_space = gym.spaces.Discrete(1)
        self.observation_space = gym.spaces.Tuple(
            gym.spaces.Box(0, 255, (len(team.agents), *spec.shape), spec.dtype.type)
            for team in rules.layout.teams.values()
            for spec in team.inputs
        )
        self._inputs = self.observation_space.sample()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        method, arguments = action
        try:
            if self._runner is None:
                _settle_in()
                self._runner = self._open()
            result = getattr(self._runner, method)(*arguments)
        except RunError as error:
            cause = error.__cause__
            result = _Failure(
                str(error), "".join(traceback.format_exception(cause)) if cause else ""
            )
        if isinstance(result, TimeStep):
            self._inputs = tuple(array for rows in result.teams.values() for array in rows.obs)
            teams = {name: rows._replace(obs=()) for name, rows in result.teams.items()}
            result = result._replace(teams=teams)
        return self._inputs, 0.0, False, False, {"result": [result]}

    def close(self) -> None:
        if self._runner:
            self._runner.close()


def _settle_in() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the trainer saves, then closes us
    exit_with_parent()
    multiprocessing.current_process().daemon = False  # a simulator may start processes of its own
    np.random.seed()  # forks that draw from the global generator would all play the same episodes


class _Failure:
    def __init__(self, message: str, trace: str) -> None:
        self.message, self.trace = message, trace


class ProcessEnvs:
    def __init__(
        self, make: Callable[[], Any], rules: EpisodeRules, count: int, timeout: float
    ) -> None:
        self.count = count
        self._rules, self._timeout = rules, timeout
        self._steps = 0
        # Forking needs no `if __name__ == "__main__"` in the user's script, and starts at once.
        self._pool: Any = AsyncVectorEnv(
            [functools.partial(_Server, make, rules, index) for index in range(count)],
            context="fork" if sys.platform == "linux" else "spawn",
            copy=False,
        )

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        return join(self._call("reset", [(seed,) for seed in seeds]))

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        self._steps += 1
        shares = [(share_of(decisions, index, self.count),) for index in range(self.count)]
        return join(self._call("step", shares))

    def snapshot(self) -> list[State] | None:
        return all_or_none(self._call("snapshot", [()] * self.count))

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        timesteps = all_or_none(
            self._call("restore", [(state,) for state in snapshot], patience=10)
        )
        return join(timesteps) if timesteps else None

    def close(self) -> None:
        # The pool's own close waits for ever on a stalled process.
        pool, deadline = self._pool, time.monotonic() + CLOSE_SECONDS
        pool.closed = True
        for pipe in filter(None, pool.parent_pipes):
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        for process in pool.processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def _call(self, method: str, arguments: list[Any], patience: float = 1) -> list[Any]:
        pool, timeout = self._pool, self._timeout * patience
        try:
            pool.step_async([(method, each) for each in arguments])
            deadline = time.monotonic() + timeout
            for index, pipe in enumerate(pool.parent_pipes):
                if not pipe.poll(max(0.0, deadline - time.monotonic())):
                    raise RunError(
                        f"environment {index}, step {self._steps}: it gave no answer for "
                        f"{timeout:g} s. If it is just slow, raise env.timeout."
                    )
            shared, *_, infos = pool.step_wait()
        except (EOFError, OSError, SystemExit) as error:
            raise self._death(error) from None
        return [self._unpack(result, shared, i) for i, (result,) in enumerate(infos["result"])]

    def _unpack(self, result: Any, shared: Sequence[np.ndarray], index: int) -> Any:
        if isinstance(result, _Failure):
            raise RunError(result.message) from (
                RemoteTraceback(result.trace) if result.trace else None
            )
        if not isinstance(result, TimeStep):
            return result
        arrays = iter(shared)
        for name, team in self._rules.layout.teams.items():
            inputs = tuple(next(arrays)[index] for _ in team.inputs)
            result.teams[name] = result.teams[name]._replace(obs=inputs)
        return result

    def _death(self, error: BaseException) -> RunError:
        deadline = time.monotonic() + CLOSE_SECONDS
        while time.monotonic() < deadline:
            for index, process in enumerate(self._pool.processes):
                if process.exitcode is not None:
                    how = describe_exit(process.exitcode)
                    return RunError(f"environment {index}, step {self._steps}: its process {how}")
            time.sleep(0.02)
        return RunError(f"an environment's process failed: {error!r}")
