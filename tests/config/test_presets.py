"""Every preset runs at a tiny size, and keeps its numbers under any recipe."""

import json
from functools import partial

import pytest
from gymnasium import spaces
from torch import nn

import pixelpg
from pixelpg.algorithms import preset_names, read_preset
from pixelpg.config.layers import flatten
from pixelpg.storage.policies import load_policy
from tests.algorithms.team_games import Game, Signal
from tests.config.recipes import resolve


class TwoInputs(Game):
    def __init__(self):
        super().__init__({"a": (0, 5), "b": (0, 5)}, neighbours={"a": ["b"], "b": ["a"]})

    def observation_space(self, agent):
        return spaces.Dict(main=spaces.Box(0, 9, (2,)), second=spaces.Box(0, 9, (1,)))

    def _look(self):
        return {agent: {"main": x, "second": x[1:]} for agent, x in super()._look().items()}


@pytest.mark.parametrize("kind", ["vector", "pixels", "motion", "atari"])
@pytest.mark.parametrize("name", preset_names())
def test_no_recipe_overrules_a_preset(name, kind):
    preset = read_preset(name)
    resolved = flatten(json.loads(resolve(preset, kind).model_dump_json()))
    assert {path: resolved[path] for path in flatten(preset)} == flatten(preset)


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
