import pytest
import torch

import pixelpg
from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.backend.trees import leaves
from pixelpg.storage.policies import load_policy
from tests.plans import plan_for, trainer_for, updates

pytestmark = pytest.mark.usefixtures("brief_trial")
GAME = "BreakoutNoFrameskip-v4"
SMALL = {"env.count": 3, "learn.rollout_steps": 8, "model.width": 16}


def plan_with(settings):
    return plan_for(SMALL | settings, GAME)


def weights_after_three_updates(settings):
    plan = plan_with(settings | {"frames.size": 36, "steps": 72, "threads": 2})
    runtime = Runtime(torch.device("cpu"), Streams(0), env_count=3)
    trainer = trainer_for(plan, runtime)
    assert len(list(updates(trainer))) == 3
    rollout = trainer.collector.collect()[0]["agent"]
    trainer.collector.close()
    return [*trainer.policies["agent"].state_dict().values(), *leaves(rollout.acted)]


@pytest.mark.parametrize(
    "settings", [{}, {"model.core": "lstm"}, {"algo": "dqn", "dqn.warmup": 0, "dqn.replay": 500}]
)
def test_traced_acting_follows_the_weights_bit_for_bit(settings, monkeypatch, caplog):
    traces, trace = [], torch.jit.trace

    def counted(*arguments, **options):
        traces.append(trace(*arguments, **options))
        return traces[-1]

    monkeypatch.setattr(torch.jit, "trace", counted)
    fast = weights_after_three_updates(settings)
    assert len(traces) == 2
    monkeypatch.delattr(torch.jit, "trace")
    plain = weights_after_three_updates(settings)
    assert "acting isn't traced" in caplog.text
    assert all(torch.equal(a, b) for a, b in zip(fast, plain, strict=True))


def test_other_encoders_keep_the_usual_frames():
    assert plan_with({"model.encoder": "nature"}).config.frames.size == 84


@pytest.mark.parametrize(("first", "second"), [({"frames.size": 84}, {}), ({}, {"algo": "a2c"})])
def test_a_loaded_policy_brings_its_frame_size(first, second, tmp_path):
    def train(name, settings):
        config = SMALL | settings
        return pixelpg.train(GAME, config=config, steps=24, out=tmp_path / name, progress=False)

    earlier = train("earlier", first)
    later = train("later", second | {"teams.agent.load": str(earlier.path)})
    assert load_policy(later).specs == load_policy(earlier).specs
