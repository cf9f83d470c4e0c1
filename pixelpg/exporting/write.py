"""Export a run, and write the file only once it has matched the agent."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pixelpg import __version__
from pixelpg.errors import InputError, RunError, require
from pixelpg.exporting.check import check_against_agent
from pixelpg.exporting.graph import AgentGraph
from pixelpg.exporting.optional import default_to_zeros
from pixelpg.nets.policy import Policy
from pixelpg.storage.files import write_atomically
from pixelpg.storage.outputs import checked_file
from pixelpg.storage.policies import load_policy
from pixelpg.storage.runs import PathLike

VERSION, OPSET = 1, 18


class Exported(NamedTuple):
    path: Path
    inputs: dict[str, str]  # name to type and shape
    outputs: list[str]
    gap: float  # the largest from the agent, in a probability or a continuous mean


def export(run: PathLike, out: PathLike, *, trust: bool = False) -> Path:
    """Write one ONNX file that goes from raw observation to action."""
    return write_model(run, out, trust).path


def write_model(run: PathLike, out: PathLike, trust: bool) -> Exported:
    path = checked_file(out, (".onnx",))
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnx, runtime, _ = (require(name, "export") for name in ("onnx", "onnxruntime", "onnxscript"))
    saved = load_policy(run, trust)
    specs = [spec for team in saved.layout.teams.values() for spec in team.inputs]
    if any(spec.kind in ("neighbours", "fingerprints") for spec in specs):
        raise InputError(
            "these agents see their neighbours' observations or fingerprints, which an exported "
            "file can't pass between them. Use pixelpg.load(RUN) instead."
        )
    graph = AgentGraph({name: _acting_alone(each) for name, each in saved.policies.items()}).eval()
    model = _convert(graph)
    optional = [team for team in graph.teams if team.stacks_only]
    for team in optional:
        default_to_zeros(model, team.ports[-1].name, team.ports[-1].shape, team.ports[0].name)
    session = runtime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])
    gap = check_against_agent(session, graph)
    details = [team.outputs[-1] for team in graph.teams]
    for output in [each for each in model.graph.output if each.name in details]:
        model.graph.output.remove(output)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    facts = {"format_version": VERSION, "version": __version__, "step": saved.step}
    facts |= {"env": saved.env.id, "frame_skip": saved.env.frame_skip}
    onnx.helper.set_model_props(model, {f"pixelpg.{k}": str(v) for k, v in facts.items()})
    onnx.checker.check_model(model)
    write_atomically(path, model.SerializeToString())
    inputs = {
        port.name: f"{port.dtype} [{', '.join(map(str, ('batch', *port.shape)))}]"
        for team in graph.teams
        for port in team.ports
    }
    for team in optional:
        inputs[team.ports[-1].name] += ", zeros if left out"
    return Exported(path, inputs, [each.name for each in model.graph.output], gap)


def _acting_alone(policy: Policy) -> Policy:
    """The file holds no critic, so it needn't be given what only a central one reads."""
    team = policy.team
    if team.inputs == team.actor_inputs:
        return policy
    with torch.random.fork_rng([]):
        return policy.refitted(team.model_copy(update={"inputs": team.actor_inputs}))


def _convert(graph: AgentGraph) -> Any:
    examples, shapes = [], []
    for index, team in enumerate(graph.teams):
        batch = torch.export.Dim(f"batch{index or ''}")
        examples.append([torch.from_numpy(np.ones((2, *p.shape), p.dtype)) for p in team.ports])
        shapes.append([{0: batch} for _ in team.ports])
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                graph,
                (examples,),
                input_names=[port.name for team in graph.teams for port in team.ports],
                output_names=[name for team in graph.teams for name in team.outputs],
                dynamic_shapes=(shapes,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        raise RunError(
            "torch can't convert this network to ONNX. If the encoder is your own, it must not "
            "branch on the values in a tensor."
        ) from error
    assert program is not None
    return program.model_proto


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The converter's notices are about its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
