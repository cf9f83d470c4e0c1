import pytest

import pixelpg
from tests.algorithms.team_games import Signal
from tests.toy_games import SMALL, Cockpit, Corners


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    def call(env, steps, config=None, **options):
        out = tmp_path_factory.mktemp("runs") / "run"
        config = SMALL | (config or {})
        pixelpg.train(env, steps=steps, config=config, out=out, progress=False, **options)
        return out

    return call


@pytest.fixture(scope="session")
def corners(train):
    """Has learned the game, and kept its untrained checkpoint."""
    return train(Corners, 1024, checkpoint_every=512)


@pytest.fixture(scope="session")
def cockpit(train):
    return train(Cockpit, 256, {"model.core": "lstm", "frames.stack": 2})


@pytest.fixture(scope="session")
def teams(train):
    return train(Signal, 128)


@pytest.fixture(scope="session")
def slingshot(train):
    return train(None, 128, {"frames.size": 84})


@pytest.fixture(scope="session")
def pong(train):
    return train("PongNoFrameskip-v4", 64, {"frames.size": 84, "env.count": 2})
