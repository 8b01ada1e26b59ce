"""Learning one reward, by assumed-density filtering."""

import math

import numpy as np

from kwikbandit.core.arrays import Words
from kwikbandit.core.jit import ZERO, hot_kernel, hot_step
from kwikbandit.core.lanes import dot
from kwikbandit.features.basis import locate
from kwikbandit.models.audit import record_residual
from kwikbandit.models.belief import (
    BIAS,
    BIAS_PRECISION,
    BLOCK,
    LAST_PLAY,
    LEARNED_SHARE,
    LEVEL,
    NOISE,
    PLAYS,
    WINS,
    Belief,
)
from kwikbandit.models.blocks import open_block, update
from kwikbandit.models.drift import age, bets, follow_trend, watch_for_change
from kwikbandit.models.history import END, MIDDLE, POSITION, REWARD, ROW, START, SURPRISE, History
from kwikbandit.models.links import gaussian_step, probit_step
from kwikbandit.models.scoring import (
    GAP_AS_NOISE,
    assess,
    own_variance,
    position_weight,
    read,
    sparse_slot,
    unexplained,
)
from kwikbandit.models.weights import MEAN, PRECISION, single_variance, update_single

_FREE_BLOCKS = 256
"""Once there are this many blocks, an action must earn its own by plays or by a pleasant surprise."""
_PLAYS_TO_EARN = 8
_SHARE_RATE, _TYPICAL_RATE = 0.2, 0.05
_NEGLIGIBLE = 1e-4
_LEAST_NOISE = 1e-6
_NOISE_MEMORY = 20_000


@hot_step
def _give_block(belief: Belief, row: int) -> None:
    action, own = belief.actions[row], belief.own
    block = open_block(own)
    action[BLOCK] = block + 1
    own.means[block, 0] = action[BIAS]
    own.roots[block, 0, 0] = math.sqrt(single_variance(own.prior[0], action[BIAS_PRECISION]))


@hot_step
def _update_weights(belief: Belief, row: int, position: int, slope: float, curvature: float) -> None:
    work, action = belief.work, belief.actions[row]
    point = work.context
    update(belief.shared, ZERO, work.shared_spread, slope, curvature)
    if belief.general.count:
        update(belief.general, ZERO, work.general_spread, slope, curvature)
    for feature in range(belief.crossed.count):
        value, spread_out = point.features[feature + 1], work.crossed_spreads[feature]
        update(belief.crossed, feature, spread_out, slope * value, curvature * value * value)
    if position:
        weight = belief.positions.table[position_weight(position)]
        update_single(weight, belief.positions.prior, 1.0, slope, curvature)
    update_single(belief.trend.table[0], belief.trend.prior, np.float64(action[LEVEL]), slope, curvature)
    for weights, offset in ((belief.shared_sparse, ZERO), (belief.own_sparse, row)):
        prior = weights.prior * work.token_share
        for token in range(point.spill_count if offset >= 0 else 0):
            weight = weights.table[sparse_slot(weights, point, token, offset)]
            weights.filled += weight[PRECISION] == 0
            update_single(weight, prior, np.float64(point.spill_signs[token]), slope, curvature)
    if action[BLOCK]:
        spread_out = work.own_spreads[own_variance(belief, row)[1]]
        update(belief.own, int(action[BLOCK]) - 1, spread_out, slope, curvature)
        first = belief.own.roots[int(action[BLOCK]) - 1, 0]
        action[BIAS_PRECISION] = max(1 / max(dot(first, first), 1e-12) - 1 / belief.own.prior[0], 0)
    elif row >= 0:
        update_single(
            action[BIAS : BIAS_PRECISION + 1], np.float64(belief.own.prior[0]), 1.0, slope, curvature
        )


@hot_step
def _track_noise(belief: Belief, row: int, residual: float, variance: float) -> None:
    """Follow the noise's variance: the share of each squared residual that is not the model's doubt."""
    sample = residual * residual * belief.noise / (belief.noise + variance)
    belief.noise = max(
        belief.noise + (sample - belief.noise) / min(belief.clock + belief.noise_weight + 10, _NOISE_MEMORY),
        _LEAST_NOISE,
    )
    if row >= 0:
        action = belief.actions[row]
        action[NOISE] += (sample - action[NOISE]) / min(action[PLAYS] + 1, _NOISE_MEMORY)


@hot_step
def learn_read(belief: Belief, features: Words, row: int, position: int, reward: float) -> float:
    """Learn a reward in the context read last, and say how surprising it was, from 0 to 1."""
    work, action, own = belief.work, belief.actions[row], belief.own
    if len(features) > 1 or belief.general.count:
        locate(belief.traits, features, work.action)
    else:
        work.action.strange = work.action.new_tokens = 0
    mean, variance = assess(belief, row, work.action.features)
    trend = belief.trend.table[0, MEAN] * action[LEVEL]
    doubt = variance + GAP_AS_NOISE * unexplained(belief)
    outcome = (reward - belief.centre) / belief.scale
    if belief.binary:
        slope, curvature, expected = probit_step(mean, doubt, outcome)
        residual = surprise = outcome - expected
        belief.evidence += math.log(max(1 - abs(residual), 1e-9))
    else:
        slope, curvature, expected = gaussian_step(mean, doubt, belief.noise, outcome)
        residual = outcome - expected
        surprise = min(max(residual * math.sqrt(curvature) / 3, -1.0), 1.0)
        belief.evidence += 0.5 * (math.log(curvature) - residual * slope)
        if belief.moments[1] > 0:
            _track_noise(belief, row, residual, doubt)
    if row >= 0:
        earned = own.count < _FREE_BLOCKS or action[PLAYS] >= _PLAYS_TO_EARN or surprise > 0.5
        if not action[BLOCK] and earned and own.count < belief.most_blocks:
            _give_block(belief, row)
        learned = 1 - work.own_variance / work.own_prior
        action[LEARNED_SHARE] += (learned - action[LEARNED_SHARE]) * _SHARE_RATE
        action[LAST_PLAY] = belief.learned + 1
        action[WINS] += belief.binary * outcome
    belief.typical_featured_variance += _TYPICAL_RATE * (
        work.featured_variance - belief.typical_featured_variance
    )
    if max(abs(slope), curvature) * (belief.noise + doubt) > _NEGLIGIBLE:
        _update_weights(belief, row, position, slope, curvature)
    record_residual(belief.audit, work.context.features, row, int(action[BLOCK]), residual)
    # The trend must not feed on its own errors, nor hide a change, when nothing bounds it.
    untrended = residual + (0 if belief.binary else trend)
    rise, fall = bets(belief, row, expected, untrended, doubt)
    follow_trend(belief, row, untrended)
    watch_for_change(belief, row, rise, fall)
    belief.learned += 1
    belief.clock += 1
    moments, deviation = belief.moments, outcome - belief.moments[0]
    moments[0] += deviation / belief.learned
    moments[1] += (deviation * (outcome - moments[0]) - moments[1]) / belief.learned
    belief.spilled += work.context.spill_count
    belief.spilling_rows += work.context.spill_count > 0
    for side, point in enumerate((work.context, work.action)):
        belief.novelties[side, 0] += point.strange
        belief.novelties[side, 1] += point.new_tokens > 0
    if belief.half_life:
        age(belief)
    return abs(surprise)


@hot_step
def is_cramped(belief: Belief, words: int) -> bool:
    """Whether Python must make room before a context of this many words is learned."""
    own = belief.own
    return words > len(belief.work.context.spill_keys) or len(own.means) <= own.count < belief.most_blocks


@hot_kernel
def replay(belief: Belief, history: History, first: int, stop: int) -> int:
    """Learn rows of the history. Returns the first row not learned, which is `stop` unless room ran out."""
    for index in range(first, stop):
        entry = history.entries[index]
        if is_cramped(belief, entry[MIDDLE] - entry[START]):
            return index
        read(belief, history.words[entry[START] : entry[MIDDLE]], entry[POSITION])
        features, outcome = history.words[entry[MIDDLE] : entry[END]], history.outcomes[index]
        outcome[SURPRISE] = learn_read(belief, features, entry[ROW], entry[POSITION], outcome[REWARD])
    return stop
