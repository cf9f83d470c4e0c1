"""Install the last commit outside the checkout, in new environments, and use it as a user would.

    python tools/checks/release_check.py            # plain, and with each extra alone
    python tools/checks/release_check.py --lowest   # every direct dependency at its lower bound

torch alone is gigabytes, so the first form downloads no dependency again: it links in those that
pixelpg declares, and no others, from the environment that runs it. The second downloads them all.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "dev"}
PIP = [sys.executable, "-m", "pip", "-qq", "--disable-pip-version-check"]  # errors alone
TINY = "--steps 16 --set env.count=2 --set learn.rollout_steps=8"
BASE_COMMANDS = [
    f"train CartPole-v1 --preset ppo-mlp {TINY} --out cart",
    f"train ALE/Pong-v5 {TINY} --out pong",
    "resume pong --steps 32",
    f"train {TINY} --set env.backend=process --out sling",
    "eval sling --episodes 2",
    "record sling --out play.gif --max-steps 1 --overlay policy,value",
    "plot sling --out curve.png",
    "collect sling --out logs --episodes 3",
    "eval sling --dataset logs",
]
EXTRA_COMMANDS = {  # the first that the docs give for each
    "export": "export sling --out agent.onnx",
    "hub": f"train {TINY} --set model.encoder=resnet18 --set model.weights=timm/resnet18.a1_in1k",
    "minari": "collect sling --out minari-logs --episodes 2 --format minari",
    "play": "record cart --out cart.gif --max-steps 1",  # its windows need a display
    "teams": f"train butterfly/cooperative_pong_v6 {TINY} --out paddles",
    "traffic": f"train pixelpg/Traffic-v0 --preset ma2c {TINY} --out signals",
    "video": "record sling --out play.mp4 --max-steps 1",
}


def installed_for(requirements: list[str]) -> set[str]:
    """The installed distributions that these requirements need, directly or not."""
    waiting, seen = [(text, "") for text in requirements], set()
    while waiting:
        text, asked_by = waiting.pop()
        need = Requirement(text)
        if need.marker and not need.marker.evaluate({"extra": asked_by}):
            continue
        for found in metadata.distributions(name=need.name):
            for extra in ("", *need.extras):
                if (found.name, extra) not in seen:
                    seen.add((found.name, extra))
                    waiting += [(each, extra) for each in found.requires or ()]
    return {name for name, _ in seen}


def make_environment(folder: Path, requirements: list[str]) -> None:
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for name in installed_for(requirements):
        found = metadata.distribution(name)
        for top in {file.parts[0] for file in found.files or ()} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(str(found.locate_file(top)))


def check_linked(origin: str, extra: str, folder: Path, runs: Path) -> list[str]:
    """What went wrong. With no extra, each command that needs one should say which."""
    make_environment(folder, PROJECT["dependencies"] + EXTRAS.get(extra, []))
    wanted = f"pixelpg[{extra}] @ {origin}" if extra else origin
    subprocess.run([*PIP, "--python", folder / "bin/python", "install", wanted], check=True)
    if extra:
        return problems_with(folder, runs, EXTRA_COMMANDS[extra])
    problems = [] if any(folder.glob("lib/*/*/pixelpg-*/licenses/LICENSE")) else ["no licence"]
    problems += [each for line in BASE_COMMANDS for each in problems_with(folder, runs, line)]
    for name, line in EXTRA_COMMANDS.items():
        if name == "play":  # a game that can't render is filmed from its observations
            problems += problems_with(folder, runs, line, says="pygame is not installed")
        else:
            problems += problems_with(folder, runs, line, 2, f'pip install "pixelpg[{name}]"')
    return problems


def check_lowest(wheel: str, folder: Path, runs: Path) -> list[str]:
    needs = PROJECT["dependencies"] + [need for each in EXTRAS.values() for need in each]
    venv.create(folder, symlinks=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", folder]
    subprocess.run([*install, "--resolution", "lowest-direct", wheel, *needs], check=True)
    lines = [*BASE_COMMANDS, *EXTRA_COMMANDS.values()]
    return [each for line in lines for each in problems_with(folder, runs, line)]


def problems_with(folder: Path, runs: Path, line: str, code: int = 0, says: str = "") -> list[str]:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    words = [folder / "bin/pixelpg", *line.split()]
    done = subprocess.run(words, cwd=runs, env=environment, capture_output=True, text=True)
    if done.returncode == code and says in done.stderr:
        return []
    return [f"`{line}` exited with {done.returncode}: {done.stderr[-400:]}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lowest", action="store_true")
    lowest, failed = parser.parse_args().lowest, False

    def report(label: str, problems: list[str]) -> None:
        nonlocal failed
        print(f"{label:8}", "\n".join(problems) or "ok", flush=True)
        failed |= bool(problems)

    with tempfile.TemporaryDirectory() as name:
        scratch, clone = Path(name), Path(name, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", scratch, clone], check=True)
        wheel = next(scratch.glob("*.whl")).as_uri()
        if lowest:
            report("lowest", check_lowest(wheel, scratch / "lowest", scratch))
            return int(failed)
        report("plain", check_linked(f"git+{clone.as_uri()}", "", scratch / "plain", scratch))
        for extra in EXTRA_COMMANDS:
            report(extra, check_linked(wheel, extra, scratch / extra, scratch))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
