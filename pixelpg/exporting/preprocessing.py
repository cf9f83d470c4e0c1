"""What `envs.frames` does to one observation, as tensor operations on a batch of them."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from pixelpg.specs import Picture, Vector

_LUMA, _LUMA_SCALE = (9798.0, 19235.0, 3735.0), 2**15  # OpenCV's fixed-point grey


class PicturePreparer(nn.Module):
    """Gives one frame of the stack, as floats from 0 to 255."""

    rows: Tensor
    columns: Tensor
    luma: Tensor

    def __init__(self, spec: Picture) -> None:
        super().__init__()
        self.spec, self._whole = spec, spec.dtype == np.uint8
        height, width = spec.source_shape[spec.height_axis : spec.height_axis + 2]
        top, bottom, left, right = self._crop = spec.crop or (0, height, 0, width)
        kept = bottom - top, right - left
        self._resized = kept != spec.size
        enlarged = kept[0] < spec.size[0] or kept[1] < spec.size[1]
        self.register_buffer("rows", _resize_matrix(kept[0], spec.size[0], enlarged))
        self.register_buffer("columns", _resize_matrix(kept[1], spec.size[1], enlarged).T.clone())
        self.register_buffer("luma", torch.tensor(_LUMA).reshape(3, 1, 1) / _LUMA_SCALE)

    def forward(self, source: Tensor) -> Tensor:
        spec, (top, bottom, left, right) = self.spec, self._crop
        axis = spec.height_axis + 1
        x = source.float().movedim((axis, axis + 1), (-2, -1))[..., top:bottom, left:right]
        x = x.reshape(-1, spec.source_channels, bottom - top, right - left)
        if (spec.low, spec.high) != (0, 255):
            x = (x - spec.low) * (255 / (spec.high - spec.low))
            x = x.round().clamp(0, 255) if self._whole else x
        if spec.grey and spec.source_channels == 3:
            x = self._rounded((x * self.luma).sum(1, keepdim=True))
        elif spec.grey and spec.source_channels > 1:
            x = x.sum(1, keepdim=True) / spec.source_channels
            x = x.floor() if self._whole else x
        if self._resized:
            x = self.rows @ x @ self.columns
            x = x.round() if self._whole else x
        return x.permute(0, 2, 3, 1)

    def _rounded(self, x: Tensor) -> Tensor:
        return (x + 0.5).floor() if self._whole else x


def _resize_matrix(before: int, after: int, enlarged: bool) -> Tensor:
    """OpenCV's area resize along one axis, read off from what it does to single pixels.

    ONNX has no such resize. OpenCV interpolates along both axes if either is enlarged.
    """
    size = (2 if enlarged else 1, after)
    pixels = np.eye(before, dtype=np.float32)[..., None]
    responses = [cv2.resize(pixel, size, interpolation=cv2.INTER_AREA)[:, 0] for pixel in pixels]
    return torch.from_numpy(np.stack(responses, axis=1))


class VectorPreparer(nn.Module):
    entries: Tensor
    values: Tensor

    def __init__(self, spec: Vector) -> None:
        super().__init__()
        self._one_hot = bool(spec.categories)
        ranges = zip(spec.starts, spec.categories, strict=True)
        cells = [(i, start + k) for i, (start, size) in enumerate(ranges) for k in range(size)]
        self.register_buffer("entries", torch.tensor([entry for entry, _ in cells]).long())
        self.register_buffer("values", torch.tensor([value for _, value in cells]).long())

    def forward(self, source: Tensor) -> Tensor:
        flat = source.reshape(source.shape[0], -1)
        if self._one_hot:
            return (flat.index_select(1, self.entries) == self.values).float()
        return flat.float()
