"""Where settings become objects: networks, environments and the arithmetic on a GPU."""

import zlib

import numpy as np
import torch

from pixelpg.backend.graphs import disagreement
from pixelpg.config.settings import Config, TeamSettings
from pixelpg.envs.backends import choose_backend, open_envs
from pixelpg.envs.runner import EpisodeRules
from pixelpg.errors import InputError, log
from pixelpg.nets.policy import Design, Inputs, Policy
from pixelpg.nets.resnet import ResNet18
from pixelpg.nets.towers import Tower
from pixelpg.specs import Layout, Team
from pixelpg.storage.policies import load_policy
from pixelpg.training.plan import Plan
from pixelpg.types import Envs

PRECISION_TOLERANCE = 0.1


def new_policies(config: Config, layout: Layout) -> dict[str, Policy]:
    """On the CPU, so that every device and worker starts from the same weights."""
    policies = {}
    for name, team in layout.teams.items():
        earlier = config.teams.get(name, TeamSettings()).load
        with torch.random.fork_rng([]):
            key = np.random.default_rng([config.seed, zlib.crc32(name.encode())]).integers(2**62)
            torch.default_generator.manual_seed(int(key))
            policies[name] = _loaded(config, name, team) if earlier else _fresh(config, name, team)
    return policies


def open_groups(plan: Plan, cores: int, device: torch.device) -> list[Envs]:
    """The run's environments, in the groups that the collector steps side by side."""
    config, whole_episodes = plan.config, plan.config.algo == "reinforce"
    backend = choose_backend(
        plan.factory, plan.env_info, cores, None if whole_episodes else config.frames
    )
    rules = EpisodeRules(
        plan.layout, not whole_episodes, config.env.max_steps, config.learn.life_loss
    )
    count = config.env.count
    # Only the emulator lets go of the GIL, and only on a CPU does acting take long enough to hide.
    if backend == "ale" and device.type == "cpu" and min(cores, count) > 1:
        halves = (count // 2, count - count // 2)
        return [open_envs(backend, plan.factory, rules, half, cores // 2) for half in halves]
    return [open_envs(backend, plan.factory, rules, count, cores)]


@torch.no_grad()
def settle_precision(policy: Policy, inputs: Inputs, precision: str) -> None:
    """Use TF32 or bf16 only if it agrees with float32 on real observations."""

    def run(mode: str) -> list[torch.Tensor]:
        torch.backends.cudnn.allow_tf32 = mode != "float32"
        for module in policy.modules():
            if isinstance(module, Tower):
                module.half_precision = mode == "bf16"
        output = policy(inputs)
        return [torch.cat([output.scores.flatten(), output.value.flatten()])]

    expected = run("float32")
    try:
        # Small outputs are differences of large features, so their error is judged loosely.
        if (error := disagreement(expected, run(precision), floor=1.0)) > PRECISION_TOLERANCE:
            raise ArithmeticError(f"it differs from float32 by {error:.1%}")
    except Exception as reason:
        log.warning(f"gpu.precision={precision} is turned off: {reason}")
        run("float32")


def _fresh(config: Config, name: str, team: Team) -> Policy:
    settings, q_values = config.for_team(name), config.algo == "dqn"
    design = Design(
        model=settings.model,
        q_values=q_values,
        dueling=q_values and settings.dqn.dueling,
        normalize_values=settings.learn.normalize_values,
    )
    policy = Policy(team, design)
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
    if not own.frozen and policy.design.q_values != (config.algo == "dqn"):
        raise InputError(
            f"dqn and the other algorithms can't train each other's policies, and {own.load} is "
            f"of the other kind. Change --algo, or set teams.{name}.frozen=true."
        )
    if policy.team.inputs != team.inputs:
        return policy.refitted(team)
    policy.team = team
    return policy
