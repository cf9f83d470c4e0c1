"""Load a script's own code, and read its variables while it runs."""

import ast
import builtins
import enum
import functools
import inspect
import re
import sys
import tokenize
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from numbers import Real
from pathlib import Path
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

import pygame

HOOK = "__pixelpg_assigned__"
LITERALS = ast.Constant, ast.Name, ast.Tuple, ast.List, ast.Dict
MOST_DEPTH, MOST_ITEMS = 3, 4


class OwnCode(ast.NodeTransformer):
    """The script, and the modules that are the game's and no library's.

    A game may lose its last life and start over within one frame. So each assignment to a name in
    the expressions is followed by a call of `HOOK`, which is told if the score may have been reset.
    """

    def __init__(self, home: Path, score: str, over: str) -> None:
        self.sources: dict[str, str] = {}
        self._home, self._score, self._over = home, _words(score), _words(over)
        self.compiled = functools.cache(self._compile)
        load = SourceFileLoader.get_code

        def get_code(loader: Any, name: str) -> CodeType | None:
            is_own = self._owns(Path(loader.path))
            return self.compiled(loader.path) if is_own else load(loader, name)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]

    def modules(self) -> dict[str, ModuleType]:
        """Those that are loaded. A module's `__getattr__` may import, so it is passed by."""
        loaded = list(sys.modules.items())
        return {
            k: m for k, m in loaded if getattr(m, "__dict__", {}).get("__file__") in self.sources
        }

    def _owns(self, path: Path) -> bool:
        inside = path.is_relative_to(self._home)
        parts = path.relative_to(self._home).parts if inside else path.parts
        is_standard = path.is_relative_to(Path(ast.__file__).parent)
        return not (is_standard or {"site-packages", "dist-packages"} & {*parts})

    def _compile(self, path: str) -> CodeType:
        with tokenize.open(path) as file:
            self.sources[path] = file.read()
        tree = ast.fix_missing_locations(self.visit(ast.parse(self.sources[path], path)))
        return compile(tree, path, "exec", dont_inherit=True)

    def visit_Assign(self, node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> Any:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = (part for target in targets for part in getattr(target, "elts", [target]))
        names = {word for part in parts for word in _words(ast.unparse(part))[-1:]}
        is_afresh = not isinstance(node, ast.AugAssign) and isinstance(node.value, LITERALS)
        resets = is_afresh and not names.isdisjoint(self._score)
        if not resets and names.isdisjoint(self._over):
            return node
        call = ast.Call(ast.Name(HOOK, ast.Load()), [ast.Constant(resets)], [])
        return [node, ast.copy_location(ast.Expr(call), node)]

    visit_AugAssign = visit_AnnAssign = visit_Assign


class Variables:
    """In order: the locals of running functions from the innermost out, their globals, the locals
    of functions that have returned, and then the game's modules."""

    def __init__(self, code: OwnCode) -> None:
        self._code = code
        self._running: list[FrameType] = []
        self._seen: dict[CodeType, FrameType] = {}  # a frame keeps its locals when it returns

    def follow(self) -> None:
        """Take note of which functions are running."""
        frame, self._running = inspect.currentframe(), []
        while frame := frame and frame.f_back:
            if frame.f_code.co_filename in self._code.sources:
                self._running.append(frame)
        self._seen.update({frame.f_code: frame for frame in reversed(self._running)})

    def value(self, expression: str) -> Any:
        """A name such as `self` may have several meanings. The first that works is taken."""
        code, names = _parsed(expression)
        failures: list[Exception] = []
        for skipped in range(len(self._running) + 1):
            try:
                return eval(code, {name: self._look_up(name, skipped) for name in names})
            except Exception as error:
                failures.append(error)
        raise failures[0]

    def listed(self) -> dict[str, Any]:
        """Numbers and texts, by the expressions that give them."""
        scopes = reversed(list(self._scopes(0)))
        names = {name: value for scope in scopes for name, value in scope.items()}
        own = {*self._code.modules().values()}
        return dict(pair for name in names for pair in _walk(name, names[name], own, MOST_DEPTH))

    def _look_up(self, name: str, skipped: int) -> Any:
        for scope in self._scopes(skipped):
            if name in scope:
                return scope[name]
        if not hasattr(builtins, name):
            raise NameError(f"the game has no variable {name!r}")
        return getattr(builtins, name)

    def _scopes(self, skipped: int) -> Iterator[Mapping[str, Any]]:
        yield from (frame.f_locals for frame in self._running[skipped:])
        yield from (frame.f_globals for frame in self._running)
        yield vars(sys.modules["__main__"])
        yield from (frame.f_locals for frame in reversed(self._seen.values()))
        yield from map(vars, (modules := self._code.modules()).values())
        yield {name.rpartition(".")[2]: module for name, module in modules.items()}


@functools.cache
def _parsed(expression: str) -> tuple[CodeType, set[str]]:
    """The code, and the game's names in it. Its calls of such as `len` are Python's own."""
    tree = ast.parse(expression.strip(), mode="eval")
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    called = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    free = {name.id for name in names} - bound - (called & {*dir(builtins)})
    return compile(tree, "<expression>", "eval"), free


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", text)


def _walk(name: str, value: Any, own: set[ModuleType], depth: int) -> Iterator[tuple[str, Any]]:
    inside: dict[str, Any] = {}
    if "__" in name or not hasattr(value, "__class__"):  # pygame's display info has none
        return
    if isinstance(value, enum.Enum):
        yield f"{name}.name", value.name
    elif isinstance(value, str):
        yield name, str(value)
    elif isinstance(value, Real):
        yield name, value if type(value) in (bool, int) else float(value)
    elif isinstance(value, dict):
        inside = {f"[{key!r}]": each for key, each in value.items() if isinstance(key, str)}
    elif isinstance(value, list | pygame.sprite.AbstractGroup):
        yield f"len({name})", len(value)
        few = isinstance(value, list) and len(value) <= MOST_ITEMS
        inside = {f"[{index}]": each for index, each in enumerate(value if few else ())}
    elif isinstance(value, SimpleNamespace) or inspect.getmodule(value) in own:
        inside = {f".{key}": each for key, each in getattr(value, "__dict__", {}).items()}
    for step, each in inside.items() if depth else ():
        yield from _walk(name + step, each, own, depth - 1)
