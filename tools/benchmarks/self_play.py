"""Train board games and a paddle duel with no flag but --steps, and judge the saved policies.

    python tools/benchmarks/self_play.py GAME OUT [--seeds 1000 1001 1002] [--steps N]

A run that OUT holds already is only judged.
"""

import argparse
import copy
import time
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv, make

import pixelpg


class Duel(ParallelEnv):
    """Two paddles on 12x12 pixels. Each sees itself on the left, and a miss loses the game."""

    metadata: ClassVar[dict[str, Any]] = {"render_fps": 10}
    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.speed, self.paddles, self.left = self.rng.choice([-1, 1], 2), np.full(2, 6), 100
        self.ball = np.array([5 + (self.speed[0] < 0), self.rng.integers(1, 11)])  # across, down
        return self._views(), self._both({}, {})

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        self.paddles = (self.paddles + [actions[x] - 1 for x in self.possible_agents]).clip(1, 10)
        self.speed[1] *= 1 if 0 <= self.ball[1] + self.speed[1] < 12 else -1
        self.ball, self.left, won = self.ball + self.speed, self.left - 1, 0
        if self.ball[0] in (0, 11):
            if abs(self.ball[1] - self.paddles[self.ball[0] // 11]) > 1:
                won = int(self.speed[0])
            else:
                self.speed = np.array([-self.speed[0], self.rng.choice([-1, 1])])
        over, cut = bool(won), not self.left
        self.agents = [] if over or cut else self.agents
        flags = self._both(over, over), self._both(cut, cut)
        return self._views(), self._both(won, -won), *flags, self._both({}, {})

    def _views(self) -> dict[str, np.ndarray]:
        court = np.zeros((12, 12, 3), np.uint8)
        for side, middle in enumerate(self.paddles):
            court[middle - 1 : middle + 2, 11 * side, 1] = 255
        court[self.ball[1], self.ball[0]] = 255
        return self._both(court, court[:, ::-1])

    def _both(self, *values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))


GAMES = {
    "duel": (Duel, 60_000),
    "tictactoe": ("classic/tictactoe_v3", 250_000),
    "connect_four": ("classic/connect_four_v3", 1_400_000),
}
GAMES_PLAYED = 500


def lost_lines(agent: pixelpg.Agent, seat: str) -> int:
    """Count the games of tic-tac-toe that the greedy agent loses, over every line of the rival."""
    start = make("aec", GAMES["tictactoe"][0]).unwrapped
    start.reset()
    lost, positions = 0, [start]
    while positions:
        game = positions.pop()
        if game.terminations[seat]:
            lost += game.rewards[seat] < 0
            continue
        seen = game.observe(game.agent_selection)
        moves = np.flatnonzero(seen["action_mask"]).tolist()
        if game.agent_selection == seat:
            moves = [agent.act({seat: seen}, greedy=True)[seat]]
        for move in moves:
            positions.append(copy.copy(game))
            vars(positions[-1]).update(copy.deepcopy(vars(game)))
            positions[-1].step(move)
    return lost


def win_or_block(seen: dict[str, np.ndarray]) -> int:
    """Connect Four: take a win, or else stop the rival's, or else play at random."""
    board, legal = seen["observation"], np.flatnonzero(seen["action_mask"])
    for player in (0, 1):
        for column in legal:
            stones = board[..., player].astype(bool)
            stones[5 - board[:, column].sum(), column] = True
            if _has_four(stones):
                return column
    return np.random.choice(legal)


def _has_four(stones: np.ndarray) -> bool:
    # As bits, with a blank one after each row, so that no line wraps round.
    bits = sum(1 << 8 * row + column for row, column in np.argwhere(stones).tolist())
    return any(bits & bits >> step & bits >> 2 * step & bits >> 3 * step for step in (1, 7, 8, 9))


def judge(game: str, run: Path) -> str:
    if game == "tictactoe":
        lines = [lost_lines(pixelpg.load(run), seat) for seat in ("player_1", "player_2")]
        return f"loses {lines[0]} lines as the first player, and {lines[1]} as the second"
    lines = []
    for rival in ["random", win_or_block][: 1 + (game == "connect_four")]:
        for greedy in (False, True):
            report = pixelpg.evaluate(run, episodes=GAMES_PLAYED, against=rival, greedy=greedy)
            how = "greedy" if greedy else "sampled"
            lines.append(f"{report.wins / GAMES_PLAYED:.1%} against {report.against}, {how}")
    return "wins " + "; ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("game", choices=GAMES)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    env, steps = GAMES[options.game]
    for seed in options.seeds:
        run, start = options.out / f"{options.game}-{seed}", time.process_time()
        if not run.exists():
            pixelpg.train(env, steps=options.steps or steps, seed=seed, out=run, progress=False)
        seconds = time.process_time() - start
        print(f"{run.name}, {seconds:.0f} CPU seconds: {judge(options.game, run)}", flush=True)


if __name__ == "__main__":
    main()
