"""Run a job in worker processes."""

from pixelpg.config.settings import Config
from pixelpg.storage.own_runs import remember
from pixelpg.training.job import Interrupted, Job, Run
from pixelpg.training.launch.workers import launch


def in_workers(job: Job, config: Config) -> Run:
    try:
        run = launch(job, config)
    except Interrupted as stop:
        remember(stop.run, job.objects())
        raise
    remember(run, job.objects())
    return run
