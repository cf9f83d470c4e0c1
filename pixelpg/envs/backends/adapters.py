"""One way to step a game and read its own rewards, in any of Gymnasium's and PettingZoo's forms."""

import contextlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from pixelpg.envs.wrappers import (
    OLD_GYM,
    MaskGuard,
    checked_step,
    find_method,
    layers,
    may_change_actions,
    takes_turns,
)
from pixelpg.errors import EnvFault
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.preprocessing.preprocessor import ABSENT, checked_flag, checked_reward
from pixelpg.specs import SOLO

Put = Callable[..., None]  # `StepReader.put`, bound to one environment of a `RawStep`
AgentActions = Mapping[str, Any]
_UNSHAPED: Mapping[Any, None] = defaultdict(lambda: None)


class GymAdapter:
    """A Gymnasium environment, as a game with one agent."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._masks = find_method(env, "action_masks")
        self._moves = find_method(env, "legal_moves")
        self._guard: MaskGuard | None = None
        self._method_first = False
        *wrappers, game = layers(env)
        discrete = isinstance(getattr(game, "action_space", None), gym.spaces.Discrete)
        plain = all(isinstance(wrapper, gym.Wrapper) for wrapper in wrappers)
        if discrete and plain and any(map(may_change_actions, wrappers)):
            self._guard = MaskGuard(wrappers, GymAdapter(game).any_mask)
            # A wrapper's own mask is for its own actions, which the game's `info` may not be.
            self._method_first = any(hasattr(wrapper, "action_masks") for wrapper in wrappers)

    def reset(self, seed: int, put: Put) -> None:
        with self._guard.inserted() if self._guard else contextlib.nullcontext():
            observation, info = _checked_reset(self.env, seed)
        put(SOLO, observation, self._mask(info), info)

    def step(self, actions: AgentActions, put: Put) -> None:
        if self._guard is None:  # even an empty context slows a small game
            result = checked_step(self.env, actions[SOLO])
        else:
            with self._guard.inserted(actions[SOLO]):
                result = checked_step(self.env, actions[SOLO])
        observation, reward, terminated, truncated, info = result
        over = terminated is not False and checked_flag(terminated, "terminated")
        mask = None if over else self._mask(info)
        raw_reward = take_raw_rewards(self.env)[SOLO]
        put(SOLO, observation, mask, info, reward, terminated, truncated, raw_reward)

    def any_mask(self, observation: Any, info: Any) -> Any:
        mask = self._mask(info)
        return observation.get(MASK_KEY) if mask is None and isinstance(observation, dict) else mask

    def _mask(self, info: Any) -> Any:
        if isinstance(info, (dict, Mapping)) and MASK_KEY in info and not self._method_first:
            return info[MASK_KEY]
        if self._masks:
            return self._masks()
        return moves_to_mask(self._moves(), self.env.action_space) if self._moves else None


class ParallelAdapter:
    """A PettingZoo parallel environment."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._ids = {str(agent): agent for agent in env.possible_agents}
        self._playing: set[str] = set()

    def reset(self, seed: int, put: Put) -> None:
        observations, infos = map(self._by_name, _checked_reset(self.env, seed))
        self._playing = set()
        for name, observation in self._present(observations).items():
            put(name, observation, _mask_in(infos.get(name)), infos.get(name))

    def step(self, actions: AgentActions, put: Put) -> None:
        result = checked_step(self.env, {self._ids[name]: act for name, act in actions.items()})
        observations, rewards, terminated, truncated, infos = map(self._by_name, result)
        observations, raw_reward = self._present(observations), take_raw_rewards(self.env)
        for name in self._ids:
            # It may leave without a flag, or without the last observation that a time limit needs.
            left = name in actions and name not in self._playing
            if left and not (truncated.get(name) and name in observations):
                terminated[name] = True
            seen = observations.get(name, ABSENT), _mask_in(infos.get(name)), infos.get(name)
            flags = terminated.get(name, False), truncated.get(name, False)
            put(name, *seen, rewards.get(name, 0.0), *flags, raw_reward[name])

    def _present(self, observations: dict[str, Any]) -> dict[str, Any]:
        """Those of the agents that are playing, or have just left."""
        before, self._playing = self._playing, set(map(str, self.env.agents))
        if missing := self._playing - observations.keys():
            raise EnvFault(f"there is no observation for {sorted(missing)}, still in `agents`")
        return {name: seen for name, seen in observations.items() if name in before | self._playing}

    def _by_name(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise EnvFault(f"a parallel environment returns dicts by agent, not {values!r:.60}")
        return {str(agent): value for agent, value in values.items() if str(agent) in self._ids}


class TurnAdapter:
    """A PettingZoo turn-based (AEC) environment. Only the seat that is to move gets an observation,
    but any seat may get a reward, or its ending."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int, put: Put) -> None:
        self.env.reset(seed=seed)
        self._paid = False
        take_raw_rewards(self.env)
        info = self.env.infos.get(seat := self.env.agent_selection)
        put(str(seat), self.env.observe(seat), _mask_in(info), info)

    def step(self, actions: AgentActions, put: Put) -> None:
        env, (action,) = self.env, actions.values()
        seats = list(env.agents)
        env.step(action)
        # Each attribute is read once, as that takes long through PettingZoo's wrappers.
        rewards, raw_rewards, infos = dict(env.rewards), take_raw_rewards(env), dict(env.infos)
        truncated, ended = env.truncations, any(env.terminations.values())
        cut = all(map(truncated.get, seats)) and not ended
        self._paid = self._paid or any(rewards.values())
        if ended and not self._paid and any(getattr(env, "_cumulative_rewards", {}).values()):
            raise EnvFault(
                "`last()` shows a reward that `rewards` never held. In `step`, put each seat's in "
                "`self.rewards`, and leave it there until the next step."
            )
        playing, mover = ([], None) if cut else self._pass_finished_seats()
        for seat in dict.fromkeys([*seats, *playing]):
            seen = env.observe(seat) if cut or seat == mover else ABSENT
            info, flags = infos.get(seat), (not cut and seat not in playing, cut)
            outcome = rewards.get(seat, 0.0), *flags, raw_rewards[str(seat)]
            put(str(seat), seen, _mask_in(info), info, *outcome)

    def _pass_finished_seats(self) -> tuple[list[Any], Any]:
        """Each must take one more turn, with no action. Returns the seats that play on, and the one
        that is to move."""
        env = self.env
        seats = env.agents
        for _ in range(len(seats) + 1):
            terminated, truncated, mover = env.terminations, env.truncations, env.agent_selection
            playing = [seat for seat in seats if not (terminated[seat] or truncated[seat])]
            if not playing or mover in playing:
                return playing, mover if playing else None
            env.step(None)
            seats = env.agents
        raise EnvFault(
            f"the turn stays with {mover!r}, which has finished. In `step`, call "
            "`self._was_dead_step(action)` for such an agent."
        )


def adapt(env: Any) -> GymAdapter | ParallelAdapter | TurnAdapter:
    if takes_turns(env):
        return TurnAdapter(env)
    return ParallelAdapter(env) if hasattr(env, "possible_agents") else GymAdapter(env)


def moves_to_mask(moves: Any, space: gym.Space) -> Any:
    """`legal_moves()` may give a flag for each action or list the legal actions."""
    if not (isinstance(space, gym.spaces.Discrete) and isinstance(moves, Iterable)):
        return moves
    array = np.asarray(moves if isinstance(moves, np.ndarray) else list(moves))
    options = np.arange(space.n) + space.start
    listed = array.dtype.kind in "iu" and len(set(array.flat)) == array.size
    # With two actions, [0, 1] could be either. Flags come as bytes, and a list comes in order.
    flags = array.size == space.n <= 2 and array.itemsize == 1
    if space.n == 2 and not flags and array.tolist() in ([1, 0], [1, 1]):
        raise EnvFault(
            f"`legal_moves()` gave {array.tolist()}. With two actions, [0, 1] could then be flags "
            "or a list. Return True and False for flags, or the legal actions in order."
        )
    if array.size == 0 or (listed and not flags and np.isin(array, options).all()):
        return np.isin(options, array)
    return array


def _mask_in(info: Any) -> Any:
    return (info or {}).get(MASK_KEY)


def _checked_reset(env: Any, seed: int) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except TypeError:
        parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
        if any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise
        raise EnvFault(f"`reset` takes no seed. {OLD_GYM}") from None
    if not (isinstance(result, tuple) and len(result) == 2):
        raise EnvFault(f"`reset` should return (observation, info). {OLD_GYM}")
    take_raw_rewards(env)  # what a reset earns is no part of the score
    return result


class RawRewards:
    """Stands in for the `step` of one layer, and adds up its rewards by agent or by member.

    It is no wrapper, because one would hide the game's attributes from the wrapper above it.
    """

    def __init__(self, env: Any) -> None:
        self._env, self._step = env, env.step
        self._totals: dict[Any, float] = {}

    def __call__(self, action: Any) -> Any:
        totals = dict(self._totals)  # a game's step may call itself
        result = self._step(action)
        with contextlib.suppress(TypeError, LookupError):  # `checked_step` names a wrong result
            for key, reward in self._by_key(
                self._env.rewards if takes_turns(self._env) else result[1]
            ):
                totals[key] = totals.get(key, 0.0) + checked_reward(reward)
        self._totals = totals
        return result

    def take(self) -> dict[Any, float]:
        """The rewards since the last call."""
        totals, self._totals = self._totals, {}
        return defaultdict(float, totals)

    def _by_key(self, rewards: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(rewards, Mapping):
            return ((str(agent), reward) for agent, reward in rewards.items())
        return enumerate(rewards) if isinstance(self._env, VectorEnv) else [(SOLO, rewards)]


def count_raw_rewards(env: Any, to_be_wrapped: bool) -> RawRewards | None:
    """Count at the innermost RecordEpisodeStatistics or Monitor, or beneath NormalizeReward, or
    else beneath `env.wrappers`."""
    recorders = []
    for wrapper, inner in itertools.pairwise(layers(env)):
        if "episode_returns" in getattr(wrapper, "__dict__", ()):
            recorders.append(wrapper)
        elif "return_rms" in getattr(wrapper, "__dict__", ()):
            recorders.append(inner)
    if not (recorders or to_be_wrapped):
        return None
    layer = recorders[-1] if recorders else env
    if not isinstance(layer.step, RawRewards):
        layer.step = RawRewards(layer)
    return layer.step


def take_raw_rewards(env: Any) -> Mapping[Any, float | None]:
    """The game's own rewards since the last call. Each is None if no wrapper may shape them."""
    counter = getattr(env, "__dict__", {}).get("pixelpg_raw_rewards")
    return counter.take() if counter else _UNSHAPED
