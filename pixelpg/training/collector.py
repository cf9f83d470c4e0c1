"""The one collector. It stops after a fixed number of steps, or after whole episodes."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from pixelpg.backend.device import check_fits, single_core_threads
from pixelpg.backend.runtime import Runtime
from pixelpg.backend.trees import leaves, tree_map
from pixelpg.envs.backends import open_envs
from pixelpg.envs.processes import ProcessEnvs
from pixelpg.envs.runner import SEED_HALF, EpisodeRules, SerialEnvs
from pixelpg.errors import InputError, RunError, log
from pixelpg.learning.batches import Rollout
from pixelpg.nets.policy import Policy
from pixelpg.training.plan import Plan
from pixelpg.training.rollout_writer import RolloutWriter, blank_rollout
from pixelpg.types import Envs, Episode, State, TimeStep

FIRST_EPISODE_ROWS = 8  # room for whole episodes doubles from here as it is needed


class Experience(NamedTuple):
    rollouts: dict[str, Rollout]  # valid until the next collection
    episodes: list[Episode]
    steps: int
    env_seconds: float = 0.0
    act_seconds: float = 0.0


class ExperienceSource(Protocol):
    """What the trainer asks of a collector."""

    def collect(self) -> Experience: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> bool: ...

    def close(self) -> None: ...


@dataclass
class EnvGroup:
    """Environments that step together. While one group acts, the others emulate."""

    envs: Envs
    columns: dict[str, slice]
    writers: dict[str, RolloutWriter] = field(default_factory=dict)
    timesteps: list[TimeStep] = field(default_factory=list)
    act_seconds: float = 0.0

    def write(self, t: int, timestep: TimeStep) -> None:
        for name, writer in self.writers.items():
            writer.write(t, timestep.teams[name])

    def advance(self, t: int, noise: dict[str, Tensor]) -> bool:
        """Act on row `t` and write the next. Returns whether anyone is still playing."""
        start = time.perf_counter()
        decisions = {
            n: writer.act(t, noise[n][self.columns[n]]) for n, writer in self.writers.items()
        }
        decided = time.perf_counter()
        timestep = self.envs.step(decisions)
        stepped = time.perf_counter()
        self.write(t + 1, timestep)
        self.timesteps.append(timestep._replace(teams={}))
        self.act_seconds += decided - start + time.perf_counter() - stepped
        return any(rows.live.any() for rows in timestep.teams.values())


class Collector:
    def __init__(
        self, groups: list[Envs], policies: dict[str, Policy], steps: int | None, runtime: Runtime
    ) -> None:
        """With no `steps`, each environment plays one whole episode for each collection."""
        self._policies, self._steps, self._runtime = policies, steps, runtime
        self.count = 0
        self._groups = []
        for envs in groups:
            start, self.count = self.count, self.count + envs.count
            sizes = {name: len(policy.team.agents) for name, policy in policies.items()}
            columns = {name: slice(start * size, self.count * size) for name, size in sizes.items()}
            self._groups.append(EnvGroup(envs, columns))
        self._rollouts: dict[str, Rollout] = {}
        self._allocate(steps + 1 if steps else FIRST_EPISODE_ROWS)
        self._started = False
        self._threads = None
        if len(groups) > 1:
            self._threads = single_core_threads(len(groups))
            for group in self._groups:
                for writer in group.writers.values():
                    writer.trace()

    def _start_episodes(self) -> None:
        for group in self._groups:
            seeds = self._runtime.streams["episodes"].integers(SEED_HALF, size=group.envs.count)
            group.write(-1 if self._steps else 0, group.envs.reset((seeds + SEED_HALF).tolist()))
        self._started = True

    def collect(self) -> Experience:
        for group in self._groups:
            group.timesteps, group.act_seconds = [], 0.0
        start = time.perf_counter()
        if not self._started:
            self._start_episodes()
        length = self._collect_steps(self._steps) if self._steps else self._collect_episodes()
        seconds = time.perf_counter() - start
        acting = sum(group.act_seconds for group in self._groups) / len(self._groups)
        in_order = [
            a
            for step in zip(*(group.timesteps for group in self._groups), strict=True)
            for a in step
        ]
        return Experience(
            {name: tree_map(lambda x: x[:length], r) for name, r in self._rollouts.items()},
            [episode for timestep in in_order for episode in timestep.episodes],
            sum(timestep.steps for timestep in in_order),
            seconds - acting,
            acting,
        )

    def state_dict(self) -> State:
        if not (self._steps and self._started):
            return {}  # the next collection starts its own episodes, from the update's seeds
        carry = {name: rollout.inputs.carry[-1].cpu() for name, rollout in self._rollouts.items()}
        return {"envs": [group.envs.snapshot() for group in self._groups], "carry": carry}

    def load_state_dict(self, state: State) -> bool:
        """Returns whether the episodes go on where they were. If not, new ones start."""
        if not state:
            return True
        counts = [len(snapshot or ()) for snapshot in state["envs"]]
        if not self._steps or counts != [group.envs.count for group in self._groups]:
            return False
        for group, snapshot in zip(self._groups, state["envs"], strict=True):
            if (timestep := group.envs.restore(snapshot)) is None:
                return False
            group.write(-1, timestep)
        for name, rollout in self._rollouts.items():
            rollout.inputs.carry[-1] = state["carry"][name]
        self._started = True
        return True

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """Call a method of each environment, between collections."""
        return [x for group in self._groups for x in group.envs.call(method, arguments, keywords)]

    @property
    def can_lend(self) -> bool:
        return self.count == 1 and isinstance(self._groups[0].envs, SerialEnvs | ProcessEnvs)

    @contextlib.contextmanager
    def lending(self, rules: EpisodeRules) -> Iterator[Envs]:
        """Let others play the only environment, and then replay its episode as `resume` does."""
        envs, state = self._groups[0].envs, self.state_dict()
        assert isinstance(envs, SerialEnvs | ProcessEnvs)
        own = envs.follow(rules)
        yield envs
        envs.follow(own)
        self._started = False
        if not self.load_state_dict(state):
            log.warning(
                "with env.count=1, evaluations play on the environment that trains. Its episode "
                "can't be replayed, so a new one starts after each."
            )

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()
        for group in self._groups:
            group.envs.close()

    def _collect_steps(self, steps: int) -> int:
        noise = self._draw_noise(steps + 1)

        def run(group: EnvGroup) -> None:
            for writer in group.writers.values():
                writer.wrap_around()
            for t in range(steps):
                group.advance(t, {name: rows[t] for name, rows in noise.items()})
            for name, writer in group.writers.items():  # for its value; memory doesn't advance
                writer.act(steps, noise[name][steps, group.columns[name]])

        if self._threads is None:
            run(self._groups[0])
        else:
            list(self._threads.map(run, self._groups))
        return steps + 1

    def _collect_episodes(self) -> int:
        (group,), t, playing = self._groups, 0, True
        while playing:
            if t + 1 == self._length:
                try:
                    self._allocate(2 * self._length)
                except InputError as error:
                    raise RunError(str(error)) from None
            playing = group.advance(
                t, {name: rows[0] for name, rows in self._draw_noise(1).items()}
            )
            t += 1
        self._started = False
        return t + 1

    def _draw_noise(self, rows: int) -> dict[str, Tensor]:
        rng = self._runtime.streams["acting"]
        return {
            name: self._runtime.upload(
                policy.draw_noise(rng, rows, self._rollouts[name].live.shape[1])
            )
            for name, policy in self._policies.items()
        }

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
            rollout = blank_rollout(policy, length, columns[name], device, self._rollouts.get(name))
            self._rollouts[name] = rollout
            for group in self._groups:
                share = tree_map(lambda x: x[:, group.columns[name]], rollout)  # noqa: B023
                if name in group.writers:
                    group.writers[name].rollout = share
                else:
                    group.writers[name] = RolloutWriter(policy, share, self._runtime)


def open_collector(
    plan: Plan, policies: dict[str, Policy], runtime: Runtime, cores: int = 1
) -> Collector:
    config, whole_episodes = plan.config, plan.learner.whole_episodes
    backend = plan.backend(cores)
    learn, count = config.learn, config.env.count
    rules = EpisodeRules(plan.layout, not whole_episodes, config.env.max_steps, learn.life_loss)
    # Only the emulator lets go of the GIL, and only on a CPU does acting take long enough to hide.
    split = backend == "ale" and runtime.device.type == "cpu" and min(cores, count) > 1
    sizes = (count // 2, count - count // 2) if split else (count,)
    with contextlib.ExitStack() as stack:
        groups = []
        for size in sizes:
            threads = cores // len(sizes)
            groups.append(open_envs(backend, plan.factory, rules, size, threads, plan.env_info))
            stack.callback(groups[-1].close)
        collector = Collector(
            groups, policies, None if whole_episodes else learn.rollout_steps, runtime
        )
        stack.pop_all()
    return collector
