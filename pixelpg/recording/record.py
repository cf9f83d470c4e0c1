"""Record a policy at play, as a GIF or an MP4."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from pixelpg.envs.backends.choose import shares_a_process
from pixelpg.envs.make import EnvLike, make_single
from pixelpg.errors import InputError, flag
from pixelpg.evaluation.episodes import Evaluator, Transition, check_episodes, play
from pixelpg.evaluation.matches import Against, Match, Opponent
from pixelpg.evaluation.reports import ShownPath
from pixelpg.nets.policy import make_policy
from pixelpg.progress import progress
from pixelpg.recording import drawing
from pixelpg.recording.camera import Camera
from pixelpg.recording.overlays import Dashboard, parse_overlays
from pixelpg.recording.video import write_video
from pixelpg.storage.files import PathLike, checked_file
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import RunFolder
from pixelpg.storage.trust import Trust

MAX_TILES, MAX_TILED_WIDTH = 36, 1720
CAPTION_HEIGHT = 36


def record(
    run: PathLike,
    out: PathLike,
    *,
    env: EnvLike = None,
    episodes: int = 1,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    overlay: str | Iterable[str] | None = None,
    grid: bool = False,
    before_after: bool = False,
    trust: bool = False,
    against: Against = None,
) -> Path:
    """Write the episodes that `evaluate` plays with this seed to a `.gif` or `.mp4`.

    They follow one another, or with `grid` play at once. `before_after` puts an early
    checkpoint, or an untrained network if none is kept, beside the policy. `overlay` names any of
    policy, value, saliency and input. `against` takes the other seats, as in `evaluate`.
    """
    check_episodes(episodes, seed)
    path, overlays = checked_file(out, (".gif", ".mp4")), parse_overlays(overlay)
    if grid and before_after:
        raise InputError(
            f"{flag('grid')} and {flag('before_after')} both split the picture. Choose one."
        )
    if grid and episodes > MAX_TILES:
        raise InputError(f"a grid holds up to {MAX_TILES} episodes. Lower {flag('episodes')}.")
    saved = load_policy(run, trust)
    cast = _then_and_now(run, saved, trust) if before_after else [(saved, "")]
    cast *= episodes if grid else 1
    settings = Trust(run, trust).env(saved.env, env)
    opponent = Opponent.of(against, saved.specs, [settings, saved.env], trust)
    evaluator = Evaluator(saved, settings, max_steps, opponent=opponent)
    if len(cast) > 1 and (
        settings.id.is_instance or not shares_a_process(settings, evaluator.trial)
    ):
        raise InputError(
            f"{flag('grid')} and {flag('before_after')} need several copies of the environment in "
            "one process, and there can be only one of this. Leave that out."
        )
    with contextlib.ExitStack() as stack:
        clips = [
            stack.enter_context(contextlib.closing(Clip(policy, evaluator, overlays, caption)))
            for policy, caption in cast
        ]
        advance = stack.enter_context(progress("Frames", None))

        def film() -> Iterator[np.ndarray]:
            for turn in range(1 if grid else episodes):
                streams = [c.frames(i if grid else turn, seed, greedy) for i, c in enumerate(clips)]
                for frames in _in_step(streams):
                    yield _tiled(frames)
                    advance()

        write_video(path, film(), clips[0].fps)
    return ShownPath(path)


def _then_and_now(run: PathLike, saved: SavedPolicy, trust: bool) -> list[tuple[SavedPolicy, str]]:
    folder = RunFolder(run)
    checkpoints = folder.checkpoints() if folder.path.is_dir() else []
    then = load_policy(checkpoints[0], trust) if checkpoints else saved
    caption = f"After {then.step:,} steps" if then.step else "Before training"
    if then.step > saved.step / 2:  # a long run keeps only late checkpoints, which all play alike
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            fresh = {
                name: make_policy(each.team, each.spec) for name, each in saved.policies.items()
            }
        then, caption = SavedPolicy(saved.specs, saved.env, fresh, 0), "An untrained network"
    return [(then, caption), (saved, f"After {saved.step:,} steps")]


def _tiled(frames: list[np.ndarray]) -> np.ndarray:
    picture = drawing.tile(frames)
    height, width = picture.shape[:2]
    if len(frames) == 1 or width <= MAX_TILED_WIDTH:
        return picture
    return drawing.resize(picture, height * MAX_TILED_WIDTH // width, MAX_TILED_WIDTH)


class Clip:
    """One policy in one environment, as a stream of finished frames."""

    def __init__(
        self, saved: SavedPolicy, evaluator: Evaluator, overlays: Sequence[str], caption: str = ""
    ) -> None:
        env = make_single(evaluator.settings, film=True)
        self._camera = Camera(env, saved.specs, evaluator.settings.frame_skip)
        self._envs = evaluator.watched(env, self._camera.watch)
        self._dashboard = Dashboard(overlays, self._camera.action_names) if overlays else None
        self._saved, self._caption = saved, caption
        self._seat = ""
        self._cards: np.ndarray | None = None
        self._banner: np.ndarray | None = None
        self._game_height = 0
        self.score = 0.0  # of the latest episode that has ended
        self.steps = 0  # of the episode that is playing
        self.fps = self._camera.fps

    def frames(self, episode: int, seed: int, greedy: bool) -> Iterator[np.ndarray]:
        """The episode that `eval` plays under this number and seed."""
        film, self.steps = self._camera.film, 0
        if isinstance(self._envs, Match):
            seats, self._banner = list(self._saved.specs.agents), None
            self._seat = f"The agent is {seats[episode % len(seats)]}"
        for transition in play(self._saved, self._envs, [episode], seed, greedy):
            self._game_height = self._game_height or (len(film[0]) if film else 0)
            self._draw_cards(transition)
            self.steps += 1
            for ended in transition.after.episodes:
                self.score = ended.score
            # A still of the state after this step belongs beside the next decision.
            held = 0 if self._camera.animated or transition.after.episodes else 1
            while len(film) > held:
                yield self._compose(film.pop(0))

    def close(self) -> None:
        self._envs.close()

    def _draw_cards(self, transition: Transition) -> None:
        if self._dashboard is None:
            return
        specs, rows = self._saved.specs, transition.before.teams
        live = np.concatenate([rows[name].live for name in specs.teams])
        seat = self._envs.seats[0] if isinstance(self._envs, Match) else int(live.argmax())
        if not live[seat] and self._cards is not None:  # the opponent's turn
            return
        team, member = specs.seats[seat]
        agent = specs.teams[team].agents[member] if specs.multi_agent else ""
        self._cards = self._dashboard.draw(
            transition.actors[team], member, self._game_height, agent
        )

    def _compose(self, frame: np.ndarray) -> np.ndarray:
        if self._cards is not None:
            height = max(len(frame), len(self._cards))
            parts = [_pad(frame, height, 0), _pad(self._cards, height, drawing.GAP)]
            frame = np.concatenate(parts, axis=1)
        if not (caption := ". ".join(filter(None, [self._caption, self._seat]))):
            return frame
        if self._banner is None:
            canvas = drawing.Canvas(frame.shape[1], CAPTION_HEIGHT)
            canvas.text(14, CAPTION_HEIGHT / 2, caption, drawing.TEXT, 18)
            self._banner = canvas.picture()
        return np.concatenate([self._banner, frame])


def _pad(picture: np.ndarray, height: int, left: int) -> np.ndarray:
    top = (height - len(picture)) // 2
    return drawing.border(picture, (top, height - len(picture) - top, left, 0))


def _in_step(streams: Sequence[Iterator[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """A frame from each stream. One that has ended holds its last until they all have."""
    latest: dict[int, np.ndarray] = {}
    while True:
        new = {i: f for i, stream in enumerate(streams) if (f := next(stream, None)) is not None}
        if not new:
            return
        latest |= new
        yield list(latest.values())
