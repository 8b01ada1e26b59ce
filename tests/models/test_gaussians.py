"""The posterior's algebra, against dense float64 twins."""

import numba
import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from kwikbandit.models.blocks import Blocks, project, update, update_or_defer
from kwikbandit.models.hyperparameters import Hyperparameters
from kwikbandit.models.links import gaussian_step, probit_step
from kwikbandit.models.priors import GRID, INTERCEPT_VARIANCE, log_evidence, spike_and_slab
from kwikbandit.models.solving import Cavity, Variances, covariance_roots, solve
from kwikbandit.models.sufficient_statistics import Statistics
from kwikbandit.models.tokens import HashedWeights

SIZE, NOISE = 6, 0.5


@numba.njit
def observe(blocks, rows, rewards):
    out = np.zeros(rows.shape[1], np.float32)
    for index in range(len(rows)):
        variance, mean = project(blocks, 0, rows[index], out), np.sum(blocks.means[0] * rows[index])
        slope, curvature = gaussian_step(mean, variance, rewards[index], NOISE, np.inf)
        update(blocks, 0, out, slope, curvature)


@numba.njit
def probit(mean, variance, reward):
    return probit_step(mean, variance, reward)


@numba.njit
def gaussian(variance, reward):
    return gaussian_step(0.0, variance, reward, 1.0, 5.0)


@pytest.mark.parametrize("count", [3, 200])
def test_updates_give_ridge_regression(count, rng):
    prior, rows = rng.uniform(0.2, 3, SIZE), rng.normal(size=(count, SIZE))
    rewards = rows @ rng.normal(size=SIZE) + rng.normal(size=count)
    blocks = Blocks(np.zeros((1, SIZE)), np.diag(np.sqrt(prior))[None])
    observe(blocks, np.pad(rows, [(0, 0), (0, 16 - SIZE)]).astype(np.float32), rewards)
    covariance, root = np.linalg.inv(np.diag(1 / prior) + rows.T @ rows / NOISE), blocks.roots[0, :SIZE]
    assert root @ root.T == pytest.approx(covariance, abs=2e-4)
    assert blocks.means[0, :SIZE] == pytest.approx(covariance @ rows.T @ rewards / NOISE, abs=2e-3)


@numba.njit
def observe_deferring(blocks, rows, rewards):
    """Returns how many of the steps changed the covariance."""
    out, taken = np.zeros(rows.shape[1], np.float32), 0
    for index in range(len(rows)):
        variance, mean = project(blocks, 0, rows[index], out), np.sum(blocks.means[0] * rows[index])
        slope, curvature = gaussian_step(mean, variance, rewards[index], NOISE, np.inf)
        before = blocks.roots[0].copy()
        update_or_defer(blocks, 0, out, slope, curvature, float(index))
        taken += np.any(before != blocks.roots[0])
    return taken


def test_deferred_steps_stay_close_to_ridge_regression(rng):
    size, count = 48, 6000
    rows = rng.normal(size=(count, size))
    # One feature appears only late, when the block's other steps are all small.
    rows[:-20, -1] = 0
    rewards = rows @ rng.normal(size=size) + rng.normal(size=count) * NOISE**0.5
    blocks = Blocks(np.zeros((1, size)), np.eye(size)[None])
    assert observe_deferring(blocks, rows.astype(np.float32), rewards) < count / 3
    covariance = np.linalg.inv(np.eye(size) + rows.T @ rows / NOISE)
    errors = (blocks.means[0] - covariance @ rows.T @ rewards / NOISE) / np.sqrt(np.diag(covariance))
    assert np.sqrt(np.mean(errors**2)) < 0.4
    assert np.sum(blocks.roots[0] ** 2, axis=1) == pytest.approx(np.diag(covariance), rel=0.3)


def test_covariance_roots_are_those_of_the_inverse(rng):
    rows, variances = rng.normal(size=(3, 50, 37)), rng.uniform(0.1, 2, 37)
    roots = covariance_roots(rows.mT @ rows, variances)
    assert roots @ roots.mT == pytest.approx(np.linalg.inv(rows.mT @ rows + np.diag(1 / variances)))


@pytest.mark.parametrize("width", [0, 3])
@pytest.mark.parametrize("without_own", [[4], [2, 3, 4]])
def test_solving_by_blocks_equals_one_regression_on_all_weights(width, without_own, rng):
    blocks, count = 5, 300
    features, owners = (
        np.c_[np.ones(count), rng.normal(size=(count, SIZE - 1))],
        rng.integers(blocks, size=count),
    )
    block_embeddings, rewards = (
        rng.normal(size=(blocks, width)),
        rng.normal(size=count) + features[:, 1] * owners,
    )
    own, shared, crossed = (rng.uniform(0.1, 1, shape) for shape in (SIZE, SIZE, (SIZE, width)))
    own[without_own] = shared[3] = crossed[2:] = 0
    stats = Statistics.empty(blocks, SIZE, width)
    for block in range(blocks):
        rows = features[owners == block]
        stats.grams[block + 1], stats.information[block + 1] = (
            rows.T @ rows,
            rows.T @ rewards[owners == block],
        )
    found = solve(
        stats,
        np.vstack([np.zeros(width), block_embeddings]),
        stats.no_rows(),
        Variances(own, shared, crossed),
        NOISE,
    )

    by_block = (np.eye(blocks)[owners][:, :, None] * features[:, None]).reshape(count, -1)
    products = (features[:, :, None] * block_embeddings[owners][:, None]).reshape(count, -1)
    design, prior = np.c_[features, products, by_block], np.r_[shared, crossed.ravel(), np.tile(own, blocks)]
    covariance = design * prior @ design.T + NOISE * np.eye(count)
    u, v, w = np.split(prior * (design.T @ np.linalg.solve(covariance, rewards)), [SIZE, SIZE * (1 + width)])
    assert found.shared == pytest.approx(u, abs=2e-3)
    assert found.crossed.ravel() == pytest.approx(v, abs=2e-3)
    totals = w.reshape(blocks, SIZE) + block_embeddings @ v.reshape(SIZE, width).T
    assert found.means == pytest.approx(totals[:, found.active], abs=2e-3)
    if not width:
        # Of the shared weight that is left out, the cavity is what the data would say if it came in.
        column = np.linalg.solve(covariance, features[:, 3])
        expected = column @ features[:, 3], column @ rewards
        assert [each[3] for each in found.shared_cavity] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("contrasts", [False, True])
def test_the_evidence_is_the_marginal_likelihood(contrasts, rng):
    precisions, means = rng.uniform(5, 50, 4), rng.normal(1, 0.3, 4)
    noise = np.diag(1 / precisions) + INTERCEPT_VARIANCE * contrasts
    centred = means - contrasts * precisions @ means / (precisions.sum() + 1 / INTERCEPT_VARIANCE)
    slow = np.array([multivariate_normal(cov=noise + each**2 * np.eye(4)).logpdf(centred) for each in GRID])
    found = log_evidence(Cavity(precisions[:, None], (precisions * means)[:, None]), contrasts=contrasts)
    assert found[:, 0] == pytest.approx(slow - slow[0], abs=2e-3)


def test_only_the_group_that_varies_is_found_to_matter(rng):
    hyper, effects = Hyperparameters(), np.zeros((20, 12))
    effects[:, 6:8] = rng.normal(0, 0.2, (20, 2))
    cavity = Cavity(np.full((20, 12), 400.0), 400 * effects + rng.normal(0, 20, (20, 12)))
    evidence = log_evidence(cavity, contrasts=True)
    deviations, probabilities = spike_and_slab(
        evidence, np.arange(12) // 2, hyper, hyper.field_shares, hyper.share_odds
    )
    assert deviations[6:8] == pytest.approx(effects[:, 6:8].std(), abs=0.05)
    assert probabilities[6] > 0.999
    assert np.delete(deviations, [6, 7]).max() < 0.005


@pytest.mark.parametrize(
    ("mean", "variance", "reward"), [(0, 1, 1), (1.5, 0.2, 0), (-2, 30, 1), (4, 0.01, 0)]
)
def test_probit_step_matches_the_moments_of_the_exact_posterior(mean, variance, reward):
    scores = mean + np.sqrt(variance) * np.linspace(-10, 10, 20_001)
    prior = norm.pdf(scores, mean, np.sqrt(variance))
    posterior = prior * norm.cdf(scores if reward else -scores)
    centre = np.average(scores, weights=posterior)
    slope, curvature, expected = probit(float(mean), float(variance), float(reward))
    assert mean + slope * variance == pytest.approx(centre)
    assert variance - curvature * variance**2 == pytest.approx(
        np.average((scores - centre) ** 2, weights=posterior)
    )
    assert expected == pytest.approx(np.average(norm.cdf(scores), weights=prior))


def test_probit_step_stays_finite_when_it_is_sure_and_wrong():
    slope, curvature, _ = probit(1e4, 0.0, 0.0)
    assert -40 < slope < -20
    assert 0.9 < curvature <= 1


@pytest.mark.parametrize(("variance", "limit"), [(3.0, 5 * 2), (1e-4, 100 * 1.0001**0.5)])
def test_a_residual_is_cut_later_the_surer_the_estimate(variance, limit):
    assert gaussian(variance, 2.0)[0] == pytest.approx(2 / (1 + variance))
    assert gaussian(variance, -1e9)[0] == pytest.approx(-limit / (1 + variance))


def test_a_grown_table_keeps_every_weight(rng):
    weights, keys = HashedWeights(), rng.integers(2**40, size=50)
    weights.table[:], weights.filled = rng.random(weights.table.shape), 1000
    before = weights.table[keys % len(weights.table)]
    weights.grow()
    assert len(weights.table) >= 64_000
    assert np.array_equal(weights.table[keys % len(weights.table)], before)
