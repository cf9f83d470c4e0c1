"""Train the same settings on several seeds."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import psutil

from pixelpg.config.reading import merge
from pixelpg.config.resolving import validate
from pixelpg.config.settings import Config
from pixelpg.envs.factory import name_of, pack
from pixelpg.errors import InputError, command_line, log
from pixelpg.storage.runs import CONFIG, RunFolder
from pixelpg.training.job import Job, Outcome, Run, outcome_of
from pixelpg.training.remote import side_by_side

MAX_SEEDS = 1000
RUN_BYTES = 2_000_000_000  # of free memory, for each run that trains at the same time


def read_seeds(seeds: str | Iterable[int]) -> list[int]:
    words = seeds.replace(",", " ").split() if isinstance(seeds, str) else seeds
    with contextlib.suppress(TypeError):
        texts = [str(word) for word, _ in zip(words, range(MAX_SEEDS + 1), strict=False)]
        numbers = [int(text) for text in texts if text.isascii() and text.isdigit()]
        if 0 < len(texts) == len(set(numbers)) <= MAX_SEEDS:
            return numbers
    raise InputError(
        f"--seeds should be up to {MAX_SEEDS:,} different whole numbers, such as 0,1,2, not "
        f"{seeds!r:.60}."
    )


def train_seeds(
    job: Job, seeds: list[int], run_one: Callable[[Job], Run], in_turns: bool
) -> list[Run]:
    from pixelpg.backend.device import usable_cores  # here, as it loads torch

    config, cores = validate(job.settings), usable_cores()
    at_once = 1 if in_turns else _at_once(job, config, cores)
    with _parent_folder(job) as parent:
        jobs = [
            replace(job, settings=merge(job.settings, {"seed": seed}), folder=parent.for_seed(seed))
            for seed in seeds
        ]
        for each in jobs:
            validate(each.settings)
            RunFolder(each.folder or "").check_unused()
        outcomes: list[Outcome] = []
        runs: list[Run] = []
        stopped = False
        while len(runs) == len(outcomes) < len(jobs) and not stopped:
            wave = jobs[len(runs) :][:at_once]
            ended, stopped = (
                side_by_side(wave, config, cores)
                if wave[1:]
                else ([outcome_of(run_one, *wave)], False)
            )
            outcomes += ended
            runs += [each for each in ended if isinstance(each, Run)]
        if len(runs) == len(jobs):
            return runs
        _say_what_is_left(parent, seeds, outcomes)
        raise next((each for each in outcomes if not isinstance(each, Run)), KeyboardInterrupt())


def _say_what_is_left(parent: RunFolder, seeds: list[int], outcomes: list[Outcome]) -> None:
    begun = [seed for seed in seeds if RunFolder(parent.for_seed(seed)).inside(CONFIG).exists()]
    for seed, outcome in zip(seeds, outcomes, strict=False):
        if isinstance(outcome, Run):
            log.warning(f"seed {seed} finished.")
        elif seed in begun:
            resume = command_line(["pixelpg", "resume", parent.for_seed(seed)])
            log.warning(f"seed {seed} didn't finish. Go on with: {resume}")
    if begun and (left := ",".join(str(seed) for seed in seeds if seed not in begun)):
        log.warning(f"to add the seeds that never began, give --seeds {left} --out {parent.path}")


def _at_once(job: Job, config: Config, cores: int) -> int:
    instance = not (callable(job.env) or isinstance(job.env, str | os.PathLike | None))
    if job.hook or instance or config.env.count == 1 or config.workers > 1:
        return 1
    try:
        pack(job, config.env.id)
    except InputError:  # it can't leave this process
        return 1
    fitting = psutil.virtual_memory().available // RUN_BYTES
    return max(1, min(cores // (config.threads or 1), fitting))


@contextlib.contextmanager
def _parent_folder(job: Job) -> Iterator[RunFolder]:
    """One that has runs of other seeds may take more."""
    if job.folder:
        parent = RunFolder(job.folder)
        if parent.path.is_file() or parent.inside(CONFIG).exists():
            parent.check_unused()
        yield parent
        return
    named = {} if job.env is None else {"env": {"id": name_of(job.env)}}
    parent = RunFolder.fresh(validate(merge(job.settings, named)))
    try:
        yield parent
    finally:
        with contextlib.suppress(OSError):  # it is empty if the input was bad
            parent.path.rmdir()
