"""What a run says about its recipe as it starts, and about its result as it ends."""

import json

from pixelpg.errors import command_line
from pixelpg.given import wrapper_names
from pixelpg.nets.normalizers import InputNormalizer
from pixelpg.storage.baselines import save_baseline
from pixelpg.storage.runs import CONFIG, RunFolder
from pixelpg.storage.trust import unimportable
from pixelpg.training.diagnosis import Cause, diagnose
from pixelpg.training.plan import Plan, has_pictures
from pixelpg.training.recipe import describe_random_play, describe_recipe
from pixelpg.training.trainer import Trainer


def keep_random_play(plan: Plan, folder: RunFolder) -> None:
    if plan.baseline:
        save_baseline(folder, plan.baseline)


def describe_start(plan: Plan) -> str:
    lines = [f"Recipe: {describe_recipe(plan.config, plan.recipe, plan.layout)}."]
    if plan.played:
        lines.append(f"Random play's score: {describe_random_play(plan.played)}.")
    return "\n".join(lines)


def conclude(trainer: Trainer, folder: RunFolder) -> tuple[float | None, str]:
    """Random play's score, and how the run did against it."""
    baseline = trainer.plan.baseline
    # Rival teams' mean score says nothing, and a run that only imitated hasn't played.
    if len(trainer.policies) > 1 or not trainer.stats.step:
        return baseline and baseline.score, ""
    scores = [recent[0] for recent in trainer.stats.recent]
    verdict, cause = diagnose(folder.read_metrics(), scores, baseline, _saw_nothing(trainer))
    if cause:
        verdict += f"\nThe likely cause: {cause.text}.\nTry: {_command(cause, trainer, folder)}"
    return baseline and baseline.score, verdict


def _saw_nothing(trainer: Trainer) -> bool:
    """No pixel varied in random play, nor in the statistics that training keeps."""
    plan = trainer.plan
    if not (plan.played and has_pictures(plan.layout)) or plan.played.changed:
        return False
    (policy,) = trainer.policies.values()
    newest = (
        each.variance[..., -1] for each in policy.normalizers if isinstance(each, InputNormalizer)
    )
    return all(variance.max() < 0.1 for variance in newest)


def _command(cause: Cause, trainer: Trainer, folder: RunFolder) -> str:
    """Code that was given as an object may have no name by which a command could find it."""
    had = trainer.plan.config
    names = had.algo, had.model.encoder, *wrapper_names(had.env.wrappers)
    in_python = trainer.plan.factory.given is not None or any(map(unimportable, names))
    words: list[object] = ["pixelpg", cause.command]
    if cause.command == "resume":
        longer = max(2 * trainer.stats.step, trainer.plan.config.steps)
        call = f"pixelpg.resume({str(folder.path)!r}, steps={longer})"
        return call if in_python else command_line([*words, folder.path, "--steps", longer])
    if in_python:
        pairs = (each.split("=") for each in cause.settings)
        config = {key: json.loads(value) for key, value in pairs}
        return f"pixelpg.{cause.command} on the same game" + f", with config={config}" * bool(
            config
        )
    words += ["--config", folder.path / CONFIG]
    return command_line(words + [word for each in cause.settings for word in ("--set", each)])
