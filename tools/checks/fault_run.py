"""Kill training and `collect` at random moments, and compare with those that were left alone.

    python tools/checks/fault_run.py [--kills 50] [--steps 400] [--seed 0] [--only train|collect]

It exits with 1 if a run is lost, or resumes to other weights, state or log, or if a dataset lacks
an episode that had been finished. It needs Linux or macOS, and the `minari` extra.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import pixelpg
from pixelpg.datasets.logger import FORMATS, Logger
from pixelpg.datasets.sources import find_dataset
from pixelpg.storage.archive import load_archive
from pixelpg.storage.runs import BEST, CONFIG, POLICY, RunFolder

GAMES = Path(__file__).with_name("fault_games.py")
CHASE, RELAY = f"{GAMES}:Chase", f"{GAMES}:Relay"
COMMON = {
    "device": "cpu",
    "threads": 1,
    "checkpoint_every": 30,  # often, so that many kills land inside a save
    "env": {"count": 3, "backend": "serial"},
    "frames": {"size": 36, "stack": 2},
    "learn": {"rollout_steps": 8},
    "model": {"width": 16, "branches": [8], "hidden": [8], "core_width": 8},
    "ppo": {"epochs": 2, "minibatch": 16},
    "dqn": {"replay": 150, "warmup": 30, "batch": 16, "replay_ratio": 1.5, "target_every": 3},
}
MEMORY, AVERAGED = {"model.core": "lstm"}, {"learn.average": 100}
LINKED = {f"neighbours.{key}": True for key in ("observations", "fingerprints", "rewards")}
SCENARIOS = {
    "ppo, pictures, memory": ("ppo", CHASE, MEMORY | {"model.shift": 2}),
    "dqn, pictures, averaging": ("dqn", CHASE, AVERAGED),
    "a2c, teams, memory": ("a2c", RELAY, MEMORY | LINKED),
    "reinforce, teams, memory": ("reinforce", RELAY, MEMORY),
    "dqn, teams": ("dqn", RELAY, {"sharing": "none", "dqn.epsilon": [1, 0]}),
    "ppo, teams, evaluation": ("ppo", RELAY, {"eval.every": 100, "eval.episodes": 2}),
    "a2c, processes": ("a2c", "CartPole-v1", {"env.backend": "process"}),
    "reinforce, pictures": ("reinforce", CHASE, {"reinforce.baseline": True}),
    "ppo, continuous, memory": ("ppo", "Pendulum-v1", MEMORY),
    "a2c, pictures, averaging": ("a2c", CHASE, AVERAGED),
}
PATIENCE_SECONDS, LOGGED = 300, 20

# Each attempt is a fork of one process that has loaded torch, which saves seconds on every one.
FORKS = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
FORKS.set_forkserver_preload(["pixelpg.training.session", "pixelpg.training.api"])


class Failure(Exception):
    pass


def carry_on(scenario: str, settings: dict, out: Path) -> None:
    """What a user would do: resume, or start again if the kill came before the run existed."""
    algo, env, own = SCENARIOS[scenario]
    if (out / CONFIG).exists():
        pixelpg.resume(out, trust=True, progress=False)
    else:
        pixelpg.train(env, algo, config=COMMON | own | settings, out=out, progress=False)


def attempt(scenario: str, settings: dict, out: Path, seconds: float) -> bool:
    """Train for `seconds` at most, and return whether the run had to be killed."""
    process = FORKS.Process(target=carry_on, args=(scenario, settings, out))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        raise Failure("training or resuming failed")
    return process.exitcode != 0


def saved_step(out: Path) -> int:
    """Open every file that has its final name: a kill must leave none of them damaged."""
    files = [*RunFolder(out).checkpoints(), *out.glob("*.safetensors")]
    steps = {path.name: load_archive(path)["step"] for path in files}
    return max((step for name, step in steps.items() if name != BEST), default=-1)


def differences(first: Path, second: Path) -> list[str]:
    """Where two runs differ, times aside."""

    def contents(run: Path) -> dict:
        folder = RunFolder(run)
        lines = (run / "metrics.jsonl").read_bytes().count(b"\n")
        return {
            "log": [lines, *(line | {"seconds": 0} for line in folder.read_metrics())],
            "checkpoint": load_archive(folder.checkpoints()[-1]) | {"keeper": None},
            "policies": [load_archive(run / n) for n in (POLICY, BEST) if (run / n).exists()],
        }

    a, b = (dict(leaves(contents(run))) for run in (first, second))
    return sorted(name for name in a.keys() | b.keys() if a.get(name) != b.get(name))


def leaves(tree, name=""):
    if isinstance(tree, dict | list):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(branch, f"{name}/{key}")
    else:
        yield name, np.asarray(tree).tobytes() if hasattr(tree, "shape") else repr(tree)


def torment(scenario: str, kills: int, steps: int, rng: random.Random, scratch: Path) -> Counter:
    run, tally = {"seed": rng.randrange(1000), "steps": steps}, Counter()
    alone = scratch / "alone"
    started = time.monotonic()
    if attempt(scenario, run, alone, PATIENCE_SECONDS):
        raise Failure("the run that was left alone hung")
    longest_wait = (time.monotonic() - started) / 2
    while tally["kills"] < kills:
        out, reached = scratch / f"killed-{tally['runs']}", -1
        while tally["kills"] < kills and attempt(scenario, run, out, rng.uniform(0, longest_wait)):
            before, reached = reached, saved_step(out)
            if reached < before:
                raise Failure(f"the saved step fell from {before} to {reached}")
            tally["kills"] += 1
            tally["after progress"] += reached > max(before, 0)
            tally["inside a save"] += any(out.rglob("*.partial"))
        if attempt(scenario, run, out, PATIENCE_SECONDS):
            raise Failure("the resumed run hung")
        if found := differences(alone, out):
            raise Failure(f"the resumed run differs in {len(found)} places, such as {found[0]}")
        tally["runs"] += 1
        longest_wait *= 0.7  # that run may have ended before its kill came
    return tally


def log(run: Path, out: Path, format: str, finished) -> None:
    """Count each episode once it is written."""
    finish = Logger.finish

    def counted(*arguments) -> None:
        finish(*arguments)
        finished.value += 1

    Logger.finish = counted
    pixelpg.collect(run, out, episodes=LOGGED, seed=0, format=format, trust=True)


def episodes_in(out: Path) -> list[bytes]:
    found = []
    for source in find_dataset(out).episodes:
        with source.opened() as arrays:
            found.append(b"".join(arrays.array(name).tobytes() for name in sorted(arrays.names)))
    return found


def torment_logging(format: str, kills: int, rng: random.Random, scratch: Path) -> Counter:
    """By turns with a kill and with Ctrl-C, from the time that the dataset's folder appears."""
    config = COMMON | {"checkpoint_every": 1000}
    run = pixelpg.train(CHASE, steps=24, config=config, out=scratch / "run", progress=False).path
    tally, whole, seconds = Counter(), [], PATIENCE_SECONDS
    while tally["kills"] < kills:
        out, finished = scratch / f"logs-{tally['runs']}", FORKS.RawValue("i")
        process = FORKS.Process(target=quietly, args=(log, run, out, format, finished))
        process.start()
        while process.is_alive() and not out.exists():
            time.sleep(0.001)
        started = time.monotonic()
        process.join(rng.uniform(0, seconds) if whole else seconds)
        if process.is_alive():
            os.kill(process.pid, (signal.SIGKILL, signal.SIGINT)[tally["kills"] % 2])
        process.join()
        if not whole:  # the first is left alone
            seconds, whole = time.monotonic() - started, episodes_in(out)
        found = episodes_in(out) if finished.value else []
        if len(whole) != LOGGED or len(found) < finished.value or found != whole[: len(found)]:
            raise Failure(f"{finished.value} episodes were finished, and {out} differs")
        tally.update(runs=1, kills=process.exitcode != 0)
        tally["inside a save"] += any(out.rglob("*.partial"))
    return tally


def quietly(function, *arguments) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        function(*arguments)
    except KeyboardInterrupt:
        sys.exit(130)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--kills", type=int, default=50, help="of training in all, and of each format"
    )
    parser.add_argument("--steps", type=int, default=400, help="the length of each run")
    parser.add_argument("--seed", type=int, default=0, help="picks the runs' seeds and the moments")
    parser.add_argument("--only", choices=["train", "collect"])
    options = parser.parse_args(arguments)
    rng, total, failed = random.Random(options.seed), Counter(), 0
    scenarios = [] if options.only == "collect" else list(SCENARIOS)[: max(1, options.kills // 2)]
    warm_up = FORKS.Process()  # so that loading torch isn't timed as part of the first run
    warm_up.start()
    warm_up.join()
    for index, scenario in enumerate(scenarios):
        kills = len(range(index, options.kills, len(scenarios)))
        with tempfile.TemporaryDirectory() as scratch:
            try:
                tally = torment(scenario, kills, options.steps, rng, Path(scratch))
            except (Failure, pixelpg.PixelpgError) as error:
                failed += 1
                print(f"{scenario:26} FAILED: {error}", flush=True)
            else:
                total += tally
                print(f"{scenario:26} identical after {tally['kills']} kills", flush=True)
    if scenarios:
        print(
            f"{total['kills']} kills, {total['after progress']} after a new checkpoint and "
            f"{total['inside a save']} inside a save; {failed} of {len(scenarios)} scenarios failed"
        )
    for format in () if options.only == "train" else FORMATS:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                tally = torment_logging(format, options.kills, rng, Path(scratch))
            except (Failure, pixelpg.PixelpgError) as error:
                failed += 1
                print(f"collect, {format:17} FAILED: {error}", flush=True)
            else:
                print(
                    f"collect, {format:17} no episode lost in {tally['kills']} kills, which left "
                    f"{tally['inside a save']} saves half done",
                    flush=True,
                )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
