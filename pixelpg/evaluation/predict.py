"""Ask a policy what it would do on seeing image files, as people save them."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps

from pixelpg.agent import Agent
from pixelpg.errors import InputError, flag, log
from pixelpg.nets.policy import Policy
from pixelpg.preprocessing import frames
from pixelpg.progress import progress
from pixelpg.specs import SOLO, AgentSpecs, Picture
from pixelpg.storage.files import PathLike, natural_key
from pixelpg.storage.policies import SavedPolicy, load_policy
from pixelpg.storage.runs import as_path

# Named, so that no file reaches a rarer decoder or one that runs another program.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif"),
)
AS_SAVED: dict[str, Any] = {"path": (), "height_axis": 0, "low": 0, "high": 255}
MAX_PIXELS = 64_000_000
_UNREADABLE = OSError, ValueError, SyntaxError, EOFError


def predict(
    run: PathLike,
    images: PathLike | Iterable[PathLike],
    allow_truncated: bool = False,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """The greedy action and the probabilities for each image, as in `predict --json`."""
    saved = load_policy(run, trust)
    policy, spec = _camera_policy(saved)
    if policy.team.masked:
        log.warning("images carry no action mask, so every action is taken to be legal.")
    episodes = _episodes(images, in_order=spec.stack > 1 or policy.carry_size > 0)
    agent, results = _agent_for_frames(saved, policy, spec), []
    with progress("Images", sum(map(len, episodes))) as advance:
        for paths in episodes:
            agent.reset()
            for path in paths:
                frame = _frame(spec, read_image(path, allow_truncated))
                action, probabilities, _ = agent.predict(frame)
                each = {"action": _plain(action), "probabilities": _plain(probabilities)}
                results.append({"path": str(path), **each})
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


def _agent_for_frames(saved: SavedPolicy, policy: Policy, spec: Picture) -> Agent:
    """One member of the team, whose observation is a frame that is already cropped and resized."""
    ready = {"source_shape": (*spec.size, spec.channels), "source_dtype": spec.dtype.name}
    picture = spec.model_copy(update=ready | AS_SAVED | {"crop": ()})
    team = policy.team.model_copy(update={"agents": (SOLO,), "inputs": (picture,)})
    policy.team = team
    return Agent(SavedPolicy(AgentSpecs(teams={SOLO: team}), saved.env, {SOLO: policy}, saved.step))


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
        height, width = spec.source_size
        picture = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    if picture.dtype != spec.dtype:
        picture = np.rint(picture) if spec.dtype == np.uint8 else picture
        picture = picture.astype(spec.dtype)
    return frames.prepare(
        spec.model_copy(update=AS_SAVED | {"source_shape": picture.shape}), picture
    )


def _plain(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _plain(part) for key, part in action.items()}
    return (
        list(map(_plain, action))
        if isinstance(action, tuple | list)
        else np.asarray(action).tolist()
    )


def images_in(folder: Path) -> list[Path]:
    """In natural order, less hidden files such as macOS leaves beside each picture."""
    files = sorted(filter(Path.is_file, folder.glob("[!.]*")), key=natural_key)
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(f"there are no images in {folder}. Names end in {', '.join(SUFFIXES)}.")
    if others := [path.name for path in files if path.suffix.lower() not in SUFFIXES]:
        log.warning(
            f"{len(others):,} of the files in {folder} were left out, such as {others[0]}. The "
            f"names of images end in {', '.join(SUFFIXES)}."
        )
    return images


def read_image(path: Path, allow_truncated: bool = False) -> np.ndarray:
    """Upright HxWx3 RGB from 0 to 255: uint8, or float32 for a deeper grey picture."""
    if not path.is_file():
        raise InputError(f"there is no image at {path}. Check the path.")
    try:
        return _decode(path)
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is too large: over {MAX_PIXELS:,} pixels. Scale it down."
        ) from None
    except _UNREADABLE as error:
        reason = error
    try:
        with _reading_truncated():
            picture = _decode(path)
    except _UNREADABLE:
        raise InputError(
            f"{path} is cut off, damaged or no image ({reason}). Save it again as PNG, JPEG, "
            "WebP or GIF."
        ) from None
    if not allow_truncated:
        raise InputError(
            f"{path} is cut off or damaged. Save it again, or read what is there with "
            f"{flag('allow_truncated')}."
        )
    log.warning(f"{path} is cut off or damaged; the missing part was filled in.")
    return picture


def _decode(path: Path) -> np.ndarray:
    built = [name for name in FORMATS if name in Image.registered_extensions().values()]
    # Pillow's own warnings are about size and odd metadata.
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=built) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        picture = _to_rgb(ImageOps.exif_transpose(image), image.format)
        if image.format != "MPO" and getattr(image, "is_animated", False):
            log.warning(f"{path} has several frames; only the first was read.")
        return picture


def _to_rgb(image: Image.Image, kind: str | None) -> np.ndarray:
    if image.mode.startswith("I"):  # `convert` would clip these at 255 instead of scaling them
        values, white = np.asarray(image).clip(min=0), 65535
        if image.mode == "I" and kind == "TIFF":  # 32 bits hold any range, and don't say which
            white = next(most for most in (255, 65535, 2**31 - 1) if values.max() <= most)
        grey = values.astype(np.float32) / np.float32(white / 255)
        return np.repeat(grey[..., None], 3, axis=2)
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with contextlib.suppress(ImageCms.PyCMSError):  # then the inks are read as ideal ones
            inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


@contextlib.contextmanager
def _reading_truncated() -> Iterator[None]:
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before
