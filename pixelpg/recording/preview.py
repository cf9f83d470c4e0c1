"""Draw what the network sees: a row for each input, and a column for each step."""

import io

import numpy as np
from matplotlib.figure import Figure

from pixelpg.envs.random_play import NamedInputs
from pixelpg.recording import drawing

MOST_INPUTS, MOST_PLANES = 8, 16
CELL_INCHES = 2.4


def draw_png(inputs_at: dict[int, NamedInputs]) -> bytes:
    names = sorted(inputs_at[0], key=lambda name: inputs_at[0][name].ndim == 1)[:MOST_INPUTS]
    size = CELL_INCHES * len(inputs_at), CELL_INCHES * len(names) + 0.3
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(names), len(inputs_at), squeeze=False, sharey="row")
    for name, row in zip(names, grid, strict=True):
        row[0].set_ylabel(name, fontsize=8, parse_math=False)
        for (step, inputs), axes in zip(inputs_at.items(), row, strict=True):
            values = inputs[name]
            axes.set_title(f"step {step}", fontsize=9)
            if values.ndim == 1:
                axes.stairs(values, fill=True)
            else:
                axes.imshow(montage(values), interpolation="nearest")
                axes.set(xticks=[], yticks=[])
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def montage(picture: np.ndarray) -> np.ndarray:
    """Tile the channels, oldest frame first: in threes as colour if they divide so, else grey."""
    planes = drawing.planes(picture, 1 if picture.shape[2] % 3 else 3)
    return drawing.tile(planes[:MOST_PLANES], gap=1, fill=(255, 255, 255))
