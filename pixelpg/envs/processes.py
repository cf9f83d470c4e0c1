"""Environments in other processes. Each is a fresh interpreter, on every platform.

loky starts them without running the user's script again, so that needs no `__main__` guard.
"""

import contextlib
import itertools
import multiprocessing
import signal
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import psutil
from loky.backend import get_context

from pixelpg.envs.factory import EnvFactory, pack, unpack
from pixelpg.envs.rows import join, share_of
from pixelpg.envs.runner import EpisodeRules, SerialEnvs, all_or_none
from pixelpg.envs.sharing import try_two_copies
from pixelpg.errors import InputError, PixelpgError, RunError, printing_notices
from pixelpg.guests import TICK_SECONDS, silence
from pixelpg.lifetime import descendants, describe_exit, exit_with_parent, kill_all
from pixelpg.types import Decision, Envs, State, TimeStep

GRACE_SECONDS = 3.0  # for a process to report a stall itself, which lets it close in order
START_SECONDS = 10.0  # for each interpreter, on top of `env.timeout`
QUICK_TO_MAKE_SECONDS = 0.5  # slower constructors are better run side by side
REPLAY_PATIENCE = 10


class RemoteTraceback(Exception):
    """The traceback from an environment's process, as text."""


class _Failure(NamedTuple):
    message: str
    trace: str
    kind: type[PixelpgError]


def _serve(pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # The trainer saves, then closes us. Simulators would inherit an ignored signal.
        signal.signal(number, lambda *_: None)
    exit_with_parent()
    result: Any
    with printing_notices(), contextlib.ExitStack() as stack, contextlib.suppress(EOFError):
        while (request := pipe.recv()) is not None:
            method, arguments = request
            try:
                if method == "try":
                    result = try_two_copies(unpack(*arguments))
                elif method == "open":
                    envs, result = SerialEnvs(unpack(arguments[0]).make, *arguments[1:]), None
                    stack.callback(envs.close)
                elif method == "call":
                    result = sendable(envs.call(*cloudpickle.loads(*arguments)), "result")
                else:
                    result = getattr(envs, method)(*arguments)
            except PixelpgError as error:
                trace = traceback.format_exception(error.__cause__) if error.__cause__ else []
                result = _Failure(str(error), "".join(trace), type(error))
            with contextlib.suppress(OSError):  # the trainer has stopped listening
                pipe.send(result)


def sendable(value: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(f"the call's {what} can't be sent between processes: {error}") from None


class _Host:
    """One process, and the numbers of the environments in it."""

    def __init__(self, timeout: float) -> None:
        self.envs, self.timeout = range(1), timeout
        self.busy = False
        self.children: set[psutil.Process] = set()  # noted early: a crash would orphan them
        try:
            self._pipe, theirs = multiprocessing.Pipe()
            with theirs:
                # With a safe path, no file in the working folder passes for a library.
                self._process = get_context("loky").Process(
                    target=_serve, args=(theirs,), env={"PYTHONSAFEPATH": "1"}
                )
                self._process.start()
        except OSError as error:
            raise RunError(
                f"can't start another process for an environment: {error.strerror}. Lower "
                "env.count, or raise the system's limit (ulimit -n)."
            ) from None

    def ask(self, method: str, *arguments: Any) -> None:
        self.busy = True
        with contextlib.suppress(OSError):  # a death shows when its answer is due
            self._pipe.send((method, arguments))

    def answer(self, step: int, patience: float = 1, extra_seconds: float = 0) -> Any:
        first, last = self.envs[0], self.envs[-1]
        where = f"environment {first}{f' to {last}' * (last > first)}, step {step}"
        seconds = patience * self.timeout * len(self.envs) + extra_seconds + GRACE_SECONDS
        try:
            if not any(self._ready() for _ in range(round(seconds / TICK_SECONDS))):
                raise RunError(f"{where}: {silence(patience * self.timeout)}")
            result, self.busy = self._pipe.recv(), False
        except (EOFError, ConnectionError):
            self._process.join(GRACE_SECONDS)
            ended = describe_exit(self._process.exitcode or 0)
            raise RunError(f"{where}: its process {ended}") from None
        return result

    def note_children(self) -> None:
        self.children |= descendants(self._process.pid)

    def dismiss(self) -> None:
        self.note_children()
        with contextlib.suppress(OSError), self._pipe:
            self._pipe.send(None)

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""
        with contextlib.suppress(InterruptedError):
            self._process.join(seconds)
        return self._process.exitcode is not None

    def kill(self) -> None:
        if self._process.exitcode is None:
            self.note_children()
            self.children.add(psutil.Process(self._process.pid))
        kill_all(self.children)
        self._process.join()

    def _ready(self) -> bool:
        with contextlib.suppress(InterruptedError):  # Ctrl-C, on Windows
            if self._pipe.poll(TICK_SECONDS):
                return True
            if self._process.exitcode is not None:  # a simulator may hold its pipe open
                raise EOFError
        return False


class ProcessEnvs(Envs):
    """A process each, or only `pool` of them if a trial shows that copies can share one."""

    def __init__(self, factory: EnvFactory, rules: EpisodeRules, count: int, pool: int = 0) -> None:
        self.count, self._steps = count, 0
        self._hosts: list[_Host] = []
        packed = pack(factory, factory.settings.id)
        try:
            self._start(min(pool or count, count), factory.settings.timeout)
            if len(self._hosts) < count and not self._can_share(packed):
                self._start(count, factory.settings.timeout)
            bounds = [count * index // len(self._hosts) for index in range(len(self._hosts) + 1)]
            for host, (start, stop) in zip(self._hosts, itertools.pairwise(bounds), strict=True):
                host.envs = range(start, stop)
                host.ask("open", packed, rules, stop - start, start)
            self._answers(extra_seconds=(count + 1) * START_SECONDS)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        for host in self._hosts:
            host.ask("reset", [seeds[index] for index in host.envs])
        timesteps = self._answers()
        for host in () if self._steps else self._hosts:
            host.note_children()
        return join(timesteps)

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        self._steps += 1
        for host in self._hosts:
            host.ask("step", share_of(decisions, host.envs.start, self.count, len(host.envs)))
        return join(self._answers(patience=2))  # a step, and the reset after it

    def snapshot(self) -> list[State] | None:
        for host in self._hosts:
            host.ask("snapshot")
        parts = all_or_none(self._answers())
        return [state for part in parts for state in part] if parts else None

    def restore(self, snapshot: list[State]) -> TimeStep | None:
        for host in self._hosts:
            host.ask("restore", [snapshot[index] for index in host.envs])
        return join(parts) if (parts := all_or_none(self._answers(REPLAY_PATIENCE))) else None

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        packed = sendable((method, arguments, keywords), "arguments")
        for host in self._hosts:
            host.ask("call", packed)
        return [result for part in self._answers() for result in cloudpickle.loads(part)]

    def follow(self, rules: EpisodeRules) -> EpisodeRules:
        for host in self._hosts:
            host.ask("follow", rules)
        return self._answers()[0]

    def close(self) -> None:
        hosts, self._hosts = self._hosts, []
        _stop(hosts)

    def _start(self, total: int, timeout: float) -> None:
        while len(self._hosts) < total:
            self._hosts.append(_Host(timeout))

    def _can_share(self, packed: bytes) -> bool:
        """Tried out there, where a crash does no harm."""
        self._hosts[0].ask("try", packed)
        with contextlib.suppress(RunError):
            sharing = self._hosts[0].answer(0, extra_seconds=self.count * START_SECONDS)
            if not isinstance(sharing, _Failure) and sharing.proven:
                return sharing.seconds < QUICK_TO_MAKE_SECONDS
        _stop([self._hosts.pop(0)])  # the trial may have spoiled it
        return False

    def _answers(self, patience: float = 1, extra_seconds: float = 0) -> list[Any]:
        # All are read before one is raised, so that a caller may catch the error and go on.
        answers = [host.answer(self._steps, patience, extra_seconds) for host in self._hosts]
        for answer in answers:
            if isinstance(answer, _Failure):
                cause = RemoteTraceback(answer.trace) if answer.trace else None
                raise answer.kind(answer.message) from cause
        return answers


def _stop(hosts: list[_Host]) -> None:
    """Let each close its environments, then end it and whatever they started."""
    try:
        for host in hosts:
            host.dismiss()
        waited = 0.0
        for host in hosts:
            patience = GRACE_SECONDS + (0 if host.busy else host.timeout * len(host.envs))
            while waited < patience and not host.wait(TICK_SECONDS):
                waited += TICK_SECONDS
    finally:
        for host in hosts:
            host.kill()
