"""Tracks gradual drift under several hypotheses about its speed, and uses the one that predicts best.

Each hypothesis is a Kalman filter on two random walks: a *level* that all actions share, and a *shift* for
each action. This simplifies the multiple-model filter of Blom and Bar-Shalom (1988): a floor under each
hypothesis's log odds takes the place of their mixing step. The *leader* is the hypothesis with the highest
odds, and a *round* is one reward learned. The rewards of a batch came at one time, so all its rounds pass
before the first is learned.
"""

from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, with_room
from kwikbandit.kernels.jit import hot_kernel, hot_step
from kwikbandit.kernels.record import SavedRecord
from kwikbandit.models.hyperparameters import Hyperparameters

MEAN, VARIANCE = range(2)
LEVEL_RATE, ACTION_RATE, DECAY, BARRIER = range(4)
"""The rows of `Drift.hypotheses`. A rate is the variance gained each round, times a reward's precision. A
filter with rate 1 / n^2 averages about n rewards. BARRIER is the floor's distance below the leader.
"""
_STREAK_MEMORY = 8
"""Shifts with a shorter memory than this are streaks, which die away."""
_LASTING = 1024
"""A change that has not lasted this many rewards leaves the hypothesis of no drift as it was."""
_NO_DRIFT_BARRIER = 7.0
"""The most log odds against no drift. With much less, one lucky reward would bring back the old world."""
_REVERSAL = 0.25
"""Shifts have turned round if they were at least this share of their size in the other direction."""
_DAMPING, _RECOVERY = 0.25, 1.25
"""A batch multiplies `Drift.damping` by the first if it turns the shifts round, or else by the second."""
_WIDEST_LEVEL = 0.25
"""The most variance of the level."""
_PRECISION_MEMORY = 1024
_PACE_MEMORY = 16
"""In batches."""


class Drift(SavedRecord):
    saved_as = "models.Drift"

    hypotheses: Annotated[Floats, "settings", "hypotheses"]
    log_odds: Annotated[Floats, "hypotheses"]
    leader: int
    """The hypothesis with the highest odds, which is the one in use."""
    has_moved: int
    """Whether a hypothesis in which actions stay put has taken over shifts from another."""
    level: Annotated[Floats, "moments", "hypotheses"]
    shifts: Annotated[Floats, "blocks", "moments", "hypotheses"]
    """Of the actions that have a block, counted from 1."""
    last_plays: Annotated[Ints, "blocks"]
    clock: int
    """How many rounds have passed."""
    updates: int
    still_until: int
    """The `clock` when the hypothesis of no drift last led."""
    precision: float
    """The precision of a typical reward."""
    widest: float
    """The most variance that a shift gains."""
    damping: float
    """The factor by which `widest` has been cut."""
    stride: int
    """How many rounds passed at once, the last time."""
    pace: float
    """The square of the level's move from one large batch to the next, per round. It is a running mean."""

    def __init__(self, hyper: Hyperparameters) -> None:
        memories = np.array([hyper.level_memories, hyper.action_memories], float)
        rates = np.divide(1, memories**2, np.zeros_like(memories), where=memories > 0)
        decays = np.where(memories[1] < _STREAK_MEMORY, np.sqrt(rates[1]), 0)
        self.hypotheses = np.vstack([rates, decays, hyper.barriers])
        self.log_odds = -self.hypotheses[BARRIER]
        self.level = np.zeros((2, len(decays)))
        self.shifts = np.zeros((1, 2, len(decays)))
        self.last_plays = np.zeros(1, np.int64)
        self.precision = self.damping = 1.0
        self.widest = hyper.least_drift

    def restored(self) -> None:
        if (len(self.hypotheses), len(self.level)) != (4, 2) or not 0 <= self.leader < len(self.log_odds):
            raise ValueError("the drift has inconsistent shapes")

    def reserve(self, blocks: int) -> None:
        self.shifts = with_room(self.shifts, blocks + 1)
        self.last_plays = with_room(self.last_plays, blocks + 1)

    def means(self, blocks: int) -> tuple[float, Floats]:
        """The leader's level, and a copy of the first blocks' shifts with a column for each hypothesis."""
        return self.level[MEAN, self.leader], self.shifts[1 : blocks + 1, MEAN].copy()

    def review_batch(self, level_before: float, shifts_before: Floats) -> None:
        """Compare with the `means` before a batch. The level may move as far again by the next one."""
        level, shifts = self.means(len(shifts_before))
        self.pace += ((level - level_before) ** 2 / max(self.stride, 1) - self.pace) / _PACE_MEMORY
        self._damp_if_reversed(shifts_before[:, self.leader], shifts[:, self.leader])

    def _damp_if_reversed(self, old: Floats, new: Floats) -> None:
        """Take smaller steps if a batch has turned the shifts round, as in Kesten's (1958) rule.

        An action that is shifted up is played in contexts that suit it less. If the model overrates those,
        the batch shifts it down, the next shifts it up again, and so on, though nothing has changed.
        """
        if len(old) == len(new) > 1:
            old, new = old - old.mean(), new - new.mean()
            factor = _DAMPING if old @ new < -_REVERSAL * (new @ new) else _RECOVERY
            damping = min(max(self.damping * factor, _DAMPING**4), 1.0)
            self.widest *= damping / self.damping
            self.damping = damping

    def catch_up(self, widest: float) -> None:
        """Let the slower hypotheses start from where the leader is, since a change may have come to rest."""
        leader = self.leader
        self.widest = widest * self.damping
        if self.clock - self.still_until > _LASTING and not self.hypotheses[DECAY, leader]:
            behind = np.flatnonzero((self.log_odds <= 1 - self.hypotheses[BARRIER])[:leader])
            # A stand-in may be scoring with these arrays.
            self.level, self.shifts = self.level.copy(), self.shifts.copy()
            self.level[:, behind] = self.level[:, [leader]]
            self.shifts[:, :, behind] = self.shifts[:, :, [leader]]
            self.has_moved = bool(self.shifts[:, MEAN, self.hypotheses[ACTION_RATE] == 0].any())


@hot_step
def aged(
    mean: float, variance: float, rounds: int, decay: float, growth: float, widest: float
) -> tuple[float, float]:
    """A shift's mean and variance after so many rounds without a play."""
    fade = 1 / (1 + decay * rounds) ** 2 if decay else 1.0
    return mean * fade, min(variance * fade + growth * rounds, widest)


@hot_step
def shift(drift: Drift, block: int, hypothesis: int) -> tuple[float, float]:
    """The mean and variance of an action's shift by now."""
    settings = drift.hypotheses
    last = drift.shifts[block]
    return aged(
        last[MEAN, hypothesis],
        last[VARIANCE, hypothesis],
        drift.clock - drift.last_plays[block],
        settings[DECAY, hypothesis],
        settings[ACTION_RATE, hypothesis] / drift.precision * (block > 0),
        drift.widest,
    )


@hot_kernel
def pass_rounds(drift: Drift, rounds: int) -> None:
    """Let time pass. The levels gain their variance now, and each shift when it is next read."""
    drift.clock += rounds
    drift.stride = rounds
    for each in range(len(drift.log_odds)):
        gained = rounds * drift.hypotheses[LEVEL_RATE, each] / drift.precision
        drift.level[VARIANCE, each] = min(drift.level[VARIANCE, each] + gained, _WIDEST_LEVEL)


@hot_step
def update_drift(drift: Drift, block: int, residual: float, precision: float) -> None:
    """One Kalman step for every hypothesis, given a `residual` from the leader's prediction."""
    level = drift.level
    shifts = drift.shifts[block]
    odds = drift.log_odds
    settings = drift.hypotheses
    leader = drift.leader
    target = residual + level[MEAN, leader] + shift(drift, block, leader)[0]
    # Hypotheses are scored by their means alone, all under the leader's variance. Scoring their variances too
    # would take any overconfidence of the model for drift.
    leading = level[VARIANCE, leader] + shift(drift, block, leader)[VARIANCE]
    weight = precision / (1 + precision * leading)
    for each in range(len(odds)):
        mean, variance = shift(drift, block, each)
        common = level[VARIANCE, each]
        error = target - level[MEAN, each] - mean
        gain = precision / (1 + precision * (common + variance))
        odds[each] -= 0.5 * weight * error * error
        level[MEAN, each] += common * gain * error
        level[VARIANCE, each] = common - common * common * gain
        shifts[MEAN, each] = mean + variance * gain * error
        shifts[VARIANCE, each] = variance - variance * variance * gain
    for each in range(len(odds)):
        leader = each if odds[each] > odds[leader] else leader
    best = odds[leader]
    for each in range(len(odds)):
        odds[each] = max(odds[each] - best, -(settings[BARRIER, each] or _NO_DRIFT_BARRIER))
    drift.leader = leader
    drift.updates += 1
    drift.last_plays[block], drift.still_until = drift.clock, drift.still_until if leader else drift.clock
    drift.precision += (precision - drift.precision) / min(drift.updates + 1, _PRECISION_MEMORY)
