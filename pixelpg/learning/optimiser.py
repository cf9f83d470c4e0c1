"""The one gradient step, on any device and across any number of workers, with its update rules
and the schedules that move its settings over a run."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.optim.adam import adam

from pixelpg.backend.runtime import Runtime
from pixelpg.config.setting_types import Schedule, is_schedule
from pixelpg.config.settings import LearnerSettings
from pixelpg.errors import InputError
from pixelpg.learning.buffers import Batch
from pixelpg.nets.policy import Policy

Settings = TypeVar("Settings", bound=BaseModel)
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # from Jordan et al. 2024
Terms = dict[str, Tensor]  # a value for each row, by name; "loss" is the one that is minimised
MAX_TERMS = 14


def in_fractions(settings: Settings, steps: int) -> Settings:
    """The settings, with each schedule whose length is in steps given as a fraction of the run."""
    changed: dict[str, Any] = {}
    for name, value in settings:
        if isinstance(value, BaseModel):
            changed[name] = in_fractions(value, steps)
        elif isinstance(value, tuple) and is_schedule(type(settings).model_fields[name].metadata):
            start, end, *length = value
            changed[name] = (start, end, *(x if x <= 1 else x / max(steps, 1) for x in length))
    return settings.model_copy(update=changed)


def value_at(schedule: Schedule, progress: float) -> float:
    """A constant, or a line from `start` to `end` over the whole run or a fraction of it."""
    if not isinstance(schedule, tuple):
        return schedule
    start, end, *span = schedule
    return start + (end - start) * min(1.0, progress / (span[0] if span else 1.0))


class Scheduled:
    """The product of some schedules, as a tensor that changes in place so that graphs see it."""

    def __init__(self, device: torch.device, *schedules: Schedule) -> None:
        self._schedules = schedules
        self.tensor = torch.zeros((), device=device)
        self.move_to(0.0)

    def move_to(self, progress: float) -> float:
        value = math.prod(value_at(schedule, progress) for schedule in self._schedules)
        self.tensor.fill_(value)
        return value


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Push every singular value of each matrix in `[N, rows, columns]` towards 1.

    Newton-Schulz steps are polynomials in `X X^T`, so they can run on that small Gram matrix and
    touch the wide one only twice. That needs float32: rounding is amplified at each step.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, steps).mT
    a, b, c = NEWTON_SCHULZ
    gram = matrices @ matrices.mT
    squared_norm = gram.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24
    gram, total = gram / squared_norm, None
    for left in reversed(range(steps)):
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(0, 1, 2).add_(a)
        total = polynomial if total is None else polynomial @ total
        if left:
            gram = polynomial @ gram @ polynomial
    assert total is not None
    return (total * squared_norm.rsqrt()) @ matrices


class Muon:
    """Nesterov momentum, orthogonalised. torch's own takes no convolutions and works in bf16,
    which most CPUs only emulate."""

    MOMENTUM = 0.9
    BLOCK = 64  # rows orthogonalised together: a fraction of the work, and it learns as well

    def __init__(self, parameters: Sequence[nn.Parameter], lr: Tensor, scale: float) -> None:
        self._parameters, self._lr, self._scale = parameters, lr, scale
        self.tensors = [torch.zeros_like(parameter) for parameter in parameters]

    def step(self) -> None:
        rate = self._lr * -self._scale
        for parameter, momentum in zip(self._parameters, self.tensors, strict=True):
            assert parameter.grad is not None
            momentum.lerp_(parameter.grad, 1 - self.MOMENTUM)
            ahead = parameter.grad.lerp(momentum, self.MOMENTUM)
            blocks = len(ahead) // self.BLOCK if len(ahead) % self.BLOCK == 0 else 1
            step = orthogonalize(ahead.reshape(blocks, len(ahead) // blocks, -1))
            parameter.addcmul_(step.reshape(parameter.shape), rate)


class RmsProp:
    """TensorFlow's RMSProp: epsilon inside the root, and a mean square that starts at one."""

    DECAY, EPSILON = 0.99, 1e-5

    def __init__(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> None:
        self._parameters, self._lr = parameters, lr
        self.tensors = [torch.ones_like(parameter) for parameter in parameters]

    def step(self) -> None:
        for parameter, mean_square in zip(self._parameters, self.tensors, strict=True):
            assert parameter.grad is not None
            mean_square.lerp_(parameter.grad**2, 1 - self.DECAY)
            parameter.sub_(self._lr * parameter.grad * (mean_square + self.EPSILON).rsqrt())


class Adam:
    """torch's fused kernel. `torch.optim.Adam` would import the compiler, a second or two."""

    BETAS, EPSILON = (0.9, 0.999), 1e-5

    def __init__(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> None:
        self._parameters, self._lr = list(parameters), lr
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [torch.zeros((), device=lr.device) for _ in parameters]
        self.tensors = [*self._means, *self._squares, *self._steps]

    def step(self) -> None:
        adam(
            self._parameters,  # type: ignore[arg-type]
            [parameter.grad for parameter in self._parameters],  # type: ignore[misc]
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=self.BETAS[0],
            beta2=self.BETAS[1],
            lr=self._lr,
            weight_decay=0.0,
            eps=self.EPSILON,
            maximize=False,
        )


class Optimiser:
    def __init__(
        self,
        policy: Policy,
        loss: Callable[[Batch], Terms],
        settings: LearnerSettings,
        runtime: Runtime,
    ) -> None:
        self._loss, self._runtime = loss, runtime
        self._settings, self._shift = settings.optim, settings.model.shift * policy.shiftable
        self._jitter, self._team = settings.model.jitter, policy.team
        self.lr = Scheduled(runtime.device, settings.optim.lr, settings.learn.anneal)
        self.parameters = [p for p in policy.parameters() if p.requires_grad and p.numel()]

        # Gradients, the terms' sums and the count of live rows share a buffer: one all-reduce.
        sizes = [parameter.numel() for parameter in self.parameters]
        self._shared = torch.zeros(sum(sizes) + MAX_TERMS + 1, device=runtime.device)
        self._gradient, self._sums = self._shared.split([sum(sizes), MAX_TERMS + 1])
        for parameter, part in zip(self.parameters, self._gradient.split(sizes), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())
        self._totals = torch.zeros(MAX_TERMS + 2, device=runtime.device)  # since the last report
        self._names: list[str] = []
        self.extra_losses: list[Callable[[Batch], None]] = []  # each adds its own gradient

        self._rate = torch.zeros((), device=runtime.device)
        self._rules = self._make_rules(policy)
        self.state = tuple(tensor for rule in self._rules for tensor in rule.tensors)
        changed = [self._shared, self._totals, *self.parameters, *self.state]
        self._accumulate = runtime.accelerate(self.accumulate, "the gradient", [self._shared])
        self._apply = runtime.accelerate(self.apply, "the optimiser", changed)

    def step(self, batch: Batch) -> None:
        """One step on the mean loss over the live rows of all workers. It never waits for a GPU."""
        if self._shift:
            batch = batch.shifted(self._shift, self._runtime)
        if self._jitter:
            batch = batch.tinted(self._jitter, self._team, self._runtime)
        if self._shift or self._jitter:
            batch = batch.partly_unaltered(self._runtime)
        for chunk in batch.chunks(self._settings.chunk):
            self._accumulate(chunk)
        for add_gradient in self.extra_losses:
            add_gradient(batch)
        self._runtime.sum(self._shared)
        self._apply()

    def accumulate(self, batch: Batch) -> tuple[()]:
        terms = self._loss(batch)
        if "loss" not in terms or len(terms) > MAX_TERMS:
            raise InputError(f'a loss function returns "loss", in a dict of up to {MAX_TERMS}.')
        self._names = list(terms)
        sums = torch.where(batch.live, torch.stack([*terms.values()]), 0).sum((1, 2))
        loss = torch.where(batch.live, terms["loss"], 0).sum()
        gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        with torch.no_grad():
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                if gradient is not None and parameter.grad is not None:
                    parameter.grad.add_(gradient)
            self._sums[0] += batch.live.sum()
            self._sums[1 : 1 + len(sums)] += sums
        return ()

    @torch.no_grad()
    def apply(self) -> tuple[()]:
        rows = self._sums[0]
        scale = 1 / rows.clamp(min=1)
        norm = torch.linalg.vector_norm(self._gradient) * scale
        if limit := self._settings.max_grad_norm:
            scale = scale * (limit / (norm + 1e-6)).clamp(max=1)
        self._gradient *= scale
        self._rate.copy_(self.lr.tensor * (rows > 0))  # else momentum would move the weights
        for rule in self._rules:
            rule.step()
        self._totals += torch.cat([self._sums, (norm * rows)[None]])
        self._shared.zero_()
        return ()

    def sum_so_far(self, name: str) -> tuple[float, float]:
        """A term's sum since the last report, and the rows that it covers."""
        totals = self._totals.tolist()
        return totals[1 + self._names.index(name)], totals[0]

    def report(self) -> dict[str, Tensor]:
        """Each term's mean over the live rows since the last report, and the gradient's norm."""
        means = self._totals / self._totals[0].clamp(min=1)
        self._totals.zero_()
        return dict(zip(self._names, means[1:], strict=False)) | {"grad_norm": means[-1]}

    def _make_rules(self, policy: Policy) -> list[Adam | Muon | RmsProp]:
        settings, lr = self._settings, self._rate
        if settings.name == "rmsprop":
            return [RmsProp(self.parameters, lr)]
        matrices = policy.hidden_matrices() if settings.name == "muon" else []
        others = [p for p in self.parameters if not any(p is matrix for matrix in matrices)]
        return [Adam(others, lr), Muon(matrices, lr, settings.muon_scale)]
