"""Named random streams, derived from the update's number so that none has state to save."""

import zlib

import numpy as np


class Streams:
    def __init__(self, seed: int, rank: int = 0) -> None:
        self._key = (seed, rank)
        self.begin(0)

    def begin(self, update: int) -> None:
        self._update = update
        self._open: dict[str, np.random.Generator] = {}

    def __getitem__(self, name: str) -> np.random.Generator:
        if name not in self._open:
            key = [*self._key, self._update, zlib.crc32(name.encode())]
            self._open[name] = np.random.default_rng(key)
        return self._open[name]
