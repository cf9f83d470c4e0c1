"""PPO and A2C."""

import copy
from functools import partial

import pytest
import torch

from tests.algorithms.rig import Noise, Rig, Script

RAW = {"learn.normalize_values": False, "ppo.normalize_advantages": False}


def targets_with_a_critic_of_ten(algo, settings):
    """Rewards 1, 2, 3, 4 and no end in sight, at a discount of a half."""
    settings = RAW | {"env.count": 1, "learn.rollout_steps": 3, "learn.gamma": 0.5} | settings
    rig = Rig(partial(Script, [1, 2, 3, 4]), algo, settings)
    rollout = rig.collect()
    rollout.acted.value.fill_(10)
    (batch,) = rig.batches_of(rollout)
    return [sorted(target[0].tolist()) for target in batch.targets]


def test_a2c_takes_one_step_on_n_step_returns():
    advantage, target = targets_with_a_critic_of_ten("a2c", {})
    assert (target, advantage) == ([4, 6, 8], [-6, -4, -2])


@pytest.mark.parametrize(("critic", "expected"), [("lambda", [5.125, 6.5, 8]), ("td", [6, 7, 8])])
def test_ppo_takes_gae_advantages_whatever_the_critic_learns(critic, expected):
    settings = {"ppo.gae_lambda": 0.5, "ppo.critic_target": critic}
    _, advantage, target, _ = targets_with_a_critic_of_ten("ppo", settings)
    assert (target, advantage) == (expected, [-4.875, -3.5, -2])


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_advantages_are_standardised_and_finite_on_one_sample(algo):
    settings = {f"{algo}.normalize_advantages": True}
    advantage = targets_with_a_critic_of_ten(algo, settings)[1 if algo == "ppo" else 0]
    assert torch.tensor(advantage).mean().item() == pytest.approx(0, abs=1e-6)
    assert torch.tensor(advantage).std(correction=0).item() == pytest.approx(1)
    (metrics,) = Rig(Noise, algo, settings | {"env.count": 1, "learn.rollout_steps": 1}).train(1)
    assert metrics["policy_loss"] == 0


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize(
    ("term", "heads"),
    [("policy_weight", {"action"}), ("value_weight", {"value"}), ("entropy", {"action"})],
)
def test_each_weight_alone_trains_its_own_head(algo, term, heads):
    off = {f"learn.{key}": 0 for key in ("policy_weight", "value_weight", "entropy")}
    rig = Rig(Noise, algo, RAW | off | {f"learn.{term}": 1}).scramble()
    before, rollout = copy.deepcopy(rig.policy.state_dict()), rig.collect()
    entropy = rig.learn(rollout, progress=0)["entropy"]
    after = rig.policy.state_dict()
    moved = {key for key in before if "_head." in key and not before[key].equal(after[key])}
    assert {key.partition("_")[0] for key in moved} == heads
    assert term != "entropy" or rig.learn(rollout, progress=0)["entropy"] > entropy


def test_one_multiplier_anneals_the_rate_and_the_clip_range():
    rig = Rig(Noise, "ppo", {"learn.anneal": [1, 0], "ppo.clip": 0.2, "optim.lr": 0.01})
    assert rig.learn(rig.collect(), progress=0.75)["lr"] == pytest.approx(0.0025)
    assert rig.learner.clip.tensor.item() == pytest.approx(0.05)


def test_each_epoch_takes_every_live_row_once():
    rig = Rig(Noise, "ppo", {"ppo.epochs": 2, "ppo.minibatch": 7})
    rollout = rig.collect()
    batches = rig.batches_of(rollout)
    expected = rollout.inputs.obs[0][:-1][rollout.live[:-1]][:, 0].tolist()
    epochs = [
        [x for batch in half for x in batch.inputs.obs[0][batch.live][:, 0].tolist()]
        for half in (batches[:5], batches[5:])
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(expected)
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(("target_kl", "epochs"), [(0, 5), (1e-4, 2), (100, 5)])
def test_ppo_stops_early_on_kl(target_kl, epochs):
    settings = {"ppo.epochs": 5, "ppo.target_kl": target_kl, "optim.lr": 0.02}
    assert Rig(Noise, "ppo", settings).train(1)[0]["epochs"] == epochs


def test_the_value_clip_starts_from_the_critics_output_when_its_units_move():
    rig = Rig(partial(Script, [50, 70]), "ppo", {"ppo.value_clip": 0.2})
    rig.batches_of(rig.collect())  # the first returns give it units
    for _ in range(2):
        (batch,) = rig.batches_of(rig.collect())
        output = rig.policy(batch.inputs).value
        torch.testing.assert_close(batch.targets[3], output.detach(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_size_of_the_rewards_does_not_matter(algo):
    rigs = [Rig(partial(Script, [size, -size, 3 * size]), algo) for size in (1e-6, 1e6)]
    for rig in rigs:
        rig.train(3)
    torch.testing.assert_close(rigs[0].weights(), rigs[1].weights(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_before_the_first_reward_no_action_is_favoured(algo):
    settings = {"env.count": 2, "learn.rollout_steps": 4, f"{algo}.normalize_advantages": True}
    rig = Rig(partial(Script, [0] * 20), algo, settings)
    for _ in range(2):
        for batch in rig.batches_of(rig.collect()):
            assert not batch.targets[1 if algo == "ppo" else 0].any()
