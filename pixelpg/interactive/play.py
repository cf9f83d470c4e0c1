"""A person plays with the keyboard, and the episodes are logged, or against an opponent."""

import contextlib
import enum
from collections import deque
from typing import Any

import numpy as np

from pixelpg.config.settings import EnvSettings
from pixelpg.datasets.logger import Logger
from pixelpg.envs.backends.serial import SerialBackend
from pixelpg.envs.batch import SEED_HALF, EnvBatch, Episode, TimeStep
from pixelpg.envs.emulator import ale_of
from pixelpg.envs.make import make_single
from pixelpg.envs.wrappers import find_method
from pixelpg.errors import InputError, log
from pixelpg.evaluation.matches import Match, Opponent
from pixelpg.games.slingshot.env import SlingshotEnv, aimed
from pixelpg.interactive.keys import Controls, joystick
from pixelpg.interactive.window import Closed, Window
from pixelpg.preprocessing.preprocessor import RawStep
from pixelpg.recording import drawing
from pixelpg.recording.camera import Camera
from pixelpg.specs import SOLO, AgentSpecs

REPLY_FPS = 2.5  # of turns, so that a person sees one move before the next
OUTCOMES = {1: "You win", 0: "A draw", -1: "You lose"}
REAL_TIME_FPS = 20  # a game that declares so many frames a second is taken to be one that moves


class KeyboardGame:
    """One environment as training makes it, in a window."""

    def __init__(
        self,
        window: Window,
        settings: EnvSettings,
        specs: AgentSpecs,
        keys: str | None,
        logger: Logger | None = None,
        opponent: Opponent | None = None,
    ) -> None:
        self._window, self._logger, self._specs = window, logger, specs
        self._env = make_single(settings, film=True)
        self._game = getattr(self._env, "unwrapped", self._env)
        self._camera = Camera(self._env, specs, settings.frame_skip)
        backend = SerialBackend(settings, specs, [self._env])
        self._envs = (
            Match(backend, opponent, settings.max_steps, self._watch)
            if opponent
            else EnvBatch(backend, False, settings.max_steps, watch=self._watch)
        )
        self.close = self._envs.close
        still = self._camera.animated or specs.turns
        moving = not still and self._camera.fps * settings.frame_skip >= REAL_TIME_FPS
        names, teams = (
            self._camera.action_names or _action_names(self._game),
            [*specs.agents.values()],
        )
        self._make_controls = lambda: Controls(teams[self._seat].actions, names, moving)
        self._keys = keys
        self._picture = np.zeros((1, 1, 3), np.uint8)
        self._waiting: deque[str] = deque()  # keys of a game that takes them one at a time

    def play(self, episodes: int | None, seed: int | None) -> list[Episode]:
        """Until so many have ended, or the window is closed. The levels are training's."""
        played: list[Episode] = []
        rng = np.random.default_rng(seed)
        with contextlib.suppress(Closed):
            while len(played) != episodes:
                self._title = f"Episode {len(played) + 1}" + (f" of {episodes}" if episodes else "")
                self._seat = len(played) % len(self._specs.agents)
                if isinstance(self._envs, Match):
                    self._envs.take_seats([len(played)], [rng])
                    self._title += f"    you are {list(self._specs.agents)[self._seat]}"
                if not played or self._specs.multi_agent:  # seats may have other actions
                    self._controls = self._bound()
                    self._window.give_up(self._controls.keys)
                self._last = f"    last score {played[-1].score:.4g}" if played else ""
                self._episode(SEED_HALF + int(rng.integers(SEED_HALF)), played)
        return played

    def _bound(self) -> Controls:
        controls = self._make_controls()
        if self._keys is not None:
            controls.bind_text(self._keys, self._window.key_name)
            return controls
        stick = ale_of(self._env) and self._game.continuous
        if own := joystick if stick else find_method(self._env, "get_keys_to_action"):
            try:
                controls.bind_game(own(), self._window.key_name)
                return controls
            except InputError as error:  # a wrapper may have changed the actions
                log.warning(f"the game's own keys aren't used: {error}.")
                controls = self._make_controls()
        controls.bind_defaults()
        return controls

    def _episode(self, seed: int, played: list[Episode]) -> None:
        self._score, self._started = 0.0, False
        timestep = self._envs.reset([seed])
        try:
            self._show_film()
            while not timestep.episodes:
                timestep = self._step(timestep)
                played += timestep.episodes
                self._show_film()
        except Closed:
            if self._logger and (steps := int(self._envs.lengths[0])) and not timestep.episodes:
                self._logger.finish(truncated=True)
                played.append(Episode(0, self._score, {SOLO: self._score}, steps, True))
            raise
        if self._specs.multi_agent:
            self._waiting.clear()
            self._window.pressed()
            while not self._window.pressed():
                self._show(
                    self._picture, f"    {OUTCOMES[played[-1].result(self._seat)]}: press a key"
                )
                self._window.wait()

    def _step(self, before: TimeStep) -> TimeStep:
        """An opponent overrules the actions of its own seats."""
        actions = {
            name: np.zeros((len(team.agents), team.actions.width), np.float32)
            for name, team in self._specs.teams.items()
        }
        team, member = self._specs.seats[self._seat]
        mask = before.teams[team].mask[member]
        if before.teams[team].live[member]:
            actions[team][member] = self._choose(mask)
        after = self._envs.step(actions)
        if self._logger:
            self._logger.add(actions[team][member], mask)
            for episode in after.episodes:
                self._logger.finish(episode.truncated)
        return after

    def _choose(self, mask: np.ndarray) -> np.ndarray:
        window, controls, note = self._window, self._controls, ""
        while True:
            self._waiting += window.pressed()
            count = len(self._waiting) if controls.real_time else min(1, len(self._waiting))
            pressed = [self._waiting.popleft() for _ in range(count)]
            self._started |= bool(pressed) or not controls.real_time
            playing = self._started and not window.paused
            flat = controls.action(pressed, window.held) if playing else None
            if flat is not None:
                legal = mask[np.arange(len(mask)), flat[: len(mask)].astype(int)]
                if legal.all() or controls.real_time:
                    flat[: len(mask)] = np.where(legal, flat[: len(mask)], mask.argmax(axis=1))
                    return flat
                note = "    that move is illegal"
            if not self._waiting:
                self._show(self._still(), note if self._started else "    press a key to start")
                window.wait()

    def _still(self) -> np.ndarray:
        if isinstance(self._game, SlingshotEnv) and self._controls.status():
            picture = aimed(self._game, int(self._controls.idle[0]))
            return drawing.fit(picture, *self._picture.shape[:2])
        return self._picture

    def _show_film(self) -> None:
        film, timed = self._camera.film, self._controls.real_time or self._camera.animated
        while film:
            self._picture = film.pop(0)
            self._show(self._picture)
            fps = REPLY_FPS if self._specs.turns else self._camera.fps if timed else None
            self._window.wait(fps)

    def _show(self, picture: np.ndarray, note: str = "") -> None:
        status = f"{self._title}    score {self._score:.4g}{self._last}{self._controls.status()}"
        self._window.show(picture, status + note, self._controls.legend())

    def _watch(self, raw: RawStep) -> None:
        self._camera.watch(raw)
        if self._logger:
            self._logger.watch(raw)
        self._score += self._logger.reward if self._logger else raw.reward[0, self._seat]


def _action_names(game: Any) -> list[str]:
    """As Atari's kin and MiniGrid give them."""
    if callable(meanings := getattr(game, "get_action_meanings", None)):
        return [str(name).lower() for name in meanings()]
    members = getattr(game, "actions", None)
    return [each.name.lower() for each in members] if isinstance(members, enum.EnumType) else []  # type: ignore[var-annotated]
