"""One team's whole network: a branch for each input, dense layers, a core and the heads.

Acting is the training pass with `T = 1`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pixelpg.backend.graphs import disagreement
from pixelpg.config.settings import ModelSettings
from pixelpg.errors import log
from pixelpg.maths import distributions
from pixelpg.maths.distributions import Distribution
from pixelpg.nets.encoders import make_encoder, orthogonal
from pixelpg.nets.normalizers import (
    ByteScale,
    InputNormalizer,
    MotionNormalizer,
    Steadier,
    ValueScale,
)
from pixelpg.nets.views import Locator, shift_pictures, tint_pictures
from pixelpg.preprocessing.actions import finite_span
from pixelpg.specs import Actions, Input, Picture, Spec, Team

LSTM_WIDTH = 128
PRECISION_TOLERANCE = 0.1


class Head(Spec):
    q_values: bool = False  # in place of a policy and a value
    dueling: bool = False


class NetworkSpec(Head):
    """With the team's inputs and actions, all that is needed to rebuild a network."""

    model: ModelSettings
    normalize_values: bool = True
    sharpen: float = 1.0  # multiplies the logits. A policy that is learning has 1.


class Inputs(NamedTuple):
    """The network's arguments, all `[T, B, ...]`. Only the first row's carry is read."""

    obs: tuple[Tensor, ...]
    mask: Tensor
    first: Tensor
    carry: Tensor
    shifts: tuple[Tensor, ...] = ()  # `[1, B, 2]` for each picture: pixels down and across
    tints: tuple[Tensor, ...] = ()  # `[1, B, 2, C]` for each picture: contrast and brightness
    plain: tuple[Tensor, ...] = ()  # beside those, `[1, B]`: the weights of `Batch.as_played`
    views: tuple[Tensor, ...] = ()  # `obs` as `Policy.shown` gave it to the actor, if that was kept


class Output(NamedTuple):
    distribution: Distribution
    value: Tensor  # in the units of `value_scale`
    scores: Tensor  # logits or Q-values, before the mask
    carry: Tensor  # [B, carry_size], after the last row


class Acted(NamedTuple):
    action: Tensor
    log_prob: Tensor
    distribution: Distribution
    value: Tensor  # in the units of the rewards that the team learns from


class Policy(nn.Module):
    """An actor and a critic."""

    VALUE_GAIN = 1.0
    epsilon: Tensor  # every stored policy has one, though only a `QPolicy` reads it

    def __init__(self, team: Team, design: NetworkSpec) -> None:
        super().__init__()
        self.team, self.spec = team, design
        model = design.model
        self._choices, self._dimensions = team.actions.mask_shape, team.actions.dimensions
        self.normalizers = nn.ModuleList(_normalizer(spec, model) for spec in team.inputs)
        self._pictures = [i for i, spec in enumerate(team.inputs) if isinstance(spec, Picture)]
        followed = [spec for spec in team.inputs if isinstance(spec, Picture) and model.centre]
        self.locator = Locator(followed[0]) if followed else None
        self.actor = Tower(team.actor_inputs, model)
        self.critic = Tower(team.inputs, model) if model.separate_critic else None
        self._options = self._choices[0] * self._choices[1]
        width, self.noise_size = self.actor.width, self._options + self._dimensions
        self.action_head = orthogonal(nn.Linear(width, self._options + self._dimensions), 0.01)
        if model.start_at_zero and self._dimensions:
            bias = self.action_head.get_parameter("bias").detach()
            bias[self._options :] = torch.tensor(_zero_action(team.actions))
        self.value_head = orthogonal(nn.Linear(width, 1), self.VALUE_GAIN)
        self.log_std = nn.Parameter(torch.full((self._dimensions,), -0.5))
        self.value_scale = ValueScale(design.normalize_values)
        self.register_buffer("epsilon", torch.ones(()))
        self.carry_size = self.actor.core.carry_size * (2 if self.critic else 1)
        self.to(memory_format=torch.channels_last)
        self.eval()  # for good: dropout or batch statistics would make acting and learning differ

    def forward(self, inputs: Inputs) -> Output:
        obs = self.shown(inputs)
        split = self.actor.core.carry_size
        own = obs[: len(self.actor.branches)]
        features, carry = self.actor(own, inputs.first, inputs.carry[0, :, :split])
        critic_features = features
        if self.critic:
            critic_features, critic_carry = self.critic(
                obs, inputs.first, inputs.carry[0, :, split:]
            )
            carry = torch.cat([carry, critic_carry], -1)
        value = self.value_head(critic_features).squeeze(-1)
        scores, mean = self.action_head(features).split([self._options, self._dimensions], -1)
        log_probs, value, scores = self.head(
            scores.unflatten(-1, self._choices), value, inputs.mask
        )
        # A view of the parameter would carry its gradient into the rollout, even under no_grad.
        distribution = Distribution(log_probs, mean, self.log_std.expand_as(mean).clone())
        return Output(distribution, value, scores, carry)

    def shown(self, inputs: Inputs) -> list[Tensor]:
        """What the branches get, `[T * B, ...]`. Only the first picture is centred."""
        shifts, tints = (
            {
                i: x.expand(len(inputs.first), *x.shape[1:]).flatten(0, 1)
                for i, x in zip(self._pictures, each, strict=False)
            }
            for each in (inputs.shifts, inputs.tints)
        )
        obs = []
        for index, (normalizer, rows) in enumerate(zip(self.normalizers, inputs.obs, strict=True)):
            locator = self.locator if index in self._pictures[:1] else None
            shift = shifts.get(index)
            if locator and shift is not None:
                # It would only blur where things are beside the player, and slow learning.
                shift = shift * (1 - locator.follows)
            if inputs.views and not tints:
                x = inputs.views[index].flatten(0, 1)
            else:
                raw = rows.flatten(0, 1)
                raw = tint_pictures(raw, tints[index]) if index in tints else raw
                x = normalizer(raw)
                if locator:
                    x = locator.centre(x.add_(locator.seam), raw)
            obs.append(x if shift is None else shift_pictures(x, shift))
        return obs

    @property
    def shiftable(self) -> bool:
        """A picture isn't shifted along an axis on which it follows the player."""
        return not (self.locator and len(self._pictures) == 1 and self.locator.follows.all())

    def head(self, scores: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probabilities, value and scores that the last layers' outputs stand for."""
        if self.spec.sharpen != 1:
            scores = scores * self.spec.sharpen
        return distributions.masked_log_softmax(scores, mask), value, scores

    def sharpen(self, factor: float) -> None:
        self.spec = self.spec.model_copy(update={"sharpen": float(factor)})

    @torch.no_grad()
    def act(self, inputs: Inputs, noise: Tensor) -> tuple[Acted, Tensor]:
        """Decide on one row, `[1, B]`, and return the carry for the next."""
        distribution, value, _, carry = self(inputs)
        action = distribution.sample(noise)
        value = self.value_scale.from_units(value)
        return Acted(action, distribution.log_prob(action), distribution, value), carry

    def refitted(self, team: Team) -> "Policy":
        """A copy that acts the same, for a team whose critic has other inputs and starts anew."""
        policy = make_policy(team, self.spec)
        stale: tuple[str, ...] = ("critic.", "value_head.") if self.critic else ()
        stale += (f"normalizers.{len(team.actor_inputs)}.",)
        kept = {name: x for name, x in self.state_dict().items() if not name.startswith(stale)}
        policy.load_state_dict(kept, strict=False)
        return policy

    def draw_noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return distributions.draw_noise(rng, shape, self._options, self._dimensions)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon suits: not the heads, the biases or the memory."""
        towers = [self.actor, self.critic] if self.critic else [self.actor]
        parts = [part for tower in towers for part in (tower.branches, tower.hidden)]
        return [p for part in parts for p in part.parameters() if p.dim() > 1 and p.requires_grad]


class QPolicy(Policy):
    """Q-values. Its distribution is epsilon-greedy, and its value is the best legal Q."""

    VALUE_GAIN = 0.01

    def head(self, scores: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.spec.dueling:
            scores = value[..., None, None] + scores - scores.mean(-1, keepdim=True)
        value = scores.gather(-1, distributions.best_legal(scores, mask))[..., 0, 0]
        return distributions.epsilon_greedy(scores.detach(), mask, self.epsilon), value, scores


def make_policy(team: Team, design: NetworkSpec) -> Policy:
    return (QPolicy if design.q_values else Policy)(team, design)


def _zero_action(actions: Actions) -> list[float]:
    """The outputs that stand for zero, in each dimension whose bounds hold it."""
    if actions.kind != "box":
        return [value for child in actions.children for value in _zero_action(child)]
    low, high = np.array(actions.low), np.array(actions.high)
    centre, half_width = finite_span(low, high)
    holds_zero = (low <= 0) & (high >= 0) & (half_width > 0)
    return np.divide(-centre, half_width, where=holds_zero, out=np.zeros_like(low)).tolist()


def _normalizer(spec: Input, model: ModelSettings) -> nn.Module:
    if isinstance(spec, Picture):
        if not model.normalize_inputs or model.encoder.lower() == "resnet18":
            return ByteScale()
        differences = model.differences and spec.stack > 1
        newest = spec.channels if differences else spec.shape[2]
        steadier = Steadier(spec.shape, newest) if model.steady else None
        if differences:
            return MotionNormalizer(spec.shape, spec.channels, steadier)
        return InputNormalizer(spec.shape, True, steadier)
    running = model.normalize_inputs and not spec.categories and spec.kind != "fingerprints"
    return InputNormalizer(spec.shape, picture=False) if running else nn.Identity()


class NoMemory(nn.Module):
    carry_size = 0

    def forward(self, features: Tensor, first: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        return features, carry


class Lstm(nn.Module):
    """An LSTM whose carry is cleared wherever an episode starts, even in mid-sequence."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.carry_size = 2 * width
        self.from_input = orthogonal(nn.Linear(features, 4 * width), 1.0)
        self.from_memory = orthogonal(nn.Linear(width, 4 * width, bias=False), 1.0)

    def forward(self, features: Tensor, first: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = carry.chunk(2, -1)
        outputs = []
        for gates, keep in zip(self.from_input(features), (~first).unsqueeze(-1), strict=True):
            write, forget, read, new = (gates + self.from_memory(hidden * keep)).chunk(4, -1)
            cell = (forget + 1).sigmoid() * cell * keep + write.sigmoid() * new.tanh()
            hidden = read.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), torch.cat([hidden, cell], -1)


class Tower(nn.Module):
    def __init__(self, inputs: Sequence[Input], settings: ModelSettings) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        self.half_precision = False
        features, vectors = 0, 0
        for spec in inputs:
            if isinstance(spec, Picture):
                height, breadth, channels = spec.shape
                branch, width = make_encoder(settings, (channels, height, breadth))
            else:
                widths = settings.branches[vectors : vectors + 1] or settings.branches[-1:]
                branch, width = _dense_layers(spec.shape[0], widths, settings.activation)
                if widths and any(isinstance(other, Picture) for other in inputs):
                    _amplify(branch, len(spec.categories) or spec.shape[0])
                vectors += 1
            self.branches.append(branch)
            features += width
        hidden = settings.hidden
        if settings.core == "dense" and settings.core_width:
            hidden += (settings.core_width,)
        self.hidden, self.width = _dense_layers(features, hidden, settings.activation)
        self.core: NoMemory | Lstm = NoMemory()
        if settings.core == "lstm":
            width = settings.core_width or LSTM_WIDTH
            self.core, self.width = Lstm(self.width, width), width

    def forward(self, inputs: list[Tensor], first: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """`inputs` are normalised and `[T * B, ...]`; `first` is `[T, B]`."""
        parts = [self._encode(branch, x) for branch, x in zip(self.branches, inputs, strict=True)]
        features = self.hidden(parts[0] if len(parts) == 1 else torch.cat(parts, -1))
        return self.core(features.unflatten(0, first.shape), first, carry)

    def _encode(self, branch: nn.Module, x: Tensor) -> Tensor:
        if x.dim() == 2:
            return branch(x)
        pictures = x.permute(0, 3, 1, 2)  # a view: the layout stays channels-last
        if not self.half_precision:
            return branch(pictures)
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            return branch(pictures).float()


def _amplify(branch: nn.Module, active_inputs: int) -> None:
    """Start a short vector's features as large as a picture's, which would drown them otherwise."""
    nn.init.normal_(next(branch.parameters()), std=(2 / active_inputs) ** 0.5)


def _dense_layers(features: int, widths: Sequence[int], activation: str) -> tuple[nn.Module, int]:
    layers = nn.Sequential()
    for width in widths:
        layers.extend(
            [nn.Linear(features, width), nn.Tanh() if activation == "tanh" else nn.ReLU()]
        )
        features = width
    return orthogonal(layers), features


@torch.no_grad()
def settle_precision(policy: Policy, inputs: Inputs, precision: str) -> None:
    """Use TF32 or bf16 only if it agrees with float32 on real observations."""

    def run(mode: str) -> list[torch.Tensor]:
        torch.backends.cudnn.allow_tf32 = mode != "float32"
        for module in policy.modules():
            if isinstance(module, Tower):
                module.half_precision = mode == "bf16"
        output = policy(inputs)
        return [torch.cat([output.scores.flatten(), output.value.flatten()])]

    expected = run("float32")
    try:
        # Small outputs are differences of large features, so their error is judged loosely.
        if (error := disagreement(expected, run(precision), floor=1.0)) > PRECISION_TOLERANCE:
            raise ArithmeticError(f"it differs from float32 by {error:.1%}")
    except Exception as reason:
        log.warning(f"gpu.precision={precision} is turned off: {reason}")
        run("float32")
