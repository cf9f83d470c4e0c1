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
    gap = check_against_agent(session, graph)
    details = [team.outputs[-1] for team in graph.teams]
    for output in [each for each in model.graph.output if each.name in details]:
        model.graph.output.remove(output)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    facts = {"format_version": VERSION, "version": __version__, "step": saved.step}
    facts |= {"env": saved.env.id.for_sharing(), "frame_skip": saved.env.frame_skip}
    onnx.helper.set_model_props(model, {f"pixelpg.{k}": str(v) for k, v in facts.items()})
    onnx.checker.check_model(model)
    write_atomically(path, model.SerializeToString())
    inputs = {
        port.name: f"{port.dtype} [{', '.join(map(str, ('batch', *port.shape)))}]"
        for team in graph.teams
        for port in team.ports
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


def check_against_agent(session: Any, graph: AgentGraph) -> float:
    """Return the largest gap in a probability or a continuous mean, or raise if they differ."""
    rng = np.random.default_rng(0)
    references = [_Reference(team) for team in graph.teams]
    names = [output.name for output in session.get_outputs()]
    gap = 0.0
    for _ in range(STEPS):
        feed = {
            name: value for reference in references for name, value in reference.feed(rng).items()
        }
        results = dict(zip(names, session.run(None, feed), strict=True))
        gap = max(gap, *(reference.check(results) for reference in references))
    return gap


class _Reference:
    """One team as the agent runs it."""

    def __init__(self, graph: TeamGraph) -> None:
        self._graph, self._team = graph, graph.policy.team
        self._actor, self._codec = Actor(graph.policy, BATCH), ActionCodec(self._team.actions)
        # Each leaf is an input of the file, so the observation here is a list of them.
        leaves = [s.model_copy(update={"path": (i,)}) for i, s in enumerate(self._team.inputs)]
        alone = self._team.model_copy(update={"agents": (SOLO,), "inputs": tuple(leaves)})
        self._preprocessor = Preprocessor(AgentSpecs(teams={SOLO: alone}), BATCH)
        last = graph.ports[-1]
        self._next_state = next((x for x in graph.outputs if x.endswith("next_state")), None)
        self._stateful = self._next_state is not None
        self._state = np.zeros((BATCH, *last.shape), last.dtype)

    def feed(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Make up an observation, let the agent decide on it, and give the model's inputs."""
        feed, ports = {}, self._graph.ports
        for spec, port in zip(self._team.inputs, ports, strict=False):
            feed[port.name] = _made_up(spec, port, rng)
        raw = self._preprocessor.reader.blank(BATCH)
        for env, observation in enumerate(zip(*feed.values(), strict=True)):
            self._preprocessor.reader.put(raw, env, SOLO, observation)
        self._preprocessor.see(raw)
        obs, _, first = self._preprocessor.inputs(SOLO)
        mask = np.repeat(self._codec.all_legal[None], BATCH, axis=0)
        if len(ports) > len(feed) + self._stateful:
            draws = rng.random(mask.shape) * mask
            mask &= (draws > 0.3) | (draws == draws.max(axis=-1, keepdims=True))
            feed[ports[len(feed)].name] = mask[:, self._codec.all_legal]
        if self._stateful:
            feed[ports[-1].name] = self._state
        self._actor.decide(obs, mask, first)
        return feed

    def check(self, results: dict[str, np.ndarray]) -> float:
        outputs = [results[name] for name in self._graph.outputs]
        if self._next_state:
            self._state = results[self._next_state]
        log_probs, mean, _ = (part[0].detach() for part in self._actor.acted.distribution)
        chances, means = np.split(outputs[-1], [log_probs[0].numel()], axis=1)
        chances = chances.reshape(log_probs.shape)
        gaps = [np.abs(chances - log_probs.exp().numpy()), np.abs(means - mean.numpy())]
        if self._graph.policy.spec.q_values:  # whose probabilities jump where two Qs tie
            gaps = [np.median(gaps[0].max(axis=(1, 2)), keepdims=True)]
        gap = float(np.max([each.max(initial=0) for each in gaps]))
        if not gap <= TOLERANCE:
            raise _differs(f"its probabilities or means are off by {gap:.2g}")
        # Decoded from the model's own numbers, so that a tie can't fail the check.
        for row, flat in enumerate(np.hstack([chances.argmax(axis=-1), means])):
            action = self._codec.decode(flat)
            for path, found in zip(self._team.actions.leaves(), outputs, strict=False):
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
