"""The seeded uniform numbers behind every choice."""

from typing import Any

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.stateful import Stateful

_BLOCK = 512


class Draws(Stateful):
    """An endless stream fixed by a seed. Its whole state is how many numbers have been used.

    Looking does not use a number, so a decision that fails leaves the stream as it was.
    """

    def __init__(self, seed: int, used: int = 0) -> None:
        self.seed = seed
        self._generated = used
        self.ready: list[float] = []
        """The next numbers, last first: use one by popping it."""
        self.restored()

    def __getstate__(self) -> dict[str, Any]:
        return {"seed": self.seed, "_generated": self._generated - len(self.ready), "ready": []}

    def restored(self) -> None:
        # Spawning keeps these numbers apart from a caller's own `default_rng(seed)`.
        self._bits = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=(0x6B77696B,)))
        self._beginning = self._bits.state

    def refill(self) -> list[float]:
        self.ready[:] = self.peek(_BLOCK)[::-1].tolist()
        self._generated += _BLOCK
        return self.ready

    def peek(self, count: int) -> Floats:
        self._bits.state = self._beginning
        return np.random.Generator(self._bits.advance(self._generated - len(self.ready))).random(count)

    def skip(self, count: int) -> None:
        self._generated += count - len(self.ready)
        self.ready = []
