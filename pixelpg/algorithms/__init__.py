"""One file for each learner, with its settings and defaults. No other folder names a learner."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pixelpg.config.code_refs import CodeRef
from pixelpg.config.layers import Layer, merge, read_file
from pixelpg.config.settings import Section
from pixelpg.errors import InputError, suggest

if TYPE_CHECKING:
    from pixelpg.learning.learner import Learner

LEARNERS = {
    "ppo": "pixelpg.algorithms.ppo:Ppo",
    "reinforce": "pixelpg.algorithms.reinforce:Reinforce",
    "a2c": "pixelpg.algorithms.a2c:A2c",
    "dqn": "pixelpg.algorithms.dqn:Dqn",
}
DEFAULT_ALGO, Q_LEARNING_ALGO = "ppo", "dqn"
PRESETS = Path(__file__).with_name("presets")


def find_learner(algo: str) -> "type[Learner]":
    from pixelpg.learning.learner import Learner  # here, as it loads torch

    ref = CodeRef.of(LEARNERS.get(algo, algo))
    if not ref.is_code:
        raise InputError(
            f"algo should be {', '.join(LEARNERS)} or path/file.py:Learner, not "
            f"{algo!r}.{suggest(algo, LEARNERS)}"
        )
    learner = ref.load()
    if Learner not in getattr(learner, "__mro__", ()):
        raise InputError(f"{algo} isn't a learner. Give a subclass of pixelpg.parts.Learner.")
    if missing := sorted(learner.__abstractmethods__):
        raise InputError(f"{algo} lacks {' and '.join(missing)}. See docs/learners.md.")
    return learner


def learner_tables(*more: "type[Learner]") -> dict[str, type[Section]]:
    """The tables of settings that the built-in learners declare, and these others."""
    declared = [learner.sections for learner in (*map(find_learner, LEARNERS), *more)]
    return merge(*(each for each in declared if isinstance(each, Mapping)))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_preset(name: str) -> Layer:
    names = preset_names()
    if name.lower() not in names:
        raise InputError(
            f"unknown preset {name!r}.{suggest(name, names)} The presets are {', '.join(names)}."
        )
    return read_file(PRESETS / f"{name.lower()}.toml")
