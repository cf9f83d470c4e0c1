import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pixelpg.progress import Display
from tests.training.fragile import PIXELPG, TINY_FLAGS, last_line
from tools.checks.fault_run import differences


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train Cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("train missing.py:Game", "there is no file"),
        ("train --algo sac", "ppo, reinforce, a2c, dqn or"),
        ("train --preset ppo_mlp", "Did you mean 'ppo-mlp'?"),
        ("train --set optim.lrr=1", "Did you mean 'optim.lr'?"),
        ("train --set optim.lr", "KEY=VALUE"),
        ("train --set learn.gamma=1.5", "learn.gamma should be less than or equal to 1"),
        ("train --set model.encoder=natur", "Did you mean 'nature'?"),
        ("train --set env.kwargs.wind=3", "Check env.kwargs"),
        ("train --set learn.rollout_steps=1e12", "Lower env.count or learn.rollout_steps"),
        ("train --algo dqn --set dqn.replay=1e14", "Lower dqn.replay"),
        ("train --seeds 0,0", "different whole numbers"),
        ("train --seeds 1.5", "such as 0,1,2"),
        ("train --seeds 0,1 --seed 2", "Leave one out"),
        ("train --from missing", "there is no run or policy at missing"),
        ("train --on-update missing.py:hook", "there is no file"),
        ("train Pendulum-v1 --algo dqn", "Use one of ppo, reinforce, a2c"),
        ("train --steps 1M", "such as 500000"),
        ("train --steps 0", "steps should be 1 or more"),
        ("train --seed one", "--seed"),
        ("train --device cuda:99", "Use --device auto or cpu"),
        ("train --device gpu --out run", "Use auto, cpu"),
        ("train --config missing.toml", "can't read missing.toml"),
        ("train CartPole-v1 --out /dev/null/run", "Choose a place that you can write"),
        ("train CartPole-v1 --out " + "x" * 300, "name too long"),
        ("train --stepz 5", "--steps"),
        ("trian", "'train'"),
        ("resume", "RUN"),
        ("resume missing", "there is no run at missing"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_exits_2_with_the_fix_and_leaves_nothing(command, advice, cli, tmp_path):
    code, out, err = cli(*command.split())
    assert (code, out) == (2, "")
    assert err.startswith("error:") and err.count("\n") == 1 and advice in err
    assert not any(tmp_path.iterdir())


def test_train_writes_a_run_that_its_config_repeats(cli, tmp_path):
    code, out, err = cli("train", "CartPole-v1", "--algo", "A2C", "--seed", 3, *TINY_FLAGS)
    run = tmp_path / "runs/cartpole-v1-a2c-1"
    assert code == 0 and "after 160 steps" in out
    assert re.fullmatch(r"step 160  score \S+  [\d,]+ steps/s  0:00:00 left", last_line(err))
    assert "\x1b" not in err and "\r" not in err
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert lines[0]["score"] is None and lines[-1]["seconds"] >= lines[0]["seconds"] > 0
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert board.Scalars("score")[-1].value == pytest.approx(lines[-1]["score"])

    assert cli("train", "--config", run / "config.toml", "--out", "again")[0] == 0
    assert not differences(run, tmp_path / "again")
    assert cli("train", "--config", run / "config.toml", "--seed", 4, "--out", "other")[0] == 0
    assert differences(run, tmp_path / "other")


def test_every_hint_at_the_end_works_when_typed(cli, tmp_path):
    (tmp_path / "my game.py").write_text("from pixelpg.games.slingshot.env import SlingshotEnv")
    small = ["--set", "frames.size=36", "--set", "model.width=8", "--steps", 16]
    _, out, _ = cli("train", "my game.py:SlingshotEnv", *TINY_FLAGS, *small, "--out", "a run")
    hints = [shlex.split(line) for line in out.partition("Next:\n")[2].splitlines()]
    assert [hint[:2] for hint in hints] == [
        ["pixelpg", name] for name in ("eval", "record", "plot", "resume")
    ]
    assert [cli(*hint[1:])[0] for hint in hints] == [0, 0, 0, 0]
    assert (tmp_path / "a run/play.gif").exists() and (tmp_path / "a run/curve.png").exists()


def test_a_terminal_gets_a_bar_and_its_cursor_back(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with Display(0, 2**52, shown=True) as display:  # so far off that a timedelta can't hold it
        display.say("runs/[bold]:smile:")
        display.update({"step": 0, "score": 0.25}, last=False)
    err = capsys.readouterr().err
    assert "runs/[bold]:smile:" in err and "score 0.25" in err and "━" in err
    assert err.rfind("\x1b[?25h") > err.rfind("\x1b[?25l") >= 0


def test_help_loads_no_torch_and_names_a_command_that_can_be_typed():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PATH": ""}
    done = subprocess.run([*PIXELPG, "--help"], capture_output=True, text=True, env=environment)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "pixelpg.cli.training" in imported and "torch" not in imported
    assert f"Usage: {shlex.join(PIXELPG)} " in done.stdout


def test_escape_characters_in_a_path_never_reach_the_terminal(cli, tmp_path):
    code, out, err = cli("train", "CartPole-v1", "--steps", 64, "--out", tmp_path / "\x1b[31mred")
    assert code == 0 and "\x1b" not in out + err and r"\x1b[31mred" in err
