"""Train on environments from other projects, and score the policy before and after.

pip install vizdoom minigrid box2d
python tools/benchmarks/outside_envs.py [NAME...] [--out FOLDER]
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym


class Task(NamedTuple):
    env: str
    flags: str
    episodes: int


def door_key(render_mode: str | None = None) -> gym.Env:
    """MiniGrid's key and door, as the pixels that the agent sees from where it stands."""
    from minigrid.wrappers import RGBImgPartialObsWrapper

    return RGBImgPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0", render_mode=render_mode))


TASKS = {
    "taxi": Task("Taxi-v4", "--steps 200000", 100),
    "minigrid": Task(f"{__file__}:door_key", "--steps 80000 --set frames.size=40", 32),
    "vizdoom": Task(
        "vizdoom.gymnasium_wrapper:VizdoomBasic-v1",
        "--steps 15000 --set env.kwargs.frame_skip=4",
        32,
    ),
    "carracing": Task("CarRacing-v3", "--steps 1000 --set env.count=4", 0),
}


def pixelpg(*arguments: object) -> str:
    words = [str(argument) for argument in arguments]
    print("$ pixelpg", shlex.join(words), flush=True)
    command = [sys.executable, "-m", "pixelpg", *words]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def score(policy: Path, task: Task) -> str:
    arguments = "--env", task.env, "--episodes", task.episodes, "--json"
    report: dict[str, Any] = json.loads(pixelpg("eval", policy, *arguments))
    return "{:.3g} ({:.3g} to {:.3g})".format(report["mean"], *report["ci95"])


def run_task(task: Task, run: Path) -> str:
    # With no checkpoints in between, the untrained one is kept.
    pixelpg("train", task.env, *task.flags.split(), "--checkpoint-every", "1e9", "--out", run)
    if not task.episodes:
        pixelpg("record", run, "--episodes", 1, "--max-steps", 100, "--out", run / "play.gif")
        return f"trained, and recorded {run / 'play.gif'}"
    untrained = min((run / "checkpoints").glob("step-*"))
    return f"score {score(untrained, task)} before and {score(run, task)} after"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TASKS))
    parser.add_argument("--out", type=Path, default=Path("runs/outside"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TASKS):
        parser.error(f"no task {sorted(unknown)}; the tasks are {', '.join(TASKS)}")
    for name in arguments.names or TASKS:
        print(f"{name}: {run_task(TASKS[name], arguments.out / name)}", flush=True)


if __name__ == "__main__":
    main()
