"""A second device for machines that have none.

Its tensors say that they are on `meta`, and keep their numbers in a CPU tensor. As on a GPU, an
operator that gets tensors of both devices fails, and so does `.numpy()`.
"""

import copy

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
COPY = torch.ops.aten.copy_.default
INDEXING = torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers):
        self = cls._make_wrapper_subclass(
            cls,
            numbers.size(),
            numbers.stride(),
            numbers.storage_offset(),
            dtype=numbers.dtype,
            device=DEVICE,
        )
        self.numbers = numbers
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, dict(kwargs or {}))

    def __deepcopy__(self, memo):
        twin = Remote(copy.deepcopy(self.numbers.detach()))
        if isinstance(self, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, self.requires_grad)
        return memo.setdefault(id(self), twin)

    def tolist(self):
        return self.numbers.tolist()


class SecondDevice(TorchDispatchMode):
    """Makes `Remote` tensors wherever `meta` ones are asked for."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return compute(operator, args, dict(kwargs or {}))


def compute(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves([args, kwargs]) if torch.is_tensor(leaf)]
    remote = any(isinstance(tensor, Remote) for tensor in tensors)
    # A GPU takes scalars, indices and the source of a copy from the CPU, and nothing else.
    may_mix = operator is COPY or (operator in INDEXING and isinstance(args[0], Remote))
    if remote and not may_mix and any(t.ndim and not isinstance(t, Remote) for t in tensors):
        raise RuntimeError(f"{operator} got tensors on two devices")
    if kwargs.get("device") is not None:
        remote, kwargs["device"] = torch.device(kwargs["device"]) == DEVICE, torch.device("cpu")
    plain_args, plain_kwargs = tree_map_only(Remote, lambda t: t.numbers, (args, kwargs))
    result = operator(*plain_args, **plain_kwargs)
    if operator._schema.is_mutable and torch.is_tensor(result):
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, Remote, result) if remote else result
