"""Batches of training examples, in the arrays that the learning kernel takes."""

from typing import NamedTuple

import numpy as np

from kwikbandit.core.arrays import Flags, Floats, Ints, Uint64s
from kwikbandit.core.context import FIRST_TOKEN
from kwikbandit.core.decision import Batch
from kwikbandit.features.keys import absorb, finish
from kwikbandit.features.reading import EMPTY
from kwikbandit.features.tables import ListedContexts
from kwikbandit.features.vocabulary import Sample
from kwikbandit.kernels.jit import batch_kernel, hot_step
from kwikbandit.models.history import POSITION, REWARD, ROW, WEIGHT, History
from kwikbandit.models.learning_kernels import ModelPosteriors, learn_rows

_MOST_PIECES = 64
"""A row with an importance weight above 1 is learned as up to this many lighter rows."""
_MOST_ROWS = 1 << 16
"""Large batches get fewer such pieces, to stay near this many rows."""
_INFINITY_WITHOUT_SIGN = np.uint64(0x7FF << 53)
"""With its sign bit shifted out, only a NaN has a larger bit pattern."""


class Examples(NamedTuple):
    contexts: Sample
    features: Sample
    entries: Ints
    """For each reward: the place of its context and of its action's features, the catalogue row, the slot."""
    rewards: Floats
    weights: Floats

    def only(self, rows: Flags | Ints | slice) -> "Examples":
        return Examples(
            self.contexts, self.features, self.entries[rows], self.rewards[rows], self.weights[rows]
        )

    def learn_into(self, posteriors: ModelPosteriors, first: int, stop: int) -> int:
        """Learn these rows, as far as there is room. Returns how many were learned."""
        rows = slice(first, stop)
        return learn_rows(
            posteriors,
            *self.contexts,
            *self.features,
            self.entries[rows],
            self.rewards[rows],
            self.weights[rows],
        )

    @property
    def longest(self) -> int:
        """An upper bound on the packed words of one example's context and action features."""
        return sum(
            int((sample.starts[1:] - sample.starts[:-1]).max(initial=0))
            for sample in (self.contexts, self.features)
        )


def from_history(history: History) -> Examples:
    rows = np.arange(history.count)
    entries = np.column_stack([rows, rows, history.entries[rows, ROW], history.entries[rows, POSITION]])
    outcomes = history.outcomes[rows]
    return Examples(
        history.contexts(rows),
        history.action_features(rows),
        entries,
        outcomes[:, REWARD].copy(),
        outcomes[:, WEIGHT].copy(),
    )


def from_batch(batch: Batch, rewards: Floats, rows: Ints) -> Examples:
    """The batch in an order that depends only on what it holds. `rows` are those of its distinct actions."""
    listed = ListedContexts([seen or EMPTY for seen in batch.features or [None] * len(batch.distinct)])
    contexts, features = (Sample(seen.words, seen.starts) for seen in (batch.contexts, listed))
    count = len(batch)
    entries = np.zeros((len(batch), 4), np.int64)
    entries[:, 0] = np.arange(count)
    entries[:, 1] = batch.codes
    entries[:, 2] = rows[batch.codes]
    if batch.positions is not None:
        entries[:, 3] = batch.positions
    outcomes = np.empty((2, count))
    digests = np.empty(count, np.uint64)
    outcomes[0] = rewards
    outcomes[1] = 1 if batch.weights is None else batch.weights
    _digest_rows(*contexts, *features, entries, outcomes.view(np.uint64), digests)
    order = digests.argsort()
    if batch.weights is not None:
        # One heavy row would be fitted so closely that the others could not correct it.
        most = min(_MOST_PIECES, max(_MOST_ROWS // max(count, 1), 4))
        pieces = np.minimum(np.ceil(batch.weights), most).astype(np.int64)
        outcomes[1] /= np.maximum(pieces, 1)
        order = order.repeat(pieces[order])
    # Sorting brings equal rows together, such as all the clicks of one action, so they are then shuffled.
    _shuffle(order, digests)
    return Examples(contexts, features, entries, outcomes[0], outcomes[1]).only(order)


@hot_step
def _digest_context(packed: Uint64s) -> np.uint64:
    """Hash a context, whatever the order of its fields, and whether a missing one is empty or absent."""
    count, total = np.int64(packed[0]), np.uint64(0)
    for place in range(1, 1 + count):
        number = packed[place + count]
        if number << np.uint64(1) <= _INFINITY_WITHOUT_SIGN:
            total += finish(absorb(packed[place], number))
    for token in packed[1 + 2 * count :]:
        if token >= FIRST_TOKEN:
            total += token
    return total


@batch_kernel
def _digest_rows(
    words: Uint64s,
    starts: Ints,
    action_words: Uint64s,
    action_starts: Ints,
    entries: Ints,
    outcomes: Uint64s,
    digests: Uint64s,
) -> None:
    """Hash each example, so that sorting by the hash gives an order that ignores the order given."""
    for row in range(len(digests)):
        described = entries[row, 1]
        context = _digest_context(words[starts[row] : starts[row + 1]])
        features = _digest_context(action_words[action_starts[described] : action_starts[described + 1]])
        state = absorb(finish(context), features)
        state = absorb(absorb(state, np.uint64(entries[row, 2])), np.uint64(entries[row, 3]))
        digests[row] = finish(absorb(absorb(state, outcomes[0, row]), outcomes[1, row]))


@batch_kernel
def _shuffle(order: Ints, digests: Uint64s) -> None:
    """Fisher and Yates's shuffle, seeded by the sum of the digests."""
    seed = np.uint64(0)
    for digest in digests:
        seed += digest
    for last in range(len(order) - 1, 0, -1):
        other = (finish(absorb(seed, np.uint64(last))) >> np.uint64(16)) % np.uint64(last + 1)
        order[last], order[other] = order[other], order[last]
