"""`on_update`: the user's function, called between updates."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pixelpg.errors import InputError
from pixelpg.imports import load_reference, names_code

if TYPE_CHECKING:
    from pixelpg.agent import Agent

Line = dict[str, Any]
Call = tuple[str, tuple[Any, ...], dict[str, Any]]
Ask = Callable[[Call | None], Any]  # the environments' answers to a call, or the policy for None
AfterUpdate = Callable[[Line, Ask], bool]  # true stops the run


class Update:
    """What `on_update` is given. `metrics` is the line just written to `metrics.jsonl`."""

    def __init__(self, line: Line, ask: Ask) -> None:
        self.step: int = line["step"]
        self.metrics: Line = dict(line)
        self._ask = ask

    @functools.cached_property
    def agent(self) -> "Agent":
        """A copy of the present policy, as `pixelpg.load` would give it."""
        from pixelpg.agent import Agent  # these load torch, which a launcher doesn't need
        from pixelpg.storage.archive import join_tree
        from pixelpg.storage.policies import SavedPolicy

        return Agent(SavedPolicy.from_state(join_tree(*self._ask(None)), trust=True))

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every training environment, and return their results."""
        if not isinstance(method, str):
            raise InputError(f"update.call takes the name of a method, not {method!r:.60}.")
        return self._ask((method, arguments, keywords))

    def __repr__(self) -> str:
        return f"Update(step={self.step}, metrics={self.metrics})"


class Hook:
    """Stops the run if the function raises, and keeps the exception for when it is saved."""

    def __init__(self, on_update: Any) -> None:
        name = os.fspath(on_update) if isinstance(on_update, os.PathLike) else on_update
        self._function = load_reference(name) if names_code(_text(name)) else on_update
        self.error: BaseException | None = None
        try:
            inspect.signature(self._function).bind("update")
        except ValueError:  # a built-in, which doesn't say what it takes
            pass
        except TypeError:
            raise InputError(
                f"--on-update should be a function of one argument, or path/file.py:function, "
                f"not {on_update!r:.200}."
            ) from None

    def __call__(self, line: Line, ask: Ask) -> bool:
        update = Update(line, ask)
        try:
            return bool(self._function(update))
        except BaseException as error:
            self.error = error
            return True
        finally:
            update._ask = _too_late


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _too_late(_: Call | None) -> Any:
    raise InputError("training has moved on. Use update.agent and update.call inside on_update.")
