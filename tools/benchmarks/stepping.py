"""Time the stepping of 16 CartPoles beside Gymnasium's SyncVectorEnv, and list an update's files.

python tools/benchmarks/stepping.py
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import pixelpg
from pixelpg.backend.ranks import Ranks
from pixelpg.envs.backends.choose import open_backend
from pixelpg.envs.batch import EnvBatch
from pixelpg.planning.networks import starting_policies
from pixelpg.planning.plan import Plan, make_plan
from pixelpg.specs import SOLO
from pixelpg.training.collector import open_collector
from pixelpg.training.trainer import Trainer, make_runtime

GAME, COUNT, STEPS, ROUNDS = "CartPole-v1", 16, 2000, 7


def microseconds(step: Callable[[np.ndarray], Any]) -> float:
    """For each environment and step, with the resets that random play brings."""
    actions = np.random.default_rng(0).integers(2, size=(STEPS, COUNT))
    start = time.process_time()
    for each in actions:
        step(each)
    return 1e6 * (time.process_time() - start) / actions.size


def files_of_an_update(plan: Plan) -> set[str]:
    runtime = make_runtime(plan, Ranks(), COUNT)
    trainer = Trainer(plan, starting_policies(plan), runtime, open_collector)
    called: set[str] = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    trainer.update(0)
    sys.setprofile(None)
    package = Path(pixelpg.__file__).parent
    return {str(Path(x).relative_to(package)) for x in called if Path(x).is_relative_to(package)}


def main() -> None:
    plan = make_plan({"env": {"id": GAME}, "device": "cpu"})
    ours = EnvBatch(open_backend("serial", plan.config.env, plan.specs, COUNT), autoreset=True)
    ours.reset(range(COUNT))
    theirs = gym.make_vec(GAME, COUNT, "sync")
    theirs.reset(seed=0)
    rounds = np.array(
        [
            (microseconds(lambda x: ours.step({SOLO: x[:, None]})), microseconds(theirs.step))
            for _ in range(ROUNDS)
        ]
    )
    print("microseconds a step: pixelpg {:.1f}, Gymnasium {:.1f}".format(*np.median(rounds, 0)))
    print(f"ratio: {np.median(rounds[:, 0] / rounds[:, 1]):.2f}")
    files = sorted(files_of_an_update(plan))
    print(f"one PPO update calls {len(files)} files: {' '.join(files)}")


if __name__ == "__main__":
    main()
