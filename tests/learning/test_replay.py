from dataclasses import replace
from functools import partial

import pytest
import torch

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.backend.trees import leaves, tree_map
from pixelpg.learning.replay import Replay
from pixelpg.planning.networks import starting_policies
from tests.algorithms.rig import Noise, Rig
from tests.plans import plan_for

WINDOW, COLUMNS = 3, 4


def runtime(device="cpu"):
    return Runtime(torch.device(device), Streams(0), env_count=COLUMNS)


def game(stack, steps, picture=True):
    settings = {"frames.stack": stack, "learn.rollout_steps": steps}
    return Rig(partial(Noise, masked=True, picture=picture), "dqn", settings)


def check_against(naive, replay, capacity):
    """`naive` keeps every row ever collected, each with its whole stack."""
    time, column = replay.sample(400)
    seen, live, action, reward, terminated = (
        [torch.cat(parts) for parts in zip(*map(leaves, field), strict=True)]
        for field in zip(*naive, strict=True)
    )
    assert len(live[0]) - capacity <= time.min() and time.max() + WINDOW < len(live[0])
    assert len(set(zip(time.tolist(), column.tolist(), strict=True))) > 0.9 * replay.rows
    window = replay.window(time, column)
    for ahead in range(WINDOW + 1):
        for got, rows in zip(leaves(replay.inputs(time + ahead, column)), seen, strict=True):
            assert torch.equal(got[0], rows[time + ahead, column])
        for got, (rows,) in zip(window, (live, action, reward, terminated), strict=True):
            assert torch.equal(got[ahead], rows[time + ahead, column])


def rows_of(rollout):
    fields = rollout.inputs, rollout.live, rollout.acted.action, rollout.reward, rollout.terminated
    return tree_map(lambda x: x[:-1], fields)


@pytest.mark.parametrize(
    ("stack", "steps", "picture"), [(4, 7, True), (1, 7, True), (3, 25, True), (1, 9, False)]
)
def test_samples_equal_a_naive_buffers(stack, steps, picture):
    rig, naive = game(stack, steps, picture), []
    replay = Replay(rig.policy, 20 * COLUMNS, WINDOW, runtime())
    while len(naive) * steps < 45:  # the ring wraps twice
        rollout = rig.collect()
        replay.add(rollout)
        naive.append(rows_of(rollout))
        check_against(naive, replay, capacity=20)
    _, live, _, _, terminated = zip(*naive, strict=True)
    assert not torch.cat(live).all() and torch.cat(terminated).any()


def test_samples_equal_a_naive_buffers_on_the_emulators_own_stacks():
    """ale-py stacks its frames itself, and a lost life ends the return but not the stack."""
    env = {"backend": "ale", "kwargs": {"max_num_frames_per_episode": 200}}
    settings = {"env": env, "frames": {"grey": True, "stack": 4}, "learn.life_loss": True}
    rig, naive = Rig("ALE/Breakout-v5", "dqn", settings), []
    replay = Replay(rig.policy, 20 * COLUMNS, WINDOW, runtime())
    for _ in range(10):
        rollout = rig.collect()
        replay.add(rollout)
        naive.append(rows_of(rollout))
        check_against(naive, replay, capacity=20)
    rig.trainer.collector.close()
    _, live, _, _, terminated = zip(*naive, strict=True)
    assert not torch.cat(live).all() and torch.cat(terminated).any()


def test_a_saved_replay_goes_on_as_it_was():
    rig, naive = game(stack=4, steps=13), []
    replay = Replay(rig.policy, 20 * COLUMNS, WINDOW, runtime())
    for _ in range(3):
        state = replay.state_dict()
        replay = Replay(rig.policy, 20 * COLUMNS, WINDOW, runtime())
        replay.load_state_dict(state)
        rollout = rig.collect()
        replay.add(rollout)
        naive.append(rows_of(rollout))
        check_against(naive, replay, capacity=20)


def test_after_a_break_no_row_has_a_stranger_as_its_successor():
    replay = Replay(game(1, 3).policy, 100, WINDOW, runtime())
    replay.add(game(1, 3).collect())
    replay.add(game(1, 3).collect())
    live, _, _, terminated = replay.window(
        torch.zeros(COLUMNS, dtype=torch.long), torch.arange(COLUMNS)
    )
    assert live.any(1)[[0, 1, 3]].all() and not (live[2] & ~terminated[2]).any()


def test_100_000_grey_atari_steps_take_under_800_megabytes():
    plan = plan_for({"algo": "dqn"}, "ALE/Pong-v5")
    (team,) = plan.specs.teams.values()
    assert team.inputs[0].shape == (84, 84, 4)
    replay = Replay(
        starting_policies(plan)["agent"], 100_000, plan.config.dqn.n_step, runtime("meta")
    )
    assert 100_000 * 84 * 84 < sum(x.nbytes for x in leaves(replay._ring)) < 0.8e9


@pytest.mark.parametrize("columns", [1, 3, 7])
def test_a_replay_of_another_width_keeps_true_stacks_and_successors(columns):
    rig, naive = game(stack=3, steps=9), []
    before = Replay(rig.policy, 20 * COLUMNS, 1, runtime())
    for _ in range(3):  # the ring wraps
        naive.append(rig.collect())
        before.add(naive[-1])
    successors = {
        now.numpy().tobytes(): later
        for rollout in naive
        for now, later in zip(*(x.flatten(0, 1) for x in _pairs(rollout)), strict=True)
    }
    after = Replay(rig.policy, 20 * COLUMNS, 1, replace(runtime(), env_count=columns))
    after.load_state_dict(before.state_dict())
    time, column = after.sample(400)
    live, _, _, terminated = after.window(time, column)
    now, later = (after.inputs(time + ahead, column).obs[0][0] for ahead in (0, 1))
    assert live[0].float().mean() > 0.4
    for row in live[0].nonzero()[:, 0]:
        true = successors[now[row].numpy().tobytes()]
        assert terminated[0, row] or torch.equal(later[row], true)


def _pairs(rollout):
    return rollout.inputs.obs[0][:-1], rollout.inputs.obs[0][1:]
