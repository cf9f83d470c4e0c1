"""Watch a policy play in a window, and follow a run that is still training."""

import contextlib
import itertools
import time
from collections.abc import Iterable
from pathlib import Path

from pixelpg.envs.make import EnvLike
from pixelpg.errors import InputError, command_line
from pixelpg.evaluation.episodes import Evaluator, check_episodes
from pixelpg.evaluation.matches import Against, Opponent
from pixelpg.interactive.window import Closed, Window
from pixelpg.recording.overlays import parse_overlays
from pixelpg.recording.record import Clip
from pixelpg.storage.files import PathLike
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import POLICY
from pixelpg.storage.trust import Trust

LEGEND = ("Space: pause", "Right: one step")
LOOK_SECONDS = 1.0


def watch(
    run: PathLike,
    *,
    env: EnvLike = None,
    episodes: int | None = None,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    overlay: str | Iterable[str] | None = None,
    trust: bool = False,
    against: Against = None,
) -> list[float]:
    """Show the episodes that `evaluate` plays, until the window is closed. Returns their scores."""
    check_episodes(1 if episodes is None else episodes, seed)
    overlays, newest = parse_overlays(overlay), Newest(run, trust)
    settings, scores = Trust(run, trust).env(newest.saved.env, env), list[float]()
    film = command_line(["pixelpg", "record", str(run), "--out", "play.gif"])
    window = Window(f"pixelpg watch {run}", f"Make a film instead: {film}")
    with contextlib.closing(window), contextlib.suppress(Closed):
        opponent = Opponent.of(against, newest.saved.specs, [settings, newest.saved.env], trust)
        evaluator = Evaluator(newest.saved, settings, max_steps, opponent=opponent)
        with contextlib.closing(Clip(newest.saved, evaluator, overlays)) as clip:
            for episode in itertools.islice(itertools.count(), episodes):
                last, released = f"    last score {scores[-1]:.4g}" if scores else "", 0
                for frame in clip.frames(episode, seed, greedy):
                    while True:
                        newest.look()
                        status = f"Trained for {newest.saved.step:,} steps    episode {episode + 1}"
                        window.show(frame, f"{status}, step {clip.steps:,}{last}", LEGEND)
                        window.wait(clip.fps)
                        for key in window.pressed():
                            window.paused = key == "right" or window.paused ^ (key == "space")
                            released = clip.steps if key == "right" else released
                        if not window.paused or released == clip.steps:
                            break
                scores.append(clip.score)
    return scores


class Newest:
    """A policy whose weights follow its file. Training replaces that whole, at each checkpoint."""

    def __init__(self, run: PathLike, trust: bool) -> None:
        path = Path(run).expanduser()
        self._run, self._trust = run, trust
        self._file = path / POLICY if path.is_dir() else path
        self._version, self._looked = self._stamp(), time.monotonic()
        self.saved: SavedPolicy = load_policy(run, trust)

    def look(self) -> None:
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return
        self._looked, version = time.monotonic(), self._stamp()
        if version in (None, self._version):
            return
        newer = load_policy(self._run, self._trust)
        for name in self.saved.policies.keys() & newer.policies.keys():  # the first is never sharp
            self.saved.policies[name].sharpen(newer.policies[name].spec.sharpen)
        designs = ([p.spec for p in each.policies.values()] for each in (newer, self.saved))
        if newer.specs != self.saved.specs or next(designs) != next(designs):
            raise InputError(f"{self._file} now holds another kind of policy. Watch it anew.")
        for name, policy in self.saved.policies.items():
            policy.load_state_dict(newer.policies[name].state_dict())
        self._version, self.saved.step = version, newer.step

    def _stamp(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._file.stat().st_mtime_ns
        return None
