"""Fitting a basis to a sample: which inputs matter, which directions to keep, where landmarks go."""

from dataclasses import dataclass

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Singles, Words
from kwikbandit.core.lanes import LANE, padded
from kwikbandit.features.basis import Basis, scale_all
from kwikbandit.features.vocabulary import Sample, choose_inputs

_TOKEN_WEIGHT = 1.3
"""A change of category then counts about as much as the difference between two typical numbers."""
_BANDWIDTH = 1.8
"""The mean squared distance between two rows of a sample that has no groups."""
_BANDWIDTHS, _SHRINKING = (0.7, 2.8), (0.25, 0.75)
"""That distance, and the power of `_discriminating`, at a `Plan.variety` of 0 and of 1."""
_FEATURES_A_TOKEN = 4
_MOST_TRUST = 0.96
_SUCCESSES_TO_TRUST, _SUCCESSES_AN_INPUT = 30, 0.12
_GROUP_PRIOR = 5
_LLOYD_STEPS = 2
_MOST_CELLS = 1 << 21
"""Caps rows times inputs, and with it the time that a fit takes."""
_JITTER = 1e-3


@dataclass(frozen=True)
class Plan:
    """How big a basis may be, and what earlier learning says about its sample."""

    most_linear: int
    most_features: int
    landmarks: int
    relevance: tuple[Words, Floats] | None = None
    """How much the reward was found to vary with the input of each key."""
    successes: int = 0
    """How many good rewards that finding rests on."""
    groups: Ints | None = None
    """For each row the action that did well on it, or -1."""
    variety: float = 0.0
    """From 0 if the groups are one, or tell little, towards 1 if they are many and distinct."""
    surprise: Floats | None = None
    """Landmarks go where this is high."""
    keep: Basis | None = None
    """A basis whose tokens must stay inputs."""


def fit_basis(sample: Sample, plan: Plan, rng: np.random.Generator) -> Basis:
    """A basis whose linear features have mean 0, and come in order of variance, on the sample."""
    basis = choose_inputs(sample, plan.keep)
    if not len(basis.keys):
        return basis
    rows = min(len(sample.starts) - 1, max(_MOST_CELLS // len(basis.keys), 256))
    inputs = scale_all(basis, sample.words, sample.starts[: rows + 1])
    tokens = np.count_nonzero(inputs[:, len(basis.scaling) :]) / rows
    most = int(min(len(basis.scaling) + _FEATURES_A_TOKEN * tokens + 2 * LANE, plan.most_linear))
    mean = inputs.mean(axis=0)
    inputs -= mean
    weights = _input_weights(basis, plan)
    directions = _principal_directions(inputs * weights, most, rng) * weights[:, None]
    if not directions.size:
        return basis
    bandwidth = _BANDWIDTH
    if plan.groups is not None:
        variety = plan.variety
        bandwidth = _BANDWIDTHS[0] ** (1 - variety) * _BANDWIDTHS[1] ** variety
        power = _SHRINKING[0] * (1 - variety) + _SHRINKING[1] * variety
        directions = directions @ _discriminating(inputs @ directions, plan.groups[:rows], power)
    points = inputs @ directions
    length = np.sqrt(2 * np.mean(np.sum(points**2, axis=1)) / bandwidth)
    directions, points = directions / length, points / length
    linear_size = 1 + points.shape[1]
    basis.spills_all = bool(plan.keep is not None or points.shape[1] == most < len(basis.keys))
    basis.inverse_deviations = 1 / np.maximum(points.std(axis=0), 1e-9)
    basis.directions = _pad(directions, 1, padded(linear_size))
    offset = [np.ones(1), -mean @ directions]
    basis.landmarks = np.zeros((linear_size, 0), np.float32)
    curved_size = min(max(plan.most_features - linear_size, plan.landmarks // 2), plan.landmarks)
    if curved_size:
        curved_size = padded(linear_size + curved_size) - linear_size
        attention = np.ones(rows) if plan.surprise is None else plan.surprise[:rows]
        offset.append(-_add_landmarks(basis, points, attention, plan.landmarks, curved_size, rng))
    basis.linear_size, basis.size = linear_size, sum(map(len, offset))
    basis.offset = _pad(np.concatenate(offset)[None], 0, padded(basis.size))[0]
    basis.restored()
    return basis


def _pad(matrix: Singles | Floats, before: int, width: int) -> Singles:
    result = np.zeros((len(matrix), width), np.float32)
    result[:, before : before + matrix.shape[1]] = matrix
    return result


def _input_weights(basis: Basis, plan: Plan) -> Singles:
    """Stretches the inputs on which the reward depends, the more so the more data says it."""
    weights = np.ones(len(basis.keys), np.float32)
    weights[len(basis.scaling) :] = _TOKEN_WEIGHT
    if plan.relevance is not None and plan.relevance[1].sum() > 0:
        keys, relevance = plan.relevance
        known = dict(zip(keys.tolist(), (relevance / relevance.mean()).tolist(), strict=True))
        stretch = np.array([known.get(key, 1.0) for key in basis.keys.tolist()])
        stretch = stretch**0.9 + 1e-12
        needed = _SUCCESSES_TO_TRUST + _SUCCESSES_AN_INPUT * len(weights)
        trust = _MOST_TRUST * plan.successes / (plan.successes + needed)
        weights *= np.sqrt(trust * stretch / stretch.mean() + 1 - trust)
    return weights


def _principal_directions(points: Singles, most: int, rng: np.random.Generator) -> Singles:
    """Up to `most` orthonormal directions in which the points vary, the strongest first."""
    rows, inputs = points.shape
    span = None
    if inputs > min(most + LANE, rows):
        # A randomised range finder keeps this cheap for wide inputs.
        probe = rng.standard_normal((inputs, min(most + LANE, rows)), np.float32)
        span = np.linalg.qr(points.T @ (points @ probe))[0]
        points = points @ span
    variances, directions = _eigen(points.T @ points)
    directions = directions[:, : min(most, np.count_nonzero(variances > 1e-6 * max(variances[0], 1e-6)))]
    return directions if span is None else span @ directions


def _eigen(matrix: Singles | Floats) -> tuple[Singles, Singles]:
    """The eigenvalues of a covariance, largest first, and its eigenvectors."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float32))
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def _discriminating(points: Singles, groups: Ints, power: float) -> Singles:
    """Shrinks the directions in which contexts vary although the same action suits them."""
    total = points.T @ points / len(points)
    members, labels = points[groups >= 0], np.unique(groups[groups >= 0], return_inverse=True)[1]
    sizes = np.bincount(labels)
    residuals = members - (_sums(members, labels, len(sizes)) / sizes[:, None].astype(np.float32))[labels]
    within = (residuals.T @ residuals + _GROUP_PRIOR * total) / (len(members) - len(sizes) + _GROUP_PRIOR)
    variances, directions = _eigen(within)
    floor = variances.mean() * (1 + points.shape[1] / len(points))
    shrunk: Singles = (directions / (variances + floor) ** power).astype(np.float32)
    return shrunk @ _eigen(shrunk.T @ total @ shrunk)[1]


def _sums(points: Singles, labels: Ints, count: int) -> Singles:
    """The sum of the points with each label."""
    width = points.shape[1]
    cells = (labels[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, points.ravel(), count * width).reshape(count, width).astype(np.float32)


def similarity(points: Singles, landmarks: Singles) -> Singles:
    """The kernel between each point and each landmark."""
    result: Singles = points @ (-2 * landmarks.T)
    result += 1 + np.sum(points**2, axis=1)[:, None]
    result += np.sum(landmarks**2, axis=1)
    return np.reciprocal(result, out=result)


def _add_landmarks(
    basis: Basis, points: Singles, attention: Floats, most: int, most_features: int, rng: np.random.Generator
) -> Singles:
    """Place landmarks by a few steps of weighted k-means. Returns the mean of the kernel features."""
    order = np.argsort(rng.exponential(size=len(points)) / attention)
    # Equal contexts would waste landmarks, so each counts once.
    marks = (points @ rng.standard_normal(points.shape[1]))[order].round(5)
    landmarks = points[order[np.sort(np.unique(marks, return_index=True)[1])[:most]]]
    weighted = points * attention[:, None].astype(np.float32)
    for _ in range(_LLOYD_STEPS if len(points) > most else 0):
        nearest = similarity(points, landmarks).argmax(axis=1)
        mass = np.bincount(nearest, attention, len(landmarks)).astype(np.float32)
        landmarks = (_sums(weighted, nearest, len(landmarks)) / np.maximum(mass, 1e-30)[:, None])[
            mass > 0
        ].astype(np.float32)
    variances, directions = _eigen(similarity(landmarks, landmarks))
    whitening = (directions / np.sqrt(variances + np.float32(_JITTER)))[:, :most_features]
    features = similarity(points, landmarks) @ whitening
    widest_gap = 1 - np.sum(features**2, axis=1).min()
    basis.familiar_gap = widest_gap + (1 - widest_gap) * (0.25 + 0.75 * len(landmarks) / len(points))
    count = padded(len(landmarks))
    basis.landmarks = _pad(np.vstack([np.zeros(len(landmarks)), -2 * landmarks.T]), 0, count)
    basis.landmark_norms = _pad(np.sum(landmarks**2, axis=1)[None], 0, count)[0]
    basis.whitening = _pad(_pad(whitening.T, 0, count).T, 0, padded(whitening.shape[1]))
    return np.asarray(features.mean(axis=0), np.float32)


def input_relevance(basis: Basis, features: Singles, weights: Singles) -> tuple[Words, Floats]:
    """The mean squared slope, along each input, of the functions `weights[i] . features` at `features[i]`."""
    linear_size = basis.linear_size
    points, slopes = features[:, 1:linear_size], weights[:, 1:linear_size]
    if basis.size > linear_size:
        landmarks = basis.landmarks[1:].T / np.float32(-2)
        pulls = weights[:, linear_size : basis.size] @ basis.whitening[:, : basis.size - linear_size].T
        pulls *= 2 * similarity(points, landmarks) ** 2
        slopes = (slopes + pulls @ landmarks - pulls.sum(axis=1)[:, None] * points).astype(np.float32)
    directions = basis.directions[:, 1:linear_size]
    relevance: Floats = (directions @ (slopes.T @ slopes) * directions).astype(np.float64).sum(axis=1)
    # Tokens are weighted up before this applies, so their slopes must be taken on that scale.
    relevance[len(basis.scaling) :] /= _TOKEN_WEIGHT**2
    return basis.keys, np.maximum(relevance, 0)
