import numpy as np
import pytest
import torch
from gymnasium import spaces

import pixelpg
from tests.algorithms.rig import SMALL, Noise, Rig
from tests.algorithms.team_games import Signal, together

LINE = {"a": ["b"], "b": ["c", "a"], "c": ["b"]}  # d stands alone
ACTIONS = {"b": spaces.Discrete(3), "c": spaces.Discrete(4)}
ROW = together("a", "b", "c", "d", actions=ACTIONS, neighbours=LINE, cut="abcd")
UNIFORM = {"a": [1 / 3] * 2, "b": [1 / 4] * 3 + [1 / 2], "c": [1 / 3] * 2}


def prints_of(agent, probabilities):
    return torch.cat([probabilities[other][..., :-1] for other in LINE[agent]], -1)


@pytest.mark.parametrize("backend", ["serial", "process"])
def test_fingerprints_in_training_are_the_neighbours_previous_probabilities(backend):
    settings = {"neighbours.fingerprints": True, "env": {"count": 2, "backend": backend}}
    rig = Rig(ROW, "a2c", settings | {"optim.lr": 0.1})
    for name, rollout in rig.collect_all().items():  # so that no policy is uniform
        rig.trainer.team_learners[name].learn(rollout, 0.0)
    rollouts = rig.collect_all()
    rig.trainer.collector.close()
    probabilities = {n: r.acted.distribution.log_probs[:, :, 0].exp() for n, r in rollouts.items()}
    for agent in LINE:
        given, first = rollouts[agent].inputs.obs[1], rollouts[agent].inputs.first
        previous, uniform = prints_of(agent, probabilities)[:-1], torch.tensor(UNIFORM[agent])
        assert first[1:].any() and (previous - uniform).abs().max() > 0.02
        torch.testing.assert_close(given[1:], torch.where(first[1:, :, None], uniform, previous))
    assert len(rollouts["d"].inputs.obs) == 1


def test_fingerprints_after_load_are_the_neighbours_previous_probabilities(tmp_path):
    config = SMALL | {"neighbours.fingerprints": True, "optim.lr": 0.1}
    run = pixelpg.train(ROW, "a2c", config=config, steps=32, out=tmp_path / "run", progress=False)
    agent, env, given, made = pixelpg.load(run), ROW(), {}, {}
    for name, actor in agent._actors.items():

        def spy(_, arguments, output, name=name):
            given[name] = arguments[0].obs[-1].flatten().tolist()
            made[name] = output.distribution.log_probs.flatten().exp()

        actor.policy.register_forward_hook(spy)
    for _ in range(2):
        (observations, _), expected = env.reset(), UNIFORM
        agent.reset()
        while env.agents:
            observations, *_ = env.step(agent.act(observations))
            assert all(given[name] == pytest.approx(expected[name]) for name in LINE)
            expected = {name: prints_of(name, made).tolist() for name in LINE}
            assert expected["b"] != pytest.approx(UNIFORM["b"], abs=0.02)


def test_observations_and_rewards_fade_with_distance_and_scores_stay_raw():
    links = {"observations": True, "rewards": True, "discount": 0.5}
    rollouts, episodes, _ = Rig(ROW, "a2c", {"neighbours": links}).trainer.collector.collect()
    assert rollouts["b"].inputs.obs[1][2, 0].tolist() == [1.5, 1, 0.5, 1]
    assert [rollouts[agent].reward[0, 0] for agent in "abcd"] == [2.75, 4, 4.25, 4]
    assert episodes[0].team_scores == {"a": 3, "b": 6, "c": 9, "d": 12}


def test_the_users_graph_wins_and_a_shared_team_pads_with_zeros():
    env = together("s1", "s2", "s3", neighbours={"s1": ["s2"]})
    links = {"observations": True, "graph": {"s1": ["s3"], "s2": ["s1", "s3"]}}
    seen = Rig(env, "a2c", {"neighbours": links, "env.count": 1}).collect().inputs
    assert seen.obs[1][1].tolist() == [[3, 1, 0, 0], [1, 1, 3, 1], [0, 0, 0, 0]]


def test_neighbours_may_be_sets_or_arrays_of_numbered_agents():
    env = together(0, 1, 2, neighbours={0: {2, 1}, 1: np.array([2, 0])})
    specs = Rig(env, "a2c", {"neighbours.rewards": True}).trainer.plan.specs
    assert specs.neighbours == {"0": ("1", "2"), "1": ("2", "0")}


@pytest.mark.parametrize(
    ("env", "graph", "cause"),
    [
        (Noise, {}, "several agents"),
        (Noise, {"agent": ["agent"]}, "several agents"),
        (together("a", "b"), {}, "Set neighbours.graph"),
        (together("a", "b"), {"a": []}, "links some"),
        (together("a", "b", neighbours=[("a", "b")]), {}, "a dict"),
        (together("a", "b", neighbours={"a": "b"}), {}, "a list"),
        (ROW, {"a": ["e"]}, r"names \['e'\]"),
        (ROW, {"a": ["a"]}, "and not a"),
        (ROW, {"a": ["b", "b"]}, "each once"),
        (Signal, {"listener_0": ["speaker_0"]}, "fingerprints=false"),
    ],
)
def test_a_graph_that_cannot_work_is_refused_at_the_start(env, graph, cause, tmp_path):
    with pytest.raises(pixelpg.InputError, match=cause):
        pixelpg.train(env, preset="ma2c", config={"neighbours.graph": graph}, out=tmp_path / "run")
