"""Nothing that is meant for sharing holds a secret or a private path."""

import pytest

from pixelpg.config.settings import EnvSettings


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
