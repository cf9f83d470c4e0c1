"""Say how a run did against random play and, if it didn't learn, the likely cause."""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import fmean, pvariance
from typing import Any, NamedTuple

from pixelpg.errors import command_line
from pixelpg.nets.normalizers import InputNormalizer
from pixelpg.storage.runs import CONFIG, Baseline, RunFolder
from pixelpg.storage.trust import code_in
from pixelpg.training.trainer import Trainer

Line = dict[str, Any]
SIGNIFICANT = 3.0  # standard errors above random play
RISING = 2.0  # standard errors between the last quarter of the run and the one before
WORTHWHILE = 0.05  # of the gain so far, below which a rise is only polish
COLLAPSED = 0.05  # of the entropy at the start
UNEXPLAINED = 0.1
SEVERAL = 5  # episodes, from which their spread means something


class Cause(NamedTuple):
    name: str
    text: str
    command: str  # `check`, `resume`, or `train` again with the settings below
    settings: Mapping[str, Any] = {}


NO_EPISODE = Cause(
    "no_episode", "no episode ended, so there is no score", "train", {"env.max_steps": 1000}
)
BLANK = Cause(
    "blank_frames", "the picture never changed, so the agent had nothing to go by", "check"
)
NO_REWARD = Cause(
    "no_reward",
    "every episode scored the same, so it never found a reward to learn from",
    "train",
    {"learn.curiosity": 0.01},
)
CUT_SHORT = Cause("cut_short", "the run ended while its score was rising", "resume")
COLLAPSE = Cause(
    "entropy_collapsed",
    "its entropy collapsed, so it stopped exploring",
    "train",
    {"learn.entropy": 0.05, "optim.lr": 3e-4},
)
BLIND_CRITIC = Cause(
    "critic_explains_nothing",
    "the critic explains none of the returns, so the observation may lack what matters",
    "train",
    {"frames.stack": 4, "model.differences": True},
)
TOO_SHORT = Cause(
    "too_short", "nothing that it measured looks wrong, so it may need longer", "resume"
)


class Diagnosis(NamedTuple):
    verdict: str
    cause: Cause | None  # None if it learned


def diagnose(
    lines: Sequence[Line], scores: Sequence[float], baseline: Baseline | None, blank: bool
) -> Diagnosis:
    """`scores` are those of the last episodes, and `blank` says that no pixel ever varied."""
    if not scores:
        cause = BLANK if blank else TOO_SHORT if baseline else NO_EPISODE
        return Diagnosis("No episode ended, so it can't be compared with random play.", cause)
    returns = [line["episode_return"] for line in lines if "episode_return" in line]
    against = "random play's"
    if baseline is None:  # the first episodes were all but random
        against, baseline = "its first episodes'", Baseline(returns[0] if returns else 0.0, 0.0, 1)
    gain, variance = fmean(scores) - baseline.score, pvariance(scores)
    spread = baseline.deviation**2 if baseline.episodes >= SEVERAL else variance
    error = math.sqrt(variance / len(scores) + spread / baseline.episodes)
    rising = _rising(returns, max(gain, 0.0))
    if gain > SIGNIFICANT * error + 1e-9 * abs(baseline.score):
        trend = "was still rising" if rising else "had levelled off"
        verdict = f"The score is {gain:.3g} above {against} {baseline.score:.4g}, and it {trend}."
        return Diagnosis(verdict, None)
    verdict = f"The score isn't clearly above {against} {baseline.score:.4g}."
    return Diagnosis(verdict, BLANK if blank else _cause(lines, returns, scores, rising))


def _cause(
    lines: Sequence[Line], returns: list[float], scores: Sequence[float], rising: bool
) -> Cause:
    if len(scores) >= SEVERAL and len({*scores}) == 1 and len({*returns}) < 2:
        return NO_REWARD
    if rising:
        return CUT_SHORT
    entropy, explained = (_series(lines, name) for name in ("entropy", "explained_variance"))
    if entropy and fmean(_last_quarter(entropy)) < COLLAPSED * entropy[0]:
        return COLLAPSE
    if len(explained) >= 8 and fmean(_last_quarter(explained)) < UNEXPLAINED:
        return BLIND_CRITIC
    return TOO_SHORT


def _rising(returns: list[float], gain: float) -> bool:
    late = _last_quarter(returns)
    before = returns[-2 * len(late) : -len(late)]
    if len(before) < 2:
        return len(returns) > 1 and gain > 0 and returns[-1] > returns[0]
    error = math.sqrt((pvariance(late) + pvariance(before)) / (len(late) - 1))
    return fmean(late) - fmean(before) > max(RISING * error, WORTHWHILE * gain)


def _series(lines: Sequence[Line], name: str) -> list[float]:
    """A metric's values, with or without a team's prefix."""
    return [value for line in lines for key, value in line.items() if key.split("/")[-1] == name]


def _last_quarter(values: list[float]) -> list[float]:
    return values[-math.ceil(len(values) / 4) :]


def conclude(trainer: Trainer, folder: RunFolder) -> str:
    """How the run did against random play."""
    baseline = trainer.plan.baseline
    # Rival teams' mean score says nothing, and a run that only imitated hasn't played.
    if len(trainer.policies) > 1 or not trainer.stats.step:
        return ""
    scores = [recent[0] for recent in trainer.stats.recent]
    verdict, cause = diagnose(folder.read_metrics(), scores, baseline, _saw_nothing(trainer))
    if cause:
        verdict += f"\nThe likely cause: {cause.text}.\nTry: {_command(cause, trainer, folder)}"
    return verdict


def _saw_nothing(trainer: Trainer) -> bool:
    """No pixel varied in random play, nor in the statistics that training keeps."""
    plan = trainer.plan
    if not (plan.trial.played and plan.specs.pictures) or any(plan.trial.played.changed.values()):
        return False
    (policy,) = trainer.policies.values()
    newest = (
        each.variance[..., -1] for each in policy.normalizers if isinstance(each, InputNormalizer)
    )
    return all(variance.max() < 0.1 for variance in newest)


def _command(cause: Cause, trainer: Trainer, folder: RunFolder) -> str:
    """Code that was given as an object may have no name by which a command could find it."""
    config = trainer.plan.config
    in_python = config.env.id.target is not None or not all(
        r.importable for r in code_in(config).values()
    )
    words: list[object] = ["pixelpg", cause.command]
    if cause.command == "resume":
        longer = max(2 * trainer.stats.step, config.steps)
        call = f"pixelpg.resume({str(folder.path)!r}, steps={longer})"
        return call if in_python else command_line([*words, folder.path, "--steps", longer])
    if in_python:
        changes = f", with config={cause.settings}" if cause.settings else ""
        return f"pixelpg.{cause.command} on the same game{changes}"
    words += ["--config", folder.path / CONFIG]
    for key, value in cause.settings.items():
        words += ["--set", f"{key}={json.dumps(value)}"]
    return command_line(words)
