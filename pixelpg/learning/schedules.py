"""Settings that change over a run. They depend on the step alone, so they have no state."""

import math
from typing import Any, TypeVar

import torch
from pydantic import BaseModel

from pixelpg.config.setting_types import is_schedule

Schedule = float | tuple[float, ...]
Settings = TypeVar("Settings", bound=BaseModel)


def in_fractions(settings: Settings, steps: int) -> Settings:
    """The settings, with each schedule whose length is in steps given as a fraction of the run."""
    changed: dict[str, Any] = {}
    for name, value in settings:
        if isinstance(value, BaseModel):
            changed[name] = in_fractions(value, steps)
        elif is_schedule(type(settings).model_fields[name]) and isinstance(value, tuple):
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
