"""Gymnasium and PettingZoo environments behind one small interface, keyed by agent."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pixelpg.envs.faults import Fault
from pixelpg.envs.observations import MASK_KEY
from pixelpg.errors import log
from pixelpg.specs import SOLO

OLD_GYM = "That is the old Gym API: port it to Gymnasium, or wrap it with shimmy."


class Outcome(NamedTuple):
    """What an environment returned, by agent. After a reset the last three are empty."""

    observations: Mapping[str, Any]
    masks: Mapping[str, Any]
    infos: Mapping[str, Any]
    rewards: Mapping[str, Any] = {}
    terminated: Mapping[str, Any] = {}
    truncated: Mapping[str, Any] = {}


class SoloGame:
    """A Gymnasium environment, as a game with one agent."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self.spaces = {SOLO: (env.observation_space, env.action_space)}
        self._masks = _find_method(env, "action_masks")
        self._moves = _find_method(env, "legal_moves")

    def reset(self, seed: int) -> Outcome:
        observation, info = _reset(self.env, seed)
        return Outcome({SOLO: observation}, {SOLO: self._mask(info)}, {SOLO: info})

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        observation, reward, terminated, truncated, info = _step(self.env, actions[SOLO])
        mask = None if np.any(terminated) else self._mask(info)
        values = observation, mask, info, reward, terminated, truncated
        return Outcome(*({SOLO: value} for value in values))

    def _mask(self, info: Any) -> Any:
        if isinstance(info, Mapping) and MASK_KEY in info:
            return info[MASK_KEY]
        if self._masks:
            return self._masks()
        return moves_to_mask(self._moves(), self.env.action_space) if self._moves else None


class TeamGame:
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
        result = _step(self.env, {self._ids[name]: action for name, action in actions.items()})
        observations, rewards, terminated, truncated, infos = map(self._by_name, result)
        outcome = self._outcome(observations, infos)
        for name in actions.keys() - self._playing:
            # It left without a flag, or without the last observation that a time limit needs.
            if not truncated.get(name) or name not in observations:
                terminated[name] = True
        return outcome._replace(rewards=rewards, terminated=terminated, truncated=truncated)

    def _outcome(self, observations: dict[str, Any], infos: dict[str, Any]) -> Outcome:
        before, self._playing = self._playing, set(map(str, self.env.agents))
        if missing := self._playing - observations.keys():
            raise Fault(f"there is no observation for {sorted(missing)}, still in `agents`")
        present = {
            name: observations[name] for name in observations if name in before | self._playing
        }
        masks = {name: (infos.get(name) or {}).get(MASK_KEY) for name in present}
        return Outcome(present, masks, infos)

    def _by_name(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise Fault(f"a parallel environment returns dicts by agent, not {values!r:.60}")
        return {str(agent): value for agent, value in values.items() if str(agent) in self._ids}


Game = SoloGame | TeamGame


def as_game(env: Any) -> Game:
    return TeamGame(env) if hasattr(env, "possible_agents") else SoloGame(env)


def close_quietly(env: Any) -> None:
    """A failure to close must not hide the error, or the result, that came before it."""
    try:
        getattr(env, "close", lambda: None)()
    except Exception as error:
        log.warning(f"the environment's close() raised {error!r}")


def moves_to_mask(moves: Any, space: gym.Space) -> Any:
    """`legal_moves()` may give a flag for each action or list the legal actions."""
    if not isinstance(space, gym.spaces.Discrete):
        return moves
    array = np.asarray(moves if isinstance(moves, np.ndarray) else list(moves))
    options = np.arange(space.n) + space.start
    listed = array.dtype.kind in "iu" and len(set(array.flat)) == array.size
    # For two actions, [0, 1] could be either; arrays are read as flags and lists as actions.
    flags = isinstance(moves, np.ndarray) and array.size == space.n <= 2
    if array.size == 0 or (listed and not flags and np.isin(array, options).all()):
        return np.isin(options, array)
    return array


def _find_method(env: Any, name: str) -> Callable[[], Any] | None:
    while env is not None:
        if callable(method := getattr(env, name, None)):
            return method
        env = env.env if isinstance(env, gym.Wrapper) else None
    return None


def _reset(env: Any, seed: int) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument 'seed'" not in str(error):
            raise
        raise Fault(f"`reset` takes no seed. {OLD_GYM}") from None
    if not (isinstance(result, tuple) and len(result) == 2):
        raise Fault(f"`reset` should return (observation, info). {OLD_GYM}")
    return result


def _step(env: Any, action: Any) -> tuple[Any, ...]:
    return check_step(env.step(action))


def check_step(result: Any) -> tuple[Any, ...]:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise Fault(
            "`step` should return five values: observation, reward, terminated, truncated and "
            f"info. {OLD_GYM}"
        )
    return tuple(result)
