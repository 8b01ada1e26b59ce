"""From the belief to a chance for each candidate, by a policy's rule."""

import math
from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Singles, Words
from kwikbandit.core.jit import hot_step
from kwikbandit.core.record import Record, aligned_zeros
from kwikbandit.exploration.rules import inverse_gap, mostly_best, win_shares
from kwikbandit.exploration.scores import hopeful, rank, take_leader, to_chances
from kwikbandit.models.belief import (
    BIAS_PRECISION,
    LAST_PLAY,
    LEARNED_SHARE,
    PLAYS,
    RISE,
    Belief,
)
from kwikbandit.models.scoring import assess, read, survey, unexplained

STEERED, GREEDY, SQUARE, FIRST_ORDER, SAMPLED = range(5)
"""The kinds of `Rule`."""

# The steered rule's constants. docs/model.md says what each term is for.
_OPTIMISM = 0.65
_FEATURE_WORTH, _OWN_WORTH, _HALF_DEPTH = 4.0, 8.0, 20.0
_BONUS, _FEATURED_BONUS, _REAL_BONUS = 2.5, 1.6, 0.3
_FIRST_PLAYS, _FEWEST_ACTIONS, _SUSPICION = 8.0, 60, 0.3
_WATCH_SHARE, _WATCHED_ACTIONS, _WATCH_FROM = 0.025, 10, 10_000
_CHEAP_TO_TRY = 6.0
_GUESS_MARGIN = 2.0
_UNTRIED = 20.0


class Rule(Record):
    """How a policy explores."""

    kind: int
    optimism: float
    """Scales the standard deviations added to a score."""
    gamma: float
    """Inverse-gap weights sharpen as gamma * sqrt(actions * rewards learned)."""
    floor: float
    assessed: int
    """At most this many actions get an exact variance."""
    noise: Annotated[Singles, "trials", "columns"]

    def restored(self) -> None:
        if self.kind == SAMPLED and self.noise.shape[1].bit_count() != 1:
            raise ValueError("the rule's noise has the wrong shape")


class Candidates(Record):
    """The actions of one request, with what judges them and room to do so."""

    belief: Belief
    rule: Rule
    rows: Annotated[Ints, "actions"]
    embeddings: Annotated[Singles, "embedded", "width"]
    by_row: int
    """Whether `embeddings` has a line for each catalogue row, or for each candidate."""
    means: Annotated[Singles, "room"]
    variances: Annotated[Singles, "room"]
    bonuses: Annotated[Singles, "room"]
    scores: Annotated[Singles, "room"]
    chances: Annotated[Floats, "room"]
    ranks: Annotated[Ints, "room"]

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def hold(self, belief: Belief, rows: Ints, embeddings: Singles, *, by_row: bool) -> None:
        self.rows = rows
        if belief is not vars(self).get("belief") or embeddings is not self.embeddings:
            self.belief, self.embeddings, self.by_row = belief, embeddings, by_row
        if len(rows) > len(self.means):
            room = len(rows) * 5 // 4
            self.means, self.variances, self.bonuses, self.scores = (aligned_zeros(room) for _ in range(4))
            self.chances, self.ranks = np.zeros(room), np.zeros(room, np.int64)


@hot_step
def assess_candidate(candidates: Candidates, index: int) -> tuple[float, float]:
    belief, row = candidates.belief, candidates.rows[index]
    line = (row if candidates.by_row else index) if belief.general.count else -1
    return assess(belief, row, candidates.embeddings[line] if line >= 0 else belief.traits.offset)


@hot_step
def _steering(belief: Belief, count: int) -> tuple[float, float, float]:
    """The steered rule's optimism, its worth of an own block's variance, and the size of its bonus."""
    growth = min(belief.clock + 30, 30_000) * min(count, 300) / 300_000
    optimism = _OPTIMISM * math.sqrt(
        math.sqrt(math.sqrt(growth) / (1 + belief.binary * belief.work.own_prior))
    )
    depth = belief.clock / (belief.contexts.linear_size * max(belief.own.count, 1))
    bonus = (_FEATURED_BONUS if belief.general.count else _BONUS) * math.sqrt(
        math.sqrt(belief.clock / max(count, _FEWEST_ACTIONS))
    )
    if not belief.binary:
        bonus *= max(_REAL_BONUS, min(_CHEAP_TO_TRY / count, 1.25)) * math.sqrt(belief.noise)
    return optimism, _OWN_WORTH * depth / (depth + _HALF_DEPTH), bonus


@hot_step
def _score(candidates: Candidates) -> int:
    """Score all by a guess at their variance, then those that can still win exactly. Returns the best."""
    belief, rule, rows, one = candidates.belief, candidates.rule, candidates.rows, np.float32(1)
    work, actions, count, steered = belief.work, belief.actions, len(rows), rule.kind == STEERED
    means, variances, bonuses, scores = (
        candidates.means,
        candidates.variances,
        candidates.bonuses,
        candidates.scores,
    )
    survey(belief, rows, candidates.embeddings, candidates.by_row != 0, means)
    for index in range(count):
        action = actions[rows[index]]
        variances[index], scores[index] = action[LEARNED_SHARE], action[BIAS_PRECISION]
        bonuses[index] = action[PLAYS] / (one + np.float32(_SUSPICION) * action[RISE]) + np.float32(
            _FIRST_PLAYS
        )
    steering = _steering(belief, count) if steered else (1.0, 1.0, 0.0)
    optimism = np.float32(steering[0] * rule.optimism)
    own_worth, bonus = np.float32(steering[1]), np.float32(steering[2])
    featured = np.float32(_GUESS_MARGIN * belief.typical_featured_variance)
    common = (
        work.common_variance + unexplained(belief) + (work.context.spill_count > 0) * belief.own_sparse.prior
    )
    rest, link = np.float32(common) + featured, np.float32(belief.binary)
    own_prior, bias_prior, worth = np.float32(work.own_prior), belief.own.prior[0], np.float32(_FEATURE_WORTH)
    for index in range(count):
        own, bias = own_prior - own_prior * variances[index], bias_prior / (one + bias_prior * scores[index])
        variances[index], bonuses[index] = (
            rest + own,
            bonus / np.sqrt(bonuses[index] * np.sqrt(bonuses[index])),
        )
        doubt = bias + worth * featured + own_worth * own if steered else rest + own
        scores[index] = bonuses[index] + hopeful(means[index], rest + own, doubt, optimism, link)
    # The other rules have no bonus, so they would never look at a newcomer of which nothing is known.
    for index in range(0 if steered or belief.general.count or not belief.learned else count):
        if actions[rows[index], LAST_PLAY] == 0 and rows[index] >= 0:
            bonuses[index] = _UNTRIED
            scores[index] += _UNTRIED
    ranks, top = candidates.ranks[:count], np.float32(-np.inf)
    rank(scores, ranks, belief.learned % count)
    best = take_leader(ranks)
    for turn in range(min(rule.assessed, count)):
        index = take_leader(ranks) if turn else best
        if scores[index] <= top and rule.kind != SAMPLED:
            break
        variances[index] = assess_candidate(candidates, index)[1] + unexplained(belief)
        bias = bias_prior / (one + bias_prior * actions[rows[index], BIAS_PRECISION])
        doubt = bias + worth * np.float32(work.featured_variance) + own_worth * np.float32(work.own_variance)
        doubt = doubt if steered else variances[index]
        scores[index] = bonuses[index] + hopeful(means[index], variances[index], doubt, optimism, link)
        if scores[index] > top:
            best, top = index, scores[index]
    return int(best)


@hot_step
def weigh(candidates: Candidates, context: Words, position: int) -> int:
    """Fill in the candidates' chances, and return the favourite."""
    belief, rule, count = candidates.belief, candidates.rule, len(candidates.rows)
    read(belief, context, position)
    best, scores, chances = _score(candidates), candidates.scores[:count], candidates.chances[:count]
    if rule.kind == GREEDY:
        mostly_best(best, rule.floor, chances)
    elif rule.kind == SAMPLED:
        start = belief.learned * 7919 + int(abs(scores[best]) % 1 * 1e6)
        win_shares(candidates.means[:count], candidates.variances[:count], rule.noise, start, chances)
    else:
        if belief.binary:
            to_chances(scores)
        top, floor, deviation = float(scores[best]), rule.floor, math.sqrt(belief.noise)
        if rule.kind == STEERED:
            # First-order on both sides: exploration vanishes when the best is sure to succeed or to fail.
            unit = top * (1 - top) if belief.binary else 0.5 * deviation
            watch = _WATCH_SHARE * min(belief.learned / _WATCH_FROM, 1) * min(_WATCHED_ACTIONS / count, 1)
            floor = max(floor, watch * (1 - top if belief.binary else 0.75))
        elif rule.kind == FIRST_ORDER and belief.lowest > -math.inf:
            unit = top + (belief.centre - belief.lowest) / belief.scale
        else:
            unit = 1.0
        sharpness = rule.gamma * math.sqrt(count * (belief.clock + 1)) / max(unit, 1e-6)
        inverse_gap(scores, best, sharpness, floor, chances)
    return best
