"""Gaussian beliefs over blocks of weights, each with a full covariance."""

import math
from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Singles
from kwikbandit.core.jit import hot_kernel, hot_step
from kwikbandit.core.lanes import LANE, add_scaled, combine_rows, correct_rows, dot, padded
from kwikbandit.core.record import Record, aligned_zeros


class Blocks(Record):
    """Each block's covariance is kept as a square root, so it stays positive in float32 (Potter's form)."""

    means: Annotated[Singles, "blocks", "width"]
    roots: Annotated[Singles, "blocks", "width", "width"]
    prior: Annotated[Singles, "width"]
    """The prior variance of each weight. Padding has none."""
    count: int

    def __init__(self, prior: Singles, room: int) -> None:
        self.prior = prior
        self.reserve(room)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"means": self.means[: self.count], "roots": self.roots[: self.count]}

    def restored(self) -> None:
        if self.count != len(self.means) or len(self.prior) != padded(len(self.prior)):
            raise ValueError("the blocks have inconsistent shapes")

    def reserve(self, room: int) -> None:
        """Make room for this many blocks. Unused room costs no memory until it is written."""
        width = len(self.prior)
        means, roots = aligned_zeros((room, width)), aligned_zeros((room, width, width))
        if self.count:
            means[: self.count], roots[: self.count] = self.means[: self.count], self.roots[: self.count]
        self.means, self.roots = means, roots


@hot_kernel
def open_block(blocks: Blocks) -> int:
    """Start the next block at the prior. There must be room."""
    block = blocks.count
    blocks.count += 1
    for row in range(len(blocks.prior)):
        blocks.means[block, row] = 0
        for column in range(len(blocks.prior)):
            blocks.roots[block, row, column] = 0
        blocks.roots[block, row, row] = math.sqrt(blocks.prior[row])
    return block


@hot_step
def spread(blocks: Blocks, block: int, features: Singles, out: Singles) -> float:
    """The variance of `weights . features`. Leaves in `out` what `update` needs."""
    combine_rows(out, features, blocks.roots[block])
    return float(dot(out, out))


@hot_step
def update(blocks: Blocks, block: int, spread_out: Singles, slope: float, curvature: float) -> None:
    """Move by `slope * C x` and shrink by `curvature * C x x' C`, given what `spread` left for x."""
    shrink = np.float32(-curvature / (1 + math.sqrt(max(1 - curvature * dot(spread_out, spread_out), 1e-9))))
    means, root, step = blocks.means[block], blocks.roots[block], np.float32(slope)
    # Backwards, because the rows that `spread` read last are still in the nearest cache.
    for end in range(len(means), 0, -LANE):
        correct_rows(root[end - LANE : end], means[end - LANE : end], spread_out, shrink, step)


@hot_kernel
def reweigh(blocks: Blocks, block: int, keep: float, prior: Singles, scratch: Singles) -> None:
    """Make all that a block has seen count `keep` times as much, and put `prior` in place of its prior."""
    root, width = blocks.roots[block], len(blocks.prior)
    for row in range(width):
        add_scaled(root[row], np.float32(keep**-0.5 - 1), root[row])
    # That weakened the old prior too. What is missing is added by observing each weight to be zero.
    for row in range(width):
        if prior[row] > 0 and (keep < 1 or prior[row] != blocks.prior[row]):
            precision = 1 / prior[row] - keep / blocks.prior[row]
            for column in range(width):
                scratch[column] = root[row, column]
            curvature = precision / max(1 + precision * dot(root[row], root[row]), 1e-3)
            update(blocks, block, scratch[:width], -blocks.means[block, row] * curvature, curvature)
