from functools import partial

import pytest
import torch
from gymnasium import spaces

import pixelpg
from pixelpg.storage.runs import RunFolder
from tests.algorithms.rig import SMALL, Noise, Rig, Script

PLAIN = {
    "env.count": 1,
    "learn": {"gamma": 0.5, "normalize_values": False},
    "dqn": {"dueling": False, "double": False, "target_every": 100, "n_step": 1},
}


def fix_q(policy, q):
    with torch.no_grad():
        policy.action_head.weight.zero_()
        policy.action_head.bias.copy_(torch.tensor(q))


def batch_of_first_rows(settings, time_limit=False, legal=(True, True)):
    """Rewards 1, 2, 3. The online network's Q is (8, 4), and the target network's (16, 32)."""
    rig = Rig(partial(Script, [1, 2, 3], time_limit), "dqn", PLAIN | settings)
    fix_q(rig.learner.target, [16.0, 32.0])
    fix_q(rig.policy, [8.0, 4.0])
    rollout = rig.collect()
    rollout.inputs.mask[:] = torch.tensor(legal)
    rollout.acted.action.zero_()
    rig.learner.replay.add(rollout)
    return rig, rig.learner.make_batch(torch.arange(3), torch.zeros(3, dtype=torch.long))


@pytest.mark.parametrize(
    ("settings", "time_limit", "expected"),
    [
        ({}, False, [17, 18, 3]),
        ({}, True, [17, 18, 19]),
        ({"dqn.double": True}, False, [9, 10, 3]),
        ({"dqn.target_every": 0}, False, [5, 6, 3]),
        ({"dqn.target_every": 0, "dqn.double": True}, False, [5, 6, 3]),
        ({"dqn.n_step": 2}, False, [10, 3.5, 3]),
        ({"dqn.n_step": 2}, True, [10, 11.5, 19]),
        ({"dqn.n_step": 4}, True, [6.75, 11.5, 19]),
    ],
)
def test_targets_under_each_switch(settings, time_limit, expected):
    (target,) = batch_of_first_rows(settings, time_limit)[1].targets
    assert target[0].tolist() == expected
    assert not target.requires_grad


@pytest.mark.parametrize(
    ("double", "legal", "expected"), [(False, (True, False), 9), (True, (False, True), 17)]
)
def test_the_target_takes_only_legal_actions(double, legal, expected):
    assert batch_of_first_rows({"dqn.double": double}, legal=legal)[1].targets[0][0, 0] == expected


def test_a_time_limit_takes_the_value_of_its_own_last_observation():
    rig = Rig(Noise, "dqn", PLAIN | {"dqn.n_step": 3, "learn.rollout_steps": 60}).scramble()
    rig.learner.target.load_state_dict(rig.policy.state_dict())
    rollout = rig.collect()
    rig.learner.replay.add(rollout)
    before_cut = (~rollout.live[1:55, 0]).nonzero()[:, 0]
    assert len(before_cut) > 1
    (target,) = rig.learner.make_batch(before_cut, torch.zeros_like(before_cut)).targets
    expected = rollout.reward[before_cut, 0] + 0.5 * rollout.acted.value[before_cut + 1, 0]
    torch.testing.assert_close(target[0], expected)


@pytest.mark.parametrize(("loss", "expected"), [("mse", [81, 100, 25]), ("huber", [8.5, 9.5, 4.5])])
def test_each_loss(loss, expected):
    rig, batch = batch_of_first_rows({"dqn.loss": loss})
    terms = rig.learner.loss(batch)
    assert (terms["loss"][0].tolist(), terms["q"][0].tolist()) == (expected, [8, 8, 8])


@pytest.mark.parametrize(("dueling", "expected"), [(False, [8, 4]), (True, [102, 98])])
def test_dueling_adds_a_value_to_centred_advantages(dueling, expected):
    rig, batch = batch_of_first_rows({"dqn.dueling": dueling})
    with torch.no_grad():
        rig.policy.value_head.weight.zero_()
        rig.policy.value_head.bias.fill_(100)
    assert rig.policy(batch.inputs).scores[0, 0, 0].tolist() == expected


def test_the_target_network_is_copied_every_so_many_steps():
    rig, copies = Rig(Noise, "dqn", {"dqn.target_every": 3}), []
    for _ in range(5):  # each update is one gradient step
        before = rig.policy.action_head.weight.clone()
        rig.train(1)
        copies.append(torch.equal(rig.learner.target.action_head.weight, before))
    assert copies == [True, False, False, True, False]


def test_warmup_replay_ratio_and_epsilon_keep_their_schedules():
    rig = Rig(Noise, "dqn", {"dqn": {"warmup": 90, "replay_ratio": 1.5, "epsilon": [1, 0.2, 0.5]}})
    lines = rig.train(8)  # of 32 rows each
    assert ["loss" in line for line in lines] == [False] * 2 + [True] * 6
    assert rig.learner.gradient_steps == 9
    assert [line["epsilon"] for line in lines] == pytest.approx([1, 0.8, 0.6, 0.4] + [0.2] * 4)


def test_a_resumed_run_keeps_its_epsilon_replay_and_target(tmp_path):
    flags = {"config": SMALL | {"dqn.epsilon": [1, 0, 1e-6]}, "progress": False}
    pixelpg.train(Noise, "dqn", steps=200, out=tmp_path / "whole", **flags)
    pixelpg.train(Noise, "dqn", steps=100, out=tmp_path / "parts", **flags)
    pixelpg.resume(tmp_path / "parts", steps=200, env=Noise, progress=False)
    whole, parts = (tmp_path / name / "policy.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()


def test_a_run_resumes_with_more_environments_and_its_own_head(tmp_path, caplog):
    config = SMALL | {"env.count": 2, "dqn.warmup": 50, "dqn.batch": 8}
    run = RunFolder(pixelpg.train(Noise, "dqn", config=config, steps=100, out=tmp_path))
    before, file = len(run.read_metrics()), run.inside("config.toml")
    edited = file.read_text().replace("count = 2", "count = 3")
    file.write_text(edited.replace("dueling = true", "dueling = false"))
    pixelpg.resume(tmp_path, steps=200, env=Noise, progress=False)
    assert "loss" in run.read_metrics()[before]  # the replay was kept, so there is no new warm-up
    after = run.read_config()
    assert (after.env.count, after.dqn["dueling"]) == (3, True) and "dqn.dueling" in caplog.text


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (partial(Noise, spaces.Box(0, 1)), {}, "one Discrete action"),
        (partial(Noise, spaces.MultiDiscrete([2, 2])), {}, "one Discrete action"),
        (Noise, {"model.core": "lstm"}, "lstm"),
        (Noise, {"dqn.replay": 10**12}, r"needs [\d,.]+ GB.*dqn.replay"),
    ],
)
def test_what_it_cannot_do_is_refused_at_the_start(env, settings, cause, tmp_path):
    with pytest.raises(pixelpg.InputError, match=cause):
        pixelpg.train(env, "dqn", config=settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
