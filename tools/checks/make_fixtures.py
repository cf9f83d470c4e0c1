"""Write a tiny run, policy and dataset in today's formats, for the tests to open from now on.

    python tools/checks/make_fixtures.py

They go to tests/fixtures/formats-CONFIG.POLICY.CHECKPOINT.DATASET, named by the four versions.
Run it when a version goes up. Never replace the files of a released version: users have such files.
"""

import shutil
import tempfile
from pathlib import Path

import pixelpg
from pixelpg.evaluation.episodes import collect
from pixelpg.storage.migrations import VERSIONS
from pixelpg.storage.runs import CONFIG, METRICS, POLICY, RunFolder

FORMATS = [VERSIONS[kind] for kind in ("config", "policy", "checkpoint", "dataset")]
CURRENT = Path(__file__).parents[2] / "tests/fixtures" / f"formats-{'.'.join(map(str, FORMATS))}"
TINY = {"device": "cpu", "steps": 32, "env.count": 2, "learn.rollout_steps": 8}
WITH_MEMORY = {"model": {"branches": [4], "hidden": [], "core": "lstm", "core_width": 4}}
# The rate is high so that the policy is far from uniform, and a change of meaning would show.
FROM_PIXELS = {
    "frames": {"size": 36, "grey": True},
    "model": {"width": 8, "normalize_inputs": False},
    "optim": {"name": "adam", "lr": 0.03},
}


def main() -> None:
    shutil.rmtree(CURRENT, ignore_errors=True)
    (CURRENT / "run/checkpoints").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        run = pixelpg.train("CartPole-v1", config=TINY | WITH_MEMORY, out=Path(scratch, "vector"))
        for name in (CONFIG, METRICS, POLICY):
            shutil.copy(run.path / name, CURRENT / "run")
        shutil.copy(RunFolder(run).checkpoints()[-1], CURRENT / "run/checkpoints")
        run = pixelpg.train(config=TINY | FROM_PIXELS, out=Path(scratch, "pixels"))
        shutil.copy(run.path / POLICY, CURRENT)
        collect(run, CURRENT / "dataset", episodes=3)
    size = sum(path.stat().st_size for path in CURRENT.rglob("*") if path.is_file())
    print(f"Wrote {CURRENT}, {size / 1000:.0f} KB")


if __name__ == "__main__":
    main()
