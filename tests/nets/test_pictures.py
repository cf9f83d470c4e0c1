"""What the encoder is shown of a picture: differences, shifts and colours."""

from functools import partial

import numpy as np
import pytest
import torch

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.maths.returns import moment_sums
from pixelpg.nets.normalizers import MotionNormalizer, Steadier
from pixelpg.nets.views import tint_pictures
from tests.algorithms.rig import Noise, Rig


def test_older_frames_become_differences_and_blank_ones_stay_blank():
    # Two stacks of three frames, of two pixels with two channels. The second is a step old.
    stacks = [
        [[10, 20, 11, 25, 15, 5], [0, 0, 200, 0, 0, 255]],
        [[0, 0, 7, 8, 9, 9], [0, 0, 1, 2, 0, 0]],
    ]
    seen = MotionNormalizer((1, 2, 6), channels=2).raw(torch.tensor(stacks).byte()[:, None])
    assert seen[:, 0].tolist() == [
        [[-1, -5, -4, 20, 15, 5], [-200, 0, 200, -255, 0, 255]],
        [[0, 0, -2, -1, 9, 9], [0, 0, 1, 2, 0, 0]],
    ]


def test_a_shift_moves_what_the_network_sees_alike_through_a_sequence():
    settings = {"model": {"normalize_inputs": True, "core": "lstm"}, "env.count": 64}
    rig, shown = Rig(partial(Noise, picture=True), settings=settings), []
    rig.train(1)  # so that each pixel has statistics of its own
    batch = rig.collect().batch()
    rig.policy.actor.branches[0].register_forward_pre_hook(lambda _, x: shown.append(x[0]))
    rig.policy(batch.inputs)
    rig.policy(batch.shifted(1, Runtime(torch.device("cpu"), Streams(0))).inputs)
    plain, moved = (x[:, 0].unflatten(0, batch.live.shape) for x in shown)
    fits = {
        (down, across): (moved[..., 1:11, 1:11] == plain[..., down:, across:][..., :10, :10]).all(
            (0, 2, 3)
        )
        for down in range(3)
        for across in range(3)
    }
    assert (sum(fits.values()) == 1).all() and all(each.any() for each in fits.values())


def scenes():
    """Stacks of two frames: a dot that moves on a background of two colours."""
    frames = np.full((65, 24, 24, 3), (20, 45, 90), np.float32)
    frames[:, 8:14, 5:20] = 120, 70, 30
    for frame, (y, x) in zip(
        frames, np.random.default_rng(0).integers(2, 22, (65, 2)), strict=True
    ):
        frame[y, x] = 220
    return torch.tensor(np.concatenate([frames[:-1], frames[1:]], 3))


def fitted(steadier):
    normalizer = MotionNormalizer((24, 24, 6), 3, steadier)
    values = normalizer.raw(scenes())
    normalizer.update(moment_sums(values, torch.ones_like(values, dtype=torch.bool), dim=0))
    return normalizer


@pytest.mark.parametrize("change", [lambda x: x + 1, lambda x: x + 10, lambda x: x * 0.9])
def test_a_steady_picture_hardly_changes_with_its_brightness(change):
    steady, plain = (
        (normalizer(change(scenes())) - normalizer(scenes())).abs().mean()
        for normalizer in (fitted(Steadier((24, 24, 6), 3)), fitted(None))
    )
    assert steady < plain / 20


def test_the_scenery_of_a_steady_picture_stays_unseen_when_it_moves_by_a_pixel():
    moved = scenes().roll(1, 2)
    steady, plain = fitted(Steadier((24, 24, 6), 3))(moved), fitted(None)(moved)
    assert (steady.abs() > 3).sum() == len(moved) * 9 < (plain.abs() > 3).sum()  # the dot alone


def test_a_large_change_of_brightness_still_shows():
    assert fitted(Steadier((24, 24, 6), 3))(scenes() + 40)[..., 3:].median() > 3


def test_a_tint_changes_each_frame_alike_and_leaves_blank_ones_blank():
    stack = torch.tensor([[[[0, 0, 100, 0, 200, 10]]]], dtype=torch.uint8)
    tints = torch.tensor([[[0.5, -0.5], [4.0, 2.0]]])
    assert tint_pictures(stack, tints).flatten().tolist() == [0, 0, 154, 2, 255, 7]


def test_jitter_changes_what_is_learned_from_and_not_what_is_acted_on():
    rig, shown = Rig(partial(Noise, picture=True), settings={"model.jitter": 0.3}), {}

    def keep(_, pictures):
        shown.setdefault(torch.is_grad_enabled(), []).append(pictures[0])

    rig.policy.normalizers[0].register_forward_pre_hook(keep)
    rig.train(1)
    assert not (torch.cat(shown[False]) % 1).any() and (torch.cat(shown[True]) % 1).any()
