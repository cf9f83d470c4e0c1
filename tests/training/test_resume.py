import shlex

import gymnasium as gym
import pytest
import torch

import pixelpg
from pixelpg.storage.archive import load_archive
from pixelpg.storage.runs import RunFolder
from pixelpg.training.checkpoints import RunWriter
from tests.training.fragile import FRAGILE, TINY, TINY_FLAGS, Cues, last_line
from tools.checks import fault_run
from tools.checks.fault_run import differences


@pytest.fixture
def cues(tmp_path):
    return Cues(tmp_path)


def learned(run):
    state = RunFolder(run).load_checkpoint()
    teams = state["workers"][0]["teams"]
    return dict(fault_run.leaves([state["teams"], state["learners"], state["board"], teams]))


@pytest.mark.parametrize("scenario", list(fault_run.SCENARIOS)[4:])  # the quick run has the rest
def test_a_run_that_crashed_between_checkpoints_ends_like_one_left_alone(
    scenario, tmp_path, monkeypatch
):
    settings = {"seed": 1, "steps": 150, "checkpoint_every": 60}
    fault_run.carry_on(scenario, settings, tmp_path / "alone")
    after_update = RunWriter.after_update

    def crash(writer, line):
        if 60 <= writer.saved_step < line["step"]:
            monkeypatch.setattr(RunWriter, "after_update", after_update)
            writer._logs.write(line)
            raise MemoryError
        after_update(writer, line)

    monkeypatch.setattr(RunWriter, "after_update", crash)
    with pytest.raises(MemoryError):
        fault_run.carry_on(scenario, settings, tmp_path / "crashed")
    assert differences(tmp_path / "alone", tmp_path / "crashed")
    fault_run.carry_on(scenario, settings, tmp_path / "crashed")
    assert not differences(tmp_path / "alone", tmp_path / "crashed")


def test_the_quick_fault_run_loses_nothing(capsys):
    assert fault_run.main(["--kills", "8", "--steps", "120", "--only", "train"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("identical after 2 kills") == 4
    assert all(algo in printed for algo in ("ppo", "dqn", "a2c", "reinforce"))


@pytest.mark.parametrize("fault", ["ctrl-c", "terminate"])
def test_a_signal_saves_the_run_and_its_hint_finishes_it(fault, cli, cues, tmp_path):
    alone, stopped = tmp_path / "alone", tmp_path / "it's stopped"
    rare = ["--checkpoint-every", "1e6"]
    cli("train", *cues.flags, *rare, "--out", alone)
    cues.arm(fault)
    code, _, err = cli("train", *cues.flags, *rare, "--out", stopped)
    assert code == 130
    assert last_line(err).startswith("error: interrupted at step 80;")
    assert load_archive(stopped / "policy.safetensors")["step"] == 80

    cues.disarm()
    code, _, err = cli(*shlex.split(last_line(err).partition("Go on with: pixelpg ")[2]))
    assert code == 0
    assert "at step 80 of 160, exactly where it stopped" in err
    assert not differences(alone, stopped)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (FRAGILE, {"env.kwargs.seeded": False}),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), {}),
        ("ALE/Pong-v5", {"model.width": 8, "frames.size": 36, "steps": 32}),
    ],
    ids=["ignores its seed", "ready-made batch", "emulator"],
)
def test_without_a_replay_the_learner_is_kept_and_new_episodes_start(
    env, settings, tmp_path, capsys, monkeypatch
):
    run = pixelpg.train(env, config=TINY | settings, out=tmp_path / "run")
    before, resumed = learned(run), tmp_path / "resumed"
    save = RunWriter.save

    def note_the_start(writer):
        if not resumed.exists():
            resumed.mkdir()
            RunFolder(resumed).save_checkpoint(writer._trainer.state_dict(), run.steps, 2)
        save(writer)

    monkeypatch.setattr(RunWriter, "save", note_the_start)
    assert pixelpg.resume(run, steps=run.steps + 1, env=env).steps > run.steps
    assert "with all it learned, in new episodes" in capsys.readouterr().err
    assert learned(resumed) == before != learned(run)


def test_a_run_killed_before_its_first_checkpoint_starts_over(tmp_path):
    alone = pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "alone")
    (early := tmp_path / "early").mkdir()
    (early / "config.toml").write_bytes((alone.path / "config.toml").read_bytes())
    pixelpg.resume(early)
    assert not differences(alone.path, early)


def test_steps_is_the_total(cli, tmp_path):
    run = pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "run")
    code, _, err = cli("resume", run.path)
    assert (code, "has finished, at step 160" in err) == (0, True)
    code, _, err = cli("resume", run.path, "--steps", 100)
    assert (code, "--steps is the total" in err) == (2, True)
    assert cli("resume", run.path, "--steps", "3.2e2")[0] == 0
    steps = [line["step"] for line in RunFolder(run).read_metrics()]
    assert steps == list(range(16, 321, 16))


def test_more_steps_go_past_a_goal_that_was_reached(tmp_path):
    run = pixelpg.train(FRAGILE, config=TINY, steps=1000, stop_at=0, out=tmp_path / "run")
    assert run.steps == 144  # the first update with 20 episodes of 7 steps behind it
    assert pixelpg.resume(run, trust=True).steps == 144
    assert pixelpg.resume(run, steps=192, trust=True).steps == 192


def test_a_config_that_no_longer_fits_is_refused_and_nothing_changes(cli, tmp_path):
    run = pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "run")
    config, log = run.path / "config.toml", (run.path / "metrics.jsonl").read_bytes()
    text = config.read_text()
    for old, new, cause in [
        ('algo = "ppo"', 'algo = "dqn"', "can't train each other's policies"),
        ('name = "adam"', 'name = "rmsprop"', "doesn't fit the run's config.toml"),
    ]:
        config.write_text(text.replace(old, new))
        code, _, err = cli("resume", run.path, "--steps", 320)
        assert (code, cause in err) == (2, True)
        assert config.read_text() == text.replace(old, new)
        assert (run.path / "metrics.jsonl").read_bytes() == log


def test_a_loss_that_is_not_finite_is_never_saved_and_the_advice_works(cli, tmp_path):
    run = tmp_path / "run"
    wild = ["optim.name=rmsprop", "optim.max_grad_norm=0", "learn.value_weight=1e38"]
    flags = [word for setting in wild for word in ("--set", setting)]
    code, _, err = cli("train", "CartPole-v1", *TINY_FLAGS, *flags, "--out", run)
    assert code == 1
    assert last_line(err).startswith("error:") and "no longer finite" in last_line(err)
    for path in run.rglob("*.safetensors"):
        weights = load_archive(path)["teams"]["agent"]["weights"].values()
        assert all(torch.isfinite(tensor).all() for tensor in weights)
    config = run / "config.toml"
    config.write_text(config.read_text().replace("1e+38", "1.0"))
    assert pixelpg.resume(run).steps == 160
