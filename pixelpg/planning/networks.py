"""Make the networks with which a run starts: new ones, or those of a saved policy."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pixelpg.algorithms import LEARNERS, find_learner
from pixelpg.backend.runtime import check_fits, pick_device
from pixelpg.config.code_refs import CodeRef
from pixelpg.errors import InputError, flag, log
from pixelpg.learning.learner import Learner
from pixelpg.nets.encoders import ResNet18
from pixelpg.nets.policy import NetworkSpec, Policy, make_policy
from pixelpg.planning.inherit import mismatch, starting_team
from pixelpg.planning.plan import Plan
from pixelpg.preprocessing.observations import label
from pixelpg.specs import Input, State, Team
from pixelpg.storage.policies import SavedPolicy

HEAD = ("action_head.", "log_std", "value_head.", "value_scale.")
COPIES = 6  # the weights, three of their gradient while it is added up, and Adam's two moments
SURELY_SMALL = 100_000_000  # weights; counting them exactly costs seconds of imports


def starting_policies(plan: Plan, checkpoint: State | None = None) -> dict[str, Policy]:
    """On the CPU, so that every device and worker starts from the same weights."""
    policies = SavedPolicy.from_state(checkpoint).policies if checkpoint else _new_policies(plan)
    for name, policy in policies.items():
        if not plan.config.team(name).frozen:
            _check_learnable(plan, name, policy)
    return policies


def _new_policies(plan: Plan) -> dict[str, Policy]:
    config, policies = plan.config, {}
    networks = [(team, _network_spec(plan, name)) for name, team in plan.specs.teams.items()]
    _check_memory(networks, config.device, config.workers)
    for name, team in plan.specs.teams.items():
        with torch.random.fork_rng([]):
            key = np.random.default_rng([config.seed, zlib.crc32(name.encode())]).integers(2**62)
            torch.default_generator.manual_seed(int(key))
            policies[name] = (_loaded if config.team(name).load else _fresh)(plan, name, team)
        if (locator := policies[name].locator) and plan.player and plan.player.locator:
            locator.load_state_dict(plan.player.locator.state_dict())
    return policies


def _check_learnable(plan: Plan, name: str, policy: Policy) -> None:
    """Refuse a team that the learner has declared it can't train."""
    algo, learner, model = plan.config.algo, plan.learner, policy.spec.model
    if learner.head(plan.config.for_team(name)).q_values != policy.spec.q_values:
        raise InputError(
            f"Q-learning and the other algorithms can't train each other's policies, and team "
            f"{name!r} has one that {algo} can't. Change {flag('algo')}, or set "
            f"teams.{name}.frozen=true."
        )
    actions = policy.team.actions
    if learner.discrete_only and (len(actions.choices) != 1 or actions.dimensions):
        raise InputError(
            f"{algo} needs one Discrete action. {_others(lambda other: not other.discrete_only)}"
        )
    if (
        learner.unbroken_columns
        and plan.specs.turns
        and any(x.stack > 1 for x in plan.specs.pictures)
    ):
        raise InputError(
            f"{algo} can't stack the pictures of a turn-based game. Set frames.stack=1."
        )
    if model.core not in learner.cores or (policy.spec.q_values and model.separate_critic):
        setting = "separate_critic" if model.core in learner.cores else f"core={model.core}"
        raise InputError(
            f"{algo} doesn't take model.{setting}. For memory, raise frames.stack or change the "
            "learner. " + _others(lambda other: "lstm" in other.cores)
        )


def _network_spec(plan: Plan, name: str) -> NetworkSpec:
    settings = plan.config.for_team(name)
    head, normalize = plan.learner.head(settings), settings.learn.normalize_values
    return NetworkSpec(**dict(head), model=settings.model, normalize_values=normalize)


def _fresh(plan: Plan, name: str, team: Team) -> Policy:
    settings, policy = plan.config.for_team(name), make_policy(team, _network_spec(plan, name))
    if settings.model.weights:
        resnets = [module for module in policy.modules() if isinstance(module, ResNet18)]
        if not resnets:
            raise InputError("model.weights is for pictures with model.encoder=resnet18. Set that.")
        for resnet in resnets:
            resnet.load_pretrained(settings.model.weights)
    return policy


def _loaded(plan: Plan, name: str, team: Team) -> Policy:
    own, model = plan.config.teams[name], plan.config.for_team(name).model
    saved = SavedPolicy.from_state(plan.starts[own.load])
    if name not in saved.policies and len(saved.policies) > 1:
        raise InputError(f"{own.load} has no team {name!r}; its teams are {list(saved.policies)}.")
    policy = saved.policies[starting_team(plan.starts[own.load], name)]
    _check_inputs(policy.team.actor_inputs, team.actor_inputs, own.load, name)
    stale: tuple[str, ...] = ()
    if policy.team.actions != team.actions:
        if own.frozen:
            raise InputError(
                f"the policy in {own.load} has other actions than team {name!r}, which is frozen "
                "and can't learn them. Use the same environment."
            )
        stale = HEAD
        log.warning(
            f"the policy in {own.load} has other actions, so its encoder and hidden layers are "
            "kept, and a new head starts from scratch."
        )
    if policy.team.inputs[len(team.actor_inputs) :] != team.inputs[len(team.actor_inputs) :]:
        policy = policy.refitted(team.model_copy(update={"actions": policy.team.actions}))
    freed = policy.spec.model.model_copy(update={"freeze_encoder": model.freeze_encoder})
    started = make_policy(team, policy.spec.model_copy(update={"model": freed}))
    kept = {key: x for key, x in policy.state_dict().items() if not key.startswith(stale)}
    started.load_state_dict(kept, strict=False)
    if not own.frozen:
        started.sharpen(1)
    return started


def _check_inputs(had: Sequence[Input], now: Sequence[Input], run: str, team: str) -> None:
    """A picture may come in another size or range, since the network sees it resized and scaled."""
    places = [[(spec.kind, spec.path) for spec in inputs] for inputs in (had, now)]
    for old, new in zip(had, now, strict=True) if places[0] == places[1] else ():
        for key in ("size", "crop", "grey", "stack"):
            if getattr(old, key, None) != getattr(new, key, None):
                ours, theirs = getattr(new, key), getattr(old, key)
                raise mismatch(f"frames.{key}", ours, theirs, run)
    if places[0] != places[1] or [spec.shape for spec in had] != [spec.shape for spec in now]:
        raise InputError(
            f"the policy in {run} has other observations than team {team!r}: it takes "
            f"{_described(had)}, and here there is {_described(now)}. Use the same environment, "
            "wrappers, frames and neighbours settings."
        )


def _described(inputs: Sequence[Input]) -> str:
    return " and ".join(f"{label(spec.path)} as a {spec.kind} {spec.shape}" for spec in inputs)


def _check_memory(
    networks: Sequence[tuple[Team, NetworkSpec]], device_name: str, workers: int
) -> None:
    """Refuse networks that memory couldn't train, before any of them is made."""
    if sum(_rough_count(*network) for network in networks) < SURELY_SMALL:
        return
    count = sum(_exact_count(*network) for network in networks)
    device = pick_device(device_name)
    check_fits(
        4 * COPIES * count * (workers if device.type == "cpu" else 1),
        device,
        f"training {count:,} weights",
        "Lower model.core_width, model.width, model.hidden, model.branches or frames.size.",
    )


def _rough_count(team: Team, design: NetworkSpec) -> int:
    model = design.model
    widths = [model.width or 512, model.core_width, *model.hidden, *model.branches]
    ends = sum(math.prod(spec.shape) for spec in team.inputs) + math.prod(team.actions.mask_shape)
    return max(widths) * (4 * sum(widths) + ends)


def _exact_count(team: Team, design: NetworkSpec) -> int:
    if design.model.encoder.is_code:  # a user's may need real tensors
        model = design.model.model_copy(update={"encoder": CodeRef("fast")})
        design = design.model_copy(update={"model": model})
    with torch.device("meta"):
        return sum(weights.numel() for weights in make_policy(team, design).parameters())


def _others(suits: Callable[[type[Learner]], bool]) -> str:
    names = [name for name in LEARNERS if suits(find_learner(name))]
    return f"Use one of {', '.join(names)}."
