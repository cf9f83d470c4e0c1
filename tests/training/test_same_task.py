"""The task, the seed and the user's settings mean what they say, and don't change unannounced."""

import multiprocessing
import os
import random
import shlex
import subprocess
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import pixelpg
from pixelpg.algorithms.a2c import A2c
from pixelpg.algorithms.reinforce import Reinforce
from pixelpg.backend.serialise import from_bytes, to_bytes
from pixelpg.storage.runs import RunFolder
from tests.algorithms.team_games import Signal
from tests.plans import plan_for
from tests.toy_games import Corners
from tests.training.fragile import PIXELPG
from tools.checks.fault_run import differences

QUICK = {"env.count": 2, "learn.rollout_steps": 6, "model.width": 8}
GAME = """
from tests.training.test_same_task import Wages
def game(wage={wage}, api_key=""): return Wages(wage)
"""
pytestmark = pytest.mark.usefixtures("brief_trial")


class Wages(gym.Env):
    """Four steps, each of which pays the wage."""

    observation_space, action_space = gym.spaces.Box(0, 4, (1,)), gym.spaces.Discrete(2)

    def __init__(self, wage=1):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return np.float32([4]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), self.pay(action), not self.left, False, self.info()

    def pay(self, action):
        return self.wage

    def info(self):
        return {}


class Gambles(Wages):
    def pay(self, action):
        return random.random() + np.random.rand()


class Reseeds(Gambles):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        return super().reset(seed=seed)


@pytest.fixture
def train(tmp_path):
    def train(env, config=None, steps=24, **arguments):
        out = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        return pixelpg.train(env, steps=steps, config=QUICK | (config or {}), out=out, **arguments)

    return train


@pytest.fixture
def game_file(tmp_path):
    (path := tmp_path / "game.py").write_text(GAME.format(wage=1))
    return path


def lines(run):
    return RunFolder(run).read_metrics()


def test_starting_from_a_run_keeps_its_games_arguments(train, game_file):
    first = train(f"{game_file}:game", {"env.kwargs.wage": 3, "env.timeout": 77})
    options = {"config": {"learn.rollout_steps": 6}, "out": game_file.parent / "second"}
    second = pixelpg.train(f"{game_file}:game", steps=24, start_from=first, **options)
    env = RunFolder(second).read_config().env
    assert (second.score, env.count, env.timeout) == (12, 2, 77)
    for checkpoint in RunFolder(second).checkpoints():
        assert first.path.parent.name.encode() not in checkpoint.read_bytes()
    assert pixelpg.resume(second, steps=36).steps == 36


def test_an_edited_game_is_the_one_that_trains(train, game_file):
    before = train(f"{game_file}:game")
    game_file.write_text(GAME.format(wage=2))
    assert (before.score, train(f"{game_file}:game").score) == (4, 8)


def test_an_edited_module_beside_the_game_is_the_one_that_trains(train, tmp_path):
    (tmp_path / "paid.py").write_text(
        "from pay_rules import WAGE\nfrom tests.training.test_same_task import Wages\n"
        "def game(): return Wages(WAGE)"
    )
    for wage in (1, 7):
        (tmp_path / "pay_rules.py").write_text(f"WAGE = {wage}")
        assert train(f"{tmp_path}/paid.py:game").score == 4 * wage


def test_a_game_that_draws_late_from_the_global_generators_repeats(train):
    class Late(Wages):
        steps = 0

        def pay(self, action):
            self.steps += 1
            return random.random() if self.steps > 1200 else 0

    run, settings = train(Late), {"episodes": 320, "config": {"env.count": 1}}
    assert pixelpg.evaluate(run, **settings).mean == pixelpg.evaluate(run, **settings).mean > 0


def test_a_learners_cap_does_not_cut_evaluations(train, monkeypatch):
    monkeypatch.setitem(Reinforce.defaults, "any", {"env.max_steps": 3})
    for settings, score in ({}, 4), ({"env.max_steps": 3}, 3):
        run = train(Wages, {"algo": "reinforce"} | settings)
        assert (run.score, pixelpg.evaluate(run).mean) == (3, score)


def test_an_action_is_not_repeated_once_it_is_illegal(train):
    class Once(Wages):
        def pay(self, action):
            assert self.left == 3 or action == 0
            return 1

        def info(self):
            return {"action_mask": [1, 0]}

    assert train(Once, {"env.frame_skip": 2}).score == 4


def test_a_run_whose_hook_changed_the_game_needs_it_to_resume(train):
    run = train(Wages, on_update=lambda update: update.call("set_wrapper_attr", "wage", 2))
    with pytest.raises(pixelpg.InputError, match="on_update"):
        pixelpg.resume(run, steps=2 * run.steps)
    assert pixelpg.resume(run, steps=9 * run.steps, on_update=lambda _: None).score == 8


def test_ones_own_run_says_that_its_game_was_edited(train, game_file):
    before = train(f"{game_file}:game")
    game_file.write_text(GAME.format(wage=2))
    with pytest.raises(pixelpg.InputError, match="You trained this run, but its file"):
        pixelpg.evaluate(before)


def test_a_policy_holds_no_secret_or_folder_and_still_plays(train, game_file, tmp_path):
    run = train(f"{game_file}:game", {"env.kwargs": {"api_key": "hunter2", "wage": 2}})
    for file in run.path / "policy.safetensors", pixelpg.export(run, tmp_path / "a.onnx"):
        assert b"hunter2" not in file.read_bytes()
        assert tmp_path.name.encode() not in file.read_bytes()
    assert pixelpg.evaluate(run, episodes=1).returns == [8]


def test_a_comparison_and_its_legend_hold_no_secret_or_folder(cli, train, game_file, tmp_path):
    runs = [train(f"{game_file}:game", {"env.kwargs.api_key": f"hunter{i}"}).path for i in (2, 3)]
    drawing = pixelpg.plot(runs, tmp_path / "curves.svg").read_text()
    for shared in drawing, cli("compare", *runs)[1]:
        assert "game.py" in shared
        assert "hunter" not in shared and tmp_path.name not in shared


@pytest.mark.parametrize("kind", ["npz", "minari"])
def test_a_dataset_holds_no_secret_or_folder(train, game_file, tmp_path, kind):
    run = train(f"{game_file}:game", {"env.kwargs.api_key": "hunter2"})
    logs = pixelpg.collect(run, tmp_path / "logs-v0", episodes=1, format=kind)
    written = b"".join(file.read_bytes() for file in logs.rglob("*.*"))
    assert b"game.py" in written
    assert b"hunter2" not in written and tmp_path.name.encode() not in written


def test_a_strangers_settings_import_nothing(train, game_file, switch_account, tmp_path):
    run = train(f"{game_file}:game")
    switch_account()
    game_file.write_text("raise SystemExit('imported')")
    with pytest.raises(pixelpg.InputError, match="wasn't imported"):
        pixelpg.train(config=run.path / "config.toml", out=tmp_path / "again")


def test_a_game_that_uses_the_global_generators_repeats(train):
    one, two = train(Gambles, seed=1), train(Gambles, seed=1)
    assert not differences(one.path, two.path)


@pytest.mark.parametrize("game", [Gambles, Reseeds])
def test_an_episode_that_uses_the_global_generators_is_the_same_beside_others(train, game):
    run = train(game)
    few, many = (pixelpg.evaluate(run, episodes=count).returns for count in (3, 6))
    assert few == many[:3] and len(set(many)) == 6


def test_a_curriculum_resumes_exactly(train):
    def raises(update, stop=None):
        update.call("set_wrapper_attr", "wage", update.step)
        return update.step == stop

    whole = train(Wages, steps=48, on_update=raises)
    halted = train(Wages, steps=48, on_update=partial(raises, stop=12))
    assert not differences(whole.path, pixelpg.resume(halted, on_update=raises).path)
    assert (
        lines(pixelpg.resume(whole, steps=72, on_update=lambda _: None))[-1]["episode_return"]
        == 4 * 48
    )


@pytest.mark.parametrize("result", [[None, None], 3, "done"])
def test_only_true_stops_a_run(train, result):
    assert train(Wages, on_update=lambda _: result).steps == 24


def test_a_run_says_that_its_hook_stopped_it(train):
    assert "hook ended the run at step 12" in train(Wages, on_update=lambda _: True).diagnosis


def watch(update):
    pass


def test_the_advice_runs_after_from_changes_a_setting_and_keeps_the_hook(
    cli, train, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    game, hook = f"{__name__}:Wages", f"{__name__}:watch"
    first = train(game, {"learn.curiosity": 0.01})
    flags = "--set", "learn.curiosity=0.01", "--set", "learn.rollout_steps=6", "--steps", 96
    _, out, _ = cli(
        "train", game, "--from", first.path, *flags, "--on-update", hook, "--out", "a b"
    )
    advice = shlex.split(out.partition("Try: pixelpg ")[2].splitlines()[0])
    assert hook in advice and cli(*advice, "--out", "again")[0] == 0
    before, after = (RunFolder(name).read_config().learn.curiosity for name in ("a b", "again"))
    assert np.max(after) > np.max(before)


def test_a_registered_game_that_lacks_an_argument_is_bad_input(train, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Unpaid-v0", lambda wage: Wages(wage))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(pixelpg.InputError, match=r"(?s)'wage'.*env\.kwargs"):
        train(spec.id)
    assert train(spec.id, {"env.kwargs.wage": 2}).score == 8


def test_old_actions_are_not_sent_to_a_game_that_does_not_repeat(train):
    seeds, clock = [], iter(range(10**6))

    class Robot(Wages):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

        def pay(self, action):
            return next(clock)

    run = train(Robot, {"env.count": 1}, steps=6)
    under_way = seeds[-1]
    seeds.clear()
    assert pixelpg.resume(run, steps=12).steps == 12 and under_way not in seeds


def test_a_wrapper_may_not_renumber_the_actions_of_a_mask(train):
    class Guarded(Wages):
        def action_masks(self):
            return np.array([True, False])

    class Swap(gym.Wrapper):
        def step(self, action):
            return self.env.step(1 - action)

    class Told(Swap):
        def action_masks(self):
            return self.env.action_masks()[::-1]

    with pytest.raises(pixelpg.PixelpgError, match=r"\(Swap\) turned action 0 into 1"):
        train(lambda: Swap(Guarded()))
    assert train(lambda: Told(Guarded())).score == 4
    assert train(lambda: gym.wrappers.TransformAction(Guarded(), int, None)).score == 4


def test_pictures_on_another_scale_are_refused(train):
    def game(top):
        space = gym.spaces.Box(0, top, (24, 32, 3), np.uint8)
        return gym.wrappers.TransformObservation(Corners(), lambda x: x // (255 // top), space)

    for trained, given in (15, 255), (255, 15):
        run = train(partial(game, trained), {"frames.size": 16}, steps=12)
        assert pixelpg.evaluate(run, env=lambda: game(trained), episodes=1).returns  # noqa: B023
        with pytest.raises(pixelpg.InputError, match=f"but the policy .* 0 to {trained}\\b"):
            pixelpg.evaluate(run, env=lambda: game(given))  # noqa: B023
        if given > trained:  # a dim picture may be one of a bright game's, but not the reverse
            with pytest.raises(pixelpg.PixelpgError, match="learned from uint8 from 0 to 15"):
                pixelpg.load(run).act(game(given).reset(seed=0)[0])


def test_a_rendering_may_be_a_batch_of_one(train):
    class Batched(Wages):
        render_mode = "rgb_array"

        def render(self):
            return np.full((1, 20, 30, 3), 50 * self.left, np.uint8)

    (picture,) = plan_for({"env.from_pixels": True}, lambda: Batched()).specs.pictures
    assert picture.source_shape == (20, 30, 3)


def test_small_rewards_are_learned_from_as_large_ones_are(train):
    class Rare(Wages):
        def pay(self, action):
            return self.wage * action * (self.left == 0)

    runs = [train(partial(Rare, wage), {"learn.curiosity": 0.01}) for wage in (1, 0.001)]
    large, small = (pixelpg.load(run).predict(np.float32([1])).probabilities for run in runs)
    assert small == pytest.approx(large, abs=1e-5)


def test_a_learners_own_defaults_win():
    class Gentle(A2c):
        defaults = {"any": {"optim.name": "adam", "optim.lr": 1e-5}}  # noqa: RUF012

    optim = plan_for({"algo": Gentle}, Corners).config.optim
    assert optim.name == "adam" and np.ravel(optim.lr)[0] == 1e-5


def test_a_whole_episode_that_a_time_limit_cuts_ends_with_its_value(train):
    last_values = []

    class Own(Reinforce):
        def update(self, rollout, progress):
            last_values.append(rollout.acted.value[-1].abs().min().item())
            return super().update(rollout, progress)

    train(lambda: gym.wrappers.TimeLimit(Wages(), 3), {"reinforce.baseline": True}, algo=Own)
    assert last_values[-1] > 0


def test_a_learners_metrics_are_kept_apart_from_the_logs_own(train):
    class Own(A2c):
        def update(self, rollout, progress):
            return super().update(rollout, progress) | {"score": -7.0, "step": -1.0}

    last = lines(train(Wages, algo=Own))[-1]
    assert (last["score"], last["step"]) == (4, 24)
    assert (last["learner/score"], last["learner/step"]) == (-7, -1)


def test_a_learners_state_comes_back_as_it_was(train):
    loaded = []

    class Own(A2c):
        def state_dict(self):
            return {"visits": {3: 1, (1, 2): 2}, "seen": {4, 5}}

        def load_state_dict(self, state):
            loaded.append(state)

    pixelpg.resume(train(Wages, algo=Own), steps=36)
    assert loaded == [{"visits": {3: 1, (1, 2): 2}, "seen": {4, 5}}]


def test_workers_send_each_other_data_and_no_objects():
    sent = from_bytes(to_bytes({1: (torch.ones(2), "text"), "plan": pixelpg.InputError("why")}))
    assert sent[1][0].tolist() == [1, 1] and str(sent["plan"]) == "why"
    with pytest.raises(pixelpg.InputError, match="can't be saved or sent"):
        to_bytes(threading.Lock())


def test_copies_may_share_one_info(train):
    shared, wages = {}, iter(range(1, 100))

    class Shares(Wages):
        def info(self):
            shared.update(wage=self.wage, lives=[3, 2])
            return shared

    run = train(lambda: Shares(next(wages)), {"env.info": ["wage"], "learn.life_loss": True})
    assert lines(run)[-1]["info/wage"] == lines(run)[-1]["score"] / 4


def with_a_simulator():
    simulator = multiprocessing.Process(target=int, daemon=True)
    simulator.start()
    simulator.join()
    return Wages()


def test_a_game_in_a_child_process_may_start_its_own(train):
    run = train(f"{__name__}:with_a_simulator", {"env.backend": "process", "env.count": 1})
    assert run.score == 4


def test_edits_to_a_runs_settings_are_checked_on_resume(train):
    file = (run := train(Wages)).path / "config.toml"
    file.write_text(file.read_text().replace('algo = "ppo"\n', ""))
    assert pixelpg.resume(run, steps=36).steps == 36
    file.write_text(file.read_text() + "\n[teams.agnet]\nfrozen = true\n")
    with pytest.raises(pixelpg.InputError, match="no team 'agnet'"):
        pixelpg.resume(run, steps=48)


def test_a_teams_encoder_may_be_a_function():
    def encoder(shape):
        return torch.nn.Flatten()

    (team, *_) = plan_for({}, Signal).specs.teams
    config = plan_for({f"teams.{team}.model.encoder": encoder}, Signal).config
    assert config.encoders[team].load() is encoder


@pytest.mark.parametrize(
    ("key", "hint"),
    [("learn.gae_lambda", "'ppo.gae_lambda'"), ("epochs", "'ppo.epochs'"), ("ppo", "is a table")],
)
def test_a_hint_knows_the_learners_tables(key, hint):
    with pytest.raises(pixelpg.InputError, match=hint):
        plan_for({key: 3}, Wages)


def test_all_seeds_get_the_recipe_of_one_trial(train):
    wages, config = iter(range(1, 100)), {"threads": 1, "env.max_steps": 1}
    first, second = train(lambda: Wages(next(wages)), config, seeds=[0, 1], steps=12)
    assert first.random_score == second.random_score == 1


def test_threads_act_on_vectors(train):
    seen = []
    train(Wages, {"threads": 2}, on_update=lambda _: seen.append(torch.get_num_threads()))
    assert set(seen) == {2}


@pytest.mark.parametrize("flag", ["--seed", "--seeds"])
def test_a_seed_of_thousands_of_digits_is_refused(cli, flag, tmp_path):
    code, _, err = cli("train", "CartPole-v1", flag, "9" * 5000, "--out", tmp_path / "run")
    assert code == 2 and "Traceback" not in err


class Probe(Wages):
    def pay(self, action):
        return float("PYTHONSAFEPATH" in os.environ)


def test_a_game_in_a_child_process_has_the_users_variables(train):
    assert train(f"{__name__}:Probe", {"env.backend": "process", "env.count": 1}).score == 0


def test_a_reader_that_leaves_early_ends_the_command_quietly(train):
    run = train("CartPole-v1")
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PIXELPG, "eval", run.path, "--episodes", "2"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert done.returncode == 0 and b"BrokenPipe" not in done.stderr
