"""A policy that is given its pictures on another scale says so."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

import pixelpg
from tests.toy_games import SMALL, Corners, corner


class FloatCorners(Corners):
    observation_space = spaces.Box(0, 1, (24, 32, 3), np.float32)

    def _deal(self):
        return super()._deal().astype(np.float32) / 255


@pytest.fixture(scope="module")
def floats(train):
    return train(FloatCorners, 128)


def test_an_agent_refuses_pictures_on_another_scale(floats, corners, caplog):
    agent, picture = pixelpg.load(floats), corner(1)
    for same in (picture / 255, (picture > 99).astype(np.uint8), np.zeros_like(picture)):
        pixelpg.load(floats).act(same)
    assert not caplog.text
    for wrong in (picture, picture.astype(np.float32)):
        with pytest.raises(pixelpg.InputError, match=r"to 250, but .* float32 from 0 to 1"):
            agent.act(wrong)
    with pytest.raises(pixelpg.InputError, match="holds fractions"):
        pixelpg.load(corners).act(picture / 255)


def recoloured(change, low, high):
    space = spaces.Box(low, high, (24, 32, 3), np.float32)
    return lambda: TransformObservation(Corners(), lambda x: np.float32(change(x)), space)


def test_fractions_on_the_scale_of_bytes_are_rounded_and_played(corners):
    game = recoloured(lambda x: x - 0.4, 0, 255)
    assert pixelpg.evaluate(corners, env=game, episodes=4, greedy=True).returns == [1] * 4
    agent, overshot = pixelpg.load(corners), np.where(corner(1) > 200, 258.5, corner(1) - 23.5)
    for given, whole in (corner(1) - 0.4, corner(1)), (corner(1) / 100, corner(1) / 100 + 0.499):
        expected = agent.predict(whole.astype(np.uint8)).probabilities
        assert agent.predict(given).probabilities.tolist() == expected.tolist()
    assert agent.act(overshot, greedy=True) == 1


@pytest.mark.parametrize(("centre", "unit"), [(0, 255), (127.5, 127.5), (115, 58), (115.5, 1)])
def test_normalised_fractions_are_not_taken_for_bytes(corners, centre, unit):
    game = recoloured(lambda x: (x - np.float32(centre)) / unit, -np.inf, np.inf)
    with pytest.raises(pixelpg.PixelpgError, match=r"holds fractions .* uint8 from 0 to 255"):
        pixelpg.evaluate(corners, env=game, episodes=1)


def test_a_scale_that_may_be_another_gets_one_notice(floats, caplog):
    agent = pixelpg.load(floats)
    for _ in range(2):
        agent.act(corner(1) / 127.5 - 1)
    assert caplog.text.count("Scale it as it was in training") == 1


def test_a_game_or_logs_on_another_scale_are_refused(floats, tmp_path):
    with pytest.raises(pixelpg.InputError, match=r"uint8 .* float32 from 0 to 1"):
        pixelpg.evaluate(floats, env=Corners)
    np.savez(tmp_path / "0.npz", observations=np.float32([corner(0)]), actions=[0], rewards=[1])
    with pytest.raises(pixelpg.InputError, match=r"to 250, but .* float32 from 0 to 1"):
        pixelpg.evaluate(floats, dataset=tmp_path)


class DeepCorners(FloatCorners):
    observation_space = spaces.Box(0, np.tile(np.float32([1, 1, 1, 900]), (24, 32, 1)))

    def _deal(self):
        colour = super()._deal()
        return np.dstack([colour, 900 * colour[..., 0]])


def test_depth_beside_colour_is_no_other_scale(train, caplog):
    run = train(DeepCorners, 128)
    assert pixelpg.load(run).act(DeepCorners().reset(seed=0)[0]) in range(4)
    assert pixelpg.evaluate(run, env=DeepCorners, episodes=2).mean <= 1
    assert "Scale it" not in caplog.text


def test_a_game_may_go_beyond_the_range_in_which_it_began(floats, caplog):
    agent = pixelpg.load(floats)
    assert all(agent.act(corner(1) / scale) in range(4) for scale in (255, 1))
    assert not caplog.text


def test_a_misfit_is_named_in_training_and_never_locks_a_run_out(tmp_path, caplog):
    config = SMALL | {"frames.range": [0, 1]}
    run = pixelpg.train(Corners, config=config, steps=128, out=tmp_path / "run")
    assert "may see one shade" in caplog.text
    assert pixelpg.evaluate(run, env=Corners, episodes=2).mean <= 1
    assert pixelpg.resume(run, env=Corners, steps=256).steps == 256
