import numpy as np
from gymnasium import spaces

import pixelpg
from pixelpg.config.settings import FrameSettings
from pixelpg.preprocessing.observations import describe_inputs
from pixelpg.preprocessing.preprocessor import Preprocessor
from tests.envs.tasks import Cue, Stairs
from tests.plans import inputs_after, plan_for


def test_the_latest_vectors_are_seen_oldest_first():
    preprocessor = Preprocessor(plan_for({"frames": {"stack": 3}}, Cue).specs)
    seen = [inputs_after(preprocessor, cue)[0][0][0] for cue in (0, 1)]
    np.testing.assert_equal(seen, [[0, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 1]])


def test_a_vector_beside_a_picture_is_left_alone():
    space = spaces.Tuple([spaces.Box(0, 255, (8, 8), np.uint8), spaces.Box(0, 1, (2,))])
    assert [spec.stack for spec in describe_inputs(space, FrameSettings(stack=3))[0]] == [3, 1]


def test_dqn_trains_on_them(tmp_path):
    config = {"frames.stack": 2, "dqn.warmup": 16, "env.count": 2}
    run = pixelpg.train(Stairs, "dqn", config=config, steps=64, out=tmp_path, progress=False)
    assert pixelpg.load(run).act(np.zeros(1)) in (0, 1)
