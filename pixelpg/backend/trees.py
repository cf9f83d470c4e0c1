"""Map over nested tuples of tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

Tree = TypeVar("Tree")


def tree_map(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    if not isinstance(tree, tuple):
        return function(tree)  # type: ignore[arg-type]
    mapped = [tree_map(function, branch) for branch in tree]
    return getattr(type(tree), "_make", tuple)(mapped)  # type: ignore[return-value]


def leaves(tree: Any) -> list[Any]:
    return (
        [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, tuple) else [tree]
    )


def copy_into(targets: Any, sources: Any) -> None:
    for target, source in zip(leaves(targets), leaves(sources), strict=True):
        target.copy_(source, non_blocking=target.is_cuda)
