"""What differs between shells and terminals, and what an environment may do to them."""

import glob
import io
import os
import sys
from collections.abc import Collection


def expand_patterns(arguments: list[str], take_values: Collection[str]) -> list[str]:
    """Windows' shells leave `runs/*` to the program. The values of options stay as they are."""
    expanded: list[str] = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_pattern = any(sign in word for sign in "*?") and before not in take_values
        matches = glob.glob(os.path.expanduser(word)) if is_pattern else []  # noqa: PTH111, PTH207
        expanded += sorted(matches) if matches and not os.path.lexists(word) else [word]
    return expanded


def prepare_streams(reserve_stdout: bool) -> None:
    """Spell out what the encoding lacks. With `reserve_stdout` only `sys.stdout` reaches it, and
    what native code or a child process prints goes to stderr."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    sys.stdout.reconfigure(errors="backslashreplace")
    if reserve_stdout:
        sys.stdout.flush()
        own = os.dup(1)
        os.dup2(2, 1)
        sys.stdout = os.fdopen(own, "w", encoding=sys.stdout.encoding, errors="backslashreplace")
