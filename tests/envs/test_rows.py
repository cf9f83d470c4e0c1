"""A counting environment shows that no row is lost or repeated, wherever it runs."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.planning.networks import starting_policies
from pixelpg.specs import SOLO
from pixelpg.training.collector import open_collector
from tests.envs.tasks import Counter, wrapped
from tests.plans import plan_for

COUNT, CPU = 3, torch.device("cpu")


def vector(kind, mode):
    return kind([wrapped] * COUNT, autoreset_mode=mode)


def listing_infos():
    return gym.wrappers.vector.DictInfoToList(vector(SyncVectorEnv, AutoresetMode.SAME_STEP))


PLACES = {"serial": (wrapped, "serial"), "process": (wrapped, "process")}
PLACES["infos as a list"] = listing_infos, "auto"
PLACES |= {
    f"{kind.__name__} {mode.value}": (partial(vector, kind, mode), "auto")
    for kind in (SyncVectorEnv, AsyncVectorEnv)
    for mode in AutoresetMode
}


def collect(place, algo, max_steps):
    """Each column's rows over several collections, the episodes reported, and the steps."""
    env, backend = PLACES[place]
    settings = {"count": COUNT, "backend": backend, "max_steps": max_steps}
    plan = plan_for({"algo": algo, "env": settings, "learn": {"rollout_steps": 7}}, env)
    policies, steps = starting_policies(plan), 7 if algo == "ppo" else None
    columns, episodes, total = [[] for _ in range(COUNT)], [], 0
    with closing(open_collector(plan, policies, Runtime(CPU, Streams(0)))) as collector:
        for _ in range(12):
            rollouts, ended, taken = collector.collect()
            seen, acted, *flags = rollouts[SOLO]
            fields = seen.obs[0], seen.first, acted.action[..., 0], *flags
            for index, rows in enumerate(columns):
                new = list(zip(*(field[:, index].tolist() for field in fields), strict=True))
                rows += new[:-1] if steps else new  # the last row opens the next rollout
            episodes += ended
            total += taken
    return columns, episodes, total


def finished_episodes(rows, max_steps):
    """Follow one column, and give each episode's score, length and whether it was cut."""
    finished, begun, expected = [], set(), None
    for observation, first, action, live, reward, terminated in rows:
        episode, time, _ = observation
        if expected is None:
            if not live:
                continue
            assert first and time == 0 and episode not in begun
            begun.add(episode)
        else:
            assert observation == expected and not first
        length = int(min(Counter.length(episode), max_steps or 4))
        terminates = Counter.terminates(episode) and length == Counter.length(episode)
        assert live == (time < length)
        expected = [episode, time + 1, action] if live and not terminated else None
        if live:
            assert reward == time + 1
            assert terminated == (terminates and time + 1 == length)
            if time + 1 == length:
                finished.append((sum(range(length + 1)), length, not terminates))
    return finished


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("algo", "max_steps"), [("ppo", 0), ("ppo", 2), ("reinforce", 3)])
def test_no_row_is_lost_or_repeated(place, algo, max_steps):
    columns, episodes, steps = collect(place, algo, max_steps)
    for index, rows in enumerate(columns):
        reported = [(e.score, e.length, e.truncated) for e in episodes if e.env == index]
        assert finished_episodes(rows, max_steps) == reported
        assert len(reported) >= 12
    assert {episode.truncated for episode in episodes} == {True, False}
    assert steps == sum(live for rows in columns for _, _, _, live, _, _ in rows)


def test_processes_give_the_rows_that_one_process_gives():
    assert collect("process", "ppo", 0) == collect("serial", "ppo", 0)
