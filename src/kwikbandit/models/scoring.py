"""What the belief says about the actions in one context."""

import numpy as np

from kwikbandit.core.arrays import Ints, Singles, Words
from kwikbandit.core.jit import ZERO, hot_step
from kwikbandit.core.lanes import LANE, add_scaled, combine_rows, dot
from kwikbandit.features.basis import Point, locate
from kwikbandit.models.belief import (
    BIAS,
    BIAS_PRECISION,
    BLOCK,
    LEVEL,
    MOST_ASSESSED,
    POSITIONS,
    Belief,
    Workspace,
)
from kwikbandit.models.blocks import spread
from kwikbandit.models.weights import MEAN, PRECISION, Weights, single_variance

GAP_AS_NOISE = 0.3
"""The share of the variance between the landmarks that an update treats as noise."""


@hot_step
def sparse_slot(weights: Weights, point: Point, token: int, row: int) -> int:
    """Where a spilled token has its weight for an action. Neighbouring rows share cache lines."""
    return (int(np.int64(point.spill_keys[token] >> np.uint64(8))) + row) & (len(weights.table) - 1)


@hot_step
def _sparse_part(weights: Weights, work: Workspace, row: int) -> tuple[float, float]:
    point, mean, variance = work.context, 0.0, 0.0
    for token in range(point.spill_count):
        weight = weights.table[sparse_slot(weights, point, token, row)]
        mean += weight[MEAN] * point.spill_signs[token]
        variance += single_variance(weights.prior * work.token_share, weight[PRECISION])
    return mean, variance


@hot_step
def read(belief: Belief, context: Words, position: int) -> None:
    """Do the work that all actions share. The other functions here speak of the context read last."""
    work = belief.work
    locate(belief.contexts, context, work.context)
    features, prior = work.context.features, belief.own.prior
    if belief.general.count:
        combine_rows(work.query, features[1:], belief.crossed.means)
        add_scaled(work.query, np.float32(1), belief.general.means[0])
    total = np.float32(0)
    for place in range(len(prior)):
        total += prior[place] * features[place] * features[place]
    work.own_prior, work.assessed_count = float(total), 0
    work.token_share = 1 / max(work.context.spill_count, 1)
    work.common_mean, work.common_variance = _sparse_part(belief.shared_sparse, work, ZERO)
    work.common_mean += belief.baseline + dot(belief.shared.means[0], features)
    work.common_variance += spread(belief.shared, ZERO, features, work.shared_spread)
    if position:
        weight = belief.positions.table[position_weight(position)]
        work.common_mean += weight[MEAN]
        work.common_variance += single_variance(belief.positions.prior, weight[PRECISION])


@hot_step
def _survey_sparse(weights: Weights, work: Workspace, rows: Ints, means: Singles) -> None:
    """Add the actions' own sparse means. Rows that lie close together are summed as one vector."""
    table, point, low, high = weights.table, work.context, rows[0], rows[0]
    for row in rows:
        low, high = min(low, row), max(high, row)
    span = (high - low) // (LANE // 2) * (LANE // 2) + LANE // 2
    sums, flat = work.sparse_sums[: 2 * span], table.reshape(table.size)
    close = span <= min(LANE * len(rows), len(work.sparse_sums) // 2)
    for place in range(len(sums) if close else 0):
        sums[place] = 0
    for token in range(point.spill_count):
        first, sign = sparse_slot(weights, point, token, low), point.spill_signs[token]
        if close and first + span <= len(table):
            add_scaled(sums, sign, flat[2 * first :])
        else:
            for place in range(len(rows)):
                means[place] += table[(first + rows[place] - low) & (len(table) - 1), MEAN] * sign
    for place in range(len(rows) if close else 0):
        means[place] += sums[2 * (rows[place] - low) + MEAN]


@hot_step
def survey(belief: Belief, rows: Ints, embeddings: Singles, by_row: bool, means: Singles) -> None:
    """The mean score of many actions, which is far cheaper than its variance."""
    work, actions, own_means = belief.work, belief.actions, belief.own.means
    features, query, point = work.context.features, work.query, work.context
    trend, common = belief.trend.table[0, MEAN], np.float32(work.common_mean)
    for place in range(len(rows)):
        action = actions[rows[place]]
        block = int(action[BLOCK])
        own = dot(own_means[block - 1], features) if block else action[BIAS]
        means[place] = common + trend * action[LEVEL] + own
    for place in range(len(rows) if belief.general.count else 0):
        means[place] += dot(embeddings[rows[place] if by_row else place], query)
    if point.spill_count:
        _survey_sparse(belief.own_sparse, work, rows, means)


@hot_step
def position_weight(position: int) -> int:
    """The index of a slot's weight. The last ones share theirs."""
    return min(max(position, 0), POSITIONS - 1)


@hot_step
def own_variance(belief: Belief, row: int) -> tuple[float, int]:
    """The variance of an action's own part, and the row of `own_spreads` that holds its block's spread."""
    work, action = belief.work, belief.actions[row]
    block = int(action[BLOCK])
    if not block:
        bias_prior = belief.own.prior[0]
        return work.own_prior - bias_prior + single_variance(bias_prior, action[BIAS_PRECISION]), 0
    # A decision that is learned at once has already done the costly part.
    for slot in range(work.assessed_count):
        if work.assessed_rows[slot] == row:
            return float(dot(work.own_spreads[slot], work.own_spreads[slot])), slot
    slot = work.assessed_count
    work.assessed_rows[slot], work.assessed_count = row, min(slot + 1, MOST_ASSESSED)
    return spread(belief.own, block - 1, work.context.features, work.own_spreads[slot]), slot


@hot_step
def assess(belief: Belief, row: int, embedding: Singles) -> tuple[float, float]:
    """The mean and variance of an action's score, leaving out what the landmarks cannot express."""
    work, action = belief.work, belief.actions[row]
    block = int(action[BLOCK])
    mean, variance = _sparse_part(belief.own_sparse, work, row)
    mean += work.common_mean + dot(embedding, work.query) + belief.trend.table[0, MEAN] * action[LEVEL]
    mean += dot(belief.own.means[block - 1], work.context.features) if block else action[BIAS]
    work.own_variance, work.featured_variance = own_variance(belief, row)[0], 0.0
    if belief.general.count:
        work.featured_variance = spread(belief.general, ZERO, embedding, work.general_spread)
    for feature in range(belief.crossed.count):
        part = spread(belief.crossed, feature, embedding, work.crossed_spreads[feature])
        work.featured_variance += work.context.features[feature + 1] ** 2 * part
    variance += single_variance(belief.trend.prior, belief.trend.table[0, PRECISION]) * action[LEVEL] ** 2
    variance += work.common_variance + work.featured_variance + work.own_variance
    return mean, variance


@hot_step
def unexplained(belief: Belief) -> float:
    """The variance of the nonlinear part that falls between the landmarks."""
    return belief.work.context.gap * belief.curved_prior
