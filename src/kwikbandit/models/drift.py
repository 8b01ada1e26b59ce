"""Noticing that rewards have changed, and forgetting."""

import math

import numpy as np

from kwikbandit.core.arrays import Singles
from kwikbandit.core.jit import hot_step
from kwikbandit.models.belief import (
    BIAS,
    BIAS_PRECISION,
    BLOCK,
    FALL,
    FALL_RUN,
    LEARNED_SHARE,
    LEVEL,
    NOISE,
    PLAYS,
    RISE,
    RISE_RUN,
    SKEW,
    TREND_SPAN,
    WINS,
    Belief,
    usual_token_share,
)
from kwikbandit.models.blocks import reweigh
from kwikbandit.models.weights import PRECISION, fade_single

_FADES_A_HALF_LIFE = 4
_TREND_KEEP = np.float32(0.7)
_CONCENTRATION_MEMORY = 500
_STAKE, _LEAST_DEVIATION = 0.25, 0.2
_ALARM_ODDS = 300.0
_LEAST_KEEP = 1e-4
_KEPT_OF_RUN = 0.25
_LEADING_SHARE = 0.2
_FORGOTTEN = 1e-3
_SUDDEN, _UPHEAVAL_LEVEL = 80, 1.0


@hot_step
def bets(belief: Belief, row: int, expected: float, residual: float, variance: float) -> tuple[float, float]:
    """What bets on "rewards have risen" and "they have fallen" return. Both are fair if neither is so."""
    if belief.binary:
        stake = _STAKE / max(math.sqrt(expected * (1 - expected)), _LEAST_DEVIATION)
        return 1 + residual * min(stake, 0.8 / (expected + 1e-9)), 1 - residual * min(
            stake, 0.8 / (1 + 1e-9 - expected)
        )
    action = belief.actions[row]
    # Clipping tames outliers, but makes skewed rewards lean one way, which is measured and taken off.
    stake = (
        min(max(0.4 * residual / math.sqrt(variance + max(belief.noise, action[NOISE])), -0.8), 0.8)
        - action[SKEW]
    )
    if row >= 0:
        action[SKEW] += stake / (action[PLAYS] + 30)
    return max(0.99 + stake, 0.1), max(0.99 - stake, 0.1)


@hot_step
def _watch(subject: Singles, rise: float, fall: float) -> float:
    """Run two CUSUM tests. On an alarm, gives the number of plays since the change; otherwise 0.

    The bar rises with the plays, so a steady subject has about the same small chance of a false
    alarm each time that its plays double.
    """
    subject[PLAYS] += 1
    subject[RISE], subject[FALL] = (
        max((1 + subject[RISE]) * rise - 1, 0),
        max((1 + subject[FALL]) * fall - 1, 0),
    )
    subject[RISE_RUN] = subject[RISE_RUN] + 1 if subject[RISE] > 0 else 0
    subject[FALL_RUN] = subject[FALL_RUN] + 1 if subject[FALL] > 0 else 0
    if max(subject[RISE], subject[FALL]) < _ALARM_ODDS * (subject[PLAYS] + 30):
        return 0.0
    run = subject[RISE_RUN] if subject[RISE] > subject[FALL] else subject[FALL_RUN]
    subject[RISE] = subject[FALL] = 0
    return float(run)


@hot_step
def watch_for_change(belief: Belief, row: int, rise: float, fall: float) -> None:
    """If rewards have changed, make the past count for less than what has come since."""
    pool, action = belief.pool, belief.actions[row]
    run, own_run = _watch(pool, rise, fall), _watch(action, rise, fall) if row >= 0 else 0.0
    if own_run and action[PLAYS] > _LEADING_SHARE * pool[PLAYS]:
        # When a leading action changes, the others may have done so unseen.
        run = own_run
    if run:
        if not belief.binary and run < _SUDDEN and abs(action[LEVEL]) > _UPHEAVAL_LEVEL:
            belief.upheaval = int(run)
        _forget(belief, 1.0, _KEPT_OF_RUN * run)
    elif own_run:
        _fade_action(belief, row, max(_KEPT_OF_RUN * own_run / action[PLAYS], _LEAST_KEEP))
    belief.alarms += run + own_run > 0


@hot_step
def _fade_action(belief: Belief, row: int, keep: float) -> None:
    action = belief.actions[row]
    if action[BLOCK]:
        reweigh(belief.own, int(action[BLOCK]) - 1, keep, belief.own.prior, belief.work.scratch)
    fade_single(action[BIAS : BIAS_PRECISION + 1], float(belief.own.prior[0]), keep)
    action[PLAYS] *= keep
    action[WINS] *= keep
    action[LEARNED_SHARE] *= keep / (1 - action[LEARNED_SHARE] * (1 - keep))


@hot_step
def _forget(belief: Belief, keep: float, most_plays: float) -> None:
    """Make all the past count `keep` times as much, and no part of the model hold more than `most_plays`."""
    for row in range(len(belief.actions)):
        plays = belief.actions[row, PLAYS]
        if plays > most_plays or (keep < 1 and plays > _FORGOTTEN):
            _fade_action(belief, row, max(min(keep, most_plays / plays), _LEAST_KEEP))
    keep = max(min(keep, most_plays / belief.pool[PLAYS]), _LEAST_KEEP)
    for blocks in (belief.shared, belief.general, belief.crossed):
        for block in range(blocks.count):
            reweigh(blocks, block, keep, blocks.prior, belief.work.scratch)
    share = usual_token_share(belief)
    for weights in (belief.own_sparse, belief.shared_sparse):
        for slot in range(len(weights.table) if weights.filled else 0):
            if weights.table[slot, PRECISION] > 0:
                fade_single(weights.table[slot], weights.prior * share, keep)
    belief.pool[PLAYS] *= keep
    belief.clock *= math.sqrt(keep) if most_plays < math.inf else keep


@hot_step
def age(belief: Belief) -> None:
    """Apply the half-life, in a few steps for each, because a step costs as much as many updates."""
    period = max(int(belief.half_life / _FADES_A_HALF_LIFE), 1)
    if belief.learned % period == 0:
        _forget(belief, 0.5 ** (period / belief.half_life), math.inf)


@hot_step
def follow_trend(belief: Belief, row: int, residual: float) -> None:
    """Keep each action's LEVEL as the fading sum of its residuals among the latest few rewards."""
    rows, residuals, actions = belief.recent_rows, belief.recent_residuals, belief.actions
    repeats = 0
    for place in range(TREND_SPAN):
        repeats += rows[place] == row
        actions[rows[place], LEVEL] = 0
        residuals[place] *= _TREND_KEEP
    belief.concentration += (repeats / TREND_SPAN - belief.concentration) / min(
        belief.learned + 1, _CONCENTRATION_MEMORY
    )
    rows[belief.learned % TREND_SPAN], residuals[belief.learned % TREND_SPAN] = (
        row,
        residual if row >= 0 else 0,
    )
    for place in range(TREND_SPAN):
        actions[rows[place], LEVEL] += residuals[place]
