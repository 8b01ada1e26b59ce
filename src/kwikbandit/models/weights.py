"""Gaussian beliefs over single weights, for the parts of the model that cannot afford a covariance."""

from typing import Annotated, Any

import numpy as np

from kwikbandit.core.arrays import Ints, Singles
from kwikbandit.core.jit import hot_step
from kwikbandit.core.record import Record

MEAN, PRECISION = range(2)
"""The entries of a weight. The precision is what the data has added to the prior's, so zeros know nothing."""
MOST_WEIGHTS = 1 << 22


class Weights(Record):
    """A table of weights with one prior. Its length is a power of two, and indices wrap around it."""

    table: Annotated[Singles, "weights", "pair"]
    prior: float
    filled: int

    def __init__(self, length: int, prior: float) -> None:
        self.table, self.prior = np.zeros((length, 2), np.float32), prior

    def __getstate__(self) -> dict[str, Any]:
        places = self.places()
        return super().__getstate__() | {
            "table": self.table[places],
            "places": places,
            "length": len(self.table),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["length"].bit_count() != 1 or state["length"] > MOST_WEIGHTS:
            raise ValueError("a table of weights has the wrong length")
        table = np.zeros((state["length"], 2), np.float32)
        table[state["places"]] = state["table"]
        super().__setstate__(state | {"table": table})

    def places(self) -> Ints:
        """Where the weights are that have seen data."""
        return np.flatnonzero(self.table[:, PRECISION] != 0)

    def grow(self, filled: int) -> None:
        """Make collisions rare among this many hashed indices. Repeating the table keeps every weight."""
        if len(self.table) < min(16 * filled, MOST_WEIGHTS):
            length = min(1 << (64 * filled).bit_length(), MOST_WEIGHTS)
            self.table = np.tile(self.table, (length // len(self.table), 1))


@hot_step
def single_variance(prior: float, precision: float) -> float:
    return prior / (1 + prior * precision)


@hot_step
def update_single(weight: Singles, prior: float, feature: float, slope: float, curvature: float) -> None:
    variance, gained = single_variance(prior, weight[PRECISION]), curvature * feature * feature
    weight[PRECISION] += gained / max(1 - gained * variance, 1e-9)
    if weight[PRECISION] > 0:
        weight[MEAN] += slope * variance * feature


@hot_step
def fade_single(weight: Singles, prior: float, keep: float) -> None:
    """Make what a weight has seen count `keep` times as much."""
    before = single_variance(prior, weight[PRECISION])
    weight[PRECISION] *= keep
    weight[MEAN] *= keep * single_variance(prior, weight[PRECISION]) / before * (weight[PRECISION] > 0)
