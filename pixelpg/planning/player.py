"""Find the player with no labels: it is the thing whose moves random actions explain best."""

import contextlib
import copy
import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pixelpg.envs.batch import SEED_HALF, EnvBatch, play_at_random
from pixelpg.learning.optimiser import Adam
from pixelpg.nets import views
from pixelpg.progress import progress
from pixelpg.specs import SOLO, Picture, State

PLAYED_STEPS = 3000
KEPT_ACTIONS = 0.75  # a held action shows in a player that is slow, or that has inertia
SEARCH_STEPS, REFINE_STEPS, LEARNING_RATE = 120, 80, 0.01
CLIPS, CLIP_LENGTH = 8, 17  # in each step of the fit
JUDGED_LENGTH = 100  # of the clips into which the whole play is cut, to judge a fit
LEAST_JITTER = 0.12
KEPT_SHARE = 0.75  # of what a fit explains, below which refining has spoilt it
TRACK = 6  # pixels on each side of the line along which a paddle moves
REACH = 12  # pixels: further than a player goes in a step, or extends from its middle
LEAST_EXPLAINED, LEAST_TRAVEL, MOST_LEAPS, MOST_SCROLLING = 0.15, 6.0, 0.15, 0.004


class Play(NamedTuple):
    """Random play in one environment, `[T, ...]`, or clips of it, `[T, clips, ...]`."""

    frames: Tensor
    actions: Tensor  # those that led to the frames, whitened
    first: Tensor


class Player(NamedTuple):
    locator: views.Locator | None
    verdict: str


def watch_play(envs: EnvBatch) -> Play:
    """Of the first picture's newest frame."""
    team, spec, steps = envs.specs.teams[SOLO], envs.specs.pictures[0], []
    taken = {SOLO: np.zeros((1, team.actions.width), np.float32)}
    timesteps = play_at_random(envs, SEED_HALF, KEPT_ACTIONS, taken)
    with progress("Looking for the player", PLAYED_STEPS) as advance:
        for timestep in itertools.islice(timesteps, PLAYED_STEPS):
            rows = timestep.teams[SOLO]
            frame = rows.obs[team.inputs.index(spec)][0, ..., -spec.channels :].copy()
            steps.append((frame, taken[SOLO][0], rows.first[0]))
            advance()
    frames, flat, first = (torch.from_numpy(np.array(x)) for x in zip(*steps, strict=True))
    chosen = [x[:, None] == x.unique() for x in flat.T[: len(team.actions.choices)]]
    actions = torch.cat([*chosen, flat[:, len(chosen) :]], 1)
    return Play(frames, _whitened(actions), first)


def find_player(play: Play, spec: Picture, jitter: float) -> Player:
    """Many candidates search at once. The best is refined under other colours, and then judged."""
    search = _Search(play, spec)
    search.fit(SEARCH_STEPS, 0)
    search.keep_best()
    plain = copy.deepcopy(search, {id(play): play})
    search.fit(REFINE_STEPS, max(LEAST_JITTER, jitter))
    # Once they are shifted, bright walls may outshine a faint player.
    if _judge(search.places(), play) < KEPT_SHARE * _judge(plain.places(), play):
        search = plain

    locator, places = search.locator, search.places()
    explained, places = _judge(places, play), places[:, 0]
    moves = places.diff(dim=0) * locator.follows * ~play.first[1:, None]
    if not explained >= LEAST_EXPLAINED:
        return Player(None, "nothing in the picture clearly moves with the actions")
    if (moves.abs().amax(1) > REACH).float().mean() > MOST_LEAPS or _scrolls(play, places, moves):
        return Player(None, "the actions move the scenery, or no one thing")
    if (places.std(0) * locator.follows).max() < LEAST_TRAVEL:
        return Player(None, "the player stays near one place")
    ways = itertools.compress(("up and down", "left and right"), locator.follows)
    return Player(locator, f"the view follows the player {', and '.join(ways)}")


@torch.no_grad()
def finds_player(weights: State, play: Play, spec: Picture) -> bool:
    """Whether a saved policy's locator follows the player of this game too."""
    locator = views.Locator(spec)
    with contextlib.suppress(RuntimeError):  # other frames are refused later, by name
        locator.load_state_dict({key: weights[f"locator.{key}"] for key in locator.state_dict()})
    places = torch.cat([locator(frames) for frames in play.frames.split(256)])
    return bool(_judge(places[:, None], play) >= KEPT_SHARE * LEAST_EXPLAINED)


class _Search:
    """A locator with many heads. Each starts out looking for one patch that was seen to change."""

    def __init__(self, play: Play, spec: Picture) -> None:
        self._play, self._rng, self.locator = play, np.random.default_rng(0), views.Locator(spec)
        self._background = play.frames[::8].float().mean(0, keepdim=True)
        filters = torch.stack([self._changing_patch() for _ in range(views.FILTERS)])
        heads = functional.pad(1.5 * torch.eye(views.FILTERS)[:, :, None, None], (1, 1, 1, 1))
        # Filters of a frame less the background, filters of the background, a bias, and the heads.
        starts = filters, torch.zeros_like(filters), torch.zeros(views.FILTERS, 1, 1), heads
        self._weights = list(map(nn.Parameter, starts))

    @torch.enable_grad()
    def fit(self, steps: int, jitter: float) -> None:
        rate = torch.zeros(())
        optimiser = Adam(self._weights, rate)
        for step in range(steps):
            starts = self._rng.integers(len(self._play.first) - CLIP_LENGTH, size=CLIPS)
            clips = Play(*(x[starts + np.arange(CLIP_LENGTH)[:, None]] for x in self._play))
            frames = clips.frames.flatten(0, 1)
            if jitter:
                tints = views.draw_tints(self._rng, CLIPS, frames.shape[3], jitter)
                frames = frames.roll(self._rng.integers(-1, 2, 2).tolist(), (1, 2))
                frames = views.tint_pictures(frames, torch.tensor(tints).repeat(CLIP_LENGTH, 1, 1))
            places = self._locate(frames, around_best=False).unflatten(0, (-1, CLIPS))
            for weight in self._weights:
                weight.grad = None
            torch.autograd.backward(-_explained(places, clips).sum())
            nn.utils.clip_grad_norm_(self._weights, 1.0)
            rate.fill_(LEARNING_RATE * min(1, 3 * (1 - step / steps)))
            optimiser.step()
        self.locator.filters, self.locator.bias = (x.detach() for x in self._first_layer())

    def keep_best(self) -> None:
        """Keep one head. Along an axis on which the player stays put, look only where it is."""
        places, locator = self.places(), self.locator
        best = int(_judge(places, self._play).argmax())
        by_axis = _judge(places[:, best, :, None], self._play)
        locator.follows.copy_(by_axis > by_axis.max() / 4)
        locator.head = self._weights[3].detach()[best, None].clone()
        self._weights[3] = nn.Parameter(locator.head)  # the same memory
        for axis, usual in enumerate(places[:, best].median(0).values):
            if locator.follows[axis]:
                locator.seam.select(axis, 0).add_(views.SEAM)
            else:
                centres = views.cell_centres(locator.prior.shape[axis], usual.device)
                locator.prior.movedim(axis, 0)[(centres - usual).abs() > TRACK] = -1e4

    @torch.no_grad()
    def places(self) -> Tensor:
        return torch.cat([self._locate(x, around_best=True) for x in self._play.frames.split(256)])

    def _locate(self, frames: Tensor, around_best: bool) -> Tensor:
        filters, bias = self._first_layer()
        features = (views.convolve(frames.float(), filters) + bias).relu()
        return views.place_of(features, self._weights[3], self.locator.prior, around_best)

    def _first_layer(self) -> tuple[Tensor, Tensor]:
        """As one convolution of the frame as it is, and a bias for each cell."""
        (filters, still_filters, bias, _), still = self._weights, self._background
        scenery = views.convolve((still - still.mean((1, 2), True)) / 64, still_filters)
        return filters / 16, bias + scenery - views.convolve(still, filters / 16)

    def _changing_patch(self) -> Tensor:
        frames, side = self._play.frames, views.KERNEL
        rows = self._rng.integers(len(frames) - 1, size=16)
        changed = (frames[rows].float() - frames[rows + 1]).abs().amax(3).numpy() > 8
        # Every frame has the same chance, or a flash of the whole screen would win each draw.
        chances = changed / changed.sum((1, 2), keepdims=True).clip(1) + 1e-9
        drawn = self._rng.choice(chances.size, p=chances.ravel() / chances.sum())
        row, y, x = np.unravel_index(drawn, chances.shape)
        foreground = (frames[rows[row]] - self._background[0]).permute(2, 0, 1)
        patch = functional.pad(foreground, (side // 2,) * 4)[:, y : y + side, x : x + side]
        return patch / (patch.norm() + 1)


def _whitened(actions: Tensor) -> Tensor:
    centred = actions - actions.mean(0)
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    return centred @ (directions * torch.where(variances > 1e-4, variances.rsqrt(), 0))


def _explained(places: Tensor, clips: Play) -> Tensor:
    """How well each head's moves tell the action: the sum of their squared canonical correlations.

    `places` is `[T, clips, heads, axes]`. The moves before, at and after an action all count, so
    the action may set a speed or a force, and may act late. Chance gives 0, and an axis up to 1.
    """
    moves, joined = (places.diff(dim=0) / 4).tanh(), ~clips.first[1:]
    whole = (joined[:-2] & joined[1:-1] & joined[2:]).float()[:, :, None, None]
    counts, total = whole.sum(0), whole.sum().clamp(min=1)
    moves = torch.cat([moves[:-2], moves[1:-1], moves[2:]], 3) * whole
    moves = (moves - moves.sum((0, 1)) / total) * whole
    products = torch.einsum("tchm,tca->hmca", moves, clips.actions[2:-1])
    # The floor makes moves of much less than a pixel count for little.
    spread = torch.einsum("tchm,tchn->hmn", moves, moves) / total + 0.02 * torch.eye(moves.shape[3])
    fits = torch.linalg.solve(spread, products.flatten(2)).view(products.shape)
    # Each clip's fit is tested on the other clips alone, so that chance explains nothing.
    others = products.sum(2, keepdim=True) - products
    return (fits * others).sum((1, 2, 3)) / (total**2 - counts.square().sum()).clamp(min=1)


def _judge(places: Tensor, play: Play) -> Tensor:
    places, *clips = (
        x.unfold(0, JUDGED_LENGTH, JUDGED_LENGTH).movedim(-1, 0) for x in (places, *play)
    )
    return _explained(places, Play(*clips))


def _scrolls(play: Play, places: Tensor, moves: Tensor) -> bool:
    """Where the camera follows the player, what was found is scenery. Then distant pixels match the
    frame before better if that is moved the same way than if it is moved the other."""
    shifts, shares = moves.round().long(), []
    corners = (places + torch.tensor(play.frames.shape[1:3]) / 2 - REACH).clamp(min=0).long()
    for row in shifts.any(1).nonzero().flatten()[::8]:
        (before, after), (top, left) = play.frames[row : row + 2].float(), corners[row]
        along, against, still = (
            (after - before.roll((way * shifts[row]).tolist(), (0, 1))).abs().amax(2)
            for way in (1, -1, 0)
        )
        votes = ((against - along) / 4).trunc().sign() * (still > 4)
        votes[top : top + 2 * REACH, left : left + 2 * REACH] = 0  # the player itself
        shares.append(float(votes.mean()))
    return abs(sum(shares)) > MOST_SCROLLING * len(shares)
