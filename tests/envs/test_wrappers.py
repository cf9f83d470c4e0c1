"""Wrappers shape what is learned and leave the score, wherever the environments run."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.monitor import Monitor

import pixelpg
from tests.envs.tasks import Stairs
from tests.plans import batch_for, plan_for

HERE = "tests.envs.test_wrappers"


class Bonus(gym.RewardWrapper):
    def __init__(self, env, size=10):
        super().__init__(env)
        self.size = size

    def reward(self, reward):
        return reward + self.size


def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + reward * env.env.level)


def batch_bonus(env):
    return gym.wrappers.vector.TransformReward(env, lambda rewards: rewards + 10)


class TeamBonus(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *others = self.env.step(actions)
        return observations, {agent: r + 10 for agent, r in rewards.items()}, *others


def opened(env, **settings):
    return batch_for(plan_for({"env": {"count": 2} | settings}, env), 2)


def play(envs, count=4):
    """The first episodes of idle play, and the first step's reward."""
    teams, episodes, rewards = envs.reset([0, 1]).teams, [], []
    idle = {n: np.zeros((len(r.live), 1)) for n, r in teams.items()}
    while len(episodes) < count:
        timestep = envs.step(idle)
        episodes += timestep.episodes
        rewards.append(next(iter(timestep.teams.values())).reward[0])
    return episodes, rewards[0]


@pytest.mark.parametrize("backend", ["serial", "process"])
def test_wrappers_apply_innermost_first_and_methods_are_reached_through_them(backend, tmp_path):
    (file := tmp_path / "shaping.py").write_text(
        "import gymnasium as gym\n"
        "def add(env, size): return gym.wrappers.TransformReward(env, lambda r: r + size)\n"
        "def double(env): return gym.wrappers.TransformReward(env, lambda r: 2 * r)\n"
    )
    wrappers = [{"id": f"{file}:add", "size": 4}, f"{file}:double"]
    with opened(Stairs, wrappers=wrappers, info=["hits"], backend=backend) as envs:
        episodes, reward = play(envs)
        assert reward == 10
        assert {(e.score, e.shaped) for e in episodes} == {(3, 30)}
        assert episodes[0].info == {"hits": 6, "is_success": 1}
        with pytest.raises(pixelpg.InputError, match="Did you mean 'set_level'"):
            envs.backend.call("set_levl", (2,), {})
        assert envs.backend.call("set_level", (), {"level": 2}) == [2, 2]
        assert play(envs)[0][0].score == 6


@pytest.mark.parametrize("recorder", [gym.wrappers.RecordEpisodeStatistics, Monitor])
@pytest.mark.parametrize(("max_steps", "score"), [(3, 3), (2, 2)])
def test_a_recorder_beneath_a_factorys_shaping_gives_the_score(recorder, max_steps, score):
    with opened(lambda: gym.wrappers.TimeLimit(Bonus(recorder(Stairs())), max_steps)) as envs:
        assert {(e.score, e.shaped) for e in play(envs)[0]} == {(score, 11 * score)}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("inside", [False, True])
def test_a_vector_environment_is_scored_and_reached_too(mode, inside):
    member = (lambda: Bonus(gym.wrappers.RecordEpisodeStatistics(Stairs()))) if inside else Stairs
    settings = {"wrappers": [] if inside else [f"{HERE}:batch_bonus"], "info": ["hits"]}
    with opened(lambda: SyncVectorEnv([member] * 2, autoreset_mode=mode), **settings) as envs:
        found = {(e.score, e.shaped, e.info["hits"], e.info["is_success"]) for e in play(envs)[0]}
        assert found == {(3, 33, 6, 1)}
        assert envs.backend.call("set_level", (2,), {}) == [2, 2]


def test_teams_keep_their_own_scores():
    game = "mpe2:simple_spread_v4"
    with opened(game) as plain, opened(game, wrappers=[f"{HERE}:TeamBonus"]) as shaped:
        before, after = play(plain, 1)[0][0], play(shaped, 1)[0][0]
    assert before.shaped is None and after.team_scores == before.team_scores
    assert after.shaped == pytest.approx(before.score + 10 * before.length)


def test_evaluation_reports_the_score_the_shaped_return_and_the_numbers(tmp_path):
    config = {"env.wrappers": [f"{HERE}:Bonus", f"{HERE}:doubled"], "env.info": ["hits"]}
    run = pixelpg.train(Stairs, config=config, steps=96, out=tmp_path, progress=False)
    report = pixelpg.evaluate(run, env=Stairs, episodes=2, trust=True)
    assert run.score == report.mean == 3 and report.shaped == 66
    assert report.info == {"hits": 6, "is_success": 1}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("Bonus", "names no wrapper"),
        ({"size": 1}, "names no wrapper"),
        (f"{HERE}:Bonu", "Did you mean 'Bonus'"),
        (f"{HERE}:HERE", "no class or function"),
        ("builtins:repr", "repr returned '<"),
        ("tests.envs.tasks:Recall", "not a wrapper"),
        ({"id": f"{HERE}:Bonus", "sise": 1}, "sise"),
    ],
)
def test_what_is_no_wrapper_is_refused(entry, cause):
    with pytest.raises(pixelpg.InputError, match=cause):
        plan_for({"env": {"wrappers": [entry]}}, Stairs)


def test_an_info_key_that_is_missing_or_no_number_is_named(caplog):
    with opened(Stairs, info=["hit"]) as envs:
        play(envs)
    assert "'hit'" in caplog.text and "Did you mean 'hits'" in caplog.text
    with (
        pytest.raises(pixelpg.PixelpgError, match="one number"),
        opened(Stairs, info=["name"]) as e,
    ):
        play(e)


def pong(name="PongNoFrameskip-v4", **arguments):
    return gym.make(f"ale_py:{name}", **arguments)


def gymnasiums():
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(pong()), 3)


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Stairs, {}, None),
        ("ALE/Pong-v5", {"frame_skip": 4}, (1, False)),
        ("ALE/Pong-v5", {"kwargs": {"frameskip": 2}}, (2, False)),
        (lambda: gym.Wrapper(pong("ALE/Pong-v5")), {}, (4, False)),
        (lambda: atari_wrappers.AtariWrapper(pong()), {}, (4, False)),
        (gymnasiums, {}, (4, True)),
        (lambda: gym.make_vec("ale_py:ALE/Pong-v5", 2), {}, (4, True)),
    ],
)
def test_atari_is_recognised_with_what_its_wrappers_do(env, settings, expected, brief_trial):
    assert plan_for({"env": settings}, env).trial.emulator == expected


def test_a_wrapped_game_starts_after_idle_frames_and_is_scored_over_all_its_lives():
    def breakout():
        env = atari_wrappers.EpisodicLifeEnv(pong("ALE/Breakout-v5", obs_type="ram"))
        return gym.wrappers.TransformAction(env, lambda _: 1, env.action_space)  # always serve

    with opened(breakout, info=["lives"], frame_skip=1) as envs:
        assert play(envs, 1)[0][0].info["lives"] == 0
        starts = [
            envs.backend.reset({0: seed}).info[0, 0]["episode_frame_number"] for seed in range(4)
        ]
        assert len(set(starts)) > 1 and max(starts) < 34


def test_the_emulators_batch_gives_way_to_wrappers(caplog, brief_trial):
    settings = {"backend": "ale", "wrappers": [f"{HERE}:Bonus"]}
    assert plan_for({"env": settings}, "ALE/Pong-v5").backend == "serial"
    assert "env.wrappers" in caplog.text
