"""Read image files as people save them."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps

from pixelpg.errors import InputError, log
from pixelpg.storage.outputs import natural_key

# Named, so that no file reaches a rarer decoder or one that runs another program.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
SUFFIXES: tuple[str, ...] = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".tif")
SUFFIXES += (".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif")
MAX_PIXELS = 64_000_000
_UNREADABLE = OSError, ValueError, SyntaxError, EOFError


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
    except InputError:
        raise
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
            "--allow-truncated."
        )
    log.warning(f"{path} is cut off or damaged; the missing part was filled in.")
    return picture


def _decode(path: Path) -> np.ndarray:
    too_large = InputError(f"{path} is too large: over {MAX_PIXELS:,} pixels. Scale it down.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's own, about size and odd metadata
        try:
            built = [name for name in FORMATS if name in Image.registered_extensions().values()]
            with Image.open(path, formats=built) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                image.load()
                picture = _to_rgb(ImageOps.exif_transpose(image), image.format)
                if image.format != "MPO" and getattr(image, "is_animated", False):
                    log.warning(f"{path} has several frames; only the first was read.")
                return picture
        except Image.DecompressionBombError:
            raise too_large from None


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
