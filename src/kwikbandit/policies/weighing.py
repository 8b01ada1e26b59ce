"""From the belief to a chance for each candidate, by a policy's rule."""

import math
from typing import NamedTuple

import numpy as np

from kwikbandit.core.arrays import Words
from kwikbandit.core.jit import hot_step
from kwikbandit.exploration.rules import inverse_gap, mostly_best, win_shares
from kwikbandit.exploration.scores import hopeful, rank, take_leader, to_chances
from kwikbandit.models.belief import BIAS_PRECISION, LAST_PLAY, LEARNED_SHARE, PLAYS, RISE, WINS, Belief
from kwikbandit.models.links import normal_cdf
from kwikbandit.models.scoring import read, survey, unexplained
from kwikbandit.policies.rule import FIRST_ORDER, GREEDY, SAMPLED, STEERED, Candidates, Rule, assess_candidate

# The steered rule's constants. docs/model.md says what each term is for.
_OPTIMISM = 0.65
_FEATURE_WORTH, _OWN_WORTH, _HALF_DEPTH = 4.0, 8.0, 20.0
_BONUS, _FEATURED_BONUS, _CONCENTRATED_BONUS, _REAL_BONUS = 2.5, 1.9, 4.8, 0.3
_FIRST_PLAYS, _FEWEST_ACTIONS, _SUSPICION = 8.0, 60, 0.3
_HALF_SURE, _PLAYS_A_WIN, _SURE_PLAYS, _MOST_RIVALS = 3.0, 15.0, 25.0, 30
_WATCH_SHARE, _WATCHED_ACTIONS, _WATCH_FROM = 0.025, 10, 10_000
_CHEAP_TO_TRY = 6.0
_GUESS_MARGIN = 2.0
_NOTABLE_SHORTFALL, _SHORTFALL_OPTIMISM = 0.1, 0.5
_UNTRIED = 20.0
_ONE = np.float32(1)


class _Steering(NamedTuple):
    """How doubt and few plays count in an action's favour, in one context."""

    optimism: np.float32
    own_worth: np.float32
    bonus: np.float32
    sureness: np.float32
    """Near 1 if the context all but decides the reward, near 0 if it hardly matters."""


@hot_step
def _steering(belief: Belief, rule: Rule, count: int) -> _Steering:
    if rule.kind != STEERED:
        return _Steering(np.float32(rule.optimism), _ONE, np.float32(0), np.float32(0))
    spread = belief.binary * belief.work.own_prior
    growth = min(belief.clock + 30, 30_000) * min(count, 300) / 300_000
    optimism = rule.optimism * _OPTIMISM * math.sqrt(math.sqrt(math.sqrt(growth) / (1 + spread)))
    depth = belief.clock / (belief.contexts.linear_size * max(belief.own.count, 1))
    bonus = _BONUS
    if belief.general.count:
        # Where contexts spread the plays by themselves, they teach the shared weights for free.
        bonus = min(_CONCENTRATED_BONUS * max(belief.concentration - 0.03, 0.03), _FEATURED_BONUS)
    bonus *= math.sqrt(math.sqrt(belief.clock / max(count, _FEWEST_ACTIONS)))
    if not belief.binary:
        bonus *= max(_REAL_BONUS, min(_CHEAP_TO_TRY / count, 1.25)) * math.sqrt(belief.noise)
    sureness = spread**2 / (spread**2 + _HALF_SURE**2)
    bonus *= 1 + sureness * (math.sqrt(min(count, _MOST_RIVALS) / _CHEAP_TO_TRY) - 1)
    own_worth = _OWN_WORTH * depth / (depth + _HALF_DEPTH)
    return _Steering(np.float32(optimism), np.float32(own_worth), np.float32(bonus), np.float32(sureness))


@hot_step
def _doubt(
    steering: _Steering, prior: np.float32, precision: np.float32, featured: np.float32, own: np.float32
) -> np.float32:
    """The variance that is worth resolving. `prior` and `precision` are of the action's bias."""
    return (
        prior / (_ONE + prior * precision) + np.float32(_FEATURE_WORTH) * featured + steering.own_worth * own
    )


@hot_step
def _guess_scores(candidates: Candidates, steering: _Steering) -> None:
    """Score all candidates by a guess at their variance."""
    belief, rows, steered = candidates.belief, candidates.rows, candidates.rule.kind == STEERED
    work, actions, means, scores = belief.work, belief.actions, candidates.means, candidates.scores
    variances, bonuses = candidates.variances, candidates.bonuses
    survey(belief, rows, candidates.embeddings, candidates.by_row != 0, means)
    win = np.float32(_PLAYS_A_WIN) * steering.sureness
    start = np.float32(_FIRST_PLAYS + _SURE_PLAYS * steering.sureness)
    # The three arrays first hold what is gathered from the rows, so that the next loop is vectorised.
    for index in range(len(rows)):
        action = actions[rows[index]]
        variances[index], scores[index] = action[LEARNED_SHARE], action[BIAS_PRECISION]
        bonuses[index] = start + (action[PLAYS] + win * action[WINS]) / (
            _ONE + np.float32(_SUSPICION) * action[RISE]
        )
    featured = np.float32(_GUESS_MARGIN * belief.typical_featured_variance)
    sparse = (work.context.spill_count > 0) * belief.own_sparse.prior
    rest, link = (
        np.float32(work.common_variance + unexplained(belief) + sparse) + featured,
        np.float32(belief.binary),
    )
    own_prior, bias_prior = np.float32(work.own_prior), belief.own.prior[0]
    for index in range(len(rows)):
        own = own_prior - own_prior * variances[index]
        variances[index] = rest + own
        bonuses[index] = steering.bonus / np.sqrt(bonuses[index] * np.sqrt(bonuses[index]))
        doubt = _doubt(steering, bias_prior, scores[index], featured, own) if steered else rest + own
        scores[index] = bonuses[index] + hopeful(means[index], rest + own, doubt, steering.optimism, link)
    # The other rules have no bonus, so they would never look at a newcomer of which nothing is known.
    for index in range(0 if steered or belief.general.count or not belief.learned else len(rows)):
        if actions[rows[index], LAST_PLAY] == 0 and rows[index] >= 0:
            bonuses[index] = _UNTRIED
            scores[index] += _UNTRIED


@hot_step
def _settle_leaders(candidates: Candidates, steering: _Steering) -> int:
    """Score those that can still win by their exact variance. Returns the best."""
    belief, rule, count = candidates.belief, candidates.rule, len(candidates.rows)
    work, means, variances, scores = belief.work, candidates.means, candidates.variances, candidates.scores
    ranks, top, shortfall = candidates.ranks[:count], np.float32(-np.inf), 0.0
    rank(scores, ranks, belief.learned % count)
    best = take_leader(ranks)
    if belief.binary and rule.kind == STEERED:
        # If even the leader does worse than is usual, the right action may not have been tried here.
        shortfall = max(belief.moments[0] - normal_cdf(means[best] / math.sqrt(1 + variances[best])), 0.0)
    optimism = steering.optimism + np.float32(rule.optimism * _SHORTFALL_OPTIMISM * shortfall)
    for turn in range(min(rule.assessed, count)):
        index = take_leader(ranks) if turn else best
        if scores[index] <= top and shortfall < _NOTABLE_SHORTFALL and rule.kind != SAMPLED:
            break
        doubt = variances[index] = np.float32(assess_candidate(candidates, index)[1] + unexplained(belief))
        if rule.kind == STEERED:
            precision = belief.actions[candidates.rows[index], BIAS_PRECISION]
            featured, own = np.float32(work.featured_variance), np.float32(work.own_variance)
            doubt = _doubt(steering, belief.own.prior[0], precision, featured, own)
        hope = hopeful(means[index], variances[index], doubt, optimism, np.float32(belief.binary))
        scores[index] = candidates.bonuses[index] + hope
        if scores[index] > top:
            best, top = index, scores[index]
    return int(best)


@hot_step
def weigh(candidates: Candidates, context: Words, position: int) -> int:
    """Fill in the candidates' chances, and return the favourite."""
    belief, rule, count = candidates.belief, candidates.rule, len(candidates.rows)
    read(belief, context, position)
    steering = _steering(belief, rule, count)
    _guess_scores(candidates, steering)
    best = _settle_leaders(candidates, steering)
    scores, chances = candidates.scores[:count], candidates.chances[:count]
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
