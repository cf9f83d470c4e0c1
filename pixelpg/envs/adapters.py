"""Gymnasium and PettingZoo environments behind one small interface, keyed by agent."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pixelpg.envs.layers import find_method
from pixelpg.envs.scoring import take_earned
from pixelpg.envs.values import checked_flag
from pixelpg.envs.values import checked_reward as checked_reward
from pixelpg.errors import EnvFault, log
from pixelpg.guests import Guest
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import SOLO

OLD_GYM = "That is the old Gym API: port it to Gymnasium, or wrap it with shimmy."


class Outcome(NamedTuple):
    """What an environment returned, by agent. After a reset there are no rewards or flags."""

    observations: Mapping[str, Any]
    masks: Mapping[str, Any]
    infos: Mapping[str, Any]
    rewards: Mapping[str, Any] = {}
    terminated: Mapping[str, Any] = {}
    truncated: Mapping[str, Any] = {}
    earned: Mapping[str, float] | None = None  # the game's own rewards, if wrappers may shape them


class GymAdapter:
    """A Gymnasium environment, as a game with one agent."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self.spaces = {SOLO: (env.observation_space, env.action_space)}
        self._masks = find_method(env, "action_masks")
        self._moves = find_method(env, "legal_moves")

    def reset(self, seed: int) -> Outcome:
        observation, info = _reset(self.env, seed)
        return Outcome({SOLO: observation}, {SOLO: self._mask(info)}, {SOLO: info})

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        observation, reward, terminated, truncated, info = checked_step(self.env, actions[SOLO])
        mask = None if checked_flag(terminated, "terminated") else self._mask(info)
        values = observation, mask, info, reward, terminated, truncated
        return Outcome._make([*({SOLO: value} for value in values), take_earned(self.env)])

    def _mask(self, info: Any) -> Any:
        if isinstance(info, Mapping) and MASK_KEY in info:
            return info[MASK_KEY]
        if self._masks:
            return self._masks()
        return moves_to_mask(self._moves(), self.env.action_space) if self._moves else None


class ParallelAdapter:
    """A PettingZoo parallel environment."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._ids = {str(agent): agent for agent in env.possible_agents}
        self.spaces = {
            name: (env.observation_space(agent), env.action_space(agent))
            for name, agent in self._ids.items()
        }
        self._playing: set[str] = set()

    def reset(self, seed: int) -> Outcome:
        observations, infos = map(self._by_name, _reset(self.env, seed))
        self._playing = set()
        return self._outcome(observations, infos)

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        result = checked_step(self.env, {self._ids[name]: act for name, act in actions.items()})
        observations, rewards, terminated, truncated, infos = map(self._by_name, result)
        outcome = self._outcome(observations, infos)
        for name in actions.keys() - self._playing:
            # It left without a flag, or without the last observation that a time limit needs.
            if not truncated.get(name) or name not in observations:
                terminated[name] = True
        return Outcome(*outcome[:3], rewards, terminated, truncated, take_earned(self.env))

    def _outcome(self, observations: dict[str, Any], infos: dict[str, Any]) -> Outcome:
        before, self._playing = self._playing, set(map(str, self.env.agents))
        if missing := self._playing - observations.keys():
            raise EnvFault(f"there is no observation for {sorted(missing)}, still in `agents`")
        present = {
            name: observations[name] for name in observations if name in before | self._playing
        }
        masks = {name: (infos.get(name) or {}).get(MASK_KEY) for name in present}
        return Outcome(present, masks, infos)

    def _by_name(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise EnvFault(f"a parallel environment returns dicts by agent, not {values!r:.60}")
        return {str(agent): value for agent, value in values.items() if str(agent) in self._ids}


Game = GymAdapter | ParallelAdapter


def adapt(env: Any) -> Game:
    return ParallelAdapter(env) if hasattr(env, "possible_agents") else GymAdapter(env)


def close_quietly(env: Any, guest: Guest | None = None) -> None:
    """A failure to close must not hide the error, or the result, that came before it."""
    try:
        with (guest or Guest()).running():
            getattr(env, "close", lambda: None)()
    except EnvFault as fault:
        log.warning(f"the environment's close() failed: {fault}")
    except (Exception, SystemExit) as error:
        log.warning(f"the environment's close() raised {error!r}")


def mask_of(outcome: Outcome, agent: str) -> Any:
    mask, observation = outcome.masks.get(agent), outcome.observations.get(agent)
    return observation.get(MASK_KEY) if mask is None and isinstance(observation, Mapping) else mask


def moves_to_mask(moves: Any, space: gym.Space) -> Any:
    """`legal_moves()` may give a flag for each action or list the legal actions."""
    if not (isinstance(space, gym.spaces.Discrete) and isinstance(moves, Iterable)):
        return moves
    array = np.asarray(moves if isinstance(moves, np.ndarray) else list(moves))
    options = np.arange(space.n) + space.start
    listed = array.dtype.kind in "iu" and len(set(array.flat)) == array.size
    # With two actions, [0, 1] could be either. Flags come as bytes, and a list comes in order.
    flags = array.size == space.n <= 2 and (array.itemsize == 1 or array.tolist() == [1, 0])
    if array.size == 0 or (listed and not flags and np.isin(array, options).all()):
        return np.isin(options, array)
    return array


def _reset(env: Any, seed: int) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument 'seed'" not in str(error):
            raise
        raise EnvFault(f"`reset` takes no seed. {OLD_GYM}") from None
    if not (isinstance(result, tuple) and len(result) == 2):
        raise EnvFault(f"`reset` should return (observation, info). {OLD_GYM}")
    take_earned(env)  # what a reset earns is no part of the score
    return result


def checked_step(env: Any, action: Any) -> tuple[Any, ...]:
    """Step, and check that five values came back."""
    try:
        result = env.step(action)
    except ValueError as error:
        if "(expected 5, got 4)" not in str(error):  # a wrapper met the four values first
            raise
        result = None
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise EnvFault(
            "`step` should return five values: observation, reward, terminated, truncated and "
            f"info. {OLD_GYM}"
        )
    return tuple(result)
