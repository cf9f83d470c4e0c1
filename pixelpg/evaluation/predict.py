"""Ask a policy what it would do on seeing image files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pixelpg.errors import InputError, log
from pixelpg.evaluation.images import images_in, read_image
from pixelpg.nets.actor import Actor
from pixelpg.nets.policy import Policy
from pixelpg.preprocessing import frames
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.specs import Picture
from pixelpg.storage.outputs import natural_key, progress
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import PathLike, as_path


def predict(
    run: PathLike,
    images: PathLike | Iterable[PathLike],
    allow_truncated: bool = False,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """The greedy action and the probabilities for each image, as in `predict --json`."""
    policy, spec = _camera_policy(load_policy(run, trust))
    codec, sizes = ActionCodec(policy.team.actions), policy.team.actions.choices
    if policy.team.masked:
        log.warning("images carry no action mask, so every action is taken to be legal.")
    episodes = _episodes(images, in_order=spec.stack > 1 or policy.carry_size > 0)
    actor = Actor(policy, 1)
    results = []
    with progress("Images", sum(map(len, episodes))) as advance:
        for paths in episodes:
            stack = np.zeros(spec.shape, spec.dtype)
            for index, path in enumerate(paths):
                stack = frames.push(stack, _frame(spec, read_image(path, allow_truncated)))
                first = np.array([index == 0])
                action, chances = actor.decide([stack[None]], codec.all_legal[None], first)
                rows = [row[:size].tolist() for row, size in zip(chances[0], sizes, strict=True)]
                results.append(
                    {
                        "path": str(path),
                        "action": _plain(codec.decode(action[0])),
                        "probabilities": rows[0] if len(rows) == 1 else rows or None,
                    }
                )
                advance()
    return results


def _camera_policy(saved: SavedPolicy) -> tuple[Policy, Picture]:
    policy, *others = saved.policies.values()
    spec, *more = policy.team.inputs
    if others:
        reason = "this run has several teams"
    elif more or not isinstance(spec, Picture):
        reason = "this policy observes " + ("more than a picture" if more else "no picture")
    elif spec.source_channels not in (1, 3):
        reason = f"this policy observes {spec.source_channels} channels, neither grey nor RGB"
    else:
        return policy, spec
    raise InputError(
        f"{reason}, so an image isn't enough. In Python, give the whole observation to "
        "pixelpg.load(RUN).act."
    )


def _episodes(images: PathLike | Iterable[PathLike], in_order: bool) -> list[list[Path]]:
    """Where order matters, each folder is an episode and the loose files are one more."""
    given = [images] if isinstance(images, str | os.PathLike) else images
    paths = [as_path(image, "an image (arrays go to `load(run).predict`)") for image in given]
    if not in_order:
        return [images_in(path) if path.is_dir() else [path] for path in paths]
    loose = sorted((path for path in paths if not path.is_dir()), key=natural_key)
    return [loose, *(images_in(path) for path in paths if path.is_dir())]


def _frame(spec: Picture, picture: np.ndarray) -> np.ndarray:
    """The image's black and white stand for the ends of the observation's range."""
    if spec.source_channels == 1:
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    if spec.crop:  # which is in the pixels of the environment's own picture
        height, width = spec.source_shape[spec.height_axis : spec.height_axis + 2]
        picture = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    if picture.dtype != spec.dtype:
        picture = np.rint(picture) if spec.dtype == np.uint8 else picture
        picture = picture.astype(spec.dtype)
    as_saved = {"path": (), "source_shape": picture.shape, "height_axis": 0, "low": 0, "high": 255}
    return frames.prepare(spec.model_copy(update=as_saved), picture)


def _plain(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _plain(part) for key, part in action.items()}
    return list(map(_plain, action)) if isinstance(action, tuple) else np.asarray(action).tolist()
