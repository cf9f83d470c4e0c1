"""Find the code behind `package.module:name` or `path/file.py:name`."""

import importlib
import importlib.util
import sys
import traceback
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from pixelpg.errors import InputError, suggest
from pixelpg.given import OBJECTS
from pixelpg.guests import Guest, our_folder


def names_code(reference: str) -> bool:
    """Whether using this reference imports code that it names."""
    return ":" in reference


def import_reference(reference: str) -> tuple[ModuleType, str]:
    """Import the module before the colon, and return it with the name after it."""
    location, _, name = reference.rpartition(":")
    try:
        with Guest(location).running():
            return (_import_file if location.endswith(".py") else _import)(location), name
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        place = _place_of(error)
        fix = f"Correct {place}" if place else "Give package.module:name or path/file.py:name"
        raise InputError(
            f"can't import {location!r}: {type(error).__name__}: {error}. "
            f"{fix}, or install what it needs."
        ) from error


def load_reference(reference: str) -> Any:
    """What the reference names: the object that was given under that name, or else an import."""
    if reference in OBJECTS:
        return OBJECTS[reference]
    module, name = import_reference(reference)
    if not hasattr(module, name):
        raise InputError(f"{reference}: the module has no {name!r}.{suggest(name, dir(module))}")
    return getattr(module, name)


def _place_of(error: BaseException) -> str:
    """The line at which the imported module's own code failed, if it got to run."""
    frames = traceback.extract_tb(error.__traceback__)
    return next((f"{f.filename}, line {f.lineno}" for f in frames if f.name == "<module>"), "")


def _import(module: str) -> ModuleType:
    # `python -m` has the working folder on its path; the installed command should act the same.
    if str(our_folder()) not in sys.path:
        sys.path.append(str(our_folder()))
    return importlib.import_module(module)


def _import_file(location: str) -> ModuleType:
    path = (our_folder() / Path(location).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path before the colon.")
    name = f"_pixelpg_user_{zlib.crc32(bytes(path)):08x}"
    if name in sys.modules:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its siblings
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
