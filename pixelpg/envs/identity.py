"""What makes two games the same one: their code, arguments, wrappers and cap.

Runs and datasets record it, as digests that show nothing of what went into them.
"""

import ast
import dis
import functools
import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pixelpg.config.code_refs import SURE_SECRET, WITHHELD, CodeRef
from pixelpg.config.settings import EnvSettings
from pixelpg.envs.make import atari_arguments
from pixelpg.envs.wrappers import layers

_PLAIN = int, float, str, bytes, tuple, np.generic, type(None)
_LIBRARIES = {Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]}
_ZOO_GAME = re.compile(r"(?:pettingzoo\.)?(atari|butterfly|classic|sisl)[./:](\w+?)[-_]v(\d+)")
# These change how a game is stepped or seen, and not what a score in it means.
_INCIDENTAL = {"id", "info", "count", "backend", "timeout", "from_pixels", "frame_skip"}


class Game(NamedTuple):
    """A digest is None where it isn't known, as in files from before they were recorded."""

    code: str | None = None
    arguments: str | None = None
    cap: int = 0  # `env.max_steps`, which matters only if an episode reaches it

    def differences(self, other: "Game") -> list[str]:
        pairs = zip(("code", "env.kwargs or env.wrappers"), self, other, strict=False)
        return [name for name, ours, theirs in pairs if ours and theirs and ours != theirs]


def identify(env: EnvSettings) -> Game:
    """This imports the game, so the settings must be trusted."""
    makers = [atari_arguments(env).get("game") or _maker(env.id), *map(_maker, env.wrapper_refs)]
    try:
        return declared(env)._replace(code=_digest(_describe(makers, set())))
    except Exception:  # a game may hold anything, and should train all the same
        return declared(env)


def chosen(env: EnvSettings) -> dict[str, Any]:
    """The settings that aren't the defaults, with a script's or a page's keys and score."""
    game = {"game": env.game.model_dump()} if env.id.is_whole_game else {}
    return env.model_dump(exclude_defaults=True) | game


def declared(env: EnvSettings) -> Game:
    """As much as the settings alone tell."""
    values = {key: x for key, x in chosen(env).items() if key not in {*_INCIDENTAL, "max_steps"}}
    values["wrappers"] = [
        (each if isinstance(each, dict) else {}) | {"id": ref.name.partition("@")[0]}
        for each, ref in zip(env.wrappers, env.wrapper_refs, strict=True)
    ]
    # An Atari game has several ids, and each stands for some arguments.
    values["kwargs"] = atari_arguments(env) or env.kwargs
    if atari_arguments(env):
        values["kwargs"] = values["kwargs"] | dict.fromkeys(("game", "frameskip", "obs_type"))
    described = _describe(values, set())
    return Game(None, None if WITHHELD in str(described) else _digest(described), env.max_steps)


def is_secret(name: str, value: Any) -> bool:
    """By its name. It has no part in what the game is, and a digest of it could be guessed at."""
    return type(value) in (str, int) and bool(SURE_SECRET.search(name))


def _digest(described: Any) -> str:
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def _maker(ref: CodeRef) -> Any:
    if ref.target is not None:
        return ref.target
    if ref.is_whole_game:
        return ref.for_sharing() if ref.is_url else Path(ref).expanduser().read_bytes()
    if zoo := _ZOO_GAME.match(ref):  # it has an id and several import paths
        return list(zoo.groups())
    found = getattr(ref.import_module(), ref.name, None) if ref.is_code else None
    if found is None and (spec := gym.registry.get(ref.name)):
        entry = spec.entry_point
        creator = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        return [creator, spec.kwargs, spec.max_episode_steps]
    return found or ref.name


def _describe(value: Any, seen: set[int]) -> Any:
    """A user's own code is described by what it says and all that it names, wherever its file lies
    and whatever else that holds. A library's code is described by its name."""
    if isinstance(value, dict):
        public = (key for key in value if not is_secret(str(key), value[key]))
        return {str(key): _describe(value[key], seen) for key in sorted(public, key=str)}
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, list | tuple):
        return [_describe(each, seen) for each in value]
    if isinstance(value, (*_PLAIN, Path)):
        return repr(value).removesuffix(".0")
    if isinstance(value, functools.partial):
        return _describe([value.func, value.args, value.keywords], seen)
    if inspect.ismethod(value):
        return _describe([value.__func__, value.__self__], seen)
    if id(value) in seen:
        return None
    seen.add(id(value))
    if inspect.ismodule(value):
        return _describe(getattr(value, "parallel_env", value.__name__), seen)
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        parts = layers(value) if isinstance(value, gym.Env | gym.vector.VectorEnv) else [value]
        return _describe([[type(each), _settings_of(each)] for each in parts], seen)
    if _is_library(module := getattr(value, "__module__", None)):
        return f"{module}:{value.__qualname__}"
    if inspect.isclass(value):
        return _describe([value.__bases__, _lasting(vars(value), _changed_by(value))], seen)
    return _describe(_function(value), seen)


def _is_library(module: str | None) -> bool:
    if module == "__main__":  # which in a child process is another file
        return False
    file = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "")
    installed = "-packages" in str(file) or not _LIBRARIES.isdisjoint(file.parents)
    return installed or module in (None, *sys.builtin_module_names)


def _function(function: Any) -> list[Any]:
    codes = list(_codes(function.__code__))
    names = {name for code in codes for name in code.co_names}
    named = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for module in [
        x for x in named.values() if inspect.ismodule(x) and not _is_library(x.__name__)
    ]:
        named |= {name: getattr(module, name) for name in names if hasattr(module, name)}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    named |= {name: cell.cell_contents for name, cell in cells if "empty" not in repr(cell)}
    if function.__code__.co_varnames[:1] == ("self",):  # a game may keep state in a global
        named = _lasting(named, _stored(codes))
    # The source is the same in every Python. A lambda or a notebook has only its bytecode.
    text: list[Any] = [
        [code.co_code, code.co_names, [x for x in code.co_consts if isinstance(x, _PLAIN)]]
        for code in codes
    ]
    file = Path(function.__globals__.get("__file__") or "")
    if function.__name__ != "<lambda>" and file.suffix == ".py" and file.is_file():
        definitions, tables = _parsed(file.read_bytes())
        text = [
            definitions.get(codes[0].co_firstlineno, text),
            *map(tables.get, sorted(names & {*tables})),
        ]
    return [text, named, function.__defaults__, function.__kwdefaults__]


@functools.lru_cache(8)
def _parsed(source: bytes) -> tuple[dict[int, str], dict[str, str]]:
    """A file's functions by their first lines, and the lists and dicts that it and its classes
    name. Those go by how they are written, since play may have changed them."""
    tree, tables = ast.parse(source), {}
    for body in (tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))):
        for node in body:
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.List | ast.Dict):
                tables[ast.unparse(node.targets[0])] = ast.unparse(node.value)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return {
        (x.decorator_list[0] if x.decorator_list else x).lineno: ast.unparse(x) for x in functions
    }, tables


def _settings_of(instance: Any) -> dict[str, Any]:
    """What it was made with, and not the state that play has left in it."""
    own = getattr(instance, "__dict__", {})
    made = [vars(kind).get("__init__") for kind in type(instance).__mro__]
    given = {
        name for each in filter(inspect.isfunction, made) for name in each.__code__.co_varnames
    }
    found = _lasting(own, _changed_by(type(instance)))
    found |= {name: own[name] for name in own if name.lstrip("_") in given}
    return {name: found[name] for name in found.keys() - {"env", "render_mode", "spec"}}


def _lasting(values: Any, changed: set[str]) -> dict[str, Any]:
    return {
        name: getattr(value, "__func__", value)
        for name, value in values.items()
        if name not in changed
        and (callable(value) or (isinstance(value, _PLAIN) and not name.startswith("__")))
    }


def _changed_by(kind: type) -> set[str]:
    members = (pair for each in kind.__mro__ for pair in vars(each).items())
    methods = (x for name, x in members if inspect.isfunction(x) and name != "__init__")
    return _stored([code for method in methods for code in _codes(method.__code__)])


def _stored(codes: list[CodeType]) -> set[str]:
    steps = (step for code in codes for step in dis.get_instructions(code))
    return {s.argval for s in steps if s.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _codes(inner)
