import pytest

from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import Runtime
from pixelpg.config.layers import expand
from pixelpg.training.trainer import make_runtime
from tests.plans import plan_for, trainer_for

SMALL = {
    "steps": 1000,
    "env.count": 4,
    "frames.size": 40,
    "frames.stack": 2,
    "learn.rollout_steps": 8,
    "learn.entropy": [0.1, 0],
    "ppo.minibatch": 16,
    "ppo.clip": [0.2, 0],
    "dqn.batch": 16,
    "dqn.warmup": 0,
    "dqn.replay": 200,
    "dqn.target_every": 3,
    "gpu.precision": "float32",
}


@pytest.fixture(
    params=[
        {"algo": "ppo", "model.shift": 2},
        {"algo": "ppo", "model.core": "lstm", "model.separate_critic": True},
        {"algo": "ppo", "env.id": "Pendulum-v1"},
        {"algo": "a2c", "optim.chunk": 16},
        {"algo": "reinforce", "reinforce.baseline": True},
        {"algo": "dqn"},
    ],
    ids=["ppo", "memory", "continuous", "a2c", "reinforce", "dqn"],
)
def variant(request):
    return request.param


@pytest.fixture
def make_trainer():
    made = []

    def make(settings, device="cpu", runtime=Runtime):
        plan = plan_for(expand(SMALL | settings | {"device": device}))
        where = runtime(**vars(make_runtime(plan, Ranks(), plan.config.env.count)))
        made.append(trainer_for(plan, where))
        return made[-1]

    yield make
    for trainer in made:
        trainer.collector.close()
