"""Fingerprints, and observations and rewards shared over a graph (Chu et al. 2019)."""

from collections.abc import Mapping, Sequence

import numpy as np

from pixelpg.errors import InputError
from pixelpg.specs import Layout, Team, Vector


def link_teams(
    teams: dict[str, Team], graph: Mapping[str, Sequence[str]], kinds: Sequence[str]
) -> dict[str, Team]:
    """Give each team the extra inputs named in `kinds`, wide enough for all of its members."""
    agents = {agent: team for team in teams.values() for agent in team.agents}
    unknown = {name for agent, others in graph.items() for name in (agent, *others)} - set(agents)
    if unknown:
        raise InputError(
            f"the neighbour graph names {sorted(unknown)}, but the agents are {list(agents)}. "
            "Correct neighbours.graph."
        )

    def offers(team: Team, kind: str) -> int:
        if kind == "fingerprints":
            size = sum(options - 1 for options in team.actions.choices)
        else:
            size = sum(spec.shape[0] for spec in team.inputs if spec.kind == "vector")
        if not size:
            key, need = (
                ("fingerprints", "discrete actions")
                if kind == "fingerprints"
                else ("observations", "vector observations")
            )
            raise InputError(f"neighbours.{key} needs {need}, and {team.agents[0]} has none.")
        return size

    linked = {}
    for name, team in teams.items():
        inputs = list(team.inputs)
        for kind in kinds:
            size = max(sum(offers(agents[o], kind) for o in graph.get(a, ())) for a in team.agents)
            if size:
                inputs.append(
                    Vector.model_validate({"kind": kind, "path": (), "source_shape": [size]})
                )
        linked[name] = team.model_copy(update={"inputs": tuple(inputs)})
    return linked


class Neighbourhood:
    """Fills the inputs that `link_teams` added, in the graph's order and padded with zeros."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._teams = layout.agents
        self._sizes = {agent: team.actions.choices for agent, team in self._teams.items()}
        self._fingerprints: dict[str, np.ndarray] = {}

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
                    parts = [
                        self._layout.spatial_discount * value
                        for other in others
                        for own, value in zip(self._teams[other].inputs, inputs[other], strict=True)
                        if own.kind == "vector"
                    ]
                else:
                    continue
                padding = np.zeros(spec.shape[0] - sum(map(len, parts)))
                inputs[agent][index] = np.concatenate([*parts, padding], dtype=np.float32)


def reward_weights(layout: Layout) -> np.ndarray:
    """Row `i` weighs every agent's reward for agent `i`: the discount to the power of the hops."""
    from scipy.sparse.csgraph import shortest_path  # slow to import, and rarely needed

    agents = list(layout.agents)
    linked = np.array([[b in layout.neighbours.get(a, ()) for b in agents] for a in agents])
    hops = shortest_path(linked, unweighted=True)
    return np.where(np.isfinite(hops), layout.spatial_discount**hops, 0.0)
