"""A setting either changes the weights, or is named in a notice."""

import hashlib
import logging
import re
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import pixelpg
from pixelpg.config.layers import setting_names
from pixelpg.errors import InputError
from tests.algorithms.rig import Noise
from tests.envs.moving_games import Drift
from tests.plans import plan_for, trainer_for, updates

# These choose what runs, where, or what is written about it.
BY_DESIGN = {
    *("version", "algo", "env.id", "env.kwargs", "env.wrappers", "learner", "teams"),
    *("device", "workers", "threads", "env.backend", "env.timeout", "optim.chunk"),
    *("checkpoint_every", "keep_checkpoints", "env.info", "eval.every", "stop_at"),
    "eval.uncut",
    "demos.path",
}
OTHER_VALUES = {
    **{"recipe": "atari", "steps": 64, "seed": 1, "sharing": "none", "eval.episodes": 3},
    **{"env.count": 3, "env.frame_skip": 2, "env.max_steps": 2, "env.from_pixels": True},
    **{"frames.size": 7, "frames.crop": [0, 6, 1, 7], "frames.grey": True, "frames.stack": 3},
    **{"frames.layout": "flat", "frames.range": [0, 999], "model.encoder": "impala"},
    **{"model.width": 9, "model.weights": "none.safetensors", "model.branches": [5]},
    **{"model.hidden": [5], "model.core": "lstm", "model.core_width": 5, "model.shift": 1},
    **{"model.jitter": 0.2, "learn.sharpen": 4, "demos.lr": 0.1, "rivals": True},
    **{"learn.gamma": 0.5, "learn.rollout_steps": 5, "learn.entropy": 0.5, "learn.anneal": 0.5},
    **{"learn.policy_weight": 0.3, "learn.value_weight": 0.3, "learn.average": 1000},
    **{"learn.curiosity": 0.5, "optim.name": "rmsprop", "optim.lr": 0.02, "optim.muon_scale": 3},
    **{"optim.max_grad_norm": 1e-9, "ppo.epochs": 1},
    **{"ppo.minibatch": 4, "ppo.gae_lambda": 0.3, "ppo.clip": 1e-6, "ppo.value_clip": 1e-6},
    **{"ppo.target_kl": 1e-12, "ppo.critic_target": "td", "reinforce.normalize": "none"},
    **{"reinforce.max_kl": 1e-12, "reinforce.max_halvings": 0, "dqn.replay": 1, "dqn.batch": 4},
    **{"dqn.replay_ratio": 1, "dqn.warmup": 40, "dqn.epsilon": 0.5, "dqn.target_every": 1},
    **{"dqn.n_step": 1, "dqn.loss": "mse", "neighbours.graph": {"a": ["b"]}},
    **{"neighbours.discount": 0.5, "gpu.precision": "bf16", "demos.weight": 0.1},
    **{"game.keys": "left", "game.score": "score", "game.over": "over", "game.start": "space"},
}
SMALL = {"steps": 48, "device": "cpu", "env.count": 2, "learn.rollout_steps": 8, "model.width": 8}
SCENES = {
    "ppo": (partial(Drift, (8, 8, 3), pay=3.0), {"optim.lr": [0.01, 0], "learn.average": 0}),
    "dqn": (Noise, {"dqn.warmup": 0, "dqn.batch": 16, "dqn.replay_ratio": 4, "optim.lr": 0.05}),
    "reinforce": (Noise, {"optim.lr": [0.3, 0.1], "reinforce.max_kl": 0.01}),
}


def outcome(env, settings):
    plan = plan_for(settings, env)
    trainer = trainer_for(plan)
    list(updates(trainer))
    weights = trainer.saved_policy().policies["agent"].parameters()
    digest = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in weights))
    return digest.digest(), " ".join(plan.notes), plan.config


@pytest.mark.parametrize("algo", SCENES)
def test_every_setting_changes_the_weights_or_gets_a_notice(algo, monkeypatch):
    monkeypatch.setattr("pixelpg.envs.trial.MOST_STEPS", 20)
    monkeypatch.setattr("pixelpg.learning.learner.AVERAGE_SHARE", 1)  # for so short a run
    env, base = SCENES[algo][0], SMALL | SCENES[algo][1] | {"algo": algo}
    weights, _, config = outcome(env, base)
    assert outcome(env, base)[0] == weights
    silent = []
    for key in sorted(set(setting_names(config)) - BY_DESIGN):
        section, _, name = key.rpartition(".")
        now = getattr(getattr(config, section) if section else config, name)
        value = {"relu": "tanh", "tanh": "relu"}.get(now) if key == "model.activation" else None
        value = not now if isinstance(now, bool) else value or OTHER_VALUES[key]
        try:
            changed, notes, _ = outcome(env, base | {key: value})
        except (InputError, pixelpg.RunError):  # a refusal isn't silent either
            continue
        named = bool(re.search(rf"(^| ){key}[\w., ]* ha(s|ve) no effect", notes))
        if (changed != weights) == named:
            silent.append((key, "wrongly named" if named else "silent"))
    assert not silent


def notes_of(env, settings):
    return " ".join(plan_for(settings, env).notes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"eval.every": 500, "steps": 100}, "eval.every has no effect, as eval.every is more"),
        ({"algo": "dqn", "dqn.warmup": 500, "steps": 100}, "dqn.warmup has no effect"),
        ({"model.branches": [8, 8]}, "model.branches has no effect"),
        ({"teams.agent.dqn.batch": 8}, "teams.agent.dqn.batch has no effect"),
        ({"ppo.clip": [0, 2]}, "If you meant the number, write 0.2."),
    ],
)
def test_a_notice_names_the_key_and_the_reason(settings, words):
    assert words in notes_of(Noise, settings)


def test_a_runs_own_settings_bring_no_notice(tmp_path):
    run = pixelpg.train(Drift, steps=1, config={"learn.rollout_steps": 1}, out=tmp_path / "run")
    assert "no effect" not in notes_of(Drift, run.path / "config.toml")
    beside = {"teams.agent.load": run.path, "frames.size": 8, "model.hidden": [8]}
    assert "model.hidden has no effect, as the network is the one in" in notes_of(Drift, beside)


def test_your_own_loop_names_what_only_train_does(caplog):
    config = {"workers": 2, "stop_at": 1, "eval.every": 5, "env.frame_skip": 2}
    with caplog.at_level(logging.WARNING, "pixelpg"):
        pixelpg.OnlineAgent(spaces.Box(0, 1, (2,), np.float32), spaces.Discrete(2), config=config)
    assert all(key in caplog.text for key in config) and "your own loop" in caplog.text
