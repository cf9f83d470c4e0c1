import json
import shutil

import pytest
import torch

import pixelpg
from pixelpg.storage.policies import load_policy
from tests.algorithms.team_games import Signal
from tests.toy_games import Corners, Dice


def test_json_is_one_object_and_matches_python(cli, slingshot):
    code, out, _ = cli("eval", slingshot, "--episodes", 30, "--seed", 3, "--json")
    report = json.loads(out)
    assert code == 0 and report == pixelpg.evaluate(slingshot, episodes=30, seed=3)
    assert report["mean"] == pytest.approx(sum(report["returns"]) / 30)
    assert report["ci95"][0] < report["mean"] < report["ci95"][1]
    assert (report["truncated"], report["greedy"]) == (0, False)


def test_all_checkpoints_marks_the_best(cli, corners):
    report = pixelpg.evaluate(corners, env=Corners, episodes=60, all_checkpoints=True)
    untrained, _, last = report.checkpoints
    assert [each["step"] for each in report.checkpoints] == [0, 512, 1024]
    assert untrained["mean"] < 0.4 and not untrained["best"]
    assert last["best"] and last["mean"] == report.mean > 0.9
    assert f"The best is {last['path']}" in cli("eval", corners, "--trust", "--all-checkpoints")[1]


def test_a_damaged_checkpoint_is_left_out(cli, corners, tmp_path):
    run = shutil.copytree(corners, tmp_path / "run")
    last = max((run / "checkpoints").glob("step-*"))
    last.write_bytes(last.read_bytes()[:-100])
    code, out, err = cli("eval", run, "--trust", "--all-checkpoints", "--json")
    assert code == 0 and last.name in err and json.loads(out)["step"] == 512


def test_an_interval_of_no_width_comes_with_a_caution(cli, corners):
    assert "All scored the same" in cli("eval", corners, "--trust", "--greedy")[1]


def test_capped_episodes_are_counted(train):
    report = pixelpg.evaluate(train(Dice, 128), env=Dice, max_steps=5)
    assert set(report.lengths) == {1, 5} and report.truncated == report.lengths.count(5)


def test_atari_scores_are_human_normalised(pong):
    report = pixelpg.evaluate(pong, episodes=2, max_steps=5)
    assert report.returns == [0, 0]
    assert report.human_normalized["value"] == pytest.approx(0.586, abs=1e-3)  # 20.7 of 35.3


def test_each_team_has_its_score(teams):
    assert set(pixelpg.evaluate(teams, env=Signal).teams) == {"speaker", "listener"}


def test_evaluating_during_training_keeps_the_best_and_changes_nothing(train, corners):
    watched = train(Corners, 1024, {"eval.every": 256})
    ours, theirs = (load_policy(run).policies["agent"].state_dict() for run in (watched, corners))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)
    lines = map(json.loads, (watched / "metrics.jsonl").read_text().splitlines())
    scores = {line["step"]: line["eval_score"] for line in lines if "eval_score" in line}
    assert len(scores) == 4
    assert load_policy(watched / "best.safetensors").step == max(scores, key=scores.get)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--env tests.toy_games:Corners"),
        (["--env", "CartPole-v1"], "CartPole-v1"),
        (["--trust", "--episodes", 0], "--episodes"),
        (["--dataset", "logs", "--max-steps", "5"], "plays nothing"),
    ],
)
def test_bad_input_exits_2(cli, corners, flags, message, switch_account):
    switch_account()
    code, out, err = cli("eval", corners, *flags)
    assert (code, out) == (2, "") and message in err.splitlines()[-1]
