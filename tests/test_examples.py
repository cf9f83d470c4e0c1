"""The examples that need a notebook or a tracker run against the real libraries."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat

EXAMPLES = Path(__file__).parents[1] / "tools/examples"
SYNCED = """
import time, wandb, pixelpg
with wandb.init(mode="offline", sync_tensorboard=True):
    pixelpg.train("CartPole-v1", steps=2000)
    time.sleep(2)
"""


def test_the_notebook_shows_its_progress_report_plot_and_film(tmp_path):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = re.sub(r"(steps|episodes)=[\d_]+", r"\1=2", cell.source)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [str(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"]
    expected = "<progress", "interquartile mean", "image/png", "image/gif"
    for words, output in zip(expected, shown, strict=True):
        assert words in output


def tracked(script, folder):
    """What Weights & Biases logs of the script."""
    private = {f"WANDB_{name}DIR": str(folder) for name in ("", "CACHE_", "CONFIG_", "DATA_")}
    settings = os.environ | private | {"WANDB_ERROR_REPORTING": "false"}
    subprocess.run([sys.executable, *script], cwd=folder, env=settings, check=True)
    (log,) = folder.glob("wandb/offline-run-*/*.wandb")
    return log.read_bytes()


def test_weights_and_biases_captures_the_metrics_from_tensorboard(tmp_path):
    assert b"explained_variance" in tracked(["-c", SYNCED], tmp_path)


def test_the_whole_job_in_one_script_runs_as_it_stands(tmp_path):
    log = tracked([EXAMPLES / "catch.py"], tmp_path)
    assert b"info/gap" in log and b"shaped_score" in log
    assert len(list(tmp_path.glob("runs/*/policy.safetensors"))) == 2
    assert (tmp_path / "catch.gif").read_bytes().startswith(b"GIF")
