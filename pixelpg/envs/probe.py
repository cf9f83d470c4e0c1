"""Try one environment, and work out its teams and their inputs."""

import contextlib
import copy
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv

from pixelpg.config.settings import Config, LearnerSettings
from pixelpg.envs import vector
from pixelpg.envs.adapters import Game, Outcome, ParallelAdapter, adapt, close_quietly, mask_of
from pixelpg.envs.emulator import Emulator, ale_of, describe_emulator, find_batched_emulator
from pixelpg.envs.factory import EnvFactory
from pixelpg.envs.layers import time_limit, unsaved_statistics
from pixelpg.envs.runner import SEED_HALF
from pixelpg.errors import InputError, blame, suggest
from pixelpg.guests import Guest
from pixelpg.preprocessing.actions import ActionCodec, describe_actions
from pixelpg.preprocessing.neighbours import checked_graph, graph_of, inform_critics, link_teams
from pixelpg.preprocessing.observations import describe_inputs, offers_inputs
from pixelpg.preprocessing.scales import ScaleCheck
from pixelpg.specs import SOLO, Layout, Team

TIMED_STEPS = 5


@dataclass
class EnvInfo:
    spaces: dict[str, tuple[Space, Space]]  # each agent's observation and action space
    samples: list[Outcome] = field(default_factory=list)  # of a reset, and of a few steps
    multi_agent: bool = False
    neighbours: Mapping[str, Any] = field(default_factory=dict)
    vector_count: int = 0  # the size of a ready-made vector environment
    one_per_process: bool = False
    sharing_tried: bool = False  # whether two copies have been tried in one process
    step_seconds: float = 0.0
    step_cpu_seconds: float = 0.0
    time_limit: int | None = None
    emulator: Emulator | None = None  # if it is an Atari game, under any wrappers
    notes: list[str] = field(default_factory=list)


def probe(factory: EnvFactory) -> EnvInfo:
    env, guest = factory.make(), factory.guest
    try:
        if isinstance(env, VectorEnv):
            with blame(vector.WHOLE_BATCH, 0), guest.running():
                observations, infos = env.reset(seed=SEED_HALF)
                first = _kept(vector.split(env, observations, infos)[0])
                emulator = find_batched_emulator(env, infos)
            spaces = {SOLO: (env.single_observation_space, env.single_action_space)}
            return EnvInfo(
                spaces,
                [first],
                vector_count=env.num_envs,
                time_limit=time_limit(env),
                emulator=emulator,
                notes=unsaved_statistics(env),
            )
        with blame(0, 0), guest.running():
            game = adapt(env)
            first = _kept(game.reset(SEED_HALF))
        later, (step_seconds, step_cpu_seconds) = _try_steps(game, first, guest)
        emulator = None
        if ale_of(env):
            with blame(0, 0), guest.running():
                emulator = describe_emulator(env, factory.settings.frame_skip)
        return EnvInfo(
            game.spaces,
            [first, *later],
            multi_agent=isinstance(game, ParallelAdapter),
            neighbours=graph_of(env),
            one_per_process=bool(getattr(env, "metadata", {}).get("one_per_process")),
            step_seconds=step_seconds,
            step_cpu_seconds=step_cpu_seconds,
            time_limit=time_limit(env),
            emulator=emulator,
            notes=unsaved_statistics(env),
        )
    finally:
        close_quietly(env, guest)


def make_layout(env_info: EnvInfo, config: Config) -> tuple[Layout, list[str]]:
    """Group the agents into teams, and list what was assumed about their observations."""
    teams, notes = {}, list(env_info.notes)
    for name, agents in _group(env_info, config).items():
        observations, actions = env_info.spaces[agents[0]]
        samples = [outcome.observations.get(agents[0]) for outcome in env_info.samples]
        inputs, assumed = describe_inputs(observations, config.frames, samples)
        notes += [f"{name}: {note}" if env_info.multi_agent else note for note in assumed]
        masked = any(mask_of(each, a) is not None for each in env_info.samples for a in agents)
        teams[name] = Team(
            agents=agents, inputs=inputs, actions=describe_actions(actions), masked=masked
        )
    links = config.neighbours
    kinds = ["neighbours"] * links.observations + ["fingerprints"] * links.fingerprints
    central = [name for name in teams if _has_central_critic(config.for_team(name))]
    if not (kinds or links.rewards):
        return Layout(teams=inform_critics(teams, central), multi_agent=env_info.multi_agent), notes
    graph = checked_graph(links.graph or env_info.neighbours, env_info.spaces)
    layout = Layout(
        teams=inform_critics(link_teams(teams, graph, kinds), central),
        multi_agent=True,
        neighbours=graph,
        spatial_discount=links.discount,
        share_rewards=links.rewards,
    )
    return layout, notes


def check_fit(layout: Layout, env_info: EnvInfo, factory: EnvFactory) -> None:
    """Refuse an environment that a saved policy can't play."""
    name, fix = factory.settings.id, "Use the environment that the run was trained on."
    if env_info.spaces.keys() != layout.agents.keys():
        raise InputError(
            f"{name} has agents {list(env_info.spaces)}, the policy {list(layout.agents)}. {fix}"
        )
    for agent, team in layout.agents.items():
        observations, actions = env_info.spaces[agent]
        if describe_actions(actions) != team.actions:
            raise InputError(f"the actions of {name}, {actions}, aren't the policy's. {fix}")
        if not offers_inputs(observations, team.inputs):
            raise InputError(
                f"the observations of {name}, {observations}, aren't the policy's. {fix}"
            )
    scales = ScaleCheck(layout)
    for outcome in env_info.samples if factory.substitute else ():
        scales.see(outcome.observations)


def _has_central_critic(settings: LearnerSettings) -> bool:
    return settings.learn.central_critic and settings.model.separate_critic


def _group(env_info: EnvInfo, config: Config) -> dict[str, tuple[str, ...]]:
    def likeness(agent: str) -> Any:
        observations, actions = env_info.spaces[agent]
        return describe_inputs(observations, config.frames)[0], describe_actions(actions)

    groups = {name: team.agents for name, team in config.teams.items() if team.agents}
    named = [agent for agents in groups.values() for agent in agents]
    for agent in named:
        if agent not in env_info.spaces or named.count(agent) > 1 or not env_info.multi_agent:
            raise InputError(
                f"teams: {agent!r} should be in one team, and be one of the agents of a PettingZoo "
                f"environment. The agents are {list(env_info.spaces)}."
            )
    for name, agents in groups.items():
        if any(likeness(agent) != likeness(agents[0]) for agent in agents):
            raise InputError(f"the agents of teams.{name} have different spaces. Split the team.")
    by_stem: dict[str, list[str]] = {}
    for agent in env_info.spaces:
        if agent not in named:
            stem = re.sub(r"[_\- ]?\d+$", "", agent) or "agents"
            by_stem.setdefault(stem if config.sharing == "name" else agent, []).append(agent)
    for stem, members in by_stem.items():
        free = stem not in groups and (stem in members or stem not in env_info.spaces)
        if free and all(likeness(agent) == likeness(members[0]) for agent in members):
            groups[stem] = tuple(members)
        elif taken := sorted(groups.keys() & members):
            raise InputError(
                f"teams.{taken[0]} has the name of an agent that isn't in it. Rename the team, "
                "or put that agent in one."
            )
        else:
            groups |= {agent: (agent,) for agent in members}
    for name in config.teams.keys() - groups.keys():
        raise InputError(
            f"there is no team {name!r}.{suggest(name, groups)} The teams are {list(groups)}."
        )
    return groups


def _kept(outcome: Outcome) -> Outcome:
    """The environment may redraw its arrays in place."""
    with contextlib.suppress(Exception):  # what can't be copied is no picture
        return outcome._replace(observations=copy.deepcopy(outcome.observations))
    return outcome


def _try_steps(game: Game, outcome: Outcome, guest: Guest) -> tuple[list[Outcome], list[float]]:
    """What a few steps bring, and the wall and CPU seconds of one, with its share of a reset."""
    codecs = {name: ActionCodec(describe_actions(pair[1])) for name, pair in game.spaces.items()}
    samples, seconds = [], []
    for step in range(1, TIMED_STEPS + 1):
        with blame(0, step), guest.running():
            try:
                actions = {
                    a: codecs[a].any_legal(mask_of(outcome, a)) for a in outcome.observations
                }
                start = time.perf_counter(), time.process_time()
                outcome = game.step(actions)
                if any(outcome.terminated.values()) or any(outcome.truncated.values()):
                    outcome = game.reset(SEED_HALF + step)
                seconds.append(np.subtract((time.perf_counter(), time.process_time()), start))
                samples.append(_kept(outcome))
            except (Exception, SystemExit):  # the run reports faults, with their step
                break
    return samples, np.median(seconds, axis=0).tolist() if seconds else [0.0, 0.0]
