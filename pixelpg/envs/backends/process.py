"""Environments in child processes, and the test of whether several copies can share one."""

import contextlib
import itertools
import signal
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixelpg.backend.guard import TICK_SECONDS, silence
from pixelpg.backend.processes import Child, Failure, Pipe, pack
from pixelpg.config.settings import EnvSettings
from pixelpg.envs.backends.adapters import AgentActions
from pixelpg.envs.backends.serial import (
    LIVES_KEY,
    SUCCESS_KEY,
    Backend,
    SerialBackend,
    make_copies,
)
from pixelpg.envs.batch import SEED_HALF, EnvBatch, checksum, play_at_random
from pixelpg.envs.make import make_env
from pixelpg.errors import PixelpgError, RunError, Unresponsive
from pixelpg.preprocessing.preprocessor import RawStep, one_value
from pixelpg.specs import AgentSpecs

GRACE_SECONDS = 3.0  # for a process to report a stall itself, which lets it close in order
START_SECONDS = 10.0  # for each interpreter, on top of `env.timeout`
QUICK_TO_MAKE_SECONDS = 0.5  # slower constructors are better run side by side
FIRST_ROWS = 3
CONFIRMATIONS = 8  # a game that ignores its seed may repeat itself by chance


class ProcessBackend(Backend):
    """A process each, or only `pool` of them if copies turn out to share one well."""

    def __init__(self, settings: EnvSettings, specs: AgentSpecs, count: int, pool: int = 0) -> None:
        super().__init__(settings, specs, count)
        self._hosts: dict[Child, range] = {}  # each process, and the environments in it
        self._busy: set[Child] = set()
        pack(settings)  # so that what can't be sent is refused before any process starts
        try:
            self._start(min(pool or count, count))
            if len(self._hosts) < count and not self._can_share():
                self._start(count)
            opening = {host: (settings, specs, envs) for host, envs in self._hosts.items()}
            self._ask("open", opening, (count + 1) * START_SECONDS)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Mapping[int, int]) -> RawStep:
        raw = self._each("reset", seeds)
        for host in () if any(self.steps) else self._hosts:
            host.note_descendants()
        return raw

    def step(self, actions: Mapping[int, AgentActions]) -> RawStep:
        for env in actions:
            self.steps[env] += 1
        return self._each("step", actions)

    def call(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        answers = self._ask("call", dict.fromkeys(self._hosts, (method, arguments, keywords)))
        return [result for results in answers.values() for result in results]

    def close(self) -> None:
        self._stop(list(self._hosts))

    def _each(self, method: str, values: Mapping[int, Any]) -> RawStep:
        shares = {
            host: {env - envs.start: values[env] for env in envs if env in values}
            for host, envs in self._hosts.items()
        }
        answers = self._ask(method, {host: (share,) for host, share in shares.items() if share})
        parts = [answers.get(h) or self.reader.blank(len(envs)) for h, envs in self._hosts.items()]
        return RawStep._make(map(np.concatenate, zip(*parts, strict=True)))

    def _start(self, total: int) -> None:
        while len(self._hosts) < total:
            self._hosts[Child(_serve)] = range(0)
        bounds = itertools.pairwise(self.count * index // total for index in range(total + 1))
        self._hosts = {host: range(*pair) for host, pair in zip(self._hosts, bounds, strict=True)}

    def _can_share(self) -> bool:
        """It is tried in a child, where a crash does no harm."""
        if self.settings.id.is_whole_game:  # each copy has a process or a tab of its own
            return True
        host = next(iter(self._hosts))
        with contextlib.suppress(PixelpgError):
            request = {host: (self.settings, self.reader.specs)}
            copies = self._ask("try", request, self.count * START_SECONDS)[host]
            if copies.proven:
                return copies.seconds < QUICK_TO_MAKE_SECONDS
        self._stop([host])  # the test may have spoiled it
        return False

    def _ask(
        self, method: str, requests: Mapping[Child, Any], extra_seconds: float = 0
    ) -> dict[Child, Any]:
        for host, arguments in requests.items():
            host.send((method, arguments))
            self._busy.add(host)
        # All are read before one is raised, so that a caller may catch the error and go on.
        answers = {host: self._answer(host, extra_seconds) for host in requests}
        for answer in answers.values():
            if isinstance(answer, Failure):
                answer.throw()
        return answers

    def _answer(self, host: Child, extra_seconds: float) -> Any:
        envs, timeout = self._hosts[host], self.settings.timeout
        numbers = f"{envs[0]} to {envs[-1]}" if len(envs) > 1 else envs[0]
        where = f"environment {numbers}, step {self.steps[envs[0]]}"
        seconds = timeout * len(envs) + extra_seconds + GRACE_SECONDS
        try:
            if not any(host.has_news() for _ in range(round(seconds / TICK_SECONDS))):
                raise Unresponsive(f"{where}: {silence(timeout)}")
            self._busy.discard(host)
            return host.receive()
        except EOFError:
            raise Unresponsive(f"{where}: its process {host.describe_exit()}") from None

    def _stop(self, hosts: list[Child]) -> None:
        """Let each close its environments, then end it and whatever they started."""
        try:
            for host in hosts:
                host.note_descendants()
                host.send(None)
            waited = 0.0
            for host in hosts:
                closing = (
                    0 if host in self._busy else self.settings.timeout * len(self._hosts[host])
                )
                while waited < GRACE_SECONDS + closing and not host.has_ended(TICK_SECONDS):
                    waited += TICK_SECONDS
        finally:
            for host in hosts:
                del self._hosts[host]
                host.kill()


def _serve(pipe: Pipe) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # The trainer saves, then closes us. Simulators would inherit an ignored signal.
        signal.signal(number, lambda *_: None)
    with contextlib.ExitStack() as stack:
        while True:
            try:
                if (request := pipe.receive()) is None:
                    return
                method, arguments = request
                if method == "try":
                    pipe.send(try_two_copies(*arguments))
                elif method == "open":
                    settings, specs, envs = arguments
                    copies = make_copies(settings, len(envs))
                    backend = SerialBackend(settings, specs, copies, envs.start)
                    stack.callback(backend.close)
                    pipe.send(None)
                else:
                    result = getattr(backend, method)(*arguments)
                    pipe.send(result if method == "call" else _trimmed(result, settings.info))
            except PixelpgError as error:
                pipe.send(Failure.of(error))


def _trimmed(raw: RawStep, info_keys: Sequence[str]) -> RawStep:
    """Without what the parent doesn't read, which may be large or impossible to pickle."""
    wanted = {LIVES_KEY, SUCCESS_KEY, *info_keys}
    raw.observation[:] = None
    for at, info in np.ndenumerate(raw.info):
        if info is not None:
            raw.info[at] = {str(k): one_value(x) if k in wanted else None for k, x in info.items()}
    return raw


class TwoCopies(NamedTuple):
    obstacle: str = ""  # why they can't share a process, if that was seen
    proven: bool = False  # one played the same with the other as without
    seconds: float = 0.0  # to make the second


def try_two_copies(settings: EnvSettings, specs: AgentSpecs) -> TwoCopies:
    """Few libraries say whether two copies can live in one process, so it is tried."""
    with contextlib.ExitStack() as stack:

        def one_more() -> EnvBatch:
            envs = EnvBatch(SerialBackend(settings, specs, [make_env(settings)]), autoreset=True)
            return stack.enter_context(contextlib.closing(envs))

        game, start = one_more(), time.perf_counter()
        try:
            other = one_more()
        except PixelpgError as error:
            return TwoCopies(f"a second copy in one process failed: {error.__cause__ or error}")
        seconds = time.perf_counter() - start
        with contextlib.suppress(RunError):  # the run reports faults, with their step
            alone = _trace(game)
            for _ in range(CONFIRMATIONS):
                if _trace(game, other) == alone:
                    return TwoCopies(proven=True, seconds=seconds)
                if _trace(game) != alone:
                    return TwoCopies()
            return TwoCopies("two copies in one process disturb each other")
    return TwoCopies()


def _trace(game: EnvBatch, other: EnvBatch | None = None) -> list[int]:
    """Checksums of what a game shows in its first steps, while the other plays in between."""
    trace, theirs = [], play_at_random(other, SEED_HALF + 1) if other else iter(())
    for timestep in itertools.islice(play_at_random(game, SEED_HALF), FIRST_ROWS):
        trace.append(checksum(timestep))
        list(itertools.islice(theirs, 2))
    return trace
