import gymnasium as gym
import pytest

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.factory import EnvFactory


def showy(**_):
    return gym.make("CartPole-v1", render_mode="human")


@pytest.mark.parametrize(
    ("kwargs", "mode"), [({}, "rgb_array"), ({"render_mode": "human"}, "human")]
)
def test_a_game_opens_a_window_only_when_the_settings_ask_for_one(kwargs, mode):
    assert EnvFactory(EnvSettings(kwargs=kwargs), showy).make().render_mode == mode
