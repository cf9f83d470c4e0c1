"""Find out whether two copies of an environment can live in one process."""

import contextlib
import random
import time
import zlib
from typing import Any, NamedTuple

import numpy as np

from pixelpg.envs.adapters import Game, adapt, close_quietly, mask_of
from pixelpg.envs.factory import EnvFactory
from pixelpg.envs.runner import SEED_HALF
from pixelpg.errors import PixelpgError
from pixelpg.preprocessing.actions import ActionCodec, describe_actions
from pixelpg.preprocessing.observations import as_array

STEPS = 2
CONFIRMATIONS = 8  # a game that ignores its seed may repeat itself by chance


class Sharing(NamedTuple):
    obstacle: str = ""  # why they can't, if that was seen
    proven: bool = False  # one played the same with the other as without
    seconds: float = 0.0  # to make the second


def try_two_copies(factory: EnvFactory) -> Sharing:
    with contextlib.ExitStack() as stack:
        first = factory.make()
        stack.callback(close_quietly, first, factory.guest)
        start = time.perf_counter()
        try:
            second = factory.make()
        except PixelpgError as error:
            return Sharing(f"a second copy in one process failed: {error.__cause__ or error}")
        seconds = time.perf_counter() - start
        stack.callback(close_quietly, second, factory.guest)
        with contextlib.suppress(Exception, SystemExit):  # the run reports faults, with their step
            game, other = adapt(first), adapt(second)
            alone = _trace(factory, game)
            for _ in range(CONFIRMATIONS):
                if _trace(factory, game, other) == alone:
                    return Sharing(proven=True, seconds=seconds)
                if _trace(factory, game) != alone:
                    return Sharing()
            return Sharing("two copies in one process disturb each other")
    return Sharing()


def _trace(factory: EnvFactory, game: Game, other: Game | None = None) -> list[int]:
    """What a game shows in its first steps, while the other plays in between."""
    codecs = {name: ActionCodec(describe_actions(pair[1])) for name, pair in game.spaces.items()}

    def advance(player: Game, before: Any, seed: int) -> Any:
        with factory.guest.running():
            if before is None or any([*before.terminated.values(), *before.truncated.values()]):
                return player.reset(seed)
            return player.step({a: codecs[a].any_legal(mask_of(before, a)) for a in before[0]})

    trace, ours, theirs = [], None, None
    for _ in range(STEPS + 1):
        ours = advance(game, ours, SEED_HALF)
        trace.append(_checksum([ours.observations, ours.rewards]))
        if other:
            generators = random.getstate(), np.random.get_state()  # sharing these does no harm
            for seed in (1, 2):
                theirs = advance(other, theirs, SEED_HALF + seed)
            random.setstate(generators[0])
            np.random.set_state(generators[1])
    return trace


def _checksum(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return hash(tuple(map(_checksum, parts)))
    array = as_array(value)
    return 0 if array.dtype.hasobject else zlib.crc32(array.tobytes())
