"""Check and time the GPU path, in under eight minutes: python tools/gpu_check.py [--out FILE]

With no CUDA device it runs the checks that need none, and says what it skipped.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from benchmarks.measure import ROOT, Measured, describe_machine, run_peer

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
COLOUR = {"frames.grey": False, "frames.stack": 1}  # as the peers see Slingshot
PEERS = {
    "plain eager loop": ("plain", False),
    "Stable-Baselines3": ("stable-baselines3", False),
    "Stable-Baselines3, a process for each environment": ("stable-baselines3", True),
}


def run_tests() -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/backend"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout[-6000:], result.stderr[-2000:])
    return {"passed": result.returncode == 0, "summary": result.stdout.strip().splitlines()[-1]}


def log_of(env: str, steps: int, config: dict[str, Any], preset: str | None = PRESET) -> Measured:
    with tempfile.TemporaryDirectory() as run:
        settings = {"preset": preset, "config": config, "steps": steps, "progress": False}
        seconds = pixelpg.train(env, device="cuda", out=run, **settings).seconds
        lines = Path(run, "metrics.jsonl").read_text().splitlines()
    return Measured([json.loads(line) for line in lines], seconds, [])


def compare_with_eager() -> dict[str, dict[str, float]]:
    """The relative difference in the logged figures of one whole update, from the same seed."""
    lines = {mode: log_of(ENVS["Pong"], 1, config).lines[0] for mode, config in MODES.items()}
    eager = lines.pop("eager")
    return {
        mode: {name: abs(line[name] / eager[name] - 1) for name in ("value_loss", "entropy")}
        for mode, line in lines.items()
    }


def time_everything(env: str, with_peer: bool) -> dict[str, float]:
    frames = COLOUR if "Slingshot" in env else {}
    runs = {mode: log_of(env, 12_000, config | frames) for mode, config in MODES.items()}
    for name, (engine, processes) in PEERS.items():
        if with_peer or engine == "plain":
            runs[name] = run_peer(engine, env, "cuda", 5000, processes=processes)
    runs["the default recipe (other work)"] = log_of(env, 12_000, {}, preset=None)
    return {name: round(run.steps_per_second) for name, run in runs.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu_check.json"))
    out, start = parser.parse_args().out, time.monotonic()
    out.parent.mkdir(parents=True, exist_ok=True)
    gpu = torch.cuda.is_available()
    with_peer = importlib.util.find_spec("stable_baselines3") is not None
    results: dict[str, Any] = {"machine": describe_machine("cuda" if gpu else "cpu"), "skipped": []}

    def add(name: str, result: Any) -> None:  # at once, so that a later failure loses nothing
        results.update({name: result, "seconds": round(time.monotonic() - start)})
        out.write_text(json.dumps(results, indent=2) + "\n")

    if not gpu:
        results["skipped"].append("no CUDA device: the GPU tests, comparisons and all timings")
    elif not with_peer:
        results["skipped"].append("Stable-Baselines3 isn't installed: its timings")
    add("tests", run_tests())
    if gpu:
        add("difference_from_eager", compare_with_eager())
        for name, env in ENVS.items():
            add(f"steps_per_second_on_{name.lower()}", time_everything(env, with_peer))
    print(out.read_text(), *(f"Skipped, {what}.\n" for what in results["skipped"]), sep="", end="")
    return 0 if results["tests"]["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
