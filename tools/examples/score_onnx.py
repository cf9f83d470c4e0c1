"""Score an exported policy with onnxruntime and Gymnasium alone.

python tools/examples/score_onnx.py pong.onnx ale_py:PongNoFrameskip-v4
python tools/examples/score_onnx.py sling.onnx pixelpg:pixelpg/Slingshot-v0 --episodes 1000

An id that starts with `ale_py:` is played as `eval` plays it: four frames a step, the last two
pooled, after a random wait.
"""

import argparse
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import gymnasium as gym
import numpy as np
import onnxruntime
from gymnasium.wrappers import MaxAndSkipObservation

ATARI_FRAME_SKIP, ATARI_NOOPS = 4, 30


def play(session: onnxruntime.InferenceSession, env: gym.Env, seed: int, noops: int) -> float:
    observation, _ = env.reset(seed=seed)
    for _ in range(np.random.default_rng(seed).integers(noops + 1)):
        observation, *_ = env.unwrapped.step(0)
    ports = [port for port in session.get_inputs() if port.name == "state"]
    state = {port.name: np.zeros((1, port.shape[1]), np.float32) for port in ports}
    outputs, score, done = ["action", *(["next_state"] if state else [])], 0.0, False
    while not done:
        action, *next_state = session.run(outputs, {"observation": observation[None], **state})
        state = dict(zip(state, next_state, strict=True))
        observation, reward, terminated, truncated, _ = env.step(action[0])
        score, done = score + float(reward), terminated or truncated
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("env", help="a Gymnasium id")
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one frame at a time is too little work to share
    session = onnxruntime.InferenceSession(arguments.model, options)
    if arguments.env.startswith("ale_py:"):
        env = MaxAndSkipObservation(gym.make(arguments.env, frameskip=1), ATARI_FRAME_SKIP)
        noops = ATARI_NOOPS
    else:
        env, noops = gym.make(arguments.env), 0
    scores = [play(session, env, seed, noops) for seed in range(arguments.episodes)]
    loaded = [name for name in ("torch", "pixelpg") if name in sys.modules]
    error = np.std(scores) / max(len(scores) - 1, 1) ** 0.5
    print(f"mean {np.mean(scores):.4g}, standard error {error:.2g}, over {len(scores)} episodes")
    print(f"of torch and pixelpg, imported: {', '.join(loaded) or 'neither'}")


if __name__ == "__main__":
    main()
