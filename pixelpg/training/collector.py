"""The one collector. It stops after a fixed number of steps, or after whole episodes."""

import base64
import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor

from pixelpg.backend.runtime import Runtime, check_fits, single_core_threads
from pixelpg.backend.serialise import from_bytes, to_bytes
from pixelpg.backend.trees import leaves, tree_map
from pixelpg.envs.backends.choose import open_backend
from pixelpg.envs.backends.serial import Backend
from pixelpg.envs.batch import SEED_HALF, Calls, EnvBatch, Episode, TimeStep
from pixelpg.errors import InputError, RunError, log
from pixelpg.learning.buffers import Rollout, RolloutWriter, blank_rollout, own_turns, with_views
from pixelpg.learning.exploration import Exploration
from pixelpg.nets.policy import Policy
from pixelpg.planning.plan import Plan
from pixelpg.specs import State

FIRST_EPISODE_ROWS = 8  # room for whole episodes doubles from here as it is needed
# Each team's rollout, which is valid until the next; the episodes that ended; and the steps taken.
Collected = tuple[dict[str, Rollout], list[Episode], int]


class Collects(Protocol):
    """What the trainer asks of a collector."""

    seconds: dict[str, float]

    def collect(self) -> Collected: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> bool: ...


class Collector:
    """With two batches of environments, each has a thread, and one acts while the other steps."""

    def __init__(
        self,
        batches: list[EnvBatch],
        policies: dict[str, Policy],
        steps: int | None,
        runtime: Runtime,
        keeps_views: bool = False,
    ) -> None:
        """With no `steps`, each environment plays one whole episode for each collection."""
        self.batches, self._policies, self._steps, self._runtime = batches, policies, steps, runtime
        self.count, self._keeps_views = sum(batch.count for batch in batches), keeps_views
        self.seconds = {"environment": 0.0, "acting": 0.0}
        self.rollouts: dict[str, Rollout] = {}
        self.explorers: dict[str, Exploration | None] = {}
        self._writers: list[dict[str, RolloutWriter]] = [{} for _ in batches]
        self._allocate(steps + 1 if steps else FIRST_EPISODE_ROWS)
        self._started = False
        self._clock = 0  # steps of the batches so far
        self._calls: list[tuple[int, str]] = []  # the hook's, each with its time
        self._threads = single_core_threads(len(batches)) if len(batches) > 1 else None
        for writers in self._writers if self._threads else ():
            for writer in writers.values():
                writer.trace()

    def collect(self) -> Collected:
        start, self._acting = time.perf_counter(), [0.0] * len(self.batches)
        if not self._started:
            for index, batch in enumerate(self.batches):
                seeds = self._runtime.streams["episodes"].integers(SEED_HALF, size=batch.count)
                timestep = batch.reset((seeds + SEED_HALF).tolist())
                self._write(index, -1 if self._steps else 0, timestep)
        self._started = bool(self._steps)
        timesteps = self._collect_steps(self._steps) if self._steps else self._collect_episodes()
        acting = sum(self._acting) / len(self.batches)
        self.seconds["acting"] += acting
        self.seconds["environment"] += time.perf_counter() - start - acting
        length = (self._steps or len(timesteps)) + 1
        self._clock += length - 1
        if not self._steps and self._runtime.device.type != "cpu":
            # With memory the episodes stay whole, and each new length needs a graph of its own.
            for rollout in self.rollouts.values():
                rollout.live[length:] = False
            length = min(self._length, 2 ** math.ceil(math.log2(length)))
        by_team = {name: tree_map(lambda x: x[:length], r) for name, r in self.rollouts.items()}
        return (
            own_turns(by_team, self._runtime) if self.batches[0].specs.turns else by_team,
            [episode for timestep in timesteps for episode in timestep.episodes],
            sum(timestep.steps for timestep in timesteps),
        )

    def call(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Call a method of each environment between collections, and note that for a resume."""
        results = [
            x for batch in self.batches for x in batch.backend.call(method, arguments, keywords)
        ]
        try:
            call = base64.b64encode(to_bytes((method, arguments, keywords))).decode()
        except InputError:  # an object, which a checkpoint can't hold
            call = ""
        self._calls.append((self._clock, call))
        return results

    def state_dict(self) -> State:
        calls = [(self._clock - time, call) for time, call in self._calls]
        return self._episodes_state() | {"calls": calls}

    def load_state_dict(self, state: State) -> bool:
        """Returns whether the episodes go on where they were. If not, new ones start."""
        self._calls = [(-age, call) for age, call in state["calls"]]
        calls = deque(
            (age, from_bytes(base64.b64decode(call))) for age, call in state["calls"] if call
        )
        complete = len(calls) == len(self._calls)
        replayed = self._replay(state, calls)
        for (_, call), batch in itertools.product(calls, self.batches):
            batch.backend.call(*call)
        return replayed and complete

    def _episodes_state(self) -> State:
        if not self._started:
            return {}  # the next collection starts its own episodes, from the update's seeds
        carry = {name: rollout.inputs.carry[-1].cpu() for name, rollout in self.rollouts.items()}
        return {"envs": [batch.snapshot() for batch in self.batches], "carry": carry}

    def _replay(self, state: State, calls: Calls) -> bool:
        if "envs" not in state:
            return True
        (batch, *_), (snapshot, *_) = self.batches, state["envs"] or [None]
        fits = self._steps and snapshot and len(snapshot) == self.count
        # Old actions mustn't be sent to a real device, or to anything else that won't repeat.
        if not (fits and batch.repeats) or (timestep := batch.restore(snapshot, calls)) is None:
            return False
        self._write(0, -1, timestep)
        for name, rollout in self.rollouts.items():
            rollout.inputs.carry[-1] = state["carry"][name]
        self._started = True
        return True

    @contextlib.contextmanager
    def lending(self) -> Iterator[Backend]:
        """Let others play the only environment, and then replay its episode as `resume` does."""
        state = self._episodes_state()
        yield self.batches[0].backend
        self._started = False
        if not self._replay(state, deque()):
            log.warning(
                "with env.count=1, evaluations play on the environment that trains. Its episode "
                "can't be replayed, so a new one starts after each."
            )

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()
        for batch in self.batches:
            batch.close()

    def _collect_steps(self, steps: int) -> list[TimeStep]:
        noise = self._draw_noise(steps + 1)

        def play(index: int) -> list[TimeStep]:
            for writer in self._writers[index].values():
                writer.wrap_around()
            timesteps = [self._step(index, t, noise, t) for t in range(steps)]
            for name, writer in self._writers[index].items():  # for its value; memory stays
                writer.act(steps, noise[name][steps])
            return timesteps

        played = (self._threads.map if self._threads else map)(play, range(len(self.batches)))
        return [timestep for step in zip(*played, strict=True) for timestep in step]

    def _collect_episodes(self) -> list[TimeStep]:
        timesteps: list[TimeStep] = []
        while self.batches[0].live.any():
            if len(timesteps) + 1 == self._length:
                try:
                    self._allocate(2 * self._length)
                except InputError as error:
                    raise RunError(str(error)) from None
            timesteps.append(self._step(0, len(timesteps), self._draw_noise(1), 0))
        for name, noise in self._draw_noise(1).items():  # a time limit bootstraps from this value
            self._writers[0][name].act(len(timesteps), noise[0])
        return timesteps

    def _step(self, index: int, t: int, noise: dict[str, Tensor], noise_row: int) -> TimeStep:
        """Act on row `t` of one batch, step it, and write its next row."""
        start, actions, probabilities = time.perf_counter(), {}, {}
        for name, writer in self._writers[index].items():
            actions[name], probabilities[name] = writer.act(t, noise[name][noise_row])
        decided = time.perf_counter()
        timestep = self.batches[index].step(actions, probabilities)
        stepped = time.perf_counter()
        self._write(index, t + 1, timestep)
        self._acting[index] += decided - start + time.perf_counter() - stepped
        return timestep._replace(teams={})

    def _write(self, index: int, t: int, timestep: TimeStep) -> None:
        for name, writer in self._writers[index].items():
            writer.write(t, timestep.teams[name])

    def _draw_noise(self, rows: int) -> dict[str, Tensor]:
        rng, drawn = self._runtime.streams["acting"], {}
        for name, policy in self._policies.items():
            noise = policy.draw_noise(rng, rows, self.rollouts[name].live.shape[1])
            explorer = self.explorers.get(name)
            drawn[name] = self._runtime.upload(explorer.hold(noise) if explorer else noise)
        return drawn

    def _allocate(self, length: int) -> None:
        device, self._length = self._runtime.device, length
        columns = {name: self.count * len(p.team.agents) for name, p in self._policies.items()}
        shapes = tuple(
            blank_rollout(p, length, columns[n], "meta") for n, p in self._policies.items()
        )
        setting = "learn.rollout_steps" if self._steps else "env.max_steps"
        size = sum(tensor.nbytes for tensor in leaves(shapes))
        check_fits(size, device, "the rollout", f"Lower env.count or {setting}.")
        for name, policy in self._policies.items():
            rollout = blank_rollout(policy, length, columns[name], device, self.rollouts.get(name))
            if self._keeps_views and self._steps:
                rollout = with_views(rollout, policy)
            self.rollouts[name], start = rollout, 0
            for batch, writers in zip(self.batches, self._writers, strict=True):
                share = slice(start, start := start + batch.count * len(policy.team.agents))
                if name in writers:
                    writers[name].move_to(rollout)
                else:
                    writers[name] = RolloutWriter(policy, rollout, self._runtime, share)


def open_collector(plan: Plan, policies: dict[str, Policy], runtime: Runtime) -> Collector:
    settings, learn, whole_episodes = (
        plan.config.env,
        plan.config.learn,
        plan.learner.whole_episodes,
    )
    # Only the emulator lets go of the GIL, and only on a CPU does acting take long enough to hide.
    split = (
        plan.backend == "ale"
        and runtime.device.type == "cpu"
        and min(plan.cores, settings.count) > 1
    )
    half = settings.count // 2
    sizes = (half, settings.count - half) if split else (settings.count,)
    with contextlib.ExitStack() as on_failure:
        batches = []
        for size in sizes:
            backend = open_backend(
                plan.backend, settings, plan.specs, size, plan.cores // len(sizes)
            )
            on_failure.callback(backend.close)
            batches.append(
                EnvBatch(
                    backend,
                    not whole_episodes,
                    settings.max_steps,
                    learn.life_loss,
                    info_keys=settings.info,
                )
            )
        steps = None if whole_episodes else learn.rollout_steps
        collector = Collector(batches, policies, steps, runtime, plan.learner.keeps_views)
        on_failure.pop_all()
    return collector
