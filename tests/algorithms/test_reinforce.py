from functools import partial

import pytest
import torch
from gymnasium import spaces

from tests.algorithms.rig import Noise, Rig, Script, scripts

SHAPE = [-1.2027, -0.0430, 1.2457]  # of the returns of rewards 0, 0, 1


def weights_of_steps(settings):
    """Of two episodes with rewards 0, 0, 1 and 0, 0, 10."""
    settings = {"env.count": 2, "reinforce.max_kl": 0, "reinforce.baseline": False} | settings
    rig = Rig(scripts([0, 0, 1], [0, 0, 10]), "reinforce", settings)
    rollout = rig.collect()
    rollout.acted.value.fill_(1)
    (batch,) = rig.batches_of(rollout)
    return batch.targets[0][batch.live].view(3, 2).T.flatten().tolist()


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        ("none", [0.81, 0.9, 1, 8.1, 9, 10]),
        ("episode", SHAPE + SHAPE),
        ("batch", [-1.0132, -0.9912, -0.9668, 0.7639, 0.9833, 1.2271]),
    ],
)
def test_returns_are_normalised_as_asked(normalize, expected):
    assert weights_of_steps({"reinforce.normalize": normalize}) == pytest.approx(expected, abs=2e-3)


def test_a_baseline_is_subtracted():
    weights = weights_of_steps({"reinforce.normalize": "none", "reinforce.baseline": True})
    assert weights == pytest.approx([-0.19, -0.1, 0, 7.1, 8, 9], abs=1e-5)


@pytest.mark.parametrize("normalize", ["batch", "episode"])
def test_equal_one_step_episodes_teach_nothing(normalize):
    settings = {"reinforce.normalize": normalize, "learn.entropy": 0, "reinforce.baseline": False}
    rig = Rig(partial(Script, [3]), "reinforce", settings)
    before = rig.weights()
    assert rig.train(1)[0]["loss"] == 0
    assert torch.equal(rig.weights(), before)


def test_an_episode_is_cut_at_the_cap():
    rollout = Rig(partial(Script, [1] * 50), "reinforce", {"env.max_steps": 20}).collect()
    assert rollout.live.sum(0).tolist() == [20] * 4


def guarded(max_kl, max_halvings=10, env=Noise, **model):
    settings = {"reinforce.max_kl": max_kl, "reinforce.max_halvings": max_halvings}
    return Rig(env, "reinforce", settings | {"optim.lr": 0.05, "model": model})


@pytest.mark.parametrize("core", ["dense", "lstm"])
@pytest.mark.parametrize("env", [partial(Noise, masked=True), partial(Noise, spaces.Box(0, 1))])
def test_the_guard_halves_the_step_until_the_exact_kl_fits(env, core):
    free, held = guarded(1e6, env=env, core=core), guarded(1e-4, env=env, core=core)
    start, rollout = held.weights(), held.collect()
    assert free.learn(rollout, 0.0)["halvings"] == 0
    metrics = held.learn(rollout, 0.0)
    assert metrics["halvings"] > 0 and not metrics["undone"]
    expected = (free.weights() - start) / 2 ** metrics["halvings"]
    torch.testing.assert_close(held.weights() - start, expected, atol=1e-6, rtol=0)
    kl = rollout.acted.distribution.kl(held.policy(rollout.inputs).distribution)[rollout.live]
    assert metrics["kl"] == pytest.approx(kl.mean().item(), rel=0.02)
    assert 1e-5 < metrics["kl"] <= 1e-4  # a halving quarters it, so one fewer wouldn't have done


def test_a_step_that_never_fits_leaves_no_trace_in_weights_or_optimiser():
    rig = guarded(0.02, max_halvings=1)
    rig.learner.optimiser.lr.tensor.fill_(1e-3)
    assert not rig.learner.update(rig.collect(), 0.0)["undone"]
    weights, state = rig.weights(), [tensor.clone() for tensor in rig.learner.optimiser.state]
    rig.learner.optimiser.lr.tensor.fill_(1.0)
    metrics = rig.learner.update(rig.collect(), 0.0)
    assert (metrics["undone"], metrics["halvings"]) == (1, 1)
    assert torch.equal(rig.weights(), weights)
    assert any(tensor.any() for tensor in state)
    assert all(map(torch.equal, rig.learner.optimiser.state, state))
