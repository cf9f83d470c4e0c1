"""What a learner needs to know about where it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.graphs import Graphed
from pixelpg.backend.ranks import Ranks
from pixelpg.backend.streams import Streams


@dataclass
class Runtime:
    device: torch.device
    streams: Streams
    ranks: Ranks = field(default_factory=Ranks)
    graphs: bool = False

    def accelerate(
        self, function: Callable[..., Any], name: str, state: Sequence[Tensor] = ()
    ) -> Callable[..., Any]:
        use = self.graphs and self.device.type == "cuda"
        return Graphed(function, name, state) if use else function

    def upload(self, array: np.ndarray) -> Tensor:
        """Move an array to the device without waiting for it."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)
