"""Run a trainer as a process of its own, and measure it from outside."""

import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
WARM_UP_UPDATES = 2
FIRST_FRESH_SEED = 1000  # those below are for tuning, and are never reported


@dataclass
class Measured:
    lines: list[dict[str, Any]]  # step, seconds and score after each update
    seconds: float  # of the whole process
    megabytes: list[float]  # resident memory, ten times a second

    @property
    def steps_per_second(self) -> float:
        """In the steady state, after start-up and the first updates."""
        lines = [line for line in self.lines if line["step"]]
        first, last = lines[WARM_UP_UPDATES - 1], lines[-1]
        return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])

    def curve(self, points: int = 100) -> list[list[float]]:
        """[step, seconds, score], thinned out."""
        scored = [line for line in self.lines if line["score"] is not None]
        kept = scored[::-1][:: math.ceil(len(scored) / points) or 1][::-1]
        return [[x["step"], round(x["seconds"], 1), round(x["score"], 2)] for x in kept]


def run_pixelpg(env: str, *flags: Any, out: Path | None = None, resume: bool = False) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        run = out or Path(scratch, "run")
        words = ["resume", run, *flags] if resume else ["train", env, *flags, "--out", run]
        seconds, megabytes, _ = _watch(["-m", "pixelpg", *words])
        lines = (run / "metrics.jsonl").read_text().splitlines()
    return Measured([json.loads(line) for line in lines], seconds, megabytes)


def evaluate(run: Path, episodes: int, threads: int = 0) -> float:
    """The saved policy's mean score, with sampled actions."""
    output = _watch(["-m", "pixelpg", "eval", run, "--episodes", episodes, "--json"], threads)[2]
    return next(json.loads(x)["mean"] for x in output.splitlines() if x.startswith("{"))


def run_peer(
    engine: str,
    env: str,
    device: str = "cpu",
    steps: float = math.inf,
    seconds: float = math.inf,
    seed: int = 0,
    **options: Any,
) -> Measured:
    job = {"engine": engine, "env": env, "device": device, "seed": seed, "options": options}
    job |= {"steps": steps, "seconds": seconds, "started": time.time()}
    took, megabytes, output = _watch([Path(__file__).with_name("peers.py"), json.dumps(job)])
    return Measured([json.loads(x) for x in output.splitlines() if x[:1] == "{"], took, megabytes)


def describe_machine(device: str = "cpu") -> dict[str, Any]:
    cpu, gpu = platform.processor(), None
    if device.startswith("cuda"):
        import torch

        gpu = torch.cuda.get_device_name(device)
    if Path("/proc/cpuinfo").exists():
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next((x.split(":")[1].strip() for x in lines if x.startswith("model name")), cpu)
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    names = ("torch", "gymnasium", "ale-py", "stable-baselines3")
    return {
        "date": date.today().isoformat(),
        "commit": _commit(),
        "cpu": cpu,
        "cores": psutil.cpu_count(),
        "gpu": gpu,
        "python": platform.python_version(),
        **{name: installed.get(name) for name in names},
    }


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None


def _watch(arguments: list[Any], threads: int = 0) -> tuple[float, list[float], str]:
    megabytes, start = [], time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *map(str, arguments)]
        env = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        process = psutil.Popen(command, stdout=output, stderr=output, cwd=ROOT, env=env)
        while process.poll() is None:
            try:
                megabytes.append(process.memory_info().rss / 1e6)
            except psutil.Error:
                break
            time.sleep(0.1)
        code, seconds = process.wait(), time.monotonic() - start
        output.seek(0)
        text = output.read()
    if code:
        raise RuntimeError(f"{command} exited with {code}:\n{text[-2000:]}")
    for line in text.splitlines():
        if line.startswith("warning:"):  # such as a fall back from CUDA graphs
            print(line, file=sys.stderr)
    return seconds, megabytes, text
