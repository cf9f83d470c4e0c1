"""Train the same settings on several seeds."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import psutil

from pixelpg.algorithms import DEFAULT_ALGO
from pixelpg.backend.processes import pack
from pixelpg.config.layers import merge, validate
from pixelpg.config.settings import Config
from pixelpg.envs.trial import try_game
from pixelpg.errors import InputError, PixelpgError, brief, command_line, flag, log
from pixelpg.storage.runs import CONFIG, RunFolder
from pixelpg.training.job import Job, Run
from pixelpg.training.workers import conclude_job, side_by_side

MAX_SEEDS = 1000
RUN_BYTES = 2_000_000_000  # of free memory, for each run that trains at the same time


def read_seeds(seeds: str | Iterable[int]) -> list[int]:
    words = seeds.replace(",", " ").split() if isinstance(seeds, str) else seeds
    with contextlib.suppress(TypeError, ValueError):
        texts = [str(word) for word, _ in zip(words, range(MAX_SEEDS + 1), strict=False)]
        numbers = [int(text) for text in texts if re.fullmatch("[0-9]{1,16}", text)]
        if 0 < len(texts) == len(set(numbers)) <= MAX_SEEDS:
            return numbers
    raise InputError(
        f"{flag('seeds')} should be up to {MAX_SEEDS:,} different whole numbers, such as 0,1,2, "
        f"not {brief(seeds)}."
    )


def train_seeds(
    job: Job, seeds: list[int], run_one: Callable[[Job], Run], in_turns: bool
) -> list[Run]:
    from pixelpg.backend.runtime import usable_cores  # here, as it loads torch

    config, cores = validate(job.settings), usable_cores()
    job = replace(job, trial=try_game(config))  # so that every seed gets the same recipe
    at_once = 1 if in_turns else _at_once(job, config, cores)
    with _parent_folder(job, config) as parent:
        jobs = {}
        for seed in seeds:
            settings = validate(merge(job.settings, {"seed": seed})).given()
            jobs[seed] = replace(job, settings=settings, folder=parent.for_seed(seed))
            RunFolder(parent.for_seed(seed)).check_unused()
        runs: dict[int, Run] = {}
        try:
            for start in range(0, len(seeds), at_once):
                wave = {seed: jobs[seed] for seed in seeds[start : start + at_once]}
                if len(wave) > 1:
                    _train_wave(wave, cores, runs, more=start + at_once < len(seeds))
                else:
                    runs[seeds[start]] = run_one(*wave.values())
        except (PixelpgError, KeyboardInterrupt):
            _say_what_is_left(parent, seeds, runs)
            raise
    return list(runs.values())


def _train_wave(wave: dict[int, Job], cores: int, runs: dict[int, Run], more: bool) -> None:
    """Add those that finish to `runs`, and then raise the first failure of the others."""
    endings, interrupted = side_by_side(list(wave.values()), cores)
    errors: list[BaseException] = []
    for (seed, job), ending in zip(wave.items(), endings, strict=True):
        try:
            runs[seed] = conclude_job(job, [ending], interrupted)
        except (PixelpgError, KeyboardInterrupt) as error:
            errors.append(error)
    if errors or (interrupted and more):
        raise errors[0] if errors else KeyboardInterrupt


def _say_what_is_left(parent: RunFolder, seeds: list[int], finished: Collection[int]) -> None:
    begun = [seed for seed in seeds if RunFolder(parent.for_seed(seed)).inside(CONFIG).exists()]
    for seed in begun:
        resume = command_line(["pixelpg", "resume", parent.for_seed(seed)])
        state = "finished." if seed in finished else f"didn't finish. Go on with: {resume}"
        log.warning(f"seed {seed} {state}")
    if begun and (left := ",".join(str(seed) for seed in seeds if seed not in begun)):
        log.warning(
            f"to add the seeds that never began, give {flag('seeds')} {left} {flag('out')} "
            f"{command_line([parent.path])}"
        )


def _at_once(job: Job, config: Config, cores: int) -> int:
    if job.hook or config.env.id.is_instance or config.env.count == 1 or config.workers > 1:
        return 1
    try:
        pack(job)
    except InputError:  # it can't leave this process
        return 1
    fitting = psutil.virtual_memory().available // RUN_BYTES
    return max(1, min(cores // (config.threads or 1), fitting))


@contextlib.contextmanager
def _parent_folder(job: Job, config: Config) -> Iterator[RunFolder]:
    """One that has runs of other seeds may take more."""
    if job.folder:
        parent = RunFolder(job.folder)
        if parent.path.is_file() or parent.inside(CONFIG).exists():
            parent.check_unused()
        yield parent
        return
    parent = RunFolder.fresh(config.env.id, config.algo or DEFAULT_ALGO)
    try:
        yield parent
    finally:
        with contextlib.suppress(OSError):  # it is empty if the input was bad
            parent.path.rmdir()
