"""One worker's part in a run, from opening it to its last checkpoint."""

import contextlib
import functools
import time
from dataclasses import replace

from pixelpg.backend.device import computing
from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import cores_for, make_runtime
from pixelpg.config.reading import merge
from pixelpg.envs.probe import check_fit
from pixelpg.errors import log
from pixelpg.storage.baselines import read_baseline
from pixelpg.storage.own_runs import claim_run, remember
from pixelpg.storage.policies import SavedPolicy
from pixelpg.storage.runs import RunFolder
from pixelpg.training.build import new_policies
from pixelpg.training.collector import open_collector
from pixelpg.training.conclusion import conclude, describe_start, keep_random_play
from pixelpg.training.demos import imitate_first, keep_rehearsing, open_demos
from pixelpg.training.hook_calls import consult
from pixelpg.training.job import Interrupted, Job, Run
from pixelpg.training.launch.signals import stop_requests
from pixelpg.training.plan import Plan, has_pictures, make_plan
from pixelpg.training.progress import Display
from pixelpg.training.resuming import reopen
from pixelpg.training.run_writer import RunWriter
from pixelpg.training.trainer import Trainer


def run_job(job: Job, ranks: Ranks) -> Run:
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        stack.enter_context(ranks.joined())
        folder = RunFolder(job.folder) if job.folder else None
        if job.resume:
            plan, state, own = reopen(job, ranks, stack)
            plan.baseline = ranks.broadcast(folder and read_baseline(folder))
        else:
            if folder and ranks.leads:
                folder.check_unused()
            workers = {"workers": ranks.size}
            plan = make_plan(merge(job.settings, workers), job.env, job.algo, ranks.broadcast)
            state, own = None, None
        saved = SavedPolicy.from_state(state, job.trust, own) if state else None
        shown = job.progress and ranks.leads
        trainer = _build(plan, saved, state["step"] if state else None, shown, ranks, stack)
        exact = trainer.load_state_dict(state) if state else None
        ranks.configure(trainer.runtime.device, plan.config.env.timeout)
        folder = folder or ranks.broadcast(RunFolder.fresh(plan.config) if ranks.leads else None)
        stop_asked = stack.enter_context(stop_requests(announce=ranks.leads))
        if ranks.leads and not job.resume:
            stack.enter_context(folder.locked())
            folder.check_unused()
            keep_random_play(plan, folder)
        writer = stack.enter_context(contextlib.closing(RunWriter(folder, trainer, state, started)))
        del state  # it may hold a copy of the replay
        if ranks.leads and (own is None or own.trained_here):  # --trust is for one command alone
            claim_run(folder, plan.config, trainer.encoders)
            remember(folder.path, job.objects())
        writer.save()

        display = stack.enter_context(Display(trainer.stats.step, plan.config.steps, shown))
        display.say(_introduce(trainer, folder, exact))
        for note in plan.notes if ranks.leads else ():
            log.warning(note)
        stopped = False  # by the hook
        try:
            for line in trainer.updates(stop_asked):
                writer.after_update(line)
                stopped = job.hook is not None and consult(job.hook, trainer, line)
                display.update(line, trainer.finished or stopped)
                if stopped:
                    break
            writer.save()
        except Exception:
            display.say(f"{folder.path} can be resumed from step {writer.saved_step:,}.")
            raise
        stats = trainer.stats
        run = Run(folder.path, stats.step, stats.score, writer.seconds, dict(trainer.seconds))
        if ranks.leads:
            random_score, diagnosis = conclude(trainer, folder)
            run = replace(run, random_score=random_score, diagnosis=diagnosis)
    if not (trainer.finished or stopped):
        raise Interrupted(run)
    return run


def _build(
    plan: Plan,
    saved: SavedPolicy | None,
    step: int | None,
    shown: bool,
    ranks: Ranks,
    stack: contextlib.ExitStack,
) -> Trainer:
    config = plan.config
    runtime, cores = make_runtime(config, ranks, config.env.count), cores_for(config, ranks)
    stack.enter_context(computing(runtime.device, cores if has_pictures(plan.layout) else 1))
    if saved:
        check_fit(saved.layout, plan.env_info, plan.factory)
        plan.layout, policies = saved.layout, saved.policies
    else:
        policies = new_policies(plan)
    demos = open_demos(plan, policies, step, stack)
    if not saved:
        if demos:
            imitate_first(plan, policies, demos, runtime, shown)
        for policy in policies.values():  # another CPU may round the initialisation differently
            policy.load_state_dict(ranks.broadcast(policy.state_dict()))
    trainer = Trainer(plan, policies, runtime, functools.partial(open_collector, cores=cores))
    stack.callback(trainer.close)
    if demos:
        keep_rehearsing(trainer, demos)
    return trainer


def _introduce(trainer: Trainer, folder: RunFolder, exact: bool | None) -> str:
    config, step = trainer.plan.config, trainer.stats.step
    if not config.steps and exact is None:
        return "It has only imitated, so it has no score until it is evaluated."
    if trainer.finished:
        return f"{folder.path} has finished, at step {step:,}. To train on, give more --steps."
    if exact is not None:
        kind = "exactly where it stopped" if exact else "with all it learned, in new episodes"
        return f"Resuming {folder.path} at step {step:,} of {config.steps:,}, {kind}."
    workers = f", {config.workers} workers" if config.workers > 1 else ""
    return (
        f"Training {config.algo} on {config.env.id} for {config.steps:,} steps "
        f"({trainer.runtime.device}{workers}) in {folder.path}\n{describe_start(trainer.plan)}"
    )
