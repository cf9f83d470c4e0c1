"""Change the pictures that a policy sees, to learn how much its score depends on them."""

from collections.abc import Callable

import cv2
import numpy as np

from pixelpg.preprocessing.preprocessor import RawStep

Change = Callable[[np.ndarray], np.ndarray]  # of a frame from 0 to 255, with its channels last


def perturbations(seed: int) -> dict[str, Change]:
    """What another screen, camera or codec might do."""
    rng = np.random.default_rng(seed)
    return {
        "brighter_1": lambda x: x + 1.0,
        "brighter_3": lambda x: x + 3.0,
        "brighter_10": lambda x: x + 10.0,
        "darker_10_percent": lambda x: x * 0.9,
        "noise_2": lambda x: x + rng.normal(0, 2, x.shape),
        "jpeg_90": _through_jpeg,
        "shift_1": lambda x: np.concatenate([x[:, :1], x[:, :-1]], axis=1),
    }


def changing(change: Change) -> Callable[[RawStep], None]:
    """For `EnvBatch`'s `watch`. It changes each frame once it is resized, before it is stacked."""

    def changed(frame: np.ndarray) -> np.ndarray:
        new = change(frame).clip(0, 255)
        return (new.round() if frame.dtype == np.uint8 else new).astype(frame.dtype)

    def watch(raw: RawStep) -> None:
        for at in zip(*raw.present.nonzero(), strict=True):
            raw.frames[at] = [changed(x) if x.ndim == 3 else x for x in raw.frames[at]]

    return watch


def _through_jpeg(frame: np.ndarray) -> np.ndarray:
    parts = [frame] if frame.shape[2] == 3 else np.dsplit(frame, frame.shape[2])
    quality = cv2.IMWRITE_JPEG_QUALITY, 90
    files = [cv2.imencode(".jpg", x[..., ::-1].astype(np.uint8), quality)[1] for x in parts]
    decoded = [np.asarray(cv2.imdecode(file, cv2.IMREAD_UNCHANGED)) for file in files]
    return np.dstack([np.atleast_3d(x)[..., ::-1] for x in decoded])
