"""Finds where along one number, or along the score, an action's estimates are biased.

A threshold or a narrow band is too thin for the grids of `calibration` to show. So each action's residuals
are also averaged in bins along each *axis* alone. An axis is a number, with the bins of `number_bins`, or the
score, as in the test of Hosmer and Lemeshow (1980). A boundary in several numbers shows along the score, as
estimates that rise too gently.
"""

import math
from typing import Annotated, Self

import numpy as np

from kwikbandit.core.arrays import Float32s, Ints
from kwikbandit.kernels.jit import hot_step, inlined_step
from kwikbandit.kernels.record import SavedRecord
from kwikbandit.models.calibration import (
    COUNT,
    ONE,
    PAIRS,
    PRODUCTS,
    SQUARES,
    SUM,
    add_product,
    add_to_cell,
    is_significant,
    memory_limits,
)
from kwikbandit.models.number_bins import (
    BINS,
    NO_STEPS,
    OWN_STEPS,
    PARTS,
    NumberBins,
    bin_of,
    is_missing,
    part_of,
)

_MOST_WITH_STEPS, _FEW_MISSING = 8, 32
_SCORE_BINS, _MOST_SCORE_BINS = 24, 256
"""Bins of the score to a standard deviation of the noise, and in all. Epsilon is by default two or three."""
_CELLS_PER_AXIS, _ACTION_CELLS = 256, 256
_ACTION_STRIDE, _PART_STRIDE = 37_831, 1549
"""How far apart in the table the cells of two actions, and of two parts, begin. They may overlap."""
_SIGNIFICANCE_OF_SCORE, _SIGNIFICANCE_OF_NUMBER, _SIGNIFICANCE_FOR_STEPS = 1.0, 2.5, 4.0
"""In standard errors. There are many numbers and one score, and steps are never taken back."""
_LEAST_SAMPLED, _RECENT = 1 / 8, 4096
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class ResidualBins(SavedRecord):
    saved_as = "models.ResidualBins"
    transient = ("found",)

    numbers: NumberBins
    since: int
    """The reward count from which all these numbers have been checked."""
    mean_square: float
    """Of the recent residuals."""
    draw: float
    """Uniform in [0, 1) over time. It decides which residuals are sampled, and needs no seed."""
    cells: Annotated[Float32s, "cells", "pair"]
    """The sum and the count of recent residuals, for each action, axis and bin. Indices wrap around it."""
    action_cells: Annotated[Float32s, "action_cells", "pair"]
    """The same for each action. A bias that it has in every bin says nothing about any axis."""
    totals: Annotated[Float32s, "axes", "sums"]
    """As in `CalibrationCheck`, for all actions together. The last axis is the score."""
    times_missing: Annotated[Ints, "numbers"]
    """How many of the residuals had a context that lacked each number."""
    found: Annotated[Ints, "axes"]
    """Scratch space for learning: a residual's cell on each axis."""

    def __init__(self, numbers: NumberBins, since: int = 0) -> None:
        self.numbers, self.since = numbers, since
        self.cells = np.zeros((1 << (_CELLS_PER_AXIS * (len(numbers.keys) + 8)).bit_length(), 2), np.float32)
        self.action_cells = np.zeros((_ACTION_CELLS, 2), np.float32)
        self.totals = np.zeros((len(numbers.keys) + 1, 3), np.float32)
        self.times_missing = np.zeros(len(numbers.keys), np.int64)
        self.restored()

    def restored(self) -> None:
        shapes = len(self.cells).bit_count(), self.action_cells.shape, self.totals.shape
        count = len(self.numbers.keys)
        if shapes != (1, (_ACTION_CELLS, 2), (count + 1, 3)) or len(self.times_missing) != count:
            raise ValueError("the bins of the residuals have inconsistent shapes")
        self.found = np.zeros(len(self.totals), np.int64)

    def moved(self, numbers: NumberBins, learned: int, *, is_relearned: bool) -> "ResidualBins":
        """Return the check for a new basis. After relearning, the residuals are those of another model."""
        has_new_numbers = not np.isin(numbers.keys, self.numbers.keys).all()
        if is_relearned or not np.array_equal(numbers.keys, self.numbers.keys):
            return ResidualBins(numbers, learned if has_new_numbers else self.since)
        bins = self.shallow_copy()
        bins.numbers = numbers
        return bins

    def with_more_steps(self) -> Self:
        """Return this check with the next kind of steps for the numbers whose bins are most biased."""
        steps, sums = self.numbers.steps, self.totals[:-1]
        significance = sums[:, PRODUCTS] / np.sqrt(sums[:, SQUARES] + 1e-30) * (steps < OWN_STEPS)
        # Only as many new numbers compete as there is room for.
        ranked = np.argsort(-significance)
        significance[ranked[steps[ranked] == NO_STEPS][_MOST_WITH_STEPS - np.count_nonzero(steps) :]] = 0
        # A number that is correlated with a biased one looks biased too, though less so.
        grows = significance >= max(_SIGNIFICANCE_FOR_STEPS, significance.max(initial=0) / 2)
        if not grows.any():
            return self
        # A stand-in may be reading this record.
        bins = self.shallow_copy()
        bins.numbers = self.numbers.having(steps + grows)
        bins.totals = self.totals * ~np.append(grows, False)[:, None]
        return bins


@inlined_step
def _cell(bins: ResidualBins, features: Float32s, score: float, row: int, axis: int) -> int:
    """Where in `cells` an action has its bin of this axis."""
    numbers = bins.numbers
    if axis == len(numbers.keys):
        offset = int(np.floor(score * _SCORE_BINS)) % _MOST_SCORE_BINS
    else:
        offset = bin_of(numbers, features, axis)
        # Steps leave no bias in a whole bin, so then its parts are checked.
        if numbers.steps[axis]:
            offset += _PART_STRIDE * (PARTS * numbers.steps[axis] + part_of(numbers, features, axis, offset))
    return (row * _ACTION_STRIDE + axis * (BINS + 1) + offset) & (len(bins.cells) - 1)


@hot_step
def record_in_bins(
    bins: ResidualBins, features: Float32s, score: float, row: int, residual: float, memory: float
) -> None:
    """Add a residual to its bin on each axis. `score` is in standard deviations of the noise.

    Most residuals of rare clicks are tiny and say little. To save time, those are sampled, and weighted by
    the inverse of their probability (Horvitz and Thompson, 1952).
    """
    cells, totals, action = bins.cells, bins.totals, bins.action_cells[row % _ACTION_CELLS]
    add_to_cell(action, np.float32(residual), ONE, memory_limits(1.0)[1])
    bins.mean_square += (residual * residual - bins.mean_square) / _RECENT
    probability = min(max(2 * abs(residual) / math.sqrt(bins.mean_square + 1e-30), _LEAST_SAMPLED), 1.0)
    bins.draw = (bins.draw + _GOLDEN_RATIO) % 1
    if bins.draw >= probability:
        return
    error, weight = np.float32(residual) - action[SUM] / action[COUNT], np.float32(1 / probability)
    keep, capacity = memory_limits(memory)
    keep = ONE - weight * (ONE - keep)
    # Searches that no store interrupts can overlap in the processor.
    found = bins.found
    for axis in range(len(totals)):
        found[axis] = _cell(bins, features, score, row, axis)
    for axis in range(len(totals)):
        cell = cells[found[axis]]
        add_product(totals[axis], cell, error, weight, keep)
        add_to_cell(cell, error, weight, capacity)
    times_missing = bins.times_missing
    for number in range(len(times_missing)):
        times_missing[number] += is_missing(bins.numbers, features, number)


@hot_step
def lacks_usual_number(bins: ResidualBins, features: Float32s) -> bool:
    """Whether a number is missing that hardly ever was. It is scored as its mean, which nothing supports."""
    for number in range(len(bins.times_missing)):
        if is_missing(bins.numbers, features, number) and bins.times_missing[number] < _FEW_MISSING:
            return True
    return False


@hot_step
def local_misfit(
    bins: ResidualBins, features: Float32s, score: float, row: int, noise: float, step: float
) -> float:
    """The squared bias of a context's bins, summed over the axes that may have one.

    An axis's mean product, if significant, is the prior variance of each bin's bias, as in empirical Bayes
    (Efron and Morris, 1973). A jump may lie inside a bin, so its parts may be off by as much as `step`, which
    is what steps add to the estimate. Each term is the posterior's squared mean, plus half of its variance.
    """
    total, steps = 0.0, bins.numbers.steps
    for axis in range(len(bins.totals)):
        sums, is_number = bins.totals[axis], axis < len(steps)
        prior = step * step if is_number and steps[axis] else 0.0
        if is_significant(sums, _SIGNIFICANCE_OF_NUMBER if is_number else _SIGNIFICANCE_OF_SCORE):
            prior += sums[PRODUCTS] / sums[PAIRS]
        if prior:
            cell = bins.cells[_cell(bins, features, score, row, axis)]
            count = cell[COUNT] + noise / prior
            total += (cell[SUM] / count) ** 2 + noise / count / 2
    return total
