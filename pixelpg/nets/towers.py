"""A tower: a branch for each input, dense layers, then a core."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pixelpg.config.settings import ModelSettings
from pixelpg.nets.encoders import make_encoder, orthogonal
from pixelpg.specs import Input, Picture

LSTM_WIDTH = 128


class NoMemory(nn.Module):
    carry_size = 0

    def forward(self, features: Tensor, first: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        return features, carry


class Lstm(nn.Module):
    """An LSTM whose carry is cleared wherever an episode starts, even in mid-sequence."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.carry_size = 2 * width
        self.from_input = orthogonal(nn.Linear(features, 4 * width), 1.0)
        self.from_memory = orthogonal(nn.Linear(width, 4 * width, bias=False), 1.0)

    def forward(self, features: Tensor, first: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = carry.chunk(2, -1)
        outputs = []
        for gates, keep in zip(self.from_input(features), (~first).unsqueeze(-1), strict=True):
            write, forget, read, new = (gates + self.from_memory(hidden * keep)).chunk(4, -1)
            cell = (forget + 1).sigmoid() * cell * keep + write.sigmoid() * new.tanh()
            hidden = read.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), torch.cat([hidden, cell], -1)


class Tower(nn.Module):
    def __init__(self, inputs: Sequence[Input], settings: ModelSettings) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        self.half_precision = False
        features, vectors = 0, 0
        for spec in inputs:
            if isinstance(spec, Picture):
                height, breadth, channels = spec.shape
                branch, width = make_encoder(settings, (channels, height, breadth))
            else:
                widths = settings.branches[vectors : vectors + 1] or settings.branches[-1:]
                branch, width = _dense_layers(spec.shape[0], widths, settings.activation)
                if widths and any(isinstance(other, Picture) for other in inputs):
                    _amplify(branch, len(spec.categories) or spec.shape[0])
                vectors += 1
            self.branches.append(branch)
            features += width
        hidden = settings.hidden
        if settings.core == "dense" and settings.core_width:
            hidden += (settings.core_width,)
        self.hidden, self.width = _dense_layers(features, hidden, settings.activation)
        self.core: NoMemory | Lstm = NoMemory()
        if settings.core == "lstm":
            width = settings.core_width or LSTM_WIDTH
            self.core, self.width = Lstm(self.width, width), width

    def forward(self, inputs: list[Tensor], first: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """`inputs` are normalised and `[T * B, ...]`; `first` is `[T, B]`."""
        parts = [self._encode(branch, x) for branch, x in zip(self.branches, inputs, strict=True)]
        features = self.hidden(parts[0] if len(parts) == 1 else torch.cat(parts, -1))
        return self.core(features.unflatten(0, first.shape), first, carry)

    def _encode(self, branch: nn.Module, x: Tensor) -> Tensor:
        if x.dim() == 2:
            return branch(x)
        pictures = x.permute(0, 3, 1, 2)  # a view: the layout stays channels-last
        if not self.half_precision:
            return branch(pictures)
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            return branch(pictures).float()


def _amplify(branch: nn.Module, active_inputs: int) -> None:
    """Start a short vector's features as large as a picture's, which would drown them otherwise."""
    nn.init.normal_(next(branch.parameters()), std=(2 / active_inputs) ** 0.5)


def _dense_layers(features: int, widths: Sequence[int], activation: str) -> tuple[nn.Module, int]:
    layers = nn.Sequential()
    for width in widths:
        layers.extend(
            [nn.Linear(features, width), nn.Tanh() if activation == "tanh" else nn.ReLU()]
        )
        features = width
    return orthogonal(layers), features
