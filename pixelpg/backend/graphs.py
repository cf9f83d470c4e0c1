"""Run many small operations as one call: as a CUDA graph, or as a trace on the CPU."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pixelpg.backend.trees import copy_into, leaves, tree_map
from pixelpg.errors import log

MAX_SHAPES = 16  # further shapes run eagerly
TOLERANCE = 0.02  # relative; some of cuDNN's kernels add in no fixed order


class _Capture(NamedTuple):
    replay: Callable[[], None]
    arguments: Any
    result: Any


def disagreement(
    expected: Sequence[Tensor], actual: Sequence[Tensor], floor: float = 1e-6
) -> float:
    """The largest relative error between pairs of tensors."""
    errors = [0.0]
    for want, got in zip(expected, actual, strict=True):
        want, got = want.float(), got.float()
        errors.append(float(((want - got).norm() / (want.norm() + floor)).nan_to_num(1e9)))
    return max(errors)


class Graphed:
    """Runs `function` as a graph for each shape of its arguments. The next call reuses the result.

    `state` lists the tensors that the function changes, so that trial runs can be undone.
    """

    def __init__(self, function: Callable[..., Any], name: str, state: Sequence[Tensor] = ()):
        self._function, self._name, self._state = function, name, tuple(state)
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}
        self.failed = False

    def __call__(self, *arguments: Any) -> Any:
        shapes = tuple(leaf.shape for leaf in leaves(arguments))
        if shapes not in self._captures and not self.failed and len(self._captures) < MAX_SHAPES:
            self._try_capture(shapes, arguments)
        if shapes not in self._captures:
            return self._function(*arguments)
        capture = self._captures[shapes]
        copy_into(capture.arguments, arguments)
        capture.replay()
        return capture.result

    def _try_capture(self, shapes: tuple[torch.Size, ...], arguments: Any) -> None:
        before = self._copy(self._state)

        def undo() -> None:
            with torch.no_grad():
                copy_into(self._state, before)

        def effects(result: Any) -> list[Tensor]:
            after = self._copy(self._state)
            changes = [new.float() - old.float() for new, old in zip(after, before, strict=True)]
            undo()
            return [*leaves(self._copy(result)), *changes]

        expected = effects(self._function(*arguments))
        try:
            capture = self._record(self._copy(arguments))
            undo()
            capture.replay()
            if (error := disagreement(expected, effects(capture.result))) > TOLERANCE:
                raise ArithmeticError(f"it differs from eager by {error:.1%}")
            self._captures[shapes] = capture
        except Exception as error:
            undo()
            self.failed = True
            reason = str(error).strip().partition("\n")[0]
            log.warning(f"{self._name} runs without a CUDA graph, and so more slowly: {reason}")

    def _record(self, arguments: Any) -> _Capture:
        current, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(current)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(side):  # also puts the stream back if the capture fails
            self._function(*arguments)  # libraries allocate their workspaces on first use
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                result = self._function(*arguments)
        current.wait_stream(side)
        return _Capture(graph.replay, arguments, result)

    @staticmethod
    def _copy(tree: Any) -> Any:
        return tree_map(lambda tensor: tensor.detach().clone(), tree)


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
        # It warns that shapes become constants, and that jit is deprecated.
        with warnings.catch_warnings(action="ignore"):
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
