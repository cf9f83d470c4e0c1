"""Nothing that is meant for sharing holds a secret or a private path."""

import pytest

from pixelpg.config.settings import EnvSettings
from pixelpg.envs.identity import declared


@pytest.mark.parametrize(
    "kwargs",
    [
        {"api_key": "hunter2"},
        {"Login": {"PASSWORD": "hunter2"}},
        {"auth": {"user": "hunter2"}},
        {"server": "wss://me:hunter2@example.org/game"},
        {"maps": ["/home/hunter2/a.txt"]},
        {"map": r"C:\Users\hunter2\a.txt"},
        {"flags": "--save=/home/hunter2/save"},
        {"licence": "sk-hunter2AbCdEfGh1234567890"},
    ],
)
def test_private_arguments_are_withheld(kwargs):
    wrappers = ["/home/hunter2/w.py:Bonus", {"id": r"C:\hunter2\w.py:Bonus", **kwargs}]
    env = EnvSettings(id="/home/hunter2/game.py:Game", kwargs=kwargs, wrappers=wrappers)
    shared = env.for_sharing()
    assert "hunter2" not in shared.model_dump_json()
    assert (shared.id, shared.wrapper_refs) == ("game.py:Game", ["w.py:Bonus"] * 2)


def test_ordinary_arguments_are_kept():
    kwargs = {"map_name": "8x8", "level": 2, "n_key": 3, "maps": ["maps/a.txt"], "rate": "1/2"}
    env = EnvSettings(id="games/mine.py:Game", kwargs=kwargs)
    assert env.for_sharing() == env


def test_a_number_may_be_a_secret_and_a_key_may_be_part_of_the_game():
    assert "1234" not in EnvSettings(kwargs={"password": 1234}).for_sharing().model_dump_json()
    for name in "key", "session_mode", "token":
        red, blue = (declared(EnvSettings(kwargs={name: each})) for each in ("red", "blue"))
        assert red.differences(blue)
