"""Show a policy a logged episode, and note how likely it was to do what the logger did."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixelpg.datasets.files import EpisodeReader, array_name, open_episode
from pixelpg.datasets.likelihood import ActionDistribution, action_leaves, log_probability
from pixelpg.errors import InputError
from pixelpg.nets.actor import Actor
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import SOLO
from pixelpg.specs import Path as Keys
from pixelpg.storage.policies import SavedPolicy


class Replayed(NamedTuple):
    """Each array has an entry for each step."""

    rewards: np.ndarray
    logged: np.ndarray | None  # the logger's log-probability of its action
    sampling: np.ndarray  # the policy's
    greedy: np.ndarray  # that of the policy when it takes the likeliest of each choice
    uncovered: np.ndarray  # the policy's probability of actions that the logger couldn't take
    truncated: bool


class Replayer:
    def __init__(self, saved: SavedPolicy, greedy: bool) -> None:
        self._greedy = greedy
        self._team, self._preprocessor = saved.layout.teams[SOLO], Preprocessor(saved.layout)
        self._actor = Actor(saved.policies[SOLO], 1)
        self._leaves = dict(action_leaves(self._team.actions))

    def replay(self, path: Path) -> Replayed:
        with open_episode(path) as episode:
            rewards = episode.array("rewards").astype(float)
            if rewards.ndim != 1 or not rewards.size or not (np.abs(rewards) < 1e30).all():
                raise InputError("`rewards` should be a finite number for each step")
            steps = len(rewards)
            actions = [_column(episode, array_name("actions", k), steps) for k in self._leaves]
            masks = _column(episode, "masks", steps) if "masks" in episode.names else None
            given = "probabilities" in episode.names
            chances = _column(episode, "probabilities", steps).astype(float) if given else None
            sampling, greedy, uncovered = np.zeros((3, steps))
            leaves, paths = list(self._leaves.values()), [spec.path for spec in self._team.inputs]
            streams = [episode.rows(array_name("observations", keys), steps) for keys in paths]
            self._preprocessor.reset()
            for step, values in enumerate(zip(*streams, strict=True)):
                distribution = self._distribution(
                    _nest(paths, values), None if masks is None else masks[step]
                )
                action = [column[step] for column in actions]
                sampling[step] = log_probability(leaves, action, distribution)
                greedy[step] = log_probability(leaves, action, distribution.greedy())
                if chances is not None and chances.shape[1:] == distribution.log_probs.shape[1:]:
                    own = distribution.greedy() if self._greedy else distribution
                    uncovered[step] = np.exp(own.log_probs[0]) @ (chances[step] == 0)
            logged = None if chances is None else self._logged(chances, actions[0])
            truncated = "truncated" in episode.names and bool(episode.array("truncated").any())
        return Replayed(rewards, logged, sampling, greedy, uncovered, truncated)

    def _distribution(self, observation: Any, mask: np.ndarray | None) -> ActionDistribution:
        rows = self._preprocessor.see({SOLO: observation}, {SOLO: mask}, [SOLO])[SOLO]
        self._actor.decide(*rows[:3])
        return ActionDistribution.of(self._actor)

    def _logged(self, chances: np.ndarray, actions: np.ndarray) -> np.ndarray:
        space = self._team.actions
        if space.kind == "discrete" and chances.shape[1:] == space.choices:
            if not (chances >= 0).all() or not np.allclose(chances.sum(axis=1), 1, atol=0.01):
                raise InputError("each row of `probabilities` should add up to 1")
            taken = (actions.ravel() - space.low[0]).astype(int)
            chances = chances[np.arange(len(chances)), taken]
        if chances.size != len(chances):
            raise InputError(
                f"`probabilities` has shape {chances.shape}; give that of each action taken"
            )
        most = np.finfo(float).max if space.dimensions else 1 + 1e-6  # a density may pass 1
        if not ((chances > 0) & (chances <= most)).all():
            raise InputError(
                "the `probabilities` of the actions taken should be above 0 and at most 1, "
                "and not logarithms"
            )
        return np.log(chances.ravel())


def _column(episode: EpisodeReader, name: str, steps: int) -> np.ndarray:
    array = episode.array(name)
    if array.shape[:1] != (steps,):
        raise InputError(f"`{name}` has shape {array.shape}, but there are {steps} rewards")
    return array


def _nest(paths: list[Keys], values: tuple[np.ndarray, ...]) -> Any:
    """An observation in which each path leads to its value."""
    root: dict[Any, Any] = {}
    for path, value in zip(paths, values, strict=True):
        branch, keys = root, (None, *path)
        for key in keys[:-1]:
            branch = branch.setdefault(key, {})
        branch[keys[-1]] = value
    return root[None]
