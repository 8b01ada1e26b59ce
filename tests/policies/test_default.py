"""What the default policy learns, through the public interface."""

import numpy as np
import pytest

import kwikbandit as kb
from kwikbandit.catalogue.offer import make_offer
from kwikbandit.features.reading import read_context
from kwikbandit.models import write_back


def play(bandit, rounds, context_of, reward_of, step=10):
    """The rewards of a run, made in small batches for speed."""
    rewards = []
    for _ in range(rounds // step):
        contexts = [context_of() for _ in range(step)]
        batch = bandit.choose_many(contexts)
        earned = [float(reward_of(*pair)) for pair in zip(contexts, batch.actions, strict=True)]
        bandit.learn_many(batch, earned)
        rewards += earned
    return np.array(rewards)


KINDS = {
    "huge beside tiny": lambda rng, bit: {
        "big": 1e9 * rng.normal(),
        "small": 1e-4 * (bit + 0.2 * rng.normal()),
    },
    "heavy tail": lambda rng, bit: {"spend": np.exp(6 * bit + rng.normal()) * (1 + rng.pareto(1))},
    "missing": lambda rng, bit: {"age": rng.normal() if bit else None},
    "odd categories": lambda rng, bit: {"a|b": ["x y:1", "x y|1"][bit]},
    "endless ids": lambda rng, bit: {"user": f"u{rng.integers(10**6)}", "vip": bool(bit)},
    "tags": lambda rng, bit: {"tags": [f"t{tag}" for tag in rng.integers(2000, size=5)] + ["vip"] * bit},
    "text": lambda rng, bit: {"query": kb.Text(f"cheap {['Shoes', 'HATS!'][bit]} size {rng.integers(50)}")},
    "nested vector": lambda rng, bit: {"user": {"embedding": rng.normal(size=300) + 0.5 * bit}},
    "weekday": lambda rng, bit: {"at": np.datetime64(int(7 * rng.integers(50) + 5 * bit), "D")},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_field_is_learned_from(kind, rng):
    bandit, hits = kb.Bandit([0, 1], seed=0), []
    for bit in rng.integers(2, size=600).tolist():
        decision = bandit.choose(KINDS[kind](rng, bit))
        hits.append(decision.action == bit)
        bandit.learn(decision, hits[-1])
    assert np.mean(hits[-200:]) > 0.93


def test_the_default_learns_an_interaction_that_linear_cannot(rng):
    scores = [
        play(
            kb.Bandit([0, 1], policy=name, seed=0),
            1500,
            lambda: rng.normal(size=4),
            lambda x, a: a == (x[0] * x[1] > 0),
        )
        for name in ("default", "linear")
    ]
    assert scores[0][-500:].mean() > 0.88
    assert scores[1][-500:].mean() < 0.75


def test_rewards_of_any_scale_and_origin_learn_alike():
    def actions(transform):
        rng, bandit, taken = np.random.default_rng(0), kb.Bandit(range(3), reward="real", seed=0), []
        for x in rng.normal(size=400):
            decision = bandit.choose({"x": x})
            bandit.learn(decision, transform((decision.action - 1) * x + 0.3 * rng.normal()))
            taken.append(decision.action == 2 * (x > 0))
        return np.mean(taken), bandit.predict({"x": 1.0})[2].estimate - transform(0)

    hits, estimate = actions(lambda r: r)
    assert hits > 0.8
    assert estimate == pytest.approx(1, abs=0.15)
    assert actions(lambda r: 1e6 * r) == pytest.approx((hits, 1e6 * estimate), rel=0.03)
    assert actions(lambda r: r - 500) == pytest.approx((hits, estimate), rel=0.03)


def test_rare_heavy_tailed_revenue_is_estimated_without_bias(rng):
    revenue = (rng.random(60_000) < 0.02) * rng.lognormal(4, 1, 60_000)
    revenue[:5000] = 0
    bandit = kb.Bandit(["a"], reward="real", seed=0)
    bandit.learn_many(bandit.choose_many([None] * len(revenue)), revenue)
    assert bandit.predict()["a"].estimate == pytest.approx(revenue.mean(), rel=0.15)


@pytest.mark.parametrize("late", [lambda bit: 1e6 * (bit + 1), lambda bit: ["no", "yes"][bit]])
def test_a_field_first_seen_late_is_learned_and_the_old_ones_are_kept(late, rng):
    bandit = kb.Bandit(range(3), seed=0)
    play(bandit, 9000, lambda: {"x": rng.normal()}, lambda c, a: a == (c["x"] > 0), step=50)

    def context():
        return {"x": rng.normal(), "late": late(int(rng.random() < 0.3))}

    def right(c, a):
        return a == (2 if c.get("late") == late(1) else c["x"] > 0)

    assert play(bandit, 4000, context, right)[-1000:].mean() > 0.93
    assert play(bandit, 300, lambda: {"x": rng.normal()}, right).mean() > 0.85


def test_moving_to_a_new_basis_keeps_what_was_learned(rng):
    bandit, probes = kb.Bandit(["a"], reward="real", seed=0), [{"x": x} for x in np.linspace(-1, 1, 9)]
    play(
        bandit, 20_000, lambda: {"x": rng.uniform(-1, 1)}, lambda c, a: np.sin(3 * c["x"]) + rng.normal(), 500
    )
    before, basis = bandit.estimates_many(probes), bandit.policy.model.predictor.first.weights.contexts
    play(bandit, 2000, lambda: {"x": 0.0, "new": rng.normal()}, lambda c, a: rng.normal(), 500)
    assert bandit.policy.model.predictor.first.weights.contexts is not basis
    assert bandit.estimates_many(probes) == pytest.approx(before, abs=0.15)


def test_a_decision_made_before_many_refits_teaches_what_it_saw(rng):
    bandit = kb.Bandit(["a"], reward="real", seed=0)
    early = [bandit.choose({"x": x, "kind": "early"}) for x in rng.uniform(size=300)]
    play(bandit, 1000, lambda: {"x": rng.uniform(), "kind": "late"}, lambda c, a: c["x"] + 0.1 * rng.normal())
    bandit.learn_many(early, [decision.context["x"] + 2 for decision in early])
    assert bandit.predict({"x": 0.5, "kind": "early"})["a"].estimate == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("policy", ["default", "linear"])
def test_a_million_updates_on_collinear_features_stay_accurate_in_flat_memory(policy, rng):
    bandit, sizes = kb.Bandit(["a"], policy=policy, reward="real", seed=0), []

    def contexts(x):
        return np.column_stack([1e9 * x, 1e-4 * x, x + 1e-7 * rng.normal(size=len(x)), np.ones(len(x))])

    for _ in range(20 if policy == "linear" else 4):
        x = rng.uniform(-1, 1, 50_000)
        bandit.learn_many(bandit.choose_many(contexts(x)), 3 * x + rng.normal(size=len(x)))
        sizes.append(len(bandit.to_bytes()))
    probes = np.linspace(-0.9, 0.9, 7)
    assert bandit.estimates_many(contexts(probes))[:, 0] == pytest.approx(3 * probes, abs=0.04)
    assert max(sizes) < 5 << 20


def test_every_action_keeps_the_floor(rng):
    bandit = kb.Bandit(range(4), policy=kb.policies.Default(min_exploration=0.2), seed=0)
    play(bandit, 1000, lambda: None, lambda c, a: a == 3)
    assert list(bandit.probabilities().values()) == pytest.approx([0.05, 0.05, 0.05, 0.85], abs=0.002)


def test_slots_learn_how_much_position_matters(rng):
    bandit, appeal = kb.Bandit(range(4), seed=0), [0.8, 0.6, 0.4, 0.2]
    for _ in range(2500):
        slate = bandit.choose(k=2, among=rng.permutation(4)[:2].tolist())
        bandit.learn_many(slate, [rng.random() < appeal[slot.action] / (1 + slot.position) for slot in slate])
    first, second = (bandit.estimates_many([None], position=position)[0] for position in (0, 1))
    assert first[:3] == pytest.approx(appeal[:3], abs=0.1)
    assert second[1:] == pytest.approx(np.array(appeal[1:]) / 2, abs=0.06)


class TestActionFeatures:
    @pytest.fixture
    def shop(self, rng):
        items = {f"{kind} {number}": {"kind": kind} for kind in ("hat", "shoe") for number in range(15)}
        bandit = kb.Bandit(items, seed=0)
        play(bandit, 3000, lambda: {"wants": str(rng.choice(["hat", "shoe"]))}, self.clicks(rng))
        return bandit

    @staticmethod
    def clicks(rng):
        return lambda c, a: (
            rng.random() < (0.95 if a == "odd shoe" else 0.5 if a.startswith(c["wants"]) else 0.1)
        )

    def test_a_new_action_inherits_at_once_without_being_known(self, shop):
        shop.add_actions({"new hat": {"kind": "hat"}, "new shoe": {"kind": "shoe"}})
        seen = shop.predict({"wants": "hat"})
        assert seen["new hat"].estimate > seen["new shoe"].estimate + 0.15
        assert not seen["new hat"].known

    def test_features_can_be_updated_or_given_for_one_request(self, shop):
        hat = shop.predict({"wants": "hat"}, among={"guest": {"kind": "hat"}})["guest"].estimate
        shop.add_actions({"late": {"kind": "shoe"}})
        shoe = shop.predict({"wants": "hat"})["late"].estimate
        shop.add_actions({"late": {"kind": "hat"}})
        assert shop.predict({"wants": "hat"})["late"].estimate == pytest.approx(hat)
        assert hat > shoe + 0.15

    def test_a_new_action_is_tried_and_overrules_its_features(self, shop, rng):
        shop.add_actions({"odd shoe": {"kind": "shoe"}})
        play(shop, 3000, lambda: {"wants": str(rng.choice(["hat", "shoe"]))}, self.clicks(rng))
        assert play(shop, 1500, lambda: {"wants": "hat"}, self.clicks(rng))[-300:].mean() > 0.85

    def test_removing_and_adding_back_forgets_nothing(self, shop):
        before = shop.predict({"wants": "hat"})
        shop.remove_actions(["hat 0", "shoe 3"])
        shop.add_actions(["hat 0", "shoe 3"])
        assert shop.predict({"wants": "hat"}) == before

    def test_a_kind_first_seen_late_is_learned_and_passed_on(self, shop, rng):
        play(shop, 3000, lambda: {"wants": str(rng.choice(["hat", "shoe"]))}, self.clicks(rng))
        shop.add_actions({f"bag {number}": {"kind": "bag"} for number in range(15)})
        play(shop, 5000, lambda: {"wants": str(rng.choice(["hat", "shoe", "bag"]))}, self.clicks(rng))
        wanted, unwanted = shop.estimates_many(
            [{"wants": "bag"}, {"wants": "hat"}], among={0: {"kind": "bag"}}
        )
        assert wanted > unwanted + 0.15


def test_blocks_are_earned_and_their_memory_is_bounded(monkeypatch, rng):
    monkeypatch.setattr(write_back, "MOST_BLOCKS", 40)
    bandit = kb.Bandit(range(200), policy="linear", seed=0)
    for action in [*range(200), *[7] * 100] * 8:
        bandit.learn(bandit.choose({"x": rng.normal()}, among=[action]), action % 2)
    assert len(bandit.policy.model.predictor.first.weights.own.means) <= 40
    estimates = kb.Bandit.from_bytes(bandit.to_bytes()).estimates_many([{"x": 0.0}])[0]
    assert estimates[1::2].min() > estimates[::2].max()


@pytest.mark.parametrize("outlier", [1e3, -1e3, 1e6, 1e90])
@pytest.mark.parametrize("when", [300, 5000])
def test_one_huge_reward_moves_the_estimate_by_about_its_uncertainty(outlier, when, rng):
    bandit, rewards = kb.Bandit(["a"], reward="real", seed=0), rng.normal(2, 1, 9000)
    rewards[when] = outlier
    bandit.learn_many(bandit.choose_many(rng.normal(size=(9000, 1))), rewards)
    seen = bandit.predict(np.zeros(1))["a"]
    assert seen.low < 2 < seen.high < seen.low + 1


@pytest.mark.parametrize(
    ("before", "noise"), [((10, 20, 30), 0.1), ((1, 2, 3), 1e-9), ((1e3, 2e3, 3e3), 0.1)]
)
def test_real_rewards_recover_from_an_upheaval(before, noise, rng):
    bandit = kb.Bandit(range(3), reward="real", seed=0)
    play(bandit, 8000, lambda: None, lambda c, a: rng.normal(before[a], noise))
    assert play(bandit, 1500, lambda: None, lambda c, a: rng.normal(3 - a, noise))[-500:].mean() > 2.9


@pytest.mark.parametrize(("centre", "spread"), [(1e8, 1e6), (0, 1000)])
def test_a_number_that_changes_its_unit_is_learned_again(centre, spread, rng):
    bandit = kb.Bandit([0, 1], seed=0)
    play(bandit, 10_000, lambda: {"x": rng.normal(centre, spread)}, lambda c, a: a == (c["x"] > centre), 50)
    assert (
        play(bandit, 5000, lambda: {"x": rng.normal()}, lambda c, a: a == (c["x"] > 0))[-1000:].mean() > 0.9
    )


@pytest.mark.parametrize("policy", ["default", "linucb", "thompson", "squarecb", "fastcb", "epsilon-greedy"])
def test_a_late_newcomer_is_adopted(policy, rng):
    bandit, means = kb.Bandit(range(3), policy=policy, reward="real", seed=0), [1, 1, 5, 8]
    play(bandit, 6000, lambda: None, lambda c, a: rng.normal(means[a], 0.3))
    bandit.add_actions([3])
    assert play(bandit, 3000, lambda: None, lambda c, a: rng.normal(means[a], 0.3))[-500:].mean() > 7.5


@pytest.mark.parametrize("among", [None, [5, 3, 4], [0, 299], {"guest": None, 1: None}])
def test_rough_estimates_with_rare_tokens_equal_exact_ones(among, rng):
    def context_of():
        return {"tags": [f"t{tag}" for tag in rng.integers(3000, size=2)]}

    bandit = kb.Bandit(range(300), policy="epsilon-greedy", reward="real", seed=0)
    play(bandit, 3000, context_of, lambda c, a: rng.normal() + hash((a, int(c["tags"][0][1:]))) % 7)
    offer = make_offer(bandit.setup.catalogue, among, None)
    # So many tags make some of the actions' runs of weights wrap around the table's end.
    context = read_context({"tags": [f"t{tag}" for tag in range(3000)]})
    exact = bandit.policy.predict(context, offer).estimates
    assert bandit.policy.rough_estimates(context, offer) == pytest.approx(exact, abs=1e-3)
    assert np.ptp(exact) > 0.005


def test_every_one_of_many_sure_answers_is_found(rng):
    centres, bandit = rng.normal(size=(20, 8)), kb.Bandit(range(20), seed=0)

    def nearest(x):
        return np.linalg.norm(centres - x, axis=1).argmin()

    rewards = play(
        bandit, 2000, lambda: rng.normal(rng.choice(centres), 0.2), lambda x, a: a == nearest(x), 1
    )
    assert rewards[-500:].mean() > 0.98


@pytest.mark.parametrize(("start", "span"), [(1.8e9, 600.0), (51.507351, 1e-5)])
@pytest.mark.parametrize("zeros", [0, 1])
def test_a_number_that_varies_only_past_six_digits_is_learned(start, span, zeros, rng):
    bandit, hits = kb.Bandit([0, 1], seed=0), []
    for shares in rng.random((40, 100)):
        values = start + span * shares
        values[:zeros] = 0
        batch = bandit.choose_many(values[:, None])
        hits.append(np.array(batch.actions) == (shares > 0.5))
        bandit.learn_many(batch, hits[-1])
    assert np.mean(hits[-5:]) > 0.9


CITIES = {
    "two alike": lambda rng, batch: rng.choice([-36.8485, 51.1515], 100),
    "one small": lambda rng, batch: rng.choice([-36.8485, 51.1515], 100, p=[0.9, 0.1]),
    "six": lambda rng, batch: rng.choice([-36.8485, -34.6037, 1.3521, 40.7128, 43.6532, 51.1515], 100),
    "one comes late": lambda rng, batch: rng.choice([-36.8485, 51.1515, 1.3521][: 2 + (batch > 42)], 100),
}


@pytest.mark.parametrize("cities", CITIES)
@pytest.mark.parametrize("span", [1e-4, 0.2])
def test_a_place_within_each_of_several_distant_cities_is_learned(cities, span, rng):
    bandit, hits, errors = kb.Bandit([0, 1], seed=0, epsilon=0.2), [], []
    for number, shares in enumerate(rng.random((70, 100))):
        batch = bandit.choose_many((CITIES[cities](rng, number) + span * shares)[:, None])
        means = np.where(batch.actions, shares, 1 - shares)
        hits.append(means > 0.5)
        errors.append(batch.known & (np.abs(batch.estimates - means) > 0.2))
        bandit.learn_many(batch, rng.random(100) < means)
    assert np.mean(hits[-10:]) > 0.94
    assert np.mean(errors[-10:]) < 0.02


def test_centres_suburbs_and_the_country_between_cities_are_told_apart(rng):
    bandit, hits, errors = kb.Bandit([0, 1], seed=0), [], []
    for _ in range(40):
        offsets, is_rural = rng.normal(size=500), rng.random(500) < 0.08
        latitudes = np.where(
            is_rural, rng.uniform(-30, 30, 500), rng.choice([-36.8, 40.4, 51.5], 500) + offsets / 20
        )
        first = np.where(is_rural, 0.1, 0.8 - 0.1 * np.minimum(offsets**2, 6))
        batch = bandit.choose_many(latitudes[:, None])
        means = np.where(batch.actions, 1 - first, first)
        hits.append(means > 0.45)
        errors.append((batch.known & (np.abs(batch.estimates - means) > bandit.epsilon))[is_rural].mean())
        bandit.learn_many(batch, rng.random(500) < means)
    assert np.mean(hits[-10:]) > 0.98
    assert np.mean(errors[-10:]) < 0.02


@pytest.mark.parametrize("values", [(20, 60), ("NZ", "AU")])
def test_a_start_with_alike_contexts_does_not_hide_that_the_context_decides(values):
    mistakes = []
    for seed in range(8):
        bandit, wrong = kb.Bandit([0, 1], seed=seed), 0
        for group in [0] * 6 + np.random.default_rng(seed).integers(2, size=150).tolist():
            decision = bandit.choose({"field": values[group]})
            bandit.learn(decision, decision.action == group)
            wrong += decision.action != group
        mistakes.append(wrong)
    assert max(mistakes) < 20
