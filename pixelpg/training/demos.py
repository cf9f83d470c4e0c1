"""What `demos.path` does to a run."""

import contextlib
from pathlib import Path

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.config.reading import Layer, merge
from pixelpg.config.resolving import validate
from pixelpg.config.settings import Config
from pixelpg.datasets.demonstrations import Demonstrations
from pixelpg.datasets.logs import Logs
from pixelpg.datasets.sources import find_dataset
from pixelpg.errors import InputError, log
from pixelpg.learning.schedules import in_fractions, value_at
from pixelpg.nets.policy import Policy
from pixelpg.specs import SOLO
from pixelpg.training.build import check_learnable
from pixelpg.training.imitation import imitate, rehearsal
from pixelpg.training.plan import Plan
from pixelpg.training.progress import Display
from pixelpg.training.trainer import Trainer


def with_demos(user: Layer) -> Layer:
    """The user's settings, over what the demonstrations call for."""
    asked, below = validate(user), Layer()
    path = Path(asked.demos.path).expanduser().absolute()  # a resume may start elsewhere
    for origin in find_dataset(path).origins.values():
        below |= {"env": {"frame_skip": origin.frame_skip}} if origin.frame_skip else {}
    if asked.algo == "dqn":  # it would start by playing at random
        below["dqn"] = {"epsilon": [0.05, 0.01, 0.2]}
    return merge(below, user, {"demos": {"path": str(path)}})


def open_demos(
    plan: Plan, policies: dict[str, Policy], step: int | None, stack: contextlib.ExitStack
) -> Demonstrations | None:
    """`step` is that of a run that resumes, which needs them only until they have faded."""
    config = plan.config
    if not config.demos.path or (step is not None and _faded(config, step)):
        return None
    try:
        logs = Logs(config.demos.path, plan.layout, config.env)
    except InputError as error:
        if step is None:
            raise
        raise InputError(
            f"{error} This run still learns from those demonstrations: correct demos.path in its "
            "config.toml, or set demos.weight there to 0."
        ) from None
    stack.callback(logs.close)
    for notice in logs.notices:
        log.warning(notice)
    learn, random_score = config.for_team(SOLO).learn, plan.baseline.score if plan.baseline else 0
    return Demonstrations(logs, learn, policies[SOLO].carry_size, random_score)


def imitate_first(
    plan: Plan, policies: dict[str, Policy], demos: Demonstrations, runtime: Runtime, shown: bool
) -> None:
    """Every worker does the same, alone, and then takes the leader's weights."""
    policy, say = policies[SOLO], Display(0, 0, shown).say
    check_learnable(plan, SOLO, policy)
    logs, weights = demos.logs, demos.episode_weights
    say(
        f"Imitating {len(weights):,} episodes of {len(logs):,} steps in all. They score "
        f"{logs.returns.mean():.4g}, or {weights @ logs.returns / weights.sum():.4g} as weighted."
    )
    alone = Runtime(runtime.device, Streams(plan.config.seed))
    likelihood = imitate(policy, demos, plan.config.for_team(SOLO), alone)
    say(f"The held-out actions have a log-likelihood of {likelihood:.3g} for each step.")


def keep_rehearsing(trainer: Trainer, demos: Demonstrations) -> None:
    config, team = trainer.plan.config, trainer.team_learners[SOLO]
    assert team.learner is not None

    def weight() -> float:
        return _weight_at(config, trainer.stats.step)

    team.learner.optimiser.also = rehearsal(team.policy, demos, weight, trainer.runtime)


def _weight_at(config: Config, step: int) -> float:
    return value_at(in_fractions(config.demos, config.steps).weight, step / config.steps)


def _faded(config: Config, step: int) -> bool:
    return step >= config.steps or not (
        _weight_at(config, step) or _weight_at(config, config.steps)
    )
