"""Settings that change over a run. They depend on the step alone, so they have no state."""

import math

import torch

Schedule = float | tuple[float, ...]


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
