"""What can be shown of the GPU path on a CPU."""

import itertools

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from pixelpg.backend import graphs
from pixelpg.backend.runtime import Runtime, Streams, pick_device
from pixelpg.backend.trees import leaves
from pixelpg.errors import InputError
from pixelpg.learning.buffers import acting_function, blank_rollout
from pixelpg.nets.policy import make_policy, settle_precision
from tests.plans import updates


class Tracing(Runtime):
    """Freezes each function into one graph of operators, as a CUDA capture would."""

    def accelerate(self, function, name, state=()):
        traces = {}

        def call(*arguments):
            shapes = tuple(leaf.shape for leaf in leaves(arguments))
            if shapes not in traces:
                before = [tensor.detach().clone() for tensor in state]
                traces[shapes] = make_fx(lambda *given: function(*given))(*arguments)
                for tensor, value in zip(state, before, strict=True):
                    tensor.data.copy_(value)
            with torch.no_grad():
                return traces[shapes](*arguments)

        return call


@pytest.mark.filterwarnings("ignore")
def test_traced_functions_match_eager_while_schedules_change(make_trainer, variant):
    eager, traced = (make_trainer(variant, runtime=kind) for kind in (Runtime, Tracing))
    for expected, got in itertools.islice(zip(updates(eager), updates(traced), strict=True), 3):
        assert got.pop("score") == pytest.approx(expected.pop("score"))
        assert got == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_the_update_reads_no_value_on_the_meta_device(make_trainer, variant, monkeypatch):
    def fused_adam(*lists, lr, **_):  # it has no kernel for this device
        assert lr.is_meta and all(tensor.is_meta for tensors in lists for tensor in tensors)

    monkeypatch.setattr(torch, "_fused_adam_", fused_adam)
    trainer = make_trainer(variant)
    config, policy = trainer.plan.config, trainer.policies["agent"]
    policy.to("meta")
    runtime = Runtime(torch.device("meta"), Streams(0), env_count=config.env.count)
    learner = trainer.plan.learner(policy, config, runtime)
    rollout = blank_rollout(policy, 9, config.env.count, "meta")
    if config.algo == "reinforce":  # around its one step, it waits to trim padding and check KL
        learner.optimiser.step(rollout.batch(rollout.reward[:-1], rollout.reward[:-1]))
        metrics = learner.optimiser.report()
    else:
        metrics = learner.update(rollout, 0.5)
    assert metrics["grad_norm"].is_meta


def test_acting_mixes_no_devices(make_trainer, variant):
    real = make_trainer(variant).policies["agent"]
    policy = make_policy(real.team, real.spec)
    with FakeTensorMode():
        for module in policy.modules():
            for tensors in (module._parameters, module._buffers):
                for name, old in tensors.items():
                    if old is not None:
                        tensors[name] = torch.empty(old.shape, dtype=old.dtype, device="cuda")
        seen = blank_rollout(policy, 1, 4, "cuda").inputs
        options, dimensions = seen.mask.shape[-2:].numel(), policy.team.actions.dimensions
        result = acting_function(policy)(
            seen, torch.zeros(1, 4, options + dimensions, device="cuda")
        )
    assert all(tensor.is_cuda for tensor in leaves(result))


def test_a_graph_that_disagrees_is_dropped_and_its_trials_are_undone(monkeypatch, caplog):
    total = torch.zeros(())
    wrong = graphs._Capture(lambda: total.add_(5), (torch.zeros(()),), ())
    monkeypatch.setattr(graphs.Graphed, "_record", lambda *_: wrong)
    function = graphs.Graphed(lambda x: (total.add_(x), ())[1], "adding", [total])
    for _ in range(2):
        function(torch.ones(()))
    assert total == 2
    assert "adding runs without a CUDA graph" in caplog.text and "differs" in caplog.text


def test_a_precision_that_fails_is_turned_off(make_trainer, monkeypatch, caplog):
    trainer = make_trainer({})
    policy, seen = trainer.policies["agent"], trainer.collector.collect()[0]["agent"].inputs
    settle_precision(policy, seen, "bf16")
    assert policy.actor.half_precision
    monkeypatch.setattr(torch, "autocast", None)
    settle_precision(policy, seen, "bf16")
    assert not policy.actor.half_precision and "turned off" in caplog.text


def test_a_missing_device_is_refused_before_any_work(cli, tmp_path):
    code, _, error = cli("train", "--device", "cuda:99", "--out", tmp_path / "run")
    assert code == 2 and "cuda:99" in error and not (tmp_path / "run").exists()


def test_a_card_that_torch_lists_but_cannot_use_is_passed_over_or_refused(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert pick_device("auto").type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(InputError, match=r"no kernel image.*device=.cpu"):
        pick_device("cuda")
