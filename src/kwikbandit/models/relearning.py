"""Learning the history afresh in new bases, under the link and priors that suit it."""

import math
from statistics import NormalDist

import numpy as np

from kwikbandit.core.arrays import Singles
from kwikbandit.features.basis import Basis, locate_all
from kwikbandit.models.belief import Belief
from kwikbandit.models.history import MIDDLE, REWARD, ROW, START, History
from kwikbandit.models.learning import replay
from kwikbandit.models.priors import FLAT, SHARP, bounded
from kwikbandit.models.storage import blank_belief, grow_sparse, make_room

_MOST_HOPEFUL = 256
_REALISM = 0.001
"""Hopeful actions start as good as a coin. Each further one moves that this far towards the base rate."""
_PLAYS_TO_JUDGE, _MOST_TO_JUDGE = 24, 4096
_SEARCH_UNTIL = 1024
_RUNGS = 4
_LEANING = 8.0
"""The log odds against priors at the other end of the ladder from where they start."""
_TYPICAL_PLAYS = 10
_STRIDE = 256


def is_hopeful(belief: Belief, traits: Basis, actions: int) -> bool:
    return bool(belief.binary and traits.size == 1 and actions <= _MOST_HOPEFUL)


def judged_from(belief: Belief, traits: Basis, actions: int) -> int:
    """How many rewards it takes before the data may move the priors."""
    return min(_PLAYS_TO_JUDGE * (actions if is_hopeful(belief, traits, actions) else 1), _MOST_TO_JUDGE)


def relearn(like: Belief, history: History, contexts: Basis, traits: Basis, actions: int) -> Belief:
    """A belief with the settings of `like` that has learned the whole history afresh.

    A few actions without features start hopeful: each is taken to be the sure answer somewhere, until
    it has had some plays. Early on that looks just like rare clicks, and it is the costlier one to miss.
    """
    hopeful = is_hopeful(like, traits, actions)
    home, ladder, wait = SHARP if hopeful else FLAT, np.log(SHARP / FLAT), judged_from(like, traits, actions)

    def under(priors: Singles) -> Belief:
        belief, done = blank_belief(like, contexts, traits, priors), 0
        # The noise is known by now, and must stay steady for early and late rewards to weigh the same.
        belief.noise_weight = history.count / 2
        belief.baseline = _baseline(belief, history) * (_REALISM * actions if hopeful else 1)
        while done < history.count:
            make_room(belief, int(history.entries[done, MIDDLE] - history.entries[done, START]))
            done = replay(belief, history, done, min(done + _STRIDE, history.count))
            grow_sparse(belief)
        return belief

    def merit(belief: Belief) -> float:
        return float(
            belief.evidence - _LEANING * abs(np.log(belief.priors / home) @ ladder) / (ladder @ ladder)
        )

    if history.count < wait:
        return under(home)
    best, moved = under(like.priors), False
    # MacKay's rule only creeps while data is scarce, so whole rungs between flat and sharp are tried too.
    for direction in (-1, 1) if history.count <= max(_SEARCH_UNTIL, 4 * wait) else ():
        for _ in range(0 if moved else _RUNGS):
            trial = under(bounded(best.priors * np.exp(direction * ladder / _RUNGS), best))
            if merit(trial) <= merit(best):
                break
            best, moved = trial, True
    return best


def _baseline(belief: Belief, history: History) -> float:
    """The score of a typical action. Without it the first ones tried take the blame for a low base rate."""
    if not history.count:
        return 0.0
    _, actions, plays = np.unique(
        history.entries[: history.count, ROW], return_inverse=True, return_counts=True
    )
    # Favourites are played far more often, but say little more about a typical action.
    weights = 1 / (1 + plays[actions] / _TYPICAL_PLAYS)
    outcomes = (history.outcomes[: history.count, REWARD] - belief.centre) / belief.scale
    if not belief.binary:
        return float(np.average(outcomes, weights=weights))
    features = locate_all(belief.contexts, *history.contexts(history.latest()[-64:]))[0]
    rate = (weights @ outcomes + 0.5) / (weights.sum() + 1)
    return NormalDist().inv_cdf(float(rate)) * math.sqrt(1 + np.mean(features**2 @ belief.own.prior))
