"""The one function that steps an optimiser, on any device and across any number of workers."""

from collections.abc import Callable

import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.config.settings import LearnerSettings
from pixelpg.errors import InputError
from pixelpg.learning.batches import Batch
from pixelpg.learning.rules import Adam, Muon, RmsProp
from pixelpg.learning.schedules import Scheduled
from pixelpg.nets.policy import Policy

Terms = dict[str, Tensor]  # a value for each row, by name; "loss" is the one that is minimised
MAX_TERMS = 14


class Optimiser:
    def __init__(
        self,
        policy: Policy,
        loss: Callable[[Batch], Terms],
        settings: LearnerSettings,
        runtime: Runtime,
    ) -> None:
        self._loss, self._runtime = loss, runtime
        self._settings, self._shift = settings.optim, settings.model.shift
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
        self.also: Callable[[Batch], None] | None = None  # adds another term's gradient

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
        for chunk in batch.chunks(self._settings.chunk):
            self._accumulate(chunk)
        if self.also:
            self.also(batch)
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
