"""Call a maker or a wrapper with arguments from the settings, which have lists and no tuples."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any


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
