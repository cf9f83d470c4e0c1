"""A whole agent, from raw observation to action, as one stateless module."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from pixelpg.datasets.npz import array_name
from pixelpg.nets.policy import Inputs, Policy
from pixelpg.preprocessing.actions import ActionCodec, finite_span
from pixelpg.specs import Actions, Input, Picture, Vector

DETAILS = "details"  # an output that is there for the check, and removed after it
_LUMA, _LUMA_SCALE = (9798.0, 19235.0, 3735.0), 2**15  # OpenCV's fixed-point grey


class Port(NamedTuple):
    """An input of the file. The shape leaves out the batch."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


class TeamGraph(nn.Module):
    """The state is the older frames of each stack and then the memory. It starts as zeros."""

    def __init__(self, policy: Policy, prefix: str) -> None:
        super().__init__()
        self.policy, self.prefix, team = policy, prefix, policy.team
        self.preparers = nn.ModuleList(
            PicturePreparer(spec) if isinstance(spec, Picture) else VectorPreparer(spec)
            for spec in team.inputs
        )
        legal = ActionCodec(team.actions).all_legal
        self.legal = torch.from_numpy(legal)
        self.places = torch.from_numpy(legal.cumsum() - 1)
        self.options = torch.from_numpy(np.flatnonzero(legal))
        self._masked = team.masked and bool(legal.size)
        self._older = [_older_shape(spec) for spec in team.inputs]
        state_size = sum(map(math.prod, self._older)) + policy.carry_size
        leaves = team.actions.leaves()
        self._leaves = list(leaves.values())
        self.ports = [
            Port(array_name(f"{prefix}observation", spec.path), spec.source_shape, _dtype(spec))
            for spec in team.inputs
        ]
        self.outputs = [array_name(f"{prefix}action", path) for path in leaves]
        if self._masked:
            self.ports.append(Port(f"{prefix}mask", (int(legal.sum()),), np.dtype(bool)))
        if state_size:
            self.ports.append(Port(f"{prefix}state", (state_size,), np.dtype(np.float32)))
            self.outputs.append(f"{prefix}next_state")
        self.outputs += [f"{prefix}probabilities"] if legal.size else []
        self.outputs.append(prefix + DETAILS)

    def forward(self, given: Sequence[Tensor]) -> list[Tensor]:
        batch = given[0].shape[0]
        inputs, kept, used = [], [], 0
        for prepare, shape, source in zip(self.preparers, self._older, given, strict=False):
            x = prepare(source)
            if size := math.prod(shape):
                older = given[-1][:, used : used + size].reshape(batch, *shape)
                x, used = torch.cat([older, x], -1), used + size
                kept.append(x[..., -shape[-1] :].flatten(1))
            inputs.append(x[None])
        carry = given[-1][:, used:] if self.policy.carry_size else torch.zeros(batch, 0)
        mask = self.legal.expand(batch, -1, -1)
        if self._masked:
            mask = mask & given[len(inputs)].index_select(1, self.places).reshape(mask.shape)
        first = torch.zeros(1, batch, dtype=torch.bool)
        output = self.policy(Inputs(tuple(inputs), mask[None], first, carry[None]))
        log_probs, mean = output.distribution.log_probs[0], output.distribution.mean[0]
        kept += [output.carry] if self.policy.carry_size else []
        details = [log_probs.exp().flatten(1)] if self.legal.numel() else []
        details += [mean] if mean.shape[1] else []
        state = [torch.cat(kept, 1)] if kept else []
        chances = [details[0].index_select(1, self.options)] if self.legal.numel() else []
        return [*self._actions(log_probs, mean), *state, *chances, torch.cat(details, 1)]

    def _actions(self, log_probs: Tensor, mean: Tensor) -> list[Tensor]:
        actions, choice, dimension = [], 0, 0
        for leaf in self._leaves:
            if leaf.kind == "box":
                flat = _within_box(leaf, mean[:, dimension : dimension + leaf.width])
                dimension += leaf.width
            else:
                flat = log_probs[:, choice : choice + leaf.width].argmax(-1)
                flat, choice = flat + torch.tensor(leaf.low).long(), choice + leaf.width
            actions.append(flat.reshape(-1, *leaf.shape).to(getattr(torch, leaf.dtype)))
        return actions


class AgentGraph(nn.Module):
    """Every team, side by side. With several, each name begins with its team's."""

    def __init__(self, policies: dict[str, Policy]) -> None:
        super().__init__()
        self.teams = [
            TeamGraph(policy, f"{name}." if len(policies) > 1 else "")
            for name, policy in policies.items()
        ]
        self.registered = nn.ModuleList(self.teams)
        self.ports = [port for team in self.teams for port in team.ports]

    def forward(self, given: list[list[Tensor]]) -> list[Tensor]:
        return [out for team, own in zip(self.teams, given, strict=True) for out in team(own)]


def _older_shape(spec: Input) -> tuple[int, ...]:
    return (*spec.shape[:-1], (spec.stack - 1) * spec.channels)


def _dtype(spec: Input) -> np.dtype:
    if isinstance(spec, Picture):
        return np.dtype(spec.source_dtype)
    return np.dtype(np.int64 if spec.categories else np.float32)


def _within_box(leaf: Actions, mean: Tensor) -> Tensor:
    low, high = np.array(leaf.low), np.array(leaf.high)
    centre, half_width, least, most = (
        torch.tensor(values.clip(-3e38, 3e38).tolist())
        for values in (*finite_span(low, high), low, high)
    )
    values = (centre + half_width * mean).maximum(least).minimum(most)
    return values if np.dtype(leaf.dtype).kind == "f" else values.round()


class PicturePreparer(nn.Module):
    """What `frames.prepare` does to one picture, for a batch of them. It gives floats up to 255."""

    def __init__(self, spec: Picture) -> None:
        super().__init__()
        self.spec, self._whole = spec, spec.dtype == np.uint8
        height, width = spec.source_size
        top, bottom, left, right = self._crop = spec.crop or (0, height, 0, width)
        kept = bottom - top, right - left
        self._resized = kept != spec.size
        enlarged = kept[0] < spec.size[0] or kept[1] < spec.size[1]
        self.rows = _resize_matrix(kept[0], spec.size[0], enlarged)
        self.columns = _resize_matrix(kept[1], spec.size[1], enlarged).T.clone()
        self.luma = torch.tensor(_LUMA).reshape(3, 1, 1) / _LUMA_SCALE

    def forward(self, source: Tensor) -> Tensor:
        spec, (top, bottom, left, right) = self.spec, self._crop
        axis = spec.height_axis + 1
        x = source.float().movedim((axis, axis + 1), (-2, -1))[..., top:bottom, left:right]
        if spec.categories:
            return 255 * (x[..., None] == spec.low + torch.arange(spec.categories)).float()
        x = x.reshape(-1, spec.source_channels, bottom - top, right - left)
        if (spec.low, spec.high) != (0, 255):
            x = (x - spec.low) * (255 / (spec.high - spec.low))
            x = x.round().clamp(0, 255) if self._whole else x
        if spec.grey and spec.source_channels == 3:
            x = (x * self.luma).sum(1, keepdim=True)
            x = (x + 0.5).floor() if self._whole else x
        elif spec.grey and spec.source_channels > 1:
            x = x.sum(1, keepdim=True) / spec.source_channels
            x = x.floor() if self._whole else x
        if self._resized:
            x = self.rows @ x @ self.columns
            x = x.round() if self._whole else x
        return x.permute(0, 2, 3, 1)


def _resize_matrix(before: int, after: int, enlarged: bool) -> Tensor:
    """OpenCV's area resize along one axis, read off from what it does to single pixels.

    ONNX has no such resize. OpenCV interpolates along both axes if either is enlarged.
    """
    size = (2 if enlarged else 1, after)
    pixels = np.eye(before, dtype=np.float32)[..., None]
    responses = [cv2.resize(pixel, size, interpolation=cv2.INTER_AREA)[:, 0] for pixel in pixels]
    return torch.from_numpy(np.stack(responses, axis=1))


class VectorPreparer(nn.Module):
    def __init__(self, spec: Vector) -> None:
        super().__init__()
        self._one_hot = bool(spec.categories)
        ranges = zip(spec.starts, spec.categories, strict=True)
        cells = [(i, start + k) for i, (start, size) in enumerate(ranges) for k in range(size)]
        self.entries = torch.tensor([entry for entry, _ in cells]).long()
        self.values = torch.tensor([value for _, value in cells]).long()

    def forward(self, source: Tensor) -> Tensor:
        flat = source.reshape(source.shape[0], -1)
        if self._one_hot:
            return (flat.index_select(1, self.entries) == self.values).float()
        return flat.float()
