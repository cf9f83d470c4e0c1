"""What passes between an environment and the process in which its game runs."""

import importlib
import os
from typing import NamedTuple

import cv2
import numpy as np

from pixelpg.backend.processes import Failure, Pipe
from pixelpg.errors import PixelpgError, require

LEAST_SIDE = 84  # a picture is halved for as long as both sides keep this many pixels


class Setup(NamedTuple):
    """One game. Its other requests are `reset`, `play`, `describe` and `close`."""

    location: str  # an absolute path, or a URL
    score: str
    over: str
    film: bool


class Report(NamedTuple):
    """The state of a game after some frames."""

    picture: np.ndarray
    whole: np.ndarray | None  # at its full size, for a film
    seconds: float  # on the virtual clock
    score: float  # the last that could be read
    over: bool
    exited: bool
    problem: str  # why an expression has no value just now
    is_wrong: bool  # the score has a value, and it is no number


def halved(picture: np.ndarray) -> np.ndarray:
    """OpenCV halves many times faster than it shrinks by any other factor."""
    while min(picture.shape[:2]) >= 2 * LEAST_SIDE:
        rows, columns = picture.shape[0] // 2, picture.shape[1] // 2
        even = picture[: 2 * rows, : 2 * columns]
        picture = cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA)
    return picture


def serve(module: str, library: str, extra: str, pipe: Pipe) -> None:
    """The main function of a game's process. What the game prints goes nowhere."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    pipe.send(os.getpid())
    try:
        require(library, extra)
        importlib.import_module(module).serve(pipe)
    except PixelpgError as error:
        pipe.send(Failure.of(error))
