"""What an episode reports: the game's own rewards beneath any shaping, and numbers from `info`."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any

from gymnasium.vector import VectorEnv

from pixelpg.envs.layers import layers
from pixelpg.envs.values import checked_reward, one_value
from pixelpg.errors import EnvFault, log, suggest
from pixelpg.specs import SOLO

SUCCESS_KEY = "is_success"


class Tally:
    """Stands in for the `step` of one layer, and adds up its rewards by agent or by member.

    It is no wrapper, because one would hide the game's attributes from the wrapper above it.
    """

    def __init__(self, env: Any) -> None:
        self._step, self._batch = env.step, isinstance(env, VectorEnv)
        self._earned: dict[Any, float] = {}

    def __call__(self, action: Any) -> Any:
        earned = dict(self._earned)  # a game's step may call itself
        result = self._step(action)
        with contextlib.suppress(TypeError, LookupError):  # the adapter names a wrong result
            for key, reward in self._by_key(result[1]):
                earned[key] = earned.get(key, 0.0) + checked_reward(reward)
        self._earned = earned
        return result

    def take(self) -> dict[Any, float]:
        """The rewards since the last call."""
        earned, self._earned = self._earned, {}
        return earned

    def _by_key(self, rewards: Any) -> Iterable[tuple[Any, Any]]:
        if isinstance(rewards, Mapping):
            return ((str(agent), reward) for agent, reward in rewards.items())
        return enumerate(rewards) if self._batch else [(SOLO, rewards)]


def keep_score(env: Any, to_be_wrapped: bool) -> Tally | None:
    """Count at the innermost RecordEpisodeStatistics or Monitor, or else beneath `env.wrappers`."""
    recorders = [layer for layer in layers(env) if "episode_returns" in _attributes(layer)]
    recorders = [layer for layer in recorders if getattr(layer, "unwrapped", layer) is not layer]
    if not (recorders or to_be_wrapped):
        return None
    layer = recorders[-1] if recorders else env
    if not isinstance(layer.step, Tally):
        layer.step = Tally(layer)
    return layer.step


def take_earned(env: Any) -> dict[Any, float] | None:
    """The game's own rewards since the last call, if wrappers may have changed them."""
    tally = _attributes(env).get("pixelpg_tally")
    return tally.take() if tally else None


def episode_numbers(infos: Iterable[Any], keys: Sequence[str], warn: bool) -> dict[str, float]:
    """The named numbers in the agents' last infos, averaged over the agents that have them."""
    infos = [info for info in infos if isinstance(info, Mapping)]
    numbers = {}
    for key in dict.fromkeys([*keys, SUCCESS_KEY]):
        values = [info_number(info, key, strict=key in keys) for info in infos]
        if found := [value for value in values if value is not None]:
            numbers[key] = fmean(found)
        elif warn and key in keys:
            held = sorted({str(name) for info in infos for name in info})
            log.warning(
                f"env.info names {key!r}, but an episode's last info has no such number."
                f"{suggest(key, set(held) - {key})} Its keys are {held}. Episodes without it are "
                "left out of the mean."
            )
    return numbers


def info_number(info: Mapping[str, Any], key: str, strict: bool = True) -> float | None:
    value = one_value(info.get(key))
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else None
    if strict and value is not None:
        raise EnvFault(
            f"info[{key!r}] should be one number, as env.info names it, but is {info[key]!r:.60}"
        )
    return None


def _attributes(env: Any) -> dict[str, Any]:
    """Its own, whatever a wrapper would pass on."""
    return getattr(env, "__dict__", {})
