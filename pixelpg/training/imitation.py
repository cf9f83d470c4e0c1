"""Learn from demonstrations: first from them alone, and then beside what play teaches."""

import contextlib
import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.config.settings import Config, LearnerSettings
from pixelpg.datasets.demonstrations import Demonstrations
from pixelpg.datasets.logs import Logs
from pixelpg.envs.identity import identify
from pixelpg.errors import InputError, RunError, log
from pixelpg.evaluation.episodes import Evaluator
from pixelpg.evaluation.mismatch import falls_short, try_clone
from pixelpg.learning.buffers import Batch
from pixelpg.learning.optimiser import Optimiser, in_fractions, value_at
from pixelpg.maths.distributions import Distribution, masked_log_softmax
from pixelpg.maths.returns import moment_sums
from pixelpg.nets.normalizers import InputNormalizer
from pixelpg.nets.policy import Output, Policy
from pixelpg.planning.plan import Plan
from pixelpg.progress import Display, progress
from pixelpg.specs import SOLO
from pixelpg.storage.policies import SavedPolicy
from pixelpg.training.trainer import Trainer

BATCH, BC_BATCH = 128, 64  # rows in a step of imitation, and beside a step of learning from play
ROUND = 20, 100  # the fewest and the most steps between two looks at the held-out episodes
JUDGED, CALIBRATING = 2048, 1024  # rows, at most
PATIENCE, LEAST_GAIN = 4, 0.002  # rounds; nats for each step
MOST_PASSES, LEAST_STEPS = 50, 5000
AVERAGE_SHARE = 0.2  # of the steps so far, over which the weights that are judged are averaged
CRITIC_WEIGHT = 0.25
LEAST_DEVIATION = 0.05  # of a continuous action that spans -1 to 1; play needs some to learn from
EPSILON = 0.01
# A displaced step has one right action, so a clone that is unsure should still take its best guess.
SHARPENING = 3.0
USEFUL = 0.25  # of the logs' gain over random play. A worse clone isn't worth learning slowly for.
SHORT = (
    " It falls short of them. Train on from here, or log more episodes, and check that each row "
    "holds the picture on which its action was chosen."
)


class Clone(NamedTuple):
    policy: Policy
    displaced: bool
    score: float  # in the game
    useful: bool
    verdict: str


def open_demos(
    plan: Plan, policies: dict[str, Policy], step: int | None, stack: contextlib.ExitStack
) -> Demonstrations | None:
    """`step` is that of a run that resumes, which needs them only until they have faded."""
    config = plan.config
    if not config.demos.path or (step is not None and _faded(config, step)):
        return None
    try:
        logs = Logs(
            config.demos.path, plan.specs, config.env, identify(config.env), to_imitate=True
        )
    except InputError as error:
        if step is None:
            raise
        raise InputError(
            f"{error} This run still learns from those demonstrations: correct demos.path in its "
            "config.toml, or set demos.weight there to 0."
        ) from None
    stack.callback(logs.close)
    for notice in [*(f"{each}." for each in logs.unlike), *logs.notices]:
        log.warning(notice)
    learn, random_score = config.for_team(SOLO).learn, plan.baseline.score if plan.baseline else 0
    return Demonstrations(logs, learn, policies[SOLO].carry_size, random_score)


def imitate_first(
    plan: Plan, policies: dict[str, Policy], demos: Demonstrations, runtime: Runtime, shown: bool
) -> Clone:
    """Fit a clone to each form of the logs in turn, until one plays as well as they do."""
    policy, say = policies[SOLO], Display(0, 0, shown).say
    logs, weights = demos.logs, demos.episode_weights
    logged = weights @ logs.returns / weights.sum()
    worth = f"{logs.returns.mean():.4g}, or {logged:.4g} as weighted."
    say(
        f"Imitating {len(weights):,} episodes of {len(logs):,} steps in all. "
        + (
            f"They score {worth}"
            if logs.rewarded
            else "Without the `rewards` of all, they count alike."
        )
    )
    settings = plan.config.for_team(SOLO)
    optim = settings.optim.model_copy(update={"lr": plan.config.demos.lr})
    settings = settings.model_copy(update={"optim": optim})
    random, clones = plan.baseline.score if plan.baseline else None, list[Clone]()
    backend = "serial" if plan.backend == "ale" else plan.backend
    cut = bool(logs.truncated.any())
    displaced = demos.displaced(policy.locator) if plan.config.demos.displace else None
    for form in [displaced, demos] if displaced else [demos]:
        alone, fitted = Runtime(runtime.device, Streams(plan.config.seed)), copy.deepcopy(policy)
        likelihood = imitate(fitted, form, settings, alone)
        fitted.sharpen(settings.learn.sharpen if settings.learn.average else 1)  # as it is saved
        saved = SavedPolicy(plan.specs, plan.config.env, {SOLO: fitted}, 0)
        evaluator = Evaluator(saved, plan.config.env, trial=plan.trial, backend=backend)
        mistake, scores = try_clone(saved, evaluator, logs, logged, random)
        if mistake:
            raise InputError(
                f"the demonstrations' pictures are unlike the game's: they seem to be {mistake}. "
                "Correct the logs, and train again."
            )
        short = logs.rewarded and falls_short(scores, logged, random)
        verdict = f"The clone scores {scores.mean():.4g} in {len(scores)} episodes of the game"
        verdict += f", of up to {logs.lengths.max():,} steps like the logs" * cut
        verdict += f", and the demonstrations {worth}" if logs.rewarded else "."
        # The weights favour lucky episodes too, and no clone can copy luck.
        verdict += SHORT * (short and falls_short(scores, logs.returns.mean(), random))
        useless = (
            short and random is not None and scores.mean() - random < USEFUL * (logged - random)
        )
        clones.append(Clone(fitted, bool(form.displacement), scores.mean(), not useless, verdict))
        say(f"The held-out actions have a log-likelihood of {likelihood:.3g} for each step.")
        if logs.rewarded and not short:
            break
    best = max(clones, key=lambda clone: clone.score)
    policy.load_state_dict(best.policy.state_dict())
    policy.sharpen(best.policy.spec.sharpen)
    return best


def keep_imitating(trainer: Trainer, demos: Demonstrations) -> None:
    config, team = trainer.plan.config, trainer.team_learners[SOLO]
    assert team.learner is not None
    demos = (config.demos.displace and demos.displaced(team.policy.locator)) or demos

    def weight() -> float:
        return _weight_at(config, trainer.stats.step)

    team.learner.optimiser.extra_losses.append(bc_loss(team.policy, demos, weight, trainer.runtime))


def _weight_at(config: Config, step: int) -> float:
    return value_at(in_fractions(config.demos, config.steps).weight, step / config.steps)


def _faded(config: Config, step: int) -> bool:
    return step >= config.steps or not (
        _weight_at(config, step) or _weight_at(config, config.steps)
    )


def imitate(
    policy: Policy, demos: Demonstrations, settings: LearnerSettings, runtime: Runtime
) -> float:
    """Fit the policy and its critic, and return the held-out log-likelihood for each step."""
    device, rng = runtime.device, runtime.streams["demos"]
    kept = demos.held_out()
    learned = np.cumsum(demos.weights * (~kept | ~demos.weights[~kept].any()))
    _calibrate(policy, demos, rng)
    student, average = (copy.deepcopy(policy).to(device) for _ in range(2))
    judged = np.sort(rng.permutation(np.flatnonzero(kept))[: max(1, JUDGED // demos.length)])
    if demos.displacement:  # each step can be shown in many ways
        judged = demos.draw(rng, np.cumsum(demos.weights * kept), JUDGED // 2)

    critic_weight = CRITIC_WEIGHT * demos.logs.rewarded

    def loss(batch: Batch) -> dict[str, Tensor]:
        output = student(batch.inputs)
        error = _value(student, output, batch) - student.value_scale.to_units(batch.targets[0])
        return {
            "loss": negative_log_likelihood(output, batch, demos) + critic_weight * 0.5 * error**2
        }

    optimiser = Optimiser(student, loss, settings, runtime)
    one_pass = len(demos.logs) * demos.weights.mean() / BATCH
    each_round = ROUND[1] if demos.displacement else int(np.clip(one_pass / 2, *ROUND))
    best, best_at, steps = np.inf, 0, 0
    with progress("Steps of imitation", None) as advance:
        while steps - best_at < max(PATIENCE * each_round, best_at / 4) and steps < max(
            LEAST_STEPS, MOST_PASSES * one_pass
        ):
            for _ in range(each_round):
                optimiser.step(demos.batch(demos.draw(rng, learned, BATCH), rng, runtime.upload))
                steps += 1
                _move_towards(average, student, min(1, 1 / (AVERAGE_SHARE * steps)))
                advance()
            nll = _judge(average, demos, judged, runtime)
            if not np.isfinite(nll):
                raise RunError("the imitation loss is no longer finite. Lower demos.lr.")
            best_at = steps if nll < best - LEAST_GAIN else best_at
            if nll < best:
                best = nll
                policy.load_state_dict(average.state_dict())
    policy.epsilon.fill_(EPSILON)
    return -best


def bc_loss(
    policy: Policy, demos: Demonstrations, weight: Callable[[], float], runtime: Runtime
) -> Callable[[Batch], None]:
    """Adds the gradient of behaviour cloning to that of a batch, for any learner."""
    totals = np.cumsum(demos.weights)

    def add_gradient(batch: Batch) -> None:
        if now := weight():
            rng = runtime.streams["demos"]
            shown = demos.batch(demos.draw(rng, totals, BC_BATCH), rng, runtime.upload)
            nll = negative_log_likelihood(policy(shown.inputs), shown, demos)
            mean = torch.where(shown.live, nll, 0).sum() / shown.live.sum()
            (now * batch.live.sum() * mean).backward()  # the optimiser divides by those rows

    return add_gradient


def _choice(output: Output, batch: Batch, demos: Demonstrations) -> Distribution:
    """Epsilon-greedy has no gradient, so Q-values stand in for logits (Kumar et al. 2020)."""
    logits = output.scores / (SHARPENING if demos.displacement else 1)
    log_probs = masked_log_softmax(logits, batch.inputs.mask)
    return output.distribution._replace(log_probs=log_probs)


def negative_log_likelihood(output: Output, batch: Batch, demos: Demonstrations) -> Tensor:
    """Continuous actions have a fixed deviation here, so that play decides on their own."""
    choice = _choice(output, batch, demos)
    return -choice._replace(log_std=torch.full_like(choice.log_std, -1.0)).log_prob(batch.action)


def _value(policy: Policy, output: Output, batch: Batch) -> Tensor:
    if not policy.spec.q_values:
        return output.value
    return output.scores.gather(-1, batch.action.long()[..., None])[..., 0, 0]


@torch.no_grad()
def _judge(policy: Policy, demos: Demonstrations, windows: np.ndarray, runtime: Runtime) -> float:
    """The negative log-likelihood of held-out actions. Their errors set the deviations."""
    parts, rng = [], np.random.default_rng(0)
    for some in np.array_split(windows, -(-len(windows) * demos.length // BATCH)):
        if len(some):
            batch = demos.batch(some, rng, runtime.upload)
            choice = _choice(policy(batch.inputs), batch, demos)
            parts.append([x[batch.live] for x in (choice.log_probs, choice.mean, batch.action)])
    log_probs, mean, action = map(torch.cat, zip(*parts, strict=True))
    errors = action[:, log_probs.shape[1] :] - mean
    policy.log_std.copy_(errors.square().mean(0).sqrt().clamp(min=LEAST_DEVIATION).log())
    return -float(Distribution(log_probs, mean, policy.log_std).log_prob(action).mean())


@torch.no_grad()
def _move_towards(average: Policy, student: Policy, share: float) -> None:
    for kept, new in zip(average.parameters(), student.parameters(), strict=True):
        kept.lerp_(new, share)


def _calibrate(policy: Policy, demos: Demonstrations, rng: np.random.Generator) -> None:
    """Set the statistics of inputs and values, where no earlier training has."""
    windows = demos.draw(rng, np.cumsum(demos.weights), CALIBRATING)
    fresh = {
        index: normalizer
        for index, normalizer in enumerate(policy.normalizers)
        if isinstance(normalizer, InputNormalizer) and not normalizer.count
    }
    for some in np.array_split(windows, min(len(windows), CALIBRATING // 32)):
        batch = demos.batch(some, rng, torch.from_numpy)
        for index, normalizer in fresh.items():
            x = normalizer.raw(batch.inputs.obs[index][batch.live])
            normalizer.update(moment_sums(x, torch.ones_like(x), dim=0))
    if policy.value_scale.count or not demos.logs.rewarded:
        return
    if policy.spec.q_values:  # in units of a typical reward, as Q-learning has them
        reward = torch.from_numpy(demos.reward)
        sums = moment_sums(reward, reward != 0) * torch.tensor([1, 0, 1])
    else:
        weights = demos.episode_weights.repeat(demos.logs.lengths)
        sums = moment_sums(torch.from_numpy(demos.returns), torch.from_numpy(weights))
    policy.value_scale.update(sums)
