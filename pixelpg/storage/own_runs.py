"""What the user has already vouched for in a run, by training it."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pixelpg.config.settings import Config, EnvSettings
from pixelpg.errors import InputError
from pixelpg.given import wrapper_names
from pixelpg.storage.runs import PathLike, RunFolder
from pixelpg.storage.signatures import Claim, is_signed, sign

_TRAINED = Claim("trained here")
# The objects that this process's runs were given, by name. A lambda can't be imported again.
_OBJECTS: dict[Path, dict[str, Callable[[], Any]]] = {}


class Ownership:
    def __init__(self, run: PathLike) -> None:
        self._folder = RunFolder.around(run)
        held = _OBJECTS.get(self._folder.path.resolve(), {})
        self.objects = {name: each for name, get in held.items() if (each := get()) is not None}

    @property
    def code(self) -> dict[str, Any]:
        return {name: each for name, each in self.objects.items() if callable(each)}

    @property
    def trained_here(self) -> bool:
        return is_signed(self._folder, _TRAINED)

    def of_code(self, name: str) -> bool:
        """Whether the user named this learner or encoder."""
        return is_signed(self._folder, Claim("code", (name,)))

    def of_start(self, config: Config) -> bool:
        return is_signed(self._folder, _start_claim(config))

    def of_env(self, env: EnvSettings) -> bool:
        """Whether these settings are the user's, and unedited in config.toml too."""
        if is_signed(self._folder, _env_claim(env)):
            with contextlib.suppress(InputError):
                return is_signed(self._folder, _env_claim(self._folder.read_config().env))
        return False


class RunsEnv(EnvSettings):
    """An environment's settings, with the run that they were read from."""

    _ownership: Ownership

    @classmethod
    def of(cls, env: EnvSettings, ownership: Ownership) -> "RunsEnv":
        marked = cls(**dict(env))
        marked._ownership = ownership
        return marked


def claim_run(folder: RunFolder, config: Config, encoders: Iterable[str]) -> None:
    names = {config.algo, config.model.encoder, *encoders}
    code = (Claim("code", (name,)) for name in names)
    sign(folder, [_TRAINED, _env_claim(config.env), _start_claim(config), *code])


def remember(run: PathLike, objects: Mapping[str, Any]) -> None:
    """An environment instance is the user's to let go of, so it isn't kept alive."""
    _OBJECTS[RunFolder(run).path.resolve()] = {
        name: (lambda kept=each: kept) if callable(each) else weakref.ref(each)  # type: ignore[misc]
        for name, each in objects.items()
    }


def _env_claim(env: EnvSettings) -> Claim:
    return Claim("env", (env.id, *wrapper_names(env.wrappers)), [env.kwargs, env.wrappers])


def _start_claim(config: Config) -> Claim:
    weights = [config.for_team(name).model.weights for name in ("", *config.teams)]
    return Claim("start", (), [weights, [team.load for team in config.teams.values()]])
