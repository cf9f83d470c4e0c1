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
from pixelpg.agent import Actor
from pixelpg.errors import InputError, RunError, require
from pixelpg.exporting.graph import AgentGraph, Port, TeamGraph
from pixelpg.nets.policy import Policy
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import pick
from pixelpg.preprocessing.preprocessor import Preprocessor
from pixelpg.specs import SOLO, AgentSpecs, Input, Picture
from pixelpg.storage.files import PathLike, checked_file, write_atomically
from pixelpg.storage.policies import load_policy

VERSION, OPSET = 3, 18
STEPS, BATCH = 8, 3
TOLERANCE = 0.05  # of a probability or a mean; a resized pixel may round the other way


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
    if any(spec.kind in ("neighbours", "fingerprints") for spec in saved.specs.inputs):
        raise InputError(
            "these agents see their neighbours' observations or fingerprints, which an exported "
            "file can't pass between them. Use pixelpg.load(RUN) instead."
        )
    graph = AgentGraph({name: _acting_alone(each) for name, each in saved.policies.items()}).eval()
    model = _convert(graph)
    session = runtime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])
    gap = max(_gap_from_agent(session, graph, team) for team in graph.teams)
    details = [team.outputs[-1] for team in graph.teams]
    for output in [each for each in model.graph.output if each.name in details]:
        model.graph.output.remove(output)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    facts = {
        "format_version": VERSION,
        "version": __version__,
        "step": saved.step,
        "env": saved.env.id.for_sharing(),
        "frame_skip": saved.env.frame_skip,
    }
    onnx.helper.set_model_props(model, {f"pixelpg.{k}": str(v) for k, v in facts.items()})
    onnx.checker.check_model(model)
    write_atomically(path, model.SerializeToString())
    inputs = {
        port.name: f"{port.dtype} [{', '.join(map(str, ('batch', *port.shape)))}]"
        for port in graph.ports
    }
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
                input_names=[port.name for port in graph.ports],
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
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _gap_from_agent(session: Any, graph: AgentGraph, own: TeamGraph) -> float:
    """Show one team of the file, and the agent, the same made-up observations. Returns the largest
    gap in a probability or a continuous mean, or raises if they differ."""
    team, rng = own.policy.team, np.random.default_rng(0)
    # Each leaf is an input of the file, so the observation here is a list of them.
    leaves = [spec.model_copy(update={"path": (i,)}) for i, spec in enumerate(team.inputs)]
    alone = team.model_copy(update={"agents": (SOLO,), "inputs": tuple(leaves)})
    preprocessor = Preprocessor(AgentSpecs(teams={SOLO: alone}), BATCH)
    actor, gap = Actor(own.policy, BATCH), 0.0
    feed = {port.name: np.zeros((BATCH, *port.shape), port.dtype) for port in graph.ports}
    for _ in range(STEPS):
        pairs = zip(team.inputs, own.ports, strict=False)
        seen = {port.name: _made_up(spec, port, rng) for spec, port in pairs}
        raw = preprocessor.reader.blank(BATCH)
        for env, observation in enumerate(zip(*seen.values(), strict=True)):
            preprocessor.reader.put(raw, env, SOLO, observation)
        preprocessor.see(raw)
        obs, mask, first = preprocessor.inputs(SOLO)
        if f"{own.prefix}mask" in feed:
            draws = rng.random(mask.shape) * mask
            mask &= (draws > 0.3) | (draws == draws.max(axis=-1, keepdims=True))
            feed[f"{own.prefix}mask"] = mask[:, own.legal.numpy()]
        actor.decide(obs, mask, first)
        outputs = session.run(own.outputs, feed | seen)
        if f"{own.prefix}state" in feed:
            feed[f"{own.prefix}state"] = outputs[own.outputs.index(f"{own.prefix}next_state")]
        gap = max(gap, _gap_in_step(outputs, actor))
    return gap


def _gap_in_step(outputs: list[np.ndarray], actor: Actor) -> float:
    log_probs, mean, _ = (part[0].detach() for part in actor.acted.distribution)
    chances, means = np.split(outputs[-1], [log_probs[0].numel()], axis=1)
    chances = chances.reshape(log_probs.shape)
    gaps = [np.abs(chances - log_probs.exp().numpy()), np.abs(means - mean.numpy())]
    if actor.policy.spec.q_values:  # whose probabilities jump where two Qs tie
        gaps = [np.median(gaps[0].max(axis=(1, 2)), keepdims=True)]
    gap = float(np.max([each.max(initial=0) for each in gaps]))
    if not gap <= TOLERANCE:
        raise _differs(f"its probabilities or means are off by {gap:.2g}")
    # Decoded from the model's own numbers, so that a tie can't fail the check.
    codec = ActionCodec(actor.policy.team.actions)
    for row, action in enumerate(codec.decode_all(np.hstack([chances.argmax(axis=-1), means]))):
        for path, found in zip(codec.spec.leaves(), outputs, strict=False):
            if not np.allclose(found[row], pick(action, path), rtol=1e-3, atol=1e-3):
                raise _differs(f"it takes {found[row]} for {pick(action, path)}")
    return gap


def _differs(how: str) -> RunError:
    return RunError(
        f"the exported model isn't the agent: {how}. Nothing was written. If the encoder is your "
        "own, use only operations that ONNX has, and no randomness."
    )


def _made_up(spec: Input, port: Port, rng: np.random.Generator) -> np.ndarray:
    shape = (BATCH, *port.shape)
    if isinstance(spec, Picture):
        values = rng.uniform(spec.low, spec.high, shape)
        for axis in (spec.height_axis + 1, spec.height_axis + 2):  # blocks survive a resize
            blocks = np.arange(shape[axis]) * min(shape[axis], 11) // shape[axis]
            values = values.take(blocks, axis)
        return (values if port.dtype.kind == "f" else np.rint(values)).astype(port.dtype)
    if spec.categories:
        drawn = rng.integers(spec.categories, size=(BATCH, len(spec.categories))) + spec.starts
        return drawn.reshape(shape)
    return rng.standard_normal(shape).astype(port.dtype)
