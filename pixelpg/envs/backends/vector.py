"""A Gymnasium vector environment that the user built, in any autoreset mode."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.backends.adapters import AgentActions, moves_to_mask, take_raw_rewards
from pixelpg.envs.backends.serial import (
    LIVES_KEY,
    SUCCESS_KEY,
    Backend,
)
from pixelpg.envs.wrappers import (
    checked_step,
    find_method,
    members_have,
    method_of,
)
from pixelpg.errors import EnvFault
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import MASK_KEY
from pixelpg.preprocessing.preprocessor import RawStep, checked_reward
from pixelpg.specs import SOLO, AgentSpecs

WHOLE_BATCH = "batch"


class _Member(NamedTuple):
    observation: Any
    mask: Any
    info: dict[str, Any]


class VectorBackend(Backend):
    """A member can't be paused. While it isn't playing it gets some legal action, and if that
    spoils the start of its next episode it is reset on its own."""

    independent = False

    def __init__(self, settings: EnvSettings, specs: AgentSpecs, env: VectorEnv) -> None:
        super().__init__(settings, specs, env.num_envs)
        self._env, self._codec = env, ActionCodec(specs.teams[SOLO].actions)
        # `metadata` may be shared between instances, so the attribute comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._gymnasiums_own = hasattr(env.unwrapped, "env_fns")  # Sync- or AsyncVectorEnv
        self._members_score = members_have(env, "episode_returns")
        self._keys = {MASK_KEY, LIVES_KEY, SUCCESS_KEY, "episode", *settings.info}
        # Asking costs a round trip to each process, so it is done once.
        ask = getattr(env.unwrapped, "call", lambda *_: [False])
        methods = (m for m in ("action_masks", "legal_moves") if all(ask("has_wrapper_attr", m)))
        self._mask_method = None if hasattr(env.unwrapped, "action_masks") else next(methods, None)
        self._now: list[_Member] = []
        self._ended = np.zeros(self.count, bool)
        self._fresh = np.zeros(self.count, bool)  # it shows the first observation of an episode
        self._scores = np.zeros(self.count)

    def reset(self, seeds: Mapping[int, int]) -> RawStep:
        each = [seeds.get(env, 0) for env in range(self.count)]
        seed: Any = each if self._gymnasiums_own else each[0]
        with self.guard.stepping(WHOLE_BATCH, self.steps[0]):
            self._now = self._split(*self._env.reset(seed=seed))
        self._ended[:] = False
        take_raw_rewards(self._env)
        return self._first_observations(seeds)

    def step(self, actions: Mapping[int, AgentActions]) -> RawStep:
        self.steps[0] += 1
        raw = self.reader.blank(self.count)
        with self.guard.stepping(WHOLE_BATCH, self.steps[0]) as call:
            result = checked_step(self._env, self._joined(actions))
            observations, rewards, terminated, truncated, infos = result
            self._now, raw_reward = self._split(observations, infos), take_raw_rewards(self._env)
            ended = np.logical_or(terminated, truncated)
            self._fresh = self._ended if self._mode is AutoresetMode.NEXT_STEP else ended.copy()
            self._ended = ended
            for env in actions:
                call.env, member = env, self._now[env]
                if ended[env] and self._mode is AutoresetMode.SAME_STEP:
                    member = self._final(infos, env)
                outcome = rewards[env], terminated[env], truncated[env], raw_reward[env]
                self.reader.put(raw, env, SOLO, *member, *outcome)
                if self._members_score:
                    self._take_recorded_score(raw, env, member.info)
        if self._mode is AutoresetMode.DISABLED:
            self._reset_members(ended.copy())
        return raw

    def restart(self, seeds: Mapping[int, int]) -> RawStep:
        waiting = np.isin(np.arange(self.count), list(seeds))
        if self._mode is AutoresetMode.NEXT_STEP:
            waiting &= ~self._ended  # the next step brings its first observation
        self._reset_members(waiting & ~self._fresh)
        return self._first_observations(np.flatnonzero(waiting))

    def call(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """A method of the members if they have it, or else of the batch, which answers once."""
        inner: Any = self._env.unwrapped
        forwards = hasattr(inner, "call") and not (
            self._gymnasiums_own or find_method(self._env, method)
        )
        function = None if forwards or members_have(inner, method) else method_of(self._env, method)
        with self.guard.stepping(WHOLE_BATCH, self.steps[0]):
            if function:
                return [function(*arguments, **keywords)]
            return list(inner.call(method, *arguments, **keywords))

    def close(self) -> None:
        self.guard.close(self._env)

    def _first_observations(self, envs: Iterable[int]) -> RawStep:
        raw = self.reader.blank(self.count)
        for env in envs:
            with self.guard.stepping(env, self.steps[0]):
                self.reader.put(raw, env, SOLO, *self._now[env])
            self._scores[env] = 0
        return raw

    def _joined(self, actions: Mapping[int, AgentActions]) -> Any:
        each = [
            actions[env][SOLO] if env in actions else self._codec.any_legal(member.mask)
            for env, member in enumerate(self._now)
        ]
        space = self._env.single_action_space
        batch: Any = utils.create_empty_array(space, self.count)
        return utils.concatenate(space, each, batch)

    def _split(self, observations: Any, infos: Any) -> list[_Member]:
        members, masks = [], self._masks_by_method()
        for env, seen in enumerate(utils.iterate(self._env.observation_space, observations)):
            info = self._info_of(infos, env)
            mask = info.get(MASK_KEY, masks[env])
            if mask is None and isinstance(seen, Mapping):
                mask = seen.get(MASK_KEY)
            members.append(_Member(seen, mask, info))
        return members

    def _final(self, infos: Any, env: int) -> _Member:
        """The end of an episode, where the same step has already begun the next."""
        if isinstance(infos, list):
            info, final = infos[env].get("final_info", {}), infos[env].get("final_obs")
        else:
            info = self._info_of(infos.get("final_info", {}), env)
            final = _entry(infos.get("final_obs"), env)
        return _Member(final, info.get(MASK_KEY), info)

    def _take_recorded_score(self, raw: RawStep, env: int, info: Mapping[str, Any]) -> None:
        """A member's RecordEpisodeStatistics or Monitor gives the score only at the end, so the
        last raw reward makes up the difference."""
        at = env, 0
        if "r" in info.get("episode", {}):
            raw.raw_reward[at] = checked_reward(info["episode"]["r"]) - self._scores[env]
        elif np.isnan(raw.raw_reward[at]):
            raw.raw_reward[at] = raw.reward[at]
        self._scores[env] += raw.raw_reward[at]

    def _reset_members(self, which: np.ndarray) -> None:
        if not which.any():
            return
        others = () if self._gymnasiums_own else np.flatnonzero(~which)
        before = {env: copy.deepcopy(self._now[env].observation) for env in others}
        with self.guard.stepping(WHOLE_BATCH, self.steps[0]):
            members = self._split(*self._env.reset(options={"reset_mask": which.copy()}))
            if not all(data_equivalence(before[env], members[env].observation) for env in others):
                raise EnvFault(
                    'reset(options={"reset_mask": ...}) restarted other environments too. Support '
                    "that option, or use next-step autoreset without env.max_steps."
                )
        for env in np.flatnonzero(which):
            self._now[env], self._ended[env] = members[env], False

    def _info_of(self, infos: Any, env: int) -> dict[str, Any]:
        if isinstance(infos, list):  # as the DictInfoToList wrapper gives them
            return infos[env]
        wanted = {key: x for key, x in infos.items() if str(key).removeprefix("_") in self._keys}
        return _entry(wanted, env)

    def _masks_by_method(self) -> Sequence[Any]:
        inner: Any = self._env.unwrapped
        if hasattr(inner, "action_masks"):
            return inner.action_masks()
        masks = inner.call(self._mask_method) if self._mask_method else [None] * self.count
        if self._mask_method == "legal_moves":
            return [moves_to_mask(moves, self._env.single_action_space) for moves in masks]
        return masks


def _entry(batch: Any, index: int) -> Any:
    """One environment's part of a batch. In an info, `_key` says which of them have `key`."""
    if not isinstance(batch, Mapping):
        return None if batch is None else batch[index]
    return {
        key: _entry(value, index)
        for key, value in batch.items()
        if not str(key).startswith("_") and (f"_{key}" not in batch or batch[f"_{key}"][index])
    }
