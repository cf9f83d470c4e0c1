"""Cards beside the game that show what one agent sees, expects and chooses."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from pixelpg.agent import Actor
from pixelpg.errors import InputError, suggest
from pixelpg.nets.policy import Inputs, Policy
from pixelpg.recording import drawing
from pixelpg.recording.drawing import BLUE, FAINT, GOLD, MUTED, TEXT, Box, Canvas
from pixelpg.specs import Input, Picture

OVERLAYS = ("policy", "value", "saliency", "input")
CARD_WIDTH, CARD_HEIGHTS = 224, (180, 260)
TRACE_LENGTH, MIN_TRACE_SLOTS = 150, 12
MAX_NAMED_OPTIONS, MAX_ROWS, MAX_PLANES = 10, 8, 16
HEAT_LEVELS = 8
_MARGIN, _HEADING = 12, 34


def parse_overlays(overlay: str | Iterable[str] | None) -> list[str]:
    words = overlay.split(",") if isinstance(overlay, str) else overlay or ()
    names = [word.strip().lower() for word in words if word.strip()]
    for name in names:
        if name not in OVERLAYS:
            raise InputError(
                f"unknown overlay {name!r}.{suggest(name, OVERLAYS)} "
                f"Use any of {','.join(OVERLAYS)}."
            )
    return list(dict.fromkeys(names))


class Dashboard:
    """The cards of one recording. With several agents it follows the first that is playing."""

    def __init__(self, overlays: Sequence[str], action_names: Sequence[str]) -> None:
        self._overlays, self._action_names = overlays, action_names
        self._values: deque[tuple[float, bool]] = deque(maxlen=TRACE_LENGTH)

    def draw(self, actor: Actor, column: int, height: int, agent: str = "") -> np.ndarray:
        """The cards for a player's latest decision, in two rows of about `height` in all."""
        self._actor, self._column = actor, column
        self._values.append(
            (float(actor.acted.value[0, column]), bool(actor.inputs.first[0, column]))
        )
        rows = min(2, len(self._overlays))
        card_height = int(np.clip((height - drawing.GAP) // 2, *CARD_HEIGHTS))
        painters = self._policy, self._value, self._saliency, self._input
        cards: list[np.ndarray] = []
        for name in self._overlays:
            canvas = Canvas(CARD_WIDTH, card_height)
            canvas.box((0, 0, CARD_WIDTH, card_height), drawing.CARD, radius=8)
            area = _MARGIN, _HEADING, CARD_WIDTH - _MARGIN, card_height - _MARGIN
            note = painters[OVERLAYS.index(name)](canvas, area)
            canvas.text(_MARGIN, 17, name.capitalize(), TEXT, 14)
            note = f"{agent[:14]}: {note}" if agent and not cards else note
            canvas.text(CARD_WIDTH - _MARGIN, 18, note, MUTED, anchor="rm")
            cards.append(canvas.picture())
        return drawing.tile(cards, math.ceil(len(cards) / rows))

    def _policy(self, canvas: Canvas, area: Box) -> str:
        acted, actions = self._actor.acted, self._actor.policy.team.actions
        parts = (part[0, self._column].detach().numpy() for part in acted.distribution)
        log_probs, mean, log_std = parts
        action, sizes = acted.action[0, self._column].numpy(), actions.choices
        if actions.kind == "discrete":
            chances, chosen = np.exp(log_probs[0]), int(action[0])
            names = list(self._action_names)
            if len(names) != sizes[0]:
                names = [str(index + int(actions.low[0])) for index in range(sizes[0])]
            if len(names) <= MAX_NAMED_OPTIONS:
                _named_bars(canvas, area, chances, chosen, names)
                return ""
            left, top, right, bottom = area
            _histogram(canvas, (left, top, right, bottom - 16), chances, chosen)
            canvas.text(left, bottom - 5, names[0], MUTED, 11)
            canvas.text(right, bottom - 5, names[-1], MUTED, 11, "rm")
            return f"{names[chosen]} at {chances[chosen]:.0%}"
        for index, row in enumerate(_rows(area, min(actions.width, MAX_ROWS))):
            if index < len(sizes):
                _histogram(
                    canvas, row, np.exp(log_probs[index, : sizes[index]]), int(action[index])
                )
            else:
                dimension = index - len(sizes)
                _gauge(canvas, row, mean[dimension], np.exp(log_std[dimension]), action[index])
        return f"{MAX_ROWS} of {actions.width}" if actions.width > MAX_ROWS else ""

    def _value(self, canvas: Canvas, area: Box) -> str:
        left, top, right, bottom = area
        values = [value for value, _ in self._values]
        low, high = _round_range(min(0.0, *values), max(0.0, *values))
        left, top, bottom = left + 32, top + 6, bottom - 6
        for level in (low, 0 if low < 0 < high else (low + high) / 2, high):
            y = bottom - (level - low) / (high - low) * (bottom - top)
            canvas.line([(left, y), (right, y)], FAINT, 1)
            canvas.text(left - 5, y, f"{level:.3g}", MUTED, 11, "rm")
        pitch = (right - left - 10) / max(len(values) - 1, MIN_TRACE_SLOTS)
        xs = left + 5 + pitch * np.arange(len(values))
        points = list(zip(xs, np.interp(values, (low, high), (bottom, top)), strict=True))
        starts = [index for index, (_, first) in enumerate(self._values) if first or not index]
        for start, end in zip(starts, [*starts[1:], len(points)], strict=True):
            canvas.line(points[start:end], BLUE)
        for point in points if pitch > 5 else [points[start] for start in starts]:
            canvas.dot(*point, 2.5, BLUE)
        canvas.dot(*points[-1], 4, GOLD)
        return f"{values[-1]:.2f}" if abs(values[-1]) < 1000 else f"{values[-1]:.3g}"

    def _saliency(self, canvas: Canvas, area: Box) -> str:
        actor = self._actor
        maps = saliency(actor.policy, actor.inputs, actor.acted.action, self._column)
        pictures = [
            _heat(drawing.planes(frames, spec.channels)[-1], weights.sum(-1).numpy())
            for (spec, frames), weights in zip(self._inputs(), maps, strict=True)
            if isinstance(spec, Picture)
        ]
        if pictures:
            canvas.paste(drawing.tile(pictures, gap=2, fill=drawing.CARD), area)
        else:
            weights = np.concatenate([each.numpy() for each in maps])
            _histogram(canvas, area, weights, int(weights.argmax()))
        return "what sways it"

    def _input(self, canvas: Canvas, area: Box) -> str:
        pictures, vectors = list[np.ndarray](), []
        locator = self._actor.policy.locator
        for spec, values in self._inputs():
            if isinstance(spec, Picture):
                if locator and not pictures:
                    stack = torch.from_numpy(values)[None]
                    values = locator.centre(stack, stack)[0].numpy()
                pictures += drawing.planes(values, spec.channels)
            else:
                vectors.append(values)
        left, top, right, bottom = area
        split = top if not pictures else bottom - 40 if vectors else bottom
        if vectors:
            values = np.concatenate(vectors)
            canvas.bars(values, (left, split + 4, right, bottom), max(1, np.abs(values).max()))
        if not pictures:
            return f"{len(values)} numbers"
        mosaic = drawing.tile(pictures[-MAX_PLANES:], gap=3, fill=drawing.CARD)
        canvas.paste(mosaic, (left, top, right, split))
        size = "{1}x{0}".format(*pictures[0].shape)
        return size if len(pictures) == 1 else f"{len(pictures)} of {size}"

    def _inputs(self) -> list[tuple[Input, np.ndarray]]:
        pairs = zip(self._actor.policy.team.inputs, self._actor.inputs.obs, strict=True)
        return [(spec, values[0, self._column].numpy()) for spec, values in pairs]


def _rows(area: Box, count: int, most: float = math.inf) -> list[Box]:
    left, top, right, bottom = area
    pitch = min((bottom - top) / count, most)
    return [(left, top + pitch * (i + 0.12), right, top + pitch * (i + 0.88)) for i in range(count)]


def _named_bars(
    canvas: Canvas, area: Box, chances: np.ndarray, chosen: int, names: Sequence[str]
) -> None:
    indent = 12 + 6 * min(max(map(len, names)), 13)
    for index, (left, top, right, bottom) in enumerate(_rows(area, len(names), most=28)):
        middle, start, end = (top + bottom) / 2, left + indent, right - 36
        canvas.text(left, middle, names[index][:13], TEXT if index == chosen else MUTED)
        canvas.box((start, top, end, bottom), FAINT)
        length = (end - start) * chances[index]
        canvas.box((start, top, start + length, bottom), GOLD if index == chosen else BLUE)
        canvas.text(right, middle, f"{chances[index]:.0%}", MUTED, anchor="rm")


def _histogram(canvas: Canvas, area: Box, heights: np.ndarray, chosen: int) -> None:
    left, top, right, bottom = area
    pitch, scale = (right - left) / len(heights), (bottom - top) / max(heights.max(), 1e-12)
    canvas.line([(left, bottom), (right, bottom)], FAINT, 1)
    visible = np.flatnonzero(heights * scale >= 0.5)
    for index in [*visible, chosen]:  # the chosen bar last, so that none covers it
        x, y = left + pitch * index, bottom - max(heights[index] * scale, 1)
        width = max(0.85 * pitch, 2)
        canvas.box((x, y, x + width, bottom), GOLD if index == chosen else BLUE)


def _gauge(canvas: Canvas, area: Box, mean: float, deviation: float, taken: float) -> None:
    """The track spans the action's bounds, and the band a deviation either side of the mean."""
    left, top, right, bottom = area
    low, high, x = np.interp([mean - deviation, mean + deviation, taken], (-1, 1), (left, right))
    middle = (top + bottom) / 2
    canvas.box((left, middle - 5, right, middle + 5), FAINT)
    canvas.box((low, middle - 5, high, middle + 5), BLUE)
    canvas.dot(x, middle, 6, GOLD)


def _round_range(low: float, high: float) -> tuple[float, float]:
    """Round outward, so that the axis doesn't twitch at every step."""
    if high - low < 1e-9:
        return low, low + 1
    unit = 10 ** math.floor(math.log10(high - low)) / 2
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit


def _heat(picture: np.ndarray, weights: np.ndarray) -> np.ndarray:
    blurred = cv2.GaussianBlur(weights, (0, 0), max(weights.shape) / 50)
    blurred = (blurred - np.median(blurred)).clip(min=0)  # what is everywhere points nowhere
    size = 2 * picture.shape[1], 2 * picture.shape[0]
    heat = cv2.resize(blurred, size) / max(float(blurred.max()), 1e-30)
    # Few levels and no faint haze, which would make a GIF several times larger.
    heat = np.floor(heat * HEAT_LEVELS + 0.01) / HEAT_LEVELS
    colours = cv2.applyColorMap((100 + 155 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    grey = drawing.resize(picture, size[1], size[0]).mean(axis=2, keepdims=True) * 0.6
    cover = (2 * heat[..., None]).clip(0, 0.85)
    return (grey * (1 - cover) + colours[..., ::-1] * cover).astype(np.uint8)


def saliency(policy: Policy, inputs: Inputs, action: Tensor, column: int) -> list[Tensor]:
    """A map the shape of each input, for one column of a `[1, B]` decision.

    It is taken after the normalisers. Their clipping would hide the gradient of the rarest
    pixels, such as a ball, and their centring leaves a background that never changes at zero.
    """
    taps: list[Tensor] = []

    def tap(module: object, arguments: object, output: Tensor) -> Tensor:
        taps.append(output.detach().requires_grad_())
        return taps[-1].clone()  # the policy may change it in place

    hooks = [normalizer.register_forward_hook(tap) for normalizer in policy.normalizers]
    try:
        with torch.enable_grad():
            output = policy(inputs)
            scores, legal = output.scores[0, column], inputs.mask[0, column]
            chosen = scores.gather(-1, action[0, column, : len(scores), None].long())
            # The lead over the other options: a probability near 1 has no gradient left.
            lead = chosen.sum() - ((scores * legal).sum(-1) / legal.sum(-1)).sum()
            target = lead + output.distribution.mean[0, column].sum()
            gradients = torch.autograd.grad(target, taps, materialize_grads=True)
    finally:
        for hook in hooks:
            hook.remove()
    return [(g[column] * x[column].detach()).abs() for g, x in zip(gradients, taps, strict=True)]
