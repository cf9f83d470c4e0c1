"""Memory and traffic follow what is really there."""

import pytest

import pixelpg
from pixelpg.backend import runtime
from pixelpg.backend.ranks import Ranks
from pixelpg.backend.serialise import to_bytes
from tests.plans import plan_for, trainer_for
from tests.toy_games import Corners


@pytest.mark.parametrize("model", [{"core": "lstm", "core_width": 16384}, {"hidden": [16384] * 9}])
def test_a_network_too_big_for_memory_is_refused_before_it_is_made(model, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "free_memory", lambda _: 16 * 10**9)
    with pytest.raises(pixelpg.InputError, match=r"weights needs .* GB.* Lower model.core_width"):
        pixelpg.train(Corners, config={"model": model}, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_a_worker_sends_only_the_filled_part_of_its_replay():
    settings = {"algo": "dqn", "device": "cpu", "dqn": {"replay": 50_000}, "env": {"count": 2}}
    plan = plan_for(settings | {"frames": {"size": 16}, "model": {"width": 8}}, Corners)
    trainer = trainer_for(plan)
    trainer.update(0)
    sent, follower = [], Ranks(rank=1, size=2)
    follower.gather = lambda value, to_all: sent.append(to_bytes(value)) or []
    trainer.runtime.ranks = follower
    trainer.state_dict()
    trainer.collector.close()
    assert len(sent[0]) < trainer.team_learners["agent"].learner.replay.size_in_bytes / 20
