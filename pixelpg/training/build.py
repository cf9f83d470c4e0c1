"""Make the networks with which a run starts."""

import zlib

import numpy as np
import torch

from pixelpg.config.settings import Config, TeamSettings
from pixelpg.errors import InputError
from pixelpg.nets.policy import Design, Policy, make_policy
from pixelpg.nets.resnet import ResNet18
from pixelpg.specs import Team
from pixelpg.storage.policies import load_policy
from pixelpg.training.plan import Plan


def new_policies(plan: Plan) -> dict[str, Policy]:
    """On the CPU, so that every device and worker starts from the same weights."""
    config, policies = plan.config, {}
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


def _fresh(plan: Plan, name: str, team: Team) -> Policy:
    settings = plan.config.for_team(name)
    head, normalize = plan.learner.head(settings), settings.learn.normalize_values
    policy = make_policy(
        team, Design(**dict(head), model=settings.model, normalize_values=normalize)
    )
    if settings.model.weights:
        resnets = [module for module in policy.modules() if isinstance(module, ResNet18)]
        if not resnets:
            raise InputError("model.weights is for pictures with model.encoder=resnet18. Set that.")
        for resnet in resnets:
            resnet.load_pretrained(settings.model.weights)
    return policy


def _loaded(config: Config, name: str, team: Team) -> Policy:
    own = config.teams[name]
    saved = load_policy(own.load, trust=config.for_team(name).model.encoder)
    if name not in saved.policies and len(saved.policies) > 1:
        raise InputError(f"{own.load} has no team {name!r}; its teams are {list(saved.policies)}.")
    policy = saved.policies.get(name) or next(iter(saved.policies.values()))
    if (policy.team.actor_inputs, policy.team.actions) != (team.actor_inputs, team.actions):
        raise InputError(
            f"the policy in {own.load} has other observations or actions than team {name!r}. "
            "Use the same environment, frames and neighbours settings."
        )
    if policy.team.inputs != team.inputs:
        return policy.refitted(team)
    policy.team = team
    return policy
