"""Learn Slingshot from its 480x840 screenshots with OnlineAgent, and score it on unseen levels.

python tools/examples/own_loop.py [--steps N] [--seed N]
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import pixelpg

EPISODES = 300


def game() -> gym.Env:
    return gym.make("pixelpg/Slingshot-v0", render_mode="rgb_array")


def score(learner: pixelpg.OnlineAgent, run: Path) -> str:
    learner.save(run)
    screens = gym.wrappers.AddRenderObservation(game())
    report = pixelpg.evaluate(run, env=screens, episodes=EPISODES, greedy=True)
    return "{:.2f} ({:.2f} to {:.2f})".format(report.mean, *report.ci95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    env, screen = game(), gym.spaces.Box(0, 255, (480, 840, 3), np.uint8)
    config = {"frames.crop": [40, 450, 0, 840], "recipe": "pixels", "steps": arguments.steps}
    learner = pixelpg.OnlineAgent(screen, env.action_space, seed=arguments.seed, config=config)
    with tempfile.TemporaryDirectory() as folder:
        print(f"before: {score(learner, Path(folder))}", flush=True)
        env.reset(seed=arguments.seed)
        for _ in range(arguments.steps):
            _, reward, terminated, truncated, _ = env.step(learner.act(env.render()))
            learner.observe(reward, terminated, truncated)
            learner.learn()
            if terminated or truncated:
                env.reset()
        print(f"after {arguments.steps:,} steps: {score(learner, Path(folder))}")


if __name__ == "__main__":
    main()
