import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pixelpg
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder
from tests.training.fragile import TINY, TINY_FLAGS, last_line
from tools.checks.fault_run import differences


class Levels(gym.Env):
    """Four steps, each of which pays the level."""

    observation_space = gym.spaces.Box(0, 4, (1,))
    action_space = gym.spaces.Discrete(2)
    level = 1

    def set_level(self, level, note=None):
        self.level = level
        return note

    def reset(self, *, seed=None, options=None):
        self.left = 4
        return np.float32([4]), {}

    def step(self, action):
        self.left -= 1
        info = {"hits": 3 * self.level, "is_success": self.level > 1}
        return np.float32([self.left]), self.level, not self.left, False, info


class Pruned(Exception):
    pass


def curriculum(seen, copies):
    def on_update(update):
        seen.append(update.metrics)
        assert update.agent.act(np.float32([1])) in (0, 1)
        if len(seen) == 1:
            assert update.call("set_level", 2, note="done") == ["done"] * copies
        return len(seen) == 3

    return on_update


@pytest.mark.parametrize("backend", ["serial", "process", "vector"])
def test_a_hook_sees_the_log_changes_the_game_and_stops_the_run(backend, tmp_path):
    seen, env, config = [], Levels, TINY | {"env.backend": backend}
    if backend == "vector":
        env, config = gym.vector.SyncVectorEnv([Levels] * 2), TINY
    run = pixelpg.train(env, config=config, out=tmp_path / "run", on_update=curriculum(seen, 2))
    assert seen == RunFolder(run).read_metrics()
    assert seen[0]["episode_return"] == 4 and seen[-1]["episode_return"] == 8
    assert run.steps == load_policy(run).step == seen[-1]["step"] < TINY["steps"]


def test_a_hook_that_only_looks_changes_nothing_and_its_agent_is_the_policy(tmp_path):
    chances = []

    def look(update):
        chances.append(update.agent.predict(np.ones(4)).probabilities)
        update.metrics.clear()

    alone = pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "alone")
    hooked = pixelpg.train("CartPole-v1", config=TINY, out=tmp_path / "hooked", on_update=look)
    assert not differences(alone.path, hooked.path)
    final = pixelpg.load(alone).predict(np.ones(4)).probabilities
    assert np.array_equal(chances[-1], final) and not np.array_equal(chances[0], final)


def test_what_a_hook_raises_comes_out_after_a_save_and_resume_takes_one_too(tmp_path):
    def prune(update):
        if update.step == 48:
            raise Pruned

    with pytest.raises(Pruned, match="at step 48"):
        pixelpg.train(Levels, config=TINY, out=tmp_path / "run", on_update=prune)
    kept = []
    assert pixelpg.resume(tmp_path / "run", on_update=kept.append).steps == 160
    assert [update.step for update in kept] == list(range(64, 161, 16))
    with pytest.raises(pixelpg.InputError, match="inside on_update"):
        kept[0].call("set_level", 2)


def test_a_call_that_fails_is_named_and_loses_nothing(tmp_path):
    with pytest.raises(pixelpg.InputError, match="Did you mean 'set_level'"):
        pixelpg.train(Levels, config=TINY, out=tmp_path, on_update=lambda u: u.call("set_levl", 2))
    assert load_policy(tmp_path).step == 16


@pytest.mark.parametrize("hook", [3, "no_colon", lambda: None, f"{__file__}:np"])
def test_what_is_no_hook_is_refused_before_the_run(hook, tmp_path):
    with pytest.raises(pixelpg.InputError, match="`on_update` should be a function"):
        pixelpg.train(Levels, config=TINY, out=tmp_path / "run", on_update=hook)
    assert not any(tmp_path.iterdir())


def test_the_commands_take_a_hook_by_its_path(cli, tmp_path):
    (tmp_path / "hooks.py").write_text("stop = lambda u: u.step >= 48\nfail = lambda u: 1 / 0")
    stop, fail = (["--on-update", f"{tmp_path}/hooks.py:{name}"] for name in ("stop", "fail"))
    code, out, _ = cli("train", "CartPole-v1", *TINY_FLAGS, *stop, "--out", tmp_path / "run")
    assert code == 0 and "after 48 steps" in out and last_line(out).endswith(stop[1])
    code, _, err = cli("resume", tmp_path / "run", *fail)
    assert code == 1 and last_line(err).startswith("error: ZeroDivisionError")
    assert load_policy(tmp_path / "run").step == 64


def test_the_shaped_return_and_numbers_from_info_are_logged_beside_the_score(cli, tmp_path):
    (tmp_path / "shaping.py").write_text(
        "import gymnasium\n"
        "bonus = lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward + 10)"
    )
    config = TINY | {"env.wrappers": [f"{tmp_path}/shaping.py:bonus"], "env.info": ["hits"]}
    config |= {"learn.rollout_steps": 2, "steps": 12}
    run = pixelpg.train(Levels, config=config, out=tmp_path / "run")
    expected = {"score": 4, "shaped_score": 44, "info/hits": 3, "info/is_success": 0}
    first, *_, last = RunFolder(run).read_metrics()
    assert (first["info/hits"], first["shaped_score"]) == (None, None)
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    for name, value in expected.items():
        assert last[name] == board.Scalars(name)[-1].value == value
    assert pixelpg.compare(run)["groups"][0]["metrics"].keys() == expected.keys() - {"score"}
    assert "info/hits 3" in cli("compare", run.path)[1]
    out = cli("eval", run.path, "--episodes", 2)[1]
    assert all(words in " ".join(out.split()) for words in ("shaped score 44", "info/hits 3"))


def test_with_workers_the_hook_stays_in_this_process(cli, tmp_path):
    seen, run = [], tmp_path / "run"
    stopped = pixelpg.train(Levels, config=TINY, workers=2, out=run, on_update=curriculum(seen, 4))
    assert seen == RunFolder(run).read_metrics() and seen[-1]["episode_return"] == 8
    with pytest.raises(pixelpg.InputError, match="Did you mean 'set_level'"):
        pixelpg.resume(run, on_update=lambda update: update.call("set_levl", 2))
    assert load_policy(run).step == stopped.steps + 32
    (tmp_path / "hooks.py").write_text("def fail(update): 1 / 0")
    code, _, err = cli("resume", run, "--on-update", f"{tmp_path}/hooks.py:fail")
    assert code == 1 and last_line(err).startswith("error: ZeroDivisionError")


def test_a_key_that_never_appears_in_info_gets_one_notice(tmp_path, caplog):
    pixelpg.train(Levels, config=TINY | {"env.info": ["hist"]}, out=tmp_path / "run")
    assert sum("'hist'" in message for message in caplog.messages) == 1
