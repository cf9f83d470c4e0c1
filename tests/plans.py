"""Plans, trainers and batches of environments, as the tests of their parts need them."""

import dataclasses
from contextlib import closing

from pixelpg.backend.ranks import Ranks
from pixelpg.envs.backends.choose import open_backend
from pixelpg.envs.batch import EnvBatch
from pixelpg.planning.inherit import inherit, user_layer
from pixelpg.planning.networks import starting_policies
from pixelpg.planning.plan import make_plan
from pixelpg.specs import SOLO
from pixelpg.training.collector import open_collector
from pixelpg.training.trainer import Trainer, make_runtime


def plan_for(settings=None, env=None, preset=None):
    return make_plan(*inherit(user_layer(preset, settings, {"env": env})))


def trainer_for(plan, runtime=None):
    runtime = runtime or make_runtime(plan, Ranks(), plan.config.env.count)
    return Trainer(plan, starting_policies(plan), runtime, open_collector)


def updates(trainer):
    """Each line of the log, until the run is finished."""
    while not trainer.finished:
        yield trainer.update(trainer.stats.step / trainer.plan.config.steps)


def as_if_timed(plan, seconds, cores):
    """The plan of a game whose step computes for so long, on so many cores."""
    trial = dataclasses.replace(plan.trial, step_seconds=seconds, step_cpu_seconds=seconds)
    return dataclasses.replace(plan, trial=trial, cores=cores)


def batch_for(plan, count, backend=None):
    opened = open_backend(backend or plan.backend, plan.config.env, plan.specs, count, plan.cores)
    return closing(EnvBatch(opened, autoreset=True, info_keys=plan.config.env.info))


def inputs_after(preprocessor, observation):
    """A lone agent's `obs`, `mask` and `first`."""
    preprocessor.see(preprocessor.reader.read({SOLO: observation}))
    return preprocessor.inputs(SOLO)
