"""The policy file: every team's weights, with all that is needed to rebuild and feed them."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from pixelpg.config.code_refs import CodeRef, shareable
from pixelpg.config.settings import EnvSettings
from pixelpg.errors import InputError, RunError
from pixelpg.nets.policy import NetworkSpec, Policy, make_policy
from pixelpg.specs import AgentSpecs, State
from pixelpg.storage.archive import describing_damage, load_archive, save_archive
from pixelpg.storage.files import PathLike
from pixelpg.storage.runs import POLICY, RunFolder
from pixelpg.storage.trust import Trust


@dataclass
class SavedPolicy:
    specs: AgentSpecs
    env: EnvSettings
    policies: dict[str, Policy]
    step: int

    def state_dict(self) -> State:
        """The tree of a policy file. A checkpoint adds to it, so it opens as a policy too."""
        teams = {}
        for name, policy in self.policies.items():
            weights = policy.state_dict()
            if not all(tensor.isfinite().all() for tensor in weights.values()):
                raise RunError(
                    "the weights are no longer finite, and weren't saved over the good ones. "
                    "Lower optim.lr in the run's config.toml, and resume."
                )
            spec = policy.spec.model_dump()
            spec["model"]["encoder"] = policy.spec.model.encoder.for_sharing()
            spec["model"]["weights"] = shareable(spec["model"]["weights"])
            teams[name] = {"design": spec, "weights": weights}
        specs, env = self.specs.model_dump(), self.env.for_sharing().model_dump()
        if self.env.id.is_whole_game:
            env["game"] = self.env.game.model_dump()
        return {"layout": specs, "env": env, "step": self.step, "teams": teams}

    @classmethod
    def from_state(cls, state: State) -> "SavedPolicy":
        """It imports the encoders that it names, so a file's tree goes through `Trust` first."""
        with describing_damage():
            specs, policies = AgentSpecs.model_validate(state["layout"]), {}
            for name, team in specs.teams.items():
                spec = NetworkSpec.model_validate(state["teams"][name]["design"])
                with torch.random.fork_rng([]):  # opening a policy leaves the caller's seed alone
                    policies[name] = make_policy(team, spec)
                policies[name].load_state_dict(state["teams"][name]["weights"])
            return cls(specs, EnvSettings.model_validate(state["env"]), policies, state["step"])

    def save(self, path: Path, **facts: float) -> None:
        save_archive(path, "policy", self.state_dict() | facts)


def read_policy(run: PathLike, trust: bool | CodeRef = False) -> State:
    """The tree of a run's policy, a policy file or a checkpoint."""
    folder = RunFolder(run)
    if not os.path.exists(folder.path):  # noqa: PTH110 (Path.exists raises on overlong names)
        raise InputError(f"there is no run or policy at {folder.path}. Check the path.")
    path = folder.inside(POLICY) if folder.path.is_dir() else folder.path
    return Trust(path, trust).policy(load_archive(path))


def load_policy(run: PathLike, trust: bool = False) -> SavedPolicy:
    """On the CPU."""
    return SavedPolicy.from_state(read_policy(run, trust))
