"""What every algorithm owes to the row contract."""

from functools import partial
from pathlib import Path

import pytest
import torch
from gymnasium import spaces

from pixelpg.backend.trees import tree_map
from tests.algorithms.rig import Noise, Rig, Script
from tests.plans import updates

ACTIONS = {
    "discrete": (spaces.Discrete(3), False),
    "masked": (spaces.Discrete(3), True),
    "uneven choices": (spaces.MultiDiscrete([2, 4]), False),
    "box": (spaces.Box(-0.1, 0.1, (2,)), False),
    "masked choice and box": (spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]), True),
}
NETWORKS = {
    "dense": {},
    "lstm": {"model.core": "lstm"},
    "two lstms": {"model.core": "lstm", "model.separate_critic": True},
}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("actions", ACTIONS)
def test_the_ppo_ratio_is_one_before_the_first_step(actions, network):
    settings = NETWORKS[network] | {"model.normalize_inputs": True, "ppo.minibatch": 16}
    rig = Rig(partial(Noise, *ACTIONS[actions]), "ppo", settings).scramble()
    rig.train(2)  # so that statistics and memory have something in them
    for batch in rig.batches_of(rig.collect()):
        log_prob = rig.policy(batch.inputs).distribution.log_prob(batch.action)
        assert (log_prob - batch.targets[0])[batch.live].abs().max() < 1e-4
        assert rig.learner.loss(batch)["approx_kl"][batch.live].max() < 1e-7


@pytest.mark.parametrize(
    ("algo", "network"),
    [*((a, n) for a in ("ppo", "a2c", "reinforce") for n in ("dense", "lstm")), ("dqn", "dense")],
)
def test_a_row_that_is_not_live_changes_no_update(algo, network):
    def weights_after(spoil):
        settings = NETWORKS[network] | {"model.normalize_inputs": True, "dqn.replay_ratio": 8}
        rig = Rig(
            Noise, algo, settings | {"reinforce.baseline": True, "reinforce.max_kl": 0}
        ).scramble()
        rollout = rig.collect()
        rows = spoil(rollout)
        rollout.reward[rows] = 1e6
        rollout.acted.log_prob[rows] = -500
        rollout.acted.action[rows] = (rollout.acted.action[rows] + 1) % 3
        if algo != "dqn":  # Q-learning takes the value of a time limit's row from its inputs
            rollout.inputs.obs[0][rows] = 1e3
        rig.learn(rollout, 0.0)
        return rig.weights()

    def idle_rows(rollout):
        assert not rollout.live[:-1].all()
        return ~rollout.live

    untouched = weights_after(lambda rollout: torch.zeros_like(rollout.live))
    assert torch.equal(weights_after(idle_rows), untouched)
    assert not torch.equal(weights_after(lambda rollout: rollout.live), untouched)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce", "dqn"])
def test_a_rollout_with_no_live_row_does_no_harm(algo):
    rig = Rig(Noise, algo, {"a2c.normalize_advantages": True})
    rollout, before = tree_map(torch.clone, rig.collect()), rig.weights()
    rollout.live.fill_(False)
    rollout.reward.fill_(1e12)
    rig.learn(rollout, 0.0)
    assert torch.equal(rig.weights(), before)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn"])
@pytest.mark.parametrize(("time_limit", "expected"), [(True, 5.0), (False, 1.0)])
def test_a_time_limit_does_not_end_the_return(algo, time_limit, expected):
    settings = {"learn.gamma": 0.8, "learn.rollout_steps": 4, "optim.lr": [0.02, 0.002]}
    settings |= {"dqn.target_every": 0, "dqn.replay_ratio": 2, "env.count": 2, "dqn.batch": 16}
    rig = Rig(partial(Script, [1.0], time_limit), algo, settings)
    rig.train(100)
    assert rig.collect().acted.value.mean().item() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce", "dqn"])
def test_the_glossary_explains_every_metric(algo):
    glossary = (Path(__file__).parents[2] / "docs/algorithms.md").read_text().split("## Metrics")[1]
    line = next(updates(Rig(Noise, algo, {"reinforce.baseline": True}).trainer))
    assert "loss" in line
    assert [name for name in line if f"`{name}`" not in glossary] == []
