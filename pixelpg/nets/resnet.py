"""torchvision's ResNet-18 as an encoder, from scratch or pretrained."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pixelpg.errors import InputError, require

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
            weights = {k: v for k, v in _read(source).items() if not k.startswith("fc.")}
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


def _read(source: str) -> dict[str, Tensor]:
    path = Path(source).expanduser()
    if path.suffix in (".pt", ".pth", ".bin"):
        return torch.load(path, map_location="cpu", weights_only=True)
    if path.suffix == ".safetensors" or path.exists():
        return load_file(path / "model.safetensors" if path.is_dir() else path)
    return load_file(require("huggingface_hub", "hub").hf_hub_download(source, "model.safetensors"))
