"""The policy file: every team's weights, with all that is needed to rebuild and feed them."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from pixelpg.config.settings import EnvSettings
from pixelpg.errors import InputError, RunError
from pixelpg.nets.policy import Design, Policy, make_policy
from pixelpg.specs import Layout
from pixelpg.storage.archive import Damaged, load_archive, save_archive
from pixelpg.storage.own_runs import Ownership, RunsEnv
from pixelpg.storage.runs import POLICY, PathLike, RunFolder
from pixelpg.storage.trust import Trust, check_encoder
from pixelpg.types import State


@dataclass
class SavedPolicy:
    layout: Layout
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
            teams[name] = {"design": policy.design.model_dump(), "weights": weights}
        layout, env = self.layout.model_dump(), self.env.model_dump()
        return {"layout": layout, "env": env, "step": self.step, "teams": teams}

    @classmethod
    def from_state(cls, state: State, trust: Trust, own: Ownership | None = None) -> "SavedPolicy":
        try:
            layout, policies = Layout.model_validate(state["layout"]), {}
            for name, team in layout.teams.items():
                design = Design.model_validate(state["teams"][name]["design"])
                check_encoder(design.model.encoder, trust, own)
                with torch.random.fork_rng([]):  # opening a policy leaves the caller's seed alone
                    policies[name] = make_policy(team, design)
                policies[name].load_state_dict(state["teams"][name]["weights"])
            env = EnvSettings.model_validate(state["env"])
            return cls(layout, RunsEnv.of(env, own) if own else env, policies, state["step"])
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise Damaged(
                f"the saved policy doesn't fit its own description ({reason:.300}). Copy it again, "
                "or use one of the run's checkpoints."
            ) from None

    def save(self, path: Path, **facts: float) -> None:
        save_archive(path, "policy", self.state_dict() | facts)


def load_policy(run: PathLike, trust: Trust = False) -> SavedPolicy:
    """Open a run folder, a policy file or a checkpoint, on the CPU."""
    folder = RunFolder(run)
    if not os.path.exists(folder.path):  # noqa: PTH110 (Path.exists raises on overlong names)
        raise InputError(f"there is no run or policy at {folder.path}. Check the path.")
    path = folder.inside(POLICY) if folder.path.is_dir() else folder.path
    return SavedPolicy.from_state(load_archive(path), trust, Ownership(path))
