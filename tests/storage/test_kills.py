"""A kill leaves what is on the disk at that moment, which is least just after a file is opened."""

import builtins
import io
import shutil

import pytest

import pixelpg
from tests.toy_games import Corners


def test_minari_reads_the_finished_episodes_whenever_collect_is_killed(
    corners, tmp_path, monkeypatch
):
    minari = pytest.importorskip("minari")
    folder, left, plain_open = tmp_path / "logs-v0", [], io.open

    def copying(file, mode="r", *arguments, **options):
        opened = plain_open(file, mode, *arguments, **options)
        if "w" in mode and str(file).startswith(str(folder)):
            left.append(shutil.copytree(folder, tmp_path / str(len(left))) / "data")
        return opened

    with monkeypatch.context() as patch:
        patch.setattr(io, "open", copying)
        patch.setattr(builtins, "open", copying)
        pixelpg.collect(corners, folder, env=Corners, episodes=3, format="minari")
    begun = [data for data in left if (data / "metadata.json").exists()]
    kept = [[len(episode) for episode in minari.MinariDataset(data)] for data in begun]
    assert kept == sorted(kept) and [2] in kept and kept[-1] == [2, 2, 2]
