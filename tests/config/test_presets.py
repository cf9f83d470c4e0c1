"""Every preset runs at a tiny size, and keeps its reference numbers under any recipe."""

import json
from functools import partial, reduce

import pytest
from gymnasium import spaces
from torch import nn

import pixelpg
from pixelpg.config.reading import preset_names, read_preset
from pixelpg.storage.policies import load_policy
from tests.algorithms.team_games import Game, Signal
from tests.config.recipes import resolve

A2C = """algo=a2c sharing=none learn.gamma=0.99 learn.rollout_steps=120 learn.entropy=0.01
    learn.value_weight=0.5 optim.name=rmsprop optim.lr=0.0005 optim.max_grad_norm=40
    neighbours.discount=0.9 model.separate_critic=True a2c.normalize_advantages=False"""
IQL = """algo=dqn sharing=none learn.gamma=0.99 optim.name=adam optim.lr=0.0001 dqn.loss=mse
    optim.max_grad_norm=40 dqn.batch=20 dqn.replay=1000 dqn.n_step=1 dqn.target_every=0
    dqn.double=False dqn.dueling=False dqn.epsilon=1,0.01,0.5"""
REFERENCE = {
    "ia2c": A2C + " neighbours.fingerprints=False",
    "ma2c": A2C + " neighbours.fingerprints=True",
    "iql-deep": IQL,
    "iql-linear": IQL,
    "ppo-atari-standard": """model.encoder=nature frames.size=84 frames.stack=4 frames.grey=True
        env.count=8 learn.rollout_steps=128 ppo.minibatch=256 ppo.epochs=4 optim.name=adam
        optim.lr=0.00025 ppo.clip=0.1 learn.anneal=1,0 learn.gamma=0.99 ppo.gae_lambda=0.95
        learn.entropy=0.01 learn.value_weight=1 optim.max_grad_norm=0.5 learn.clip_rewards=True
        learn.life_loss=True model.shift=0 model.width=0 ppo.normalize_advantages=True""",
    "ppo-mlp": """model.hidden=256 model.activation=relu model.separate_critic=False env.count=8
        optim.name=adam optim.lr=0.001 learn.gamma=0.99 ppo.gae_lambda=0.95 ppo.clip=0.2
        learn.rollout_steps=128 ppo.minibatch=32 ppo.epochs=10 learn.value_weight=2
        ppo.critic_target=td""",
    "ppo-cooperative": """model.hidden=192,96 model.activation=tanh optim.name=adam env.count=15
        optim.lr=0.0003,0 learn.gamma=0.99 ppo.gae_lambda=0.95 ppo.clip=0.2 ppo.value_clip=0.2
        learn.entropy=0.001 learn.value_weight=0.5 optim.max_grad_norm=0.5 ppo.epochs=10
        learn.rollout_steps=500 ppo.minibatch=500""",
    "reinforce-classic": """algo=reinforce model.encoder=classic frames.size=84 frames.stack=1
        frames.grey=False optim.name=adam optim.lr=0.0001 learn.gamma=0.9 model.shift=0
        model.width=0 reinforce.normalize=batch reinforce.baseline=False""",
}


class TwoInputs(Game):
    def __init__(self):
        super().__init__({"a": (0, 5), "b": (0, 5)}, neighbours={"a": ["b"], "b": ["a"]})

    def observation_space(self, agent):
        return spaces.Dict(main=spaces.Box(0, 9, (2,)), second=spaces.Box(0, 9, (1,)))

    def _look(self):
        return {agent: {"main": x, "second": x[1:]} for agent, x in super()._look().items()}


def spelled(value):
    if isinstance(value, tuple):
        return ",".join(map(spelled, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


@pytest.mark.parametrize("kind", ["vector", "pixels", "motion", "atari"])
@pytest.mark.parametrize("name", sorted({*preset_names()} - {"atari"}))  # which names a recipe
def test_a_preset_keeps_its_numbers(name, kind):
    config = resolve(read_preset(name), kind)
    expected = dict(pair.split("=") for pair in REFERENCE[name].split())
    assert {key: spelled(reduce(getattr, key.split("."), config)) for key in expected} == expected


def tiny_run(name, env, folder, steps=24, **settings):
    config = {"env.count": 1, "learn.rollout_steps": 12} | settings
    run = pixelpg.train(env, preset=name, config=config, steps=steps, out=folder, progress=False)
    line = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    norms = [value for key, value in line.items() if key.endswith("grad_norm")]
    assert len(norms) == len(load_policy(run).policies) and min(norms) > 0
    return run


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("ppo-atari-standard", "ALE/Pong-v5", {"steps": 12, "model.width": 16}),
        ("ppo-mlp", "CartPole-v1", {}),
        ("ppo-cooperative", Signal, {}),
        (
            "reinforce-classic",
            None,
            {"steps": 1, "model.width": 16, "reinforce.normalize": "none", "learn.entropy": 0.1},
        ),
    ],
)
def test_a_preset_trains_and_evaluates(name, env, settings, tmp_path):
    run = tiny_run(name, env, tmp_path / "run", **settings)
    assert len(pixelpg.evaluate(run, env=env, episodes=1, max_steps=3).returns) == 1


@pytest.mark.parametrize(
    ("name", "core", "widths"),
    [
        ("ia2c", "dense", [128, 32, 32, 64]),
        ("ia2c", "lstm", [128, 32, 32]),
        ("ma2c", "dense", [128, 32, 32, 32, 64]),
        ("ma2c", "lstm", [128, 32, 32, 32]),
        ("iql-deep", "dense", [128, 32, 32, 64]),
        ("iql-linear", "dense", []),
    ],
)
def test_a_neighbours_preset_trains_with_a_branch_for_each_input(name, core, widths, tmp_path):
    run = tiny_run(name, partial(TwoInputs), tmp_path / "run", **{"model.core": core})
    policy = load_policy(run).policies["a"]
    layers = [*policy.actor.branches.modules(), *policy.actor.hidden.modules()]
    assert [layer.out_features for layer in layers if isinstance(layer, nn.Linear)] == widths
    assert policy.carry_size == (4 * 64 if core == "lstm" else 0)
