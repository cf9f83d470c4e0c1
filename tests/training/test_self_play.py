import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import pixelpg
from pixelpg.agent import Agent
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import RunFolder
from tests.plans import plan_for, trainer_for
from tests.rival_games import SEATS, Nim, RockPaperScissors, Scripted, Turns, take_one, take_three

NIM = "tests.rival_games:Nim"
BRIEF = {"env.count": 4, "learn.rollout_steps": 16, "eval.episodes": 16, "eval.every": 128}


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    config = {
        "learn.rollout_steps": 16,
        "eval.every": 4096,
        "learn.entropy": 0.05,
        "optim.lr": 5e-3,
    }
    return pixelpg.train(NIM, steps=8192, config=config, out=tmp_path_factory.mktemp("nim") / "run")


def decisions(settings, collections=1):
    """For each seat: the state of each decision that is learned from, and its return."""
    settings = {"env.count": 1, "learn.rollout_steps": 8} | settings
    trainer = trainer_for(plan_for(settings, Scripted))
    found = [[], []]
    for _ in range(collections):
        (rollout,) = trainer.collector.collect()[0].values()
        returns, states = rollout.returns(0.5, 1), rollout.inputs.obs[0].argmax(-1) // 2
        for t, seat in rollout.live[:-1].nonzero().tolist():
            found[seat].append((int(states[t, seat]), float(returns[t, seat])))
    return found


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_a_seat_earns_what_comes_until_its_next_decision(algo):
    black, white = decisions({"algo": algo})
    assert black[:2] == [(0, 0), (3, -8)]  # 4 on white's turn, and then half of -8
    assert white[:2] == [(1, 0), (2, 8)]  # it moves twice, and wins on black's turn


def test_a_decision_whose_outcome_is_still_to_come_is_not_learned_from():
    black, white = decisions({"learn.rollout_steps": 2}, collections=2)
    assert black == [(3, -8)] and white == [(1, -4), (2, 8)]


def test_a_time_limit_leaves_each_seat_a_value_to_bootstrap_from():
    settings = {"env.count": 1, "learn.rollout_steps": 4, "env.max_steps": 2}
    (rollout,) = trainer_for(plan_for(settings, Scripted)).collector.collect()[0].values()
    returns = pixelpg.parts.lambda_returns(
        rollout.reward, rollout.terminated, rollout.live, torch.ones_like(rollout.reward), 0.5, 1
    )
    assert rollout.live[0].all() and returns[0].tolist() == [4.5, -3.5]


def test_it_learns_when_to_move_twice(nim):
    agent = pixelpg.load(nim)
    # Whoever moves can always win, so any move that hands the turn over loses.
    for stones, winning in {1: 0, 2: 1, 3: 2, 4: 2, 5: 2, 6: 2, 7: 2}.items():
        seen = {"observation": 2 * stones + 1, "action_mask": np.int8(np.arange(3) < stones)}
        assert all(agent.act({seat: seen}, greedy=True)[seat] == winning for seat in SEATS)


def test_the_score_is_the_share_of_wins_against_random_play(nim, tmp_path):
    last = RunFolder(nim).read_metrics()[-1]
    assert nim.score == last["score"] > nim.random_score + 0.1 and 0.3 < last["against_best"] < 0.7
    assert f"It wins {nim.score:.0%}" in nim.diagnosis and "likely cause" not in nim.diagnosis
    assert load_policy(nim.path / "best.safetensors").step == last["best_step"] > 512
    assert "best earlier self" in pixelpg.plot(nim, tmp_path / "plot.svg").read_text()
    stopped = pixelpg.train(NIM, stop_at=0.1, config=BRIEF, out=tmp_path / "stopped")
    assert stopped.steps == 64


def test_rock_paper_scissors_stays_near_a_third_each(tmp_path):
    run = pixelpg.train(RockPaperScissors, steps=8000, out=tmp_path / "run")
    seen = dict.fromkeys(RockPaperScissors.possible_agents, np.zeros(1))
    for prediction in pixelpg.load(run).predict(seen).values():
        assert prediction.probabilities == pytest.approx([1 / 3] * 3, abs=0.1)


def test_seats_that_see_alike_get_a_network_each():
    assert list(plan_for({}, Nim).specs.teams) == ["players"]
    assert list(plan_for({}, RockPaperScissors).specs.teams) == ["player_0", "player_1"]


@pytest.mark.parametrize("settings", [{"model.core": "lstm"}, {"algo": "dqn", "dqn.warmup": 32}])
def test_it_resumes_bit_for_bit(settings, tmp_path):
    def train(name, **more):
        return pixelpg.train(NIM, steps=384, config=BRIEF | settings, out=tmp_path / name, **more)

    train("halves", on_update=lambda update: update.step >= 192)
    runs = train("whole"), pixelpg.resume(tmp_path / "halves")
    whole, resumed = (load_policy(run).policies["players"].state_dict() for run in runs)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    logs = [[line | {"seconds": 0} for line in RunFolder(run).read_metrics()] for run in runs]
    assert logs[0] == logs[1]


def test_a_seat_remembers_its_own_turns_alone():
    settings = {"env.count": 1, "learn.rollout_steps": 8, "model.core": "lstm", "learn.average": 0}
    trainer = trainer_for(plan_for(settings, Scripted))
    (policy,) = trainer.policies.values()
    policy.value_scale.variance.fill_(1)
    (rollout,) = trainer.collector.collect()[0].values()
    acted, live = rollout.acted.value, rollout.live
    assert torch.allclose(policy(rollout.inputs).value[live], acted[live], atol=1e-6)
    agent, game, values = Agent(trainer.saved_policy()), Scripted(), []
    game.reset()
    for _ in range(4):
        seat = game.agent_selection
        values.append(agent.predict({seat: game.observe(seat)})[seat].value)
        game.step(0)
    assert values == pytest.approx(acted[[0, 0, 1, 1], [0, 1, 1, 0]].tolist(), abs=1e-6)


def test_seats_are_taken_in_turn_against_any_opponent(nim, cli):
    code, out, _ = cli("eval", nim.path, "--against", "tests.rival_games:take_one", "--json")
    report = json.loads(out)
    assert code == 0 and report["wins"] + report["losses"] == 20 and not report["draws"]
    assert report["seats"]["black"]["wins"] == 10  # whoever starts can always win
    mirror = pixelpg.evaluate(nim, against=nim, episodes=100, greedy=True)
    assert mirror.seats["black"]["wins"] == 50 and mirror.seats["white"]["losses"] > 40
    assert mirror.shares_ci95["wins"][0] < 0.5 < mirror.shares_ci95["wins"][1]
    assert pixelpg.evaluate(nim).against == "random"


@pytest.mark.parametrize(
    ("against", "error", "words"),
    [
        (take_three, pixelpg.RunError, "take_three, as .*, made the illegal move 2"),
        (lambda seen: "left", pixelpg.RunError, "gave 'left'"),
        (lambda seen: 1 / 0, pixelpg.RunError, "ZeroDivisionError"),
        ("rnadom", pixelpg.InputError, "no run or function rnadom"),
    ],
)
def test_a_bad_opponent_is_named(nim, against, error, words):
    with pytest.raises(error, match=words):
        pixelpg.evaluate(nim, against=against)


def test_a_run_of_another_game_is_no_opponent(nim, tmp_path):
    other = pixelpg.train(Scripted, steps=1, config=BRIEF, out=tmp_path / "other")
    with pytest.raises(pixelpg.InputError, match=r"was trained on .*Scripted"):
        pixelpg.evaluate(nim, against=other)


def test_a_match_is_filmed(nim, tmp_path):
    lengths = pixelpg.evaluate(nim, against=take_one, episodes=2).lengths
    film = pixelpg.record(nim, tmp_path / "a.gif", against=take_one, episodes=2, overlay="policy")
    assert Image.open(film).n_frames == sum(lengths)


def test_pettingzoos_board_games_train_as_they_come(tmp_path):
    run = pixelpg.train("classic/tictactoe_v3", steps=1, config=BRIEF, out=tmp_path / "run")
    assert pixelpg.evaluate(run, env="pettingzoo.classic.tictactoe_v3:env", against=run, episodes=2)
    specs = load_policy(run).specs
    assert specs.rivals and specs.turns and specs.pictures[0].shape == (3, 3, 2)


def test_agents_that_cooperate_are_no_rivals():
    assert not plan_for({}, "mpe2.simple_spread_v4:env").specs.rivals


class Rare(Turns):
    """One move decides it, and most games are blank."""

    def __init__(self, *outcomes, seats=SEATS):
        self.outcomes, self.possible_agents = outcomes, list(seats)

    def move(self, seat, action):
        drawn = self.rng.integers(len(self.outcomes) * 100)
        return None, self.outcomes[drawn] if drawn < len(self.outcomes) else [0] * len(self.agents)


@pytest.mark.parametrize(
    ("outcomes", "rivals"),
    [([(1, 0), (0, 1)], True), ([(1, 1)], False), ([(1, 0)], False), ([(0, 0)], False)],
)
def test_rare_scores_tell_rivals_from_partners(outcomes, rivals):
    assert plan_for({}, partial(Rare, *outcomes)).specs.rivals == rivals


class Solitaires(Turns):
    """Each seat passes or fails by its own luck."""

    def __init__(self, chance, failure):
        self.chance, self.failure, self.possible_agents = chance, failure, list(SEATS)

    def move(self, seat, action):
        return None, np.where(self.rng.random(2) < self.chance, 1, self.failure).tolist()


@pytest.mark.parametrize(("chance", "failure"), [(0.5, 0), (0.07, 0), (0.07, -1), (0.9, -1)])
def test_agents_that_pass_or_fail_alone_are_no_rivals(chance, failure):
    assert not plan_for({}, partial(Solitaires, chance, failure)).specs.rivals


def test_partners_win_together_and_equals_are_even(tmp_path):
    class Table(Rare):
        def move(self, seat, action):
            return None, self.outcomes[0]

    for name, (outcome, share) in {
        "pairs": ((1, -1) * 2, 0.5),
        "one": ((3, -1, -1, -1), 0.25),
    }.items():
        game = partial(Table, outcome, seats="nesw")
        run = pixelpg.train(game, steps=128, config=BRIEF, out=tmp_path / name)
        assert (run.score, RunFolder(run).read_metrics()[-1]["against_best"]) == (share, 0.5)


def test_an_opponents_luck_repeats(nim):
    def lucky(seen):
        return np.random.choice(np.flatnonzero(seen["action_mask"]))

    first, second = (pixelpg.evaluate(nim, against=lucky, episodes=40).lengths for _ in range(2))
    assert first == second


def test_a_seat_is_not_played_without_its_mask(nim):
    with pytest.raises(pixelpg.InputError, match="legal moves"):
        pixelpg.load(nim).act({"black": {"observation": 3}})
