"""What the network is given, for each kind of observation."""

import numpy as np
import pytest
from gymnasium import spaces

from pixelpg import InputError
from pixelpg.config.settings import FrameSettings
from pixelpg.preprocessing.actions import describe_actions
from pixelpg.preprocessing.frames import prepare
from pixelpg.preprocessing.observations import describe_inputs
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import SOLO, AgentSpecs, Team
from tests.envs.tasks import bands
from tests.plans import inputs_after

COLOURS = np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype=np.uint8)


def see(space, observation, **settings):
    """The network's inputs, and the notices as one text."""
    inputs, notes = describe_inputs(space, FrameSettings(**{"size": 20} | settings), [observation])
    return [prepare(spec, observation) for spec in inputs], " ".join(notes)


def byte_space(shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(COLOURS, id="channels last"),
        pytest.param(COLOURS.transpose(2, 0, 1).copy(), id="channels first"),
        pytest.param(COLOURS[None], id="a stack of one"),
        pytest.param(COLOURS.swapaxes(0, 1).copy().swapaxes(0, 1), id="as pygame gives it"),
        pytest.param(np.asfortranarray(COLOURS), id="column-major"),
        pytest.param(COLOURS[::-1].copy()[::-1], id="negative strides"),
        pytest.param(COLOURS.repeat(3, 0).repeat(5, 1), id="large and oblong"),
        pytest.param(np.asfortranarray(COLOURS.repeat(2, 1))[::-1][::-1], id="resized view"),
    ],
)
def test_every_layout_gives_the_same_picture(source):
    (picture,), notes = see(byte_space(source.shape), source)
    np.testing.assert_array_equal(picture, COLOURS, strict=True)
    assert not notes
    assert not np.shares_memory(picture, source)  # or one redrawn in place would change the past


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (bool, 0, 1),
        (np.uint8, 0, 1),
        (np.int8, -128, 127),
        (np.uint16, 0, 65535),
        (np.int64, 0, 9),
        (np.float16, 0, 1),
        (np.float32, -1, 1),
        (np.float32, 0, 255),
        (np.float64, 1000, 1001),
    ],
)
def test_the_declared_range_runs_from_black_to_white(dtype, low, high):
    source = bands(1, (20, 20), low, high, dtype)
    (picture,), notes = see(spaces.Box(low, high, source.shape, dtype), source)
    np.testing.assert_allclose(picture[..., 0], bands(1, (20, 20)), atol=1e-3)
    assert not notes


@pytest.mark.parametrize(
    ("declared", "dark", "lit"),
    [
        ((-np.inf, np.inf), 0, 255),
        ((-np.inf, np.inf), -1, 1),
        ((0, np.inf), 500, 9000),
        ((0, 255), 0, 1),
        ((0, 1), 0, 255),
        ((0, 1), 0, 1e-5),
    ],
)
def test_a_missing_or_wrong_range_is_measured_and_announced(declared, dark, lit):
    source = bands(0, (20, 20), dark, lit, np.float32)
    (picture,), notes = see(spaces.Box(*declared, source.shape), source)
    np.testing.assert_allclose(picture[..., 0], bands(0, (20, 20)), atol=1e-3)
    assert f"from {dark:g} to {lit:g}" in notes and "frames.range" in notes


def test_the_range_setting_overrides_the_space():
    source = bands(0, (20, 20), 0, 2, np.float32)
    (picture,), notes = see(spaces.Box(-np.inf, np.inf, source.shape), source, range=(0, 10))
    assert (picture.min(), picture.max(), notes) == (0, 51, "")


def test_a_deep_picture_keeps_steps_finer_than_a_byte():
    source = bands(0, (20, 20), 0, 65535, np.uint16)
    source[0, -1] = 1
    (picture,), _ = see(spaces.Box(0, 65535, source.shape, np.uint16), source)
    assert picture[0, -1] > picture[1, -1]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((30, 40, 2), 0),
        ((30, 40, 7), 0),
        ((12, 30, 40), 1),
        ((4, 30, 40, 3), 1),
        ((4, 3, 30, 40), 2),
        ((30, 40, 3, 4), 0),
        ((2, 4, 3, 30, 40), 3),
    ],
)
def test_no_channel_is_lost_or_mixed_with_another(shape, axis):
    planes = (*shape[:axis], 1, 1, *shape[axis + 2 :])
    shades = np.arange(1, np.prod(planes) + 1, dtype=np.uint8)
    (picture,), _ = see(byte_space(shape), np.broadcast_to(shades.reshape(planes), shape))
    np.testing.assert_array_equal(picture, np.broadcast_to(shades, (20, 20, len(shades))))


def test_an_ambiguous_layout_is_announced_and_can_be_overridden():
    cube = np.broadcast_to(np.arange(8, dtype=np.uint8), (8, 8, 8))
    (guessed,), notes = see(byte_space(cube.shape), cube, size=8)
    assert "read as hwc" in notes and "frames.layout" in notes
    assert guessed[0, 0].tolist() == list(range(8))
    (told,), notes = see(byte_space(cube.shape), cube, size=8, layout="chw")
    assert told[0, :, 0].tolist() == list(range(8)) and not notes
    (flat,), _ = see(byte_space(cube.shape), cube, layout="flat")
    assert flat.shape == (512,)


def test_a_small_table_of_floats_is_a_vector_and_says_so():
    (vector,), notes = see(spaces.Box(0, 9, (2, 3)), np.arange(6.0).reshape(2, 3))
    assert vector.tolist() == [0, 1, 2, 3, 4, 5] and "as a vector" in notes


def test_the_crop_is_in_the_pixels_of_the_source():
    screen = np.zeros((3, 50, 60), np.uint8)
    screen[:, 5:25, 30:50] = COLOURS.transpose(2, 0, 1)
    (picture,), _ = see(byte_space(screen.shape), screen, crop=(5, 25, 30, 50))
    np.testing.assert_array_equal(picture, COLOURS)


def test_grey_says_when_it_merges_more_than_colours():
    source = np.broadcast_to(np.uint8([0, 0, 0, 200]), (20, 20, 4))
    (picture,), notes = see(byte_space(source.shape), source, grey=True)
    assert picture.shape == (20, 20, 1) and (picture == 50).all() and "4 channels" in notes


def test_a_stack_holds_the_latest_frames_oldest_first():
    inputs, _ = describe_inputs(byte_space((8, 8, 2)), FrameSettings(stack=3, size=8))
    team = Team(agents=[SOLO], inputs=inputs, actions=describe_actions(spaces.Discrete(2)))
    preprocessor = Preprocessor(AgentSpecs(teams={SOLO: team}))
    frames = np.random.default_rng(0).integers(256, size=(4, 8, 8, 2), dtype=np.uint8)
    for frame in frames:
        (stack,), *_ = inputs_after(preprocessor, frame)
    np.testing.assert_equal(stack[0], np.concatenate(frames[1:], axis=-1))


def test_each_leaf_of_a_nested_space_is_an_input_and_text_is_skipped():
    space = spaces.Dict(
        action_mask=spaces.MultiBinary(2),
        cameras=spaces.Tuple([byte_space((20, 20, 3)), spaces.Box(0, 1, (32, 48))]),
        mission=spaces.Text(9),
        state=spaces.Dict(
            dials=spaces.MultiDiscrete([2, 3], start=[5, 0]),
            gear=spaces.Discrete(3, start=-1),
            speed=spaces.Box(0, 9, ()),
        ),
    )
    observation = {
        "action_mask": [1, 0],
        "cameras": (COLOURS, np.ones((32, 48))),
        "mission": "go",
        "state": {"dials": [6, 0], "gear": -1, "speed": 2.5},
    }
    (colour, depth, *vectors), notes = see(space, observation)
    np.testing.assert_array_equal(colour, COLOURS)
    np.testing.assert_allclose(depth, np.full((20, 20, 1), 255), rtol=1e-5)
    assert [vector.tolist() for vector in vectors] == [[0, 1, 1, 0, 0], [1, 0, 0], [2.5]]
    assert "['mission'] is skipped" in notes


@pytest.mark.parametrize(
    ("space", "settings", "fix"),
    [
        (spaces.Text(5), {}, "env.from_pixels"),
        (byte_space((20, 20)), {"crop": (0, 21, 0, 20)}, "20 high"),
        (byte_space((20, 20)), {"layout": "chw"}, "a letter for each axis"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(space, settings, fix):
    with pytest.raises(InputError, match=fix):
        describe_inputs(space, FrameSettings(**settings))
