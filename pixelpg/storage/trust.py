"""A run may come from a stranger, so what it names is opened only on the user's word."""

import re
from typing import Any

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.factory import EnvFactory, EnvLike, name_of
from pixelpg.errors import InputError, Untrusted
from pixelpg.imports import names_code

UNIMPORTABLE = "^__main__:|<(lambda|locals|instance)>"


def needs_trust(saved: EnvSettings) -> bool:
    return names_code(saved.id) or _may_name_files(saved.kwargs)


def factory_for(saved: EnvSettings, env: EnvLike, trust: bool) -> EnvFactory:
    """The environment that the user names, or else the run's own."""
    if env is not None:
        name = name_of(env)
        same = name.rpartition(":")[2] == saved.id.rpartition(":")[2]
        kwargs = saved.kwargs if same else {}  # they were meant for that environment alone
        return EnvFactory(saved.model_copy(update={"id": name, "kwargs": kwargs}), env)
    if not saved.id or re.search(UNIMPORTABLE, saved.id):
        raise InputError(
            "this run's environment has no name that can be imported. Give it with "
            "--env path/file.py:name, or in Python with env=..."
        )
    if needs_trust(saved) and not trust:
        reasons = []  # all of them, since naming the environment again accepts its arguments too
        if names_code(saved.id):
            reasons.append(f"environment is Python code, {saved.id!r}, which wasn't imported")
        if risky := dict(filter(_may_name_files, saved.kwargs.items())):
            reasons.append(f"env.kwargs may name files or code: {risky!r:.1000}")
        raise Untrusted(f"this run's {', and its '.join(reasons)}.", saved.id)
    return EnvFactory(saved)


def algo_for(saved: str, algo: str | type | None, trust: bool) -> str:
    """The learner that the user names, or else the run's own."""
    if algo is not None:
        return name_of(algo)
    if re.search(UNIMPORTABLE, saved):
        raise InputError(
            "this run's learner has no name that can be imported. Give it with "
            "--algo path/file.py:name, or in Python with algo=..."
        )
    if names_code(saved) and not trust:
        raise Untrusted(f"this run's learner is Python code, {saved!r}, which wasn't imported.")
    return saved


def _may_name_files(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_may_name_files, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(re.search(r"[/\\:.~]", value))
