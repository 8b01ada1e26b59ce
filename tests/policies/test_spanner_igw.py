import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kwikbandit as kb
from kwikbandit.conformance import check_policy
from kwikbandit.policies.experience import Experience
from kwikbandit.policies.spanner_igw import SpannerGreedy, SpannerIGW, barycentric_spanner, spanner_weights

FEATURED = {
    name: {"price": price, "kind": name[0]} for price, name in enumerate(["ax", "ay", "bx", "by", "bz"])
}


@pytest.mark.parametrize(("policy", "actions"), [(SpannerIGW, FEATURED), (SpannerGreedy, None)])
def test_it_conforms(policy, actions):
    check_policy(policy, actions, rounds=40, draws=200)


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 6), st.integers(0, 3))
def test_the_spanner_writes_every_action_with_small_coefficients(seed, count, rank, redundant):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, rank)) @ rng.normal(size=(rank, rank + redundant))
    shrinks = rng.uniform(0.01, 1, count)
    members, rows = barycentric_spanner(features, shrinks, seed), features * shrinks[:, None]
    assert len(set(members)) == len(members) == min(count, rank)
    coefficients = np.linalg.lstsq(rows[members].T, rows.T)[0]
    np.testing.assert_allclose(coefficients.T @ rows[members], rows, atol=1e-8)
    assert np.abs(coefficients).max() <= 2 + 1e-6


def test_actions_with_equal_features_take_turns():
    assert [barycentric_spanner(np.ones((3, 1)), np.ones(3), turn)[0] for turn in range(4)] == [0, 1, 2, 0]


def test_weights_match_a_hand_worked_case():
    # 0.5 / x + 0.5 / (x + 1) = 1 at x = sqrt(1 / 2).
    probabilities = spanner_weights(np.array([0.5, 0.5, 0]), np.array([0.0, 1.0, 0.0]))
    np.testing.assert_allclose(probabilities, [0.5**0.5, 1 - 0.5**0.5, 0])


def test_experience_matches_weighted_moments():
    experience = Experience(half_life=1)
    for reward in (4.0, 0.0, 1.0):
        experience.add(reward)
    variance = np.cov([4, 0, 1], aweights=[0.25, 0.5, 1], ddof=0)
    assert experience.sharpness == pytest.approx((1.75 / variance) ** 0.5)


@pytest.mark.parametrize("policy", [SpannerIGW, SpannerGreedy])
def test_it_learns_many_actions_by_exploring_few(policy, rng):
    vectors = rng.normal(size=(200, 3))
    bandit = kb.Bandit(dict(enumerate(vectors)), policy=policy(), reward="real", seed=0)
    earned = best = 0
    for step in range(700):
        taste = rng.normal(size=3)
        decision = bandit.choose(taste)
        bandit.learn(decision, reward := taste @ vectors[decision.action])
        if step >= 500:
            earned, best = earned + reward, best + (vectors @ taste).max()
    assert earned > 0.7 * best
    assert sum(chance > 0 for chance in bandit.probabilities(taste).values()) <= 5


@pytest.mark.parametrize("name", ["spanner-igw", "spanner-greedy"])
def test_by_name_it_spans_raw_features_with_few_actions(name, rng):
    items = {f"item {i}": {"price": rng.uniform(5, 50), "weight": rng.random()} for i in range(500)}
    probabilities = kb.Bandit(items, policy=name, seed=0).probabilities({"age": 31})
    assert 2 <= sum(probability > 0 for probability in probabilities.values()) <= 4


def test_a_higher_gamma_favours_the_best_more():
    def top_chance(gamma):
        bandit = kb.Bandit(FEATURED, policy=SpannerIGW(gamma), seed=0)
        for action in list(FEATURED) * 6:
            bandit.learn(bandit.choose(among=[action]), action == "bz")
        return bandit.probabilities()["bz"]

    assert 0.5 <= top_chance(0) < top_chance(1) < top_chance(100)
