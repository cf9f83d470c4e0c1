import numpy as np
import pytest

import pixelpg
from tests.toy_games import SMALL, Cockpit


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("cockpit") / "run"
    config = SMALL | {"model.core": "lstm"}
    pixelpg.train(Cockpit, steps=128, config=config, out=out, progress=False)
    return out


def throttles(agent, greedy):
    env, taken, ended = Cockpit(), [], False
    observation, info = env.reset(seed=0)
    while not ended:
        action = agent.act(observation, info["action_mask"], greedy)
        observation, _, ended, _, info = env.step(action)  # which refuses an illegal one
        taken.append(action["throttle"].tolist())
    return taken


def test_reset_clears_the_memory(run):
    agent = pixelpg.load(run)
    first = throttles(agent, greedy=True)
    assert throttles(agent, greedy=True) != first
    agent.reset()
    assert throttles(agent, greedy=True) == first


def test_a_seed_repeats_the_sampled_actions(run):
    one, again, other = (throttles(pixelpg.load(run, seed=seed), False) for seed in (1, 1, 2))
    assert one == again != other


def test_an_observation_of_another_shape_is_refused(run):
    with pytest.raises(pixelpg.PixelpgError, match=r"\(20, 20, 3\).*\(3, 20, 20\)"):
        pixelpg.load(run).act({"camera": np.zeros((20, 20, 3), np.float32), "gear": 1})
