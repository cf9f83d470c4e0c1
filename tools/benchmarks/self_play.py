"""Train board games and a paddle duel with no flag but --steps, and judge the saved policies.

    python tools/benchmarks/self_play.py GAME OUT [--seeds 1000 1001 1002] [--steps N]

A run that OUT holds already is only judged.
"""

import argparse
import copy
import time
from pathlib import Path

import numpy as np
from pettingzoo import make

import pixelpg

GAMES = {
    "tictactoe": ("classic/tictactoe_v3", 200_000),
    "connect_four": ("classic/connect_four_v3", 800_000),
}
_rng = np.random.default_rng(0)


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
    return _rng.choice(legal)


def _has_four(stones: np.ndarray) -> bool:
    padded = np.pad(stones, 3)
    return any(
        np.all([np.roll(padded, (n * down, n * across), (0, 1)) for n in range(4)], axis=0).any()
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
    )


def judge(game: str, run: Path) -> str:
    if game == "tictactoe":
        lines = [lost_lines(pixelpg.load(run), seat) for seat in ("player_1", "player_2")]
        return f"loses {lines[0]} lines as the first player, and {lines[1]} as the second"
    wins = [
        pixelpg.evaluate(run, episodes=500, against=rival, greedy=greedy).wins / 500
        for greedy in (False, True)
        for rival in ("random", win_or_block)
    ]
    return "wins {:.1%} and {:.1%} sampled, {:.1%} and {:.1%} greedy".format(*wins)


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
