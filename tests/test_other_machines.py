"""What macOS and Windows do differently, acted out here."""

import ast
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import pixelpg
from pixelpg import errors
from pixelpg.cli.main import expand_patterns
from pixelpg.storage import files
from pixelpg.storage.policies import load_policy
from tests.training.fragile import PIXELPG, TINY, TINY_FLAGS

posix = pytest.mark.skipif(
    os.name != "posix", reason="it acts another platform out with POSIX's means"
)


def test_patterns_are_expanded_where_the_shell_leaves_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("run-b", "run-a"):
        Path(name).mkdir()
    words = expand_patterns(["plot", "run-*", "--set", "run-*", "none-*"], {"--set"})
    assert words == ["plot", "run-a", "run-b", "--set", "run-*", "none-*"]


def test_hints_are_quoted_for_the_platforms_shell(monkeypatch):
    monkeypatch.setattr(errors.sys, "platform", "win32")
    assert errors.command_line(["eval", r"my runs\a", r"runs\b"]) == r'eval "my runs\a" runs\b'


def test_no_test_needs_posix_in_order_to_load():
    """Those that send POSIX's signals lie in `launch`, which other platforms leave out."""
    lacking = re.compile(
        r"^(import (resource|fcntl)\b|from signal .*SIGKILL)|signal\.SIG(KILL|STOP)"
    )
    for file in Path(__file__).parent.rglob("*.py"):
        for node in [] if "launch" in file.parts else ast.parse(file.read_bytes()).body:
            on_import = getattr(node, "decorator_list", [node])
            assert not any(lacking.search(ast.unparse(each)) for each in on_import), file


def test_a_checkout_with_windows_line_ends_leaves_the_fixtures_alone(tmp_path):
    top, name = Path(__file__).parents[1], "tests/fixtures/config.toml"
    (file := tmp_path / name).parent.mkdir(parents=True)
    file.write_bytes(b"version = 1\n")
    for attributes in top.glob(".gitattributes"):
        shutil.copy(attributes, tmp_path)
    for words in ["init"], ["add", "."], ["checkout-index", "--all", "--prefix=out/"]:
        command = ["git", "-c", "core.autocrlf=true", *words]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "out" / name).read_bytes() == b"version = 1\n"


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def refusing(draft, path):
        if refusals:
            raise refusals.pop()
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", refusing)
    files.write_atomically(tmp_path / "policy", b"new")
    assert (tmp_path / "policy").read_bytes() == b"new" and not refusals


@posix
def test_processes_fit_256_descriptors_and_any_name_fits_an_old_code_page(tmp_path):
    flags = [*TINY_FLAGS, "--set=env.backend=process", "--set=env.count=16", "--out", "\u8d70"]
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *PIXELPG, "train", "CartPole-v1"]
    settings = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*limited, *flags], cwd=tmp_path, env=settings, capture_output=True)
    assert done.returncode == 0 and b"u8d70" in done.stdout, done.stderr


UNGUARDED = """
import gymnasium as gym
import pixelpg
from pixelpg.cli.main import expand_patterns
from tests.envs.tasks import Cue

print("the script began")
gym.register("Typed-v0", lambda: Cue())
config = {"env.backend": "process", "env.count": 2, "learn.rollout_steps": 8}
for index, game in enumerate(["Typed-v0", lambda: Cue()]):
    print(pixelpg.train(game, config=config, steps=16, out=f"run-{index}", progress=False).steps)
"""


def test_processes_need_no_main_guard_and_take_lambdas_and_a_scripts_own_ids(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    settings = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    words = [sys.executable, "script.py"]
    done = subprocess.run(words, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["the script began", "16", "16"], done.stderr


class Unbounded(gym.Env):
    """Each worker would measure another range of its picture."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (40, 40, 1), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        white = 1 + 254 * sys.modules["torch"].distributed.get_rank()
        return np.eye(40, dtype=np.float32)[..., None] * white, 0.0, True, False, {}


@posix
def test_workers_start_through_a_redirector_and_share_one_range(tmp_path, monkeypatch):
    redirector = tmp_path / "python"  # as in a Windows venv, the interpreter is its child
    redirector.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    redirector.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(redirector))
    config = TINY | {"steps": 32, "model.width": 8}
    run = pixelpg.train(Unbounded, "dqn", config=config, workers=2, out=tmp_path / "run")
    assert load_policy(run).specs.teams["agent"].inputs[0].high == 1


@posix
def test_the_callers_signals_reach_it_during_training(tmp_path):
    heard = []
    before = signal.signal(signal.SIGUSR2, lambda *_: heard.append(True))
    try:
        hook = lambda _: signal.raise_signal(signal.SIGUSR2) or True  # noqa: E731
        pixelpg.train("CartPole-v1", config=TINY, on_update=hook, out=tmp_path / "run")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert heard == [True]
