"""Group agents into teams, and give them what they get from each other.

That is fingerprints, observations and rewards shared over a graph (Chu et al. 2019), and
everyone's observations for a central critic (Yu et al. 2022).
"""

import re
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from pixelpg.config.settings import Config, LearnerSettings
from pixelpg.errors import InputError, suggest
from pixelpg.preprocessing.actions import describe_actions
from pixelpg.preprocessing.observations import describe_inputs
from pixelpg.specs import AgentSpecs, Team, Vector

Graph = dict[str, tuple[str, ...]]
NEEDS = {  # for each kind of input: its setting, and what a neighbour must have
    "neighbours": ("observations", "vector observations"),
    "fingerprints": ("fingerprints", "discrete actions"),
}


@dataclass(frozen=True)
class Agents:
    """What an environment declares of its agents, and what its first steps showed."""

    spaces: dict[str, tuple[Space, Space]]  # each one's observation and action space
    multi_agent: bool = False
    neighbours: Any = None
    samples: Sequence[Mapping[str, Any]] = ()  # observations, by agent
    masked: Collection[str] = ()
    turns: bool = False
    rivals: bool = False
    one_view: bool = False  # all see the same, so one network couldn't tell whose side it is on

    def play_each_other(self, config: Config) -> bool:
        """Against a frozen team, the others' own scores say how they do."""
        return self.rivals and not any(team.frozen for team in config.teams.values())


def make_specs(game: Agents, config: Config) -> tuple[AgentSpecs, list[str]]:
    """Group the agents into teams, and list what was assumed about their observations."""
    teams, notes = {}, []
    for name, agents in _group(game, config).items():
        observations, actions = game.spaces[agents[0]]
        samples = [sample.get(agents[0]) for sample in game.samples]
        inputs, assumed = describe_inputs(observations, config.frames, samples)
        notes += [f"{name}: {note}" if game.multi_agent else note for note in assumed]
        masked = any(agent in game.masked for agent in agents)
        teams[name] = Team(
            agents=agents, inputs=inputs, actions=describe_actions(actions), masked=masked
        )
    links = config.neighbours
    kinds = [kind for kind, (setting, _) in NEEDS.items() if getattr(links, setting)]
    central = [name for name in teams if _has_central_critic(config.for_team(name))]
    roles: dict[str, Any] = {
        "multi_agent": game.multi_agent,
        "turns": game.turns,
        "rivals": game.play_each_other(config),
    }
    if not (kinds or links.rewards):
        return AgentSpecs(teams=inform_critics(teams, central), **roles), notes
    graph = checked_graph(links.graph or game.neighbours, game.spaces)
    specs = AgentSpecs(
        teams=inform_critics(link_teams(teams, graph, kinds), central),
        neighbours=graph,
        spatial_discount=links.discount,
        share_rewards=links.rewards,
        **roles,
    )
    return specs, notes


def _has_central_critic(settings: LearnerSettings) -> bool:
    return settings.learn.central_critic and settings.model.separate_critic


def _group(game: Agents, config: Config) -> dict[str, tuple[str, ...]]:
    def likeness(agent: str) -> Any:
        observations, actions = game.spaces[agent]
        return describe_inputs(observations, config.frames)[0], describe_actions(actions)

    groups = {name: team.agents for name, team in config.teams.items() if team.agents}
    named = [agent for agents in groups.values() for agent in agents]
    for agent in named:
        if agent not in game.spaces or named.count(agent) > 1 or not game.multi_agent:
            raise InputError(
                f"teams: {agent!r} should be in one team, and be one of the agents of a PettingZoo "
                f"environment. The agents are {list(game.spaces)}."
            )
    for name, agents in groups.items():
        if any(likeness(agent) != likeness(agents[0]) for agent in agents):
            raise InputError(f"the agents of teams.{name} have different spaces. Split the team.")
    by_stem: dict[str, list[str]] = {}
    for agent in game.spaces:
        if agent not in named:
            stem = re.sub(r"[_\- ]?\d+$", "", agent) or "agents"
            by_stem.setdefault(stem if config.sharing == "name" else agent, []).append(agent)
    shares = config.sharing == "name" and not (game.one_view and (game.rivals or game.turns))
    if shares and game.turns and game.rivals and len(by_stem) > 1 and not config.teams:
        by_stem = {"players": [*game.spaces]}  # such as black and white
    for stem, members in by_stem.items():
        free = stem not in groups and (stem in members or stem not in game.spaces)
        free = free and (shares or len(members) == 1)
        if free and all(likeness(agent) == likeness(members[0]) for agent in members):
            groups[stem] = tuple(members)
        elif taken := sorted(groups.keys() & members):
            raise InputError(
                f"teams.{taken[0]} has the name of an agent that isn't in it. Rename the team, "
                "or put that agent in one."
            )
        else:
            groups |= {agent: (agent,) for agent in members}
    check_team_names(config, groups)
    return groups


def check_team_names(config: Config, teams: Collection[str]) -> None:
    for name in config.teams.keys() - teams:
        if load := config.teams[name].load:
            raise InputError(
                f"the policy in {load} is for a team {name!r}, and this game's teams are "
                f"{list(teams)}. Load it into each that should have it, with teams.NAME.load."
            )
        raise InputError(
            f"there is no team {name!r}.{suggest(name, teams)} The teams are {list(teams)}."
        )


def checked_graph(given: Any, agents: Collection[str]) -> Graph:
    listed = isinstance(given, Mapping) and all(
        isinstance(others, Collection) and not isinstance(others, str) for others in given.values()
    )
    if len(agents) < 2 or not listed or not any(map(len, given.values())):
        raise InputError(
            "the neighbours settings need several agents and a graph that links some. Set "
            "neighbours.graph, or give the environment a `neighbours` attribute: a dict from "
            "each agent to a list of agents."
        )
    graph = {}
    for agent, others in given.items():
        # The order lays out the inputs, and a set's differs from one process to the next.
        ordered = sorted(others, key=str) if isinstance(others, Set) else others
        graph[str(agent)] = tuple(map(str, ordered))
    for agent, names in graph.items():
        if unknown := sorted({agent, *names} - set(agents)):
            raise InputError(
                f"the neighbour graph names {unknown}, but the agents are {list(agents)}. "
                "Correct neighbours.graph, or the environment's `neighbours`."
            )
        if len({agent, *names}) <= len(names):
            raise InputError(
                f"the neighbours of {agent} are {list(names)}. List each once, and not {agent}."
            )
    return graph


def link_teams(teams: dict[str, Team], graph: Graph, kinds: Sequence[str]) -> dict[str, Team]:
    """Give each team the extra inputs named in `kinds`, wide enough for all of its members."""
    agents = {agent: team for team in teams.values() for agent in team.agents}

    def offers(team: Team, kind: str) -> int:
        if kind == "fingerprints":
            sizes = [options - 1 for options in team.actions.choices]
        else:
            sizes = _vector_sizes(team)
        if not sizes:
            setting, need = NEEDS[kind]
            raise InputError(
                f"neighbours.{setting} needs {need}, and {team.agents[0]} has none. Set "
                f"neighbours.{setting}=false."
            )
        return sum(sizes)

    linked = {}
    for name, team in teams.items():
        inputs = list(team.inputs)
        for kind in kinds:
            size = max(sum(offers(agents[o], kind) for o in graph.get(a, ())) for a in team.agents)
            if size:
                inputs.append(_extra_input(kind, size))
        linked[name] = team.model_copy(update={"inputs": tuple(inputs)})
    return linked


def inform_critics(teams: dict[str, Team], names: Collection[str]) -> dict[str, Team]:
    """Give the named teams a last input: the vector observations of every other agent."""
    total = sum(len(team.agents) * sum(_vector_sizes(team)) for team in teams.values())
    informed = dict(teams)
    for name in names:
        if size := total - sum(_vector_sizes(teams[name])):
            inputs = (*teams[name].inputs, _extra_input("others", size))
            informed[name] = teams[name].model_copy(update={"inputs": inputs})
    return informed


class Neighbourhood:
    """Fills the inputs that were added above. Neighbours' are in the graph's order, and padded."""

    def __init__(self, specs: AgentSpecs, inputs: dict[str, list[np.ndarray]], count: int) -> None:
        """`inputs` are each agent's, `[count, ...]`, and are written in place."""
        self._specs, self._teams, self._inputs = specs, specs.agents, inputs
        self._uniform = {
            agent: np.array([1 / size for size in team.actions.choices for _ in range(size - 1)])
            for agent, team in self._teams.items()
        }
        self._fingerprints = {a: np.tile(row, (count, 1)) for a, row in self._uniform.items()}

    def reset(self, envs: Any) -> None:
        for agent, uniform in self._uniform.items():
            self._fingerprints[agent][envs] = uniform

    def remember(self, env: int, agent: str, probabilities: np.ndarray) -> None:
        rows = zip(probabilities, self._teams[agent].actions.choices, strict=True)
        self._fingerprints[agent][env] = [p for row, size in rows for p in row[: size - 1]]

    def fill(self) -> None:
        for agent, team in self._teams.items():
            neighbours = self._specs.neighbours.get(agent, ())
            for spec, values in zip(team.inputs, self._inputs[agent], strict=True):
                parts = []
                if spec.kind == "fingerprints":
                    parts = [self._fingerprints[other] for other in neighbours]
                elif spec.kind == "neighbours":
                    parts = [self._specs.spatial_discount * x for x in self._vectors(neighbours)]
                elif spec.kind == "others":
                    parts = self._vectors([other for other in self._teams if other != agent])
                if parts:
                    values[:, : sum(part.shape[1] for part in parts)] = np.hstack(parts)

    def _vectors(self, agents: Sequence[str]) -> list[np.ndarray]:
        return [
            values
            for agent in agents
            for spec, values in zip(self._teams[agent].inputs, self._inputs[agent], strict=True)
            if spec.kind == "vector"
        ]


def reward_weights(specs: AgentSpecs) -> np.ndarray:
    """Row `i` weighs every agent's reward for agent `i`: the discount to the power of the hops."""
    from scipy.sparse.csgraph import shortest_path  # slow to import, and rarely needed

    agents = list(specs.agents)
    linked = np.array([[b in specs.neighbours.get(a, ()) for b in agents] for a in agents])
    hops = shortest_path(linked, unweighted=True)
    return np.where(np.isfinite(hops), specs.spatial_discount**hops, 0.0)


def _vector_sizes(team: Team) -> list[int]:
    return [spec.shape[0] for spec in team.inputs if spec.kind == "vector"]


def _extra_input(kind: str, size: int) -> Vector:
    return Vector.model_validate({"kind": kind, "path": (), "source_shape": [size]})
