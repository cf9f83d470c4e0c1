"""Run a network's many small operations as one call, which holds the GIL only at its ends."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pixelpg.backend.trees import leaves, tree_map
from pixelpg.errors import log


class _Flat(nn.Module):
    """Owning the network keeps its weights live in the trace, in place of constants."""

    def __init__(self, function: Callable[..., Any], network: nn.Module, arguments: Any) -> None:
        super().__init__()
        self.network, self._function, self._arguments = network, function, arguments

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(leaves(self._function(*_shaped_like(self._arguments, tensors))))


def traced(function: Callable[..., Any], network: nn.Module, *example: Any) -> Callable[..., Any]:
    """`function` for arguments shaped like `example`. It mustn't branch on their values."""
    result = function(*example)
    try:
        with warnings.catch_warnings():  # that shapes become constants, and that jit is deprecated
            warnings.simplefilter("ignore")
            flat = _Flat(function, network, example)
            trace = torch.jit.trace(flat, tuple(leaves(example)), check_trace=False)
    except Exception as error:
        log.warning(f"acting isn't traced, and so is slower: {error}")
        return function

    def run(*arguments: Any) -> Any:
        # Optimising would fuse operations, which rounds differently and takes seconds.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return _shaped_like(result, trace(*leaves(arguments)))

    return run


def _shaped_like(tree: Any, tensors: tuple[Tensor, ...]) -> Any:
    remaining = iter(tensors)
    return tree_map(lambda _: next(remaining), tree)
