"""Files of every format version that was ever written must still open."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pixelpg
from pixelpg.storage.archive import load_archive, save_archive
from pixelpg.storage.runs import RunFolder
from tools.checks.make_fixtures import CURRENT

VERSIONS = sorted((Path(__file__).parents[1] / "fixtures").glob("formats-*"))
every_version = pytest.mark.parametrize("fixtures", VERSIONS, ids=lambda path: path.name)


def test_todays_formats_have_fixtures():
    assert CURRENT in VERSIONS, "run python tools/checks/make_fixtures.py"


@every_version
def test_a_run_opens_and_resumes(fixtures, tmp_path):
    run = shutil.copytree(fixtures / "run", tmp_path / "run")
    assert pixelpg.load(run).act(np.zeros(4, np.float32)) in (0, 1)
    pixelpg.resume(run, steps=64)
    lines = RunFolder(run).read_metrics()
    assert [line["step"] for line in lines] == [16, 32, 48, 64]
    assert lines[:2] == RunFolder(fixtures / "run").read_metrics()


@every_version
def test_a_policy_still_gives_the_probabilities_that_its_dataset_logged(fixtures):
    report = pixelpg.evaluate(fixtures / "policy.safetensors", dataset=fixtures / "dataset")
    assert report["episodes"] == 3
    assert report["mean_weight"] == pytest.approx(1, abs=1e-3)
    assert abs(report["log_likelihood"] - np.log(1 / 90)) > 0.01  # so a blank policy would fail


def test_a_dataset_in_a_newer_format_is_refused_with_its_version(tmp_path):
    dataset = shutil.copytree(CURRENT / "dataset", tmp_path / "dataset")
    (dataset / "dataset.json").write_text('{"version": 99}')
    with pytest.raises(pixelpg.InputError, match="format 99"):
        pixelpg.evaluate(CURRENT / "policy.safetensors", dataset=dataset)


def test_a_run_that_names_slingshot_by_its_old_path_plays_and_resumes(tmp_path):
    old = "pixelpg.envs.slingshot.env:SlingshotEnv"
    config = {"env.count": 1, "learn.rollout_steps": 4, "frames.size": 8, "model.width": 4}
    folder = RunFolder(pixelpg.train(steps=4, config=config, out=tmp_path))
    settings = folder.inside("config.toml")
    settings.write_text(settings.read_text().replace("pixelpg/Slingshot-v0", old))
    policy = load_archive(path := folder.inside("policy.safetensors"))
    save_archive(path, "policy", policy | {"env": policy["env"] | {"id": old}})
    assert pixelpg.evaluate(tmp_path, episodes=2).env == "pixelpg/Slingshot-v0"
    assert pixelpg.resume(tmp_path, steps=8).steps == 8
