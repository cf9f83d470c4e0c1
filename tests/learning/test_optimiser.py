import copy

import pytest
import torch
from torch import nn

from pixelpg.config.layers import validate
from pixelpg.learning.optimiser import Muon, RmsProp, Scheduled, in_fractions, value_at
from pixelpg.maths.returns import explained_variance, moment_sums
from tests.algorithms.rig import Noise, Rig


def rmsprop_path(gradients, lr):
    weight = nn.Parameter(torch.zeros(1, dtype=torch.float64))
    rule, path = RmsProp([weight], torch.tensor(lr)), []
    with torch.no_grad():
        for gradient in gradients:
            weight.grad = torch.full_like(weight, gradient)
            rule.step()
            path.append(weight.item())
    return path


def test_rmsprop_starts_its_mean_square_at_one():
    # The mean square goes 1, 1.08, 1.2292. From zero, the first step would be 1.0.
    assert rmsprop_path([3, -4], 0.1) == pytest.approx([-0.288674, 0.072110], abs=2e-6)


def test_rmsprop_keeps_epsilon_inside_the_root():
    # With the mean square all but gone, the root is of 1e-5 + 1e-8. Outside, the step is about 9.
    assert rmsprop_path([0] * 3000 + [1e-3], 1.0)[-1] == pytest.approx(-0.316070, abs=2e-6)


@pytest.mark.parametrize("shape", [(2, 3), (3, 2), (2, 3, 1, 1)])
def test_muon_against_steps_worked_out_by_hand(shape):
    """On a diagonal gradient, five Newton-Schulz steps act on each singular value alone: they take
    (0.6, 0.8) to (0.722876, 1.119204). The second look-ahead is 0.081 * g1 + 0.19 * g2."""
    weight = nn.Parameter(torch.zeros(shape, dtype=torch.float64))
    rule, path = Muon([weight], torch.tensor(0.01), scale=10), []
    with torch.no_grad():
        for diagonal in ([3.0, 4.0], [-1.7, 0.0]):
            weight.grad = torch.zeros_like(weight)
            weight.grad.flatten(1).diagonal().copy_(torch.tensor(diagonal))
            rule.step()
            path.append(weight.flatten(1).diagonal().tolist())
    assert path[0] == pytest.approx([-0.0722876, -0.1119204], abs=1e-6)
    assert path[1] == pytest.approx([0.0026533, -0.1855614], abs=1e-6)
    assert weight.count_nonzero() == 2


def test_muon_orthogonalises_each_block_of_64_rows_apart():
    weight = nn.Parameter(torch.zeros(128, 1))
    weight.grad = torch.zeros(128, 1)
    weight.grad[0], weight.grad[64] = 1000.0, -0.001
    with torch.no_grad():
        Muon([weight], torch.tensor(1.0), scale=1).step()
    assert weight[[0, 64], 0].tolist() == pytest.approx([-0.696436, 0.696436], abs=1e-4)


@pytest.mark.parametrize("limit", [0, 0.05])
def test_steps_equal_torchs_adam_on_the_mean_over_live_rows(limit):
    settings = {"optim": {"lr": 0.01, "max_grad_norm": limit}}
    ours, theirs = Rig(Noise, "a2c", settings), Rig(Noise, "a2c", settings)
    weights = [weight for weight in theirs.policy.parameters() if weight.numel()]
    adam = torch.optim.Adam(weights, lr=0.01, eps=1e-5)
    for _ in range(4):
        (batch,) = ours.batches_of(ours.collect())
        ours.learner.optimiser.step(copy.deepcopy(batch))
        adam.zero_grad()
        loss = theirs.learner.loss(batch)["loss"][batch.live].mean()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(weights, limit or torch.inf)
        adam.step()
        report = ours.learner.optimiser.report()
        assert norm > limit
        torch.testing.assert_close([report["loss"], report["grad_norm"]], [loss.detach(), norm])
    torch.testing.assert_close(ours.weights(), theirs.weights(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("algo", "core"), [("ppo", "lstm"), ("a2c", "dense"), ("reinforce", "lstm"), ("dqn", "dense")]
)
def test_chunks_add_up_to_one_pass(algo, core):
    # RMSProp's first steps are in proportion to the gradient; Adam's would hide a wrong scale.
    settings = {"model.core": core, "optim.name": "rmsprop", "optim.lr": 0.05}
    whole, parts = (Rig(Noise, algo, settings | {"optim.chunk": rows}) for rows in (1000, 5))
    start = whole.weights()
    assert parts.train(2)[-1] == pytest.approx(whole.train(2)[-1], abs=1e-4)
    assert (whole.weights() - start).abs().max() > 1e-3
    torch.testing.assert_close(parts.weights(), whole.weights(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["adam", "muon", "rmsprop"])
def test_every_rule_moves_every_weight_downhill(name):
    settings = {"optim.name": name, "optim.lr": 1e-4, "model.hidden": [8]}
    rig = Rig(lambda: Noise(picture=True), "a2c", settings).scramble()
    (batch,) = rig.batches_of(rig.collect())
    before = copy.deepcopy(rig.policy)
    losses = []
    for _ in range(3):
        rig.learner.optimiser.step(batch)
        losses.append(rig.learner.optimiser.report()["loss"])
    assert losses[0] > losses[1] > losses[2]
    pairs = zip(before.parameters(), rig.policy.parameters(), strict=True)
    assert not any(torch.equal(old, new) for old, new in pairs if old.dim() > 1)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [(2.0, [2, 2, 2, 2]), ((4.0, 0.0), [4, 3, 0, 0]), ((4.0, 2.0, 0.5), [4, 3, 2, 2])],
)
def test_schedules(schedule, expected):
    assert [value_at(schedule, progress) for progress in (0, 0.25, 1, 1.5)] == expected


def test_a_scheduled_tensor_changes_in_place():
    scheduled = Scheduled(torch.device("cpu"), (4.0, 0.0), 0.5)
    tensor = scheduled.tensor
    scheduled.move_to(0.5)
    assert tensor.item() == 1


@pytest.mark.parametrize(
    ("returns", "errors", "expected"),
    [([0, 4], [1, 1], 1), ([0, 4], [0, 2], 0.75), ([0, 4], [0, 8], -3), ([2, 2], [0, 1], 0)],
)
def test_explained_variance(returns, errors, expected):
    sums = (moment_sums(torch.tensor(x).float(), torch.ones(2)) for x in (returns, errors))
    assert explained_variance(*sums).item() == expected


@pytest.mark.parametrize("name", ["muon", "adam", "rmsprop"])
def test_a_batch_with_no_live_row_moves_no_weight(name):
    rig = Rig(Noise, settings={"optim.name": name})
    rig.train(1)  # which leaves momentum behind
    (batch,), before = rig.batches_of(rig.collect()), rig.weights()
    rig.learner.optimiser.step(batch._replace(live=torch.zeros_like(batch.live)))
    assert torch.equal(rig.weights(), before)


def test_a_schedule_in_steps_ignores_the_length_of_the_run():
    settings = validate({"optim": {"lr": [1, 0, 4000]}, "learn": {"entropy": [1, 0, 0.5]}})
    for steps, entropy in ((2000, 0), (8000, 0.75)):
        scaled = in_fractions(settings, steps)
        assert value_at(scaled.optim.lr, 1000 / steps) == 0.75
        assert value_at(scaled.learn.entropy, 1000 / steps) == entropy
