"""Synchronous workers. Most tests fork them from a process with torch loaded, to save time."""

import copy
import os
import pickle
import subprocess
import sys
import threading

import gymnasium as gym
import pytest
import torch
from torch.distributed import distributed_c10d

import pixelpg
from pixelpg.algorithms import find_learner
from pixelpg.backend.processes import pack
from pixelpg.backend.ranks import Ranks
from pixelpg.backend.runtime import Runtime, Streams
from pixelpg.backend.trees import tree_map
from pixelpg.config.layers import expand
from pixelpg.learning.learner import TeamLearner
from pixelpg.planning.inherit import user_layer
from pixelpg.storage.archive import load_archive, save_archive
from pixelpg.storage.runs import RunFolder
from pixelpg.storage.trust import Trust
from pixelpg.training import session
from pixelpg.training.job import Job
from pixelpg.training.workers import LOOPBACK
from tests.plans import plan_for, trainer_for
from tests.training.fragile import FRAGILE, PATIENCE, PIXELPG, TINY, Cues, last_line, wait_for
from tools.checks.fault_run import FORKS, RELAY, differences, leaves

CPU = torch.device("cpu")
ON_POLICY = ["a2c", "ppo", "reinforce"]


def as_workers(count, scratch, function, *arguments):
    rendezvous = scratch / f"rendezvous-{len(list(scratch.iterdir()))}"
    workers = [
        FORKS.Process(
            target=on_loopback,
            args=(function, Ranks(rank, count, rank, count, f"file://{rendezvous}"), *arguments),
        )
        for rank in range(count)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(PATIENCE)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * count


def on_loopback(function, *arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    function(*arguments)


def update_on_a_share(ranks, shares, out):
    """Every worker plays the same six episodes, and learns from its own share of them."""
    # This RMSProp starts out as plain descent, so a gradient of the wrong size shows in the step.
    plain = {"optim.name": "rmsprop", "optim.max_grad_norm": 0, "optim.lr": 0.01}
    settings = expand(TINY | plain | {"env.count": 6, "ppo.minibatch": 10_000, "ppo.epochs": 2})
    plan = plan_for(settings | {"algo": "reinforce"}, "CartPole-v1")
    trainer = trainer_for(plan)
    policies, (rollouts, *_) = trainer.policies, trainer.collector.collect()
    rollout = tree_map(lambda x: x[:, shares[ranks.rank]], rollouts["agent"])
    result = {"rows": int(rollout.live.sum()), "start": policies["agent"].state_dict()}
    with ranks.joined():
        ranks.configure(CPU, PATIENCE)
        for algo in ON_POLICY:
            policy = copy.deepcopy(policies["agent"])
            runtime = Runtime(CPU, Streams(0, ranks.rank), ranks)
            team_learner = TeamLearner(
                policy, find_learner(algo), plan.config.for_team("agent"), runtime
            )
            team_learner.learn(rollout, 0.0)
            result[algo] = policy.state_dict()
    save_archive(out / f"{ranks.rank}-of-{ranks.size}", "checkpoint", result)


def test_workers_with_unequal_rows_take_the_step_of_one_process_on_the_joined_batch(tmp_path):
    update_on_a_share(Ranks(), [slice(0, 6)], tmp_path)
    as_workers(2, tmp_path, update_on_a_share, [slice(0, 1), slice(1, 6)], tmp_path)
    alone, first, second = (load_archive(tmp_path / n) for n in ("0-of-1", "0-of-2", "1-of-2"))
    assert alone["rows"] - second["rows"] == first["rows"] < second["rows"]
    for algo in ON_POLICY:
        assert dict(leaves(first[algo])) == dict(leaves(second[algo]))
        torch.testing.assert_close(first[algo], alone[algo], rtol=1e-4, atol=1e-6)
        moved = alone[algo]["action_head.weight"] - alone["start"]["action_head.weight"]
        assert moved.abs().max() > 1e-4


def run_in_step(ranks, job, last_step=None):
    """Check after every update that all workers hold the same weights and statistics."""
    after_update = session.RunWriter.after_update

    def checked(writer, line):
        own = repr(dict(leaves(writer._trainer.saved_policy().state_dict())))
        assert all(theirs == own for theirs in ranks.gather(own))
        after_update(writer, line)
        if last_step and line["step"] >= last_step and not ranks.leads:
            os.kill(os.getpid(), 15)  # one worker's SIGTERM stops them all

    session.RunWriter.after_update = checked
    try:
        session.run_job(job, ranks)
    except KeyboardInterrupt:
        assert last_step


@pytest.mark.parametrize("algo", [*ON_POLICY, "dqn"])
def test_every_algorithm_trains_and_resumes_with_workers(algo, tmp_path, capfd):
    own = {"algo": algo, "steps": 200, "ppo.target_kl": 1e-7, "ppo.epochs": 3, "env.id": RELAY}
    settings = user_layer(None, TINY | own, {})
    alone, stopped = tmp_path / "alone", tmp_path / "stopped"
    as_workers(2, tmp_path, run_in_step, Job(settings, alone))
    as_workers(2, tmp_path, run_in_step, Job(settings, stopped), 60)
    assert 60 < RunFolder(stopped).load_checkpoint()["step"] < 200
    as_workers(2, tmp_path, run_in_step, Job({}, stopped, trust=Trust(stopped, True)))
    assert not differences(alone, stopped)
    assert len(list(alone.glob("tensorboard/*"))) == 1

    if algo == "dqn":  # the added worker needs a replay
        as_workers(
            3, tmp_path, run_in_step, Job({"steps": 300}, stopped, trust=Trust(stopped, True))
        )
        assert len(RunFolder(stopped).load_checkpoint()["workers"]) == 3
    capfd.readouterr()
    assert pixelpg.resume(stopped, steps=400, workers=1, trust=True).steps >= 400
    assert "with all it learned, in new episodes" in capfd.readouterr().err
    steps = [line["step"] for line in RunFolder(stopped).read_metrics()]
    assert steps == sorted(set(steps))


def exchange_without_pickles(ranks):
    def refuse(*_, **__):
        raise AssertionError("what the network brought was unpickled")

    with ranks.joined():
        ranks.configure(CPU, PATIENCE)
        pickle.loads = pickle.load = pickle.Unpickler = distributed_c10d._unpickler = refuse
        own = {"rank": ranks.rank, "weights": torch.full((2,), ranks.rank + 1)}
        assert [each["weights"].tolist() for each in ranks.gather(own)] == [[1, 1], [2, 2]]
        assert ranks.broadcast(own)["rank"] == 0


def test_workers_unpickle_nothing_that_the_network_brings(tmp_path):
    as_workers(2, tmp_path, exchange_without_pickles)


def test_workers_resume_with_a_game_in_place_of_an_instance_that_cannot_be_sent(
    tmp_path, monkeypatch
):
    def in_one_worker(job, _):
        return session.run_job(pickle.loads(pack(job)), Ranks())

    instance = gym.make("CartPole-v1")
    instance.lock = threading.Lock()
    run = pixelpg.train(instance, config=TINY, steps=16, out=tmp_path / "run")
    monkeypatch.setattr("pixelpg.training.api.in_workers", in_one_worker)
    assert pixelpg.resume(run, env="CartPole-v1", workers=2, steps=32).steps == 32


@pytest.fixture
def cues(tmp_path):
    cues = Cues(tmp_path)
    yield cues
    for process in cues.processes():
        process.kill()


@pytest.mark.parametrize(
    ("rank", "fault", "cause"),
    [
        (1, "raise", "error: worker 1: environment 0, step 36: it raised ZeroDivisionError"),
        (1, "die", "error: worker 1 was killed by SIGKILL"),
        (0, "freeze", "error: worker 0 hung"),
    ],
)
def test_a_failing_worker_ends_the_job_and_is_named(rank, fault, cause, cli, cues, tmp_path):
    cues.arm(fault)
    timeout = 10 if fault == "freeze" else PATIENCE
    flags = ["--set", f"env.kwargs.rank={rank}", "--set", f"env.timeout={timeout}", "--workers", 2]
    code, _, err = cli("train", *cues.flags, *flags, "--out", tmp_path / "run")
    assert code == 1
    assert last_line(err).startswith(cause)
    assert not cues.processes()
    assert RunFolder(tmp_path / "run").load_checkpoint()["step"] == 128
    cues.disarm()
    assert pixelpg.resume(tmp_path / "run", workers=1, env=FRAGILE, steps=144).steps == 144


def test_workers_use_loopback_alone_and_sigterm_saves_their_run(cues, tmp_path):
    run = tmp_path / "run"
    flags = ["--steps", "1e9", "--workers", "2", "--set", "env.backend=process", "--out", run]
    job = subprocess.Popen([*PIXELPG, "train", *cues.flags, *flags], stderr=subprocess.PIPE)
    wait_for(lambda: RunFolder(run).read_metrics() or job.poll() is not None)
    addresses = {c.laddr.ip for process in cues.processes() for c in process.net_connections()}
    job.terminate()
    err = job.communicate(timeout=PATIENCE)[1].decode()
    assert addresses and addresses <= {"127.0.0.1", "::1"}
    assert job.returncode == 130
    step = RunFolder(run).load_checkpoint()["step"]
    assert last_line(err).startswith(f"error: interrupted at step {step:,};")
    assert not cues.processes()


def test_workers_know_an_id_that_the_script_registered(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("OnlyHere-v0", lambda: gym.make("CartPole-v1").unwrapped)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    (tmp_path / "cloudpickle.py").write_text("raise SystemExit('imported from the working folder')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if os.path.isabs(entry)])  # noqa: PTH117
    run = pixelpg.train(spec.id, config=TINY, workers=2)
    assert RunFolder(run).read_metrics()[0]["step"] == 2 * 2 * 8


def test_more_workers_than_fit_are_refused_at_once(cli, monkeypatch):
    monkeypatch.setattr("pixelpg.training.workers.WORKER_BYTES", 10**15)
    code, _, err = cli("train", "--workers", 2)
    assert (code, "Lower --workers" in err) == (2, True)
