import os
import threading
import time

import gymnasium as gym
import pytest
import torch

import pixelpg
from pixelpg.storage.runs import RunFolder
from tests.training.fragile import TINY, TINY_FLAGS
from tools.checks.fault_run import differences


def test_each_seed_is_the_run_it_would_be_alone_and_they_are_compared(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, _ = cli("train", "CartPole-v1", *TINY_FLAGS, "--seeds", "0,1,10")
    parent = RunFolder(tmp_path / "runs/cartpole-v1-ppo-1")
    assert code == 0 and "3 runs" in out and "runs from" in out
    assert [path.name for path in parent.seeds()] == ["seed-0", "seed-1", "seed-10"]
    alone = pixelpg.train("CartPole-v1", config=TINY, seed=1, out="alone")
    assert not differences(alone.path, parent.for_seed(1))
    assert cli(*out.splitlines()[-1].split()[1:])[0] == 0


def test_a_folder_takes_more_seeds_but_never_one_twice(tmp_path):
    def train(seeds):
        return pixelpg.train("CartPole-v1", config=TINY, seeds=seeds, out=tmp_path)

    assert [run.path.name for run in train(range(2))] == ["seed-0", "seed-1"]
    with pytest.raises(pixelpg.InputError, match="never overwrites"):
        train([2, 1])
    train([2])
    assert len(pixelpg.compare(tmp_path)["groups"][0]["runs"]) == 3


class TwoCards:
    """A process that receives this sees two GPUs. It notes which it tries, and none can compute."""

    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        vars(self).update(state)
        ones = torch.ones

        def noting(*size, **options):
            if (device := torch.device(options.get("device") or "cpu")).type == "cuda":
                (self.folder / f"{device.index}.card").touch()
                raise RuntimeError("no kernel image is available")
            return ones(*size, **options)

        torch.ones, torch.cuda.device_count, torch.cuda.is_available = noting, lambda: 2, lambda: 1


def test_seeds_train_at_the_same_time_and_are_dealt_across_the_cards(tmp_path, monkeypatch):
    launcher = os.getpid()  # which tries the game first, and alone
    cards = TwoCards(tmp_path)

    def waits_for_another():
        if os.getpid() != launcher:
            (cards.folder / f"{os.getpid()}.here").touch()
            while len(list(tmp_path.glob("*.here"))) < 2:
                time.sleep(0.05)
        return gym.make("CartPole-v1")

    monkeypatch.setattr("pixelpg.backend.runtime.usable_cores", lambda: 2)
    monkeypatch.setattr("pixelpg.training.seeds.RUN_BYTES", 1)
    config = TINY | {"env.timeout": 30, "device": "auto"}
    runs = pixelpg.train(waits_for_another, config=config, seeds=[3, 4], out=tmp_path / "runs")
    assert [RunFolder(run).read_config().seed for run in runs] == [3, 4]
    assert sorted(path.stem for path in tmp_path.glob("*.card")) == ["0", "1"]
    assert pixelpg.evaluate(runs[1], episodes=2).mean > 5


@pytest.mark.parametrize("cores", [1, 2])
def test_a_seed_that_fails_is_named_with_those_that_are_left(cores, tmp_path, monkeypatch, caplog):
    def breaks_in_the_second_run():
        def reward(value):
            assert not (out / "seed-7/config.toml").exists()
            return value

        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), reward)

    out = tmp_path / "runs"
    monkeypatch.setattr("pixelpg.backend.runtime.usable_cores", lambda: cores)
    monkeypatch.setattr("pixelpg.training.seeds.RUN_BYTES", 1)
    with pytest.raises(pixelpg.RunError, match="AssertionError"):
        pixelpg.train(breaks_in_the_second_run, config=TINY, seeds=[5, 7, 9], out=out)
    assert f"seed 7 didn't finish. Go on with: pixelpg resume {out / 'seed-7'}" in caplog.text
    assert "never began, give `seeds` 9" in caplog.text and not (out / "seed-9").exists()


def test_seeds_take_turns_if_the_game_cannot_leave_this_process(tmp_path):
    lock = threading.Lock()

    def make():
        with lock:
            return gym.make("CartPole-v1")

    assert len(pixelpg.train(make, config=TINY, seeds=[1, 2], out=tmp_path)) == 2
