"""Each feature learns a tiny task that needs it, and fails that task when it is off."""

import itertools
from decimal import Decimal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from safetensors.torch import save_file
from torch import nn

import pixelpg
from pixelpg.nets.encoders import ResNet18
from pixelpg.specs import SOLO
from pixelpg.storage.policies import load_policy
from tests.envs import awkward_envs
from tests.envs.tasks import Cue, Recall, bands

TINY = {"frames.size": 6, "model.width": 16, "model.core_width": 32, "learn.rollout_steps": 8}
TINY |= {"optim.name": "adam", "optim.lr": 3e-3}
PICTURE = spaces.Box(0, 255, (12, 12), np.uint8)
pictured = partial(Cue, PICTURE, bands)


@pytest.fixture
def train(tmp_path_factory):
    def call(env, steps, config=(), algo="ppo"):
        out = tmp_path_factory.mktemp("run")
        config = TINY | dict(config)
        return pixelpg.train(env, algo, steps=steps, config=config, out=out, progress=False)

    return call


@pytest.fixture
def score(train):
    """The greedy score after training."""

    def call(env, *arguments, **keywords):
        run = train(env, *arguments, **keywords)
        return pixelpg.evaluate(run, env=env, episodes=100, greedy=True, trust=True).mean

    return call


def encoder_of(path):
    return load_policy(path, trust=True).policies[SOLO].actor.branches[0]


def before_and_after(run):
    return encoder_of(min((run.path / "checkpoints").iterdir())), encoder_of(run)


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_a_cue_then_blanks_then_a_masked_choice_needs_the_lstm(score, algo):
    assert score(Recall, 3000, {"model.core": "lstm", "env.count": 16}, algo) == 1
    assert score(Recall, 3000, {"env.count": 16}, algo) < 0.65


def test_memory_works_with_mixed_actions_and_a_separate_critic(score):
    config = {"model.core": "lstm", "model.separate_critic": True}
    assert score(partial(Recall, mixed=True), 4000, config) == 1


def test_a_stack_remembers_as_far_back_as_it_reaches(score):
    assert score(Recall, 2000, {"frames.stack": Recall.LENGTH}) == 1
    assert score(Recall, 2000, {"frames.stack": Recall.LENGTH - 1}) < 0.65


def test_from_pixels_sees_what_only_the_rendering_shows(score):
    blind = partial(Cue, draw=lambda cue: 0)
    assert score(blind, 800, {"env.from_pixels": True}) == 1
    assert score(blind, 800) < 0.65


def test_colour_is_kept_unless_grey_is_asked_for(score):
    colours = np.uint8([[196, 0, 0], [0, 100, 0]])  # equally bright
    env = partial(
        Cue, spaces.Box(0, 255, (8, 8, 3), np.uint8), lambda cue: np.tile(colours[cue], (8, 8, 1))
    )
    assert score(env, 800) == 1
    assert score(env, 800, {"frames.grey": True}) < 0.65


def test_two_cameras_and_a_discrete_value_all_reach_the_policy(score):
    class Panel(Cue):
        """Each input shows a bit of its own, and the action must repeat all three."""

        def reset(self, **arguments):
            super().reset(**arguments)
            self.bits = left, right, switch = self.np_random.integers(2, size=3)
            depth = bands(right, (16, 20), 0.2, 0.7, np.float32)
            return (bands(left), {"depth": depth, "switch": switch + 4, "text": "go"}), {}

        def step(self, action):
            assert self.action_space.contains(action)
            return None, np.mean(action == self.bits), True, False, {}

    rest = spaces.Dict(
        depth=spaces.Box(0, 1, (16, 20)), switch=spaces.Discrete(2, start=4), text=spaces.Text(2)
    )
    env = partial(Panel, spaces.Tuple([PICTURE, rest]), actions=spaces.MultiBinary(3))
    assert score(env, 2000, {"model.core_width": 0}) == 1


def test_a_switch_beside_a_picture_can_reverse_its_meaning_given_a_joint_layer(score):
    class Reversible(Cue):
        def reset(self, **arguments):
            super().reset(**arguments)
            shown = int(self.np_random.integers(2))
            return (bands(shown), shown ^ self.cue), {}

    env = partial(Reversible, spaces.Tuple([PICTURE, spaces.Discrete(2)]))
    config = {"model.core_width": 0, "learn.entropy": 0.2}
    assert score(env, 2500, config | {"model.hidden": [64]}) == 1
    assert score(env, 2500, config | {"model.hidden": []}) < 0.85


def test_every_part_of_a_mixed_action_learns(score):
    parts = spaces.MultiDiscrete([[2], [3]], start=[[7], [-1]]), spaces.Box(-900, -100, (1,))
    actions = spaces.Dict(gear=spaces.Discrete(2, start=3), rest=spaces.Tuple(parts))

    def pay(action, cue):
        grid, (throttle,) = action["rest"]
        right = action["gear"] == 3 + cue, grid[0, 0] == 8 - cue, grid[1, 0] == 2 * cue - 1
        return np.mean([*right, abs(throttle - (-700, -300)[cue]) < 150])

    assert score(partial(Cue, actions=actions, pay=pay), 2500, {"optim.lr": 1e-3}) == 1


@pytest.mark.parametrize(
    ("miss", "hit"),
    [
        (0.0, 1e-9),
        (-1e9, 1e9),
        (-10_001, -10_000),
        (np.False_, np.True_),
        (np.uint8(0), np.uint8(255)),
        (torch.zeros(1), torch.ones(1)),
        (Decimal(0), Decimal("0.5")),
    ],
    ids=repr,
)
def test_a_reward_of_any_type_and_scale_is_learned_and_scored_raw(score, miss, hit):
    env = partial(pictured, pay=lambda action, cue: hit if action == cue else miss)
    assert score(env, 800) == pytest.approx(float(hit), rel=1e-9, abs=0)


class ListsItsMoves(awkward_envs.MaskFromLegalMoves):
    def legal_moves(self):
        return np.flatnonzero(super().legal_moves()).tolist()


@pytest.mark.parametrize(
    ("env", "algo", "backend"),
    [
        (awkward_envs.MaskInInfo, "ppo", "serial"),
        (awkward_envs.MaskInObservation, "reinforce", "process"),
        (lambda: gym.Wrapper(awkward_envs.MaskFromActionMasks()), "a2c", "process"),
        (lambda: gym.Wrapper(ListsItsMoves()), "dqn", "serial"),
    ],
)
def test_a_mask_holds_in_training_evaluation_and_recording(train, env, algo, backend):
    """These environments raise on an illegal action, which a quarter of all guesses would be."""
    run = train(env, 200, {"env.backend": backend, "env.count": 2, "dqn.warmup": 50}, algo)
    assert pixelpg.evaluate(run, env=env, episodes=30).lengths == [2] * 30
    assert pixelpg.record(run, run.path / "play.gif", env=env, episodes=8).stat().st_size


def test_a_hidden_mask_does_not_hold(train):
    env = awkward_envs.MaskInInfo()
    env._info = dict
    with pytest.raises(pixelpg.RunError, match="is blocked"):
        train(env, 200)


class Mine(nn.Module):
    """Written as people do: with `view`, dropout and batch statistics."""

    def __init__(self, shape, width=8):
        super().__init__()
        self.convolve = nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.dense = nn.Linear(4 * (shape[1] - 2) * (shape[2] - 2), width)

    def forward(self, pictures):
        return self.dense(self.convolve(pictures).view(len(pictures), -1))


@pytest.mark.parametrize("encoder", ["impala", f"{__file__}:Mine"], ids=["impala", "own"])
def test_other_encoders_learn(score, encoder):
    assert score(pictured, 800, {"model.encoder": encoder}) == 1


@pytest.mark.parametrize("frozen", [True, False])
def test_the_users_encoder_can_be_frozen_and_needs_trust(train, frozen, switch_account):
    run = train(
        pictured, 100, {"model.encoder": f"{__file__}:Mine", "model.freeze_encoder": frozen}
    )
    before, after = before_and_after(run)
    assert torch.equal(before.dense.weight, after.dense.weight) == frozen
    switch_account()
    with pytest.raises(pixelpg.InputError, match="trust"):
        pixelpg.load(run)


@pytest.fixture(scope="module")
def pretrained():
    """Stands in for a published ResNet-18."""
    from torchvision.models import resnet18

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = resnet18()
        network(torch.randn(4, 3, 32, 32))  # moves the batch statistics from their defaults
    return network.eval()


@pytest.mark.parametrize("frozen", [True, False])
def test_resnet18_starts_from_a_local_file_frozen_or_tuned(train, pretrained, tmp_path, frozen):
    file = tmp_path / "weights.safetensors"
    save_file(pretrained.state_dict(), file)
    config = {"model.encoder": "resnet18", "model.weights": str(file), "env.count": 2}
    run = train(pictured, 16, config | {"model.freeze_encoder": frozen})
    file.unlink()  # the run holds all that it needs
    before, after = before_and_after(run)
    published = pretrained.layer4[1].conv2.weight
    assert torch.equal(before.backbone.layer4[1].conv2.weight, published)
    assert torch.equal(after.backbone.layer4[1].conv2.weight, published) == frozen
    assert torch.equal(after.backbone.bn1.running_var, pretrained.bn1.running_var)
    assert not torch.equal(before.head[1].weight, after.head[1].weight)


@torch.no_grad()
def test_resnet18_gives_torchvisions_features_for_a_stack_of_equal_frames(pretrained, tmp_path):
    from torchvision.models import ResNet18_Weights
    from torchvision.transforms.functional import normalize

    torch.save(pretrained.state_dict(), tmp_path / "weights.pth")
    encoder = ResNet18((6, 32, 32)).eval()
    encoder.load_pretrained(str(tmp_path / "weights.pth"))
    encoder.head = nn.Identity()
    pictures = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    usual = ResNet18_Weights.DEFAULT.transforms()
    trunk = nn.Sequential(*list(pretrained.children())[:-1])
    expected = trunk(normalize(pictures, usual.mean, usual.std)).flatten(1)
    torch.testing.assert_close(encoder(pictures.repeat(1, 2, 1, 1)), expected, atol=1e-4, rtol=1e-4)


def test_weights_that_are_no_resnet18_are_refused(train, tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    config = {"model.weights": str(tmp_path / "other.safetensors")}
    with pytest.raises(pixelpg.InputError, match="can't load ResNet-18 weights"):
        train(pictured, 16, config | {"model.encoder": "resnet18"})
    with pytest.raises(pixelpg.InputError, match=r"model\.encoder=resnet18"):
        train(pictured, 16, config)


def test_shifts_teach_a_policy_places_that_training_never_showed(train):
    def dot(cue, down=0, across=0):
        picture = np.zeros((12, 12), np.uint8)
        picture[5 + down, (3, 8)[cue] + across] = 255
        return picture

    def share_right(shift):
        config = {"frames.size": 12, "model.shift": shift, "model.normalize_inputs": False}
        config |= {"model.encoder": f"{__file__}:pixel_by_pixel", "model.width": 0}
        agent = pixelpg.load(train(partial(Cue, PICTURE, dot), 1500, config), trust=True)
        places = itertools.product((0, 1), (-1, 1), (-1, 0, 1))
        return np.mean([agent.act(dot(*place), greedy=True) == place[0] for place in places])

    assert share_right(shift=1) == 1
    assert share_right(shift=0) < 0.8


def pixel_by_pixel(shape):
    return nn.Flatten()
