"""A Gymnasium vector environment that the user built, in any autoreset mode."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from pixelpg.envs.adapters import Outcome, checked_step, close_quietly, moves_to_mask
from pixelpg.envs.layers import find_method, members_have, method_of
from pixelpg.envs.rows import join, share_of
from pixelpg.envs.runner import EpisodeRules
from pixelpg.envs.scoring import SUCCESS_KEY, take_earned
from pixelpg.envs.values import checked_reward
from pixelpg.errors import EnvFault, blame
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.specs import SOLO
from pixelpg.types import Decision, Envs, Episode, TimeStep

WHOLE_BATCH = "batch"
INFO_KEYS = (MASK_KEY, "lives", SUCCESS_KEY)


def split(
    env: VectorEnv, observations: Any, infos: Mapping[str, Any], keys: Sequence[str] = ()
) -> list[Outcome]:
    """Each sub-environment's observation, mask and info."""
    masks = _method_masks(env)
    outcomes = []
    for index, observation in enumerate(utils.iterate(env.observation_space, observations)):
        info = _info_of(infos, index, keys)
        mask = info.get(MASK_KEY, masks[index])
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(MASK_KEY)
        outcomes.append(Outcome({SOLO: observation}, {SOLO: mask}, {SOLO: info}))
    return outcomes


class VectorEnvs(Envs):
    """A sub-environment can't be paused. While its row isn't live it gets some legal action, and
    if that spoils the start of its next episode it is reset on its own."""

    def __init__(self, env: VectorEnv, rules: EpisodeRules) -> None:
        self.count = env.num_envs
        self._env, self._rules = env, rules
        # `metadata` may be shared between instances, so the attribute comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._builders = [rules.builder(index) for index in range(self.count)]
        self._codec = ActionCodec(rules.layout.teams[SOLO].actions)
        self._now: list[Outcome] = []
        self._ended = np.zeros(self.count, bool)
        self._steps = 0
        self._gymnasiums_own = hasattr(env.unwrapped, "env_fns")  # Sync- or AsyncVectorEnv
        self._members_score = members_have(env, "episode_returns")
        self._keys = (*rules.info, *["episode"] * self._members_score)

    def reset(self, seeds: Sequence[int | None]) -> TimeStep:
        with blame(WHOLE_BATCH, self._steps), self._rules.guest.running():
            self._now = split(self._env, *self._seeded_reset([seed or 0 for seed in seeds]))
        self._ended[:] = False
        take_earned(self._env)
        timesteps = []
        for index, (builder, seed) in enumerate(zip(self._builders, seeds, strict=True)):
            with blame(index, self._steps):
                timesteps.append(
                    builder.idle() if seed is None else builder.begin(self._now[index])
                )
        return join(timesteps)

    def step(self, decisions: dict[str, Decision]) -> TimeStep:
        self._steps += 1
        with blame(WHOLE_BATCH, self._steps), self._rules.guest.running():
            observations, *results, infos = checked_step(self._env, self._actions(decisions))
            self._now = split(self._env, observations, infos, self._keys)
        earned = take_earned(self._env)
        ended = np.logical_or(results[1], results[2])
        fresh = self._ended if self._mode is AutoresetMode.NEXT_STEP else ended
        self._ended = ended
        timesteps = [self._record(index, results, infos, earned) for index in range(self.count)]

        waiting = np.array([not (s.acting or s.cut_short) for s in self._builders])
        waiting &= self._rules.autoreset
        if self._mode is AutoresetMode.NEXT_STEP:
            waiting &= fresh | ~ended  # the next step brings its first observation
        self._restart(waiting & ~fresh | ended & (self._mode is AutoresetMode.DISABLED))
        for index in np.flatnonzero(waiting):
            with blame(index, self._steps):
                timesteps[index] = self._builders[index].begin(self._now[index], timesteps[index])
        return join(timesteps)

    def call(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """A method of the members if they have it, or else of the batch, which answers once."""
        inner: Any = self._env.unwrapped
        if members_have(inner, method) or (
            not (self._gymnasiums_own or find_method(self._env, method)) and hasattr(inner, "call")
        ):
            with blame(WHOLE_BATCH, self._steps), self._rules.guest.running():
                return list(inner.call(method, *arguments, **keywords))
        function = method_of(self._env, method)
        with blame(WHOLE_BATCH, self._steps), self._rules.guest.running():
            return [function(*arguments, **keywords)]

    def close(self) -> None:
        close_quietly(self._env, self._rules.guest)

    def _seeded_reset(self, seeds: list[Any]) -> tuple[Any, Any]:
        seed: Any = seeds if self._gymnasiums_own else seeds[0]
        return self._env.reset(seed=seed)

    def _actions(self, decisions: dict[str, Decision]) -> Any:
        actions = [
            builder.actions(share_of(decisions, index, self.count))[SOLO]
            if builder.acting
            else self._codec.any_legal(self._now[index].masks[SOLO])
            for index, builder in enumerate(self._builders)
        ]
        space = self._env.single_action_space
        batch: Any = utils.create_empty_array(space, self.count)
        return utils.concatenate(space, actions, batch)

    def _record(self, index: int, results: list[np.ndarray], infos: Any, earned: Any) -> TimeStep:
        builder, outcome = self._builders[index], self._now[index]
        if not builder.acting:
            return builder.idle()
        if self._ended[index] and self._mode is AutoresetMode.SAME_STEP:
            if isinstance(infos, list):
                info, final = infos[index].get("final_info", {}), infos[index].get("final_obs")
            else:
                info = _info_of(infos.get("final_info", {}), index, self._keys)
                final = _entry(infos.get("final_obs"), index)
            outcome = Outcome({SOLO: final}, {SOLO: info.get(MASK_KEY)}, {SOLO: info})
        outcome = Outcome(*outcome[:3], *({SOLO: result[index]} for result in results))
        if earned is not None:
            outcome = outcome._replace(earned={SOLO: earned.get(index, 0.0)})
        with blame(index, self._steps):
            timestep = builder.record(outcome)
            if self._members_score:
                episodes = [_as_recorded(each, outcome.infos[SOLO]) for each in timestep.episodes]
                timestep = timestep._replace(episodes=episodes)
        return timestep

    def _restart(self, which: np.ndarray) -> None:
        if not which.any():
            return
        watched = () if self._gymnasiums_own else np.flatnonzero(~which)
        before = {index: copy.deepcopy(self._now[index].observations) for index in watched}
        with blame(WHOLE_BATCH, self._steps), self._rules.guest.running():
            outcomes = split(self._env, *self._env.reset(options={"reset_mask": which.copy()}))
            if not all(data_equivalence(before[i], outcomes[i].observations) for i in watched):
                raise EnvFault(
                    'reset(options={"reset_mask": ...}) restarted other environments too. Support '
                    "that option, or use next-step autoreset without env.max_steps."
                )
        for index in np.flatnonzero(which):
            self._now[index], self._ended[index] = outcomes[index], False


def _as_recorded(episode: Episode, info: Mapping[str, Any]) -> Episode:
    """With the score of the member's own RecordEpisodeStatistics or Monitor."""
    score = checked_reward(info.get("episode", {}).get("r", episode.score))
    shaped = episode.score if episode.shaped is None else episode.shaped
    return episode._replace(score=score, team_scores={SOLO: score}, shaped=shaped)


def _info_of(infos: Any, index: int, keys: Sequence[str]) -> dict[str, Any]:
    if isinstance(infos, list):  # as the DictInfoToList wrapper gives them
        return infos[index]
    wanted = (*INFO_KEYS, *keys)
    return _entry({k: v for k, v in infos.items() if str(k).removeprefix("_") in wanted}, index)


def _entry(batch: Any, index: int) -> Any:
    """One environment's part of a batch. In an info, `_key` says which of them have `key`."""
    if not isinstance(batch, Mapping):
        return None if batch is None else batch[index]
    return {
        key: _entry(value, index)
        for key, value in batch.items()
        if not str(key).startswith("_") and (f"_{key}" not in batch or batch[f"_{key}"][index])
    }


def _method_masks(env: VectorEnv) -> Sequence[Any]:
    inner: Any = env.unwrapped
    if hasattr(inner, "action_masks"):
        return inner.action_masks()
    if not hasattr(inner, "call"):
        return [None] * env.num_envs
    if not hasattr(inner, "_pixelpg_mask_method"):  # asking costs a round trip to each process
        names = ("action_masks", "legal_moves")
        found = [name for name in names if all(inner.call("has_wrapper_attr", name))]
        inner._pixelpg_mask_method = found[0] if found else None
    if inner._pixelpg_mask_method is None:
        return [None] * env.num_envs
    masks = inner.call(inner._pixelpg_mask_method)
    if inner._pixelpg_mask_method == "legal_moves":
        return [moves_to_mask(moves, env.single_action_space) for moves in masks]
    return masks
