"""What the encoder is shown of a picture: differences, and shifts."""

from functools import partial

import torch

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.nets.normalizers import MotionNormalizer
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
