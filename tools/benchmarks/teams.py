"""Measure the figures in docs/teams.md and save them in data/teams.json.

    python tools/benchmarks/teams.py  # everything, on seed 0
    python tools/benchmarks/teams.py ma2c fixed-time --seeds 0 1 2  # other results are kept

A run that is already in --runs is resumed, not repeated.
"""

import argparse
import contextlib
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from mpe2 import simple_speaker_listener_v4

import pixelpg
from pixelpg.games.traffic import TrafficEnv
from pixelpg.maths.statistics import interval

RESULTS = Path(__file__).parents[2] / "data" / "teams.json"
TALK, TALK_EPISODES = "mpe2:simple_speaker_listener_v4", 500
TALK_STEPS = {"speaker": 1_000_000, "frozen-speaker": 1_000_000}
SPEAKERS = (*TALK_STEPS, "no-speaker")  # the last is a script
TRAFFIC, TRAFFIC_STEPS, TRAFFIC_EPISODES = "pixelpg/Traffic-v0", 3_000, 3
PRESETS, BASELINES = ("ma2c", "ia2c", "iql-deep", "iql-linear"), ("fixed-time", "random")
# The presets are sized for a million steps. To learn in a few thousand, the signals share one
# network, look less far ahead, and train with Adam on five-minute episodes.
SHORT_RUN = {
    "sharing": "name",
    "env.kwargs.seconds": 300,
    "learn.gamma": 0.9,
    "optim.name": "adam",
    "optim.lr": [1e-3, 0],
}
SHORT_A2C = {"learn.rollout_steps": 8, "learn.entropy": 0.05, "a2c.normalize_advantages": True}


def trained(env: str, out: Path, steps: int, preset: str, config: dict, seed: int) -> pixelpg.Run:
    if out.exists():
        return pixelpg.resume(out, steps=steps, trust=True)
    config = {"env.backend": "serial", "threads": 1, **config}
    return pixelpg.train(env, preset=preset, config=config, steps=steps, seed=seed, out=out)


def talk_run(name: str, seed: int, runs: Path) -> pixelpg.Run:
    config = {"env.kwargs.continuous_actions": True, "teams.speaker.frozen": name != "speaker"}
    return trained(TALK, runs / f"{name}-{seed}", TALK_STEPS[name], "ppo-cooperative", config, seed)


def steer_to_the_middle(seed: int) -> float:
    """With no message, the point nearest the goal on average is the middle of the landmarks."""
    env = simple_speaker_listener_v4.parallel_env(continuous_actions=True)
    (observations, _), score = env.reset(seed=seed), 0.0
    while env.agents:
        velocity, *landmarks = observations["listener_0"][:8].reshape(4, 2)
        x, y = 10 * np.mean(landmarks, axis=0) - 2.5 * velocity
        push, silence = np.float32([0, -x, x, -y, y]).clip(0, 1), np.zeros(3, np.float32)
        observations, rewards, *_ = env.step({"speaker_0": silence, "listener_0": push})
        score += fmean(rewards.values())
    return score


def measure_speaker(name: str, seed: int, runs: Path) -> dict[str, Any]:
    if name in TALK_STEPS:
        run = talk_run(name, seed, runs)
        steps, returns = run.steps, pixelpg.evaluate(run, env=TALK, episodes=TALK_EPISODES).returns
    else:
        steps, returns = 0, [steer_to_the_middle(episode) for episode in range(TALK_EPISODES)]
    score, ci95 = round(fmean(returns), 2), np.round(interval(np.array(returns), np.mean), 2)
    return {"steps": steps, "episodes": TALK_EPISODES, "score": score, "ci95": ci95.tolist()}


def drive(env: TrafficEnv, act: Callable[[dict], dict], seed: int) -> dict[str, float]:
    """One episode's score, and its means over time of the waiting and of the stopped vehicles."""
    observations, _ = env.reset(seed=seed)
    score, waiting, stopped = 0.0, [], []
    while env.agents:
        observations, rewards, *_ = env.step(act(observations))
        score += fmean(rewards.values())
        times = env.standing_times()
        waiting.append(fmean(times or [0]))
        stopped.append(np.count_nonzero(times))
    return {"score": score, "waiting_seconds": fmean(waiting), "stopped": fmean(stopped)}


def measure_traffic(name: str, seed: int, runs: Path) -> dict[str, Any]:
    """Every controller is tried on the same seeds, which training never uses."""
    run = None
    if name in PRESETS:
        config = SHORT_RUN | (SHORT_A2C if name.endswith("a2c") else {})
        run = trained(TRAFFIC, runs / f"{name}-{seed}", TRAFFIC_STEPS, name, config, seed)
    agent, rng = run and pixelpg.load(run, seed=seed), np.random.default_rng(seed)
    episodes = []
    with contextlib.closing(TrafficEnv(fixed_time=name == "fixed-time")) as env:

        def at_random(observations: dict) -> dict:
            return {signal: rng.integers(env.action_space(signal).n) for signal in observations}

        for episode in range(TRAFFIC_EPISODES):
            if agent:
                agent.reset()
            episodes.append(drive(env, agent.act if agent else at_random, episode))
    figures = {key: [round(episode[key], 2) for episode in episodes] for key in episodes[0]}
    return {"steps": run.steps if run else 0, **figures}


def main() -> None:
    known = [*SPEAKERS, *PRESETS, *BASELINES]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--runs", type=Path, default=Path("runs/teams"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"unknown names {sorted(unknown)}; choose from {', '.join(known)}")
    for name, seed in itertools.product(arguments.names or known, arguments.seeds):
        measure = measure_speaker if name in SPEAKERS else measure_traffic
        result = measure(name, seed, arguments.runs)
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        results.setdefault(name, {})[f"seed {seed}"] = result
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        print(name, seed, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
