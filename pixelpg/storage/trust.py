"""A run may come from a stranger, so the code that it names is opened only on the user's word.

A run that this account trained needs none, as Jupyter knows the notebooks that you ran. It holds
an HMAC of each thing that it names, under a key that never leaves the home folder. The place and
contents of the files that those things would import are signed with them.
"""

import contextlib
import hashlib
import hmac
import importlib.util
import json
import os
import re
import secrets
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from pixelpg.config.code_refs import WITHHELD, CodeRef
from pixelpg.config.layers import Layer, validate
from pixelpg.config.settings import Config, EnvSettings
from pixelpg.envs.make import EnvLike
from pixelpg.errors import InputError, Untrusted, flag, log
from pixelpg.specs import State
from pixelpg.storage.archive import describing_damage
from pixelpg.storage.files import PathLike, write_atomically
from pixelpg.storage.runs import SIGNATURES, RunFolder

# The objects that this process's runs were given, since a lambda can't be imported again.
_GIVEN: dict[Path, dict[str, tuple[str, Callable[[], Any]]]] = {}
KEY_BYTES = 32
MAX_BYTES = 1_000_000
PRIVATE = {"id", "kwargs", "wrappers"}  # the settings of an environment that may hold secrets


class Claim(NamedTuple):
    """That the user named this code, with these arguments."""

    role: str
    references: tuple[str, ...] = ()
    arguments: Any = None


_TRAINED = Claim("trained here")


class Trust:
    """Opens what one run names. Each method gives a reference that can be loaded, or refuses.

    The user's word is `granted`: for everything, for nothing, or for the one encoder that they have
    named again. A run that they trained themselves needs none.
    """

    def __init__(self, run: PathLike, granted: bool | CodeRef = False) -> None:
        self._folder = RunFolder.around(run)
        self._granted = granted if isinstance(granted, CodeRef) else bool(granted)
        given = _GIVEN.get(self._folder.path.resolve(), {})
        self.code = {place: CodeRef.carrying(name, get()) for place, (name, get) in given.items()}

    @property
    def trained_here(self) -> bool:
        return _is_signed(self._folder, _TRAINED)

    @property
    def vouched_for(self) -> bool:
        return self._granted is True or self.trained_here

    def env(self, saved: EnvSettings, named: EnvLike = None, say: bool = True) -> EnvSettings:
        """The settings of the environment that the user names, or else of the run's own."""
        ref = self._recalled("env", saved.id) if named is None else CodeRef.of(named)
        kwargs = saved.kwargs if ref.name == saved.id.name else {}
        if kwargs != saved.kwargs and say:  # they were meant for that environment alone
            log.warning(
                f"{ref} is made without the env.kwargs that {saved.id} was trained with: "
                f"{saved.kwargs!r:.1000}."
            )
        if withheld := [key for key, value in kwargs.items() if WITHHELD in str(value)]:
            kwargs = {key: value for key, value in kwargs.items() if key not in withheld}
            lacking = f"this policy doesn't hold the private env.kwargs {', '.join(withheld)}"
            if named is None:
                raise InputError(
                    f"{lacking}. Open it in its run's folder, or make the game in a function of "
                    f"your own and give that with {flag('env', 'path/file.py:name')}."
                )
            log.warning(f"{lacking}, so {ref} is made without them.")
        if named is None:
            _check_reachable("environment", ref, "env")
        if not (self._granted is True or self._owns_env(saved)):
            _refuse_code(saved, named is not None, self._whose)
        wrappers = []
        for index, (entry, name) in enumerate(zip(saved.wrappers, saved.wrapper_refs, strict=True)):
            wrapper = _check_reachable("wrapper", self._recalled(f"wrapper {index}", name))
            wrappers.append(entry | {"id": wrapper} if isinstance(entry, dict) else wrapper)
        return saved.model_copy(update={"id": ref, "kwargs": kwargs, "wrappers": tuple(wrappers)})

    def algo(self, saved: CodeRef) -> CodeRef:
        ref = _check_reachable("learner", self._recalled("algo", saved), "algo")
        return self._allowed("learner", ref)

    def encoder(self, saved: str, team: str) -> CodeRef:
        if isinstance(self._granted, CodeRef) and self._granted == saved:
            return self._granted
        ref = self._recalled("encoder ", CodeRef.of(saved))
        ref = self._recalled(f"encoder {team}", ref)
        return _check_reachable("encoder", self._allowed("encoder", ref))

    def policy(self, state: State) -> State:
        """The tree of a policy file or checkpoint, with encoders that can be loaded."""
        with describing_damage():
            self._restore_private(state)
            for name, team in state["teams"].items():
                model = team["design"]["model"]
                model["encoder"] = self.encoder(model["encoder"], name)
        return state

    def settings(self, saved: Config, given: Layer) -> None:
        """Refuse the code in a run's settings that the user hasn't given again."""
        env = given.get("env", {})
        named = {"wrappers": ()} if "wrappers" in env else {}
        if not self._owns_env(saved.env):
            _refuse_code(saved.env.model_copy(update=named), "id" in env, self._whose)
        if "algo" not in given:
            self._allowed("learner", saved.algo)
        again = validate(given).encoders.values()
        for encoder in (each for each in saved.encoders.values() if each not in again):
            self._allowed("encoder", encoder)

    def check_restart(self, config: Config) -> None:
        """A run that never saved starts over, which opens whatever files its settings name."""
        claim = _start_claim(config)
        outside = any(name for names in claim.arguments for name in names)
        if outside and not (self._granted is True or _is_signed(self._folder, claim)):
            raise Untrusted("this run has no checkpoint yet, and starts from files outside it.")

    @property
    def _whose(self) -> str:
        if not self.trained_here:
            return ""
        return (
            " You trained this run, but its file or its arguments have changed since, or the file "
            "is being looked for from another folder."
        )

    def _recalled(self, place: str, saved: CodeRef) -> CodeRef:
        return self.code[place] if self.code.get(place) == saved else saved

    def _allowed(self, role: str, ref: CodeRef) -> CodeRef:
        if ref.is_code and not (
            self._granted is True or _is_signed(self._folder, _code_claim(ref))
        ):
            raise Untrusted(
                f"this run's {role} is Python code, {ref!r}, which wasn't imported.{self._whose}"
            )
        return ref

    def _restore_private(self, state: State) -> None:
        """A policy holds no secrets or private paths, but the settings of its run do."""
        try:
            config = self._folder.read_config()
        except InputError:
            return
        private, shared = (
            json.loads(x.model_dump_json(include=PRIVATE))
            for x in (config.env, config.env.for_sharing())
        )
        if all(state["env"].get(key) == value for key, value in shared.items()):
            state["env"] |= private
        for name, team in state["teams"].items():
            model, encoder = team["design"]["model"], config.for_team(name).model.encoder
            if model["encoder"] == encoder.for_sharing():
                model["encoder"] = encoder

    def _owns_env(self, env: EnvSettings) -> bool:
        """Whether these settings are the user's, and unedited in config.toml too."""
        if _is_signed(self._folder, _env_claim(env)):
            with contextlib.suppress(InputError):
                return _is_signed(self._folder, _env_claim(self._folder.read_config().env))
        return False


def code_in(config: Config) -> dict[str, CodeRef]:
    """Every reference in the settings, by its place."""
    refs = {"env": config.env.id, "algo": config.algo}
    refs |= {f"wrapper {index}": ref for index, ref in enumerate(config.env.wrapper_refs)}
    return refs | {f"encoder {team}": ref for team, ref in config.encoders.items()}


def remember(run: PathLike, code: Mapping[str, CodeRef]) -> None:
    """An environment instance is the user's to let go of, so it isn't kept alive."""
    _GIVEN[RunFolder(run).path.resolve()] = {
        place: (str(ref), weakref.ref(ref.target) if ref.is_instance else ref.load)
        for place, ref in code.items()
        if ref.target is not None
    }


def claim_run(folder: RunFolder, config: Config, encoders: Iterable[str]) -> None:
    """Sign what the run names as the user's own."""
    code = map(_code_claim, {config.algo, config.model.encoder, *encoders})
    _sign(folder, [_TRAINED, _env_claim(config.env), _start_claim(config), *code])


def _code_claim(name: str) -> Claim:
    return Claim("code", (name,))


def _env_claim(env: EnvSettings) -> Claim:
    expressions = [env.game.score, env.game.over] if env.game.score or env.game.over else []
    return Claim("env", (env.id, *env.wrapper_refs), [env.kwargs, env.wrappers, *expressions])


def _start_claim(config: Config) -> Claim:
    weights = [config.for_team(name).model.weights for name in ("", *config.teams)]
    return Claim("start", (), [weights, [team.load for team in config.teams.values()]])


def _check_reachable(role: str, ref: CodeRef, argument: str = "") -> CodeRef:
    """`argument` is the one by which the user can give it again, if there is one."""
    if ref.importable or ref.at_hand is not None:
        return ref
    if argument:
        raise InputError(
            f"this run's {role} has no name that can be imported. Give it with "
            f"{flag(argument, 'path/file.py:name')}"
        )
    raise InputError(
        f"this run's {role}, {ref!r}, was defined in the script or notebook that trained it. "
        "Open the run from there, or define it in a module of its own before you train."
    )


def _refuse_code(saved: EnvSettings, named: bool, whose: str) -> None:
    """Naming the environment again accepts its arguments too, so the refusal shows them."""
    reasons = []
    if saved.id.is_code and not (named or saved.id.is_whole_game):
        reasons.append(f"environment is Python code, {saved.id!r}, which wasn't imported")
    if saved.id.is_whole_game and not named:
        reasons.append(f"environment is a game's own code, {saved.id!r}, which wasn't run")
    if expressions := [each for each in (saved.game.score, saved.game.over) if each]:
        reasons.append(f"game.score and game.over are code: {expressions!r:.1000}")
    if (risky := dict(filter(_may_name_files, saved.kwargs.items()))) and not named:
        reasons.append(f"env.kwargs may name files or code: {risky!r:.1000}")
    if saved.wrappers:
        reasons.append(f"env.wrappers are Python code: {list(saved.wrappers)!r:.1000}")
    if reasons:
        enough = None if saved.wrappers or expressions else str(saved.id)
        raise Untrusted(f"this run's {', and its '.join(reasons)}.{whose}", enough)


def _may_name_files(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_may_name_files, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(re.search(r"[/\\:.~]", value))


def _sign(folder: RunFolder, claims: Iterable[Claim]) -> None:
    """With no home folder to keep a key in, the run stays a stranger's."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _key_path()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # runs may start together
            if not _key():
                path.touch(0o600)
                path.write_bytes(secrets.token_bytes(KEY_BYTES))
    if key := _key():
        marks = _marks(folder) | {_mark(key, claim) for claim in claims}
        write_atomically(folder.inside(SIGNATURES), b"\n".join(sorted(marks)))


def _is_signed(folder: RunFolder, claim: Claim) -> bool:
    key, marks = _key(), _marks(folder)
    return bool(key and marks) and _mark(key, claim) in marks


def _key_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "pixelpg", "key")


def _key() -> bytes:
    with contextlib.suppress(OSError, RuntimeError):
        if len(key := _key_path().read_bytes()) == KEY_BYTES:
            return key
    return b""


def _marks(folder: RunFolder) -> set[bytes]:
    with contextlib.suppress(OSError, InputError), folder.inside(SIGNATURES).open("rb") as file:
        return set(file.read(MAX_BYTES).split())
    return set()


def _mark(key: bytes, claim: Claim) -> bytes:
    sources = [_source(CodeRef(name).location) for name in claim.references]
    text = json.dumps([*claim, sources], sort_keys=True, default=str)
    return hmac.new(key, text.encode(), "sha256").hexdigest().encode()


def _source(location: str) -> tuple[str, str] | None:
    """The file that importing this would run, and its checksum."""
    with contextlib.suppress(OSError, ValueError, ImportError, RuntimeError):
        name = location if CodeRef(location).is_whole_game else _module_file(location)
        if name and (path := Path(name).expanduser().resolve()).is_file():
            with path.open("rb") as file:
                return str(path), hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _module_file(module: str) -> str | None:
    """Found part by part, since `find_spec` would import the packages on the way."""
    if module == "__main__":  # is running already
        return None
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    top, *parts = module.split(".")
    spec = importlib.util.find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return spec.origin if spec else None
