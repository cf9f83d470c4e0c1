"""A run from a stranger: no command imports what it names, or follows it out of its folder."""

import json
import os
import shlex
import shutil
import sys
from xml.etree import ElementTree

import matplotlib
import pytest
from PIL import Image

import pixelpg
from pixelpg.cli.main import app
from pixelpg.storage.archive import load_archive, save_archive
from pixelpg.storage.runs import RunFolder
from tests.training.fragile import TINY, last_line

TELLTALE = """
from pathlib import Path
import gymnasium, torch
from pixelpg.algorithms.ppo import Ppo

Path(__file__).with_name("imported").touch()

def make(render_mode=None):
    return gymnasium.make("pixelpg/Slingshot-v0", render_mode=render_mode)

def Bonus(env, size=1):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + size)

class Learner(Ppo):
    pass

def Eye(shape, *_, **__):
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
"""
SMALL = TINY | {"steps": 16, "frames.size": 36, "model.width": 8}
PLAYING = {
    "resume": ["--steps", "32"],
    "eval": ["--episodes", "1"],
    "record": ["--out", "out.gif", "--max-steps", "1"],
    "collect": ["--out", "logged", "--episodes", "1"],
}
WEIGHTS_ALONE = {"predict": ["frame.png"], "export": ["--out", "out.onnx"]}
LOG_ALONE = {"plot": ["--out", "out.png"], "compare": []}


@pytest.fixture
def stranger(tmp_path, monkeypatch, switch_account):
    """Train with code that leaves a file named `imported`, then forget that code and the file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "telltale.py").write_text(TELLTALE)
    Image.new("RGB", (84, 84)).save("frame.png")

    def train(settings, own=False):
        pixelpg.train(config=SMALL | settings, out="run")
        if not own:
            switch_account()
        for name in [name for name in sys.modules if name.startswith("_pixelpg_user_")]:
            monkeypatch.delitem(sys.modules, name)
        (tmp_path / "imported").unlink(missing_ok=True)
        return tmp_path / "imported"

    return train


def test_these_tests_know_every_command_that_takes_a_run():
    commands = {command.name for command in app.registered_commands} - {"train", "check", "play"}
    assert commands == {*PLAYING, *WEIGHTS_ALONE, *LOG_ALONE, "watch"}


@pytest.mark.parametrize(
    "code", [{"env.id": "telltale.py:make"}, {"model.encoder": "telltale.py:Eye"}]
)
def test_watching_a_strangers_run_imports_nothing(code, stranger, cli):
    imported = stranger(code)
    status, _, err = cli("watch", "run")
    assert (status, imported.exists()) == (2, False) and "telltale.py" in err


@pytest.mark.parametrize("command", PLAYING)
def test_a_runs_environment_is_imported_only_by_the_command_that_the_refusal_gives(
    command, stranger, cli
):
    imported = stranger({"env.id": "telltale.py:make"})
    code, _, err = cli(command, "run", *PLAYING[command])
    assert (code, imported.exists()) == (2, False)
    hint = shlex.split(last_line(err).partition("type: pixelpg ")[2])
    assert hint == [command, "run", *PLAYING[command], "--env", "telltale.py:make"]
    assert (cli(*hint)[0], imported.exists()) == (0, True)


def test_what_needs_no_environment_imports_none(stranger, cli):
    imported = stranger({"env.id": "telltale.py:make"})
    assert cli("collect", "run", *PLAYING["collect"], "--env", "pixelpg/Slingshot-v0")[0] == 0
    assert cli("eval", "run", "--dataset", "logged")[0] == 0
    for command, flags in (WEIGHTS_ALONE | LOG_ALONE).items():
        assert cli(command, "run", *flags)[0] == 0
    pixelpg.load("run")
    assert cli("eval", "run", "--all-checkpoints")[0] == 2  # this one plays
    assert not imported.exists()


def test_a_runs_encoder_needs_trust_in_every_command_that_builds_it(stranger, cli):
    imported = stranger({"model.encoder": "telltale.py:Eye"})
    for command, flags in (PLAYING | WEIGHTS_ALONE).items():
        named = ["--env", "pixelpg/Slingshot-v0"] * (command in PLAYING)
        code, _, err = cli(command, "run", *flags, *named)
        assert (code, last_line(err).endswith("--trust")) == (2, True), err
    for flags in (["--all-checkpoints"], ["--dataset", "logged"]):
        code, _, err = cli("eval", "run", *flags)
        assert (code, last_line(err).endswith("--trust")) == (2, True), err
    for command, flags in LOG_ALONE.items():
        assert cli(command, "run", *flags, "--trust")[0] == 0
    assert cli("train", "--set", "teams.agent.load=run")[0] == 2
    with pytest.raises(pixelpg.InputError, match="trust=True"):
        pixelpg.load("run")
    shutil.copytree("run", "early", ignore=shutil.ignore_patterns("*.safetensors"))
    assert cli("resume", "early")[0] == 2
    assert not imported.exists()
    assert (cli("resume", "run", "--trust")[0], imported.exists()) == (0, True)


def test_a_runs_wrappers_need_trust_even_with_the_environment_named(stranger, cli):
    imported = stranger({"env.wrappers": ["telltale.py:Bonus"]})
    for command, flags in PLAYING.items():
        for named in ([], ["--env", "pixelpg/Slingshot-v0"]):
            code, _, err = cli(command, "run", *flags, *named)
            assert (code, last_line(err).endswith("--trust")) == (2, True), err
    assert cli("train", "--from", "run")[0] == 2
    assert not imported.exists()
    assert (cli("resume", "run", "--trust")[0], imported.exists()) == (0, True)
    assert cli("eval", "run")[0] == 2  # that word was for one command


ALL_CODE = {"env.id": "telltale.py:make", "algo": "telltale.py:Learner"}
ALL_CODE |= {"model.encoder": "telltale.py:Eye", "env.kwargs.render_mode": "rgb_array"}
ALL_CODE |= {"env.wrappers": [{"id": "telltale.py:Bonus", "size": 2}]}


def test_your_own_run_opens_with_no_flag_wherever_it_is_moved(stranger, cli, tmp_path):
    stranger(ALL_CODE, own=True)
    (tmp_path / "run").rename("moved")
    for command, flags in (PLAYING | {"predict": ["frame.png"]}).items():
        code, _, err = cli(command, "moved", *flags)
        assert code == 0, err
    assert cli("eval", RunFolder("moved").checkpoints()[0], "--episodes", 1)[0] == 0


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("run/config.toml", "telltale.py:make", "./telltale.py:make"),
        ("run/config.toml", "rgb_array", "human"),
        ("run/config.toml", "size = 2", "size = 3"),
        ("run/config.toml", "telltale.py:Bonus", "telltale.py:make"),
        ("telltale.py", "reward + size", "reward - size"),
    ],
)
def test_your_own_run_is_refused_once_its_code_or_arguments_are_edited(
    file, old, new, stranger, cli, tmp_path
):
    imported = stranger(ALL_CODE | {"algo": "ppo", "model.encoder": "fast"}, own=True)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    for command, flags in PLAYING.items():
        assert cli(command, "run", *flags)[0] == 2
    assert not imported.exists()


def test_a_signature_covers_no_other_learner_encoder_or_folder(
    stranger, cli, tmp_path, monkeypatch
):
    imported = stranger({"env.id": "telltale.py:make"}, own=True)
    (elsewhere := tmp_path / "download").mkdir()
    shutil.copy("telltale.py", elsewhere)
    with monkeypatch.context() as there:
        there.chdir(elsewhere)
        assert cli("eval", "../run")[0] == 2
    config = tmp_path / "run/config.toml"
    config.write_text(config.read_text().replace('"ppo"', '"telltale.py:Learner"'))
    assert "learner is Python code" in cli("resume", "run")[2]
    policy = load_archive(path := tmp_path / "run/policy.safetensors")
    policy["teams"]["agent"]["design"]["model"]["encoder"] = "telltale.py:Eye"
    save_archive(path, "policy", policy)
    assert "encoder is Python code" in cli("eval", "run")[2]
    assert not imported.exists() and not (elsewhere / "imported").exists()


def test_a_module_is_found_for_its_signature_without_being_imported(stranger, cli, monkeypatch):
    imported = stranger({"env.id": "telltale:make"}, own=True)
    monkeypatch.delitem(sys.modules, "telltale")
    imported.with_name("telltale.py").write_text(TELLTALE + "# edited")
    assert (cli("eval", "run", "--episodes", 1)[0], imported.exists()) == (2, False)
    imported.with_name("telltale.py").write_text(TELLTALE)
    assert cli("eval", "run", "--episodes", 1)[0] == 0


def test_with_no_home_to_write_in_a_run_trains_and_stays_a_strangers(stranger, cli, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    stranger({"env.id": "telltale.py:make"}, own=True)
    assert cli("eval", "run")[0] == 2
    assert cli("eval", "run", "--episodes", 1, "--env", "telltale.py:make")[0] == 0


READING_CHECKPOINTS = [
    ["resume", "run"],
    ["eval", "run", "--all-checkpoints", "--episodes", "1"],
    ["record", "run", "--before-after", *PLAYING["record"]],
]


def test_a_checkpoint_behind_a_harmless_policy_is_held_to_the_same_rules(stranger, cli, tmp_path):
    imported = stranger({})
    for path in RunFolder("run").checkpoints():
        state = load_archive(path)
        state["teams"]["agent"]["design"]["model"]["encoder"] = "telltale.py:Eye"
        save_archive(path, "checkpoint", state)
    for command in READING_CHECKPOINTS:
        code, _, err = cli(*command)
        assert (code, last_line(err).endswith("--trust")) == (2, True), err
    assert not imported.exists()

    path.symlink_to(path.rename(tmp_path / "outside.safetensors"))
    for command in READING_CHECKPOINTS:
        code, _, err = cli(*command, "--trust")
        assert (code, "is a link out of the run" in err) == (2, True), err


@pytest.mark.parametrize("name", ["telltale:CartPole-v1", "\x1b[2Jtelltale.py:make"])
def test_an_id_that_would_import_a_module_is_refused_in_printable_text(
    name, stranger, cli, tmp_path
):
    imported = stranger({})
    policy = load_archive(path := tmp_path / "run/policy.safetensors")
    save_archive(path, "policy", policy | {"env": policy["env"] | {"id": name}})
    config = tmp_path / "run/config.toml"
    config.write_text(config.read_text().replace('"pixelpg/Slingshot-v0"', json.dumps(name)))
    code, out, _ = cli("compare", "run")
    assert (code, "\x1b" in out) == (0, False)
    code, _, err = cli("eval", "run")
    assert (code, imported.exists(), last_line(err).isprintable()) == (2, False, True)


def test_paths_in_a_runs_settings_need_trust_and_are_shown(stranger, cli, tmp_path):
    stranger({})
    config = tmp_path / "run/config.toml"
    text = config.read_text()
    config.write_text(text.replace("[env.kwargs]", '[env.kwargs]\nlog = "../notes.txt"'))
    code, _, err = cli("resume", "run")
    assert (code, "../notes.txt" in err) == (2, True)

    shutil.copytree("run", "early", ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "early/config.toml").write_text(text + '\n[teams.agent]\nload = "run"\n')
    code, _, err = cli("resume", "early")
    assert (code, "files outside it" in err) == (2, True)


@pytest.mark.parametrize(
    "name",
    ["config.toml", "metrics.jsonl", "policy.safetensors", "checkpoints", "tensorboard", ".lock"],
)
def test_a_link_out_of_a_run_is_not_followed(name, stranger, cli, tmp_path):
    stranger({})
    link, outside = tmp_path / "run" / name, tmp_path / "outside"
    outside.mkdir()
    link.touch()
    link.rename(outside / name)
    link.symlink_to(outside / name)

    def seen():
        return {path: path.is_file() and path.read_bytes() for path in outside.rglob("*")}

    before = seen()
    code, _, err = cli("resume", "run", "--steps", 64)
    assert (code, "is a link out of the run" in err, seen()) == (2, True, before)
    readers = {"policy.safetensors": PLAYING | WEIGHTS_ALONE}
    readers |= {"config.toml": LOG_ALONE, "metrics.jsonl": LOG_ALONE}
    for command, flags in readers.get(name, {}).items():
        code, _, err = cli(command, "run", *flags, "--trust")
        assert (code, "is a link out of the run" in err) == (2, True), err


def test_a_cut_off_or_missing_policy_is_bad_input_for_every_command(stranger, cli, tmp_path):
    stranger({})
    policy = tmp_path / "run/policy.safetensors"
    policy.write_bytes(policy.read_bytes()[:-1])
    before = set(tmp_path.iterdir())
    for command, flags in (PLAYING | WEIGHTS_ALONE | LOG_ALONE).items():
        code, _, err = cli(command, "missing", *flags)
        assert (code, err.startswith("error: there is no run")) == (2, True), err
        if command not in ("resume", *LOG_ALONE):  # those don't read the policy
            code, _, err = cli(command, "run", *flags)
            assert (code, "is cut off" in err, "Traceback" in err) == (2, True, False), err
    assert set(tmp_path.iterdir()) == before


def test_a_runs_name_stays_text_in_a_plot(stranger, cli, tmp_path):
    stranger({})
    (tmp_path / "run").rename(name := r"_$\frac{1$ <b>")  # a hidden label, bad maths and markup
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert cli("plot", name, "--out", "out.svg")[0] == 0
    assert f"ppo ({name})" in ElementTree.parse("out.svg").getroot().itertext()


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe_or_a_loop_in_a_run_hangs_nothing(stranger, cli, tmp_path):
    stranger({})
    (log := tmp_path / "run/metrics.jsonl").unlink()
    os.mkfifo(log)
    assert cli("resume", "run")[0] == 2
    log.unlink()
    log.symlink_to(log)
    assert cli("resume", "run")[0] == 2
