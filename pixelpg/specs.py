"""What a policy sees and does: plain descriptions that are saved with its weights."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

SOLO = "agent"  # the name of the agent, and of its team, in a single-agent environment
MAX_RESIZED_CHANNELS = 16  # a small grid with more planes than this isn't enlarged

State = dict[str, Any]  # nested dicts and lists of tensors, arrays and plain values
Keys = tuple[str | int, ...]  # keys that lead to one leaf of a nested space


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="constants")


class Picture(Spec):
    """One camera, and how its frames become the network's input."""

    kind: Literal["picture"] = "picture"
    path: Keys
    source_shape: tuple[int, ...]
    source_dtype: str
    height_axis: int  # the width is next; every other axis folds into the channels
    low: float
    high: float
    crop: tuple[int, ...]
    size: tuple[int, int]
    grey: bool
    stack: int
    declared: bool = False  # `low` and `high` are the space's own, so no picture should pass them
    categories: int = 0  # of a board whose cells are choices, from `low` up. Each gets a plane.

    @property
    def source_size(self) -> tuple[int, ...]:
        return self.source_shape[self.height_axis : self.height_axis + 2]

    @property
    def source_channels(self) -> int:
        return (self.categories or 1) * math.prod(self.source_shape) // math.prod(self.source_size)

    @property
    def channels(self) -> int:
        """Channels of one frame of the stack."""
        return 1 if self.grey else self.source_channels

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.stack * self.channels)

    @property
    def dtype(self) -> np.dtype:
        """Frames run from 0 to 255 either way; those deeper than a byte keep their fractions."""
        whole = self.categories or np.dtype(self.source_dtype).itemsize == 1
        return np.dtype(np.uint8 if whole else np.float32)


class Vector(Spec):
    """Numbers, or discrete values that are one-hot encoded."""

    kind: Literal["vector", "neighbours", "fingerprints", "others"] = "vector"
    path: Keys
    source_shape: tuple[int, ...]
    categories: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    stack: int = 1

    @property
    def channels(self) -> int:
        """Entries of one frame of the stack."""
        return sum(self.categories) or math.prod(self.source_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.stack * self.channels,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)


Input = Annotated[Picture | Vector, Field(discriminator="kind")]


class Actions(Spec):
    """An action space, as a tree.

    The network sees it flat: one float for each choice, then one for each continuous dimension.
    """

    kind: Literal["discrete", "choices", "box", "dict", "tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    keys: Keys = ()
    children: tuple["Actions", ...] = ()

    @property
    def choices(self) -> tuple[int, ...]:
        """How many options each discrete choice has."""
        if self.kind in ("discrete", "choices"):
            return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))
        return tuple(size for child in self.children for size in child.choices)

    @property
    def dimensions(self) -> int:
        """How many continuous dimensions there are."""
        return len(self.low) if self.kind == "box" else sum(c.dimensions for c in self.children)

    @property
    def mask_shape(self) -> tuple[int, int]:
        """A row for each choice, padded to the widest."""
        return len(self.choices), max(self.choices, default=1)

    @property
    def width(self) -> int:
        return len(self.choices) + self.dimensions

    def leaves(self, path: Keys = ()) -> dict[Keys, "Actions"]:
        if self.kind not in ("dict", "tuple"):
            return {path: self}
        pairs = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return {at: leaf for key, child in pairs for at, leaf in child.leaves((*path, key)).items()}


class Team(Spec):
    """Agents that share weights. Member `m` of environment `e` is column `e * members + m`."""

    agents: tuple[str, ...]
    inputs: tuple[Input, ...]
    actions: Actions
    masked: bool = False

    @property
    def own_inputs(self) -> tuple[Input, ...]:
        """Those that come from an agent's own observation. They come first."""
        return tuple(spec for spec in self.inputs if spec.kind in ("picture", "vector"))

    @property
    def actor_inputs(self) -> tuple[Input, ...]:
        """All but the other agents' observations, which come last and are for the critic alone."""
        return tuple(spec for spec in self.inputs if spec.kind != "others")


class AgentSpecs(Spec):
    """Every team of an environment, and how the agents are linked."""

    teams: dict[str, Team]
    multi_agent: bool = False
    neighbours: dict[str, tuple[str, ...]] = {}
    spatial_discount: float = 1.0
    share_rewards: bool = False
    turns: bool = False  # one agent moves at a time
    rivals: bool = False  # what one wins, the others lose, so their mean score says nothing

    @property
    def agents(self) -> dict[str, Team]:
        """Team by team. This is the order of the agents' axis, wherever there is one."""
        return {agent: team for team in self.teams.values() for agent in team.agents}

    @property
    def seats(self) -> list[tuple[str, int]]:
        """Each agent's team, and its place in that."""
        return [(name, i) for name, team in self.teams.items() for i in range(len(team.agents))]

    @property
    def inputs(self) -> list[Input]:
        return [spec for team in self.teams.values() for spec in team.inputs]

    @property
    def pictures(self) -> list[Picture]:
        return [spec for spec in self.inputs if isinstance(spec, Picture)]

    def frame_settings(self) -> dict[str, Any]:
        """The `frames` settings that give these inputs."""
        frames: dict[str, Any] = {"stack": max(spec.stack for spec in self.inputs)}
        for spec in reversed(self.pictures):
            frames |= {"crop": spec.crop, "grey": spec.grey}
            small_grid = (
                spec.size == spec.source_size and spec.source_channels > MAX_RESIZED_CHANNELS
            )
            if (spec.crop or not small_grid) and not spec.categories:
                frames["size"] = spec.size[0] if spec.size[0] == spec.size[1] else 0
        return frames
