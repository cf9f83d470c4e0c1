"""Make environments from an id, an import path, a function or an instance."""

import contextlib
import functools
import importlib.util
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.vector import VectorEnv

from pixelpg.config.settings import EnvSettings
from pixelpg.envs import wrappers
from pixelpg.envs.adapters import OLD_GYM, close_quietly
from pixelpg.envs.arguments import call_with
from pixelpg.envs.emulator import NoopStart, WholeGames, ale_of
from pixelpg.envs.layers import wrap
from pixelpg.envs.scoring import keep_score
from pixelpg.errors import EnvFault, InputError, PixelpgError, RunError, require, suggest
from pixelpg.games.traffic import TRAFFIC, TrafficEnv
from pixelpg.given import OBJECTS, Given, wrapper_names
from pixelpg.guests import Guest
from pixelpg.imports import import_reference, names_code

EnvLike = Any  # an id or import path, a function that makes an environment, or an environment
NO_TURNS = (
    "Turn-based play isn't supported: all agents must act at once. To train one player, put its "
    "opponent inside a Gymnasium environment."
)
LEAST_SECONDS_TO_MAKE = 15.0  # whatever `env.timeout` is, since the first imports libraries


def name_of(env: EnvLike) -> str:
    """The `env.id` under which a run remembers its environment."""
    if isinstance(env, str | os.PathLike):
        return os.fspath(env)
    if inspect.isclass(env) or inspect.isfunction(env):
        return f"{env.__module__}:{env.__qualname__}"
    # Its class alone would rebuild an instance, or a partial, without its arguments and wrappers.
    return f"<instance>:{type(getattr(env, 'unwrapped', env)).__name__}"


class EnvFactory:
    """Makes one environment after another. `given` stands in for the id if it is no string."""

    def __init__(
        self, settings: EnvSettings, given: EnvLike = None, substitute: bool = False
    ) -> None:
        self.settings = settings
        self.substitute = substitute  # for the game that a run was trained on
        self.given = None if isinstance(given, str | os.PathLike) else given
        self.single = self.given is not None and not callable(self.given)
        names = wrapper_names(settings.wrappers)  # held, so that they follow it to other processes
        self._wrappers = Given({name: OBJECTS[name] for name in names if name in OBJECTS})

    @property
    def atari(self) -> dict[str, Any] | None:
        """The emulator's arguments, if this is an Atari id."""
        name = self.settings.id.removeprefix("ale_py:")
        if self.given is not None or names_code(name):
            return None
        spec = _gym_spec(name)
        if spec is None or not str(spec.entry_point).startswith("ale_py."):
            return None
        return spec.kwargs | self.settings.kwargs

    @property
    def guest(self) -> Guest:
        return Guest(self.settings.id.rpartition(":")[0] or self.settings.id, self.settings.timeout)

    def make(self, film: bool = False) -> Any:
        """A new environment. With `film` it renders, if it can."""
        settings = self.settings
        patient = Guest(self.guest.name, max(settings.timeout, LEAST_SECONDS_TO_MAKE))
        with self._explaining(), patient.running():
            env = self._make_plain(film or settings.from_pixels, film and not settings.from_pixels)
            if not self.single and _may_be_blind(env):
                close_quietly(env, self.guest)
                env = self._make_plain(render=True, every_frame=False)
            if self._opens_a_window(env):
                env.unwrapped.render_mode = "rgb_array"
        try:
            with self._explaining(), patient.running():
                return self._dressed(env)
        except BaseException:
            close_quietly(env, self.guest)
            raise

    def _opens_a_window(self, env: Any) -> bool:
        """By default and unasked, as stable-retro does."""
        if self.single or "render_mode" in self.settings.kwargs or not isinstance(env, gym.Env):
            return False
        game = env.unwrapped
        return game.render_mode == "human" and "rgb_array" in game.metadata.get("render_modes", ())

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        name = self.settings.id
        try:
            yield
        except EnvFault as fault:
            raise RunError(f"making {name}: {fault}") from None
        except PixelpgError:
            raise
        except (Exception, SystemExit) as error:
            # Any other TypeError is a bug in the environment, whose traceback should show.
            misfit = self.settings.kwargs or "argument" in str(error)
            if isinstance(error, (ImportError, gym.error.Error, *[TypeError] * bool(misfit))):
                raise InputError(
                    f"can't make {name}: {error}\nCheck env.kwargs, and install what it needs."
                ) from error
            raise RunError(f"making {name} raised {type(error).__name__}: {error}") from error

    def _dressed(self, env: Any) -> Any:
        """The user's wrappers lie next to the game, and those that settings turn on lie outside."""
        settings = self.settings
        _check_kind(env, settings)
        tally = keep_score(env, to_be_wrapped=bool(settings.wrappers))
        env = wrap(env, settings.wrappers)
        if isinstance(env, gym.Env):
            if ale_of(env):
                env = NoopStart(WholeGames(env) if env.has_wrapper_attr("was_real_done") else env)
            if settings.frame_skip > 1:
                env = wrappers.FrameSkip(env, settings.frame_skip)
            env = wrappers.FromPixels(env) if settings.from_pixels else env
        elif isinstance(env, VectorEnv) and settings.from_pixels and settings.frame_skip == 1:
            env = wrappers.VectorFromPixels(env)
        elif settings.from_pixels or settings.frame_skip > 1:
            setting = "env.frame_skip" if settings.frame_skip > 1 else "env.from_pixels"
            raise InputError(
                f"{setting} doesn't work on this kind of environment. Leave it out, and wrap "
                f"{settings.id} yourself."
            )
        if tally:
            env.pixelpg_tally = tally
        return env

    def make_single(self, film: bool = False) -> Any:
        if isinstance(env := self.make(film), VectorEnv):
            close_quietly(env, self.guest)
            raise InputError(
                "this needs one environment, not a vector of them. Name one with "
                "--env path/file.py:name, or in Python with env=..."
            )
        return env

    def _make_plain(self, render: bool, every_frame: bool) -> Any:
        if self.single:
            return _borrow(self.given, self.settings)
        name, kwargs = self.settings.id, dict(self.settings.kwargs)
        maker = self.given or (TrafficEnv if name == TRAFFIC else None)
        if maker is None and names_code(name):
            module, name = import_reference(name)
            maker = getattr(module, name, None)
            if maker is None and not _gym_spec(name) and not _zoo_spec(name):
                known = [*dir(module), *gym.registry]
                raise InputError(
                    f"{self.settings.id}: the module neither defines nor registers {name!r}."
                    + suggest(name, known)
                )
            maker = getattr(maker, "parallel_env", maker)  # PettingZoo's games are modules
        if maker is not None:
            if inspect.ismodule(maker) and hasattr(maker, "raw_env"):
                raise InputError(f"{self.settings.id} is a turn-based game. {NO_TURNS}")
            if not callable(maker):
                raise InputError(f"{self.settings.id} should be a class or a function.")
            return _call(maker, kwargs, _render_mode(maker, every_frame) if render else None)
        if spec := _gym_spec(name):
            if self.atari:
                _silence_emulator()
                # An action is repeated in one place, and never because of the id.
                if self.settings.frame_skip > 1 or "frameskip" not in kwargs:
                    kwargs["frameskip"] = 1
            entry = spec.entry_point
            creator = (
                gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
            )
            if render and (mode := _render_mode(creator, every_frame)):
                kwargs["render_mode"] = mode
            return call_with(
                functools.partial(gym.make, spec, disable_env_checker=True), kwargs, creator
            )
        if spec := _zoo_spec(name):
            import pettingzoo

            kwargs |= {"render_mode": "rgb_array"} if render else {}
            return call_with(functools.partial(pettingzoo.make, "parallel", spec), kwargs)
        raise InputError(
            f"unknown environment {name!r}.{suggest(name, [*gym.registry, TRAFFIC])} Give a "
            "Gymnasium or PettingZoo id, package.module:name or path/file.py:name."
        )


def pack(value: Any, name: str) -> bytes:
    """For a child process, with the registration of `name`, which a script may have made."""
    specs = {k: spec for k, spec in gym.registry.items() if name in (k, k.rpartition("-v")[0])}
    try:
        return cloudpickle.dumps((value, specs))
    except Exception as error:
        raise InputError(
            f"the environment can't be sent to another process: {error}. Give its import path "
            "instead."
        ) from None


def unpack(packed: bytes) -> Any:
    try:
        value, specs = cloudpickle.loads(packed)
        for spec in specs.values():  # imported later, it would warn as it registers the id again
            if isinstance(spec.entry_point, str):
                importlib.import_module(spec.entry_point.partition(":")[0])
    except Exception as error:
        raise InputError(
            f"the environment can't be rebuilt in another process: {error!r}. Give its import "
            "path instead."
        ) from None
    gym.registry.update(specs)
    return value


def _may_be_blind(env: Any) -> bool:
    """With no render mode, PettingZoo's cooperative Pong observes a screen that it never draws."""
    if not hasattr(env, "possible_agents") or getattr(env, "render_mode", "") is not None:
        return False
    return any(len(env.observation_space(agent).shape or ()) > 1 for agent in env.possible_agents)


def _call(maker: Callable[..., Any], kwargs: dict[str, Any], render_mode: str | None) -> Any:
    if render_mode is None:
        return call_with(maker, kwargs)
    try:
        return call_with(maker, kwargs | {"render_mode": render_mode})
    except TypeError as error:  # its **kwargs went to something that doesn't render
        if "render_mode" not in str(error):
            raise
        return call_with(maker, kwargs)


def _render_mode(maker: Any, every_frame: bool) -> str | None:
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(maker).parameters.values()
        if not any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            return None
    metadata = getattr(maker, "metadata", None)
    modes = metadata.get("render_modes") if isinstance(metadata, dict) else None
    if every_frame and modes and "rgb_array_list" in modes:
        return "rgb_array_list"
    return "rgb_array" if not modes or "rgb_array" in modes else None


def _gym_spec(name: str) -> gym.envs.registration.EnvSpec | None:
    if name not in gym.registry:
        import ale_py  # noqa: F401 (registers the Atari ids)
    versions = (spec for key, spec in gym.registry.items() if key.rpartition("-v")[0] == name)
    return gym.registry.get(name) or max(versions, key=lambda s: s.version or 0, default=None)


def _zoo_spec(name: str) -> Any:
    if name.startswith(("atari/", "butterfly/", "classic/", "sisl/")):
        require("pettingzoo", "teams")
    if importlib.util.find_spec("pettingzoo") is None:
        return None
    import pettingzoo

    registry = getattr(pettingzoo, "parallel_registry", {})
    spellings = name, "-v".join(name.rsplit("_v", 1))
    spec = registry.get(spellings[0]) or registry.get(spellings[1])
    if spec is None and any(key in getattr(pettingzoo, "aec_registry", ()) for key in spellings):
        raise InputError(f"{name} is a turn-based game. {NO_TURNS}")
    return spec


def _silence_emulator() -> None:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def _borrow(env: Any, settings: EnvSettings) -> Any:
    if isinstance(env, VectorEnv):
        return wrappers.BorrowedVector(env)
    if isinstance(env, gym.Env):
        return wrappers.Borrowed(env)
    if hasattr(env, "agent_iter") or hasattr(env, "env_method"):
        _check_kind(env, settings)
    raise InputError(
        f"can't use {env!r:.60}. Give an id, or a function that makes the environment."
    )


def _check_kind(env: Any, settings: EnvSettings) -> None:
    if isinstance(env, gym.Env):
        return
    if hasattr(env, "agent_iter"):
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            raise InputError(f"{settings.id} is PettingZoo's turn-based form. Give parallel_env.")
        raise InputError(f"{settings.id} is a turn-based game. {NO_TURNS}")
    if hasattr(env, "env_method") and hasattr(env, "step_wait"):
        raise InputError(
            f"{settings.id} is a Stable-Baselines3 VecEnv. Give a function that makes one "
            "environment: pixelpg makes env.count copies, and stacks and normalises them itself."
        )
    if not (isinstance(env, VectorEnv) or hasattr(env, "possible_agents")):
        if not all(hasattr(env, key) for key in ("step", "observation_space", "action_space")):
            raise InputError(
                f"{settings.id} gave {env!r:.60}. It should give a Gymnasium environment or a "
                "PettingZoo parallel environment."
            )
        if not isinstance(env.action_space, gym.Space):
            raise InputError(f"{settings.id} doesn't use Gymnasium's spaces. {OLD_GYM}")
