"""Measure pixelpg beside Stable-Baselines3 on the CPU: python tools/benchmarks/atari.py [PART...]

Each part adds its results to data/benchmark.json. With no part, all of them run, which takes
about four hours on two cores. Leave the machine otherwise idle.
"""

import argparse
import itertools
import json
import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

from chart import draw
from limits import emulator_megabytes, gradient_costs, machine_limit
from measure import (
    FIRST_FRESH_SEED,
    ROOT,
    Measured,
    describe_machine,
    evaluate,
    run_peer,
    run_pixelpg,
)

RESULTS = ROOT / "data" / "benchmark.json"
PONG, GOAL, PEER, CPU = "PongNoFrameskip-v4", 18, "stable-baselines3", ("--device", "cpu")
STICKY_PONG, STICKY_GOAL = "ALE/Pong-v5", 18
ATARI_5 = {"BattleZone": 0.3820, "DoubleDunk": 0.0679, "NameThisGame": 0.3108}
ATARI_5 |= {"Phoenix": 0.1241, "Qbert": 0.0805}

# From the training logs in DLR-RM/rl-trained-agents: one run each, on a 10M-step schedule.
PEER_STEPS_TO_GOAL = 2_014_868
PEER_SCORES = {  # at 1M and 2M steps; the mean of the last 100 episodes
    PONG: (-12.1, 14.8),
    "BreakoutNoFrameskip-v4": (25.7, 58.3),
    "QbertNoFrameskip-v4": (790, 1912),
    "BeamRiderNoFrameskip-v4": (593, 1115),
}
JUDGED_EVERY, JUDGED_EPISODES = 25_000, 30
FIRST_STEPS, MORE_STEPS = 225_000, 100_000


def identical(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """The same PPO settings in both, in turns, so that drift in the machine hits both."""
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(run_pixelpg(PONG, "--preset", "ppo-atari-standard", "--steps", 10_000, *CPU))
        theirs.append(run_peer(PEER, PONG, steps=7000))

    def summary(runs: list[Measured]) -> dict[str, Any]:
        speeds = [round(run.steps_per_second) for run in runs]
        peak = round(max(max(run.megabytes) for run in runs))
        return {"steps_per_second": median(speeds), "rounds": speeds, "peak_mb": peak}

    result = {"pixelpg": summary(ours), PEER: summary(theirs), "limit": machine_limit()}
    speed = result["pixelpg"]["steps_per_second"]
    return result | {
        "ratio": round(speed / result[PEER]["steps_per_second"], 2),
        "share_of_limit": round(speed / result["limit"]["steps_per_second"], 2),
    }


def pong(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """Whole-process time to 18 with the defaults, and the peer's speed just after each run. A seed
    is drawn once and never dropped, and one that doesn't arrive counts as endless."""
    runs = saved.get("pong", {}).get("runs", {})
    for seed in (seed for seed in options.seeds if str(seed) not in runs):
        with tempfile.TemporaryDirectory() as scratch:
            out = (options.keep or Path(scratch)) / f"pong-{seed}"
            run = run_pixelpg(PONG, "--stop-at", GOAL, "--seed", seed, *CPU, out=out)
            runs[str(seed)] = {
                "arrived": run.lines[-1]["score"] >= GOAL,
                "steps": run.lines[-1]["step"],
                "seconds": round(run.seconds),
                "peer_steps_per_second": round(run_peer(PEER, PONG, steps=4000).steps_per_second),
                "evaluation": evaluate(out, 5),
                "commit": describe_machine()["commit"],
                "curve": run.curve(50),
            }
        save("pong", {"runs": runs})  # each takes minutes, so an interruption mustn't lose it
    each = list(runs.values())
    times = [run["seconds"] if run["arrived"] else sys.maxsize for run in each]
    peers = [PEER_STEPS_TO_GOAL / run["peer_steps_per_second"] for run in each]
    ratios = sorted(round(peer / ours, 1) for peer, ours in zip(peers, times, strict=True))
    return {
        "median_seconds": median(times),
        "failures": times.count(sys.maxsize),
        "peer_seconds": round(median(peers)),
        "peer_seconds_method": "its published step count over its speed measured here",
        "times_sooner": median(ratios),
        "times_sooner_range": [ratios[0], ratios[-1]],
        "runs": runs,
    }


def sooner(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """How much sooner than the peer a saved policy has the peer's score at 2M steps."""
    runs = saved.get("sooner", {}).get("runs", {})
    for seed, env in itertools.product(options.seeds[:3], PEER_SCORES):
        if (name := f"{env}, seed {seed}") not in runs:
            with tempfile.TemporaryDirectory() as scratch:
                out = (options.keep or Path(scratch)) / f"{env}-{seed}"
                runs[name] = time_to_peer_score(env, seed, out)
            save("sooner", {"runs": runs})
    ratio = geometric_mean(run["times_sooner"] for run in runs.values())
    return {"times_sooner": round(ratio, 1), "runs": runs}


def time_to_peer_score(env: str, seed: int, out: Path) -> dict[str, Any]:
    """Training scores say little about the saved policy, so its checkpoints are searched."""
    target, speeds = PEER_SCORES[env][1], [run_peer(PEER, env, steps=4000).steps_per_second]
    flags = "--checkpoint-every", JUDGED_EVERY, "--set=keep_checkpoints=100", *CPU
    run = run_pixelpg(env, "--steps", FIRST_STEPS, "--seed", seed, *flags, out=out)
    speeds.append(run_peer(PEER, env, steps=4000).steps_per_second)
    unlogged = run.seconds - run.lines[-1]["seconds"]  # starting Python, and leaving it
    scores: dict[int, float] = {}
    while (step := first_to_reach(target, out, scores)) is None:
        run = run_pixelpg(env, "--steps", run.lines[-1]["step"] + MORE_STEPS, out=out, resume=True)
    seconds = unlogged + next(line["seconds"] for line in run.lines if line["step"] == step)
    return {
        "steps": step,
        "seconds": round(seconds),
        "evaluations": {str(key): round(scores[key], 1) for key in sorted(scores)},
        "peer_steps_per_second": [round(speed) for speed in speeds],
        "times_sooner": round(2e6 / fmean(speeds) / seconds, 1),
    }


def first_to_reach(target: float, run: Path, scores: dict[int, float]) -> int | None:
    """The step of a checkpoint that reaches the target, as all later ones that were tried do,
    while the one before it doesn't. Each round tries two, and adds them to `scores`."""
    paths = {int(x.stem.removeprefix("step-")): x for x in run.glob("checkpoints/step-*")}
    while True:
        short = max((step for step, score in scores.items() if score < target), default=0)
        reached = min((step for step in scores if step > short), default=None)
        between = sorted(step for step in paths if short < step < (reached or math.inf))
        if not between:
            return reached
        tried = {between[len(between) // 3], between[2 * len(between) // 3]}
        with ThreadPoolExecutor() as pool:
            means = pool.map(lambda step: evaluate(paths[step], JUDGED_EPISODES, threads=1), tried)
            scores.update(zip(tried, means, strict=True))


def atari5(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """Five games with sticky actions that predict the median of 57 (Aitchison et al. 2023)."""
    from pixelpg.config.settings import EnvSettings
    from pixelpg.evaluation.compare import reference_for

    envs, seed = [f"ALE/{game}-v5" for game in ATARI_5], options.seeds[0]
    missing = [env for env in envs if f"{env}, seed {seed}" not in saved.get("scores", {})]
    runs = scores(saved, argparse.Namespace(**vars(options) | {"games": missing}))
    result, exponent = {}, 0.0
    for env, (game, weight) in zip(envs, ATARI_5.items(), strict=True):
        result[game] = runs[f"{env}, seed {seed}"]["mean_of_100"]
        percent = 100 * reference_for(EnvSettings(id=env)).normalize(result[game])
        exponent += weight * math.log10(1 + max(percent, 0))
    return {"score": round(10**exponent - 1, 1), "seed": seed, "games": result}


def scores(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """The defaults' score at 1M steps, and resident memory along the way. Nothing is timed."""
    seed, device = options.seeds[0], options.device

    def measure(env: str) -> dict[str, Any]:
        flags = ["--seed", seed, "--device", device, f"--set=threads={options.threads}"]
        flags += ["--stop-at", STICKY_GOAL] if env == STICKY_PONG else []
        out = options.keep and options.keep / f"{env.replace('/', '-')}-{seed}"
        resumed = bool(out and out.exists())
        run = run_pixelpg(env, *([] if resumed else flags), out=out, resume=resumed)
        training = run.megabytes[:-20]  # as the process exits, it adds 100 MB for an instant
        tenth = len(training) // 10
        memory = [round(max(training[i * tenth :][:tenth])) for i in (1, 9)]
        return {
            "steps": run.lines[-1]["step"],
            "mean_of_20": round(run.lines[-1]["score"], 1),
            "mean_of_100": round(mean_of_last_episodes(run.lines, 100), 1),
            "peer_at_1m_and_2m": PEER_SCORES.get(env),
            "mb_early_and_late": None if resumed else memory,
            "machine": describe_machine(device),
            "curve": run.curve(25),
        }

    side_by_side = describe_machine()["cores"] // options.threads if options.threads else 1
    with ThreadPoolExecutor(max(1, side_by_side)) as pool:
        for env, result in zip(options.games, pool.map(measure, options.games), strict=True):
            # Read afresh, since another process may have saved a game meanwhile.
            save("scores", read().get("scores", {}) | {f"{env}, seed {seed}": result})
    return read().get("scores", {})


def recipe(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """The peer with our batch sizes, network and rates, for as long as we need to reach 18."""
    if "pong" not in saved:
        sys.exit("Run the `pong` part first: this one takes its time from it.")
    run = run_peer(PEER, PONG, seconds=saved["pong"]["median_seconds"], recipe=atari_defaults())
    speed = round(run.steps_per_second)
    return {**run.lines[-1], "steps_per_second": speed, "curve": run.curve(50)}


def memory(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """Peak memory with ten times the environments, beside the rollout and the emulators."""
    results: dict[str, Any] = {"added_emulators_mb": emulator_megabytes(160 - 16)}
    config = atari_defaults()
    rows, picture = config["learn"]["rollout_steps"], config["frames"]
    for count in (16, 160):
        run = run_pixelpg(PONG, f"--set=env.count={count}", "--steps", count * rows * 2, *CPU)
        frames = count * (rows + 1) * picture["size"] ** 2 * picture["stack"] / 1e6
        results[str(count)] = {"peak_mb": round(max(run.megabytes)), "rollout_mb": round(frames)}
    return results


def workers(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """Two one-thread workers against one, and the costs that the scaling model needs."""
    speeds: dict[int, list[int]] = {1: [], 2: []}
    for _ in range(options.rounds):
        for count, rounds in speeds.items():
            flags = "--workers", count, "--set=threads=1", "--steps", 8000 * count
            rounds.append(round(run_pixelpg(PONG, *flags, *CPU).steps_per_second))
    ratio = round(median(speeds[2]) / median(speeds[1]), 2)
    return {"steps_per_second": speeds, "ratio": ratio, **gradient_costs()}


def slingshot(saved: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """Each algorithm's defaults: whole-process time, and the greedy score on 500 unseen seeds."""
    import pixelpg

    results = saved.get("slingshot", {})
    for name in options.algos:
        results[name] = []
        for seed in options.seeds[:3]:
            with tempfile.TemporaryDirectory() as scratch:
                flags = "--preset" if "-" in name else "--algo", name, "--seed", seed, *CPU
                run = run_pixelpg("pixelpg/Slingshot-v0", *flags, out=Path(scratch, "run"))
                report = pixelpg.evaluate(Path(scratch, "run"), episodes=500, greedy=True)
            figures = {"seconds": round(run.seconds), "score": round(report["mean"], 3)}
            results[name].append({"seed": seed, "steps": run.lines[-1]["step"], **figures})
    return results


def atari_defaults() -> dict[str, Any]:
    from pixelpg.planning.plan import make_plan

    return json.loads(make_plan({"env": {"id": PONG}}).config.model_dump_json())


def mean_of_last_episodes(lines: list[dict[str, Any]], count: int) -> float:
    returns: list[float] = []
    for before, line in zip([{"episodes": 0}, *lines], lines, strict=False):
        returns += [line.get("episode_return", 0.0)] * (line["episodes"] - before["episodes"])
    return fmean(returns[-count:])


PARTS = {
    part.__name__: part
    for part in (identical, pong, sooner, atari5, scores, recipe, memory, workers, slingshot)
}


def read() -> dict[str, Any]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def save(part: str, result: dict[str, Any]) -> None:
    saved = read() | {part: result}
    saved.setdefault("machines", {})[part] = describe_machine()
    entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in saved.items())
    RESULTS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} or chart")
    parser.add_argument("--seeds", type=int, nargs="*", default=range(1000, 1010))
    parser.add_argument("--rounds", type=int, default=3, help="turns of each timing")
    parser.add_argument("--games", nargs="+", default=[*list(PEER_SCORES)[1:], STICKY_PONG])
    parser.add_argument(
        "--device", default="cpu", help="for `scores` and `atari5`; the rest is on the CPU"
    )
    parser.add_argument(
        "--threads", type=int, default=0, help="run games side by side, on this many each"
    )
    parser.add_argument("--algos", nargs="+", default=["ppo", "reinforce", "a2c", "dqn"])
    parser.add_argument("--keep", type=Path, help="keep the Atari runs here; `scores` resumes them")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, "chart"}:
        parser.error(f"no such part: {', '.join(unknown)}")
    if min(options.seeds) < FIRST_FRESH_SEED:
        parser.error(f"seeds under {FIRST_FRESH_SEED} are for tuning, and are never reported")

    for name in (part for part in options.parts or PARTS if part != "chart"):
        start = time.monotonic()
        result = PARTS[name](read(), options)
        save(name, result)
        print(f"{name} ({time.monotonic() - start:.0f} s):", json.dumps(without_curves(result)))
    if "peer_seconds" in read().get("pong", {}):
        draw(read(), RESULTS.with_name("pong.png"))


def without_curves(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_curves(item) for key, item in value.items() if key != "curve"}
    return value


if __name__ == "__main__":
    main()
