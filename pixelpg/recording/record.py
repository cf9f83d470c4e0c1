"""Record a policy at play, as a GIF or an MP4."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from pixelpg.envs.backends import shares_a_process
from pixelpg.envs.factory import EnvLike
from pixelpg.errors import InputError
from pixelpg.evaluation.evaluator import Evaluator, check_episodes
from pixelpg.nets.policy import make_policy
from pixelpg.recording import drawing
from pixelpg.recording.clip import Clip, side_by_side
from pixelpg.recording.overlays import parse_overlays
from pixelpg.recording.video import write_video
from pixelpg.storage.outputs import checked_file, progress
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import PathLike, RunFolder
from pixelpg.storage.trust import factory_for

MAX_TILES, MAX_TILED_WIDTH = 36, 1720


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
) -> Path:
    """Write the episodes that `evaluate` plays with this seed to a `.gif` or `.mp4`.

    They follow one another, or with `grid` play at once. `before_after` puts an early
    checkpoint, or an untrained network if none is kept, beside the policy. `overlay` names any of
    policy, value, saliency and input.
    """
    check_episodes(episodes, seed)
    path, overlays = checked_file(out, (".gif", ".mp4")), parse_overlays(overlay)
    if grid and before_after:
        raise InputError("--grid and --before-after both split the picture. Choose one.")
    if grid and episodes > MAX_TILES:
        raise InputError(f"a grid holds up to {MAX_TILES} episodes. Lower --episodes.")
    saved = load_policy(run, trust)
    cast = _then_and_now(run, saved, trust) if before_after else [(saved, "")]
    cast *= episodes if grid else 1
    evaluator = Evaluator(saved.layout, factory_for(saved.env, env, trust), max_steps)
    factory = evaluator.factory
    if len(cast) > 1 and (factory.single or not shares_a_process(factory, evaluator.env_info)):
        raise InputError(
            "--grid and --before-after need several copies of the environment in one process, "
            "and there can be only one of this. Leave the flag out."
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
                for frames in side_by_side(streams):
                    yield _tiled(frames)
                    advance()

        write_video(path, film(), clips[0].fps)
    return path


def _then_and_now(run: PathLike, saved: SavedPolicy, trust: bool) -> list[tuple[SavedPolicy, str]]:
    folder = RunFolder(run)
    checkpoints = folder.checkpoints() if folder.path.is_dir() else []
    then = load_policy(checkpoints[0], trust) if checkpoints else saved
    caption = f"After {then.step:,} steps" if then.step else "Before training"
    if then.step > saved.step / 2:  # a long run keeps only late checkpoints, which all play alike
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            fresh = {
                name: make_policy(each.team, each.design) for name, each in saved.policies.items()
            }
        then, caption = SavedPolicy(saved.layout, saved.env, fresh, 0), "An untrained network"
    return [(then, caption), (saved, f"After {saved.step:,} steps")]


def _tiled(frames: list[np.ndarray]) -> np.ndarray:
    picture = drawing.tile(frames)
    height, width = picture.shape[:2]
    if len(frames) == 1 or width <= MAX_TILED_WIDTH:
        return picture
    return drawing.resize(picture, height * MAX_TILED_WIDTH // width, MAX_TILED_WIDTH)
