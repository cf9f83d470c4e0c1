"""Measure what demonstrations are worth.

    python tools/benchmarks/demos.py door-key OUT      # needs minigrid
    python tools/benchmarks/demos.py rally OUT [--games 5 --late 3 --slips 0.1]
    python tools/benchmarks/demos.py clone OUT --teacher RUN

`door-key` logs 20 games of a scripted solver, and trains from them. `rally` does so for a scripted
paddle, which may see the ball late and slip. `clone` logs 20 games of a trained policy, and only
imitates. Each is scored on levels that the logs don't hold.
"""

import argparse
import time
from collections import deque
from pathlib import Path

import numpy as np
from games import Rally, door_key

import pixelpg
from pixelpg.storage.policies import load_policy

DEMONSTRATIONS = 20
LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
HEADINGS = (1, 0), (0, 1), (-1, 0), (0, -1)


def solver_move(game) -> int:
    """The first move of a shortest way to the key, then the door, then the goal."""
    door = next(cell for cell in game.grid.grid if cell and cell.type == "door")
    wanted = "goal" if door.is_open else "door" if game.carrying else "key"
    queue, seen = deque([(*game.agent_pos, game.agent_dir, None)]), set()
    while True:
        x, y, heading, first = queue.popleft()
        if (x, y, heading) in seen:
            continue
        seen.add((x, y, heading))
        ahead = x + HEADINGS[heading][0], y + HEADINGS[heading][1]
        cell = game.grid.get(*ahead)
        if cell and cell.type == wanted:
            return (
                {"key": PICK_UP, "door": TOGGLE, "goal": FORWARD}[wanted]
                if first is None
                else first
            )
        moves = {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        if cell is None or cell.can_overlap():
            moves = {FORWARD: (*ahead, heading)} | moves
        queue += [(*state, move if first is None else first) for move, state in moves.items()]


def log_door_key(folder: Path, seed: int, random_games: int) -> None:
    env, rng = door_key(), np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for index in range(DEMONSTRATIONS + random_games):
        observation, _ = env.reset(seed=2**30 + int(rng.integers(2**30)))
        rows, ended = [], False
        while not ended:
            action = solver_move(env.unwrapped) if index < DEMONSTRATIONS else rng.integers(7)
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation["image"], observation["direction"], action, reward))
            observation, ended = after, terminated or truncated
        names = "observations.image", "observations.direction", "actions", "rewards"
        arrays = dict(zip(names, zip(*rows, strict=True), strict=True))
        np.savez_compressed(folder / f"{index}.npz", **arrays, truncated=truncated)


def log_rally(folder: Path, seed: int, games: int, late: int, slips: float) -> None:
    game, rng = Rally(), np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for index in range(games):
        picture, _ = game.reset(seed=2**30 + int(rng.integers(2**30)))
        rows, aims, ended = [], deque([game.paddle] * late), False
        while not ended:
            aims.append(game.height(game.FLIGHT))
            gap = aims.popleft() - game.paddle
            meant = 0 if abs(gap) <= game.SPEED / 2 else 1 + (gap > 0)
            action = rng.integers(3) if rng.random() < slips else meant
            after, reward, ended, *_ = game.step(action)
            rows.append((picture, action, reward))
            picture = after
        arrays = zip(("observations", "actions", "rewards"), zip(*rows, strict=True), strict=True)
        np.savez_compressed(folder / f"{index}.npz", **dict(arrays))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["door-key", "rally", "clone"])
    parser.add_argument("out", type=Path, help="a folder for the logs and the runs")
    parser.add_argument("--teacher", help="the run that `clone` logs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000])
    parser.add_argument("--steps", type=int, help="of play: 50,000 for door-key, and else 0")
    parser.add_argument("--random-games", type=int, default=0, help="logged beside the solver's")
    parser.add_argument("--games", type=int, default=60, help="of rally")
    parser.add_argument("--late", type=int, default=0, help="steps, in rally")
    parser.add_argument(
        "--slips", type=float, default=0.05, help="share of random actions, in rally"
    )
    parser.add_argument("--episodes", type=int, default=100, help="on which each run is scored")
    arguments = parser.parse_args()

    cloning, rally = arguments.task == "clone", arguments.task == "rally"
    env = load_policy(arguments.teacher).env.id if cloning else Rally if rally else door_key
    steps = (0 if cloning or rally else 50_000) if arguments.steps is None else arguments.steps
    for seed in arguments.seeds:
        logs, out = arguments.out / f"logs-{seed}", arguments.out / f"run-{seed}-{steps}"
        if cloning and not logs.exists():
            pixelpg.collect(arguments.teacher, logs, episodes=DEMONSTRATIONS, seed=seed + 1)
        elif rally and not logs.exists():
            log_rally(logs, seed, arguments.games, arguments.late, arguments.slips)
        elif not logs.exists():
            log_door_key(logs, seed, arguments.random_games)
        start = time.process_time()
        run = pixelpg.train(env, demos=logs, steps=steps, seed=seed, out=out)
        seconds = time.process_time() - start
        report = pixelpg.evaluate(run, env=env, episodes=arguments.episodes, seed=seed)
        low, high = report.ci95
        print(run.diagnosis.partition("\n")[0])
        print(
            f"seed {seed}: {report.mean:.3f} ({low:.3f} to {high:.3f}), {seconds:.0f} CPU seconds"
        )


if __name__ == "__main__":
    main()
