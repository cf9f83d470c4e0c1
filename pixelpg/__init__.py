"""Train reinforcement-learning agents from pixels.

The names in `__all__` are the whole public interface. Submodules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from pixelpg.errors import InputError, PixelpgError, RunError

if TYPE_CHECKING:
    from pixelpg.agent import Agent, load
    from pixelpg.evaluation.evaluate import Report, evaluate
    from pixelpg.maths.returns import discounted_returns
    from pixelpg.recording.record import record
    from pixelpg.training.api import Run, resume, train
    from pixelpg.training.online import OnlineAgent

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "InputError",
    "OnlineAgent",
    "PixelpgError",
    "Report",
    "Run",
    "RunError",
    "discounted_returns",
    "evaluate",
    "load",
    "record",
    "resume",
    "train",
]

# Imported on first use, so that `import pixelpg` doesn't load torch.
_HOMES = {
    "Agent": "agent",
    "load": "agent",
    "discounted_returns": "maths.returns",
    "Report": "evaluation.evaluate",
    "evaluate": "evaluation.evaluate",
    "record": "recording.record",
    "Run": "training.api",
    "resume": "training.api",
    "train": "training.api",
    "OnlineAgent": "training.online",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pixelpg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pixelpg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


gymnasium.register("pixelpg/Slingshot-v0", "pixelpg.games.slingshot.env:SlingshotEnv")
