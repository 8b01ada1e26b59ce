"""How a built-in policy explores, and the actions of a request as its kernels see them."""

from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Singles
from kwikbandit.core.jit import hot_step
from kwikbandit.core.record import Record, aligned_zeros
from kwikbandit.models.belief import Belief
from kwikbandit.models.scoring import assess

STEERED, GREEDY, SQUARE, FIRST_ORDER, SAMPLED = range(5)
"""The kinds of `Rule`."""


class Rule(Record):
    """How a policy explores."""

    kind: int
    optimism: float
    """Scales the standard deviations added to a score."""
    gamma: float
    """Inverse-gap weights sharpen as gamma * sqrt(actions * rewards learned)."""
    floor: float
    assessed: int
    """At most this many actions get an exact variance."""
    noise: Annotated[Singles, "trials", "columns"]

    def restored(self) -> None:
        if self.kind == SAMPLED and self.noise.shape[1].bit_count() != 1:
            raise ValueError("the rule's noise has the wrong shape")


class Candidates(Record):
    """The actions of one request, with what judges them and room to do so."""

    belief: Belief
    rule: Rule
    rows: Annotated[Ints, "actions"]
    embeddings: Annotated[Singles, "embedded", "width"]
    by_row: int
    """Whether `embeddings` has a line for each catalogue row, or for each candidate."""
    means: Annotated[Singles, "room"]
    variances: Annotated[Singles, "room"]
    bonuses: Annotated[Singles, "room"]
    scores: Annotated[Singles, "room"]
    chances: Annotated[Floats, "room"]
    ranks: Annotated[Ints, "room"]

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def hold(self, belief: Belief, rows: Ints, embeddings: Singles, *, by_row: bool) -> None:
        self.rows = rows
        if belief is not vars(self).get("belief") or embeddings is not self.embeddings:
            self.belief, self.embeddings, self.by_row = belief, embeddings, by_row
        if len(rows) > len(self.means):
            room = len(rows) * 5 // 4
            self.means, self.variances, self.bonuses, self.scores = (aligned_zeros(room) for _ in range(4))
            self.chances, self.ranks = np.zeros(room), np.zeros(room, np.int64)


@hot_step
def assess_candidate(candidates: Candidates, index: int) -> tuple[float, float]:
    belief, row = candidates.belief, candidates.rows[index]
    line = (row if candidates.by_row else index) if belief.general.count else -1
    return assess(belief, row, candidates.embeddings[line] if line >= 0 else belief.traits.offset)
