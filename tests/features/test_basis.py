import numpy as np
import pytest

from kwikbandit.features.basis import SPILLED, featurise_all
from kwikbandit.features.clusters import CLUSTER_CENTRE
from kwikbandit.features.fitting import fit_basis
from kwikbandit.features.landmarks import add_kernel, similarity, squared_slopes
from kwikbandit.features.tables import read_contexts
from kwikbandit.features.vocabulary import MAX_TOKENS, Sample

GAP, UNFAMILIAR = range(2)


def sample_of(contexts):
    packed = read_contexts(contexts)
    return Sample(packed.words, packed.starts)


def fitted(contexts, landmarks=0, most_linear=63):
    rng = np.random.default_rng(0)
    basis = fit_basis(sample_of(contexts), most_linear + 1, rng, curves=not landmarks)
    if landmarks:
        points, metric = (
            located(basis, contexts)[0][:, : basis.size],
            np.eye(basis.size, dtype=np.float32)[:, 1:],
        )
        add_kernel(basis, points, metric / 2, np.ones(len(points)), landmarks, 128, rng)
    return basis


def located(basis, contexts):
    return featurise_all(basis, *sample_of(contexts))


def test_features_ignore_the_scale_and_origin_of_each_number(rng):
    plain = rng.normal(size=(300, 3))
    awkward = plain * [1e9, 1e-4, 1e250] + [-5e12, 7, 0]
    first, second = (located(fitted(numbers), numbers)[0] for numbers in (plain, awkward))
    assert first @ first.T == pytest.approx(second @ second.T, abs=1e-3)


def test_light_tailed_numbers_stay_linear_and_heavy_tails_are_tamed(rng):
    numbers = np.column_stack([rng.uniform(size=1000), rng.pareto(0.3, 1000)])
    basis = fitted(numbers)
    features = located(basis, numbers)[0][:, : basis.size]
    assert features @ np.linalg.lstsq(features, numbers[:, 0])[0] == pytest.approx(numbers[:, 0], abs=1e-5)
    assert np.abs(features).max() < 30 * np.median(np.abs(features[:, 1:]))


def test_only_a_number_in_narrow_clusters_gets_an_offset_within_them(rng):
    within, cities = rng.normal(size=1000), rng.choice([-36.8, 51.1], 1000)
    plain = [
        rng.lognormal(0, 2, 1000),
        rng.integers(5, size=1000),
        np.sign(cities) * 3 + within,
        rng.zipf(2, 1000),
        1 - rng.lognormal(-3, 1.5, (1000, 20)),
    ]
    numbers = np.column_stack([cities + 1e-4 * within, *plain])
    basis = fitted(numbers)
    assert basis.clusters[:, CLUSTER_CENTRE] == pytest.approx([-36.8, 51.1], abs=2e-5)
    alone = fitted(numbers[:, :1])
    features = located(alone, numbers[:, :1])[0]
    assert np.corrcoef(features @ np.linalg.lstsq(features, within)[0], within)[0, 1] > 0.99
    assert located(alone, np.array([[51.1001], [10.0]]))[1][:, UNFAMILIAR].tolist() == [0, 1]


def test_one_narrow_cluster_beside_a_wide_one_gets_an_offset(rng):
    within, is_dear = rng.uniform(-1, 1, 1000), rng.random(1000) < 0.5
    prices = (np.where(is_dear, 3000, 20) * (1 + within / 4))[:, None]
    features = located(fitted(prices), prices)[0]
    assert features @ np.linalg.lstsq(features, within)[0] == pytest.approx(within, abs=0.05)


def test_being_missing_is_a_feature_of_its_own():
    contexts = [{"age": age} for age in [10, 20, 30, None] * 10]
    features = located(fitted(contexts), [{"age": 20}, {"age": None}, {}, {"age": float("nan")}])[0]
    assert np.abs(features[0] - features[1]).max() > 0.1
    assert np.array_equal(features[1:], features[[1, 1, 1]])


def test_kernel_features_reproduce_the_kernel(rng):
    numbers = rng.normal(size=(400, 2))
    basis = fitted(numbers, landmarks=96)
    features, notes = located(basis, numbers)
    points, curved = features[:, 1 : basis.linear_size] / 2, (features - basis.offset)[:, basis.linear_size :]
    slow = 1 / (1 + np.sum((points[:, None] - points) ** 2, axis=2))
    assert similarity(points, points) == pytest.approx(slow, abs=1e-4)
    assert np.abs(curved @ curved.T - slow).mean() < 0.003
    assert notes[:, GAP] == pytest.approx(1 - np.sum(curved**2, axis=1), abs=1e-4)


def test_what_the_sample_never_showed_is_noted(rng):
    basis = fitted([{"x": x, "shop": "north"} for x in rng.uniform(size=200)], landmarks=16)
    notes = located(
        basis, [{"x": 0.5, "shop": "north"}, {"x": 9.0}, {"y": 1.0}, {"x": 0.5, "shop": "south"}]
    )[1]
    assert notes[:, UNFAMILIAR].tolist() == [0, 1, 1, 1]


def test_the_basis_stays_small_however_many_tokens_there_are(rng):
    contexts = [
        {"user": f"u{row}", "tags": [f"t{tag}" for tag in rng.integers(3000, size=40)]} for row in range(600)
    ]
    basis = fitted(contexts, most_linear=31)
    assert (len(basis.keys), basis.size) == (MAX_TOKENS, 32)
    assert SPILLED in basis.field_kinds


def test_relevance_is_the_squared_slope_by_finite_differences(rng):
    numbers = rng.uniform(size=(200, 3))
    basis = fitted(numbers, landmarks=32)
    features = located(basis, numbers)[0]
    weights = rng.standard_normal(features.shape, np.float32)
    steps = np.diag(0.01 * numbers.std(axis=0))
    slopes = [
        np.sum((located(basis, numbers + step)[0] - located(basis, numbers - step)[0]) * weights, 1) / 0.02
        for step in steps
    ]
    relevance = squared_slopes(basis, features, weights, basis.directions[:, 1 : basis.linear_size])
    assert np.sort(relevance) == pytest.approx(np.sort(np.mean(np.square(slopes), axis=1)), rel=0.02)


def test_each_field_keeps_features_of_its_own(rng):
    contexts = [{"x": x, "size": str(rng.integers(4)), "flag": x > 0} for x in rng.normal(size=500)]
    basis = fitted(contexts)
    # The constant, the number, the flag, the number's two curves, and four categories less their mean.
    assert sorted(np.unique(basis.groups, return_counts=True)[1]) == [1, 1, 1, 2, 3]
    changed = np.ptp(located(basis, [contexts[0] | {"size": size} for size in "0123"])[0], axis=0) > 0
    assert len(set(basis.groups[changed[: basis.size]])) == 1


def test_a_repeated_value_far_from_all_others_is_read_as_missing(rng):
    contexts = [{"x": -999 if x < 0.3 else x, "y": 0 if x < 0.3 else x} for x in rng.uniform(size=300)]
    features = located(fitted(contexts), [{"x": -999}, {}, {"y": 0}])[0]
    assert np.array_equal(features[0], features[1])
    assert not np.array_equal(features[1], features[2])
