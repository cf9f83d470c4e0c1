"""Look through an environment's wrappers, and add those that `env.wrappers` names."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from pixelpg.envs.arguments import call_with
from pixelpg.errors import InputError, suggest
from pixelpg.imports import load_reference, names_code

WRAPPER_FORMS = 'Give package.module:name or path/file.py:name, or {id = "...", argument = value}.'
SCALED_SCORES = ", and a score that is counted above it isn't the game's"


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, and then the game."""
    while env is not None:
        yield env
        inner = getattr(env, "__dict__", {})
        wraps = getattr(env, "unwrapped", env) is not env
        env = inner.get("env", inner.get("aec_env", env.unwrapped)) if wraps else None


def find_method(env: Any, name: str) -> Callable[..., Any] | None:
    methods = (getattr(layer, name, None) for layer in layers(env))
    return next(filter(callable, methods), None)


def method_of(env: Any, name: str) -> Callable[..., Any]:
    if (method := find_method(env, name)) is None:
        known = [key for layer in layers(env) for key in dir(layer)]
        hint = "" if name in known else suggest(name, known)
        raise InputError(f"neither the environment nor its wrappers have a method {name!r}.{hint}")
    return method


def time_limit(env: Any) -> int | None:
    """The most steps that the environment says an episode can have."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limits.append(layer._max_episode_steps)
        elif hasattr(layer, "possible_agents"):
            limits.append(getattr(layer, "max_cycles", None))
    if members_have(env, "_max_episode_steps"):
        limits.append(max(env.unwrapped.call("_max_episode_steps")))
    return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def unsaved_statistics(env: Any) -> list[str]:
    """A note for each wrapper that normalises by running statistics."""
    kinds = {
        "obs_rms": ("NormalizeObservation", "inputs"),
        "return_rms": ("NormalizeReward", "values"),
    }
    notes = []
    for attribute, (usual, what) in kinds.items():
        names = [type(x).__name__ for x in layers(env) if attribute in getattr(x, "__dict__", ())]
        for name in names or [usual] * members_have(env, attribute):
            notes.append(
                f"{name} keeps running statistics that the run doesn't save, so evaluation and "
                f"resuming start with fresh ones{SCALED_SCORES * (what == 'values')}. Leave it "
                f"out: pixelpg normalises {what} itself."
            )
    return notes


def members_have(env: Any, name: str) -> bool:
    """Whether this is a vector environment whose members all have the attribute."""
    inner = getattr(env, "unwrapped", None)
    return hasattr(inner, "env_fns") and all(inner.call("has_wrapper_attr", name))  # type: ignore[union-attr]


def wrap(env: Any, entries: Sequence[str | Mapping[str, Any]]) -> Any:
    for entry in entries:
        arguments = {"id": entry} if isinstance(entry, str) else dict(entry)
        name = arguments.pop("id", None)
        if not (isinstance(name, str) and names_code(name)):
            raise InputError(f"env.wrappers: {entry!r} names no wrapper. {WRAPPER_FORMS}")
        env = _wrapped(env, name, arguments)
    return env


def _wrapped(env: Any, name: str, arguments: dict[str, Any]) -> Any:
    wrapper, kind = load_reference(name), _kind(env)
    advice = f"It should take a {kind} environment, with the arguments given, and return one."
    if not callable(wrapper):
        raise InputError(f"env.wrappers: {name} is no class or function. {advice}")
    try:
        wrapped = call_with(functools.partial(wrapper, env), arguments)
    except Exception as error:
        raise InputError(
            f"env.wrappers: {name} raised {type(error).__name__}: {error}. {advice}"
        ) from error
    if _kind(wrapped) != kind:
        raise InputError(f"env.wrappers: {name} returned {wrapped!r:.60}. {advice}")
    # A class that was meant as the game may take any first argument, and would replace it.
    if isinstance(env, gym.Env) and isinstance(wrapper, type) and wrapped.unwrapped is wrapped:
        raise InputError(f"env.wrappers: {name} is an environment, not a wrapper. {advice}")
    return wrapped


def _kind(env: Any) -> str:
    if isinstance(env, VectorEnv):
        return "Gymnasium vector"
    if hasattr(env, "possible_agents") and not hasattr(env, "agent_iter"):
        return "PettingZoo parallel"
    return "Gymnasium" if hasattr(env, "step") and hasattr(env, "action_space") else ""
