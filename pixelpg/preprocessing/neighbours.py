"""What agents get from each other: fingerprints, observations and rewards shared over a graph
(Chu et al. 2019), and everyone's observations for a central critic (Yu et al. 2022)."""

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np

from pixelpg.errors import InputError
from pixelpg.specs import Layout, Team, Vector

Graph = dict[str, tuple[str, ...]]
NEEDS = {  # for each kind of input: its setting, and what a neighbour must have
    "fingerprints": ("neighbours.fingerprints", "discrete actions"),
    "neighbours": ("neighbours.observations", "vector observations"),
}


def graph_of(env: Any) -> Any:
    """The `neighbours` attribute of the environment, or of what its wrappers hide."""
    inner = getattr(getattr(env, "unwrapped", None), "neighbours", {})
    return getattr(env, "neighbours", inner)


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
                f"{setting} needs {need}, and {team.agents[0]} has none. Set {setting}=false."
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

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._teams = layout.agents
        self._sizes = {agent: team.actions.choices for agent, team in self._teams.items()}
        self._fingerprints: dict[str, np.ndarray] = {}
        self._informed = [a for a, team in self._teams.items() if team.inputs != team.actor_inputs]

    def reset(self) -> None:
        if self._layout.neighbours:
            for agent, sizes in self._sizes.items():
                self._fingerprints[agent] = np.array([1 / n for n in sizes for _ in range(n - 1)])

    def remember(self, agent: str, probabilities: np.ndarray) -> None:
        if self._layout.neighbours and self._sizes[agent]:
            rows = zip(probabilities, self._sizes[agent], strict=True)
            self._fingerprints[agent] = np.concatenate([row[: size - 1] for row, size in rows])

    def fill(self, inputs: dict[str, list[np.ndarray]]) -> None:
        for agent, others in self._layout.neighbours.items():
            for index, spec in enumerate(self._teams[agent].inputs):
                if spec.kind == "fingerprints":
                    parts = [self._fingerprints[other] for other in others]
                elif spec.kind == "neighbours":
                    discount = self._layout.spatial_discount
                    parts = [discount * value for value in self._vectors(others, inputs)]
                else:
                    continue
                padding = np.zeros(spec.shape[0] - sum(map(len, parts)))
                inputs[agent][index] = np.concatenate([*parts, padding], dtype=np.float32)
        for agent in self._informed:
            everyone_else = [other for other in self._teams if other != agent]
            inputs[agent][-1] = np.concatenate(self._vectors(everyone_else, inputs))

    def _vectors(
        self, agents: Sequence[str], inputs: dict[str, list[np.ndarray]]
    ) -> list[np.ndarray]:
        return [
            value
            for agent in agents
            for spec, value in zip(self._teams[agent].inputs, inputs[agent], strict=True)
            if spec.kind == "vector"
        ]


def reward_weights(layout: Layout) -> np.ndarray:
    """Row `i` weighs every agent's reward for agent `i`: the discount to the power of the hops."""
    from scipy.sparse.csgraph import shortest_path  # slow to import, and rarely needed

    agents = list(layout.agents)
    linked = np.array([[b in layout.neighbours.get(a, ()) for b in agents] for a in agents])
    hops = shortest_path(linked, unweighted=True)
    return np.where(np.isfinite(hops), layout.spatial_discount**hops, 0.0)


def _vector_sizes(team: Team) -> list[int]:
    return [spec.shape[0] for spec in team.inputs if spec.kind == "vector"]


def _extra_input(kind: str, size: int) -> Vector:
    return Vector.model_validate({"kind": kind, "path": (), "source_shape": [size]})
