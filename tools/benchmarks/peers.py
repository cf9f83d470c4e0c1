"""What pixelpg is timed against. Run as a script, it prints a JSON line after each update."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import ale_py  # noqa: F401 (registers the Atari ids)
import gymnasium as gym
import numpy as np
import torch
from torch import nn

import pixelpg  # noqa: F401 (registers Slingshot)

Tick = Callable[[int, float | None], bool]  # told the step and score; returns whether to go on


def is_atari(env: str) -> bool:
    return not env.startswith("pixelpg/")


def stable_baselines(env: str, device: str, seed: int, tick: Tick, options: dict[str, Any]) -> None:
    """Its zoo's Atari PPO, or with `recipe`, the batch sizes, widths and rates of that config."""
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, vec_env
    from stable_baselines3.common.callbacks import BaseCallback

    class Report(BaseCallback):
        going = True

        def _on_rollout_start(self) -> None:
            scores = [episode["r"] for episode in self.model.ep_info_buffer or ()][-20:]
            self.going = tick(self.num_timesteps, fmean(scores) if scores else None)

        def _on_step(self) -> bool:
            return self.going

    count, total, wrapper = 8, 10_000_000, None
    settings: dict[str, Any] = {
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 4,
        "learning_rate": lambda left: 2.5e-4 * left,
        "clip_range": lambda left: 0.1 * left,
        "ent_coef": 0.01,
        "vf_coef": 0.5,
    }
    if recipe := options.get("recipe"):
        count, total, settings = recipe["env"]["count"], recipe["steps"], _like_ours(recipe)
        wrapper = {"screen_size": recipe["frames"]["size"]}
    kind = vec_env.SubprocVecEnv if options.get("processes") else vec_env.DummyVecEnv
    arguments = {"start_method": "fork"} if options.get("processes") else None
    make = env_util.make_atari_env if is_atari(env) else env_util.make_vec_env
    envs = make(
        env, count, seed, vec_env_cls=kind, vec_env_kwargs=arguments, wrapper_kwargs=wrapper
    )
    envs = vec_env.VecFrameStack(envs, 4) if is_atari(env) else envs
    PPO("CnnPolicy", envs, device=device, seed=seed, **settings).learn(total, Report())
    envs.close()


def _like_ours(recipe: dict[str, Any]) -> dict[str, Any]:
    """All that its settings can express: not Muon, nor the normalisation of pixels and values."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    from pixelpg.learning.optimiser import value_at
    from pixelpg.nets.encoders import fast

    class Encoder(BaseFeaturesExtractor):
        def __init__(self, space: gym.spaces.Box) -> None:
            layers = fast(space.shape)
            super().__init__(space, layers(torch.zeros(1, *space.shape)).shape[1])
            self.layers = layers

        def forward(self, pictures: torch.Tensor) -> torch.Tensor:
            return self.layers(pictures)

    def schedule(value: Any) -> Callable[[float], float]:
        return lambda left: value_at(tuple(value) if isinstance(value, list) else value, 1 - left)

    learn, ppo = recipe["learn"], recipe["ppo"]
    return {
        "n_steps": learn["rollout_steps"],
        "batch_size": ppo["minibatch"],
        "n_epochs": ppo["epochs"],
        "gamma": learn["gamma"],
        "gae_lambda": ppo["gae_lambda"],
        "learning_rate": schedule(recipe["optim"]["lr"]),
        "clip_range": schedule(ppo["clip"]),
        "ent_coef": schedule(learn["entropy"])(1.0),
        "vf_coef": learn["value_weight"] / 2,
        "policy_kwargs": {"features_extractor_class": Encoder},
    }


def plain_loop(env: str, device: str, seed: int, tick: Tick, options: dict[str, Any]) -> None:
    """The same work as one first writes it: Gymnasium's wrappers, float frames, eager torch."""

    def make() -> gym.Env:
        if not is_atari(env):
            return gym.make(env)
        frames = gym.wrappers.AtariPreprocessing(gym.make(env))
        return gym.wrappers.FrameStackObservation(frames, 4)

    def to_device(frames: np.ndarray) -> torch.Tensor:
        pictures = torch.tensor(frames, dtype=torch.float32).to(device) / 255
        return pictures if is_atari(env) else pictures.permute(0, 3, 1, 2).contiguous()

    envs = gym.vector.SyncVectorEnv([make] * 8)
    seen = to_device(envs.reset(seed=seed)[0])
    layers: list[nn.Module] = []
    for plan in ((seen.shape[1], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        layers += [nn.Conv2d(*plan), nn.ReLU()]
    head = nn.Linear(512, int(envs.single_action_space.n) + 1)  # logits, then the value
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), head).to(device)
    optimiser, step = torch.optim.Adam(net.parameters(), 2.5e-4, eps=1e-5), 0
    while tick(step, None):
        rows = []
        with torch.no_grad():
            for _ in range(128):
                output = net(seen)
                choice = torch.distributions.Categorical(logits=output[:, :-1])
                action = choice.sample()
                frames, reward, terminated, *_ = envs.step(action.cpu().numpy())
                outcome = torch.tensor(np.array([np.sign(reward), ~terminated]), device=device)
                rows.append(
                    (seen, action, choice.log_prob(action), output[:, -1], *outcome.float())
                )
                seen = to_device(frames)
            later, gain, gains = net(seen)[:, -1], 0, []
            for *_, value, reward, going in reversed(rows):
                gain = reward + 0.99 * going * (later + 0.95 * gain) - value
                later = value
                gains.insert(0, gain)
        pictures, actions, old, values, *_ = map(torch.cat, zip(*rows, strict=True))
        advantages = torch.cat(gains)
        for index in torch.cat([torch.randperm(1024) for _ in range(4)]).split(256):
            output, gain = net(pictures[index]), advantages[index]
            choice = torch.distributions.Categorical(logits=output[:, :-1])
            ratio = (choice.log_prob(actions[index]) - old[index]).exp()
            weight = (gain - gain.mean()) / (gain.std() + 1e-8)
            loss = -torch.minimum(ratio * weight, ratio.clamp(0.9, 1.1) * weight)
            loss += 0.5 * (output[:, -1] - values[index] - gain) ** 2 - 0.01 * choice.entropy()
            optimiser.zero_grad()
            loss.mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            optimiser.step()
        step += 1024
    envs.close()


if __name__ == "__main__":
    import json
    import sys
    import time

    job = json.loads(sys.argv[1])

    def report(step: int, score: float | None) -> bool:
        seconds = time.time() - job["started"]
        print(json.dumps({"step": step, "seconds": seconds, "score": score}), flush=True)
        return step < job["steps"] and seconds < job["seconds"]

    engine = {"stable-baselines3": stable_baselines, "plain": plain_loop}[job["engine"]]
    engine(job["env"], job["device"], job["seed"], report, job["options"])
