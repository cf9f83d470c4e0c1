"""Check and time the GPU path, in under eight minutes: python tools/gpu_check.py [--out FILE]

With no CUDA device it runs the checks that need none, and says what it skipped.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from bench.measure import ROOT, describe_machine, run_peer, run_pixelpg

sys.path.insert(0, str(ROOT))

import pixelpg

MODES = {
    "eager": {"gpu.graphs": False, "gpu.precision": "float32"},
    "graphs float32": {"gpu.graphs": True, "gpu.precision": "float32"},
    "graphs tf32": {"gpu.graphs": True, "gpu.precision": "tf32"},
    "graphs bf16": {"gpu.graphs": True, "gpu.precision": "bf16"},
}
ENVS = {"Pong": "PongNoFrameskip-v4", "Slingshot": "pixelpg/Slingshot-v0"}
PRESET = "ppo-atari-standard"
COLOUR = ["--set", "frames.grey=false", "--set", "frames.stack=1"]  # as the peers see Slingshot


def run_tests() -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/backend"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout[-6000:], result.stderr[-2000:])
    return {"passed": result.returncode == 0, "summary": result.stdout.strip().splitlines()[-1]}


def compare_with_eager() -> dict[str, dict[str, float]]:
    """The relative difference in the logged figures of one whole update, from the same seed."""
    lines = {}
    for mode, config in MODES.items():
        with tempfile.TemporaryDirectory() as run:
            settings = {"preset": PRESET, "config": config, "steps": 1, "progress": False}
            pixelpg.train(ENVS["Pong"], device="cuda", out=run, **settings)
            lines[mode] = json.loads(Path(run, "metrics.jsonl").read_text())
    eager = lines.pop("eager")
    return {
        mode: {name: abs(line[name] / eager[name] - 1) for name in ("value_loss", "entropy")}
        for mode, line in lines.items()
    }


def time_everything(env: str, with_peer: bool) -> dict[str, float]:
    speeds = {}
    for mode, config in MODES.items():
        flags = ["--preset", PRESET, "--device", "cuda", "--steps", 16_000]
        flags += [f"--set={key}={value}" for key, value in config.items()]
        speeds[mode] = run_pixelpg(env, *flags, *COLOUR * ("Slingshot" in env)).steps_per_second
    speeds["plain eager loop"] = run_peer("plain", env, "cuda", 7000).steps_per_second
    for processes in (False, True) if with_peer else ():
        name = "Stable-Baselines3" + ", a process for each environment" * processes
        measured = run_peer("stable-baselines3", env, "cuda", 7000, processes=processes)
        speeds[name] = measured.steps_per_second
    return {name: round(speed) for name, speed in speeds.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu_check.json"))
    out = parser.parse_args().out
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    with_peer = importlib.util.find_spec("stable_baselines3") is not None
    results: dict[str, Any] = {
        "machine": describe_machine(gpu),
        "tests": run_tests(),
        "skipped": [],
    }
    if not gpu:
        results["skipped"].append("no CUDA device: the GPU tests, comparisons and all timings")
    else:
        results["difference_from_eager"] = compare_with_eager()
        results["steps_per_second"] = {n: time_everything(e, with_peer) for n, e in ENVS.items()}
        if not with_peer:
            results["skipped"].append("Stable-Baselines3 isn't installed: its timings")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(results, indent=2) + "\n")
    print(out.read_text(), *(f"Skipped, {what}.\n" for what in results["skipped"]), sep="", end="")
    return 0 if results["tests"]["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
