"""From folders of runs to tables: of the right episodes, and of like things alone."""

import csv
import functools
import json
import shutil
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import pixelpg
from pixelpg.config.settings import EnvSettings
from pixelpg.envs.identity import identify
from pixelpg.evaluation.tables import write_table
from tests.toy_games import Corners

pytestmark = pytest.mark.usefixtures("brief_trial")
TINY = {"env.count": 2, "learn.rollout_steps": 8, "threads": 1, "model.hidden": [4]}


class Wage(gym.Env):
    """Every step pays the same, whatever is done."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, pay=1.0, length=4, api_key=""):
        self.pay, self.length, self.time = pay, length, 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), self.pay, self.time == self.length, False, {}


def trained(out, game=Wage, settings=None, **options):
    options |= {"config": TINY | (settings or {}), "out": out, "progress": False}
    return pixelpg.train(game, **{"steps": 32} | options).path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two algorithms, two games and two seeds. Each run has another key."""
    top = tmp_path_factory.mktemp("study")
    for algo, pay, seed in np.ndindex(2, 2, 2):
        kwargs = {"pay": 1 + pay, "api_key": f"hush{seed}"}
        algo = ("ppo", "reinforce")[algo]
        out = top / algo / f"pay-{pay}" / f"seed-{seed}"
        trained(out, f"{__file__}:Wage", {"env.kwargs": kwargs}, algo=algo, seed=seed)
    return top


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_two_commands_give_a_table_and_curves_with_no_secret_or_folder(cli, study, tmp_path):
    folders = study / "ppo", study / "reinforce", "--label", "Ours & co", "--label", "Theirs"
    code, out, _ = cli("compare", *folders, "--episodes", 2, "--out", tmp_path / "t.tex")
    table = (tmp_path / "t.tex").read_text()
    assert code == 0 and "held-out" in out and f"pixelpg: {pixelpg.__version__}" in table
    assert [line for line in table.splitlines() if "Ours" in line] == [
        rf"test\_study.py:Wage kwargs.pay={pay} & Ours \& co & 2 & {x} & {x} & {x} \\"
        for pay, x in ((1, 4), (2, 8))
    ]
    assert cli("plot", *folders, "--ylabel", "Pay", "--out", tmp_path / "c.svg")[0] == 0
    drawing = (tmp_path / "c.svg").read_text()
    assert drawing.count(">Theirs<") == drawing.count(">Pay<") == 2
    for shared in (out, table, drawing):
        assert "hush" not in shared and str(Path(__file__).parent) not in shared


def test_eval_takes_folders_and_a_variant_and_goes_on_past_a_broken_run(cli, study, tmp_path):
    runs = shutil.copytree(study / "ppo", tmp_path / "ppo")
    (runs / "pay-1/seed-0/policy.safetensors").write_bytes(b"cut")
    flags = "--set", "env.kwargs.length=10", "--episodes", 2, "--out", tmp_path / "r.csv"
    code, _, err = cli("eval", runs, *flags)
    assert code == 1 and "seed-0" in err.splitlines()[-1]
    found = {row["run"]: float(row["mean"]) for row in rows_of(tmp_path / "r.csv")}
    assert found == {"pay-0/seed-0": 10, "pay-0/seed-1": 10, "pay-1/seed-1": 20}
    code, _, err = cli("eval", runs, "--set", "optim.lr=1")
    assert code == 2 and "optim.lr can't change" in err


def test_perturbed_pictures_reach_the_policy(corners, study, monkeypatch):
    report = pixelpg.evaluate(corners, env=Corners, episodes=16, greedy=True, perturb=True)
    assert len(report.perturbed) == 7 and report.perturbed["brighter_1"] == report.mean == 1
    monkeypatch.setattr("pixelpg.evaluation.evaluate.perturbations", lambda _: {"flip": np.flipud})
    report = pixelpg.evaluate(corners, env=Corners, greedy=True, perturb=True)
    assert report.perturbed == {"flip": 0}
    with pytest.raises(pixelpg.InputError, match="sees no pictures"):
        pixelpg.evaluate(study, perturb=True)


def test_evaluation_has_trainings_cap_and_no_other(tmp_path):
    long = {"env.kwargs.length": 5100, "eval.every": 32, "eval.episodes": 1}
    run = trained(tmp_path / "capped", settings=long | {"env.max_steps": 20})
    assert pixelpg.evaluate(run, episodes=2).returns == [20, 20]
    assert '"eval_score": 20' in (run / "metrics.jsonl").read_text()
    assert pixelpg.evaluate(run, episodes=1, config={"env.max_steps": 0}).returns == [5100]


@pytest.mark.parametrize("episodes", [None, 2])
def test_a_cap_parts_runs_only_if_it_cuts_episodes(tmp_path, episodes):
    for cap in (0, 3, 5):
        trained(tmp_path / str(cap), settings={"env.max_steps": cap})
    report = pixelpg.compare(tmp_path, episodes=episodes)
    games = [(each["env"].rpartition(" ")[2], each["iqm"]) for each in report.groups]
    assert games == [("max_steps=0", 4), ("max_steps=0", 4), ("max_steps=3", 3)]
    assert len(report.comparisons) == 1


def test_an_interrupted_seed_is_left_out_and_one_that_its_hook_ended_is_not(tmp_path):
    def interrupts(_):
        raise KeyboardInterrupt

    trained(tmp_path / "ended", on_update=lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "cut", seed=1, on_update=interrupts)
    report = pixelpg.compare(tmp_path)
    assert report.unfinished == [str(tmp_path / "cut")] and report.groups[0]["seeds"] == 1


def test_two_lambdas_are_not_seeds_of_one_game(tmp_path):
    for seed, pay in enumerate((1, 1, 2)):
        trained(tmp_path / str(seed), lambda: Wage(pay), seed=seed)  # noqa: B023
    groups = pixelpg.compare(tmp_path).groups
    assert [(each["seeds"], each["iqm"]) for each in groups] == [(2, 4), (1, 8)]


def test_a_game_is_its_code_and_arguments_wherever_it_lies(tmp_path):
    def of(game, **settings):
        return identify(EnvSettings(id=game, **settings))

    def made():
        return Wage(2)

    assert of(made) == of(cloudpickle.loads(cloudpickle.dumps(made)))  # as a child process has it
    played = Wage(2)
    played.step(0)
    assert of(played) == of(Wage(2)) != of(Wage(3))
    assert of(functools.partial(Wage, 2)) != of(functools.partial(Wage, 3))
    assert of(lambda: Wage(2)) == of(lambda: Wage(2)) != of(lambda: Wage(3))
    assert of(Wage) == of(Wage, kwargs={"api_key": "a"}) != of(Wage, kwargs={"pay": 2})
    assert of(Wage) != of(Wage, wrappers=[gym.wrappers.ClipAction])
    source = "PAY, A = 1, 0\nB = [5]\nclass Game:\n    def step(self):\n        return PAY + B[A]\n"
    edits = source, f"# Moved.\n{source}OTHER = 2\n", source.replace("+", "-")
    for index, text in enumerate([*edits, source.replace("1", "2"), source.replace("5", "6")]):
        (tmp_path / f"{index}.py").write_text(text)
    first, moved, *edited = (of(f"{tmp_path}/{index}.py:Game") for index in range(5))
    assert first == moved and first not in edited


def test_logs_of_another_variant_support_no_estimate(study, tmp_path):
    one, two = (study / f"ppo/pay-{pay}/seed-0" for pay in range(2))
    logs = pixelpg.collect(two, tmp_path / "logs", episodes=25)
    header = (logs / "dataset.json").read_text()
    assert "hush" not in header and json.loads(header)["env"] == "test_study.py:Wage"
    report = pixelpg.evaluate(one, dataset=logs, out=tmp_path / "t.csv")
    assert report.recommended is None and "other env.kwargs" in report.warnings[0]
    assert rows_of(tmp_path / "t.csv")[0]["mean"] == ""
    report = pixelpg.evaluate(one, dataset=logs, config={"env.kwargs.pay": 2})
    assert report.estimates[report.recommended]["value"] == pytest.approx(8, abs=0.1)
    cut = pixelpg.collect(two, tmp_path / "cut", episodes=25, max_steps=2)
    assert pixelpg.evaluate(two, dataset=cut).recommended is None


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        (".csv", r"'=[a]|\b_%<\n,-1.5,1"),
        (".md", r"| =\[a\]\|\\b\_%\<\\n | -1.5 |"),
        (".tex", r"=[a]\textbar{}\textbackslash{}b\_\%\textless{}\textbackslash{}n & $-$1.5 \\"),
    ],
)
def test_a_users_text_stays_text(tmp_path, suffix, line):
    write_table(tmp_path / f"t{suffix}", [{"name": "=[a]|\\b_%<\n", "score": -1.5}], {"seed": 1})
    assert line in (tmp_path / f"t{suffix}").read_text().splitlines()


def test_a_script_is_its_text_and_the_way_that_it_is_scored(tmp_path):
    def of(text, score):
        (tmp_path / "game.py").write_text(text)
        return identify(EnvSettings(id=str(tmp_path / "game.py"), game={"score": score}))

    assert of("a = 1", "a") == of("a = 1", "a") not in (of("a = 2", "a"), of("a = 1", "-a"))
    assert identify(EnvSettings(id="http://127.0.0.1/game")).code
