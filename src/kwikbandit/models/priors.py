"""The prior variance of each group of weights, and learning it from the belief."""

from collections.abc import Iterator

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Singles
from kwikbandit.core.lanes import padded
from kwikbandit.features.basis import Basis
from kwikbandit.models.belief import BIAS, BIAS_PRECISION, BLOCK, Belief, usual_token_share
from kwikbandit.models.blocks import Blocks, reweigh
from kwikbandit.models.weights import MEAN, PRECISION

# Per weight: the variance where rewards hardly depend on the context, where they are all but certain
# given it, and the limits of what may be learned. The order is part of the file format.
FLAT, SHARP, _LEAST, _MOST = np.array(
    [
        (0.15, 4, 0.1, 8),  # an action's bias
        (0.1, 24, 0.003, 400),  # its linear weights
        (0.06, 48, 1e-4, 400),  # its kernel weights
        (0.3, 4, 1e-3, 4),  # its sparse weights
        (0.01, 0.05, 1e-3, 16),  # the trend
        (0.3, 0.5, 0.1, 4),  # the shared intercept
        (0.1, 0.1, 0.003, 4),  # shared effects of the context
        (2, 4, 0.5, 32),  # the context crossed with action features
        (0.15, 0.5, 0.1, 16),  # action features alone
        (0.3, 0.3, 1e-3, 4),  # shared sparse weights
    ],
    np.float32,
).T
_BIAS, _LINEAR, _CURVED, _SPARSE, _TREND, _INTERCEPT, _CONTEXT, _CROSS, _TRAITS, _SHARED_SPARSE = range(10)
_PADDING = len(FLAT)
_LONGEST_STEP, _INERTIA = 3.0, 2.0
_NICHE, _NICHES = 0.5, 3.0


def own_groups(contexts: Basis) -> Ints:
    sizes = [
        1,
        contexts.linear_size - 1,
        contexts.size - contexts.linear_size,
        len(contexts.offset) - contexts.size,
    ]
    return np.repeat([_BIAS, _LINEAR, _CURVED, _PADDING], sizes)


def shared_groups(contexts: Basis) -> Ints:
    width = padded(contexts.linear_size)
    size = min(width, contexts.size)
    return np.repeat([_INTERCEPT, _CONTEXT, _PADDING], [1, size - 1, width - size])


def general_groups(traits: Basis) -> Ints:
    return np.repeat([_CONTEXT, _TRAITS, _PADDING], [1, traits.size - 1, len(traits.offset) - traits.size])


def crossed_groups(traits: Basis) -> Ints:
    return np.repeat([_CONTEXT, _CROSS, _PADDING], [1, traits.size - 1, len(traits.offset) - traits.size])


def _parts(belief: Belief) -> list[tuple[Blocks, Ints]]:
    return [
        (belief.own, own_groups(belief.contexts)),
        (belief.shared, shared_groups(belief.contexts)),
        (belief.general, general_groups(belief.traits)),
        (belief.crossed, crossed_groups(belief.traits)),
    ]


def variances(priors: Singles, groups: Ints) -> Singles:
    return np.append(priors, np.float32(0))[groups]


def tune_priors(belief: Belief) -> None:
    """Move the priors towards those that make the data likeliest, keeping all that the data has said."""
    priors = _likelier_priors(belief)
    for blocks, groups in _parts(belief):
        prior = variances(priors, groups)
        for block in range(blocks.count):
            reweigh(blocks, block, 1.0, prior, belief.work.scratch)
        blocks.prior = prior
    for group, weights, used, share in _singles(belief):
        old, new = (
            1 / (given[group] * share) + weights[used, PRECISION] for given in (belief.priors, priors)
        )
        weights[used, MEAN] *= old / new
    set_priors(belief, priors)


def set_priors(belief: Belief, priors: Singles) -> None:
    belief.priors, belief.curved_prior, belief.trend.prior = priors.copy(), priors[_CURVED], priors[_TREND]
    belief.own_sparse.prior, belief.shared_sparse.prior = priors[_SPARSE], priors[_SHARED_SPARSE]


def _singles(belief: Belief) -> Iterator[tuple[int, Singles, Ints, float]]:
    """Each group of single weights: its table, the places with data, and their share of the group's prior."""
    biases = belief.actions[:, BIAS : BIAS_PRECISION + 1]
    played = np.flatnonzero(biases[:, PRECISION])
    yield _BIAS, biases, played[belief.actions[played, BLOCK] == 0], 1.0
    share = usual_token_share(belief)
    for group, weights in ((_SPARSE, belief.own_sparse), (_SHARED_SPARSE, belief.shared_sparse)):
        yield group, weights.table, weights.places(), share
    yield _TREND, belief.trend.table, np.arange(1), 1.0


def _likelier_priors(belief: Belief) -> Singles:
    """A damped step of MacKay's rule: a variance is the squared weights over their degrees of freedom."""
    squares, freedom = np.sum([_sums(*part) for part in _parts(belief)], axis=0)
    for group, weights, used, share in _singles(belief):
        means, precisions = weights[used].T
        prior = belief.priors[group] * share
        squares[group] += np.sum(means**2) / prior
        freedom[group] += np.sum(prior * precisions / (1 + prior * precisions))
    step = ((squares + _INERTIA) / (freedom + _INERTIA))[:_PADDING]
    stepped = belief.priors * np.clip(step, 1 / _LONGEST_STEP, _LONGEST_STEP)
    return bounded(stepped, belief)


def bounded(priors: Floats | Singles, belief: Belief) -> Singles:
    """Priors within their limits.

    The data speaks mostly of the favourite action. If that is the same in every context, the others must
    still be allowed a niche, the more so the fewer they are and so the cheaper it is to look.
    """
    least = _LEAST.copy()
    least[_LINEAR] = min(_NICHE, _NICHES / (belief.own.count + 1))
    return np.clip(priors, least, _MOST).astype(np.float32)


def _sums(blocks: Blocks, groups: Ints) -> Singles:
    """For each group, its squared means and the fall of its variances, in units of the prior."""
    means, roots = blocks.means[: blocks.count], blocks.roots[: blocks.count]
    prior = np.maximum(blocks.prior, 1e-30)
    squares = np.sum(means**2, axis=0) / prior
    freedom = np.maximum(blocks.count - np.einsum("bij,bij->i", roots, roots) / prior, 0)
    return np.array([np.bincount(groups, sums, _PADDING + 1) for sums in (squares, freedom)])
