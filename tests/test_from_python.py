"""The functions do what the commands do, and speak of arguments where those speak of flags."""

import json
import pickle

import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from PIL import Image
from torch import nn

import pixelpg
from pixelpg.algorithms.ppo import Ppo
from pixelpg.storage.runs import RunFolder
from tests.algorithms.team_games import Signal
from tests.toy_games import SMALL, Cockpit, Corners, corner


def test_each_function_gives_what_its_command_does(corners, cli, tmp_path):
    Image.fromarray(corner(3)).save(image := tmp_path / "frame.png")
    assert pixelpg.compare(corners) == json.loads(cli("compare", corners, "--json")[1])
    printed = json.loads(cli("predict", corners, image, "--json")[1])
    assert pixelpg.predict(corners, [image]) == printed and printed[0]["action"] == 3
    assert pixelpg.plot(corners, tmp_path / "curve.png") == tmp_path / "curve.png"
    assert pixelpg.predict(corners, str(image)) == printed and pixelpg.compare(corners).groups
    logs = pixelpg.collect(corners, tmp_path / "logs", env=Corners, episodes=3)
    assert pixelpg.evaluate(corners, dataset=logs).episodes == 3
    assert pickle.loads(pickle.dumps(pixelpg.plot)) is pixelpg.plot


def test_a_prediction_has_the_action_its_probabilities_and_the_value(corners):
    agent = pixelpg.load(corners)
    for lit in range(4):
        agent.reset()
        action, probabilities, value = agent.predict(corner(lit))
        assert action == probabilities.argmax() == lit
        assert (
            probabilities.sum() == pytest.approx(1) and 0.2 < value < 0.7
        )  # a right call pays 0.5
    assert agent.predict(corner(0), mask=[0, 1, 1, 1]).probabilities[0] == 0


def test_predictions_follow_the_stack_and_memory_as_actions_do(cockpit, teams):
    env, acting, predicting = Cockpit(), pixelpg.load(cockpit), pixelpg.load(cockpit)
    observation, info = env.reset(seed=0)
    for _ in range(4):
        action = acting.act(observation, info["action_mask"], greedy=True)
        prediction = predicting.predict(observation, info["action_mask"])
        assert np.array_equal(prediction.action["throttle"], action["throttle"])
        observation, *_, info = env.step(action)
    seen, _ = Signal().reset(seed=0)
    predictions = pixelpg.load(teams).predict(seen)
    for name, action in pixelpg.load(teams).act(seen, greedy=True).items():
        assert np.array_equal(predictions[name].action, action)


@pytest.mark.parametrize("where", [{}, {"env.backend": "process"}, {"workers": 2}], ids=str)
def test_lambdas_and_local_classes_serve_as_wrappers_encoder_and_learner(where, tmp_path):
    class Learner(Ppo):
        pass

    def encoder(shape):
        return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 7))

    shaping = [
        lambda env: TransformReward(env, lambda reward: 1.0),
        lambda env: TransformReward(env, lambda reward: 5 * reward),
    ]
    config = SMALL | {"env.count": 2, "env.wrappers": shaping, "model.encoder": encoder} | where
    del config["model.width"]
    run = pixelpg.train(Corners, Learner, config=config, steps=64, out=tmp_path / "first")
    run = pixelpg.resume(run, steps=128)
    tuned = pixelpg.train(start_from=run, steps=64, out=tmp_path / "tuned")
    for each in (run, tuned):
        last = RunFolder(each).read_metrics()[-1]
        assert last["shaped_score"] == 10 and last["score"] <= 1
        assert pixelpg.evaluate(each, episodes=2).mean <= 1
        assert pixelpg.load(each).act(corner(0)) in range(4)


def test_a_lambda_never_passes_for_another(tmp_path):
    small = {"frames.size": 16, "env.count": 2, "steps": 64}
    shaped = small | {"env.wrappers": [lambda env: TransformReward(env, lambda _: 1.0)]}
    assert pixelpg.check(Corners, config=shaped, out=tmp_path / "a.png").random_score < 1
    first = pixelpg.train(lambda: Corners(), config=small, out=tmp_path / "first")
    second = pixelpg.train(start_from=first, config=shaped, out=tmp_path / "second")
    assert pixelpg.evaluate(second, episodes=2).shaped == 2


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"id": TransformReward, "func": abs}, "a function that wraps the environment"),
        ((TransformReward, {"func": 1}), "as its `id` beside the arguments"),
    ],
)
def test_a_wrapper_in_a_form_that_cannot_be_saved_is_refused(entry, words):
    with pytest.raises(pixelpg.InputError, match=words):
        pixelpg.train(Corners, config={"env.wrappers": [entry]})


def test_errors_and_notices_name_arguments(corners, cli, tmp_path, caplog):
    for call, words in [
        (lambda: pixelpg.evaluate(corners, env=Corners, max_steps=0), "`max_steps` should be"),
        (lambda: pixelpg.train("CartPole-v1", out=corners), "another `out`, .* `pixelpg.resume`"),
        (lambda: pixelpg.train("CartPole-v1", device="cuda:99"), 'Use device="auto"'),
        (lambda: pixelpg.plot(corners, tmp_path / "a.png", x="days"), "`x` should be"),
        (lambda: pixelpg.resume(corners, env=Corners, steps=5), "`steps` is the total"),
        (lambda: pixelpg.evaluate(3), "give the path of a run"),
        (lambda: pixelpg.predict(corners, [corner(0)]), "give the path of an image"),
    ]:
        with pytest.raises(pixelpg.InputError, match=words) as caught:
            call()
        assert " --" not in str(caught.value)
    pixelpg.evaluate(corners, env=Corners, episodes=1)
    assert "Raise `episodes`." in caplog.text
    assert "another --out" in cli("train", "CartPole-v1", "--out", corners)[2]


def test_a_users_text_stays_as_it_is():
    with pytest.raises(pixelpg.InputError, match="no run or policy at runs/a --out b"):
        pixelpg.load("runs/a --out b")
