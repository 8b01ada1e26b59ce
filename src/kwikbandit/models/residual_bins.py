"""Finds where along one number, or along the score, an action's estimates are biased.

A threshold or a narrow band, such as lunchtime, is too sharp for smooth features to fit and too thin for the
grids of `calibration` to show. So each action's residuals are also averaged in bins along each *axis* alone.
An axis is a number, cut at its quantiles, or the score, as in the test of Hosmer and Lemeshow (1980). A
boundary in several numbers shows along the score, as estimates that rise too gently.

A number whose bins are clearly biased gets *steps*: its bin becomes a rare token, with weights of its own.
"""

from typing import Annotated, Self

import numpy as np

from kwikbandit.core.arrays import Float32s, Floats, Ints, Uint64s
from kwikbandit.features.basis import Basis, FeatureBuffer
from kwikbandit.features.keys import absorb, field_mark, finish
from kwikbandit.kernels.jit import hot_step, inlined_step
from kwikbandit.kernels.record import SavedRecord
from kwikbandit.models.calibration import (
    COUNT,
    PAIRS,
    PRODUCTS,
    SQUARES,
    SUM,
    add_product,
    add_to_cell,
    memory_limits,
)

_MOST_NUMBERS, _MOST_WITH_STEPS = 32, 4
_HALVINGS = 5
_BINS, _PARTS = 1 << _HALVINGS, 4
"""Steps leave no bias in a whole bin, so a number that has them is checked in parts of bins."""
_SCORE_BINS = 24
"""Bins of the score to a standard deviation of the noise. Epsilon is by default two or three of them."""
_CELLS, _ACTION_CELLS = 1 << 13, 256
_ACTION_STRIDE, _PART_STRIDE = 5063, 1549
"""How far apart in the table the cells of two actions, and of two parts, begin. They may overlap."""
_SIGNIFICANCE_OF_SCORE, _SIGNIFICANCE_OF_NUMBER, _SIGNIFICANCE_FOR_STEPS = 1.0, 2.5, 4.0
"""In standard errors. There are many numbers and one score, and steps are never taken back."""


class ResidualBins(SavedRecord):
    saved_as = "models.ResidualBins"
    transient = ("found",)

    keys: Annotated[Uint64s, "numbers"]
    """Sorted."""
    places: Annotated[Ints, "numbers"]
    """The place of each number among the features."""
    edges: Annotated[Float32s, "numbers", "parts", "bins"]
    """The value of the feature at which each part of each bin ends."""
    has_steps: Annotated[Ints, "numbers"]
    cells: Annotated[Float32s, "cells", "pair"]
    """The sum and the count of recent residuals, for each action, axis and bin."""
    action_cells: Annotated[Float32s, "action_cells", "pair"]
    """The same for each action. A bias that it has in every bin says nothing about any axis."""
    totals: Annotated[Float32s, "axes", "sums"]
    """As in `CalibrationCheck`, for all actions together. The last axis is the score."""
    found: Annotated[Ints, "room"]
    """Scratch space for learning: a residual's cell on each axis."""

    def __init__(self) -> None:
        self.edges = np.zeros((0, _PARTS, _BINS), np.float32)
        self.forget_residuals()
        self.restored()

    def forget_residuals(self) -> None:
        self.cells = np.zeros((_CELLS, 2), np.float32)
        self.action_cells = np.zeros((_ACTION_CELLS, 2), np.float32)
        self.totals = np.zeros((len(self.keys) + 1, 3), np.float32)

    def restored(self) -> None:
        shapes = self.edges.shape[1:], self.cells.shape, self.action_cells.shape, self.totals.shape
        if shapes != ((_PARTS, _BINS), (_CELLS, 2), (_ACTION_CELLS, 2), (len(self.keys) + 1, 3)):
            raise ValueError("the bins of the residuals have inconsistent shapes")
        self.found = np.zeros(max(len(self.keys), _MOST_NUMBERS) + 1, np.int64)

    def moved(self, basis: Basis, strengths: Floats, before: Float32s, after: Float32s) -> Self:
        """Return bins for the strongest numbers of a new basis, given a sample's old and new features."""
        groups, with_steps = basis.groups[: basis.linear_size], self.keys[self.has_steps > 0]
        numbers = np.flatnonzero(np.isin(groups, basis.keys[: len(basis.scaling)]))
        ranks = np.lexsort((-strengths[numbers], ~np.isin(groups[numbers], with_steps)))
        chosen = numbers[ranks[:_MOST_NUMBERS]]
        bins = self.shallow_copy()
        bins.places = chosen[np.argsort(groups[chosen])]
        bins.keys = groups[bins.places]
        bins.has_steps = np.isin(bins.keys, with_steps).astype(np.int64)
        values = np.sort(after[:, bins.places].T)
        quantiles = np.arange(1, _BINS * _PARTS + 1).reshape(_BINS, _PARTS).T
        bins.edges = values[:, quantiles * (len(after) - 1) // quantiles.size]
        # The weights of steps belong to their bins, so those edges stay at the same raw values.
        for axis in np.flatnonzero(bins.has_steps):
            old = np.searchsorted(self.keys, bins.keys[axis])
            bins.edges[axis] = np.interp(self.edges[old], np.sort(before[:, self.places[old]]), values[axis])
        if not np.array_equal(bins.keys, self.keys):
            bins.forget_residuals()
        return bins

    def with_more_steps(self) -> Self:
        """Return these bins with steps for the number that needs them most, if one does."""
        sums = self.totals[:-1]
        significance = sums[:, PRODUCTS] / np.sqrt(sums[:, SQUARES] + 1e-30) * (self.has_steps == 0)
        if self.has_steps.sum() >= _MOST_WITH_STEPS or significance.max(initial=0) < _SIGNIFICANCE_FOR_STEPS:
            return self
        # A stand-in may be reading this record.
        bins = self.shallow_copy()
        bins.has_steps = self.has_steps + (np.arange(len(self.keys)) == significance.argmax())
        return bins


@inlined_step
def _bin(bins: ResidualBins, value: np.float32, axis: int) -> int:
    """The bin of a number's feature, by bisection."""
    edges = bins.edges[axis, _PARTS - 1]
    place = 0
    for halving in range(_HALVINGS):
        half = _BINS // 2 >> halving
        place += half * (edges[place + half - 1] < value)
    return place


@inlined_step
def _cell(bins: ResidualBins, features: Float32s, score: float, row: int, axis: int) -> int:
    """Where in `cells` an action has its bin of this axis."""
    if axis == len(bins.keys):
        offset = int(np.floor(score * _SCORE_BINS)) % (8 * _BINS)
    else:
        value = features[bins.places[axis]]
        place = offset = _bin(bins, value, axis)
        if bins.has_steps[axis]:
            for part in range(_PARTS):
                offset += _PART_STRIDE * (bins.edges[axis, part, place] < value)
    return (row * _ACTION_STRIDE + axis * _BINS + offset) % _CELLS


@hot_step
def add_step_tokens(bins: ResidualBins, context: FeatureBuffer, words: int) -> None:
    """Give a featurised context a rare token for each number that has steps.

    Room is kept for as many tokens as the packed context has `words`, of which each number takes two.
    """
    for axis in range(len(bins.keys)):
        if bins.has_steps[axis] and context.rare_count < min(words, len(context.rare_tokens)):
            key, place = bins.keys[axis], _bin(bins, context.features[bins.places[axis]], axis)
            context.rare_tokens[context.rare_count] = finish(absorb(key, np.uint64(place)))
            context.rare_fields[context.rare_count] = field_mark(key)
            context.rare_count += 1


@hot_step
def record_in_bins(
    bins: ResidualBins, features: Float32s, score: float, row: int, residual: float, memory: float
) -> None:
    """Add a residual to its bin on each axis. `score` is in standard deviations of the noise."""
    cells, totals, action = bins.cells, bins.totals, bins.action_cells[row % _ACTION_CELLS]
    keep, capacity = memory_limits(memory)
    add_to_cell(action, np.float32(residual), memory_limits(1.0)[1])
    error = np.float32(residual) - action[SUM] / action[COUNT]
    # Searches that no store interrupts can overlap in the processor.
    found = bins.found
    for axis in range(len(totals)):
        found[axis] = _cell(bins, features, score, row, axis)
    for axis in range(len(totals)):
        cell = cells[found[axis]]
        add_product(totals[axis], cell, error, keep)
        add_to_cell(cell, error, capacity)


@hot_step
def local_misfit(bins: ResidualBins, features: Float32s, score: float, row: int, noise: float) -> float:
    """The largest squared bias among a context's bins, on the axes that show a bias anywhere.

    An axis's mean product is the prior variance of each bin's bias, as in empirical Bayes (Efron and Morris,
    1973). The result is the square of the posterior mean, plus half of the posterior variance.
    """
    worst = 0.0
    for axis in range(len(bins.totals)):
        sums = bins.totals[axis]
        least = _SIGNIFICANCE_OF_NUMBER if axis < len(bins.keys) else _SIGNIFICANCE_OF_SCORE
        if sums[PRODUCTS] > 0 and sums[PRODUCTS] ** 2 > least**2 * sums[SQUARES]:
            cell = bins.cells[_cell(bins, features, score, row, axis)]
            count = cell[COUNT] + noise * sums[PAIRS] / sums[PRODUCTS]
            worst = max(worst, (cell[SUM] / count) ** 2 + noise / count / 2)
    return worst
