import contextlib
import ctypes
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import pixelpg
from pixelpg.storage.runs import RunFolder
from pixelpg.training.workers import LOOPBACK
from tests.training import fragile
from tests.training.fragile import PATIENCE, wait_for

FEW_LEVELS = ["frames.size=36", "model.width=128", "learn.rollout_steps=8", "env.count=8"]
FEW_LEVELS += ["learn.gamma=0", "optim.lr=3e-3,1e-3", "ppo.epochs=3", "ppo.minibatch=64"]
LONG = pytest.mark.skipif("LONG_TESTS" not in os.environ, reason="takes minutes; set LONG_TESTS=1")


@pytest.fixture
def private_network():
    """torchrun's store listens on every interface, so give it a network with loopback alone."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's network namespaces")
    import fcntl

    libc, new_network, set_flags, up = ctypes.CDLL(None), 0x40000000, 0x8914, 1
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(new_network):
            pytest.skip("needs the right to make a network namespace")
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
            yield
        finally:
            assert libc.setns(home.fileno(), new_network) == 0


@contextlib.contextmanager
def two_nodes(folders, *arguments):
    """A launcher in each folder, as on two machines with no shared disk."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    nodes = [
        psutil.Popen(
            [*torchrun, f"--node-rank={rank}", "-m", "pixelpg", *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, folder in enumerate(folders)
    ]
    try:
        yield nodes
    finally:
        for node in nodes:
            if node.poll() is None:
                kill(node)


def kill(node):
    for process in [*node.children(recursive=True), node]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    node.wait()


@pytest.mark.parametrize(
    ("env", "settings", "steps", "goal"),
    [
        pytest.param(f"{fragile.__file__}:FewLevels", FEW_LEVELS, 3500, 0.7, id="eight levels"),
        pytest.param("pixelpg/Slingshot-v0", [], 60_000, 0.6, id="all levels", marks=LONG),
    ],
)
def test_a_job_on_two_nodes_is_killed_resumes_and_learns_slingshot(
    env, settings, steps, goal, tmp_path, private_network
):
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    run = RunFolder(folders[0] / "run")
    # Each node would take every core of the machine that they share here.
    flags = [word for setting in [*settings, "threads=1"] for word in ("--set", setting)]
    flags += ["--device", "cpu", "--steps", steps, "--checkpoint-every", 500, "--out", "run"]
    with two_nodes(folders, "train", env, *flags) as (first, second):
        wait_for(lambda: len(run.checkpoints()) > 1 or first.poll() is not None)
        kill(second)
        printed = first.communicate(timeout=PATIENCE)[0]
    assert first.returncode != 0
    assert "error: worker 0 lost touch with the others" in printed
    assert 0 < run.load_checkpoint()["step"] < steps

    with two_nodes(folders, "resume", "run", "--env", env) as nodes:
        printed = [node.communicate(timeout=10 * PATIENCE)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], printed
    assert "exactly where it stopped" in printed[0]
    assert "Score" not in printed[1] and not any(folders[1].iterdir())
    score = pixelpg.evaluate(run.path, env=env, episodes=100, greedy=True).mean
    print(f"greedy score {score:.3f}")
    assert score > goal  # which no policy that ignores the picture reaches
