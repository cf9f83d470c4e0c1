"""Picture encoders. Each takes `[N, C, H, W]` floats and gives `[N, features]`."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from pixelpg.config.settings import ModelSettings
from pixelpg.errors import InputError, require, suggest

Shape = tuple[int, int, int]  # channels, height, width
MIN_SIDE = 36  # of the picture, below which the strided convolutions leave nothing
ONEDNN_PAYS = torch.backends.mkldnn.is_available() and get_cpu_capability() == "AVX512"
ONEDNN_ROWS = 64
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def orthogonal(module: nn.Module, gain: float = math.sqrt(2)) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight, gain)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module


class FlattenChannelsLast(nn.Module):
    """Flattens in the order in which the activations lie in memory, so nothing is copied."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class WideLinear(nn.Linear):
    """Large batches learn through oneDNN: torch's usual library leaves AMD's AVX-512 half idle."""

    def forward(self, x: Tensor) -> Tensor:
        learning = x.requires_grad and x.is_cpu and x.dtype == torch.float32
        if ONEDNN_PAYS and learning and not torch.compiler.is_compiling() and len(x) >= ONEDNN_ROWS:
            return super().forward(x.to_mkldnn()).to_dense()
        return super().forward(x)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.branch = nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def fast(shape: Shape, width: int = 256) -> nn.Module:
    """4x4 patches, two narrow convolutions, and a normalisation after each. Pairs with Muon."""
    large = min(shape[1:]) >= MIN_SIDE
    plan = [(16, 4, 4, 0), (32, 5, 2, 0), (32, 3, 1, 0)] if large else [(32, 3, 1, 1)] * 2
    layers: list[nn.Module] = []
    channels = shape[0]
    for out, kernel, stride, padding in plan:
        convolution = nn.Conv2d(channels, out, kernel, stride, padding)
        layers += [convolution, nn.GroupNorm(1, out, affine=False), nn.ReLU(inplace=True)]
        channels = out
    norm = nn.LayerNorm(width, elementwise_affine=False)
    return orthogonal(_with_dense(layers, shape, width).extend([norm, nn.ReLU()]))


def nature(shape: Shape, width: int = 512) -> nn.Module:
    """Mnih et al. 2015."""
    return orthogonal(_with_dense(_nature_convolutions(shape), shape, width).append(nn.ReLU()))


def classic(shape: Shape, width: int = 512) -> nn.Module:
    """Convolutions without bias, the last as large as its input (7x7), then a linear 200."""
    layers = _nature_convolutions(shape, bias=False)
    # A convolution that covers its whole input is a dense layer, which runs faster.
    encoder = _with_dense(layers, shape, width, bias=False)
    return orthogonal(encoder.extend([nn.ReLU(), nn.Linear(width, 200)]))


def impala(shape: Shape, width: int = 256) -> nn.Module:
    """The ResNet of Espeholt et al. 2018."""
    layers: list[nn.Module] = []
    for before, after in ((shape[0], 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [Residual(after), Residual(after)]
    return _with_dense([*layers, nn.ReLU()], shape, width).append(nn.ReLU())


class ResNet18(nn.Module):
    """Takes pictures in 0..1. Batch norms keep fixed statistics, so acting and learning agree."""

    mean: Tensor
    std: Tensor

    def __init__(self, shape: tuple[int, int, int], width: int = 256) -> None:
        from torchvision.models import resnet18  # slow to import

        super().__init__()
        channels, height, breadth = shape
        self.backbone = resnet18(zero_init_residual=True)
        self.backbone.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        for layer in self.backbone.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.register_forward_pre_hook(_contiguous_on_mps)
        # No average pooling: an agent needs to know where things are.
        self.backbone.avgpool = self.backbone.fc = nn.Identity()
        features = 512 * -(-height // 32) * -(-breadth // 32)
        norm = nn.LayerNorm(features, elementwise_affine=False)
        self.head = nn.Sequential(norm, nn.Linear(features, width), nn.ReLU())
        self._colour = channels % 3 == 0
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            rgb = torch.tensor(values)
            per_channel = rgb.repeat(channels // 3) if self._colour else rgb.mean().repeat(channels)
            self.register_buffer(name, per_channel.view(-1, 1, 1), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.backbone((pictures - self.mean) / self.std))

    def load_pretrained(self, source: str) -> None:
        """Load from a safetensors or state-dict file, or from a model on the Hugging Face hub."""
        try:
            weights = {k: v for k, v in _read_weights(source).items() if not k.startswith("fc.")}
            channels, first = self.backbone.conv1.in_channels, weights["conv1.weight"]
            # A stack of equal frames gives what one of them would.
            planes = first if self._colour else first.sum(1, keepdim=True)
            repeats = channels // planes.shape[1]
            weights["conv1.weight"] = planes.repeat(1, repeats, 1, 1) / repeats
            self.backbone.load_state_dict(weights)
        except InputError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"can't load ResNet-18 weights from model.weights={source!r}: {reason} "
                "Give a file, or a hub model such as timm/resnet18.a1_in1k."
            ) from error


def _contiguous_on_mps(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """There, torch 2.11's batch norm has wrong gradients in channels-last (pytorch#175189)."""
    return inputs[0].contiguous() if inputs[0].is_mps else inputs[0]


def _read_weights(source: str) -> dict[str, Tensor]:
    path = Path(source).expanduser()
    if path.suffix in (".pt", ".pth", ".bin"):
        return torch.load(path, map_location="cpu", weights_only=True)
    if path.suffix == ".safetensors" or path.exists():
        return load_file(path / "model.safetensors" if path.is_dir() else path)
    return load_file(require("huggingface_hub", "hub").hf_hub_download(source, "model.safetensors"))


ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "fast": fast,
    "nature": nature,
    "classic": classic,
    "impala": impala,
    "resnet18": ResNet18,
}


def make_encoder(settings: ModelSettings, shape: Shape) -> tuple[nn.Module, int]:
    """The encoder that the settings name, and how many features it gives."""
    name = settings.encoder
    maker = name.load() if name.is_code else ENCODERS.get(name.lower())
    if maker is None:
        raise InputError(
            f"unknown encoder {name!r}.{suggest(name, ENCODERS)} Use one of {', '.join(ENCODERS)}, "
            "or the import path of your own: package.module:name or path/file.py:name."
        )
    try:
        encoder = maker(shape, settings.width) if settings.width else maker(shape)
        if name.is_code:
            _keep_contiguous(encoder)
        features = _output_shape(encoder.eval(), shape)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the encoder {name} fails on pictures of shape {shape}: {error!r}. It is called "
            "with (channels, height, width) and should give a module from [N, C, H, W] to [N, F]."
        ) from error
    if len(features) != 1:
        raise InputError(f"the encoder {name} gives shape [N, {features}]. Flatten its output.")
    if settings.freeze_encoder:
        getattr(encoder, "backbone", encoder).requires_grad_(False)
    return encoder, features[0]


def _keep_contiguous(encoder: nn.Module) -> None:
    """People flatten with `view`, which fails on the channels-last tensors that are used here."""
    encoder.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_hook(lambda _, inputs, output: output.contiguous())


def _nature_convolutions(shape: Shape, bias: bool = True) -> list[nn.Module]:
    if min(shape[1:]) < MIN_SIDE:
        raise InputError(
            f"this encoder needs pictures of at least {MIN_SIDE}x{MIN_SIDE}, not "
            f"{shape[1]}x{shape[2]}. Raise frames.size, or use model.encoder=fast."
        )
    layers: list[nn.Module] = []
    for plan in ((shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        layers += [nn.Conv2d(*plan, bias=bias), nn.ReLU(inplace=True)]
    return layers


def _with_dense(
    layers: list[nn.Module], shape: Shape, width: int, bias: bool = True
) -> nn.Sequential:
    encoder = nn.Sequential(*layers, FlattenChannelsLast())
    return encoder.append(WideLinear(_output_shape(encoder, shape)[0], width, bias))


@torch.no_grad()
def _output_shape(module: nn.Module, shape: Shape) -> tuple[int, ...]:
    blank = torch.zeros(2, *shape).contiguous(memory_format=torch.channels_last)
    return tuple(module(blank).shape[1:])
