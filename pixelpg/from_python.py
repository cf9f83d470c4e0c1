"""What changes when the caller is Python, and not the command: the wording, and inline results."""

import functools
import logging
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pixelpg.errors import PixelpgError, log
from pixelpg.notebooks import ShownPath

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SAME = (
    "algo all-checkpoints allow-truncated before-after checkpoint-every config dataset demos "
    "device env episodes format greedy grid max-steps on-update out overlay preset seed seeds "
    "steps stop-at trust workers x y"
)
ARGUMENTS = {flag: flag.replace("-", "_") for flag in _SAME.split()}
ARGUMENTS |= {"from": "start_from", "set": "config"}
_WORDS = re.compile(
    r"""(?P<kept>(?<!\w)'[^']*'|:\ pixelpg\ .*)  # a user's text, or a whole command to type
    |,\ or\ in\ Python\ with\ \w+=\.\.\.
    |`pixelpg\ (?P<command>train|resume|check|record|plot|compare|predict|collect|export|eval)`
    |(?<!\S)--(?P<flag>[a-z-]+)(?=[\s,;:]|\.?$|\.\s)(?:\ (?P<value>auto|cpu|path/\S*:\w+))?
    """,
    re.VERBOSE,
)


def reworded(message: str) -> str:
    """Messages name flags and commands. This names the arguments and functions instead."""

    def replace(found: re.Match[str]) -> str:
        if command := found["command"]:
            return f"`pixelpg.{'evaluate' if command == 'eval' else command}`"
        if name := ARGUMENTS.get(found["flag"]):
            return f'{name}="{found["value"]}"' if found["value"] else f"`{name}`"
        return found[0] if found["kept"] or found["flag"] else ""

    return _WORDS.sub(replace, message)


def from_python(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Any:
        said: set[str] = set()

        def reword(record: logging.LogRecord) -> bool:
            record.msg, record.args = reworded(record.getMessage()), ()
            first = record.msg not in said
            said.add(record.msg)
            return first

        log.addFilter(reword)
        try:
            result = function(*arguments, **keywords)
        except PixelpgError as error:
            error.args = (reworded(str(error.args[0])), *error.args[1:]) if error.args else ()
            raise
        finally:
            log.removeFilter(reword)
        if (diagnosis := getattr(result, "diagnosis", "")) and keywords.get("progress", True):
            print(diagnosis, file=sys.stderr)
        return ShownPath(result) if isinstance(result, Path) else result

    return call
