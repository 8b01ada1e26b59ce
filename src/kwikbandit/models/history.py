"""The rewards that the model keeps, with their contexts, to fit a basis and to learn them again in it."""

from typing import Annotated, Any

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Words, with_room
from kwikbandit.core.jit import hot_step
from kwikbandit.core.memory import copy_words
from kwikbandit.core.record import Record
from kwikbandit.features.vocabulary import Sample, gather_rows

START, MIDDLE, END, ROW, POSITION = range(5)
"""The columns of `History.entries`. The context runs from START to MIDDLE, the action's features to END."""
REWARD, SURPRISE = range(2)
"""The columns of `History.outcomes`."""


_LATEST = 256


class History(Record):
    words: Annotated[Words, "words"]
    entries: Annotated[Ints, "rows", "entry"]
    outcomes: Annotated[Floats, "rows", "outcome"]
    count: int
    used: int
    """How many of `words` are in use."""

    def __init__(self) -> None:
        self.entries, self.outcomes = np.zeros((0, POSITION + 1), np.int64), np.zeros((0, SURPRISE + 1))

    def __getstate__(self) -> dict[str, Any]:
        trimmed = {name: getattr(self, name)[: self.count] for name in ("entries", "outcomes")}
        return super().__getstate__() | trimmed | {"words": self.words[: self.used]}

    def restored(self) -> None:
        bounds = self.entries[:, : END + 1]
        if not (
            (self.count, self.used) == (len(self.entries), len(self.words))
            and (self.entries.shape[1], self.outcomes.shape[1]) == (POSITION + 1, SURPRISE + 1)
            and np.all((bounds >= 0) & (bounds <= self.used))
            and np.all(2 * self.words[bounds[:, :-1]].astype(float) < np.diff(bounds))
        ):
            raise ValueError("the history has inconsistent shapes")

    def make_room(self, words: int) -> None:
        """Room for another row of this many words."""
        self.words = with_room(self.words, self.used + max(words, 4096))
        self.entries = with_room(self.entries, self.count + 64)
        self.outcomes = with_room(self.outcomes, len(self.entries))

    def latest(self) -> Ints:
        return np.arange(max(self.count - _LATEST, 0), self.count)

    def contexts(self, rows: Ints) -> Sample:
        return gather_rows(self.words, self.entries[rows, START], self.entries[rows, MIDDLE])

    def action_features(self, rows: Ints) -> Sample:
        return gather_rows(self.words, self.entries[rows, MIDDLE], self.entries[rows, END])

    def thin(self) -> None:
        """Keep the latest quarter and a third of the rest, so that old contexts stay represented."""
        older = self.count - self.count // 4
        self.keep(np.concatenate([np.arange(0, older, 3), np.arange(older, self.count)]))

    def keep(self, rows: Ints) -> None:
        """Drop all rows but these."""
        entries = self.entries[rows]
        kept = gather_rows(self.words, entries[:, START], entries[:, END])
        entries[:, : END + 1] += (kept.starts[:-1] - entries[:, START])[:, None]
        self.count, self.used = len(rows), len(kept.words)
        self.words[: self.used], self.entries[: self.count] = kept.words, entries
        self.outcomes[: self.count] = self.outcomes[rows]


@hot_step
def remember(
    history: History, context: Words, features: Words, row: int, position: int, reward: float
) -> None:
    """Add a row, for which there must be room."""
    entry = history.entries[history.count]
    entry[START], entry[ROW], entry[POSITION] = history.used, row, position
    entry[MIDDLE] = copy_words(history.words, entry[START], context)
    entry[END] = history.used = copy_words(history.words, entry[MIDDLE], features)
    history.outcomes[history.count, REWARD] = reward
    history.count += 1
