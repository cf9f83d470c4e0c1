"""`OnlineAgent`, in a loop that the test owns."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import pixelpg
from pixelpg.learning.learner import TeamLearner
from pixelpg.storage.runs import RunFolder
from tests.envs.tasks import Counter, Cue, Recall, bands
from tools.checks.fault_run import leaves

TINY = {"frames.size": 6, "model.width": 16, "model.core_width": 32, "learn.rollout_steps": 8}
TINY |= {"optim.name": "adam", "optim.lr": 3e-3, "env.count": 8, "dqn.warmup": 64}


def learner_for(env, algo="ppo", config=(), seed=0):
    spaces = env.observation_space, env.action_space
    return pixelpg.OnlineAgent(*spaces, algo=algo, seed=seed, config=TINY | dict(config))


def play(learner, env, steps, learn_every=1):
    """The metrics of each update."""
    lines, (observation, info) = [], env.reset(seed=0)
    for step in range(steps):
        mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
        observation, reward, terminated, truncated, info = env.step(learner.act(observation, mask))
        learner.observe(reward, terminated, truncated, final_observation=observation)
        if step % learn_every == 0 and (line := learner.learn()):
            lines.append(line)
        if terminated or truncated:
            observation, info = env.reset()
    return lines


def screenshot(cue):
    screen = np.full((48, 84, 3), 90, np.uint8)
    screen[30:42, 60:72] = bands(cue, (12, 12, 3))
    return screen


def screen_game():
    return Cue(spaces.Box(0, 255, (48, 84, 3), np.uint8), screenshot)


@pytest.mark.parametrize("algo", ["ppo", "reinforce", "a2c", "dqn"])
def test_each_algorithm_learns_from_cropped_screenshots(algo, tmp_path):
    learner = learner_for(screen_game(), algo, {"frames.crop": [30, 42, 60, 72]})
    play(learner, screen_game(), 600)
    learner.save(tmp_path)
    agent = pixelpg.load(tmp_path)
    assert [agent.act(screenshot(cue), greedy=True) for cue in (0, 1)] == [0, 1]


def test_it_learns_with_memory_and_masks(tmp_path):
    learner = learner_for(Recall(), config={"model.core": "lstm"})
    play(learner, Recall(), 2000)
    learner.save(tmp_path)
    assert pixelpg.evaluate(tmp_path, env=Recall, episodes=50, greedy=True).mean == 1


@pytest.mark.parametrize("learn_every", [1, 37])
@pytest.mark.parametrize("algo", ["ppo", "reinforce", "dqn"])
def test_the_learner_gets_each_step_once_with_its_successor(algo, learn_every, monkeypatch):
    rollouts, taken = [], []
    monkeypatch.setattr(TeamLearner, "learn", lambda _, rollout, __: rollouts.append(rollout) or {})

    class Logged(Counter):
        def step(self, action):
            result = super().step(action)
            taken.append((result[0].tolist(), *result[1:3]))
            return result

    lines = play(learner_for(Logged(), algo), Logged(), 400, learn_every)
    learned = []
    for rollout in rollouts:
        seen = rollout.inputs.obs[0]
        for column, t in rollout.live[:-1].T.nonzero().tolist():
            episode, time, _ = seen[t, column].tolist()
            after = [episode, time + 1, rollout.acted.action[t, column].item()]
            terminated = rollout.terminated[t, column].item()
            if not terminated and algo != "reinforce":
                assert seen[t + 1, column].tolist() == after
            learned.append((after, rollout.reward[t, column].item(), terminated))
    assert len(learned) > 250 and learned == taken[: len(learned)]
    assert lines[-1]["step"] - len(learned) in range(5)


def test_it_updates_once_a_batch_has_gathered_and_repeats_with_its_seed():
    def lines(seed):
        return [line | {"seconds": 0} for line in play(learner_for(Cue(), seed=seed), Cue(), 200)]

    assert [line["step"] for line in lines(0)] == [65, 129, 193]
    assert lines(0) == lines(0) != lines(1)


def test_learning_goes_on_past_the_default_steps_but_not_past_given_ones():
    def late_rate(config):
        learner = learner_for(Cue(), config={"optim.lr": [1e-3, 0]} | config)
        learner._trainer.stats.step = 10**9
        return play(learner, Cue(), 65)[0]["lr"]

    assert late_rate({}) > 0 == late_rate({"steps": 1000})


def test_a_mistake_in_the_loop_is_named_and_changes_nothing():
    learner = learner_for(screen_game())
    with pytest.raises(pixelpg.InputError, match="Call act first"):
        learner.observe(0, False)
    with pytest.raises(pixelpg.InputError, match="shape"):
        learner.act(screenshot(0)[1:])
    with pytest.raises(pixelpg.InputError, match="no legal action"):
        learner.act(screenshot(0), mask=[0, 0])
    assert learner.act(screenshot(0), mask=[0, 1]) == 1
    with pytest.raises(pixelpg.InputError, match="Call observe"):
        learner.act(screenshot(0))
    with pytest.raises(pixelpg.InputError, match="reward"):
        learner.observe(np.nan, True)
    learner.observe(1, True)
    assert play(learner, screen_game(), 64)[0]["episodes"] == 65


def test_the_saved_run_serves_the_other_commands_and_is_not_overwritten(cli, tmp_path):
    run, image = tmp_path / "run", tmp_path / "shot.png"
    learner = learner_for(screen_game(), config={"frames.crop": [30, 42, 60, 72]})
    learner.save(run)
    lines = play(learner, screen_game(), 600)
    learner.save(run)
    assert list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines())) == lines
    Image.fromarray(screenshot(1)).save(image)
    code, out, _ = cli("predict", run, image, "--json")
    assert code == 0 and json.loads(out)[0]["action"] == 1
    with pytest.raises(pixelpg.InputError):
        learner_for(screen_game()).save(run)


def test_a_new_agent_can_start_from_saved_weights(tmp_path):
    learner = learner_for(Cue())
    play(learner, Cue(), 600)
    learner.save(tmp_path)
    later = learner_for(Cue(), config={"teams.agent.load": str(tmp_path)}, seed=1)
    assert play(later, Cue(), 65)[0]["episode_return"] > 0.9


@pytest.mark.parametrize("algo", ["ppo", "reinforce", "dqn"])
def test_resume_keeps_the_optimiser_the_schedules_and_the_log(algo, tmp_path):
    def saved(folder):
        state = RunFolder(folder).load_checkpoint()
        return dict(leaves([state[key] for key in ("teams", "learners", "board", "workers")]))

    learner = learner_for(Cue(), algo, {"optim.lr": [1e-3, 0], "steps": 1000})
    before = play(learner, Cue(), 300)
    learner.save(tmp_path / "a")
    later = pixelpg.OnlineAgent.resume(tmp_path / "a")
    later.save(tmp_path / "b")
    assert saved(tmp_path / "a") == saved(tmp_path / "b")
    after = play(later, Cue(), 200)
    assert after[0]["lr"] == pytest.approx(1e-3 * (1 - before[-1]["step"] / 1000))
    later.save(tmp_path / "a")
    assert RunFolder(tmp_path / "a").read_metrics() == before + after


def test_it_computes_on_its_own_threads_and_leaves_the_callers_alone(monkeypatch):
    during, before = [], torch.get_num_threads()
    monkeypatch.setattr(
        TeamLearner, "learn", lambda *_: during.append(torch.get_num_threads()) or {}
    )
    play(learner_for(screen_game(), config={"threads": 3}), screen_game(), 70)
    assert (during, torch.get_num_threads()) == ([3], before)
