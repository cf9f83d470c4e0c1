"""Make the networks with which a run starts."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch

from pixelpg.config.settings import Config, TeamSettings
from pixelpg.errors import InputError, log
from pixelpg.nets.footprint import check_networks_fit
from pixelpg.nets.policy import Design, Policy, make_policy
from pixelpg.nets.resnet import ResNet18
from pixelpg.preprocessing.observations import label
from pixelpg.specs import Input, Team
from pixelpg.training.inheriting import load_start, mismatch
from pixelpg.training.plan import Plan

HEAD = ("action_head.", "log_std", "value_head.", "value_scale.")


def new_policies(plan: Plan) -> dict[str, Policy]:
    """On the CPU, so that every device and worker starts from the same weights."""
    config, policies = plan.config, {}
    networks = [(team, _design(plan, name)) for name, team in plan.layout.teams.items()]
    check_networks_fit(networks, config.device, config.workers)
    for name, team in plan.layout.teams.items():
        earlier = config.teams.get(name, TeamSettings()).load
        with torch.random.fork_rng([]):
            key = np.random.default_rng([config.seed, zlib.crc32(name.encode())]).integers(2**62)
            torch.default_generator.manual_seed(int(key))
            policies[name] = _loaded(config, name, team) if earlier else _fresh(plan, name, team)
    return policies


def check_learnable(plan: Plan, name: str, policy: Policy) -> None:
    """Refuse a team that the learner has declared it can't train."""
    algo, learner, model = plan.config.algo, plan.learner, policy.design.model
    if learner.head(plan.config.for_team(name)).q_values != policy.design.q_values:
        raise InputError(
            f"Q-learning and the other algorithms can't train each other's policies, and team "
            f"{name!r} has one that {algo} can't. Change --algo, or set teams.{name}.frozen=true."
        )
    actions = policy.team.actions
    if learner.discrete_only and (len(actions.choices) != 1 or actions.dimensions):
        raise InputError(f"{algo} needs one Discrete action. Use ppo, a2c or reinforce here.")
    if model.core not in learner.cores or (policy.design.q_values and model.separate_critic):
        setting = "separate_critic" if model.core in learner.cores else f"core={model.core}"
        raise InputError(
            f"{algo} doesn't take model.{setting}. For memory, raise frames.stack or use ppo, "
            "a2c or reinforce."
        )


def _design(plan: Plan, name: str) -> Design:
    settings = plan.config.for_team(name)
    head, normalize = plan.learner.head(settings), settings.learn.normalize_values
    return Design(**dict(head), model=settings.model, normalize_values=normalize)


def _fresh(plan: Plan, name: str, team: Team) -> Policy:
    settings, policy = plan.config.for_team(name), make_policy(team, _design(plan, name))
    if settings.model.weights:
        resnets = [module for module in policy.modules() if isinstance(module, ResNet18)]
        if not resnets:
            raise InputError("model.weights is for pictures with model.encoder=resnet18. Set that.")
        for resnet in resnets:
            resnet.load_pretrained(settings.model.weights)
    return policy


def _loaded(config: Config, name: str, team: Team) -> Policy:
    own, model = config.teams[name], config.for_team(name).model
    saved = load_start(own.load, model.encoder)
    if name not in saved.policies and len(saved.policies) > 1:
        raise InputError(f"{own.load} has no team {name!r}; its teams are {list(saved.policies)}.")
    policy = saved.policies.get(name) or next(iter(saved.policies.values()))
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
    freed = policy.design.model.model_copy(update={"freeze_encoder": model.freeze_encoder})
    started = make_policy(team, policy.design.model_copy(update={"model": freed}))
    kept = {key: x for key, x in policy.state_dict().items() if not key.startswith(stale)}
    started.load_state_dict(kept, strict=False)
    return started


def _check_inputs(had: Sequence[Input], now: Sequence[Input], run: str, team: str) -> None:
    """A picture may come in another size or range, since the network sees it resized and scaled."""
    places = [[(spec.kind, spec.path) for spec in inputs] for inputs in (had, now)]
    for old, new in zip(had, now, strict=True) if places[0] == places[1] else ():
        for key in ("size", "crop", "grey", "stack"):
            if getattr(old, key, None) != getattr(new, key, None):
                ours, theirs = getattr(new, key), getattr(old, key)
                raise InputError(mismatch(f"frames.{key}", ours, theirs, run))
    if places[0] != places[1] or [spec.shape for spec in had] != [spec.shape for spec in now]:
        raise InputError(
            f"the policy in {run} has other observations than team {team!r}: it takes "
            f"{_described(had)}, and here there is {_described(now)}. Use the same environment, "
            "wrappers, frames and neighbours settings."
        )


def _described(inputs: Sequence[Input]) -> str:
    return " and ".join(f"{label(spec.path)} as a {spec.kind} {spec.shape}" for spec in inputs)
