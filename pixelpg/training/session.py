"""One worker's part in a run, from opening it to its last checkpoint."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import computing
from pixelpg.config.layers import merge
from pixelpg.errors import flag, log
from pixelpg.planning.networks import starting_policies
from pixelpg.planning.plan import Plan, make_plan
from pixelpg.planning.recipe import describe_random_play, describe_recipe
from pixelpg.progress import Display
from pixelpg.specs import State
from pixelpg.storage.provenance import recorded
from pixelpg.storage.runs import RunFolder, save_baseline
from pixelpg.storage.trust import claim_run
from pixelpg.training.checkpoints import RunWriter, reopen
from pixelpg.training.collector import open_collector
from pixelpg.training.diagnosis import conclude
from pixelpg.training.hooks import AfterUpdate, consult
from pixelpg.training.imitation import imitate_first, keep_imitating, open_demos
from pixelpg.training.job import Interrupted, Job, Run, stop_requests
from pixelpg.training.trainer import Trainer, make_runtime


def run_job(job: Job, ranks: Ranks) -> Run:
    started, shown = time.monotonic(), job.progress and ranks.leads
    with contextlib.ExitStack() as stack:
        stack.enter_context(ranks.joined())
        plan, checkpoint = (
            reopen(job, ranks, stack) if job.trust else (_plan_anew(job, ranks), None)
        )
        trainer, cloned = _open_trainer(plan, checkpoint, ranks, shown, stack)
        plan = trainer.plan
        exact = trainer.load_state_dict(checkpoint) if checkpoint else None
        ranks.configure(trainer.runtime.device, plan.config.env.timeout)
        stop_asked = stack.enter_context(stop_requests(announce=ranks.leads))
        folder = _take_folder(job, plan, ranks, stack)
        writer = RunWriter(folder, trainer, checkpoint, started)
        stack.callback(writer.close)
        del checkpoint  # it may hold a copy of the replay
        # Trust that was granted for one command doesn't make a stranger's run the user's own.
        if ranks.leads and (job.trust is None or job.trust.trained_here):
            claim_run(folder, plan.config, trainer.encoders)
            job.remember_code(folder.path)
        if ranks.leads:
            stack.enter_context(recorded(folder, trainer))
        writer.save()

        display = stack.enter_context(Display(trainer.stats.step, plan.config.steps, shown))
        display.say(_introduce(trainer, folder, exact))
        for note in plan.notes if ranks.leads else ():
            log.warning(note)
        try:
            by_hook = _train(trainer, writer, display, job.hook, stop_asked)
        except Exception:
            display.say(f"{folder.path} can be resumed from step {writer.saved_step:,}.")
            raise
        spent = trainer.collector.seconds | {"update": trainer.update_seconds}
        run = Run(folder.path, trainer.stats.step, trainer.stats.score, writer.seconds, spent)
        complete = trainer.finished or by_hook
        if ranks.leads and complete:
            random_score = plan.baseline.score if plan.baseline else None
            verdicts = filter(None, [cloned, conclude(trainer, folder, job.hook_name)])
            run = replace(run, random_score=random_score, diagnosis="\n".join(verdicts))
    if not complete:
        raise Interrupted(run)
    return run


def _train(
    trainer: Trainer,
    writer: RunWriter,
    display: Display,
    hook: AfterUpdate | None,
    stop_asked: Callable[[], bool],
) -> bool:
    """The training loop. Returns whether the hook ended it."""
    stopped_by_hook = False
    while not (trainer.finished or trainer.stopping or stopped_by_hook):
        line = trainer.update(trainer.stats.step / trainer.plan.config.steps, stop_asked)
        writer.after_update(line)
        stopped_by_hook = hook is not None and consult(hook, trainer, line)
        writer.save_if_due()  # after the hook, so that a checkpoint has all of its calls
        display.update(line, last=trainer.finished or stopped_by_hook)
    writer.save()
    return stopped_by_hook


def _plan_anew(job: Job, ranks: Ranks) -> Plan:
    if job.folder and ranks.leads:
        RunFolder(job.folder).check_unused()
    return make_plan(merge(job.settings, {"workers": ranks.size}), job.starts, ranks, job.trial)


def _open_trainer(
    plan: Plan, checkpoint: State | None, ranks: Ranks, shown: bool, stack: contextlib.ExitStack
) -> tuple[Trainer, str]:
    """With the verdict on the clone, if the run begins with one."""
    runtime = make_runtime(plan, ranks, plan.config.env.count)
    stack.enter_context(computing(runtime.device, runtime.threads))
    policies, cloned = starting_policies(plan, checkpoint), ""
    demos = open_demos(plan, policies, checkpoint["step"] if checkpoint else None, stack)
    if demos and not checkpoint:
        # Every worker does the same, alone, and then takes the leader's result.
        clone = imitate_first(plan, policies, demos, runtime, shown)
        displace, useful, cloned = ranks.broadcast((clone.displaced, clone.useful, clone.verdict))
        chosen = plan.config.demos.model_copy(update={"displace": displace})
        optim = plan.config.optim if useful else plan.from_scratch or plan.config.optim
        plan = replace(
            plan, config=plan.config.model_copy(update={"demos": chosen, "optim": optim})
        )
    for policy in () if checkpoint else policies.values():
        # Another CPU may round the initialisation differently.
        policy.load_state_dict(ranks.broadcast(policy.state_dict()))
    trainer = Trainer(plan, policies, runtime, open_collector)
    stack.callback(trainer.collector.close)
    if demos and plan.config.steps:
        keep_imitating(trainer, demos)
    return trainer, cloned


def _take_folder(job: Job, plan: Plan, ranks: Ranks, stack: contextlib.ExitStack) -> RunFolder:
    """A run that resumes holds its folder already."""
    if job.folder:
        folder = RunFolder(job.folder)
    else:
        names = plan.config.env.id, plan.config.algo
        folder = RunFolder(
            ranks.broadcast(str(RunFolder.fresh(*names).path) if ranks.leads else "")
        )
    if ranks.leads and job.trust is None:
        stack.enter_context(folder.locked())
        folder.check_unused()
        save_baseline(folder, plan.baseline)
    return folder


def _introduce(trainer: Trainer, folder: RunFolder, exact: bool | None) -> str:
    plan, config, step = trainer.plan, trainer.plan.config, trainer.stats.step
    if not config.steps and exact is None:
        return f"Saving the clone in {folder.path}"
    if trainer.finished:
        return (
            f"{folder.path} has finished, at step {step:,}. To train on, give more {flag('steps')}."
        )
    if exact is not None:
        kind = "exactly where it stopped" if exact else "with all it learned, in new episodes"
        return f"Resuming {folder.path} at step {step:,} of {config.steps:,}, {kind}."
    assert plan.trial.played
    workers = f", {config.workers} workers" if config.workers > 1 else ""
    return (
        f"Training {config.algo} on {config.env.id} for {config.steps:,} steps "
        f"({trainer.runtime.device}{workers}) in {folder.path}\n"
        f"Recipe: {describe_recipe(config, plan.recipe, plan.specs)}.\n"
        f"Random play's score: {describe_random_play(plan.trial.played)}."
    )
