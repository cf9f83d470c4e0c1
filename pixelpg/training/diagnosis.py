"""Say how a run did against random play and, if it didn't learn, the likely cause."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, pvariance
from typing import Any, NamedTuple

import numpy as np

from pixelpg.config.settings import entries
from pixelpg.errors import command_line
from pixelpg.nets.normalizers import InputNormalizer
from pixelpg.storage.runs import CONFIG, Baseline, RunFolder
from pixelpg.storage.trust import code_in
from pixelpg.training.hooks import Line
from pixelpg.training.trainer import Trainer

SIGNIFICANT = 3.0  # standard errors above random play, where there are many episodes
RISING = 2.0  # standard errors between the last quarter of the run and the one before
WORTHWHILE = 0.05  # of the gain so far, below which a rise is only polish
LARGE = 0.15  # of the gain so far, above which a run that learned is rising, however noisy
COLLAPSED = 0.05  # of the entropy at the start, or of the deviation of continuous actions
UNEXPLAINED = 0.1
SEVERAL = 5  # episodes, from which their spread means something


class Cause(NamedTuple):
    name: str
    text: str
    command: str  # `check`, `resume`, or `train` again with other settings
    changes: Mapping[str, Callable[[float], Any]] = {}  # each from the setting's present value


NO_EPISODE = Cause(
    "no_episode",
    "no episode ended, so there is no score",
    "train",
    {"env.max_steps": lambda cap: max(1, cap // 10) if cap else 1000},
)
BLANK = Cause(
    "blank_frames", "the picture never changed, so the agent had nothing to go by", "check"
)
NO_REWARD = Cause(
    "no_reward",
    "every episode scored the same, so it never found a reward to learn from",
    "train",
    {"learn.curiosity": lambda weight: max(0.01, 3 * weight)},
)
NO_GOAL = NO_REWARD._replace(
    name="no_goal", text="it never reached a goal, so it could learn only to avoid costs"
)
CUT_SHORT = Cause("cut_short", "the run ended while its score was rising", "resume")
COLLAPSE = Cause(
    "entropy_collapsed",
    "its entropy collapsed, so it stopped exploring",
    "train",
    {
        "learn.entropy": lambda weight: max(0.05, 3 * weight),
        "optim.lr": lambda lr: min(3e-4, lr / 3),
    },
)
BLIND_CRITIC = Cause(
    "critic_explains_nothing",
    "the critic explains none of the returns, so the observation may lack what matters",
    "train",
    {"frames.stack": lambda stack: min(64, max(4, 2 * stack))},
)
TOO_SHORT = Cause(
    "too_short", "nothing that it measured looks wrong, so it may need longer", "resume"
)


class Diagnosis(NamedTuple):
    verdict: str
    cause: Cause | None  # None if it learned


def diagnose(
    lines: Sequence[Line],
    scores: Sequence[float],
    baseline: Baseline | None,
    blank: bool,
    dimensions: int = 0,
) -> Diagnosis:
    """`scores` are those of the last episodes, `blank` says that no pixel ever varied, and
    `dimensions` counts the continuous actions."""
    if not scores:
        cause = BLANK if blank else TOO_SHORT if baseline else NO_EPISODE
        return Diagnosis("No episode ended, so it can't be compared with random play.", cause)
    returns = [line["episode_return"] for line in lines if "episode_return" in line]
    if len(scores) < SEVERAL:
        verdict = f"Too few episodes ended ({len(scores)}) to tell how it does against random play."
        return Diagnosis(verdict, BLANK if blank else TOO_SHORT)
    against, (score, count) = "random play's", _late_mean(lines, scores)
    if baseline is None:  # the first episodes were all but random
        against, baseline = "its first episodes'", Baseline(returns[0] if returns else 0.0, 0.0, 1)
    gain, variance = score - baseline.score, statistics.variance(scores)
    spread = baseline.deviation**2 if baseline.episodes >= SEVERAL else variance
    error = math.sqrt(variance / count + spread / baseline.episodes)
    rising = _rising(returns, WORTHWHILE * max(gain, 0.0))
    # A spread that was measured on few episodes may be far too small, as Student's t allows for.
    if gain > SIGNIFICANT * (1 + 4 / (len(scores) - 1.5)) * error + 1e-9 * abs(baseline.score):
        # Noise may hide a rise, and that is no sign that it has ended.
        rising = rising or _rising(returns, LARGE * gain, errors=0)
        trend = "was still rising" if rising else "had levelled off"
        verdict = f"The score is {gain:.3g} above {against} {baseline.score:.4g}, and it {trend}."
        return Diagnosis(verdict, None)
    verdict = f"The score isn't clearly above {against} {baseline.score:.4g}."
    return Diagnosis(
        verdict, BLANK if blank else _cause(lines, returns, scores, rising, dimensions)
    )


def diagnose_rivals(lines: Sequence[Line], baseline: Baseline | None, games: int) -> Diagnosis:
    """From the last evaluation, of so many games against each opponent."""
    last = lines[-1]
    verdict = f"It wins {last['score']:.0%} of {games:,} games against random play"
    if baseline:
        verdict += f", where a random player wins {baseline.score:.0%}"
        error = math.sqrt(0.25 / games + baseline.deviation**2 / baseline.episodes)
        if last["score"] - baseline.score < min(SIGNIFICANT * error, (1 - baseline.score) / 2):
            return Diagnosis(f"{verdict}. That isn't clearly more.", TOO_SHORT)
    step = last.get("best_step", 0)
    if step <= lines[0]["step"]:
        return Diagnosis(f"{verdict}. It never clearly outplayed its first self.", TOO_SHORT)
    trend = "was still improving" if step > 0.75 * last["step"] else "had levelled off"
    return Diagnosis(
        f"{verdict}. It last outplayed its best earlier self at step {step:,}, so it {trend}.", None
    )


def conclude(trainer: Trainer, folder: RunFolder, hook_name: str) -> str:
    """How the run did against random play, and what to try if it didn't learn."""
    stats, config = trainer.stats, trainer.plan.config
    if not trainer.finished:
        return (
            f"The hook ended the run at step {stats.step:,} of {config.steps:,}, by returning True."
        )
    lines, baseline, teams = folder.read_metrics(), trainer.plan.baseline, trainer.specs.teams
    if trainer.specs.rivals and stats.step:
        verdict, cause = diagnose_rivals(lines, baseline, config.eval.episodes)
    elif len(teams) == 1 and stats.step:
        scores, (team,) = [recent[0] for recent in stats.recent], teams.values()
        blank = _saw_nothing(trainer)
        verdict, cause = diagnose(lines, scores, baseline, blank, team.actions.dimensions)
        (search,) = (each.exploration for each in trainer.team_learners.values())
        fruitless = search and not search.found_any and scores and max(scores) <= 0
        if fruitless and cause not in (BLANK, NO_REWARD):
            verdict, cause = "No goal was reached: it met only costs and penalties.", NO_GOAL
    else:  # the mean score of several teams says little, and a clone hasn't trained
        return ""
    if cause:
        verdict += (
            f"\nThe likely cause: {cause.text}.\nTry: {_command(cause, trainer, folder, hook_name)}"
        )
    return verdict


def _late_mean(lines: Sequence[Line], scores: Sequence[float]) -> tuple[float, int]:
    """The mean and the number of the episodes in the last tenth of the run, or of `scores` if those
    are more."""
    late = lines[-math.ceil(len(lines) / 10) - 1 :]
    pairs = [
        (b["episode_return"], b["episodes"] - a["episodes"])
        for a, b in itertools.pairwise(late)
        if "episode_return" in b
    ]
    count = sum(weight for _, weight in pairs)
    if count <= len(scores):
        return fmean(scores), len(scores)
    return sum(value * weight for value, weight in pairs) / count, count


def _cause(
    lines: Sequence[Line],
    returns: list[float],
    scores: Sequence[float],
    rising: bool,
    dimensions: int,
) -> Cause:
    if len({*scores}) == 1 and len({*returns}) < 2:
        return NO_REWARD
    if rising:
        return CUT_SHORT
    entropy, explained = (_series(lines, name) for name in ("entropy", "explained_variance"))
    if entropy:
        # A Gaussian's entropy has no zero: it falls by the logarithm of the deviation.
        floor = (
            entropy[0] + dimensions * math.log(COLLAPSED) if dimensions else COLLAPSED * entropy[0]
        )
        if fmean(_last_quarter(entropy)) < floor:
            return COLLAPSE
    if len(explained) >= 8 and fmean(_last_quarter(explained)) < UNEXPLAINED:
        return BLIND_CRITIC
    return TOO_SHORT


def _rising(returns: list[float], least: float, errors: float = RISING) -> bool:
    late = _last_quarter(returns)
    before = returns[-2 * len(late) : -len(late)]
    if len(before) < 2:
        return len(returns) > 1 and least > 0 and returns[-1] > returns[0]
    error = math.sqrt((pvariance(late) + pvariance(before)) / (len(late) - 1))
    return fmean(late) - fmean(before) > max(errors * error, least)


def _series(lines: Sequence[Line], name: str) -> list[float]:
    """A metric's values, with or without a team's prefix."""
    return [value for line in lines for key, value in line.items() if key.split("/")[-1] == name]


def _last_quarter(values: list[float]) -> list[float]:
    return values[-math.ceil(len(values) / 4) :]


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


def _command(cause: Cause, trainer: Trainer, folder: RunFolder, hook_name: str) -> str:
    """One that runs, and that changes something."""
    config, (team, *_) = trainer.plan.config, trainer.specs.teams
    settings = {entry.key: entry for entry in (*entries(config), *entries(config.for_team(team)))}
    changes = {}
    for key, change in cause.changes.items():
        if not (config.team(team).load and key.startswith("frames.")):  # its policy fixes those
            value = change(np.ravel(settings[key].value)[0].item())
            own = key.partition(".")[0] in config.team(team).tables
            changes[f"teams.{team}.{key}" if own else key] = (
                value if isinstance(value, int) else float(f"{value:.2g}")
            )
    name = "resume" if cause.command == "train" and not changes else cause.command
    longer = max(2 * trainer.stats.step, config.steps)
    # Code that was given as an object may have no name by which a command could find it.
    if config.env.id.target is not None or not all(
        ref.importable for ref in code_in(config).values()
    ):
        if name == "resume":
            return f"pixelpg.resume({str(folder.path)!r}, steps={longer})"
        return f"pixelpg.{name} on the same game" + (f", with config={changes}" if changes else "")
    words: list[object] = ["pixelpg", name]
    words += (
        [folder.path, "--steps", longer] if name == "resume" else ["--config", folder.path / CONFIG]
    )
    for key, value in changes.items():
        words += ["--set", f"{key}={value}"]
    return command_line(
        words + (["--on-update", hook_name] if hook_name and name != "check" else [])
    )
