"""Running statistics for inputs and values. They change only between rollouts."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pixelpg.maths.returns import mean_and_variance

PIXEL_VARIANCE_FLOOR = 16.0  # keeps a pixel that never changed from exploding when it does
PIXEL_CLIP, VECTOR_CLIP = 5.0, 10.0
RIDGE = 10.0  # keeps the amount of a change that hardly shows near zero


class RunningMoments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(shape))

    def update(self, sums: Tensor) -> None:
        """Merge in a batch, given as `moment_sums` (Chan et al. 1979)."""
        mean, variance = mean_and_variance(sums)
        added = sums.flatten()[0]
        self.count += added
        share, gap = added / self.count.clamp(min=1), mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * gap**2)
        self.mean += share * gap


class Steadier(nn.Module):
    """Takes the mean picture away, as bright, as strong and where it is in this frame.

    Still pixels have a large gain, so the least change of the whole picture would drown what moves.
    Each frame is fitted, by least squares, with the mean picture and six ways of changing it.
    """

    # Levels of brightness, a share of the contrast, and pixels down, up, right and left. A larger
    # change is part of the game, and the network sees the rest of it.
    LIMITS = (16.0, 0.2, 1.0, 1.0, 1.0, 1.0)

    limits: Tensor
    patterns: Tensor  # the six changes, and then the mean picture
    fit: Tensor  # from pixels to the amount of each change
    fit_of_mean: Tensor

    def __init__(self, shape: tuple[int, ...], channels: int) -> None:
        """Only the last `channels` are pictures. Those before them are differences."""
        super().__init__()
        self._channels, count, size = channels, len(self.LIMITS), math.prod(shape)
        self.register_buffer("limits", torch.tensor(self.LIMITS), persistent=False)
        self.register_buffer("patterns", torch.zeros(count + 1, size))
        self.register_buffer("fit", torch.zeros(count, size))
        self.register_buffer("fit_of_mean", torch.zeros(count))

    def update(self, mean: Tensor, gain: Tensor) -> None:
        picture = mean[..., -self._channels :]
        padded = functional.pad(picture.permute(2, 0, 1), (1,) * 4, "replicate").permute(1, 2, 0)
        moved = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
        changes = [
            torch.ones_like(picture),
            picture - picture.mean(),
            *(x - picture for x in moved),
        ]
        patterns = functional.pad(torch.stack(changes), (mean.shape[-1] - self._channels, 0))
        self.patterns.copy_(torch.cat([patterns, mean[None]]).flatten(1))
        weighted = self.patterns[:-1] * gain.flatten() ** 2  # still pixels count most
        gram = weighted @ self.patterns[:-1].T + torch.diag(RIDGE / self.limits**2)
        self.fit.copy_(torch.linalg.inv_ex(gram).inverse @ weighted)
        self.fit_of_mean.copy_(self.fit @ mean.flatten())

    def forward(self, values: Tensor) -> Tensor:
        """Changes `values`, `[N, H, W, C]`, in place."""
        amounts = values.flatten(1) @ self.fit.T - self.fit_of_mean
        amounts = functional.pad(
            amounts.minimum(self.limits).maximum(-self.limits), (0, 1), value=1.0
        )
        return values.flatten(1).addmm_(amounts, self.patterns, alpha=-1).view(values.shape)


class InputNormalizer(RunningMoments):
    gain: Tensor
    offset: Tensor

    def __init__(
        self, shape: tuple[int, ...], picture: bool, steadier: Steadier | None = None
    ) -> None:
        super().__init__(shape)
        self.steadier = steadier
        self._floor, self._clip = (
            (PIXEL_VARIANCE_FLOOR, PIXEL_CLIP) if picture else (1e-8, VECTOR_CLIP)
        )
        self.register_buffer("gain", torch.full(shape, 1 / 255 if picture else 1.0))
        self.register_buffer("offset", torch.zeros(shape))

    def update(self, sums: Tensor) -> None:
        super().update(sums)
        self.gain.copy_((self.variance + self._floor).rsqrt())
        self.offset.copy_(-self.mean * self.gain)
        if self.steadier:
            self.steadier.update(self.mean, self.gain)

    def raw(self, x: Tensor) -> Tensor:
        """A new tensor of the numbers that the statistics describe."""
        return x.to(torch.float32, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        # In place on one copy: for frames, this costs as much as a convolution otherwise.
        if self.steadier:
            return self.steadier(self.raw(x)).mul_(self.gain).clamp_(-self._clip, self._clip)
        return self.raw(x).mul_(self.gain).add_(self.offset).clamp_(-self._clip, self._clip)


class MotionNormalizer(InputNormalizer):
    """Standardises the newest frame of a stack, and each older one's difference from the next.
    A slight movement is lost in a pixel's own spread, and stands out in that of its changes."""

    def __init__(
        self, shape: tuple[int, ...], channels: int, steadier: Steadier | None = None
    ) -> None:
        super().__init__(shape, True, steadier)
        self._channels, self._frames = channels, shape[-1] // channels

    def raw(self, x: Tensor) -> Tensor:
        # Whole rows of pixels at a time, since work along the few channels alone is slow.
        rows, channels = x.flatten(2), self._channels
        brightest = rows.amax(1).unflatten(1, (-1, self._frames, channels)).amax((1, 3), True)
        # The blank frames before an episode's start stay blank, and the newest has no next.
        older = torch.arange(self._frames, device=x.device)[:, None] < self._frames - 1
        subtract = ((brightest > 0) & older).expand(-1, x.shape[2], -1, channels).flatten(1)
        values = rows.to(torch.float32, copy=True)
        values[..., :-channels] -= rows[..., channels:] * subtract[:, None, :-channels].to(x.dtype)
        return values.view(x.shape)


class ByteScale(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.to(torch.float32, copy=True).mul_(1 / 255)


class ValueScale(RunningMoments):
    """The units in which the critic works. Until it has seen a return, every value is zero."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(())
        self._enabled = enabled
        self.variance.fill_(0.0 if enabled else 1.0)

    @property
    def deviation(self) -> Tensor:
        return self.variance.sqrt().maximum(1e-6 * self.mean.abs() + 1e-15)

    def update(self, sums: Tensor) -> None:
        if self._enabled:
            super().update(sums)

    def rescale(self, factor: float) -> None:
        """Multiply every value that the critic gives."""
        if self._enabled:
            self.mean *= factor
            self.variance *= factor**2

    def to_units(self, returns: Tensor) -> Tensor:
        return (returns - self.mean) / self.deviation

    def from_units(self, value: Tensor) -> Tensor:
        # With no floor: before the first reward, the critic's noise would pass for advantages.
        return torch.addcmul(self.mean, value, self.variance.sqrt())
