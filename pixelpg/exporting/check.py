"""Run an exported model and the agent's own code on the same observations."""

from typing import Any

import numpy as np

from pixelpg.datasets.likelihood import action_leaves
from pixelpg.errors import RunError
from pixelpg.exporting.graph import AgentGraph, Port, TeamGraph
from pixelpg.nets.actor import Actor
from pixelpg.preprocessing import frames
from pixelpg.preprocessing.actions import ActionCodec
from pixelpg.preprocessing.observations import pick
from pixelpg.specs import Input, Picture

STEPS, BATCH = 8, 3
TOLERANCE = 0.05  # of a probability or a mean; a resized pixel may round the other way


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
        self._stacks = [np.zeros((BATCH, *spec.shape), spec.dtype) for spec in self._team.inputs]
        last = graph.ports[-1]
        self._stateful = graph.outputs[-2].endswith("next_state")
        self._state = np.zeros((BATCH, *last.shape), last.dtype)
        self._first = np.ones(BATCH, bool)

    def feed(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Make up an observation, let the agent decide on it, and give the model's inputs."""
        feed, ports = {}, self._graph.ports
        for index, (spec, port) in enumerate(zip(self._team.inputs, ports, strict=False)):
            feed[port.name] = _made_up(spec, port, rng)
            leaf = spec.model_copy(update={"path": ()})
            prepared = np.stack([frames.prepare(leaf, each) for each in feed[port.name]])
            self._stacks[index] = frames.push(self._stacks[index], prepared)
        mask = np.repeat(self._codec.all_legal[None], BATCH, axis=0)
        if len(ports) > len(feed) + self._stateful:
            draws = rng.random(mask.shape) * mask
            mask &= (draws > 0.3) | (draws == draws.max(axis=-1, keepdims=True))
            feed[ports[len(feed)].name] = mask[:, self._codec.all_legal]
        if self._stateful:
            feed[ports[-1].name] = self._state
        self._actor.decide(self._stacks, mask, self._first)
        self._first = np.zeros(BATCH, bool)
        return feed

    def check(self, results: dict[str, np.ndarray]) -> float:
        outputs = [results[name] for name in self._graph.outputs]
        if self._stateful:
            self._state = outputs[-2]
        log_probs, mean, _ = (part[0].detach() for part in self._actor.acted.distribution)
        chances, means = np.split(outputs[-1], [log_probs[0].numel()], axis=1)
        chances = chances.reshape(log_probs.shape)
        gaps = [np.abs(chances - log_probs.exp().numpy()), np.abs(means - mean.numpy())]
        if self._graph.policy.design.q_values:  # whose probabilities jump where two Qs tie
            gaps = [np.median(gaps[0].max(axis=(1, 2)), keepdims=True)]
        gap = float(np.max([each.max(initial=0) for each in gaps]))
        if not gap <= TOLERANCE:
            raise _differs(f"its probabilities or means are off by {gap:.2g}")
        # Decoded from the model's own numbers, so that a tie can't fail the check.
        for row, flat in enumerate(np.hstack([chances.argmax(axis=-1), means])):
            action = self._codec.decode(flat)
            for (path, _), found in zip(action_leaves(self._team.actions), outputs, strict=False):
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
