"""Log a policy's episodes, as the environment gave them, with the policy's probabilities."""

import contextlib
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from pixelpg.datasets.files import EpisodeWriter, array_name, write_header
from pixelpg.datasets.likelihood import (
    ActionDistribution,
    action_leaves,
    check_solo,
    log_probability,
)
from pixelpg.envs.adapters import Outcome, checked_reward
from pixelpg.envs.factory import EnvLike
from pixelpg.envs.runner import watched
from pixelpg.errors import InputError
from pixelpg.evaluation.evaluator import Evaluator, Transition, check_episodes, play
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import pick
from pixelpg.specs import SOLO, Team
from pixelpg.storage.outputs import make_folder, progress
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import PathLike
from pixelpg.storage.trust import factory_for
from pixelpg.types import Episode


def collect(
    run: PathLike,
    out: PathLike,
    *,
    env: EnvLike = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    trust: bool = False,
) -> list[Episode]:
    """Each episode appears whole or not at all, so an interrupted dataset can still be used."""
    check_episodes(episodes, seed)
    folder = Path(out).expanduser()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(
            f"{folder} already exists, and is never overwritten. Choose another --out."
        )
    saved = load_policy(run, trust)
    check_solo(saved.layout)
    evaluator = Evaluator(saved.layout, factory_for(saved.env, env, trust), max_steps)
    episode_log, played = _EpisodeLog(saved.layout.teams[SOLO]), []
    envs = watched(evaluator.factory.make_single(), evaluator.rules, episode_log.watch)
    with contextlib.closing(envs), progress("Episodes", episodes) as advance:
        make_folder(folder)
        write_header(
            folder, {"env": evaluator.factory.settings.id, "step": saved.step, "seed": seed}
        )
        for index in range(episodes):
            episode_log.observations.clear()
            with contextlib.closing(EpisodeWriter(folder / f"episode-{index:06d}.npz")) as writer:
                for transition in play(saved, envs, [index], seed, greedy=False):
                    writer.add(episode_log.row(transition))
                played += transition.after.episodes
                writer.finish(played[-1].truncated)
            advance()
    return played


class _EpisodeLog:
    def __init__(self, team: Team) -> None:
        self._team, self._codec = team, ActionCodec(team.actions)
        self._options = self._codec.all_legal
        self._leaves = dict(action_leaves(team.actions))
        self._reward = 0.0
        self.observations: deque[dict[str, np.ndarray]] = deque()

    def watch(self, outcome: Outcome) -> None:
        self._reward = checked_reward(outcome.rewards.get(SOLO, 0.0))
        if outcome.terminated.get(SOLO):
            return
        leaves = {}
        for spec in self._team.inputs:
            value = np.array(pick(outcome.observations[SOLO], spec.path))
            leaves[array_name("observations", spec.path)] = value.reshape(spec.source_shape)
        self.observations.append(leaves)

    def row(self, transition: Transition) -> dict[str, Any]:
        action = self._codec.decode(transition.decisions[SOLO].action[0])
        taken = {path: pick(action, path) for path in self._leaves}
        row: dict[str, Any] = self.observations.popleft()
        row |= {array_name("actions", path): value for path, value in taken.items()}
        distribution = ActionDistribution.of(transition.actors[SOLO])
        if self._team.actions.kind == "discrete":
            row["probabilities"] = np.exp(distribution.log_probs[0])
        else:
            leaves = list(self._leaves.values())
            row["probabilities"] = np.exp(
                log_probability(leaves, list(taken.values()), distribution)
            )
        if self._options.size:
            row["masks"] = transition.before.teams[SOLO].mask[0][self._options]
        return row | {"rewards": self._reward}
