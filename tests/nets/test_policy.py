from functools import partial

import pytest
import torch
from torch import nn

from pixelpg.backend.trees import tree_map
from pixelpg.config.settings import ModelSettings
from pixelpg.errors import InputError
from pixelpg.maths.returns import moment_sums
from pixelpg.nets.encoders import make_encoder
from pixelpg.nets.normalizers import InputNormalizer, ValueScale
from tests.algorithms.rig import Noise, Rig

LSTM = {"model.core": "lstm"}


@pytest.mark.parametrize(
    ("picture", "settings"),
    [
        (False, {}),
        (False, LSTM),
        (False, LSTM | {"model.separate_critic": True}),
        (True, LSTM | {"frames.stack": 2}),
    ],
)
def test_stepwise_acting_equals_one_unrolled_pass(picture, settings):
    """Over resets and three rollouts, so the value query between them must not move the memory."""
    settings = settings | {"learn.normalize_values": False}
    rig = Rig(partial(Noise, masked=True, picture=picture), "a2c", settings).scramble()
    rollouts = [tree_map(lambda x: x[:-1], rig.collect()) for _ in range(3)]

    def joined(read):
        return torch.cat([read(rollout) for rollout in rollouts])

    seen = rollouts[0].inputs._replace(
        obs=(joined(lambda r: r.inputs.obs[0]),),
        mask=joined(lambda r: r.inputs.mask),
        first=joined(lambda r: r.inputs.first),
    )
    assert seen.first[1:].any()
    output = rig.policy(seen)
    stepwise = joined(lambda r: r.acted.distribution.log_probs), joined(lambda r: r.acted.value)
    torch.testing.assert_close(
        (output.distribution.log_probs, output.value), stepwise, atol=1e-4, rtol=0
    )


def test_memory_reaches_to_the_start_of_the_episode_and_no_further():
    rig = Rig(Noise, "a2c", LSTM).scramble()
    seen = rig.collect().inputs
    seen.first[:] = (torch.arange(9) % 5 == 0)[:, None]
    before = rig.policy(seen).value
    seen.obs[0][1] += 1
    changed = (rig.policy(seen).value != before).all(1)
    assert changed.tolist() == [False] + [True] * 4 + [False] * 4


@pytest.mark.parametrize("separate", [False, True])
def test_a_separate_critic_shares_no_weight_with_the_actor(separate):
    rig = Rig(Noise, "a2c", LSTM | {"model.separate_critic": separate})
    output, weights = rig.policy(rig.collect().inputs), list(rig.policy.parameters())
    actor, critic = (
        torch.autograd.grad(x.sum(), weights, allow_unused=True, retain_graph=True)
        for x in (output.scores, output.value)
    )
    shared = any(a is not None and c is not None for a, c in zip(actor, critic, strict=True))
    assert shared != separate


@pytest.mark.parametrize(
    ("name", "channels", "features", "weights"),
    [
        ("nature", 4, 512, 8_224 + 32_832 + 36_928 + 1_606_144),
        ("classic", 3, 200, 6_144 + 32_768 + 36_864 + 1_605_632 + 102_600),
    ],
)
def test_the_reference_encoders_have_their_published_sizes(name, channels, features, weights):
    with torch.device("meta"):
        encoder, width = make_encoder(ModelSettings(encoder=name), (channels, 84, 84))
    assert (width, sum(map(nn.Parameter.numel, encoder.parameters()))) == (features, weights)


@pytest.mark.parametrize("name", ["fast", "nature", "classic", "impala"])
def test_an_encoder_treats_each_picture_alone(name):
    encoder, width = make_encoder(ModelSettings(encoder=name, width=16), (2, 40, 40))
    pictures = torch.randn(3, 2, 40, 40, generator=torch.Generator().manual_seed(0))
    together = encoder(pictures)
    assert together.shape == (3, width) and not torch.equal(together[0], together[1])
    torch.testing.assert_close(encoder(pictures[1:2]), together[1:2], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "cause"), [("natrue", "'nature'"), ("nature", "frames.size")])
def test_an_encoder_that_cannot_work_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        make_encoder(ModelSettings(encoder=name), (1, 20, 20))


def test_running_statistics_equal_those_of_all_the_data():
    data = torch.randn(60, 2, generator=torch.Generator().manual_seed(0)).cumsum(0) * 50 + 1000
    normalizer = InputNormalizer((2,), picture=False)
    for part in data.split([1, 0, 19, 40]):
        normalizer.update(moment_sums(part, torch.ones_like(part), dim=0))
    result = normalizer(data)
    assert result.mean(0).tolist() == pytest.approx([0, 0], abs=1e-4)
    assert result.std(0, correction=0).tolist() == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize(("enabled", "expected"), [(True, [-1, 1]), (False, [10, 30])])
def test_values_go_to_the_critics_units_and_back(enabled, expected):
    scale, returns = ValueScale(enabled), torch.tensor([10.0, 30.0])
    scale.update(moment_sums(returns, torch.ones(2)))
    assert scale.to_units(returns).tolist() == expected
    assert scale.from_units(scale.to_units(returns)).tolist() == [10, 30]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("name", ["fast", "classic"])
def test_large_batches_get_the_same_gradient_through_onednn(name, monkeypatch):
    encoder, _ = make_encoder(ModelSettings(encoder=name, width=16), (1, 36, 36))
    pictures = torch.randn(64, 1, 36, 36, generator=torch.Generator().manual_seed(0))

    def gradients(onednn):
        monkeypatch.setattr("pixelpg.nets.encoders.ONEDNN_PAYS", onednn)
        return torch.autograd.grad(encoder(pictures).square().mean(), list(encoder.parameters()))

    torch.testing.assert_close(gradients(True), gradients(False), rtol=1e-3, atol=1e-5)
