import numpy as np
import pytest

import kwikbandit as kb
from kwikbandit.conformance import check_policy
from kwikbandit.policies.smooth_igw import POOL, SmoothIGW

TRIANGLE = ([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])


@pytest.fixture(scope="module")
def pricing():
    return after_selling(0)


def after_selling(seed):
    """A bandit that has sold to students, who pay about 20, and firms, which pay about 70."""
    bandit, rng = kb.Bandit(kb.Box(5, 100), reward="real", seed=seed), np.random.default_rng(seed)
    for _ in range(2500):
        customer = rng.choice(["student", "firm"])
        decision = bandit.choose({"customer": customer, "visits": 1e6 * rng.random()})
        (price,) = decision.action
        bandit.learn(decision, price * (rng.random() < chance_of_sale(customer, price)))
    return bandit


def chance_of_sale(customer, price):
    return 1 / (1 + np.exp((price / {"student": 20, "firm": 70}[customer] - 1) / 0.15))


@pytest.mark.parametrize(
    "space", [kb.Box(5, 100), kb.Product({"size": [1, 2, 3], "colour": ["red", "blue"]})]
)
def test_it_conforms(space):
    check_policy(SmoothIGW, space, rounds=35, draws=150, reward="real")


@pytest.mark.parametrize("space", [kb.Simplex(3), kb.Ball(4), kb.Box([0, 2], [1, 2]), kb.Polytope(*TRIANGLE)])
def test_it_climbs_and_stays_inside_any_convex_space(space):
    bandit, firsts = kb.Bandit(space, reward="real", seed=0), []
    for _ in range(400):
        decision = bandit.choose()
        assert decision.action in space
        bandit.learn(decision, decision.action[0])
        firsts.append(decision.action[0])
    assert np.median(firsts[-50:]) > 0.8


@pytest.mark.parametrize("seed", range(8))
def test_the_default_on_a_box_learns_each_customers_price(seed):
    bandit, grid = after_selling(seed), np.linspace(5, 100, 200)
    for customer in ("student", "firm"):
        offered = bandit.choose_many([{"customer": customer, "visits": 5e5}] * 21).actions
        (price,) = np.median(offered, axis=0)
        assert price * chance_of_sale(customer, price) > 0.85 * max(grid * chance_of_sale(customer, grid))


def test_the_best_point_is_favoured_and_the_whole_space_keeps_some_probability(pricing):
    batch = pricing.choose_many([{"customer": "firm", "visits": 5e5}] * 3000)
    counts = np.bincount(batch.codes)
    assert batch.probabilities.max() == pytest.approx(counts.max() / 3000, abs=0.03)
    assert batch.probabilities[batch.codes != counts.argmax()].max() <= 1 / POOL < batch.probabilities.max()
    assert np.histogram(batch.actions, bins=4, range=(5, 100))[0].all()


def test_the_pool_is_renewed_and_never_holds_a_point_twice(pricing):
    pool = pricing.policy.pool
    assert len(set(pool)) == POOL
    assert not set(pool[: POOL // 2]) & set(pricing.untrained().policy.pool)


def test_a_space_of_one_point_is_played_for_sure():
    decision = kb.Bandit(kb.Box(3, 3)).choose()
    assert (decision.action, decision.probability) == ((3.0,), 1)


def test_listed_actions_are_refused():
    with pytest.raises(kb.InputError, match="needs a space"):
        kb.Bandit(["a", "b"], policy="smooth-igw")
