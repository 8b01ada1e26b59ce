"""The sufficient statistics of past rewards, which do not depend on the priors."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kwikbandit.core.arrays import Flags, Float32s, Floats
from kwikbandit.core.stateful import Schema
from kwikbandit.models.design import DesignMatrix, MeanWeights
from kwikbandit.models.history import PRECISION, TARGET, History
from kwikbandit.processes.threads import in_parallel

_CHUNK = 1024
_WORK_PER_THREAD = 1 << 24
JITTER = 1e-6
"""This share of its diagonal keeps a matrix positive, although it was rounded to float32."""


class UnpooledRows(NamedTuple):
    """Rows that cannot be pooled in a block: their action has none, or its embedding has since changed.

    They bear on the crossed weights directly, so they stay separate rows until the weights are solved.
    """

    features: Float32s
    embedding_changes: Float32s
    """The action's embedding less that of its block."""
    precisions: Floats
    targets: Floats
    blockless: Flags
    gram: Floats
    """The Gram matrix of the rows without a block."""
    crossed_grams: Floats

    def predict(self, shared: Floats, crossed: Floats) -> Floats:
        along = np.einsum("nk,nk->n", self.features @ crossed.astype(np.float32), self.embedding_changes)
        return np.asarray(along + self.blockless * (self.features @ shared.astype(np.float32)), float)

    def information(self, residuals: Floats) -> tuple[Floats, Floats]:
        """The transpose of `predict`, with each row weighted by its precision."""
        weighted = (self.precisions * residuals).astype(np.float32)
        shared = (weighted * self.blockless) @ self.features
        crossed = self.features.T @ (weighted[:, None] * self.embedding_changes)
        return shared.astype(float), crossed.astype(float)


def _unpooled_rows(
    features: Float32s, embedding_changes: Float32s, precisions: Floats, targets: Floats, blockless: Flags
) -> UnpooledRows:
    size, width = features.shape[1], embedding_changes.shape[1]
    squares = features**2 * precisions[:, None].astype(np.float32)
    grams = np.zeros((size, width * width))
    for start in range(0, len(features), _CHUNK):
        part = embedding_changes[start : start + _CHUNK]
        grams += squares[start : start + _CHUNK].T @ (part[:, :, None] * part[:, None]).reshape(len(part), -1)
    wide = features.astype(float)
    crossed_grams = grams.reshape(size, width, width)
    gram = wide.T @ (wide * (precisions * blockless)[:, None])
    # Whether rows are added or taken out, rounding must err on the positive side.
    crossed_grams += 10 * JITTER * np.abs(crossed_grams) * np.eye(width)
    return UnpooledRows(features, embedding_changes, precisions, targets, blockless, gram, crossed_grams)


class Statistics(Schema):
    """For each block, the Gram matrix X' T X and the information vector X' T y, where T holds the precisions.

    Block 0 has the rows without a block, and bears on the shared weights alone. The crossed statistics have a
    Gram matrix over action features for each feature of the context.
    """

    grams: Float32s
    information: Floats
    crossed_grams: Floats
    crossed_information: Floats

    @staticmethod
    def empty(blocks: int, size: int, action_size: int) -> "Statistics":
        grams = np.zeros((blocks + 1, size, size), np.float32)
        information = np.zeros((blocks + 1, size))
        return Statistics(
            grams, information, np.zeros((size, action_size, action_size)), np.zeros((size, action_size))
        )

    def with_blocks(self, blocks: int) -> "Statistics":
        """A copy with this many blocks."""
        grams, information = (
            np.concatenate([each, np.zeros((blocks + 1 - len(each), *each.shape[1:]), each.dtype)])
            for each in (self.grams, self.information)
        )
        return replace(self, grams=grams, information=information)

    def add(
        self, history: History, rows: DesignMatrix, mean_weights: MeanWeights, sign: int = 1
    ) -> UnpooledRows:
        """Add rows to their blocks' statistics, or subtract them if `sign` is -1. Returns those unpooled."""
        precisions = sign * history.outcomes[rows.rows, PRECISION]
        targets = history.outcomes[rows.rows, TARGET]
        embedding_changes = mean_weights.embedding_changes(rows)
        blockless = rows.blocks == 0
        has_changed = embedding_changes.any(axis=1)
        unpooled = (rows.features[has_changed], embedding_changes[has_changed])
        left = targets[has_changed]
        if has_changed.any():
            left -= (mean_weights.block_scores(rows) * ~blockless)[has_changed]
            targets[has_changed] -= mean_weights.crossed_scores(*unpooled)
        roots = np.sqrt(np.abs(precisions)) * ~(has_changed & blockless)
        runs = rows.runs()
        combine = np.add if sign > 0 else np.subtract
        roots, targets = roots.astype(np.float32), (roots * targets).astype(np.float32)

        def add_rows(first: int, stop: int) -> None:
            for block, run in runs:
                if first <= run.start < stop:
                    # A matrix times its own transpose takes half the work of another product.
                    weighted = rows.features[run] * roots[run, None]
                    combine(self.grams[block], weighted.T @ weighted, out=self.grams[block])
                    combine(self.information[block], targets[run] @ weighted, out=self.information[block])

        in_parallel(add_rows, len(roots), 1 + _WORK_PER_THREAD // self.information.shape[1] ** 2)
        return _unpooled_rows(*unpooled, precisions[has_changed], left, blockless[has_changed])

    def no_rows(self) -> UnpooledRows:
        features, embedding_changes = (
            np.zeros((0, size), np.float32) for size in self.crossed_information.shape
        )
        return _unpooled_rows(features, embedding_changes, np.zeros(0), np.zeros(0), np.zeros(0, bool))

    @property
    def mean_squares(self) -> Floats:
        """The mean square of each feature."""
        totals = np.asarray(np.einsum("bjj->j", self.grams), float)
        totals /= max(float(totals[0]), 1e-30)
        return totals

    def with_unpooled(self, rows: UnpooledRows, shared: Floats, crossed: Floats) -> "Statistics":
        """Fold unpooled rows in, such that these weights, which were solved with them, stay the solution."""
        shared_information, crossed_information = rows.information(
            rows.targets - rows.predict(shared, crossed)
        )
        self.grams[0] += rows.gram
        self.information[0] += shared_information + rows.gram @ shared
        crossed_information += self.crossed_information + np.einsum("jkl,jl->jk", rows.crossed_grams, crossed)
        return replace(
            self,
            crossed_grams=self.crossed_grams + rows.crossed_grams,
            crossed_information=crossed_information,
        )

    def times(self, keep: float) -> "Statistics":
        parts = self.information, self.crossed_grams, self.crossed_information
        return Statistics(self.grams * np.float32(keep), *(part * keep for part in parts))
