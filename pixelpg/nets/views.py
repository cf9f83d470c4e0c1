"""Ways of showing a picture: centred on the player, shifted, and in other colours."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pixelpg.specs import Picture

FILTERS, KERNEL, STRIDE, PADDING = 16, 6, 4, 1
SHARPNESS = 8.0  # the logit of the best cell. Scenery has about 0.
DEEP_STACK = 4  # frames, of which the oldest can be spared
SEAM = 2.0  # standard deviations that mark the picture's edge, so that it shows after a roll


class Locator(nn.Module):
    """Where the player is: two small convolutions score each cell of the newest frame.

    `planning/player.py` fits it before training. Its weights are buffers, so no learner changes
    them. A new one follows no axis, and so moves nothing.
    """

    filters: Tensor
    bias: Tensor  # for each cell: it takes the still background away
    head: Tensor
    prior: Tensor  # rules out the cells beside the track of a player that moves along one axis
    follows: Tensor  # 1 if the view follows the player down, and likewise across
    seam: Tensor

    def __init__(self, spec: Picture) -> None:
        super().__init__()
        cells = [side // STRIDE for side in spec.size]
        self.register_buffer("filters", torch.zeros(FILTERS, spec.channels, KERNEL, KERNEL))
        self.register_buffer("bias", torch.zeros(1, FILTERS, *cells))
        self.register_buffer("head", torch.zeros(1, FILTERS, 3, 3))
        self.register_buffer("prior", torch.zeros(cells))
        self.register_buffer("follows", torch.zeros(2))
        self.register_buffer("seam", torch.zeros(spec.shape))

    def forward(self, pictures: Tensor) -> Tensor:
        """From stacks, `[N, H, W, C]` from 0 to 255, to pixels from the middle, `[N, 2]`."""
        # Zero weights for the older frames cost less than copying the newest one out.
        older = pictures.shape[3] - self.filters.shape[1]
        filters = functional.pad(self.filters, (0, 0, 0, 0, older, 0))
        features = convolve(pictures.float(), filters).add_(self.bias).relu_()
        return place_of(features, self.head, self.prior, around_best=True)[:, 0] * self.follows

    def centre(self, shown: Tensor, pictures: Tensor) -> Tensor:
        """Roll `shown`, which is made from `pictures`, so that the player is in the middle."""
        centred = shift_pictures(shown, (self(pictures) + 0.5).floor(), self.follows)
        channels = self.filters.shape[1]
        if shown.shape[3] >= DEEP_STACK * channels:
            # What goes on far from the player is easier to learn where it is on the screen. So the
            # oldest plane gives way to the latest motion, unrolled.
            centred[..., :channels] = shown[..., -2 * channels : -channels]
        return centred


def convolve(pictures: Tensor, filters: Tensor) -> Tensor:
    return functional.conv2d(pictures.permute(0, 3, 1, 2), filters, None, STRIDE, PADDING)


def place_of(features: Tensor, heads: Tensor, prior: Tensor, around_best: bool) -> Tensor:
    """Each head's soft argmax, `[N, heads, 2]`. `around_best` leaves out distant look-alikes."""
    scores = (functional.conv2d(features, heads, padding=1).contiguous() + prior).flatten(2)
    # At a fixed sharpness, a head can't settle on the brightest thing before it has seen the rest.
    logits = scores * (SHARPNESS / (scores.amax(2, True).abs() + 0.1))
    heat, places = logits.softmax(2).unflatten(2, prior.shape), []
    for chances in (heat.sum(3), heat.sum(2)):
        centres = cell_centres(chances.shape[2], heat.device)
        if around_best:
            best = chances.argmax(2, keepdim=True).float() * STRIDE + centres[:1]
            chances = chances * ((centres - best).abs() < 2.5 * STRIDE)
        places.append((chances * centres).sum(2, True) / chances.sum(2, True))
    return torch.cat(places, 2)


def cell_centres(cells: int, device: torch.device) -> Tensor:
    """In pixels from the middle of the picture."""
    return (torch.arange(cells, device=device) - (cells - 1) / 2) * STRIDE


def shift_pictures(pictures: Tensor, shifts: Tensor, rolls: Tensor | None = None) -> Tensor:
    """Move pictures, `[N, H, W, C]`. Edges repeat, or wrap around on an axis where `rolls` is 1."""
    count, height, width, _ = pictures.shape
    lines = []
    for axis, side in enumerate((height, width)):
        line = torch.arange(side, device=pictures.device).float() + shifts[:, axis : axis + 1]
        if rolls is not None:  # in floats, since few ONNX runtimes have a remainder
            line = line - ((line + 0.5) / side).floor() * (side * rolls[axis : axis + 1])
        lines.append(line.clamp(0, side - 1).long())
    rows = torch.arange(count, device=pictures.device)[:, None] * height + lines[0]
    pixels = rows[:, :, None] * width + lines[1][:, None, :]
    return pictures.flatten(0, 2).index_select(0, pixels.flatten()).view(pictures.shape)


def draw_tints(rng: np.random.Generator, count: int, channels: int, strength: float) -> np.ndarray:
    """Changes of contrast and brightness, `[count, 2, channels]`. Most is common to all colours."""
    change = rng.uniform(-1, 1, (count, 2, 1)) + rng.uniform(-1, 1, (count, 2, channels)) / 3
    return (change * [[strength], [100 * strength]]).astype(np.float32)


def tint_pictures(pictures: Tensor, tints: Tensor) -> Tensor:
    """Change each frame of a stack alike. The blank ones before an episode's start stay blank."""
    rows, width, channels = pictures.flatten(2).float(), pictures.shape[2], tints.shape[2]
    lit = rows.amax(1).unflatten(1, (width, -1, channels)).amax((1, 3), True) > 0
    gain, offset = ((lit * x[:, None, None]).expand(-1, width, -1, -1) for x in tints.unbind(1))
    tinted = torch.addcmul(offset.flatten(1)[:, None], rows, 1 + gain.flatten(1)[:, None])
    return tinted.clamp_(0, 255).view(pictures.shape)
