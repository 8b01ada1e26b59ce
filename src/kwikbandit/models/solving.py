"""Solves for the shared, crossed and own weights jointly, from their priors and the statistics."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from kwikbandit.core.arrays import Float32s, Floats, Ints
from kwikbandit.models.sufficient_statistics import JITTER, Statistics, UnpooledRows
from kwikbandit.processes.threads import in_parallel

_Matrices = TypeVar("_Matrices", Floats, Float32s)
_STEPS = 30
"""The most steps of conjugate gradients."""
_CHUNK_CELLS = 1 << 16
"""Blocks are solved a few at a time, so that their matrices stay in the processor's cache."""


class Variances(NamedTuple):
    """The prior variance of each weight. A weight with none is left out."""

    own: Floats
    shared: Floats
    crossed: Floats
    """A row for each feature of the context, and a column for each of an action."""


class Cavity(NamedTuple):
    """Each weight's precision and information with its own prior removed, and the others integrated out.

    These are the sparsity and quality factors s and q of Tipping and Faul (2003).
    """

    precisions: Floats
    information: Floats


class Solution(NamedTuple):
    """The posterior. The arrays of blocks have a line for each, except block 0.

    Block 0 of the statistics pools the actions that have none. A *root* is a square root of a covariance.
    """

    variances: Variances
    block_embeddings: Floats
    shared: Floats
    shared_variances: Floats
    crossed: Floats
    crossed_roots: Floats
    active: Ints
    means: Floats
    roots: Float32s
    """Each block's mean and covariance root, of its crossed and own weights on the active features."""
    own_cavity: Cavity
    """The cavity of the sum of the shared and the own weight."""
    shared_cavity: Cavity
    crossed_cavity: Cavity


def covariance_roots(grams: Floats, variances: Floats) -> Floats:
    """R with R R' = (gram + diag(1 / variances))^-1, for each of a stack. Variances may be 0."""
    deviations = np.sqrt(variances)[..., None]
    # Scaled so that the prior is the identity, the matrix is safely positive.
    scaled = grams * deviations
    scaled *= deviations.mT
    np.einsum("...jj->...j", scaled)[...] += 1
    inverse = _invert_lower(np.asarray(np.linalg.cholesky(scaled), float))
    inverse *= deviations.mT
    return inverse.mT


def _invert_lower(matrices: Floats) -> Floats:
    """Invert triangular matrices in place, by halves. NumPy's general inverse takes several times as long."""
    half = matrices.shape[-1] // 2
    if half < 8:
        matrices[:] = np.linalg.inv(matrices)
    else:
        upper, lower = _invert_lower(matrices[..., :half, :half]), _invert_lower(matrices[..., half:, half:])
        matrices[..., half:, :half] = -(lower @ matrices[..., half:, :half] @ upper)
    return matrices


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _cavity(curvatures: Floats, slopes: Floats, variances: Floats) -> Cavity:
    """s = S / (1 - v S) and q = Q / (1 - v S), from the marginal likelihood's curvature S and slope Q."""
    curvatures = np.maximum(curvatures, 0)
    share = np.maximum(1 - variances * curvatures, 1e-12)
    return Cavity(curvatures / share, slopes / share)


def _exact_rows(grams: Float32s, features: Ints) -> Floats:
    """These rows of Gram matrices in double precision, made safely positive."""
    exact = _taken(grams, features, 1).astype(float)
    exact[:, np.arange(len(features)), features] *= 1 + JITTER
    return exact


def _taken(matrices: _Matrices, places: Ints, axis: int) -> _Matrices:
    """`take` of sorted places, without a copy if they are the first ones."""
    if places[-1] == len(places) - 1:
        return matrices[(slice(None),) * axis + (slice(len(places)),)]
    return matrices.take(places, axis)


def _in_chunks(work: Callable[[slice], None], blocks: int, cells: int) -> None:
    step = max(_CHUNK_CELLS // cells, 1)

    def run(first: int, stop: int) -> None:
        for chunk in range(first, stop):
            work(slice(chunk * step, (chunk + 1) * step))

    in_parallel(run, -(-blocks // step), 2)


class _Reduced(NamedTuple):
    """The blocks' statistics with their own weights integrated out, and those weights' covariance roots."""

    rows: Float32s
    """Only the Gram matrices' rows for features that have a weight. In noisy contexts these are few."""
    total: Floats
    """The sum of `rows` over the blocks, taken before they were rounded."""
    diagonals: Floats
    information: Floats
    roots: Float32s


def _integrate_out(stats: Statistics, own: Floats, active: Ints, used: Ints) -> _Reduced:
    """Integrate each block's own weights out by the Schur complement. `used` includes `active`."""
    count, size = stats.information.shape
    totals: dict[int, Floats] = {}
    reduced = np.empty((count, len(used), size), np.float32)
    diagonals = np.einsum("bjj->bj", stats.grams).astype(float) * (1 + JITTER)
    information = stats.information.copy()
    roots = np.empty((count, len(active), len(active)), np.float32)
    # Block 0 has no own weights.
    priors = np.outer(np.arange(count) > 0, own[active])
    active_in_used = np.searchsorted(used, active)

    def integrate(blocks: slice) -> None:
        rows = _exact_rows(stats.grams[blocks], used)
        active_rows = _taken(rows, active_in_used, 1)
        roots[blocks] = exact_roots = covariance_roots(_taken(active_rows, active, 2), priors[blocks])
        absorbed = exact_roots.mT @ active_rows
        information[blocks] -= _times(absorbed.mT, _times(exact_roots.mT, information[blocks, active]))
        diagonals[blocks] -= np.einsum("baj,baj->bj", absorbed, absorbed)
        columns = _taken(absorbed, used, 2).mT
        rows -= columns @ absorbed if len(active) > 1 else columns * absorbed
        reduced[blocks] = rows
        totals[blocks.start] = rows.sum(axis=0)

    _in_chunks(integrate, count, size * len(used))
    total = sum((totals[start] for start in sorted(totals)), np.zeros((len(used), size)))
    return _Reduced(reduced, total, np.maximum(diagonals, 0), information, roots)


def solve(
    stats: Statistics, block_embeddings: Floats, unpooled: UnpooledRows, variances: Variances, noise: float
) -> Solution:
    """The Gaussian posterior of all weights.

    The own weights are integrated out block by block. That leaves a linear system for the others, whose
    unknown is a matrix: the shared weights in column 0, and then the crossed weights.
    """
    size, width = variances.crossed.shape
    own, shared_prior, crossed_prior = (each / noise for each in variances)
    lines = np.flatnonzero(crossed_prior.any(axis=1))
    active = np.union1d(np.flatnonzero(own), lines)
    used = np.union1d(np.flatnonzero(shared_prior), active)
    reduced_rows, shared_rows, curvatures, information, roots = _integrate_out(stats, own, active, used)
    shared_rows += unpooled.gram[used]
    shared_root = covariance_roots(shared_rows[:, used], shared_prior[used])
    shared_remaining = curvatures.sum(axis=0) + np.diag(unpooled.gram)
    shared_remaining -= np.sum((shared_root.T @ shared_rows) ** 2, axis=0)
    pairs = (block_embeddings[:, :, None] * block_embeddings[:, None]).reshape(len(block_embeddings), -1)
    crossed_grams = (
        (curvatures.T @ pairs).reshape(size, width, width) + stats.crossed_grams + unpooled.crossed_grams
    )
    crossed_roots = covariance_roots(crossed_grams[lines], crossed_prior[lines])

    def reduced(weights: Floats) -> Floats:
        """Each block's gram, less what its own weights absorb, times the weights that it inherits."""
        inherited = weights[used, 0] + block_embeddings @ weights[used, 1:].T
        return np.asarray((inherited.astype(np.float32)[:, None] @ reduced_rows)[:, 0], float)

    def gathered(by_block: Floats, crossed: Floats, residuals: Floats) -> Floats:
        """Sum the terms of the blocks, crossed statistics and unpooled rows, in the unknown's shape."""
        from_rows = unpooled.information(residuals)
        return np.column_stack(
            [by_block.sum(axis=0) + from_rows[0], by_block.T @ block_embeddings + crossed + from_rows[1]]
        )

    def curvature(weights: Floats) -> Floats:
        """The data's precision matrix times `weights`."""
        predicted = unpooled.predict(weights[:, 0], weights[:, 1:])
        return gathered(reduced(weights), _times(stats.crossed_grams, weights[:, 1:]), predicted)

    def precondition(slopes: Floats) -> Floats:
        """Solve as if the shared weights and each line of the crossed weights were independent."""
        steps = np.zeros_like(slopes)
        steps[used, 0] = shared_root @ (slopes[used, 0] @ shared_root)
        steps[lines, 1:] = _times(crossed_roots, _times(crossed_roots.mT, slopes[lines, 1:]))
        return steps

    prior = np.column_stack([shared_prior, crossed_prior])
    right_side = gathered(information, stats.crossed_information, unpooled.targets)
    if len(lines):
        inverse = np.divide(1, prior, np.zeros_like(prior), where=prior > 0)
        weights = _conjugate_gradients(
            lambda each: curvature(each) + inverse * each, precondition, right_side
        )
    else:
        weights = precondition(right_side)
    shared = weights[:, 0]
    crossed = weights[:, 1:]
    taken = reduced(weights)
    slopes = right_side - gathered(
        taken, _times(stats.crossed_grams, crossed), unpooled.predict(shared, crossed)
    )

    # Back-substitute for the own weights, then find every weight's cavity for `priors.tune`.
    own_slopes = (information - taken)[1:]
    curvatures = curvatures[1:]
    roots = roots[1:]
    means = (own * own_slopes + block_embeddings[1:] @ crossed.T)[:, active]
    crossed_remaining = np.einsum("jkk->jk", crossed_grams).copy()
    if len(lines):
        crossed_remaining[lines] -= np.sum((crossed_roots.mT @ crossed_grams[lines]) ** 2, axis=1)
        # What the other actions leave open about the crossed weights adds to each block's prior.
        inherited = np.zeros_like(curvatures)
        inherited[:, lines] = np.sum((block_embeddings[1:] @ crossed_roots) ** 2, axis=2).T
        unexplained = np.maximum(1 - inherited * curvatures, 0.01)
        priors = (own + inherited / unexplained)[:, active]

        def widen(blocks: slice) -> None:
            grams = _taken(_exact_rows(stats.grams[1:][blocks], active), active, 2)
            roots[blocks] = covariance_roots(grams, priors[blocks])

        _in_chunks(widen, len(roots), size * len(active))
        curvatures = curvatures * unexplained
    own_cavity = _cavity(curvatures, own_slopes, own)
    cavities = [
        Cavity(own_cavity.precisions, own_cavity.information + own_cavity.precisions * shared),
        _cavity(shared_remaining, slopes[:, 0], shared_prior),
        _cavity(crossed_remaining, slopes[:, 1:], crossed_prior),
    ]
    deviation = np.sqrt(noise)
    shared_variances = np.zeros(size)
    shared_variances[used] = noise * np.sum(shared_root**2, axis=1)
    own_cavity, shared_cavity, crossed_cavity = (
        Cavity(each[0] / noise, each[1] / noise) for each in cavities
    )
    return Solution(
        variances=variances,
        block_embeddings=block_embeddings[1:],
        shared=shared,
        shared_variances=shared_variances,
        crossed=crossed,
        crossed_roots=deviation * crossed_roots,
        active=active,
        means=means,
        roots=np.multiply(roots, deviation, out=roots, casting="same_kind"),
        own_cavity=own_cavity,
        shared_cavity=shared_cavity,
        crossed_cavity=crossed_cavity,
    )


def _conjugate_gradients(
    times: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], right_side: Floats
) -> Floats:
    """Solve `times(x) = right_side` by preconditioned conjugate gradients (Hestenes and Stiefel, 1952)."""
    solution = np.zeros_like(right_side)
    residual = right_side.copy()
    direction = precondition(residual)
    size = first = np.vdot(residual, direction)
    for _ in range(_STEPS):
        if size <= 1e-7 * first:
            break
        image = times(direction)
        step = size / np.vdot(direction, image)
        solution += step * direction
        residual -= step * image
        preconditioned = precondition(residual)
        previous = size
        size = np.vdot(residual, preconditioned)
        direction = preconditioned + size / previous * direction
    return solution
