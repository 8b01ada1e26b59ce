"""Cuts each number of a context into bins at its quantiles, and turns the bins of some into rare tokens.

Those numbers have *steps*. With them the model can fit a threshold or a narrow band, such as lunchtime, which
is too sharp for smooth features. `residual_bins` finds the numbers that need them.
"""

from typing import Annotated, Self

import numpy as np

from kwikbandit.core.arrays import Float32s, Ints, Uint64s
from kwikbandit.features.basis import Basis, FeatureBuffer
from kwikbandit.features.keys import absorb, field_mark, finish
from kwikbandit.kernels.jit import hot_step, inlined_step
from kwikbandit.kernels.record import SavedRecord
from kwikbandit.models.tokens import ONLY_SHARED

_HALVINGS = 5
BINS, PARTS = 1 << _HALVINGS, 4
"""A further bin, with the index BINS, is for a missing value."""
NO_STEPS, SHARED_STEPS, OWN_STEPS = range(3)
"""Own steps let every action differ in every bin. That takes exploring, so shared ones are tried first."""


class NumberBins(SavedRecord):
    saved_as = "models.NumberBins"

    keys: Annotated[Uint64s, "numbers"]
    """The numbers that have a feature to themselves, sorted."""
    places: Annotated[Ints, "numbers"]
    """The place of that feature."""
    if_missing: Annotated[Float32s, "numbers"]
    """Its value in a context that lacks the number."""
    edges: Annotated[Float32s, "numbers", "parts", "bins"]
    """Its value at the end of each part of each bin."""
    steps: Annotated[Ints, "numbers"]
    """The kind of steps that each number has."""
    with_steps: Annotated[Ints, "with_steps"]
    """The numbers that have any, by their index here."""

    def __init__(self) -> None:
        self.edges = np.zeros((0, PARTS, BINS), np.float32)

    def restored(self) -> None:
        if (
            self.edges.shape[1:] != (PARTS, BINS)
            or self.with_steps.tolist() != self.steps.nonzero()[0].tolist()
        ):
            raise ValueError("the bins of the numbers have inconsistent shapes")

    def moved(self, basis: Basis, before: Float32s, after: Float32s) -> "NumberBins":
        """Return the bins for a new basis, given a sample's features in the old basis and in that one."""
        bins, groups = NumberBins(), basis.groups[: basis.linear_size]
        bins.keys, bins.places, _ = np.intersect1d(
            groups, basis.keys[: len(basis.scaling)], return_indices=True
        )
        bins.if_missing = basis.offset[bins.places]
        old_values, new_values = self._values(before), bins._values(after)
        bins.edges = _quantiles(new_values).reshape(-1, BINS, PARTS).swapaxes(1, 2)
        steps = np.zeros(len(bins.keys), np.int64)
        # The weights of steps belong to their bins, so those edges stay at the same raw values.
        for old in self.with_steps:
            for new in np.flatnonzero(bins.keys == self.keys[old]):
                pairs = np.stack([old_values[old], new_values[new]])
                if (pairs := np.sort(pairs[:, ~np.isnan(pairs).any(axis=0)])).size:
                    bins.edges[new], steps[new] = np.interp(self.edges[old], *pairs), self.steps[old]
        return bins.having(steps)

    def having(self, steps: Ints) -> Self:
        """Return a copy with these kinds of steps. A stand-in may be reading the original."""
        bins = self.shallow_copy()
        bins.steps, bins.with_steps = steps, np.flatnonzero(steps)
        return bins

    def _values(self, features: Float32s) -> Float32s:
        """A line for each number, with NaN where it is missing."""
        values = features[:, self.places]
        return np.where(values == self.if_missing, np.float32(np.nan), values).T


def _quantiles(values: Float32s) -> Float32s:
    """`np.nanquantile` of each line at the ends of all parts. That function loops in Python."""
    values = np.sort(values)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    ranks = np.outer(last, np.arange(1, BINS * PARTS + 1) / (BINS * PARTS))
    low, high = (np.take_along_axis(values, end(ranks).astype(int), axis=1) for end in (np.floor, np.ceil))
    return np.asarray(np.nan_to_num(low + ranks % 1 * (high - low)), np.float32)


@hot_step
def is_missing(bins: NumberBins, features: Float32s, number: int) -> bool:
    return bool(features[bins.places[number]] == bins.if_missing[number])


@inlined_step
def bin_of(bins: NumberBins, features: Float32s, number: int) -> int:
    """The bin of one number, by bisection."""
    value, edges = features[bins.places[number]], bins.edges[number, PARTS - 1]
    place = 0
    for halving in range(_HALVINGS):
        half = BINS // 2 >> halving
        place += half * (edges[place + half - 1] < value)
    return BINS if is_missing(bins, features, number) else place


@hot_step
def part_of(bins: NumberBins, features: Float32s, number: int, place: int) -> int:
    """Which part of the bin at `place` a number lies in."""
    part = 0
    for each in range(PARTS - 1 if place < BINS else 0):
        part += bins.edges[number, each, place] < features[bins.places[number]]
    return part


@hot_step
def add_step_tokens(bins: NumberBins, context: FeatureBuffer, words: int) -> None:
    """Give a featurised context a rare token for each number that has steps.

    Room is kept for as many tokens as the packed context has `words`, of which each number takes two.
    """
    for number in bins.with_steps[: max(min(words, len(context.rare_tokens)) - context.rare_count, 0)]:
        key, place = bins.keys[number], bin_of(bins, context.features, number)
        context.rare_tokens[context.rare_count] = finish(absorb(key, np.uint64(place)))
        context.rare_fields[context.rare_count] = field_mark(key) | (
            ONLY_SHARED if bins.steps[number] == SHARED_STEPS else np.uint64(0)
        )
        context.rare_count += 1
