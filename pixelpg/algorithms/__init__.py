"""One short file for each learner, and the table that names them."""

from typing import TYPE_CHECKING, Any

from pixelpg.errors import InputError, suggest
from pixelpg.imports import load_reference, names_code

if TYPE_CHECKING:
    from pixelpg.learning.learner import Learner

LEARNERS = {
    "ppo": "pixelpg.algorithms.ppo:Ppo",
    "reinforce": "pixelpg.algorithms.reinforce:Reinforce",
    "a2c": "pixelpg.algorithms.a2c:A2c",
    "dqn": "pixelpg.algorithms.dqn:Dqn",
}


def find_learner(algo: str, given: Any = None) -> "type[Learner]":
    """The class that `algo` names. `given` is that class, where Python code passed it in."""
    from pixelpg.learning.learner import Learner  # here, as it loads torch

    if given is None or isinstance(given, str):
        if algo not in LEARNERS and not names_code(algo):
            raise InputError(
                f"algo should be {', '.join(LEARNERS)} or path/file.py:Learner, not "
                f"{algo!r}.{suggest(algo, LEARNERS)}"
            )
        given = load_reference(LEARNERS.get(algo, algo))
    if Learner not in getattr(given, "__mro__", ()):
        raise InputError(f"{algo} isn't a learner. Give a subclass of pixelpg.parts.Learner.")
    if missing := sorted(getattr(given, "__abstractmethods__", ())):
        raise InputError(f"{algo} lacks {' and '.join(missing)}. See docs/learners.md.")
    return given
