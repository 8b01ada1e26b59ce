"""The saved state of the limit on loss. The maths is in `conservative`, which needs Numba."""

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.stateful import Schema, Stateful

SAFE_FRACTION = 0.7
"""A policy share of this times `max_loss` is safe even if it earns nothing. The rest allows for noise."""
MAX_POLICY_SHARE = 0.98
"""The baseline must keep some traffic, or its reward could no longer be estimated."""
SUM_COUNT = 10


class LossLimit(Stateful):
    """Sums over the decisions made under a limit. They do not depend on `max_loss`, so that may change."""

    saved_as = "rollout.LossLimit"

    class Saved(Schema):
        sums: Floats
        pending: float

    def __init__(self) -> None:
        self.sums = np.zeros(SUM_COUNT)
        self.pending = 0.0
        """The summed exposure of the decisions that await rewards."""

    def pending_without(self, exposure: float) -> float:
        """What `pending` becomes when a decision with this exposure is learned."""
        return max(self.pending - exposure, 0.0)

    def restored(self) -> None:
        if self.sums.shape != (SUM_COUNT,):
            raise ValueError("the limit's sums have the wrong shape")
