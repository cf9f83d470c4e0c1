import json

import onnx
import pytest
import torch
from gymnasium import spaces

import pixelpg
from pixelpg.exporting.write import export
from pixelpg.planning.inherit import user_layer
from pixelpg.storage.policies import load_policy
from tests.algorithms.rig import SMALL, Rig
from tests.algorithms.team_games import Game, Signal, together
from tests.plans import plan_for

COLOURS = together("red_0", "red_1", "blue_0", actions={"blue_0": spaces.Discrete(3)})


def comings_and_goings():
    spans = {"a_0": (0, 1), "a_1": (0, 2), "a_2": (0, 2), "a_3": (2, 4)}
    return Game(spans, cut=["a_1"], vanish=["a_2"])


def train(env, out, algo="ppo", steps=64, seed=0, **settings):
    config = user_layer(None, SMALL, settings)
    return pixelpg.train(env, algo, config=config, steps=steps, seed=seed, out=out, progress=False)


def last_line(run):
    return json.loads((run.path / "metrics.jsonl").read_text().splitlines()[-1])


def same_weights(run, other, team):
    ours, theirs = (load_policy(each).policies[team].state_dict() for each in (run, other))
    return all(torch.equal(ours[key], theirs[key]) for key in ours)


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (COLOURS, {}, {"red": "red_0 red_1", "blue": "blue_0"}),
        (COLOURS, {"sharing": "none"}, {name: name for name in ("red_0", "red_1", "blue_0")}),
        (together(0, 1), {}, {"agents": "0 1"}),
        (together("a", "b", "c"), {"teams.x.agents": ["c", "a"]}, {"x": "c a", "b": "b"}),
        (together("a1", "a2", actions={"a2": spaces.Discrete(5)}), {}, {"a1": "a1", "a2": "a2"}),
        (
            together("a_1_0", "a_1", "a_2", actions={"a_2": spaces.Discrete(5)}),
            {},
            {name: name for name in ("a_1_0", "a_1", "a_2")},
        ),
    ],
)
def test_agents_are_grouped_into_teams(env, settings, expected):
    teams = plan_for(settings, env).specs.teams
    assert {name: " ".join(team.agents) for name, team in teams.items()} == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"teams.read.frozen": True}, "Did you mean 'red'"),
        ({"teams.x.agents": ["red_7"]}, "red_7"),
        ({"teams.x.agents": ["red_0"], "teams.y.agents": ["red_0"]}, "in one team"),
        ({"teams.x.agents": ["red_0", "blue_0"]}, "different spaces"),
        ({"teams.blue_0.agents": ["red_0"], "sharing": "none"}, "Rename the team"),
        ({"teams.red.frozen": True, "teams.blue.frozen": True}, "every team is frozen"),
        ({"teams.red.learn.rollout_steps": 3}, "all teams share"),
        ({"teams.red.optim.lr": -1}, "teams.red.optim.lr"),
        ({"teams.red.load": "no/such/run"}, "no/such/run"),
        ({"env.from_pixels": True}, "from_pixels"),
    ],
)
def test_bad_teams_are_refused_at_the_start(settings, cause, tmp_path):
    with pytest.raises(pixelpg.InputError, match=cause):
        train(COLOURS, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_agents_that_come_and_go_keep_the_row_contract():
    rollout = Rig(comings_and_goings, settings={"env.count": 1}).collect()

    def by_agent(flags):
        return ["".join(".x"[flag] for flag in column) for column in flags[:8].T.tolist()]

    assert by_agent(rollout.live) == ["x...x...", "xx..xx..", "xx..xx..", "..xx..xx"]
    assert by_agent(rollout.inputs.first) == ["x...x..."] * 3 + ["..x...x."]
    assert by_agent(rollout.terminated) == ["x...x...", "........", ".x...x..", "...x...x"]
    assert rollout.inputs.obs[0][2, 1].tolist() == [2, 2]  # what the time limit cut off
    assert torch.equal(rollout.reward[:8], rollout.live[:8] * torch.tensor([1.0, 2, 3, 4]))


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce", "dqn"])
def test_every_algorithm_trains_teams_and_scores_the_mean_over_agents(algo, tmp_path):
    settings = {"teams.early.agents": ["a_0", "a_1", "a_2"], "learn.rollout_steps": 1}
    run = train(comings_and_goings, tmp_path / "run", algo, **settings, **{"dqn.batch": 4})
    line = last_line(run)
    assert (run.score, line["a/score"]) == (19 / 4, 8)
    assert line["early/score"] == pytest.approx(11 / 3)
    assert line["a/grad_norm"] > 0 and "early/loss" in line
    assert pixelpg.evaluate(run, env=comings_and_goings, episodes=2).returns == [19 / 4] * 2


def test_each_team_has_its_own_settings(tmp_path):
    own = {"teams.blue": {"optim": {"lr": 0.5}, "model": {"core": "lstm"}, "ppo": {"epochs": 3}}}
    run = train(COLOURS, tmp_path / "run", **own)
    line, policies = last_line(run), load_policy(run).policies
    assert [line[f"{team}/lr"] for team in ("red", "blue")] == [1e-3, 0.5]
    assert [line[f"{team}/epochs"] for team in ("red", "blue")] == [1, 3]
    assert [policies[team].carry_size > 0 for team in ("red", "blue")] == [False, True]


def test_a_team_is_loaded_and_frozen_while_another_learns(tmp_path):
    earlier = train(COLOURS, tmp_path / "earlier", seed=1, **{"model.normalize_inputs": True})
    teams = {"red": {"load": earlier.path, "frozen": True}, "blue": {"load": earlier.path}}
    run = train(COLOURS, tmp_path / "run", teams=teams)
    assert same_weights(run, earlier, "red") and not same_weights(run, earlier, "blue")
    assert "red/score" in last_line(run) and "red/loss" not in last_line(run)
    old, new = (load_policy(x).policies["blue"].value_head.weight for x in (earlier, run))
    assert (old - new).abs().max() < 0.01  # two steps on from where it was

    earlier.path.rename(tmp_path / "moved")  # the run holds its own copy
    pixelpg.resume(run, steps=128, env=COLOURS, progress=False)
    assert same_weights(run, tmp_path / "moved", "red")


def test_a_team_that_does_not_fit_its_earlier_run_is_refused(tmp_path):
    earlier = train(together("red_0"), tmp_path / "earlier").path
    with pytest.raises(pixelpg.InputError, match="other actions than team"):
        train(COLOURS, tmp_path / "run", teams={"blue": {"load": earlier, "frozen": True}})
    with pytest.raises(pixelpg.InputError, match="frozen=true"):
        train(COLOURS, tmp_path / "run", "dqn", teams={"red": {"load": earlier}})
    run = train(COLOURS, tmp_path / "run", "dqn", teams={"red": {"load": earlier, "frozen": True}})
    assert same_weights(run, earlier, "red")


@pytest.mark.parametrize("make", [COLOURS, comings_and_goings, together(0, 1), Signal])
def test_a_loaded_agent_takes_and_gives_dicts(make, tmp_path):
    agent, env = pixelpg.load(train(make, tmp_path / "run", **{"model.core": "lstm"})), make()
    observations, _ = env.reset(seed=0)
    agent.reset()
    while env.agents:
        actions = agent.act({name: observations[name] for name in env.agents})
        assert list(actions) == env.agents
        assert all(env.action_space(name).contains(action) for name, action in actions.items())
        observations, *_ = env.step(actions)


def test_a_loaded_agent_obeys_masks_by_name_and_refuses_strangers(tmp_path):
    agent = pixelpg.load(train(COLOURS, tmp_path / "run"))
    observations, _ = COLOURS().reset()
    masks = {"red_0": [0, 1], "red_1": [1, 0], "blue_0": [0, 0, 1]}
    for _ in range(5):
        assert agent.act(observations, masks) == {"red_0": 1, "red_1": 0, "blue_0": 2}
    with pytest.raises(pixelpg.InputError, match="dicts by agent name"):
        agent.act(observations["red_0"])
    with pytest.raises(pixelpg.InputError, match="green_0"):
        agent.act({"green_0": observations["red_0"]})


CENTRAL = {"learn.central_critic": True, "model.separate_critic": True}


def decision(policy, seen):
    output = policy(seen._replace(obs=seen.obs[: len(policy.team.inputs)]))
    return output.distribution.log_probs, output.value


def test_a_central_critic_sees_the_other_agents_and_its_actor_does_not():
    rig = Rig(together("a_1", "a_2", "b"), settings=CENTRAL | {"env.count": 1}).scramble()
    seen = rig.collect().inputs
    own, others = seen.obs
    assert own[1].tolist() == [[1, 1], [2, 1]]
    assert others[1].tolist() == [[2, 1, 3, 1], [1, 1, 3, 1]]
    log_probs, value = decision(rig.policy, seen)
    blind_log_probs, blind_value = decision(rig.policy, seen._replace(obs=(own, 0 * others)))
    assert torch.equal(log_probs, blind_log_probs) and not torch.allclose(value, blind_value)


@pytest.mark.parametrize(
    ("env", "settings"), [(together("a"), {}), (COLOURS, {"model.separate_critic": False})]
)
def test_a_central_critic_needs_other_agents_and_a_network_of_its_own(env, settings):
    assert len(Rig(env, settings=CENTRAL | settings).policy.team.inputs) == 1


@pytest.mark.parametrize("central_before", [False, True])
def test_a_loaded_team_acts_the_same_when_its_critic_sees_more_or_less(central_before, tmp_path):
    before, after = (CENTRAL | {"learn.central_critic": x == central_before} for x in (True, False))
    earlier = train(COLOURS, tmp_path / "earlier", **before, **{"optim.lr": 0.1})
    teams = {"red": {"load": earlier.path, "frozen": True}, "blue": {"load": earlier.path}}
    run = train(COLOURS, tmp_path / "run", teams=teams, **after)
    old, new = (load_policy(each).policies["red"] for each in (earlier, run))
    seen = Rig(COLOURS, settings=CENTRAL).collect().inputs
    assert len(old.team.inputs) != len(new.team.inputs)
    assert torch.equal(decision(old, seen)[0], decision(new, seen)[0])


def test_a_team_with_a_central_critic_plays_and_exports_on_its_own_observations(tmp_path):
    run = train(Signal, tmp_path / "run", **CENTRAL)
    observations, _ = Signal().reset(seed=0)
    assert list(pixelpg.load(run).act({"listener_0": observations["listener_0"]})) == ["listener_0"]
    exported = export(run, tmp_path / "roles.onnx")
    inputs = {each.name for each in onnx.load(exported).graph.input}
    assert inputs == {"speaker.observation", "listener.observation"}


def test_two_roles_agree_on_a_signal_unless_the_speaker_is_frozen(tmp_path):
    def score(frozen):
        settings = {"env.count": 16, "teams.speaker.frozen": frozen, "optim.lr": 0.02}
        settings |= {"ppo.epochs": 4, "model.activation": "relu"}
        run = train(Signal, tmp_path / str(frozen), steps=3000, **settings)
        return pixelpg.evaluate(run, env=Signal, episodes=128).mean

    assert score(frozen=False) > 0.9
    assert score(frozen=True) < 0.65


@pytest.mark.parametrize(
    "name", ["butterfly/cooperative_pong_v6", "pettingzoo.butterfly:cooperative_pong_v6"]
)
def test_a_game_that_draws_only_when_it_renders_is_not_seen_black(name, brief_trial):
    settings = {"env.count": 1, "learn.rollout_steps": 4, "frames.size": 36}
    pictures = Rig(name, settings=settings).collect().inputs.obs[0]
    assert pictures[0].any() and not torch.equal(pictures[0], pictures[-1])


def test_a_pettingzoo_pixel_game_trains_evaluates_and_records(cli, tmp_path, brief_trial):
    run, film = tmp_path / "run", tmp_path / "play.gif"
    settings = ["env.count=1", "learn.rollout_steps=8", "frames.size=36", "env.backend=serial"]
    flags = [f"--set={setting}" for setting in settings]
    assert cli("train", "butterfly/cooperative_pong_v6", "--steps=8", "--out", run, *flags)[0] == 0
    (team,) = load_policy(run).specs.teams.values()
    assert (team.agents, team.inputs[0].kind) == (("paddle_0", "paddle_1"), "picture")
    code, out, _ = cli("eval", run, "--episodes=1", "--max-steps=4", "--json")
    assert (code, len(json.loads(out)["returns"])) == (0, 1)
    assert cli("record", run, "--episodes=1", "--max-steps=4", "--out", film)[0] == 0
    assert film.read_bytes().startswith(b"GIF8")
