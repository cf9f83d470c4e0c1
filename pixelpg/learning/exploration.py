"""Look for a rare reward: pay for new sights, hold actions, and rehearse the best finds.

All three fade as the game's own rewards come in.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pixelpg.backend.runtime import Runtime
from pixelpg.learning.buffers import Batch, Rollout
from pixelpg.maths.distributions import masked_log_softmax
from pixelpg.maths.rewards import informative_rewards
from pixelpg.nets.policy import Inputs, Policy
from pixelpg.specs import Picture, State

SEARCH_ENDS, REHEARSAL_ENDS = (
    100,
    3000,
)  # after so many finds: informative rewards, but no penalties
COSTS_IN_A_UNIT, TINY_UNIT = 30, 2**-20  # guess the size of a reward, until one is found

CELLS, SHADE = 17, 16  # a picture is read as so many cells a side, in shades of so many levels
STEP = 0.25  # and a vector in steps of so many standard deviations
COLOURS, PLACES = 8191, 32749  # the sizes of the tables of the two kinds of sight; primes
PLACE_WEIGHT = 0.1  # a known thing in a new place is less news than a new thing
MOST_NOVELTY = 100  # times the mean

HELD_STEPS = 12  # on average
LEAST_SHARE = 0.1  # of the columns that hold their actions, and of those that don't

KEPT_ROWS, REHEARSED_ROWS = 1024, 32
MOST_ROWS, REWARDING = 4096, 0.1  # more are kept if they have this priority, as few bonuses do
# A row's priority falls with each step to the bonus or the reward that it led to, and with its age.
BONUS_DECAY, REWARD_DECAY, UPDATE_DECAY = 0.9, 0.99, 0.98
REHEARSAL_WEIGHT = 0.3
GREY_ROWS = 8  # of those rehearsed, so that what a red key taught holds for a key of any colour
EVEN_WEIGHT = 0.5  # of the other actions, which would else die out before their use is found


class Exploration:
    """Some columns keep their sampling noise for a while, which makes a push last (Dabney et al.
    2021). Their share follows how much they find, since holding is useless in a maze."""

    def __init__(self, policy: Policy, runtime: Runtime) -> None:
        self._policy, self._runtime = policy, runtime
        self._novelty, self._finds = Novelty(policy, runtime.device), BestFinds(policy, runtime)
        self._found, self._unit = 0, 0.0  # finds so far; the largest, or a guess
        self._ages, self._oldest = np.zeros(0, int), 0  # steps of each column's episode; the most
        self._searching, self._rehearsing, self._share = 0.0, 0.0, 0.5
        self._holding, self._noise = np.zeros(0, bool), np.zeros((0, 0), np.float32)

    @property
    def found_any(self) -> bool:
        return self._found > 0

    def hold(self, noise: np.ndarray) -> np.ndarray:
        """Make sampling noise, `[T, B, size]`, last in the columns that hold their actions."""
        if len(self._holding) == noise.shape[1] and self._holding.any():
            kept = self._runtime.streams["holding"].random(noise.shape[:2]) > 1 / HELD_STEPS
            for row, keeps in zip(noise, kept & self._holding, strict=True):
                row[keeps] = self._noise[keeps]
                self._noise = row.copy()
        return noise

    @torch.no_grad()
    def add_bonus(self, rollout: Rollout, weight: float) -> Rollout:
        """`weight` is the mean bonus, as a share of the largest reward."""
        self._searching, self._rehearsing = (
            max(0.0, 1 - self._found / end) * bool(weight) for end in (SEARCH_ENDS, REHEARSAL_ENDS)
        )
        if not self._rehearsing:
            self._holding, self._finds = self._holding[:0], BestFinds(self._policy, self._runtime)
            return rollout
        found, unit = self._found, self._unit
        novelty, pictures = self._novelty.measure(rollout)
        self._count_rewards(rollout, pictures)
        if self._found and not found and unit:
            # So far the critic has learned a bonus of a guessed size, which the new one replaces.
            self._policy.value_scale.rescale(self._unit / unit)
            value = rollout.acted.value * (self._unit / unit)
            rollout = rollout._replace(acted=rollout.acted._replace(value=value))
        bonus = self._searching * weight * novelty
        self._finds.add(rollout, rollout.reward / self._unit, bonus, pictures)
        self._choose_holders((novelty.sum(0) / rollout.live.sum(0).clamp(min=1)).cpu().numpy())
        return rollout._replace(reward=rollout.reward + self._unit * bonus)

    def rehearse(self, batch: Batch) -> None:
        """Add its gradient to that of a batch, for any learner."""
        if self._finds.rows:
            weight = REHEARSAL_WEIGHT * self._rehearsing * batch.live.sum()
            loss = self._finds.loss(EVEN_WEIGHT * self._searching)
            (weight * loss).backward()  # the optimiser divides by those rows

    def state_dict(self) -> State:
        own = {name: getattr(self, f"_{name}") for name in ("found", "unit", "share", "oldest")}
        own |= {"holding": self._holding, "noise": self._noise, "ages": self._ages}
        own |= {"seen": self._novelty.seen, "counts": self._novelty.counts}
        return own | {"rows": self._finds.rows, "priority": self._finds.priority}

    def load_state_dict(self, state: State) -> None:
        state, device = self.state_dict() | state, self._runtime.device
        self._found, self._unit, self._share = state["found"], state["unit"], state["share"]
        self._holding, self._noise = np.asarray(state["holding"]), np.asarray(state["noise"])
        self._ages, self._oldest = np.asarray(state["ages"]), state["oldest"]
        self._novelty.seen, self._novelty.counts = (state[x].to(device) for x in ("seen", "counts"))
        self._finds.rows = [x.to(device) for x in state["rows"]]
        self._finds.priority = np.asarray(state["priority"])

    def _count_rewards(self, rollout: Rollout, pictures: Tensor) -> None:
        live, still = rollout.live[:-1].cpu().numpy(), pictures == pictures.roll(-1, 0)
        steps = rollout.reward, rollout.terminated, still, rollout.acted.action
        reward, ended, same, action = (x[:-1].cpu().numpy()[live] for x in steps)
        ended &= self._before_limit(rollout)[live]
        sizes = informative_rewards(reward, ended, same, action, self._policy.team.actions)
        # A pit teaches where not to go. It doesn't show what to look for, so the search goes on.
        guess = np.where(sizes < 0, 1, COSTS_IN_A_UNIT) * abs(reward)
        news = (sizes > 0).sum(), sizes.max(initial=0), guess.max(initial=0)
        counts, largest, guesses = zip(
            *self._runtime.ranks.gather([*map(float, news)]), strict=True
        )
        if self._found or any(counts):
            self._unit = max(*largest, self._unit if self._found else 0)
        else:  # there are only the costs of acting, which would teach it to stop
            # A replay keeps the early bonuses, and they mustn't swamp a reward that proves small.
            least = TINY_UNIT if self._policy.spec.normalize_values else 1.0
            self._unit = max(self._unit, *guesses, least)
        self._found += int(sum(counts))

    def _before_limit(self, rollout: Rollout) -> np.ndarray:
        """The rows of episodes younger than the oldest. A game may report time-outs as endings."""
        first, live = (x[:-1].cpu().numpy() for x in (rollout.inputs.first, rollout.live))
        if len(self._ages) != first.shape[1]:
            self._ages = np.zeros(first.shape[1], int)
        ages = np.zeros(first.shape, int)
        for t in range(len(first)):
            ages[t] = self._ages = self._ages * ~first[t] + live[t]
        self._oldest = max(self._oldest, int(ages.max()))
        return ages < self._oldest

    def _choose_holders(self, novelty: np.ndarray) -> None:
        holding, rng = self._holding, self._runtime.streams["holding"]
        if len(holding) != len(novelty):
            self._noise = self._policy.draw_noise(rng, len(novelty))
        elif 0 < holding.sum() < len(holding):
            better = novelty[holding].mean() > novelty[~holding].mean()
            self._share += 0.2 * ((1 - LEAST_SHARE if better else LEAST_SHARE) - self._share)
        self._holding = rng.random(len(novelty)) < self._searching * self._share


class Novelty:
    """A sight is a colour anywhere in the picture, or a colour in one certain cell. A step earns
    `1 / sqrt(n)` for the rarest sight that is new in its episode, where `n` counts how often that
    sight was new. This joins the novelty of width-based planning (Lipovetzky et al. 2015) to
    counts, and leaves nothing to train."""

    def __init__(self, policy: Policy, device: torch.device) -> None:
        self._policy = policy
        self.counts = torch.zeros(COLOURS + PLACES, device=device)
        self.seen = torch.zeros(0, len(self.counts), dtype=torch.bool, device=device)  # by column

    def measure(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """`[T + 1, B]`: the novelty to which each row led, with a mean of 1, and its hash."""
        sights, first = self._sights(rollout), rollout.inputs.first
        if len(self.seen) != first.shape[1]:
            self.seen = self.seen.new_zeros(first.shape[1], len(self.counts))
        new = torch.zeros_like(sights, dtype=torch.bool)
        for t, (row, restarts) in enumerate(zip(sights, first.any(1).tolist(), strict=True)):
            if restarts:
                self.seen &= ~first[t, :, None]
            new[t] = ~self.seen.gather(1, row)
            self.seen.scatter_(1, row, True)
        self.counts += sights[new].bincount(minlength=len(self.counts))
        worth = self.counts.clamp(min=1).rsqrt()
        worth[COLOURS:] *= PLACE_WEIGHT
        novelty = ((worth[sights] * new).amax(2) * ~first).roll(-1, 0)
        novelty *= rollout.live & ~rollout.terminated
        novelty[-1] = 0
        mean = novelty.sum() / rollout.live[:-1].sum().clamp(min=1)
        return (novelty / mean.clamp(min=1e-9)).clamp(max=MOST_NOVELTY), sights.square().sum(2)

    def _sights(self, rollout: Rollout) -> Tensor:
        """`[T + 1, B, sights]`, as places in the tables."""
        colours, numbers = [], []
        for index, spec in enumerate(self._policy.team.actor_inputs):
            x = rollout.inputs.obs[index].flatten(0, 1)
            if isinstance(spec, Picture):
                means = torch.cat([_cell_means(part, spec) for part in x.split(32)])
                mixers = (torch.arange(spec.channels, device=x.device)[:, None] * 15 + 1) ** 2
                colours.append(((means.flatten(2) / SHADE).long() * mixers).sum(1) % COLOURS)
            else:
                numbers.append((self._policy.normalizers[index](x) / STEP).floor().long())
        cells = torch.cat([*colours, *numbers], 1)
        places = (cells * 7919 + torch.arange(cells.shape[1], device=cells.device)) % PLACES
        return torch.cat([*colours, COLOURS + places], 1).unflatten(0, rollout.live.shape)


class BestFinds:
    """The steps that led to the largest rewards and bonuses, to imitate (Oh et al. 2018). A policy
    gradient uses a lucky episode once, and that is too little to make it happen again."""

    def __init__(self, policy: Policy, runtime: Runtime) -> None:
        self._policy, self._runtime = policy, runtime
        self.rows: list[Tensor] = []  # each input, then the mask, `first`, the carry and the action
        self.priority = np.zeros(0)

    def add(self, rollout: Rollout, reward: Tensor, bonus: Tensor, pictures: Tensor) -> None:
        inputs = rollout.inputs
        steps = pictures, inputs.first.cumsum(0), reward, bonus, rollout.live
        columns = zip(*(x.T.tolist() for x in steps), strict=True)
        new = np.array([_priorities(*column) for column in columns]).T.ravel()
        priority = np.append(self.priority * UPDATE_DECAY, new)
        room = np.clip(np.count_nonzero(priority > REWARDING), KEPT_ROWS, MOST_ROWS)
        best = np.argsort(-priority, kind="stable")[: min(room, np.count_nonzero(priority))]
        if len(best):
            arrays = *inputs.obs, inputs.mask, inputs.first, inputs.carry, rollout.acted.action
            rows = [x.flatten(0, 1) for x in arrays]
            if self.rows:
                rows = list(map(torch.cat, zip(self.rows, rows, strict=True)))
            index = self._runtime.upload(best)
            self.rows, self.priority = [x.index_select(0, index) for x in rows], priority[best]

    def loss(self, even_weight: float) -> Tensor:
        chances, rng = np.sqrt(self.priority), self._runtime.streams["finds"]
        drawn = rng.choice(len(chances), REHEARSED_ROWS, p=chances / chances.sum())
        index = self._runtime.upload(drawn)
        *obs, mask, first, carry, action = (x.index_select(0, index)[None] for x in self.rows)
        for x, spec in zip(obs, self._policy.team.inputs, strict=True):
            if isinstance(spec, Picture) and spec.channels == 3 and not spec.categories:
                frames = x[0, :GREY_ROWS].unflatten(-1, (-1, 3))
                frames.copy_(frames.float().mean(-1, keepdim=True))
        output = self._policy(Inputs(tuple(obs), mask, first, carry))
        log_probs = masked_log_softmax(output.scores, mask)  # Q-values stand in for logits
        taken = output.distribution._replace(log_probs=log_probs).log_prob(action)
        even = ((log_probs * mask).sum(-1) / mask.sum(-1).clamp(min=1)).sum(-1)
        return -(taken + even_weight * even).mean()


def _cell_means(stacks: Tensor, spec: Picture) -> Tensor:
    """Of the newest frames, `[N, C, down, across]`. Whole rows add up fastest, so they go first."""
    down, across = (math.ceil(side / CELLS) for side in spec.size)
    rows = stacks.unfold(1, down, down).movedim(-1, 2).float().mean(2)
    return functional.avg_pool2d(rows[..., -spec.channels :].permute(0, 3, 1, 2), (1, across))


def _priorities(
    pictures: list[int],
    episodes: list[int],
    rewards: list[float],
    bonuses: list[float],
    live: list[bool],
) -> list[float]:
    """For one column's rows: the largest reward or bonus that follows, discounted. Detours get
    none, which are the steps between two sightings of the same picture."""
    last = {key: t for t, key in enumerate(zip(episodes, pictures, strict=True))}
    way, t = [], 0
    while (t := last[episodes[t], pictures[t]]) < len(pictures) - 1:
        way.append(t)
        t += 1
    priorities, later = [0.0] * len(pictures), dict[int, tuple[float, float]]()
    for t in reversed(way):
        reward, bonus = later.get(episodes[t], (0, 0))
        later[episodes[t]] = (
            max(rewards[t], REWARD_DECAY * reward),
            max(bonuses[t], BONUS_DECAY * bonus),
        )
        priorities[t] = max(later[episodes[t]]) * live[t]
    return priorities
