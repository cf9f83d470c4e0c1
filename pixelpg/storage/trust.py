"""A run may come from a stranger, so what it names is opened only on the user's word."""

import re
import sys
from typing import Any

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.factory import EnvFactory, EnvLike, name_of
from pixelpg.errors import InputError, Untrusted, log
from pixelpg.given import Given, wrapper_names
from pixelpg.imports import names_code
from pixelpg.storage.own_runs import Ownership, RunsEnv

UNIMPORTABLE = "^__main__:|<(lambda|locals|instance)>"
Trust = bool | str  # everything, nothing, or the one encoder that the user has named


def needs_trust(saved: EnvSettings) -> bool:
    return names_code(saved.id) or _may_name_files(saved.kwargs) or bool(saved.wrappers)


def factory_for(saved: EnvSettings, env: EnvLike, trust: bool, say: bool = True) -> EnvFactory:
    """The environment that the user names, or else the run's own."""
    own = saved._ownership if isinstance(saved, RunsEnv) else None
    held = own.objects if own else {}
    settings, same = EnvSettings(**dict(saved)), True
    if env is not None:
        name = name_of(env)
        same = name.rpartition(":")[2] == saved.id.rpartition(":")[2]
        if saved.kwargs and not same and say:  # they were meant for that environment alone
            log.warning(
                f"{name} is made without the env.kwargs that {saved.id} was trained with: "
                f"{saved.kwargs!r:.1000}."
            )
        settings = settings.model_copy(update={"id": name, "kwargs": saved.kwargs if same else {}})
    maker = held.get(saved.id, _in_this_script(saved.id)) if env is None else env
    if maker is None and unimportable(saved.id):
        raise InputError(
            "this run's environment has no name that can be imported. Give it with "
            "--env path/file.py:name"
        )
    if needs_trust(saved) and not (trust or (own and own.of_env(saved))):
        _refuse_code(saved, named=env is not None)
    for name in wrapper_names(saved.wrappers):
        _reach("wrapper", name, held)
    return EnvFactory(settings, maker, substitute=not same)


def algo_for(saved: str, algo: Any, trust: bool, own: Ownership) -> Any:
    """The learner that the user names, or else the run's own: a name or a class."""
    if algo is not None or not names_code(saved):
        return algo or saved
    found = own.objects.get(saved) or _in_this_script(saved)
    if found is None and unimportable(saved):
        raise InputError(
            "this run's learner has no name that can be imported. Give it with "
            "--algo path/file.py:name"
        )
    if not (trust or own.of_code(saved)):
        raise Untrusted(f"this run's learner is Python code, {saved!r}, which wasn't imported.")
    return found or saved


def check_encoder(encoder: str, trust: Trust, own: Ownership | None) -> None:
    if not names_code(encoder):
        return
    if trust not in (True, encoder) and not (own and own.of_code(encoder)):
        raise Untrusted(f"this run's encoder is Python code, {encoder!r}, which wasn't imported.")
    if own and trust != encoder:
        _reach("encoder", encoder, own.objects)


def _refuse_code(saved: EnvSettings, named: bool) -> None:
    """Naming the environment again accepts its arguments too, so the refusal shows them."""
    reasons = []
    if names_code(saved.id) and not named:
        reasons.append(f"environment is Python code, {saved.id!r}, which wasn't imported")
    if (risky := dict(filter(_may_name_files, saved.kwargs.items()))) and not named:
        reasons.append(f"env.kwargs may name files or code: {risky!r:.1000}")
    if saved.wrappers:
        reasons.append(f"env.wrappers are Python code: {list(saved.wrappers)!r:.1000}")
    if reasons:
        enough = None if saved.wrappers else saved.id
        raise Untrusted(f"this run's {', and its '.join(reasons)}.", enough)


def _reach(role: str, name: str, held: dict[str, Any]) -> None:
    """Make the name stand for what it did in training."""
    if name in held:
        Given({name: held[name]})
    elif unimportable(name) and _in_this_script(name) is None:
        raise InputError(
            f"this run's {role}, {name!r}, was defined in the script or notebook that trained it. "
            "Open the run from there, or define it in a module of its own before you train."
        )


def unimportable(name: str) -> bool:
    return not name or bool(re.search(UNIMPORTABLE, name))


def _in_this_script(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    return getattr(sys.modules["__main__"], attribute, None) if module == "__main__" else None


def _may_name_files(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_may_name_files, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(re.search(r"[/\\:.~]", value))
