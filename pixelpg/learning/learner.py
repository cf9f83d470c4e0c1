"""All that the rest of pixelpg knows about a learning algorithm."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from torch import Tensor

from pixelpg.backend.runtime import Runtime
from pixelpg.config.settings import LearnerSettings, Section
from pixelpg.learning.batches import Rollout
from pixelpg.learning.optimiser import Optimiser
from pixelpg.nets.policy import Head, Policy

Metrics = Mapping[str, Tensor | float]


class Learner(Protocol):
    """Subclass this for its defaults. Each team of each worker gets one instance."""

    Settings: ClassVar[type[Section]] = Section  # the keys that it reads from `settings.learner`
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # by the recipes in recipes.toml
    whole_episodes: ClassVar[bool] = False  # each column of a rollout is then one episode
    unbroken_columns: ClassVar[bool] = False  # each column goes on from the last rollout's
    discrete_only: ClassVar[bool] = False  # it needs one Discrete action
    sections: ClassVar[tuple[str, ...]] = ("ppo", "reinforce", "a2c", "dqn")  # it may read these
    cores: ClassVar[tuple[str, ...]] = ("dense", "lstm")

    optimiser: Optimiser  # pixelpg schedules its rate, and saves its state

    def __init__(self, policy: Policy, settings: LearnerSettings, runtime: Runtime) -> None: ...

    @staticmethod
    def head(settings: LearnerSettings) -> Head:
        """What the network's outputs mean. The default is a policy and a value."""
        return Head()

    @staticmethod
    def unused(settings: LearnerSettings, steps: int) -> Mapping[str, str]:
        """Keys that it won't read, each with the reason. A user who changes one is told."""
        return {}

    @abstractmethod
    def update(self, rollout: Rollout, progress: float) -> Metrics:
        """Learn from a rollout, and return numbers to log. `progress` runs from 0 to 1."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What this worker needs to go on, besides the policy and `optimiser`: tensors, arrays
        and plain values, in dicts and lists."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
