"""What a dataset says about the game in which it was logged, and whether that fits another."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.identity import Game
from pixelpg.envs.make import atari_arguments
from pixelpg.errors import InputError
from pixelpg.specs import Actions, AgentSpecs


class Origin(BaseModel):
    """Every field is optional, as a user's own logs have none."""

    env: str | None = None
    game: Game = Game()
    atari_game: str | None = None
    frame_skip: int | None = None
    actions: Actions | None = None
    step: int | None = None
    seed: int | None = None

    def check_fit(self, folder: Path, actions: Actions, env: EnvSettings) -> None:
        logged = f"{folder} was logged" + (f" in {self.env}" if self.env else "")
        fix = "Use logs of the same game."
        if self.actions and _outline(self.actions) != _outline(actions):
            raise InputError(
                f"{logged} with the actions {_outline(self.actions)}, but {env.id} has "
                f"{_outline(actions)}. {fix}"
            )
        if self.atari_game and atari_game(env) not in (None, self.atari_game):
            raise InputError(f"{logged}, which is another game than {env.id}. {fix}")
        if self.frame_skip not in (None, skip := frame_skip(env)):
            raise InputError(
                f"{logged} with env.frame_skip={self.frame_skip}, but this run has "
                f"env.frame_skip={skip}. Log and train with the same."
            )

    def differences(self, env: EnvSettings, game: Game) -> Iterator[str]:
        """Where either's code isn't known, their names decide. Atari's games have several each."""
        names = {name.rpartition(":")[2] for name in (self.env or env.id, env.id)}
        if len(names) > 1 and not (self.atari_game or (self.game.code and game.code)):
            yield f"the logs are of {self.env}, and this run is of {env.id.for_sharing()}"
        for part in self.game.differences(game):
            yield f"the logs are of a game with other {part} than this run's"


def frame_skip(env: EnvSettings) -> int:
    """An Atari game may be told to skip frames itself."""
    own = env.kwargs.get("frameskip") if atari_game(env) and env.frame_skip == 1 else None
    return own if isinstance(own, int) else env.frame_skip


def atari_game(env: EnvSettings) -> str | None:
    return atari_arguments(env).get("game")


def check_solo(specs: AgentSpecs) -> None:
    if specs.multi_agent:
        raise InputError(
            "datasets hold the episodes of one agent, and this game has several. Train, score and "
            "watch them in their environment."
        )


def _outline(actions: Actions) -> str:
    if actions.children:
        names = [f"{key}: " for key in actions.keys] or [""] * len(actions.children)
        pairs = zip(names, actions.children, strict=True)
        return f"({', '.join(name + _outline(child) for name, child in pairs)})"
    spans = (f"{low:g} to {high:g}" for low, high in zip(actions.low, actions.high, strict=True))
    return f"{'a Box of ' * (actions.kind == 'box')}[{', '.join(spans)}]"
