import contextlib
import json
import os
import shlex
import stat
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import pixelpg
from pixelpg.storage import archive
from pixelpg.storage.archive import Damaged, load_archive, save_archive
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder
from tests.training.fragile import TINY, TINY_FLAGS, last_line
from tools.checks.fault_run import differences


@pytest.fixture
def run(tmp_path):
    return RunFolder(pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "run"))


def flip_a_bit(path, at=-1):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.safetensors") if path.is_file()}


def test_a_tree_comes_back_as_it_was_saved_in_a_file_that_the_umask_governs(tmp_path):
    tree = {"t": torch.arange(6.0).view(2, 3).T, "a": [np.zeros((0, 2)), np.array(True)], "n": None}
    save_archive(path := tmp_path / "file", "policy", tree)
    loaded = load_archive(path)
    assert loaded["t"].tolist() == [[0, 3], [1, 4], [2, 5]] and torch.is_tensor(loaded["t"])
    assert (loaded["a"][0].shape, loaded["a"][1].item(), loaded["n"]) == ((0, 2), True, None)
    assert list(tmp_path.iterdir()) == [path]
    (plain := tmp_path / "plain").touch()
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_IMODE(plain.stat().st_mode)


def test_no_cut_and_no_flipped_bit_changes_a_file_unnoticed(tmp_path):
    save_archive(path := tmp_path / "file", "policy", {"step": 12, "w": np.arange(4.0)})
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(Damaged):
            load_archive(path)
        path.write_bytes(whole)
        flip_a_bit(path, at)
        with pytest.raises(pixelpg.InputError):
            load_archive(path)


def test_the_newest_few_checkpoints_are_kept_and_each_opens_as_a_policy(run):
    assert [load_policy(path).step for path in run.checkpoints()] == [96, 128, 160]


@pytest.mark.parametrize("harm", ["flipped", "cut", "empty", "a policy"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(harm, run, cli, tmp_path):
    newest = run.checkpoints()[-1]
    others = {"cut": newest.read_bytes()[:900], "empty": b""}
    others["a policy"] = (run.path / "policy.safetensors").read_bytes()
    flip_a_bit(newest) if harm == "flipped" else newest.write_bytes(others[harm])
    code, _, err = cli("resume", run.path)
    assert code == 0
    assert f"warning: {newest} is damaged" in err and "at step 128 of 160, exactly" in err
    assert newest.with_suffix(".damaged").exists()
    alone = pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "alone")
    assert not differences(alone.path, run.path)


def test_with_every_checkpoint_damaged_the_hint_trains_on_from_the_policy(run, cli, tmp_path):
    for path in run.checkpoints():
        flip_a_bit(path)
    before = files_of(run.path)
    code, _, err = cli("resume", run.path)
    assert (code, files_of(run.path)) == (2, before)
    hint = shlex.split(last_line(err).partition("policy: pixelpg ")[2])
    assert cli(*hint, "--steps", 16, "--out", tmp_path / "new")[0] == 0
    start = load_policy(RunFolder(tmp_path / "new").checkpoints()[0]).policies["agent"]
    torch.testing.assert_close(
        start.state_dict(), load_policy(run.path).policies["agent"].state_dict()
    )


def test_a_newer_format_is_refused_and_not_taken_for_damage(run, cli, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(archive, "VERSIONS", {"policy": 7, "checkpoint": 8})
        save_archive(run.path / "policy.safetensors", "policy", {})
        save_archive(run.checkpoints()[-1], "checkpoint", {})
    before = files_of(run.path)
    with pytest.raises(pixelpg.InputError, match="reads format 7"):
        pixelpg.load(run.path)
    code, _, err = cli("resume", run.path)
    assert (code, "reads format 8" in err, files_of(run.path)) == (2, True, before)


def test_weights_that_are_not_finite_are_not_saved(run):
    saved, before = load_policy(run.path), files_of(run.path)
    saved.policies["agent"].action_head.bias.data[0] = float("nan")
    with pytest.raises(pixelpg.RunError, match="no longer finite"):
        saved.save(run.path / "policy.safetensors")
    assert files_of(run.path) == before


@contextlib.contextmanager
def room_for(size):
    """Writes past this size really fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("victim", ["config.toml", "checkpoints", "metrics.jsonl"])
def test_a_full_disk_is_a_clear_error_that_harms_nothing(victim, run, cli):
    size = run.checkpoints()[-1].stat().st_size
    room = {"config.toml": 100, "checkpoints": size - 1000, "metrics.jsonl": size + 3000}
    with room_for(room[victim]):
        code, _, err = cli("resume", run.path, "--steps", 100_000)
    assert code == 1 and "Traceback" not in err
    assert last_line(err).startswith(f"error: can't write {run.path / victim}")
    assert not list(run.path.rglob("*.partial"))
    step = max(load_archive(path)["step"] for path in files_of(run.path))
    assert pixelpg.resume(run.path, steps=step + 32).steps == step + 32
    lines = (run.path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(16, step + 33, 16))


@contextlib.contextmanager
def without_root():
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_folder_is_a_clear_error_that_harms_nothing():
    with tempfile.TemporaryDirectory() as scratch:  # pytest's own folders are closed to others
        run = RunFolder(scratch)
        run.save_checkpoint({"step": 1}, 1, keep=2)
        for folder in (run.path, run.path / "checkpoints"):
            folder.chmod(0o555)
        with without_root():
            with pytest.raises(pixelpg.InputError, match="Permission denied"), run.locked():
                pass
            with pytest.raises(pixelpg.RunError, match="Permission denied"):
                run.save_checkpoint({"step": 2}, 2, keep=2)
        assert run.load_checkpoint() == {"step": 1}


def test_what_a_kill_left_of_a_save_is_cleared_away(run):
    for leftover in (".policy.safetensors.partial", "checkpoints/.step-9.safetensors.partial"):
        (run.path / leftover).mkdir()
        (run.path / leftover / "half").touch()
    pixelpg.resume(run.path, steps=176)
    assert not list(run.path.rglob("*.partial"))


def test_a_run_is_never_overwritten(run, cli):
    before = files_of(run.path)
    code, _, err = cli("train", "CartPole-v1", *TINY_FLAGS, "--out", run.path)
    assert (code, "never overwrites" in err, files_of(run.path)) == (2, True, before)


def test_a_start_that_died_before_its_settings_were_written_can_be_repeated(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "write_config", Mock(side_effect=KeyboardInterrupt))
        pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "run")
    (tmp_path / "run" / ".lock").touch()  # a kill leaves it on every platform
    assert pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "run").steps


def test_runs_that_start_together_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [RunFolder.fresh("pixelpg/Slingshot-v0", "ppo").path for _ in range(2)]
    assert paths == [Path("runs/slingshot-v0-ppo-1"), Path("runs/slingshot-v0-ppo-2")]
