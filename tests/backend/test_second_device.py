"""Whole jobs on a pretend device, which fails where a GPU would on tensors of the CPU."""

import onnxruntime
import pytest
import torch
from PIL import Image

import pixelpg
from pixelpg.backend.runtime import check_fits, computing
from pixelpg.storage.runs import RunFolder
from tests.backend.second_device import DEVICE, SecondDevice
from tests.plans import plan_for, trainer_for
from tests.toy_games import Corners, corner

SMALL = {"frames.size": 16, "model.width": 8, "env.count": 2, "learn.rollout_steps": 4}
pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")


@pytest.fixture
def second_device(monkeypatch, brief_trial):
    monkeypatch.setattr("pixelpg.training.trainer.pick_device", lambda *_: DEVICE)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    yield SecondDevice()
    torch.__future__.set_overwrite_module_params_on_conversion(False)


def test_the_device_refuses_to_mix():
    with SecondDevice():
        there = torch.ones(2).to(DEVICE)
        assert (there + there).cpu().tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)


@pytest.mark.parametrize(
    ("algo", "more"),
    [
        ("ppo", {"learn.curiosity": 0.01}),
        ("a2c", {"frames.stack": 2}),
        ("reinforce", {"model.core": "lstm"}),
        ("dqn", {"dqn.warmup": 4, "dqn.batch": 4}),
    ],
)
def test_a_run_trains_evaluates_and_resumes(second_device, algo, more, tmp_path):
    config = SMALL | more | {"eval.every": 8, "eval.episodes": 2}
    with second_device:
        run = pixelpg.train(Corners, algo=algo, steps=16, config=config, out=tmp_path / "run")
        run = pixelpg.resume(run, steps=run.steps + 8)
    assert "eval_score" in RunFolder(run).read_metrics()[-1] and run.steps >= 24


def test_demonstrations_are_imitated_and_the_policy_is_shipped(
    second_device, corners, tmp_path, monkeypatch, capsys
):
    for name, value in {"LEAST_STEPS": 1, "MOST_PASSES": 1, "ROUND": (2, 2)}.items():
        monkeypatch.setattr(f"pixelpg.training.imitation.{name}", value)
    pixelpg.collect(corners, tmp_path / "logs", env=Corners, episodes=8)
    options, seen = {"demos": tmp_path / "logs", "config": SMALL, "out": tmp_path / "run"}, []

    def look(update):
        seen.append(update.agent.predict(corner(2)).probabilities)

    with second_device:
        run = pixelpg.train(Corners, steps=8, on_update=look, **options)
        film = pixelpg.record(run, tmp_path / "a.gif", overlay="policy,value,saliency,input")
        model = pixelpg.export(run, tmp_path / "a.onnx")
    assert f"steps ({DEVICE})" in capsys.readouterr().err
    with Image.open(film) as frames:
        assert frames.n_frames > 1
    session = onnxruntime.InferenceSession(model)
    (shipped,) = session.run(["probabilities"], {"observation": corner(2)[None]})
    assert shipped[0] == pytest.approx(seen[-1], abs=1e-3)


def test_whole_episodes_come_in_few_lengths(second_device):
    plan = plan_for({"algo": "reinforce", "model.core": "lstm", "env.count": 1}, "CartPole-v1")
    with second_device:
        collector = trainer_for(plan).collector
        rollouts = [collector.collect()[0]["agent"] for _ in range(4)]
    collector.close()
    assert {len(rollout.live) for rollout in rollouts} <= {16, 32, 64, 128}


def test_memory_that_an_earlier_run_left_counts_as_free(monkeypatch):
    free = [0]
    monkeypatch.setattr("pixelpg.backend.runtime.free_memory", lambda _: free[-1])
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.append(100))
    check_fits(100, DEVICE, "the replay", "")
    with pytest.raises(pixelpg.InputError, match="the replay needs"):
        check_fits(101, DEVICE, "the replay", "")


def test_products_are_float32_whatever_the_caller_allows():
    torch.set_float32_matmul_precision("high")
    try:
        with computing(torch.device("cpu"), 1):
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
