"""Environments that raise, die or stall, and processes that are told to go."""

import os
import signal
import subprocess
import time

import pytest

import pixelpg
from pixelpg.storage.runs import RunFolder
from pixelpg.training import job
from tests.training.fragile import PATIENCE, PIXELPG, Cues, last_line, wait_for


@pytest.fixture
def cues(tmp_path):
    cues = Cues(tmp_path)
    yield cues
    for process in cues.processes():
        process.kill()


@pytest.mark.parametrize(
    ("backend", "fault", "cause"),
    [
        ("serial", "raise", "environment 0, step 36: it raised ZeroDivisionError: the axle broke"),
        ("serial", "stall", "environment 0, step 36: it gave no answer for 3 s"),
        ("serial", "exit", "SystemExit"),
        ("process", "raise", "environment 0, step 36: it raised ZeroDivisionError"),
        ("process", "stall", "environment 0, step 36: it gave no answer for 3 s"),
        ("process", "die", "step 36: its process was killed by SIGKILL"),
    ],
)
def test_a_broken_environment_is_named_and_the_run_goes_on_later(
    backend, fault, cause, cli, cues, tmp_path
):
    cues.arm(fault)
    flags = [
        "--set",
        f"env.backend={backend}",
        "--set",
        f"env.timeout={3 + 97 * (fault != 'stall')}",
    ]
    code, _, err = cli("train", *cues.flags, *flags, "--out", tmp_path / "run")
    assert code == 1
    assert last_line(err).startswith("error:") and cause in last_line(err)
    assert "can be resumed from step 64" in err
    assert not cues.processes()
    cues.disarm()
    assert pixelpg.resume(tmp_path / "run", trust=True).steps == 160


def start_endless(cues, run, *more, **options):
    flags = [*more, "--steps", "1e9", "--set", "env.backend=process", "--out", run]
    process = subprocess.Popen([*PIXELPG, "train", *cues.flags, *flags], process_group=0, **options)
    wait_for(lambda: RunFolder(run).read_metrics() or process.poll() is not None)
    return process


def test_ctrl_c_saves_and_leaves_no_process_even_if_it_ends_the_reader_of_stderr(cues, tmp_path):
    process = start_endless(cues, tmp_path / "run", stderr=subprocess.PIPE)
    assert len(cues.processes()) == 3
    process.stderr.close()  # as in `pixelpg train 2>&1 | tee log`
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert not cues.processes()
    folder = RunFolder(tmp_path / "run")
    assert folder.load_checkpoint()["step"] == folder.read_metrics()[-1]["step"]


def test_a_killed_run_takes_even_its_frozen_workers_and_environments_with_it(cues, tmp_path):
    process = start_endless(cues, tmp_path / "run", "--workers=2", stderr=subprocess.DEVNULL)
    with pytest.raises(pixelpg.InputError, match="another process is writing"):
        pixelpg.resume(tmp_path / "run", workers=1, trust=True)
    assert len(cues.processes()) == 6
    for each in cues.processes():
        each.suspend()
    process.kill()
    process.wait()
    wait_for(lambda: not cues.processes())


def test_a_second_ctrl_c_stops_at_once_but_an_echo_of_the_first_does_not(monkeypatch):
    before = signal.getsignal(signal.SIGINT)
    with job.stop_requests(announce=False) as asked:
        monkeypatch.setattr(job, "REPEAT_SECONDS", PATIENCE)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert asked()
        monkeypatch.setattr(job, "REPEAT_SECONDS", 0.01)
        time.sleep(0.02)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before
