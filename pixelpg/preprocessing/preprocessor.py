"""From what environments return to the rows that a policy reads, for a batch of them at once.

Training, a loaded agent and logged episodes all go through this code.
"""

import functools
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pixelpg.errors import EnvFault
from pixelpg.preprocessing import frames
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.preprocessing.teams import Neighbourhood
from pixelpg.specs import AgentSpecs

MAX_REWARD = 1e15  # the square of a return must fit in a float32
ABSENT = object()  # in place of the observation of an agent that got none
ByTeam = Mapping[str, np.ndarray]


class RawStep(NamedTuple):
    """What environments returned from a reset or a step. Each array is `[environments, agents]`."""

    present: np.ndarray  # it got an observation, and didn't terminate
    observation: np.ndarray  # as the game gave it, which may soon draw over it
    frames: np.ndarray  # a list: each leaf of that observation, cropped and resized
    mask: np.ndarray  # padded, or None if the game gave none
    info: np.ndarray
    reward: np.ndarray
    raw_reward: np.ndarray  # beneath any wrappers that shape it, or NaN if there are none
    terminated: np.ndarray
    truncated: np.ndarray


class StepReader:
    """Checks what one agent got, and puts it in its place in a `RawStep`."""

    def __init__(self, specs: AgentSpecs) -> None:
        self.specs = specs
        self._agents = {
            agent: (column, team.own_inputs, ActionCodec(team.actions))
            for column, (agent, team) in enumerate(specs.agents.items())
        }

    def blank(self, count: int = 1) -> RawStep:
        return RawStep._make([array.copy() for array in _blank_step(count, len(self._agents))])

    def put(
        self,
        raw: RawStep,
        env: int,
        agent: str,
        observation: Any,
        mask: Any = None,
        info: Any = None,
        reward: Any = 0.0,
        terminated: Any = False,
        truncated: Any = False,
        raw_reward: float | None = None,
    ) -> None:
        """The frames are copies, so call this before the game runs again."""
        if agent not in self._agents:
            raise EnvFault(f"there is no agent {agent!r}; the agents are {list(self._agents)}")
        column, inputs, codec = self._agents[agent]
        at = env, column
        try:
            raw.reward[at] = checked_reward(reward)
            if terminated is not False or truncated is not False:
                raw.terminated[at] = terminated = checked_flag(terminated, "terminated")
                raw.truncated[at] = truncated = checked_flag(truncated, "truncated")
            # Nothing reads what follows termination, so it may be anything.
            if observation is not ABSENT and not terminated:
                raw.frames[at] = [frames.prepare(spec, observation) for spec in inputs]
                if mask is not None or hasattr(observation, "keys"):
                    raw.mask[at] = _checked_mask(codec, mask, observation, final=truncated)
                raw.present[at] = True
        except EnvFault as fault:
            raise (EnvFault(f"{agent}: {fault}") if self.specs.multi_agent else fault) from None
        raw.observation[at] = observation
        if isinstance(info, (dict, Mapping)):  # the first is much the quicker to test
            raw.info[at] = dict(info)  # copies of a game may all write to one
        if raw_reward is not None:
            raw.raw_reward[at] = raw_reward

    def read(self, observations: Mapping[str, Any], masks: Mapping[str, Any] = {}) -> RawStep:
        """One environment's observations, by agent."""
        raw = self.blank()
        for agent, observation in observations.items():
            self.put(raw, 0, agent, observation, masks.get(agent))
        return raw

    def observations(self, raw: RawStep) -> dict[str, Any]:
        """Those of the first environment, by agent."""
        pairs = zip(self._agents, raw.observation[0], strict=True)
        return {agent: observation for agent, observation in pairs if observation is not ABSENT}


class Preprocessor:
    """The frame stacks and masks of `count` environments, and the way from actions back to them."""

    def __init__(self, specs: AgentSpecs, count: int = 1) -> None:
        self.specs, self.reader = specs, StepReader(specs)
        self.columns: dict[str, slice] = {}  # each team's part of the agents' axis
        self._stacks: dict[str, list[np.ndarray]] = {}  # `[count, members, ...]` for each input
        self._masks: dict[str, np.ndarray] = {}
        self._agents: list[_Agent] = []
        for name, team in specs.teams.items():
            shape, codec = (count, len(team.agents)), ActionCodec(team.actions)
            self.columns[name] = slice(len(self._agents), len(self._agents) + len(team.agents))
            self._stacks[name] = [np.zeros(shape + spec.shape, spec.dtype) for spec in team.inputs]
            self._masks[name] = np.tile(codec.all_legal, (*shape, 1, 1))
            for member, agent in enumerate(team.agents):
                stacks = [stack[:, member] for stack in self._stacks[name]]
                mask = self._masks[name][:, member]
                self._agents.append(
                    _Agent(agent, name, slice(member, None, shape[1]), codec, stacks, mask)
                )
        self._seen, self.first = np.zeros((2, count, len(self._agents)), bool)
        self._neighbourhood = None
        if any(team.inputs != team.own_inputs for team in specs.teams.values()):
            stacks_of = {agent.name: agent.stacks for agent in self._agents}
            self._neighbourhood = Neighbourhood(specs, stacks_of, count)

    def reset(self, envs: Any = slice(None)) -> None:
        """Start new episodes in these environments."""
        self._seen[envs] = False
        for stack in (stack for stacks in self._stacks.values() for stack in stacks):
            stack[envs] = 0
        if self._neighbourhood:
            self._neighbourhood.reset(envs)

    def see(self, raw: RawStep, envs: Any = slice(None)) -> None:
        """Take these environments' frames and masks. An agent that got none keeps its stacks."""
        for column, agent in enumerate(self._agents):
            agent.mask[envs] = agent.codec.all_legal
            present = raw.present[:, column].nonzero()[0]
            for stacks, new in zip(
                agent.stacks, zip(*raw.frames[present, column], strict=True), strict=False
            ):
                _push(stacks, present, new)
            for env, mask in enumerate(raw.mask[:, column].tolist()):
                if mask is not None:
                    agent.mask[env] = mask
        self.first[envs] = (raw.present & ~self._seen)[envs]
        self._seen |= raw.present
        if self._neighbourhood:
            self._neighbourhood.fill()

    def inputs(self, team: str) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
        """Copies of a team's `obs`, `mask` and `first`, with a row for each column."""
        obs = tuple(map(_folded, self._stacks[team]))
        return obs, _folded(self._masks[team]), _folded(self.first[:, self.columns[team]])

    def decode(
        self, acting: np.ndarray, actions: ByTeam, probabilities: ByTeam | None = None
    ) -> dict[int, dict[str, Any]]:
        """The flat actions of the agents that are acting, as members of their action spaces.

        `probabilities` are those of the discrete choices, which neighbours see as fingerprints.
        """
        decoded: dict[int, dict[str, Any]] = {}
        for (name, team, rows, codec, *_), flags in zip(self._agents, acting.T, strict=True):
            envs = flags.nonzero()[0].tolist()
            for env, action in zip(envs, codec.decode_all(actions[team][rows][flags]), strict=True):
                decoded.setdefault(env, {})[name] = action
                if self._neighbourhood and probabilities:
                    self._neighbourhood.remember(env, name, probabilities[team][rows][env])
        return dict(sorted(decoded.items())) if len(self._agents) > 1 else decoded


class _Agent(NamedTuple):
    name: str
    team: str
    rows: slice  # its own, among those of the team's actions
    codec: ActionCodec
    stacks: list[np.ndarray]  # views of the team's, `[count, ...]`
    mask: np.ndarray


@functools.cache
def _blank_step(*shape: int) -> RawStep:
    no, nothing = np.zeros(shape, bool), np.full(shape, None)
    seen = no, np.full(shape, ABSENT), nothing, nothing, nothing
    return RawStep(*seen, np.zeros(shape), np.full(shape, np.nan), no, no)


def _push(stacks: np.ndarray, envs: np.ndarray, new: Sequence[np.ndarray]) -> None:
    """Drop the oldest frame of these environments' stacks and add the newest, in place."""
    channels = new[0].shape[-1]
    if stacks.shape[-1] == channels:
        stacks[envs] = new
        return
    for env, frame in zip(envs.tolist(), new, strict=True):
        # One move of the whole memory is far faster than one along each pixel's few channels.
        flat = stacks[env].reshape(-1)
        flat[:-channels] = flat[channels:]
        stacks[env, ..., -channels:] = frame


def _folded(array: np.ndarray) -> np.ndarray:
    return array.copy().reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _checked_mask(codec: ActionCodec, mask: Any, observation: Any, final: bool) -> Any:
    if mask is None:
        mask = observation.get(MASK_KEY)
    try:
        return None if mask is None else codec.mask(mask)
    except EnvFault:
        if final:  # a final position may have no legal move
            return None
        raise


def checked_flag(value: Any, name: str) -> bool:
    if value is True or value is False:
        return value
    flag = one_value(value)
    if flag not in (0, 1):
        raise EnvFault(f"`{name}` should be True or False, but is {value!r:.60}")
    return bool(flag)


def checked_reward(value: Any) -> float:
    if type(value) is float and abs(value) <= MAX_REWARD:
        return value
    if not isinstance(plain := one_value(value), Real | Decimal):
        raise EnvFault(f"the reward should be one number, but is {value!r:.60}")
    reward: Any = plain  # not a float yet: a huge integer would overflow
    if reward != reward or not -MAX_REWARD <= reward <= MAX_REWARD:
        raise EnvFault(f"the reward is {reward}. Return a finite number within ±{MAX_REWARD:g}.")
    return float(reward)


def one_value(value: Any) -> Any:
    """The plain value in a scalar, or in an array, tensor or list with one entry."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return one_value(value[0]) if isinstance(value, (list, tuple)) and len(value) == 1 else value
