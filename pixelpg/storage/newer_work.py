"""What a run did after the checkpoint from which it resumes. None of it is destroyed."""

import contextlib
import itertools
import os
import shutil
from typing import Any

from pixelpg.errors import InputError, log
from pixelpg.storage.archive import load_archive
from pixelpg.storage.files import replacing
from pixelpg.storage.runs import BEST, CONFIG, METRICS, POLICY, RunFolder


def set_aside_newer(folder: RunFolder, step: int, log_size: int) -> None:
    """Copy a policy or a log that goes beyond `step` into a folder of its own."""
    reached = _facts(folder, POLICY).get("step", step)
    names = [POLICY, CONFIG] if reached > step else []
    metrics = folder.inside(METRICS)
    if metrics.is_file() and metrics.stat().st_size > log_size:
        names.append(METRICS)
    if not names:
        return
    free = (f"superseded-{number}" for number in itertools.count(1))
    aside = next(folder.path / name for name in free if not os.path.lexists(folder.path / name))
    for name in names:
        with replacing(aside / name) as draft:
            shutil.copyfile(folder.inside(name), draft)
    what = f"its policy of step {reached:,} and its log are" if reached > step else "its log is"
    log.warning(f"the run had gone past its checkpoint of step {step:,}; {what} kept in {aside}.")


def best_score(folder: RunFolder, at_checkpoint: float | None) -> float | None:
    """The score of best.safetensors, which may be newer than the checkpoint."""
    if not (facts := _facts(folder, BEST)):
        return None
    if "eval_score" not in facts:  # an older file, whose score is in the log
        facts = next((x for x in folder.read_metrics() if x["step"] == facts["step"]), {})
    return facts.get("eval_score", at_checkpoint)


def _facts(folder: RunFolder, name: str) -> dict[str, Any]:
    path = folder.inside(name)
    with contextlib.suppress(InputError):  # a missing or damaged file holds nothing to lose
        return load_archive(path, "policy")
    return {}
