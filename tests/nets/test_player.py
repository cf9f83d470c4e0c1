"""The player is found with no labels, and the view follows it wherever the policy goes."""

import contextlib
import copy
import functools

import cv2
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import pixelpg
from pixelpg.nets.policy import Inputs
from pixelpg.planning import plan as planning
from pixelpg.planning.inherit import inherit
from pixelpg.planning.networks import starting_policies
from pixelpg.recording.overlays import Dashboard
from pixelpg.specs import SOLO
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder
from pixelpg.training.imitation import open_demos
from tests.plans import plan_for

SIDE = 52
QUICK = {"model.width": 16, "learn.rollout_steps": 8, "env.count": 2}


class Yard(gym.Env):
    """A dim hero moves as it is told, and a bright bird by itself."""

    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = spaces.Discrete(4)
    MOVES = np.array([(-3, 0), (3, 0), (0, -3), (0, 3)])

    def picture(self):
        picture = np.full((SIDE, SIDE, 3), 40, np.uint8)
        for (y, x), colour in ((self.bird, 255), (self.hero, (40, 90, 160))):
            picture[y - 2 : y + 2, x - 2 : x + 2] = colour
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.hero, self.bird) = 0, self.np_random.integers(2, SIDE - 2, (2, 2))
        return self.picture(), {}

    def step(self, action):
        self.time, self.hero = self.time + 1, (self.hero + self.MOVES[action]).clip(2, SIDE - 2)
        self.bird = (self.bird + self.np_random.integers(-3, 4, 2)).clip(2, SIDE - 2)
        return self.picture(), float(action == 0), False, self.time >= 40, {}


class Paddle(Yard):
    """It is pushed left and right by a continuous action."""

    action_space = spaces.Box(-1, 1, (1,))

    def picture(self):
        self.hero[0] = SIDE - 6
        return super().picture()

    def step(self, action):
        self.MOVES = np.array([(0, round(5 * float(action[0])))])
        return super().step(0)


class Followed(Yard):
    """The camera follows the hero over a field of flowers."""

    FIELD = np.kron(np.random.default_rng(0).integers(160, size=(13, 13, 3)), np.ones((4, 4, 1)))

    def picture(self):
        picture = np.roll(self.FIELD, -self.hero, (0, 1)).astype(np.uint8)
        picture[24:28, 24:28] = 255
        return picture


class Deaf(Yard):
    def step(self, action):
        return super().step(self.np_random.integers(4))


@pytest.fixture(autouse=True)
def _brief_search(monkeypatch, brief_trial, found={}):  # noqa: B006 (one search for each game)
    def once(config, trial, specs, starts, look=planning._look_for_player):
        key = str(config.env.id), config.frames.stack, bool(starts)
        found[key] = found.get(key) or look(config, trial, specs, starts)
        return copy.deepcopy(found[key])

    monkeypatch.setattr("pixelpg.envs.trial.PATIENT_STEPS", 40)
    monkeypatch.setattr("pixelpg.planning.recipe.PLAYER_SIDE", SIDE)
    for name, steps in {"PLAYED": 800, "SEARCH": 40, "REFINE": 25}.items():
        monkeypatch.setattr(f"pixelpg.planning.player.{name}_STEPS", steps)
    monkeypatch.setattr(planning, "_look_for_player", once)


def stacks_and_places(game, change=lambda picture: picture):
    pictures, places = [], []
    for seed in range(40):
        pictures.append(np.tile(change(game.reset(seed=seed)[0]), 2))
        places.append(game.hero - SIDE / 2)
    return torch.tensor(np.array(pictures)), torch.tensor(np.array(places))


@pytest.mark.parametrize(("game", "follows"), [(Yard, [1, 1]), (Paddle, [0, 1])])
@pytest.mark.parametrize("change", [np.copy, lambda x: cv2.add(x, (10,) * 4), lambda x: x * 0.9])
def test_the_player_is_found_along_the_axes_on_which_it_moves(game, follows, change):
    locator = starting_policies(plan_for({}, game))[SOLO].locator
    stacks, places = stacks_and_places(game(), change)
    assert locator.follows.tolist() == follows
    errors = (locator(stacks) - places * locator.follows).abs().amax(1)
    assert errors.quantile(0.9) < 4


@pytest.mark.parametrize(("game", "reason"), [(Followed, "scenery"), (Deaf, "nothing in the")])
def test_a_game_with_no_player_to_follow_keeps_its_view(game, reason):
    plan = plan_for({"model.centre": True}, game)
    assert not plan.config.model.centre and starting_policies(plan)[SOLO].locator is None
    assert any("model.centre has no effect" in note and reason in note for note in plan.notes)


def test_the_network_and_the_overlay_show_the_player_in_the_middle(tmp_path):
    assert "the view follows the player" in str(pixelpg.check(Yard, out=tmp_path / "a.png"))
    run = pixelpg.train(Yard, steps=16, config=QUICK, out=tmp_path / "run")
    policy, stacks = load_policy(run).policies[SOLO], stacks_and_places(Yard())[0]
    shown = policy.shown(Inputs((stacks[None],), None, torch.zeros(1, len(stacks)), None))[0]
    blue = (shown[..., 5] - shown[..., 3])[:, 22:30, 22:30].amax((1, 2))
    assert (blue > 1).float().mean() > 0.9

    agent, game, cards = pixelpg.load(run), Yard(), []
    game.reset(seed=0)
    for game.hero in np.array([(10, 10), (38, 30)]):
        agent.reset()
        agent.act(game.picture())
        card = Dashboard(["input", "saliency"], []).draw(agent._actors[SOLO], 0, 360)[:180]
        cards.append(np.argwhere((card == (40, 90, 160)).all(2))[-1])
    assert np.abs(cards[0] - cards[1]).max() <= 5


@pytest.mark.parametrize("more", [{"model.core": "lstm"}, {"algo": "dqn", "dqn.warmup": 8}])
def test_a_centred_run_resumes_exactly(tmp_path, more):
    config = QUICK | more | {"model.jitter": 0.2, "dqn.batch": 8, "dqn.replay": 200}
    config |= {"dqn.epsilon": 0.5, "optim.lr": 1e-3, "learn.entropy": 0.01}
    train = functools.partial(pixelpg.train, Yard, config=config)
    runs = train(steps=64, out=tmp_path / "a"), train(steps=32, out=tmp_path / "b")
    pixelpg.resume(runs[1], steps=64)
    long, resumed = (load_policy(run).policies[SOLO].state_dict() for run in runs)
    assert long["locator.follows"].all()
    assert all(torch.equal(long[name], resumed[name]) for name in long)


@pytest.mark.parametrize(
    ("game", "more"),
    [
        (Paddle, {}),
        (Yard, {"algo": "a2c"}),
        ("PongNoFrameskip-v4", {"model.centre": False, "threads": 2}),  # its acting is traced
    ],
)
def test_learning_from_the_actors_views_is_like_making_them_again(
    tmp_path, monkeypatch, game, more
):
    def gradients(name):
        run = pixelpg.train(game, steps=48, config=QUICK | more, out=tmp_path / name)
        return [line["grad_norm"] for line in RunFolder(run).read_metrics()]

    kept = gradients("kept")
    monkeypatch.setattr("pixelpg.learning.buffers.MOST_VIEWED", 0)
    assert len(kept) > 2 and kept == pytest.approx(gradients("plain"), rel=1e-2)


def test_a_deep_stack_also_shows_the_latest_motion_where_it_is_on_the_screen(tmp_path):
    run = pixelpg.train(Yard, steps=16, config=QUICK | {"frames.stack": 4}, out=tmp_path / "run")
    game, stacks = Yard(), []
    game.reset(seed=0)
    for game.hero in np.array([(10, 10), (38, 30)]):
        frames = [game.picture() for game.bird in np.array([(45, 6)] * 3 + [(45, 16)])]
        stacks.append(np.concatenate(frames, 2))
    inputs = Inputs((torch.tensor(np.array([stacks])),), None, torch.zeros(1, 2), None)
    left_behind = load_policy(run).policies[SOLO].shown(inputs)[0][:, 43:47, 4:8].mean((1, 2))
    assert (left_behind[:, 0] > 1).all() and (left_behind[:, 6] < 1).all()


@pytest.mark.parametrize("stack", [2, 4])
def test_the_exported_file_centres_and_steadies_its_pictures(tmp_path, stack):
    config = QUICK | {"optim.lr": 0.02, "frames.stack": stack}
    run = pixelpg.train(Yard, steps=64, config=config, out=tmp_path / "run")
    pixelpg.export(run, out=tmp_path / "a.onnx")
    session, agent = onnxruntime.InferenceSession(tmp_path / "a.onnx"), pixelpg.load(run)
    net = cv2.dnn.readNetFromONNX(str(tmp_path / "a.onnx"))
    state = np.zeros((1, SIDE * SIDE * 3 * (stack - 1)), np.float32)
    for seed in range(20):
        picture = cv2.add(Yard().reset(seed=seed)[0], (10,) * 4)
        given = {"observation": picture[None], "state": state}
        for name, value in given.items():
            net.setInput(value, name)
        state, chances = session.run(["next_state", "probabilities"], given)
        expected = pytest.approx(agent.predict(picture).probabilities, abs=1e-3)
        assert chances.ravel() == expected and net.forward("probabilities").ravel() == expected


class Repainted(Yard):
    """The hero has the bird's old colour, and the bird the hero's."""

    def picture(self):
        self.hero, self.bird = self.bird, self.hero
        picture = super().picture()
        self.hero, self.bird = self.bird, self.hero
        return picture


def test_a_saved_locator_is_kept_only_where_it_finds_the_player(tmp_path):
    run = pixelpg.train(Yard, steps=16, config=QUICK, out=tmp_path / "run")
    for game in Yard, Repainted:
        plan = planning.make_plan(*inherit({"env": {"id": game}}, run))
        stacks, places = stacks_and_places(game())
        errors = (starting_policies(plan)[SOLO].locator(stacks) - places).abs().amax(1)
        assert errors.quantile(0.8) < 4 and ("own view" in plan.player.verdict) == (game is Yard)


class Errands(Yard):
    """The bird sits still until the hero reaches it."""

    def step(self, action):
        self.time, self.hero = self.time + 1, (self.hero + self.MOVES[action]).clip(2, SIDE - 2)
        if reached := bool(abs(self.hero - self.bird).max() < 4):
            self.bird = self.np_random.integers(2, SIDE - 2, 2)
        return self.picture(), float(reached), False, self.time >= 40, {}

    def best(self):
        return int(abs(self.hero + self.MOVES - self.bird).sum(1).argmin())


def test_a_displaced_player_is_shown_elsewhere_and_led_to_the_same_goal(tmp_path):
    game, goals = Errands(), []
    for seed in range(10):
        steps, picture = [], game.reset(seed=seed)[0]
        for _ in range(40):
            goals.append(game.bird)
            after, reward, *_ = game.step(action := game.best())
            steps.append((picture, action, reward))
            picture = after
        names = "observations", "actions", "rewards"
        np.savez(
            tmp_path / f"{seed}.npz", **dict(zip(names, zip(*steps, strict=True), strict=True))
        )
    plan = plan_for({"demos.path": str(tmp_path)}, Errands)
    policies, rows = starting_policies(plan), np.flatnonzero(np.arange(400) % 40 < 20)
    with contextlib.ExitStack() as stack:
        demos = open_demos(plan, policies, None, stack)
        logged, shown = (
            each.batch(rows, np.random.default_rng(0), torch.as_tensor)
            for each in (demos, demos.displaced(policies[SOLO].locator))
        )

        demos.weights = 0 * demos.weights  # as if every game had ended badly
        weights = demos.displaced(policies[SOLO].locator).weights
    assert weights[demos.reward > 0].min() == 1 and weights.min() == 0

    def heroes(batch):
        blue = batch.inputs.obs[0][0, ..., -1].numpy() == 160
        return np.array([np.argwhere(x).mean(0) + 0.5 for x in blue]), blue.sum((1, 2))

    (here, size), (there, new_size) = heroes(logged), heroes(shown)
    assert np.median(abs(there - here).max(1)) > 3 and (new_size == size).mean() > 0.9
    gaps, moves = np.array(goals)[rows] - there, Yard.MOVES[shown.action[0, :, 0].long()]
    assert ((gaps * moves).sum(1) > 0)[abs(gaps).max(1) > 6].mean() > 0.9
