"""Install a wheel and a git URL of the last commit outside the checkout, and use each as a user.

    python tools/checks/release_check.py

Each goes into a new virtual environment, with and without the extras. torch alone is gigabytes,
so dependencies aren't downloaded again: those that pixelpg declares, and no others, are linked in
from the environment that runs this script. It therefore doesn't try other versions of them.
"""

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
    f"train --preset reinforce-classic {TINY} --out sling",
    f"train ALE/Pong-v5 --preset ppo-atari-standard {TINY} --out pong",
    "record sling --out play.gif --max-steps 1",
]
EXTRA_COMMANDS = {
    "export": "export cart --out cart.onnx",
    "video": "record sling --out play.mp4 --max-steps 1",
    "traffic": f"train pixelpg/Traffic-v0 --preset ia2c {TINY} --out lights",
}
ONLY_WITHOUT = {  # these would go on to need a download, or a game's own packages
    "hub": "train --set model.encoder=resnet18 --set model.weights=timm/resnet18.a1_in1k",
    "teams": "train butterfly/cooperative_pong_v6",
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


def check(origin: str, with_extras: bool, folder: Path) -> list[str]:
    """What went wrong."""
    extras = EXTRAS if with_extras else {}
    needs = [*PROJECT["dependencies"], *(need for each in extras.values() for need in each)]
    make_environment(folder, needs)
    wanted = f"pixelpg[{','.join(extras)}] @ {origin}" if extras else origin
    subprocess.run([*PIP, "--python", folder / "bin/python", "install", wanted], check=True)
    expected = dict.fromkeys(BASE_COMMANDS, (0, ""))
    for extra, command in (EXTRA_COMMANDS | ({} if extras else ONLY_WITHOUT)).items():
        expected[command] = (0, "") if extras else (2, f'pip install "pixelpg[{extra}]"')
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    problems = [] if any(folder.glob("lib/*/*/pixelpg-*/licenses/LICENSE")) else ["no licence"]
    for command, (code, message) in expected.items():
        words = [folder / "bin/pixelpg", *command.split()]
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode != code or message not in done.stderr:
            problems.append(f"`{command}` exited with {done.returncode}: {done.stderr[-1000:]}")
    return problems


def main() -> int:
    failed = False
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run(["git", "clone", "--quiet", ROOT, scratch / "clone"], check=True)
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", scratch, scratch / "clone"], check=True)
        wheel = next(scratch.glob("*.whl")).as_uri()
        url = f"git+file://localhost{scratch / 'clone'}"  # with extras, an older pip wants a host
        for kind, origin in {"wheel": wheel, "git": url}.items():
            for with_extras in (False, True):
                label = f"{kind}-{'with' if with_extras else 'without'}-extras"
                problems = check(origin, with_extras, scratch / label)
                print(f"{label:22}", "\n".join(problems) or "ok", flush=True)
                failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
