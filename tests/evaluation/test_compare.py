import csv
import json
import shutil

import pytest
from matplotlib.figure import Figure
from PIL import Image

from pixelpg.algorithms import learner_tables
from pixelpg.config.layers import validate
from pixelpg.evaluation.groups import read_histories
from pixelpg.evaluation.plot import _curve
from pixelpg.storage.runs import Baseline, RunFolder, save_baseline
from tools.examples import evaluate_runs

ODD_NAME = r"=SUM(1) $\frac$"


@pytest.fixture
def runs(tmp_path):
    """Make a run folder for each score, on seeds 0 and up. Each climbs to its score and stays."""

    def make(name, scores, **settings):
        for seed, score in enumerate(scores):
            folder = RunFolder(tmp_path / f"{name}-{seed}")
            folder.path.mkdir()
            folder.write_config(
                validate({"algo": "ppo", "seed": seed, **settings}, learner_tables())
            )
            lines = (
                {"step": 100 * i, "seconds": i, "episodes": 10 * i}
                | dict.fromkeys(("score", "episode_return"), score - max(30 - i, 0))
                for i in range(1, 41)
            )
            folder.inside("metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return sorted(tmp_path.glob(f"{name}-*"))

    return make


def compared(cli, *paths):
    code, out, err = cli("compare", *paths, "--json")
    assert code == 0, err
    return json.loads(out)


def test_runs_are_grouped_by_their_settings_across_seeds(cli, runs):
    slow = runs("slow", [1, 2, 3, 4, 5], optim={"lr": 0.1})
    fast = runs("fast", [6, 7, 8, 12, 100], optim={"lr": 0.5})
    report = compared(cli, *slow, *fast)
    iqms = {group["label"]: group["iqm"] for group in report["groups"]}
    assert iqms == {"ppo optim.lr=0.1": 3, "ppo optim.lr=0.5": 9}
    (contest,) = report["comparisons"]
    assert (contest["first"], contest["verdict"]) == ("ppo optim.lr=0.5", "better")
    assert contest["probability_of_improvement"] == 1


def test_overlapping_groups_are_not_told_apart(cli, runs):
    report = compared(cli, *runs("a", [1, 3, 5, 7, 9]), *runs("b", [2, 4, 6, 8, 10], algo="a2c"))
    assert report["comparisons"][0]["verdict"] == "no clear difference"


def test_too_few_seeds_give_no_verdict_and_copies_do_not_help(cli, runs):
    paths = [*runs("a", [1, 2]), *runs("b", [8, 9], algo="a2c")]
    for copy in "xy":
        paths += [*runs(f"a{copy}", [1, 2]), *runs(f"b{copy}", [8, 9], algo="a2c")]
    code, out, err = cli("compare", *paths)
    assert code == 0 and "too few seeds to tell" in out and "counts once" in err


def test_three_seeds_say_what_they_show(cli, runs):
    low, high = runs("a", [1, 2, 6]), runs("b", [7, 8, 9], algo="a2c")
    out = cli("compare", *low, *high)[1]
    assert "runs from 7 to 9" in out and "ahead on every seed" in out and "1 time in 10" in out
    assert "95%" not in out and "too few" not in out
    report = compared(cli, *low, *runs("c", [3, 4, 5], algo="dqn"))
    assert report["comparisons"][0]["verdict"].endswith("ahead in 6 of 9 pairs of runs")


def test_only_atari_games_are_pooled(cli, runs):
    human_pong = runs("pong", [14.6] * 3, env={"id": "ALE/Pong-v5"})
    random_breakout = runs("breakout", [1.7] * 3, env={"id": "ALE/Breakout-v5"})
    atari, other = compared(cli, *human_pong, *random_breakout, *runs("sling", [7]))["groups"]
    assert atari["iqm"] == pytest.approx(0.5) and len(atari["runs"]) == 6
    assert (other["iqm"], other["ci95"]) == (7, None)


@pytest.mark.parametrize("axis", ["steps", "seconds"])
def test_a_plot_has_a_curve_for_each_group_and_names_stay_text(cli, runs, tmp_path, axis):
    paths = *runs("a", [1, 2, 3]), *runs(ODD_NAME, [5], algo="dqn")
    assert cli("plot", *paths, "--x", axis, "--out", tmp_path / "new/p.svg")[0] == 0
    drawing = (tmp_path / "new/p.svg").read_text()
    assert all(text in drawing for text in ("ppo (3 runs)", f"dqn ({ODD_NAME}-0)", axis.title()))


def test_a_run_with_no_episode_yet_is_plotted_but_not_compared(cli, pong, tmp_path):
    code, _, err = cli("plot", pong, "--out", tmp_path / "p.png")
    assert code == 0 and "no episode has ended" in err
    with Image.open(tmp_path / "p.png") as image:
        assert image.format == "PNG"
    assert cli("compare", pong)[0] == 2


def test_a_folder_of_runs_becomes_a_table_whose_names_stay_text(
    slingshot, corners, tmp_path, switch_account
):
    switch_account()
    shutil.copytree(slingshot, tmp_path / "runs" / ODD_NAME)
    shutil.copytree(corners, tmp_path / "runs/untrusted")
    assert evaluate_runs.main([str(tmp_path / "runs"), "--out", str(tmp_path / "scores")]) == 1
    (row,) = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert row["run"] == f"'{ODD_NAME}"
    assert float(row["low"]) < float(row["mean"]) < float(row["high"])
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_marks_random_play_and_draws_any_metric(cli, runs, tmp_path):
    (run,), out = runs("only", [5]), tmp_path / "p.svg"
    save_baseline(RunFolder(run), Baseline(-20.0, 1.0, 9))
    assert cli("plot", run, "--out", out)[0] == 0 and "random play" in out.read_text()
    assert cli("plot", run, "--y", "episodes", "--out", out)[0] == 0
    assert "episodes" in out.read_text() and "random play" not in out.read_text()
    code, _, err = cli("plot", run, "--y", "episods", "--out", out)
    assert code == 2 and "Did you mean 'episodes'" in err


def test_a_label_names_every_setting_that_differs_or_else_a_run(cli, runs):
    plain = runs("plain", [1])
    three = runs("three", [2], optim={"lr": 0.5}, ppo={"epochs": 9}, frames={"stack": 3})
    labels = [group["label"] for group in compared(cli, *plain, *three)["groups"]]
    assert "ppo frames.stack=3 optim.lr=0.5 ppo.epochs=9" in labels
    more = runs("more", [3], steps=7, env={"count": 3})
    labels = [group["label"] for group in compared(cli, *plain, *three, *more)["groups"]]
    assert f"ppo as in {more[0].name}" in labels


def test_a_seed_in_a_long_last_episode_stays_in_the_curve(runs):
    paths = runs("a", [2, 10])
    log = paths[1] / "metrics.jsonl"
    going_on = {"step": 4000, "seconds": 40, "episodes": 350, "score": 10}
    log.write_text("\n".join([*log.read_text().splitlines()[:35], json.dumps(going_on)]))
    line = _curve(Figure().add_subplot(), read_histories(paths), "steps", "red")
    assert line.get_ydata()[-1] == 6
