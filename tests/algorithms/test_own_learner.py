"""A learner from outside the package gets all that the built-in ones do."""

import shutil

import pytest

import pixelpg
from pixelpg import parts
from pixelpg.algorithms import ppo
from pixelpg.errors import Untrusted
from pixelpg.storage.runs import RunFolder
from tests.envs.tasks import Cue
from tools.checks.fault_run import CHASE, COMMON, RELAY, leaves
from tools.examples import self_imitation

EXAMPLE = f"{self_imitation.__file__}:SelfImitation"
STEADY = COMMON | {"optim.lr": 1e-3, "learn.entropy": 0.01, "steps": 200}
SMALL_REPLAY = {"learner": {"rows": 90, "batch": 16}}


def train(env, algo, out, config=STEADY, **options):
    return pixelpg.train(env, algo, config=config, out=out, progress=False, **options)


def weights(run):
    return dict(leaves(RunFolder(run).load_checkpoint()["teams"]))


@pytest.fixture
def copied(tmp_path):
    return f"{shutil.copy(ppo.__file__, tmp_path / 'copy.py')}:Ppo"


@pytest.mark.parametrize("env", [CHASE, RELAY], ids=["pictures and masks", "teams"])
def test_a_copy_of_ppo_trains_and_resumes_as_ppo_does(env, copied, tmp_path):
    runs = [train(env, algo, tmp_path / str(i)) for i, algo in enumerate(["ppo", copied])]
    for run in runs:
        pixelpg.resume(run, steps=300, trust=True, progress=False)
    assert weights(runs[0]) == weights(runs[1])


def test_a_strangers_learner_is_imported_only_on_the_users_word(copied, cli, tmp_path):
    run = train("CartPole-v1", "ppo", tmp_path / "run")
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace('algo = "ppo"', f'algo = "{copied}"'))
    assert cli("eval", run.path, "--episodes", 2)[0] == 0  # a policy needs no learner
    with pytest.raises(Untrusted, match="learner"):
        pixelpg.resume(run, steps=250)
    assert cli("resume", run.path, "--steps", 250, "--algo", copied)[0] == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_learners_own_state_resumes_bit_for_bit(workers, tmp_path):
    config = STEADY | SMALL_REPLAY
    alone = train(CHASE, EXAMPLE, tmp_path / "alone", config, workers=workers)
    halves = train(CHASE, EXAMPLE, tmp_path / "halves", config, workers=workers, steps=100)
    pixelpg.resume(halves, steps=200, trust=True, progress=False)
    assert weights(alone) == weights(halves)


def test_a_class_learns_in_train_and_in_your_own_loop(tmp_path):
    config = SMALL_REPLAY | {"frames.size": 6, "model.width": 16, "env.count": 8}
    run = train(Cue, self_imitation.SelfImitation, tmp_path, config, steps=1000)
    assert pixelpg.evaluate(run, env=Cue, greedy=True).mean == 1
    agent = pixelpg.OnlineAgent(Cue().observation_space, Cue().action_space, ppo.Ppo)
    assert agent.act(Cue().reset(seed=0)[0]) in (0, 1)


class Forgetful(parts.Learner):
    def update(self, rollout, progress):
        return {}


@pytest.mark.parametrize(
    ("algo", "config", "message"),
    [
        ("pop", {}, "Did you mean 'ppo'"),
        (f"{ppo.__file__}:PPO", {}, "Did you mean 'Ppo'"),
        (dict, {}, "isn't a learner"),
        (Forgetful, {}, "lacks load_state_dict and state_dict"),
        (EXAMPLE, {"learner.replay": 1}, "Did you mean 'replays'"),
        (EXAMPLE, {"learner.rows": "many"}, "learner.rows should be"),
        (EXAMPLE, {"model.core": "lstm"}, "doesn't take model.core=lstm"),
    ],
)
def test_what_is_no_learner_or_does_not_suit_it_is_refused(algo, config, message, tmp_path):
    with pytest.raises(pixelpg.InputError, match=message):
        train("CartPole-v1", algo, tmp_path / "run", config)
    assert not (tmp_path / "run").exists()
