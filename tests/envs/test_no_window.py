import gymnasium as gym
import pytest

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.make import make_env


def showy(**_):
    return gym.make("CartPole-v1", render_mode="human")


@pytest.mark.parametrize(
    ("kwargs", "mode"), [({}, "rgb_array"), ({"render_mode": "human"}, "human")]
)
def test_a_game_opens_a_window_only_when_the_settings_ask_for_one(kwargs, mode):
    assert make_env(EnvSettings(id=showy, kwargs=kwargs)).render_mode == mode
