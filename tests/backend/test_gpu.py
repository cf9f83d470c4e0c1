"""Tests that need a CUDA device."""

import itertools
import json
import warnings

import pytest
import torch

import pixelpg
from pixelpg.backend.graphs import Graphed
from pixelpg.learning.learner import TeamLearner
from tests.plans import updates

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_graphs_match_eager_while_schedules_change(make_trainer, variant, caplog):
    def log_of(graphs):
        trainer = make_trainer(variant | {"gpu.graphs": graphs}, "cuda")
        return list(itertools.islice(updates(trainer), 3))

    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        for eager, graphed in zip(log_of(False), log_of(True), strict=True):
            assert graphed.pop("score") == pytest.approx(eager.pop("score"))
            assert graphed == pytest.approx(eager, rel=1e-3, abs=1e-5)
    assert not caplog.records  # nothing fell back


def test_the_first_update_matches_the_cpu(make_trainer):
    on_cpu, on_gpu = (next(updates(make_trainer({"algo": "a2c"}, d))) for d in ("cpu", "cuda"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-2, abs=1e-4)


def test_one_wait_for_each_acting_step_and_none_in_gradient_steps(make_trainer):
    trainer = make_trainer({"algo": "ppo"}, "cuda")
    next(updates(trainer))

    def waits(work):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                result = work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return result, sum("called a synchronizing" in str(w.message) for w in caught)

    (rollouts, *_), count = waits(trainer.collector.collect)
    assert count == len(rollouts["agent"].live)
    learner = trainer.team_learners["agent"].learner
    assert waits(lambda: learner.update(rollouts["agent"], 0.5))[1] == 0


def test_a_function_that_cannot_be_captured_falls_back(caplog):
    total = torch.zeros((), device="cuda")
    function = Graphed(lambda x: total.add_(x.sum().item()), "adding", [total])
    for _ in range(2):
        function(torch.ones(3, device="cuda"))
    assert total.item() == 6
    assert "adding runs without a CUDA graph" in caplog.text


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_learns_and_moves_between_devices(tmp_path, precision, caplog):
    config = {"gpu.precision": precision}
    run = pixelpg.train(steps=25_000, device="cuda", config=config, out=tmp_path, progress=False)
    assert not caplog.records
    assert pixelpg.evaluate(run, episodes=100, greedy=True)["mean"] > 0.75  # on the CPU
    assert pixelpg.resume(run, steps=run.steps + 1, device="cpu", progress=False).steps > run.steps
    assert pixelpg.resume(run, steps=28_000, device="cuda", progress=False).steps >= 28_000


def test_two_workers_train_on_the_device(tmp_path):
    pixelpg.train(steps=4000, device="cuda", workers=2, out=tmp_path, progress=False)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["step"] >= 4000 and last["grad_norm"] > 0


def test_running_out_of_memory_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(TeamLearner, "learn", lambda *_: torch.empty(2**42, device="cuda"))
    with pytest.raises(pixelpg.RunError, match=r"optim\.chunk"):
        pixelpg.train(steps=1, device="cuda", out=tmp_path, progress=False)
