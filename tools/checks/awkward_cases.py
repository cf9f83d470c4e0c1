"""Train on each awkward environment from the command line, with the defaults.

python tools/checks/awkward_cases.py [NAME...]
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

CASES = Path(__file__).parents[2] / "tests" / "envs" / "awkward_envs.py"
STEPS = 12_000
EPISODES = 200


def pixelpg(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pixelpg", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def last_line(result: subprocess.CompletedProcess[str]) -> str:
    return result.stderr.strip().rpartition("\n")[2]


def learns(env: str, goal: float, seed: int, run: Path) -> tuple[bool, str]:
    result = pixelpg("train", env, "--steps", STEPS, "--seed", seed, "--out", run)
    if result.returncode == 0:
        result = pixelpg("eval", run, "--env", env, "--greedy", "--episodes", EPISODES, "--json")
    if result.returncode:
        return False, last_line(result)
    mean = json.loads(result.stdout)["mean"]
    return mean >= goal, f"greedy score {mean:.3f}"


def is_refused(env: str, words: tuple[str, ...], seed: int, run: Path) -> tuple[bool, str]:
    result = pixelpg("train", env, "--steps", STEPS, "--seed", seed, "--out", run)
    message = last_line(result)
    named = message.startswith("error:") and any(word in message.lower() for word in words)
    return result.returncode != 0 and named, message


def main() -> int:
    module = runpy.run_path(str(CASES))
    cases = module["LEARNABLE"] | module["REFUSED"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the default is all of them")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(cases):
        parser.error(f"no case {sorted(unknown)}; the cases are {', '.join(cases)}")
    names, passes = arguments.names or list(cases), 0
    for name in names:
        judge = learns if name in module["LEARNABLE"] else is_refused
        with tempfile.TemporaryDirectory() as folder:
            passed, detail = judge(f"{CASES}:{name}", cases[name], arguments.seed, Path(folder))
        passes += passed
        print(f"{'pass' if passed else 'FAIL'}  {name:<20} {detail}", flush=True)
    print(f"{passes} of {len(names)} pass")
    return passes < len(names)


if __name__ == "__main__":
    sys.exit(main())
