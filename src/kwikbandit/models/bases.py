"""Fitting the bases of contexts and of actions to what the model has seen."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kwikbandit.catalogue.catalogue import Catalogue
from kwikbandit.core.arrays import Floats, Ints, Words
from kwikbandit.core.stateful import Stateful
from kwikbandit.features.basis import Basis, locate_all
from kwikbandit.features.fitting import Plan, fit_basis, input_relevance
from kwikbandit.features.reading import EMPTY
from kwikbandit.features.vocabulary import Sample
from kwikbandit.models.belief import BLOCK, Belief
from kwikbandit.models.history import REWARD, ROW, SURPRISE, History

_SAMPLE = 1024
_WIDE, _NARROW, _MOST_LINEAR, _MOST_TRAITS = 128, 96, 192, 48
"""Numbers of features, with the constant."""
_MANY_ACTIONS = 256
_WORTH_WIDTH = 1.5
"""The prior variance of kernel weights from which more of them pay."""
_HALF_VARIETY = 4
_LEAST_SURPRISE = 0.07
_SHARED_RELEVANCE = 0.5
"""What moves all actions alike matters less to a choice."""


@dataclass(frozen=True)
class Shape(Stateful):
    """What kind of model a policy wants."""

    curved: bool
    """Whether it has kernel features."""
    probit: bool
    """Whether rewards at the ends of their range get the probit link, rather than square loss."""


def _relevance(belief: Belief, history: History, rows: Ints) -> list[tuple[Words, Floats] | None]:
    """The relevance of the inputs of contexts, and of actions, at some rows of the history."""
    if len(rows) < 16:
        return [None, None]
    contexts, span, rows = belief.contexts, belief.crossed.count, rows[:256]
    features = locate_all(contexts, *history.contexts(rows))[0]
    embeddings = locate_all(belief.traits, *history.action_features(rows))[0]
    blocks = belief.actions[history.entries[rows, ROW], BLOCK].astype(np.int64)
    weights = np.zeros_like(features)
    weights[blocks > 0] = belief.own.means[blocks[blocks > 0] - 1]
    weights[:, 1 : 1 + span] += embeddings @ belief.crossed.means.T
    weights[:, : len(belief.shared.prior)] += _SHARED_RELEVANCE * belief.shared.means[0]
    queries = features[:, 1 : 1 + span] @ belief.crossed.means + belief.general.means.sum(axis=0)
    return [input_relevance(contexts, features, weights), input_relevance(belief.traits, embeddings, queries)]


def trait_sample(belief: Belief, history: History, catalogue: Catalogue) -> Sample:
    """The distinct features of some actions of the catalogue and of the latest rewards."""
    parts = [history.action_features(history.latest())]
    if catalogue.has_features:
        rows = _generator(belief).choice(len(catalogue.ids), min(len(catalogue.ids), _SAMPLE), replace=False)
        parts += [Sample(seen.words, seen.starts) for _, seen in catalogue.packed_features(np.sort(rows))]
    distinct = dict.fromkeys(
        words[start:end].tobytes()
        for words, starts in parts
        for start, end in pairwise(starts.tolist())
        if end > start + 1
    ) or {EMPTY.packed: None}
    starts = np.cumsum([0, *(len(packed) // 8 for packed in distinct)])
    return Sample(np.frombuffer(bytearray().join(distinct), np.uint64), starts)


def fit_contexts(belief: Belief, history: History, actions: int, shape: Shape, *, keep_tokens: bool) -> Basis:
    """A basis for the contexts in the history, stretched along what the belief has found to matter."""
    rng = _generator(belief)
    rows = rng.permutation(history.count)[:_SAMPLE]
    rewards = history.outcomes[rows, REWARD]
    # Scoring and memory grow with the actions, so more of them get fewer features each.
    few = actions <= _MANY_ACTIONS
    size = _WIDE if few and belief.curved_prior > _WORTH_WIDTH else _NARROW
    groups = np.where(rewards > rewards.mean(), history.entries[rows, ROW], -1)
    plan = Plan(
        most_linear=(_MOST_LINEAR if few else size) - 1,
        most_features=size,
        landmarks=size if shape.curved else 0,
        relevance=_relevance(belief, history, rows)[0],
        successes=_successes(history),
        groups=groups,
        variety=_variety(groups) if belief.binary and size == _WIDE else 0.0,
        surprise=history.outcomes[rows, SURPRISE] + _LEAST_SURPRISE,
        keep=belief.contexts if keep_tokens else None,
    )
    return fit_basis(history.contexts(rows), plan, rng)


def fit_traits(belief: Belief, history: History, catalogue: Catalogue, *, keep_tokens: bool) -> Basis:
    """The same for the features of actions. If they have none, it is the basis in use."""
    rng, sample = _generator(belief), trait_sample(belief, history, catalogue)
    if len(sample.words) == 1:
        return belief.traits
    relevance = _relevance(belief, history, rng.permutation(history.count))[1]
    keep = belief.traits if keep_tokens else None
    return fit_basis(sample, Plan(_MOST_TRAITS - 1, 0, 0, relevance, _successes(history), keep=keep), rng)


def _variety(groups: Ints) -> float:
    """0 if one action has all the good rewards, nearing 1 as they are spread over more."""
    sizes = np.unique(groups[groups >= 0], return_counts=True)[1]
    rivals = (sizes.sum() ** 2 + 1) / (np.sum(sizes**2) + 1) - 1
    return float(rivals / (rivals + _HALF_VARIETY))


def _successes(history: History) -> int:
    rewards = history.outcomes[: history.count, REWARD]
    return int(np.count_nonzero(rewards * history.count > rewards.sum()))


def _generator(belief: Belief) -> np.random.Generator:
    """Fixed by the data alone, so that the same rewards always give the same model."""
    return np.random.default_rng(belief.learned)
