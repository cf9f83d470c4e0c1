"""One policy in one environment, as a stream of finished frames."""

from collections.abc import Iterator, Sequence

import numpy as np

from pixelpg.envs.runner import watched
from pixelpg.evaluation.evaluator import Evaluator, Transition, play
from pixelpg.recording import drawing
from pixelpg.recording.camera import Camera
from pixelpg.recording.overlays import Dashboard
from pixelpg.storage.policies import SavedPolicy

CAPTION_HEIGHT = 36


class Clip:
    def __init__(
        self, saved: SavedPolicy, evaluator: Evaluator, overlays: Sequence[str], caption: str = ""
    ) -> None:
        env = evaluator.factory.make_single(film=True)
        self._camera = Camera(env, saved.layout, evaluator.factory.settings.frame_skip)
        self._envs = watched(env, evaluator.rules, self._camera.watch)
        self._dashboard = Dashboard(overlays, self._camera.action_names) if overlays else None
        self._saved, self._caption = saved, caption
        self._cards: np.ndarray | None = None
        self._banner: np.ndarray | None = None
        self._game_height = 0
        self.score = 0.0  # of the latest episode that has ended
        self.steps = 0  # of the episode that is playing
        self.fps = self._camera.fps

    def frames(self, episode: int, seed: int, greedy: bool) -> Iterator[np.ndarray]:
        """The episode that `eval` plays under this number and seed."""
        film, self.steps = self._camera.film, 0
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
        layout, rows = self._saved.layout, transition.before.teams
        team = next(name for name in layout.teams if rows[name].live.any())
        member = int(rows[team].live.argmax())
        agent = layout.teams[team].agents[member] if layout.multi_agent else ""
        self._cards = self._dashboard.draw(
            transition.actors[team], member, self._game_height, agent
        )

    def _compose(self, frame: np.ndarray) -> np.ndarray:
        if self._cards is not None:
            height = max(len(frame), len(self._cards))
            parts = [_pad(frame, height, 0), _pad(self._cards, height, drawing.GAP)]
            frame = np.concatenate(parts, axis=1)
        if not self._caption:
            return frame
        if self._banner is None:
            canvas = drawing.Canvas(frame.shape[1], CAPTION_HEIGHT)
            canvas.text(14, CAPTION_HEIGHT / 2, self._caption, drawing.TEXT, 18)
            self._banner = canvas.picture()
        return np.concatenate([self._banner, frame])


def _pad(picture: np.ndarray, height: int, left: int) -> np.ndarray:
    top = (height - len(picture)) // 2
    return drawing.border(picture, (top, height - len(picture) - top, left, 0))


def side_by_side(streams: Sequence[Iterator[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """A frame from each stream. One that has ended holds its last until they all have."""
    latest: dict[int, np.ndarray] = {}
    while True:
        new = {i: f for i, stream in enumerate(streams) if (f := next(stream, None)) is not None}
        if not new:
            return
        latest |= new
        yield list(latest.values())
