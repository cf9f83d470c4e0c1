"""Look through an environment's wrappers, and add those that the settings ask for."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from pixelpg.config.code_refs import CodeRef
from pixelpg.errors import EnvFault, InputError, suggest
from pixelpg.preprocessing.actions import ActionCodec, describe_actions
from pixelpg.preprocessing.frames import renderings
from pixelpg.preprocessing.observations import MASK_KEY, pick
from pixelpg.preprocessing.preprocessor import checked_reward

WRAPPER_FORMS = 'Give package.module:name or path/file.py:name, or {id = "...", argument = value}.'
OLD_GYM = "That is the old Gym API: port it to Gymnasium, or wrap it with shimmy."


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, and then the game."""
    while env is not None:
        yield env
        inner = getattr(env, "__dict__", {})
        wraps = getattr(env, "unwrapped", env) is not env
        env = inner.get("env", inner.get("aec_env", env.unwrapped)) if wraps else None


def takes_turns(env: Any) -> bool:
    return hasattr(env, "agent_iter")


def find_method(env: Any, name: str) -> Callable[..., Any] | None:
    methods = (getattr(layer, name, None) for layer in layers(env))
    return next(filter(callable, methods), None)


def method_of(env: Any, name: str) -> Callable[..., Any]:
    if (method := find_method(env, name)) is None:
        known = [key for layer in layers(env) for key in dir(layer)]
        hint = "" if name in known else suggest(name, known)
        raise InputError(f"neither the environment nor its wrappers have a method {name!r}.{hint}")
    return method


class MaskGuard(gym.Wrapper):
    """Lies beneath the user's wrappers during each call, and stops one that turns a legal move into
    an illegal one. It is taken out between calls, as the environment may be the user's instance."""

    def __init__(self, wrappers: Sequence[Any], read_mask: Callable[[Any, Any], Any]) -> None:
        super().__init__(wrappers[-1].env)
        self._wrappers, self._read_mask = wrappers, read_mask
        self._legal: Any = None

    @contextlib.contextmanager
    def inserted(self, chosen: Any = None) -> Iterator[None]:
        self._chosen, self._wrappers[-1].env = chosen, self
        try:
            yield
        finally:
            self._wrappers[-1].env = self.env

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self._legal = self._read_mask(*result) if isinstance(result, tuple) else None
        return result

    def step(self, action: Any) -> Any:
        if not (
            self._legal is None or self._chosen is None or np.array_equal(action, self._chosen)
        ):
            option = int(action) - self.env.action_space.start  # type: ignore[attr-defined]
            if not np.ravel(self._legal)[option]:
                names = ", ".join(type(x).__name__ for x in self._wrappers if may_change_actions(x))
                raise EnvFault(
                    f"a wrapper ({names}) turned action {self._chosen} into {action}, which the "
                    "game's mask forbids. Give it an action_masks() method for its own actions."
                )
        result = self.env.step(action)
        self._legal = None if np.all(result[2]) else self._read_mask(result[0], result[-1])
        return result


def may_change_actions(wrapper: Any) -> bool:
    ours = type(wrapper).step.__module__.startswith(("gymnasium.", "pixelpg."))
    return isinstance(wrapper, gym.ActionWrapper) or not ours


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


def unsaved_statistics(env: Any) -> tuple[list[str], list[str]]:
    """A sentence on each wrapper that normalises by running statistics: those that would make a
    score wrong, and the others."""
    harmful, harmless = list[str](), list[str]()
    kinds = (
        ("obs_rms", "NormalizeObservation", "inputs"),
        ("return_rms", "NormalizeReward", "values"),
    )
    for attribute, usual, what in kinds:
        names = [
            type(layer).__name__
            for layer in layers(env)
            if attribute in getattr(layer, "__dict__", ())
            and getattr(layer, "update_running_mean", True)
        ]
        if not names and members_have(env, attribute):
            names = [usual]
        # A single environment's score is counted beneath NormalizeReward.
        found = harmful if attribute == "obs_rms" or hasattr(env, "num_envs") else harmless
        found += [
            f"{name} keeps running statistics that the run can't save, so evaluation and resuming "
            f"would start with fresh ones. Leave it out: pixelpg normalises {what} itself."
            for name in names
        ]
    return harmful, harmless


def members_have(env: Any, name: str) -> bool:
    """Whether this is a vector environment whose members all have the attribute."""
    inner = getattr(env, "unwrapped", None)
    return hasattr(inner, "env_fns") and all(inner.call("has_wrapper_attr", name))  # type: ignore[union-attr]


def wrap(env: Any, entries: Sequence[str | Mapping[str, Any]]) -> Any:
    for entry in entries:
        arguments = {"id": entry} if isinstance(entry, str) else dict(entry)
        name = arguments.pop("id", None)
        if not (isinstance(name, CodeRef) and name.is_code):
            raise InputError(f"env.wrappers: {entry!r} names no wrapper. {WRAPPER_FORMS}")
        env = _wrapped(env, name, arguments)
    return env


def _wrapped(env: Any, name: CodeRef, arguments: dict[str, Any]) -> Any:
    wrapper, kind = name.load(), _kind(env)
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
    if hasattr(env, "possible_agents"):
        return "PettingZoo turn-based" if takes_turns(env) else "PettingZoo parallel"
    return "Gymnasium" if hasattr(env, "step") and hasattr(env, "action_space") else ""


def call_with(function: Callable[..., Any], arguments: Mapping[str, Any], model: Any = None) -> Any:
    """A list becomes a tuple where the default in `model`, or the function, is one. If the call
    fails with lists, it is tried once more with tuples."""
    tuples = {name: _tupled(value) for name, value in arguments.items()}
    arguments = dict(arguments)
    with contextlib.suppress(TypeError, ValueError):  # not everything has a signature
        for name, parameter in inspect.signature(model or function).parameters.items():
            if name in arguments and isinstance(parameter.default, tuple):
                arguments[name] = tuples[name]
    try:
        return function(**arguments)
    except (TypeError, AssertionError):
        if any(isinstance(value, list) for value in arguments.values()):
            with contextlib.suppress(Exception):
                return function(**tuples)
        raise


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


class FrameSkip(gym.Wrapper):
    """Repeats each action while it is legal. An Atari screen is the maximum of the last two, since
    its sprites flicker; elsewhere that would erase whatever is dark and moves."""

    def __init__(self, env: gym.Env, skip: int, read_mask: Callable[[Any, Any], Any]) -> None:
        super().__init__(env)
        self._skip, self._read_mask = skip, read_mask
        self._pooled = hasattr(env.unwrapped, "ale") and len(env.observation_space.shape or ()) > 1

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total, before = 0.0, None
        for left in reversed(range(self._skip)):
            observation, reward, terminated, truncated, info = checked_step(self.env, action)
            total += checked_reward(reward)
            if terminated or truncated or self._forbids(self._read_mask(observation, info), action):
                break
            if left == 1 and self._pooled:
                before = np.array(observation)
        if before is not None:
            observation = np.maximum(before, observation)
        return observation, total, terminated, truncated, info

    def _forbids(self, mask: Any, action: Any) -> bool:
        if mask is None:
            return False
        actions = describe_actions(self.action_space)
        leaves = [(pick(action, at), leaf) for at, leaf in actions.leaves().items() if leaf.choices]
        chosen = [int(x) for value, leaf in leaves for x in np.ravel(value) - leaf.low]
        return not ActionCodec(actions).mask(mask)[range(len(chosen)), chosen].all()


class FromPixels(gym.Wrapper):
    """Observes the rendering. A mask that was in the observation moves to the info."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = _rendering_space(env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return _still(self.env.render()), _with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        return (
            _still(self.env.render()),
            reward,
            terminated,
            truncated,
            _with_mask(observation, info),
        )


class VectorFromPixels(gym.vector.VectorWrapper):
    """The same for a vector environment."""

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env)
        self.single_observation_space = space = _rendering_space(env)
        self.observation_space = gym.vector.utils.batch_space(space, env.num_envs)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(**arguments)
        self._frames = self._stills()
        return self._frames, _with_mask(observations, infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = checked_step(self.env, actions)
        if "final_obs" in infos:  # it is past rendering, so the frame before stands in
            infos = {**infos, "final_obs": self._frames}
        self._frames = self._stills()
        return self._frames, rewards, terminated, truncated, _with_mask(observations, infos)

    def _stills(self) -> np.ndarray:
        rendered: Any = self.env.render()
        return np.array([_still(each) for each in rendered])


class TurnsFromPixels:
    """The same for a turn-based game, whose seats all see one rendering."""

    def __init__(self, env: Any) -> None:
        self.env, self._space = env, _rendering_space(env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def observation_space(self, agent: Any) -> gym.Space:
        return gym.spaces.Dict(observation=self._space)

    def observe(self, agent: Any) -> dict[str, Any]:
        return _with_mask(self.env.observe(agent), {"observation": _still(self.env.render())})


def _still(rendered: Any) -> Any:
    return pictures[-1] if (pictures := renderings(rendered)) else None


def _rendering_space(env: Any) -> gym.spaces.Box:
    frame: Any = None
    with contextlib.suppress(NotImplementedError):
        env.reset(seed=0)
        frame = env.render()
    if isinstance(env, gym.vector.VectorEnv) and frame is not None:
        frame = frame[0]
    if isinstance(frame, str) or (frame := _still(frame)) is None:
        raise InputError(
            "env.from_pixels needs an environment whose render() returns a picture. Give it "
            'the render_mode "rgb_array", or leave the setting out.'
        )
    low, high = (0, 255) if frame.dtype.kind != "f" else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, frame.shape, frame.dtype.type)


def _with_mask(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
    if isinstance(observation, dict) and MASK_KEY in observation:
        return {MASK_KEY: observation[MASK_KEY], **info}
    return info


class Borrowed(gym.Wrapper):
    """The caller's own instance, which is theirs to close."""

    def close(self) -> None:
        pass


class BorrowedVector(gym.vector.VectorWrapper):
    def close(self, **arguments: Any) -> None:
        pass


def checked_step(env: Any, action: Any) -> tuple[Any, ...]:
    """Step, and check that five values came back."""
    try:
        result = env.step(action)
    except ValueError as error:
        # A wrapper that unpacks the old API's four values fails before we can count them.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name != "step" or not isinstance(
            frame.f_locals.get("self"), gym.Wrapper
        ):
            raise
        raise ValueError(f"{error}. If the game's `step` returns four values: {OLD_GYM}") from error
    if not (isinstance(result, (tuple, list)) and len(result) == 5):
        raise EnvFault(
            "`step` should return five values: observation, reward, terminated, truncated and "
            f"info. {OLD_GYM}"
        )
    return tuple(result)
