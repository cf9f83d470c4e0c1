"""A process for each environment. Each is a fresh interpreter, on every platform.

loky starts them without running the user's script again, so that needs no `__main__` guard.
"""

import contextlib
import multiprocessing
import signal
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import psutil
from loky.backend import get_context

from pixelpg.envs.factory import EnvFactory, pack, unpack
from pixelpg.envs.rows import join, share_of
from pixelpg.envs.runner import EnvRunner, EpisodeRules, all_or_none
from pixelpg.errors import InputError, PixelpgError, RunError, printing_notices
from pixelpg.lifetime import describe_exit, exit_with_parent
from pixelpg.types import Decision, Envs, State, TimeStep

CLOSE_SECONDS = 3.0
START_SECONDS = 10.0  # for each interpreter, on top of `env.timeout`


class RemoteTraceback(Exception):
    """The traceback from an environment's process, as text."""


class _Failure(NamedTuple):
    message: str
    trace: str
    kind: type[PixelpgError]


def _serve(pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # the trainer saves, then closes us
    exit_with_parent()
    with printing_notices():
        _answer_calls(pipe)


def _answer_calls(pipe: Connection) -> None:
    runner = None
    result: Any
    while (call := pipe.recv()) is not None:
        method, arguments = call
        try:
            if runner is None:
                packed, rules, index = arguments
                runner, result = EnvRunner(lambda: unpack(packed).make(), rules, index), None  # noqa: B023
            elif method == "call":
                result = _sendable(runner.call(*cloudpickle.loads(arguments)), "result")
            else:
                result = getattr(runner, method)(*arguments)
        except PixelpgError as error:
            cause = error.__cause__
            result = _Failure(
                str(error), "".join(traceback.format_exception(cause)) if cause else "", type(error)
            )
        pipe.send(result)
    if runner:
        runner.close()


def _sendable(value: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(f"the call's {what} can't be sent between processes: {error}") from None


class ProcessEnvs(Envs):
    def __init__(self, factory: EnvFactory, rules: EpisodeRules, count: int) -> None:
        self.count, self._timeout, self._steps = count, factory.settings.timeout, 0
        self._pipes: list[Any] = []
        self._processes: list[Any] = []
        packed = pack(factory, factory.settings.id)
        try:
            for _ in range(count):
                ours, theirs = multiprocessing.Pipe()
                # With a safe path, no file in the working folder passes for a library.
                process = get_context("loky").Process(
                    target=_serve, args=(theirs,), env={"PYTHONSAFEPATH": "1"}
                )
                process.start()
                theirs.close()
                self._pipes.append(ours)
                self._processes.append(process)
            openings = [(packed, rules, index) for index in range(count)]
            self._call("open", openings, self._timeout + count * START_SECONDS)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        return join(self._call("reset", [(seed,) for seed in seeds]))

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        self._steps += 1
        shares = [(share_of(decisions, index, self.count),) for index in range(self.count)]
        return join(self._call("step", shares))

    def snapshot(self) -> list[State] | None:
        return all_or_none(self._call("snapshot", [()] * self.count))

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        replayed = self._call("restore", [(state,) for state in snapshot], 10 * self._timeout)
        return join(timesteps) if (timesteps := all_or_none(replayed)) else None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        packed = _sendable((method, arguments, keywords), "arguments")
        return list(map(cloudpickle.loads, self._call("call", [packed] * self.count)))

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        for pipe in self._pipes:
            with contextlib.suppress(OSError), pipe:
                pipe.send(None)
        for process in self._processes:
            process.join(max(0.0, deadline - time.monotonic()))
            with contextlib.suppress(psutil.Error):
                if process.exitcode is None:
                    psutil.Process(process.pid).kill()
            process.join()

    def _call(self, method: str, arguments: Sequence[Any], timeout: float = 0) -> list[Any]:
        timeout = timeout or self._timeout
        for pipe, each in zip(self._pipes, arguments, strict=True):
            with contextlib.suppress(OSError):  # a death shows when its answer is due
                pipe.send((method, each))
        deadline = time.monotonic() + timeout
        # All are read before one is raised, so that a caller may catch the error and go on.
        answers = [self._answer(index, deadline, timeout) for index in range(self.count)]
        for answer in answers:
            if isinstance(answer, _Failure):
                cause = RemoteTraceback(answer.trace) if answer.trace else None
                raise answer.kind(answer.message) from cause
        return answers

    def _answer(self, index: int, deadline: float, timeout: float) -> Any:
        where, process = f"environment {index}, step {self._steps}", self._processes[index]
        try:
            if not self._pipes[index].poll(max(0.0, deadline - time.monotonic())):
                raise RunError(
                    f"{where}: it gave no answer for {timeout:g} s. If it is just slow, raise "
                    "env.timeout."
                )
            return self._pipes[index].recv()
        except (EOFError, ConnectionError):
            process.join(CLOSE_SECONDS)
            raise RunError(f"{where}: its process {describe_exit(process.exitcode or 0)}") from None
