"""From the network's flat actions to members of a space, and from masks to legal options."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from pixelpg import InputError
from pixelpg.envs.backends.adapters import moves_to_mask
from pixelpg.errors import EnvFault
from pixelpg.preprocessing.actions import ActionCodec, describe_actions

LEAVES = [
    spaces.Discrete(1),
    spaces.Discrete(3, start=-7),
    spaces.Discrete(200, start=50, dtype=np.uint8),
    spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[-1, 0], [9, 2]]),
    spaces.MultiDiscrete([2, 5], np.int8),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Box(0.1, 0.3, (2, 2)),
    spaces.Box(-0.1, 0.1, (1,), np.float16),
    spaces.Box(-5, 5, (), np.float64),
    spaces.Box(0, 255, (2,), np.uint8),
    spaces.Box(-np.inf, np.inf, (1,), np.int32),
    spaces.Box(np.float32([-np.inf, 3, 7, -3e38]), np.float32([-2, np.inf, 7, 3e38])),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)
MIXED = spaces.Dict(
    aim=spaces.Box(0, 1, (1,)), gun=spaces.Discrete(2), move=spaces.MultiDiscrete([3, 2])
)


def codec_for(space):
    return ActionCodec(describe_actions(space))


@given(SPACES, st.data())
def test_whatever_the_network_gives_is_a_member_of_the_space(space, data):
    codec = codec_for(space)
    choices = [data.draw(st.integers(0, size - 1)) for size in codec.spec.choices]
    reals = [data.draw(st.floats(-1000, 1000)) for _ in range(codec.spec.dimensions)]
    assert space.contains(codec.decode(np.float32(choices + reals)))


def test_every_discrete_action_can_be_reached():
    codec = codec_for(spaces.MultiDiscrete([2, 3], start=[-1, 10]))
    flats = itertools.product(*map(range, codec.spec.choices))
    reached = {tuple(codec.decode(np.float32(flat))) for flat in flats}
    assert reached == set(itertools.product([-1, 0], [10, 11, 12]))


def test_minus_one_to_one_covers_a_box():
    codec = codec_for(spaces.Box(np.float32([10, -4]), np.float32([20, 0])))
    decoded = [codec.decode(np.float32([x, x])).tolist() for x in (-1, 0, 1, 3)]
    assert decoded == [[10, -4], [15, -2], [20, 0], [20, 0]]


def test_each_part_of_a_mix_gets_its_own_values():
    action = codec_for(MIXED).decode(np.float32([1, 2, 0, -0.5]))
    assert (action["aim"].tolist(), action["gun"], action["move"].tolist()) == ([0.25], 1, [2, 0])


def test_an_action_space_of_text_is_refused():
    with pytest.raises(InputError, match="Text"):
        describe_actions(spaces.Dict(say=spaces.Text(5)))


@pytest.mark.parametrize(
    "mask",
    [
        [1, 1, 0, 1, 1, 1, 0],
        np.float32([[1, 1, 0], [0, 1, 1], [1, 0, 0]]),
        {"move": (np.int8([0, 1, 1]), np.int8([1, 0]))},
        {"aim": None, "gun": [True, True], "move": [0, 1, 1, 1, 0]},
    ],
)
def test_a_mask_may_be_flat_padded_or_nested_like_the_space(mask):
    assert codec_for(MIXED).mask(mask).tolist() == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([1, 1, 1], "3 entries"),
        ([], "0 entries"),
        ([1, 1, 0, 0, 0, 1, 1], "no legal action"),
        ([1, 1, 1, 1, 1, 1, np.nan], "only 0 and 1"),
        ({"mov": [1] * 5}, "'mov'"),
    ],
)
def test_a_bad_mask_is_refused(mask, cause):
    with pytest.raises(InputError, match=cause):
        codec_for(MIXED).mask(mask)


@pytest.mark.parametrize(
    ("moves", "start", "expected"),
    [
        ([True, False, True], 0, [1, 0, 1]),
        ([1, 0, 1], 0, [1, 0, 1]),
        ([0, 2], 0, [1, 0, 1]),
        ({1}, 0, [0, 1, 0]),
        (range(3), 0, [1, 1, 1]),
        ([-1, 0], -1, [1, 1, 0]),
        ([], 0, [0, 0, 0]),
        (np.int8([0, 1]), 0, [0, 1]),
        ([0, 1], 0, [1, 1]),
    ],
)
def test_legal_moves_may_be_flags_or_a_list_of_actions(moves, start, expected):
    space = spaces.Discrete(len(expected), start=start)
    assert moves_to_mask(moves, space).tolist() == expected


@pytest.mark.parametrize("moves", [[1, 0], np.array([1, 1])])
def test_two_flags_that_could_be_a_list_are_refused(moves):
    with pytest.raises(EnvFault, match="True and False"):
        moves_to_mask(moves, spaces.Discrete(2))
