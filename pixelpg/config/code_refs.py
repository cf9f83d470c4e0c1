"""The one reference to a user's code: a game, a wrapper, an encoder, a learner or a hook."""

import importlib
import importlib.util
import inspect
import linecache
import os
import re
import sys
import traceback
import zlib
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any, Self

import cloudpickle
import gymnasium as gym

from pixelpg.backend.guard import EnvGuard, our_folder
from pixelpg.errors import InputError, suggest

WITHHELD = "<withheld>"
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]")
_SECRET_NAME = re.compile(
    r"(key|token|auth|session(_?id)?)$|secret|passw|pwd|credential|authoriz|cookie|webhook", re.I
)
# Those names that no setting of a game's own would have, as `key` and `token` might.
SURE_SECRET = re.compile(r"(api|access|auth|secret)[_-]?(key|token)$|passw|credential", re.I)
# An absolute path anywhere in the text, an address, or a long run of letters and digits.
_PRIVATE_TEXT = re.compile(r"(^|[\s=,:])([/~]\S*/|[A-Za-z]:\\)|://|(?=\w*\d)(?=\w*[A-Za-z])\w{20}")
_sources: dict[str, bytes] = {}  # of the modules that have run, so that an edited one runs again


class CodeRef(str):
    """A built-in name, an id, `package.module:name` or `path/file.py:name`.

    Settings are saved as text, so this is a string. Where Python code gave a class, a function or
    an environment in place of a name, the string carries it as `target`, into other processes too.
    """

    target: Any = None

    @classmethod
    def of(cls, value: Any) -> "CodeRef":
        if isinstance(value, CodeRef):
            return value
        if isinstance(value, str | os.PathLike):
            return cls(os.fspath(value))
        if inspect.isclass(value) or inspect.isfunction(value):
            return cls.carrying(f"{value.__module__}:{value.__qualname__}", value)
        # Its class alone would rebuild an instance or a partial without its arguments.
        return cls.carrying(
            f"<instance>:{type(getattr(value, 'unwrapped', value)).__name__}", value
        )

    @classmethod
    def carrying(cls, name: str, target: Any) -> "CodeRef":
        ref = cls(name)
        ref.target = target
        return ref

    @property
    def is_url(self) -> bool:
        return self.startswith(("http://", "https://"))

    @property
    def is_whole_game(self) -> bool:
        """Whether, as an environment, it is a script or a page that runs as it is."""
        return self.is_url or self.endswith((".py", ".html", ".htm"))

    @property
    def location(self) -> str:
        return str(self) if self.is_whole_game else self.rpartition(":")[0]

    @property
    def name(self) -> str:
        return self.rpartition(":")[2]

    @property
    def is_code(self) -> bool:
        """Whether using it runs code that it names."""
        return ":" in self

    @property
    def is_instance(self) -> bool:
        return self.target is not None and not callable(self.target)

    @property
    def importable(self) -> bool:
        """Whether a command, given the text alone, could find it."""
        return bool(self) and not re.search("^__main__:|<(lambda|locals|instance)>", self)

    @property
    def at_hand(self) -> Any:
        """The object, if it was given or the running script defines it."""
        if self.target is None and self.location == "__main__":
            return getattr(sys.modules["__main__"], self.name, None)
        return self.target

    def for_sharing(self) -> "CodeRef":
        """A file's name in place of its absolute path, and an address without its credentials."""
        if "://" in self:
            return CodeRef(re.sub(r"(?<=://)[^/@]*@|[?#].*", "", self))
        return CodeRef(PureWindowsPath(self).name) if _ABSOLUTE.match(self) else self

    def load(self) -> Any:
        if self.target is not None:
            return self.target
        module = self.import_module()
        if not hasattr(module, self.name):
            hint = suggest(self.name, dir(module))
            raise InputError(f"{self}: the module has no {self.name!r}.{hint}")
        return getattr(module, self.name)

    def import_module(self) -> ModuleType:
        """Import what stands before the colon."""
        load = _import_file if self.location.endswith(".py") else _import_module
        try:
            with EnvGuard(self.location).running():
                return load(self.location)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            fixes = (
                f"Correct {f.filename}, line {f.lineno}" for f in frames if f.name == "<module>"
            )
            fix = next(fixes, "Give package.module:name or path/file.py:name")
            raise InputError(
                f"can't import {self.location!r}: {type(error).__name__}: {error}. "
                f"{fix}, or install what it needs."
            ) from error

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has neither the running script, nor the ids that it registered."""
        specs = [
            spec for key, spec in gym.registry.items() if self in (key, key.rpartition("-v")[0])
        ]
        return _rebuild, (str(self), self.at_hand, specs)


def shareable(value: Any, name: str = "") -> Any:
    """Arguments with `WITHHELD` in place of each text that may be a secret or a private path."""
    if isinstance(value, CodeRef):
        return value.for_sharing()
    if isinstance(value, dict):
        secret = name if _SECRET_NAME.search(name) else ""
        return {key: shareable(item, secret or str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [shareable(item, name) for item in value]
    private = isinstance(value, str) and (_SECRET_NAME.search(name) or _PRIVATE_TEXT.search(value))
    pin = type(value) is int and SURE_SECRET.search(name)
    return WITHHELD if (private or pin) and value else value


def _rebuild(name: str, target: Any, specs: list[gym.envs.registration.EnvSpec]) -> CodeRef:
    for spec in specs:
        if isinstance(spec.entry_point, str):  # imported later, it would register the id again
            importlib.import_module(spec.entry_point.partition(":")[0])
        gym.registry[spec.id] = spec
    return CodeRef.carrying(name, target)


def _import_module(name: str) -> ModuleType:
    # `python -m` has the working folder on its path; the installed command should act the same.
    if str(our_folder()) not in sys.path:
        sys.path.append(str(our_folder()))
    module = importlib.import_module(name)
    _run_if_edited(module)
    return module


def _import_file(location: str) -> ModuleType:
    path = (our_folder() / Path(location).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path before the colon.")
    name, source = f"_pixelpg_user_{zlib.crc32(bytes(path)):08x}", path.read_bytes()
    edited = [each for each in _siblings(path) if _run_if_edited(each)]
    if name in sys.modules and _sources.get(name) == source and not edited:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its siblings
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    cloudpickle.register_pickle_by_value(module)  # another process can't import it by this name
    _run_source(module, source)
    for each in _siblings(path):
        _run_if_edited(each)  # which notes the source of one that was just imported
    return module


def _siblings(path: Path) -> list[ModuleType]:
    """The imported modules that lie beside a file."""
    imported = [(sys.modules.get(file.stem), file) for file in path.parent.glob("*.py")]
    return [x for x, file in imported if x and getattr(x, "__file__", None) == str(file)]


def _run_if_edited(module: ModuleType) -> bool:
    file = Path(getattr(module, "__file__", None) or "")
    if module.__name__ == "__main__" or file.suffix != ".py" or not file.is_file():
        return False
    source = file.read_bytes()
    if edited := _sources.setdefault(module.__name__, source) != source:
        _run_source(module, source)
    return edited


def _run_source(module: ModuleType, source: bytes) -> None:
    """Not through cached bytecode, which can miss an edit made within the same second."""
    _sources[module.__name__] = b""
    linecache.checkcache(module.__file__)
    exec(compile(source, str(module.__file__), "exec"), vars(module))
    _sources[module.__name__] = source
