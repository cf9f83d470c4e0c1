"""Make environments from an id, an import path, a function, an instance, a script or a page."""

import contextlib
import functools
import importlib.util
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from pixelpg.backend.guard import EnvGuard
from pixelpg.config.code_refs import CodeRef
from pixelpg.config.settings import EnvSettings
from pixelpg.envs import wrappers
from pixelpg.envs.backends.adapters import GymAdapter, count_raw_rewards
from pixelpg.envs.emulator import NoopStart, WholeGames, ale_of
from pixelpg.envs.wrappers import OLD_GYM
from pixelpg.errors import (
    EnvFault,
    InputError,
    PixelpgError,
    RunError,
    Unresponsive,
    command,
    flag,
    require,
    suggest,
)
from pixelpg.games.traffic import TRAFFIC, TrafficEnv
from pixelpg.games.unchanged.env import UnchangedGame

EnvLike = Any  # an id or import path, a function that makes an environment, or an environment
LEAST_SECONDS_TO_MAKE = 15.0  # whatever `env.timeout` is, since the first imports libraries


def make_env(settings: EnvSettings, film: bool = False) -> Any:
    """A new environment, with its wrappers. With `film` it renders, if it can."""
    guard = EnvGuard(settings.guard.name, max(settings.timeout, LEAST_SECONDS_TO_MAKE))
    with contextlib.ExitStack() as on_failure:
        with _explaining(settings), guard.running():
            env = _make_plain(
                settings, film or settings.from_pixels, film and not settings.from_pixels
            )
            if not settings.id.is_instance and may_be_blind(env):
                settings.guard.close(env)
                env = _make_plain(settings, render=True, every_frame=False)
            on_failure.callback(settings.guard.close, env)
            if _opens_a_window(env, settings):
                env.unwrapped.render_mode = "rgb_array"
            env = _with_wrappers(env, settings)
        on_failure.pop_all()
    return env


def make_single(settings: EnvSettings, film: bool = False) -> Any:
    if isinstance(env := make_env(settings, film), VectorEnv):
        settings.guard.close(env)
        raise InputError(
            "this needs one environment, not a vector of them. Name one with "
            f"{flag('env', 'path/file.py:name')}."
        )
    return env


def atari_arguments(settings: EnvSettings) -> dict[str, Any]:
    """The emulator's arguments if this is an Atari id, and else none."""
    name = settings.id.removeprefix("ale_py:")
    spec = None if ":" in name else _gym_spec(name)
    is_atari = spec is not None and str(spec.entry_point).startswith("ale_py.")
    return spec.kwargs | settings.kwargs if spec and is_atari else {}


def _opens_a_window(env: Any, settings: EnvSettings) -> bool:
    """By default and unasked, as stable-retro does."""
    if settings.id.is_instance or "render_mode" in settings.kwargs or not isinstance(env, gym.Env):
        return False
    game = env.unwrapped
    return game.render_mode == "human" and "rgb_array" in game.metadata.get("render_modes", ())


@contextlib.contextmanager
def _explaining(settings: EnvSettings) -> Iterator[None]:
    name = settings.id
    try:
        yield
    except (EnvFault, Unresponsive) as fault:
        raise RunError(f"making {name}: {fault}") from None
    except PixelpgError:
        raise
    except (Exception, SystemExit) as error:
        # With no arguments to blame, a TypeError is a bug in the game, whose traceback should show.
        registered = not (name.is_code or name.is_whole_game or name.is_instance)
        bad_argument = isinstance(error, TypeError) and (settings.kwargs or registered)
        if bad_argument or isinstance(error, ImportError | gym.error.Error):
            raise InputError(
                f"can't make {name}: {error}\nCheck env.kwargs, and install what it needs."
            ) from error
        raise RunError(f"making {name} raised {type(error).__name__}: {error}") from error


def _with_wrappers(env: Any, settings: EnvSettings) -> Any:
    """The user's wrappers lie next to the game, and those that settings turn on lie outside."""
    _check_kind(env, settings)
    raw_rewards = count_raw_rewards(env, to_be_wrapped=bool(settings.wrappers))
    env = wrappers.wrap(env, settings.wrappers)
    if isinstance(env, gym.Env):
        if ale_of(env):
            env = NoopStart(WholeGames(env) if env.has_wrapper_attr("was_real_done") else env)
        if settings.frame_skip > 1 and not settings.id.is_whole_game:  # that repeats keys itself
            env = wrappers.FrameSkip(env, settings.frame_skip, GymAdapter(env).any_mask)
        if settings.from_pixels and not settings.id.is_whole_game:
            env = wrappers.FromPixels(env)
    elif isinstance(env, VectorEnv) and settings.from_pixels and settings.frame_skip == 1:
        env = wrappers.VectorFromPixels(env)
    elif wrappers.takes_turns(env) and settings.from_pixels and settings.frame_skip == 1:
        env = wrappers.TurnsFromPixels(env)
    elif settings.from_pixels or settings.frame_skip > 1:
        setting = "env.frame_skip" if settings.frame_skip > 1 else "env.from_pixels"
        raise InputError(
            f"{setting} doesn't work on this kind of environment. Leave it out, and wrap "
            f"{settings.id} yourself."
        )
    if raw_rewards:
        env.pixelpg_raw_rewards = raw_rewards
    return env


def _make_plain(settings: EnvSettings, render: bool, every_frame: bool) -> Any:
    ref, kwargs = settings.id, dict(settings.kwargs)
    if ref.is_instance:
        return _borrow(ref.target, settings)
    if ref.is_whole_game:
        if not (settings.game.keys and settings.game.score):
            raise InputError(
                f"to play {ref} as it is, give {flag('keys')} and {flag('score')}, which "
                f"{command('check')} suggests. For a Gymnasium environment, give path/file.py:name."
            )
        return UnchangedGame(settings, film=render)
    if (maker := _find_maker(ref)) is not None:
        return _call(maker, kwargs, _render_mode(maker, every_frame) if render else None, ref)
    if spec := _gym_spec(ref.name):
        if atari_arguments(settings):
            _silence_emulator()
            # An action is repeated in one place, and never because of the id.
            if settings.frame_skip > 1 or "frameskip" not in kwargs:
                kwargs["frameskip"] = 1
        entry = spec.entry_point
        creator = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        if render and (mode := _render_mode(creator, every_frame)):
            kwargs["render_mode"] = mode
        make = functools.partial(gym.make, spec, disable_env_checker=True)
        return wrappers.call_with(make, kwargs, creator)
    if maker := _zoo_maker(ref.name):
        return wrappers.call_with(maker, kwargs | ({"render_mode": "rgb_array"} if render else {}))
    raise InputError(
        f"unknown environment {ref.name!r}.{suggest(ref.name, [*gym.registry, TRAFFIC])} Give a "
        "Gymnasium or PettingZoo id, package.module:name, path/file.py:name, a script or a page."
    )


def _find_maker(ref: CodeRef) -> Callable[..., Any] | None:
    """The class or function that makes the environment, or None for a registered id."""
    if ref.target is not None or not ref.is_code:
        return TrafficEnv if ref == TRAFFIC else ref.target
    module = ref.import_module()
    maker = getattr(module, ref.name, None)
    if maker is None and not (_gym_spec(ref.name) or _zoo_maker(ref.name)):
        hint = suggest(ref.name, [*dir(module), *gym.registry])
        raise InputError(f"{ref}: the module neither defines nor registers {ref.name!r}.{hint}")
    if inspect.ismodule(maker):  # as PettingZoo's games are
        maker = getattr(maker, "parallel_env", getattr(maker, "env", maker))
    if not (maker is None or callable(maker)):
        raise InputError(f"{ref} should be a class or a function.")
    return maker


def _call(maker: Callable[..., Any], kwargs: dict[str, Any], mode: str | None, name: str) -> Any:
    parameters = {}
    with contextlib.suppress(ValueError):  # not everything has a signature
        parameters = dict(inspect.signature(maker).parameters)
    given = kwargs | ({"render_mode": mode} if mode else {})
    for key, each in parameters.items():
        needed = each.default is each.empty and each.kind not in (
            each.VAR_KEYWORD,
            each.VAR_POSITIONAL,
        )
        if needed and key not in given:
            raise InputError(
                f"can't make {name} without its argument {key!r}. Set env.kwargs.{key}."
            )
    try:
        return wrappers.call_with(maker, given)
    except TypeError:
        if not mode or "render_mode" in parameters:
            raise
        return wrappers.call_with(
            maker, kwargs
        )  # its **kwargs went to something that doesn't render


def may_be_blind(env: Any) -> bool:
    """With no render mode, PettingZoo's cooperative Pong observes a screen that it never draws."""
    if not hasattr(env, "possible_agents") or getattr(env, "render_mode", "") is not None:
        return False
    return any(len(env.observation_space(agent).shape or ()) > 1 for agent in env.possible_agents)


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

        namespace, _, game = name.rpartition("/")
        version = gym.envs.registration.find_highest_version(namespace or None, game)
        name = name if version is None else f"{name}-v{version}"
    return gym.registry.get(name)


def _zoo_maker(name: str) -> Callable[..., Any] | None:
    """Of the form in which all move at once, if the game has one."""
    if name.startswith(("atari/", "butterfly/", "classic/", "sisl/")):
        require("pettingzoo", "teams")
    if importlib.util.find_spec("pettingzoo") is None:
        return None
    import pettingzoo

    spellings = name, "-v".join(name.rsplit("_v", 1))
    for form, key in itertools.product(("parallel", "aec"), spellings):
        if spec := getattr(pettingzoo, f"{form}_registry", {}).get(key):
            return functools.partial(pettingzoo.make, form, spec)
    return None


def _silence_emulator() -> None:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def _borrow(env: Any, settings: EnvSettings) -> Any:
    if isinstance(env, VectorEnv):
        return wrappers.BorrowedVector(env)
    if isinstance(env, gym.Env):
        return wrappers.Borrowed(env)
    if hasattr(env, "env_method"):
        _check_kind(env, settings)
    raise InputError(
        f"can't use {env!r:.60}. Give an id, or a function that makes the environment."
    )


def _check_kind(env: Any, settings: EnvSettings) -> None:
    if isinstance(env, gym.Env):
        return
    if hasattr(env, "env_method") and hasattr(env, "step_wait"):
        raise InputError(
            f"{settings.id} is a Stable-Baselines3 VecEnv. Give a function that makes one "
            "environment: pixelpg makes env.count copies, and stacks and normalises them itself."
        )
    if not (isinstance(env, VectorEnv) or hasattr(env, "possible_agents")):
        if not all(hasattr(env, key) for key in ("step", "observation_space", "action_space")):
            raise InputError(
                f"{settings.id} gave {env!r:.60}. It should give a Gymnasium or PettingZoo "
                "environment."
            )
        if not isinstance(env.action_space, gym.Space):
            raise InputError(f"{settings.id} doesn't use Gymnasium's spaces. {OLD_GYM}")
