"""Independent Gaussians over blocks of weights, each with a full covariance."""

import math
from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Float32s, Floats
from kwikbandit.kernels.jit import hot_step
from kwikbandit.kernels.record import SavedRecord, aligned_zeros
from kwikbandit.kernels.simd import LANE, add_scaled, combine_rows, correct_rows, dot, padded

_NARROW = 32
"""A block of up to this many weights takes every step at once, as that costs little."""
_PLAYS_PER_WEIGHT = 4
"""So does one with fewer plays than this for each weight."""
_STEP_LEVERAGE, _MOST_DEFERRED = 0.1, 32
"""Any other defers steps until their leverages add up to the first, or there are as many as the second."""
_LEVERAGE, _STEPS = range(2)
"""The columns of `Blocks.deferred`."""


class Blocks(SavedRecord):
    """Keeps each covariance C as a square root R, with C = R R', so that it stays positive in float32."""

    saved_as = "models.Blocks"

    means: Annotated[Float32s, "blocks", "width"]
    roots: Annotated[Float32s, "blocks", "width", "width"]
    deferred_steps: Annotated[Float32s, "blocks", "width"]
    """What the means have yet to move by, in the coordinates of the root."""
    deferred: Annotated[Float32s, "blocks", "sums"]
    count: int

    def __init__(self, means: Floats, roots: Floats | Float32s) -> None:
        count, size = means.shape
        self.means, self.deferred_steps = aligned_zeros((2, count, padded(size)))
        self.roots = aligned_zeros((count, *[padded(size)] * 2))
        self.deferred = aligned_zeros((count, _STEPS + 1))
        self.means[:, :size] = means
        self.roots[:, :size, :size] = roots
        self.count = count

    def _in_use(self) -> dict[str, Float32s]:
        return {
            name: getattr(self, name)[: self.count]
            for name in ("means", "roots", "deferred_steps", "deferred")
        }

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | self._in_use()

    def restored(self) -> None:
        if (
            self.count != len(self.means)
            or self.means.shape[1] % LANE
            or self.deferred.shape[1] != _STEPS + 1
        ):
            raise ValueError("the blocks have inconsistent shapes")

    def reserve(self, room: int) -> None:
        """Make room for this many blocks. Unused room costs no memory until it is written."""
        for name, old in self._in_use().items():
            new = aligned_zeros((room, *old.shape[1:]))
            new[: self.count] = old
            setattr(self, name, new)


@hot_step
def project(blocks: Blocks, block: int, features: Float32s, out: Float32s) -> float:
    """Return x' C x, the variance of `weights . features`, and leave the projection R' x in `out`."""
    combine_rows(out, features, blocks.roots[block])
    return float(dot(out, out))


@hot_step
def update(blocks: Blocks, block: int, projection: Float32s, slope: float, curvature: float) -> None:
    """Add `slope * C x` to the mean and subtract `curvature * C x x' C` from C, given p = R' x.

    This is Potter's square-root update: R (I + s p p') is a root of the new covariance if s = -curvature / (1
    + sqrt(1 - curvature p'p)).
    """
    shrink = np.float32(-curvature / (1 + math.sqrt(max(1 - curvature * dot(projection, projection), 1e-9))))
    means = blocks.means[block]
    root = blocks.roots[block]
    step = np.float32(slope)
    # Backwards, because the rows that `project` loaded last are still in the nearest cache.
    for end in range(len(means), 0, -LANE):
        correct_rows(root[end - LANE : end], means[end - LANE : end], projection, shrink, step)


@hot_step
def update_or_defer(
    blocks: Blocks, block: int, projection: Float32s, slope: float, curvature: float, plays: float
) -> None:
    """`update`, unless the block is wide and has had many `plays`, and the step changes it little.

    A step's *leverage*, curvature p'p, is the share of the variance along x that it removes. The step at
    which the deferred leverages fill up stands in for them all. That picks rows in proportion to their
    leverage, which approximates the covariance (Cohen, Musco and Pachocki, 2016). The mean loses no step.
    """
    deferred, steps = blocks.deferred[block], blocks.deferred_steps[block]
    if len(steps) > _NARROW:
        variance = dot(projection, projection)
        leverage = curvature * variance
        is_small = leverage < _STEP_LEVERAGE and plays > _PLAYS_PER_WEIGHT * len(steps)
        if is_small or deferred[_STEPS]:
            add_scaled(steps, np.float32(slope * is_small), projection)
            total = deferred[_LEVERAGE] + leverage
            if total < _STEP_LEVERAGE and deferred[_STEPS] + 1 < _MOST_DEFERRED:
                deferred[_LEVERAGE], deferred[_STEPS] = total, deferred[_STEPS] + 1
                return
            means, root = blocks.means[block], blocks.roots[block]
            for place in range(len(means)):
                means[place] += dot(root[place], steps)
            for place in range(len(steps)):
                steps[place] = 0
            deferred[_LEVERAGE] = deferred[_STEPS] = 0
            if is_small:
                slope, curvature = 0.0, total / max(variance, 1e-30)
    update(blocks, block, projection, slope, curvature)
