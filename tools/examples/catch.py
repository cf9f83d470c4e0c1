"""Shape, log, raise the level, track with `wandb`, stop early, fine-tune and record."""

import gymnasium as gym
import wandb

import pixelpg


class Catch(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (12, 12), "uint8")
    action_space = gym.spaces.Discrete(3)

    def __init__(self, level=1):
        self.level = level  # how far from the middle the ball may fall

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.y, self.x, self.paddle = 0, 6 + self.np_random.integers(-self.level, self.level + 1), 6
        return self.step(1)[0], {}

    def step(self, action):
        self.y, self.paddle = self.y + 1, min(max(self.paddle + action - 1, 0), 11)
        picture, self.gap = self.observation_space.low.copy(), abs(self.x - self.paddle)
        picture[self.y, self.x], picture[11, self.paddle] = 255, 128
        return picture, float(self.y == 11 and not self.gap), self.y == 11, False, {"gap": self.gap}


def on_update(update):
    wandb.log(update.metrics)
    update.call("set_wrapper_attr", "level", 1 + int(3 * (update.metrics["score"] or 0)))
    return update.metrics["score"] == 1


wandb.init(mode="offline")
shaping = [lambda env: gym.wrappers.TransformReward(env, lambda reward: reward - env.gap / 50)]
config = {"env.wrappers": shaping, "env.info": ["gap"], "frames.size": 12}
run = pixelpg.train(Catch, config=config, on_update=on_update)
harder = pixelpg.train(start_from=run, config={"env.kwargs.level": 5}, stop_at=0.8)
pixelpg.record(harder, "catch.gif", episodes=5)
