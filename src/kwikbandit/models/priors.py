"""Learns which fields matter, by empirical Bayes: a prior variance for each group of weights.

A group's standard deviation has a spike-and-slab prior (Mitchell and Beauchamp, 1988) on `GRID`.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kwikbandit.core.arrays import Flags, Float32s, Floats, Ints, Uint64s
from kwikbandit.features.basis import CONSTANT, KERNEL
from kwikbandit.models.design import AGE_GROUP, POSITION_GROUP, Layout, MeanWeights
from kwikbandit.models.hyperparameters import Hyperparameters
from kwikbandit.models.posterior import BIAS_INFORMATION, BIAS_PRECISION, BLOCK
from kwikbandit.models.solving import Cavity, Solution, Variances

GRID = np.append(0, 0.0125 * 2.0 ** np.arange(11))
"""The standard deviations that a group of weights may have."""
INTERCEPT_VARIANCE = 9.0
_POSITION_VARIANCE = 0.25
_MOST_CROSSED = 48
_MOST_BIASES = 4096
_VARIANCES = GRID[:, None, None].astype(np.float32) ** 2


class ScalePosterior(NamedTuple):
    """The posterior of the standard deviation of each column's group."""

    deviations: Floats
    """Its mean."""
    probabilities: Floats
    """The probability that it is not 0."""


def log_evidence(cavity: Cavity, *, contrasts: bool) -> Floats:
    """The log marginal likelihood of each column's weights under each of `GRID`, less that under 0.

    A weight with precision s, information q and prior variance v adds (v q^2 / (1 + v s) - log(1 + v s)) / 2
    (Tipping and Faul, 2003). With `contrasts`, the mean that the rows share is integrated out, as in
    restricted maximum likelihood (Patterson and Thompson, 1971).
    """
    precisions, information = (np.atleast_2d(each).astype(np.float32) for each in cavity)
    if contrasts:
        information -= precisions * (
            information.sum(axis=0) / (precisions.sum(axis=0) + 1 / INTERCEPT_VARIANCE)
        )
    shares = 1 / (1 + _VARIANCES * precisions)
    twice = (_VARIANCES * information**2 * shares + np.log(shares)).sum(axis=1, dtype=float)
    if contrasts:
        total = 1 + INTERCEPT_VARIANCE * np.einsum("gaj,aj->gj", shares, precisions)
        twice += INTERCEPT_VARIANCE * np.einsum("gaj,aj->gj", shares, information) ** 2 / total - np.log(
            total
        )
    evidence: Floats = 0.5 * (twice - twice[0])
    return evidence


@functools.cache
def _hyperpriors(
    hyper: Hyperparameters, shares: tuple[float, ...], odds: tuple[float, ...]
) -> tuple[Floats, Floats]:
    """The priors over `GRID`, one for each share of groups that matter and each slab, with their log odds."""
    octaves = np.log2(GRID[1:])
    slabs = np.exp(-0.5 * (octaves - octaves[:, None]) ** 2 / 0.6)
    slabs /= slabs.sum(axis=1, keepdims=True)
    sizes = np.exp(-0.5 * ((octaves - np.log2(hyper.usual_effect)) / hyper.effect_octaves) ** 2)
    sizes = sizes / sizes.sum() + hyper.strong_effects * (GRID[1:] > hyper.usual_effect)
    priors = np.vstack([np.column_stack([np.full(len(slabs), 1 - share), share * slabs]) for share in shares])
    return priors, np.log(np.outer(odds, sizes)).ravel()


def spike_and_slab(
    evidence: Floats, groups: Ints, hyper: Hyperparameters, shares: tuple[float, ...], odds: tuple[float, ...]
) -> ScalePosterior:
    """A spike-and-slab posterior for each column, whose groups share the odds and the size of the slab."""
    count = groups.max(initial=-1) + 1
    cells = groups + count * np.arange(len(GRID))[:, None]
    totals = np.bincount(cells.ravel(), evidence.ravel(), count * len(GRID)).reshape(len(GRID), count)
    likelihoods = np.exp(np.maximum(totals - totals.max(axis=0), -200))
    priors, log_odds = _hyperpriors(hyper, shares, odds)
    marginals = priors @ likelihoods + 1e-300
    log_odds = log_odds + np.log(marginals).sum(axis=1)
    posterior = likelihoods * (priors.T @ (np.exp(log_odds - log_odds.max())[:, None] / marginals))
    posterior /= posterior.sum(axis=0)
    return ScalePosterior((GRID @ posterior)[groups], 1 - posterior[0, groups])


def _numbered(groups: Uint64s | Ints) -> Ints:
    return np.unique(groups, return_inverse=True)[1]


def _infer_by_group(evidence: Floats, groups: Uint64s, hyper: Hyperparameters) -> ScalePosterior:
    """`spike_and_slab` for the fields together, and for the constant, the kernel and age each alone."""
    scales = ScalePosterior(np.zeros(len(groups)), np.zeros(len(groups)))
    is_field = ~np.isin(groups, [CONSTANT, KERNEL, AGE_GROUP, POSITION_GROUP])
    for chosen, prior, shares, odds in (
        (is_field, hyper, hyper.field_shares, hyper.share_odds),
        (groups == CONSTANT, replace(hyper, usual_effect=hyper.usual_bias), (1.0,), (1.0,)),
        (groups == KERNEL, hyper, (0.2,), (1.0,)),
        (groups == AGE_GROUP, hyper, (0.2 * hyper.age,), (1.0,)),
    ):
        if chosen.any():
            found = spike_and_slab(evidence[:, chosen], _numbered(groups[chosen]), prior, shares, odds)
            scales.deviations[chosen], scales.probabilities[chosen] = found
    return scales


def _stepped(
    old: Floats, deviations: Floats, precisions: Floats, groups: Ints, hyper: Hyperparameters
) -> Floats:
    """Move the variances towards `deviations` squared by a bounded factor, and set negligible ones to 0."""
    variances = np.maximum(deviations**2, old / hyper.largest_step**2)
    variances = np.minimum(variances, np.maximum(old, hyper.usual_effect**2) * hyper.largest_step**2)
    sharpest = np.zeros(groups.max(initial=-1) + 1)
    np.maximum.at(sharpest, groups, precisions)
    return np.where(variances * sharpest[groups] > hyper.negligible, variances, 0)


def _contrast_precisions(precisions: Floats) -> Floats:
    """For each column, the geometric mean of the two highest precisions.

    The highest alone overstates what own weights add: the shared weights can fit one action as well.
    """
    highest = np.sort(precisions, axis=0)[-2:]
    return np.asarray(np.sqrt(highest.max(axis=0, initial=0) * highest[:1].sum(axis=0)))


class Tuning(NamedTuple):
    variances: Variances
    matters: Flags
    """The features that probably change the best action."""
    omitted: Floats
    """The expected variance of each feature's weights that are left out."""


def tune(solution: Solution, actions: Float32s, layout: Layout, hyper: Hyperparameters) -> Tuning:
    """Variances that suit the data better. `actions` is the table of a posterior."""
    blockless = actions[(actions[:, BIAS_PRECISION] > 0) & (actions[:, BLOCK] == 0)][:_MOST_BIASES]
    biases = Cavity(
        blockless[:, [BIAS_PRECISION]].astype(float), blockless[:, [BIAS_INFORMATION]].astype(float)
    )
    keys, old, first_extra = layout.groups, solution.variances, layout.contexts.size
    groups = _numbered(keys)
    evidence = log_evidence(solution.own_cavity, contrasts=True)
    evidence[:, :1] += log_evidence(biases, contrasts=False)
    own_scales = _infer_by_group(evidence, keys, hyper)
    own_scales.deviations[first_extra:] = 0
    own = _stepped(
        old.own, own_scales.deviations, _contrast_precisions(solution.own_cavity.precisions), groups, hyper
    )
    own[0] = max(own_scales.deviations[0] ** 2, old.own[0] / hyper.largest_step**2, hyper.least_bias**2)
    # A slot multiplies the click rate, which no shared weight can do exactly. Without own weights for slots,
    # a list could stay in its first order.
    own[keys == POSITION_GROUP] = (hyper.position_spread * solution.shared[keys == POSITION_GROUP]) ** 2
    scales = _infer_by_group(log_evidence(solution.shared_cavity, contrasts=False), keys, hyper)
    shared = _stepped(old.shared, scales.deviations, solution.shared_cavity.precisions, groups, hyper)
    shared[0] = INTERCEPT_VARIANCE
    shared[keys == POSITION_GROUP] = _POSITION_VARIANCE
    crossed = old.crossed
    matters = own_scales.probabilities > 0.5
    if crossed.size:
        crossed, crossed_matters = _tune_crossed(solution, layout, groups, hyper)
        matters |= crossed_matters
    omitted = own_scales.deviations**2 * (own == 0) + scales.deviations**2 * (shared == 0)
    return Tuning(Variances(own, shared, crossed), matters, omitted)


def _tune_crossed(
    solution: Solution, layout: Layout, groups: Ints, hyper: Hyperparameters
) -> tuple[Floats, Flags]:
    """Each pair of a field of the context and a field of the actions is a group."""
    action_groups = _numbered(layout.actions.groups[1:])
    variances = np.zeros_like(solution.crossed)
    matters = np.zeros(len(groups), bool)
    for lines, shares, odds in (
        (slice(0, 1), (0.3, 0.95), (0.5, 0.5)),
        (slice(1, layout.contexts.size), hyper.field_shares, hyper.share_odds),
    ):
        cavity = Cavity(*(each[lines, 1:].ravel() for each in solution.crossed_cavity))
        pairs = _numbered((groups[lines, None] * len(action_groups) + action_groups).ravel())
        scales = spike_and_slab(log_evidence(cavity, contrasts=False), pairs, hyper, shares, odds)
        old = solution.variances.crossed[lines, 1:]
        stepped = _stepped(old.ravel(), scales.deviations, cavity.precisions, pairs, hyper)
        variances[lines, 1:] = stepped.reshape(old.shape)
        matters[lines] = (scales.probabilities > 0.5).reshape(old.shape).any(axis=1)
    return strongest_crossed(variances, solution.crossed_cavity.precisions), matters


def are_alike(old: Variances, new: Variances) -> bool:
    """Whether the same weights are in use, with variances that differ by less than a factor of 2."""
    return all(np.all((one <= 2 * other) & (other <= 2 * one)) for one, other in zip(old, new, strict=True))


def strongest_crossed(variances: Floats, precisions: Floats) -> Floats:
    """Only so many features of the context are crossed, since each costs a covariance."""
    strengths = np.sum(variances * precisions, axis=1)
    strengths[0] = np.inf
    variances[np.argsort(-strengths, kind="stable")[_MOST_CROSSED:]] = 0
    return variances


def first_variances(
    layout: Layout, mean_squares: Floats, deviations: tuple[float, float, float]
) -> Variances:
    """The initial prior variances. `mean_squares` are the mean squares of the features."""
    keys = layout.groups
    (bias, linear, kernel) = deviations
    is_linear = (np.arange(len(keys)) < layout.contexts.linear_size) & (keys != CONSTANT)
    per_field = is_linear / max(mean_squares[is_linear].sum(), 1)
    own = bias**2 * (keys == CONSTANT) + linear**2 * per_field + kernel**2 * (keys == KERNEL)
    shared = (
        0.1 * per_field
        + INTERCEPT_VARIANCE * (keys == CONSTANT)
        + _POSITION_VARIANCE * (keys == POSITION_GROUP)
    )
    per_action_field = (np.arange(layout.action_size) > 0) / len(np.unique(layout.actions.groups))
    crossed = np.outer(0.5 * per_field + 0.2 * (keys == CONSTANT), per_action_field)
    return Variances(own, shared, strongest_crossed(crossed, mean_squares[:, None]))


def carried(variances: Variances, old: Layout, new: Layout, mean_weights: MeanWeights) -> Variances:
    """The same variances in another layout. A new group gets the mean square of its mean weights."""
    lines = _matches(old.groups, new.groups)
    columns = _matches(old.actions.groups, new.actions.groups)
    columns = np.where(columns < old.action_size, columns, -1)[: new.action_size]
    own = mean_weights.own[1:] - mean_weights.block_embeddings[1:] @ mean_weights.crossed.T
    groups = _numbered(new.groups)
    squares = np.column_stack(
        [np.sum(own**2, axis=0) / max(len(own), 1), mean_weights.shared**2, mean_weights.crossed**2]
    )
    same_group = groups == groups[:, None]
    implied = np.minimum(same_group @ squares / same_group.sum(axis=1)[:, None], GRID[-1] ** 2)
    implied[implied < GRID[1] ** 2] = 0
    own, shared = (np.where(lines < 0, implied[:, part], variances[part][lines]) for part in range(2))
    shared[new.groups == POSITION_GROUP] = _POSITION_VARIANCE
    crossed = np.pad(variances.crossed, (0, 1))[lines][:, columns]
    crossed = np.where((lines[:, None] < 0) | (columns < 0), implied[:, 2:], crossed)
    return Variances(own, shared, strongest_crossed(crossed, np.ones(1)))


def _matches(old: Uint64s, new: Uint64s) -> Ints:
    """For each of `new`, the first place of the same key in `old`, or -1."""
    places = {key: place for place, key in reversed(list(enumerate(old.tolist())))}
    return np.array([places.get(key, -1) for key in new.tolist()], np.int64)
