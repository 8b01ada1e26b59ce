"""Carries weights and sufficient statistics into another basis, by least squares on the history's rows."""

import numpy as np

from kwikbandit.core.arrays import Float32s, Floats
from kwikbandit.models.design import DesignMatrix, Layout, MeanWeights
from kwikbandit.models.posterior import Posterior, action_width
from kwikbandit.models.sufficient_statistics import JITTER, Statistics

_SAMPLE = 2048
_DISTRUST = 1e-3
"""The weight of the older rows' spread in the ridge of `_map_for_older_rows`."""


def feature_map(old: Float32s, new: Float32s, ridge: float = 1e-6) -> Floats:
    """The matrix that takes old features closest to the new ones."""
    source = old.astype(float)
    gram = source.T @ source + ridge * len(source) * np.eye(old.shape[1])
    return np.asarray(np.linalg.solve(gram, source.T @ new), float)


def _map_for_older_rows(old: Float32s, new: Float32s, older: Statistics) -> Floats:
    """`feature_map` for rows that may be unlike the history's, as they are in any feature that follows time.

    A feature such as the day can be constant in the history but not in the older rows, and least squares
    would then take it for the constant. So the intercept is fitted apart, and a ridge keeps the slopes from
    reaching far along directions in which only the older rows vary.
    """
    old_mean, new_mean = old.mean(axis=0, dtype=float), new.mean(axis=0, dtype=float)
    centred = old - old_mean
    centring = np.eye(len(old_mean))
    centring[0] -= old_mean
    gram = older.grams.sum(axis=0, dtype=float)
    spread = centring.T @ gram @ centring / max(gram[0, 0], 1.0)
    ridge = _DISTRUST * np.diag(np.abs(np.diag(spread))) + 1e-6 * np.eye(len(old_mean))
    mapping = centring @ np.linalg.solve(centred.T @ centred / len(old) + ridge, centred.T @ new / len(old))
    mapping[0] += new_mean
    return mapping


def action_map(old: Layout, new: Layout, before: DesignMatrix, after: DesignMatrix) -> Floats:
    """`feature_map` for the features of actions, before they are centred."""
    if new.actions is old.actions:
        return np.eye(new.action_size)
    mapping = feature_map(
        before.thinned(_SAMPLE).embeddings - old.actions.offset[: old.action_size],
        after.thinned(_SAMPLE).embeddings - new.actions.offset[: new.action_size],
    )
    mapping[:, :1] = mapping[:1] = 0
    return mapping


def move_weights(
    mean_weights: MeanWeights,
    before: DesignMatrix,
    after: DesignMatrix,
    actions: Floats,
    *,
    same_actions: bool,
) -> MeanWeights:
    """The mean weights in the new basis that give about the same scores. `actions` is from `action_map`."""
    backwards = feature_map(after.thinned(_SAMPLE).features, before.thinned(_SAMPLE).features, 1e-3)
    block_embeddings = mean_weights.block_embeddings
    crossed = backwards @ mean_weights.crossed
    if not same_actions:
        block_embeddings = block_embeddings @ actions
        crossed = crossed @ np.linalg.pinv(actions.T, 1e-2)
        block_embeddings[after.blocks] = after.embeddings
        block_embeddings[0] = 0
    return MeanWeights(
        backwards @ mean_weights.shared, crossed, mean_weights.own @ backwards.T, block_embeddings
    )


def move_token_weights(posterior: Posterior, new: Layout, actions: Floats) -> None:
    mapping = np.zeros((action_width(posterior.action_basis), action_width(new.actions)))
    mapping[: len(actions), : new.action_size] = actions
    posterior.tokens.move(mapping)


def retired_statistics(
    posterior: Posterior, stats: Statistics, before: DesignMatrix, mean_weights: MeanWeights
) -> Statistics:
    """The statistics of the rewards that the history no longer holds."""
    stats = stats.with_blocks(len(stats.grams) - 1)
    diagonals = np.einsum("bjj->bj", stats.grams)
    diagonals *= 1 + 4 * JITTER
    return stats.with_unpooled(
        stats.add(posterior.history, before, mean_weights, -1), mean_weights.shared, mean_weights.crossed
    )


def move_statistics(
    stats: Statistics, before: DesignMatrix, after: DesignMatrix, actions: Floats, crossed: Floats
) -> Statistics:
    """The statistics in the new basis, as far as it can express them. `crossed` stays their solution."""
    contexts = _map_for_older_rows(before.thinned(_SAMPLE).features, after.thinned(_SAMPLE).features, stats)
    grams = np.empty((len(stats.grams), *[contexts.shape[1]] * 2), np.float32)
    # One block at a time stays in the processor's cache.
    for block, gram in enumerate(stats.grams):
        grams[block] = contexts.T @ gram.astype(float) @ contexts
    crossed_grams = actions.T @ np.tensordot(contexts.T**2, stats.crossed_grams, 1) @ actions
    return Statistics(
        grams, stats.information @ contexts, crossed_grams, np.einsum("jkl,jl->jk", crossed_grams, crossed)
    )
