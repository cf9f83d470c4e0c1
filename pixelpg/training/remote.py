"""Run jobs in other processes."""

from dataclasses import replace

from pixelpg.config.settings import Config
from pixelpg.storage.own_runs import remember
from pixelpg.training.job import Interrupted, Job, Outcome, Run
from pixelpg.training.launch.workers import launch, launch_apart


def in_workers(job: Job, config: Config) -> Run:
    try:
        run = launch(job, config)
    except Interrupted as stop:
        remember(stop.run, job.objects())
        raise
    remember(run, job.objects())
    return run


def side_by_side(jobs: list[Job], config: Config, cores: int) -> tuple[list[Outcome], bool]:
    """Runs that share the cores. Only the first shows its progress, as bars would collide."""
    first, *others = jobs
    quiet = [replace(job, progress=False) for job in others]
    for job in jobs:
        remember(job.folder or "", job.objects())
    return launch_apart([first, *quiet], config, cores // len(jobs))
