"""The default on the inputs that real traffic brings. A share is that of the best choices."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import kwikbandit as kb
from kwikbandit.simulation import BetaThompson, Traffic, play


def best_of_three(x):
    return np.digitize(x, (-1 / 3, 1 / 3))


def run(bandit, rng, rounds, *, context=lambda x: {"x": x}, pay=None, best=best_of_three, batch=100):
    """The decisions of a run in which one number sets the best action, and whether each was the best."""
    batches, hits = [], []
    for x in rng.uniform(-1, 1, (rounds // batch, batch)):
        batches.append(bandit.choose_many([context(each) for each in x.tolist()]))
        hits.append(np.array(batches[-1].actions) == best(x))
        bandit.learn_many(batches[-1], pay(hits[-1]) if pay else rng.random(batch) < 0.2 + 0.4 * hits[-1])
    return batches, np.concatenate(hits)


def share(*arguments, last=2000, **options):
    return run(*arguments, **options)[1][-last:].mean()


def noise_fields(rng, count):
    numbers = {f"n{field}": rng.lognormal(field, 1, count) for field in range(9)}
    return pl.DataFrame(numbers | {f"c{n}": rng.integers(2 + n, size=count).astype(str) for n in range(6)})


def test_untrained_actions_with_features_are_spread(rng):
    items = {item: {"price": rng.lognormal(), "kind": str(item % 7)} for item in range(100)}
    bandit = kb.Bandit(items, seed=0)
    assert np.bincount(bandit.choose_many([{"x": 0.3}] * 3000).actions, minlength=100).max() < 90


class TestFourVariantsInDailyBatches:
    RATES = np.array([0.02, 0.021, 0.024, 0.03])

    def days(self, seed, count, *, noise):
        rng, bandit = np.random.default_rng(seed), kb.Bandit(range(4), seed=seed)
        for _ in range(count):
            batch = bandit.choose_many(noise_fields(rng, 5000) if noise else np.zeros((5000, 0)))
            bandit.learn_many(batch, rng.random(5000) < self.RATES[batch.actions])
        return bandit, np.bincount(batch.actions, minlength=4) / 5000

    def test_the_second_batch_is_spread_by_how_open_the_race_is(self, rng):
        gaps = []
        for seed in range(8):
            bandit = self.days(seed, 1, noise=False)[0]
            plays, rates = bandit.report()[:, ["plays", "mean_reward"]].to_numpy().T
            draws = rng.beta(1 + plays * rates, 1 + plays * (1 - rates), (4000, 4))
            being_best = np.bincount(draws.argmax(axis=1), minlength=4) / 4000
            gaps.append(np.abs(list(bandit.probabilities().values()) - being_best).max())
        assert np.mean(gaps) < 0.28

    @pytest.mark.parametrize("noise", [False, True])
    def test_the_best_has_nearly_all_of_day_ten(self, noise):
        assert np.median([self.days(seed, 10, noise=noise)[1][3] for seed in range(3)]) > 0.93

    def test_the_default_epsilon_is_a_small_part_of_the_rate(self):
        bandit = self.days(0, 1, noise=False)[0]
        assert bandit.epsilon < 0.025 / 5
        assert not any(prediction.known for prediction in bandit.predict().values())


@pytest.mark.parametrize(
    "contexts", [lambda rng: [None] * 6000, lambda rng: noise_fields(rng, 6000).to_dicts()]
)
def test_a_batch_gives_the_same_model_in_any_order(contexts, rng):
    decisions = list(kb.Bandit(range(3), seed=0).choose_many(contexts(rng)))
    clicks, found = rng.random(6000) < 0.05, []
    for order in (np.arange(6000), np.argsort(clicks), np.argsort(~clicks)):
        bandit = kb.Bandit(range(3), seed=0)
        bandit.learn_many([decisions[row] for row in order], clicks[order])
        found.append(bandit.estimates_many([each.context for each in decisions[:50]]))
    assert np.array_equal(found[0], found[1])
    assert np.array_equal(found[0], found[2])
    assert found[0] == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize("buying", [lambda hits: 1, lambda hits: 0.1 + 0.2 * hits], ids=["always", "seldom"])
def test_one_huge_order_does_no_harm(buying, rng):
    def pay(hits):
        return (rng.random(len(hits)) < buying(hits)) * (rng.uniform(20, 40, len(hits)) + 20 * hits)

    bandit = kb.Bandit(range(3), reward="real", seed=0)
    assert share(bandit, rng, 10_000, pay=pay) > 0.93
    bandit.learn(bandit.choose({"x": 0.9}, among=[0]), 400_000)
    assert share(bandit, rng, 6000, pay=pay, last=6000) > 0.93
    assert bandit.estimates_many([{"x": x} for x in np.linspace(-3, 3, 50)]).min() >= 0


def test_large_rewards_that_keep_coming_are_counted(rng):
    bandit = kb.Bandit(["steady", "lottery"], reward="real", seed=0)
    for _ in range(40):
        for action, rewards in (
            ("steady", rng.normal(2, 1, 500)),
            ("lottery", 1 + 200 * (rng.random(500) < 0.01)),
        ):
            bandit.learn_many(bandit.choose_many([None] * 500, among=[action]), rewards)
    assert bandit.estimates_many([None])[0] == pytest.approx([2, 3], abs=0.35)


@pytest.mark.parametrize("zeros", [30, 500])
@pytest.mark.parametrize("noise", [0.1, 3])
def test_an_outage_does_no_harm(zeros, noise, rng):
    def pay(hits):
        return rng.normal(10 + 2 * hits, noise)

    bandit = kb.Bandit(range(3), reward="real", seed=0)
    before = share(bandit, rng, 30_000, pay=pay, batch=500)
    for x in rng.uniform(-1, 1, zeros):
        bandit.learn(bandit.choose({"x": x}), 0.0)
    assert share(bandit, rng, 2000, pay=pay, batch=20) > before - 0.07 > 0.87


@pytest.mark.parametrize("code", [None, -999, 99_999.0])
def test_a_code_for_missing_is_missing(code, rng):
    bandit = kb.Bandit(range(3), seed=0)
    run(bandit, rng, 10_000, context=lambda x: {"x": code if rng.random() < 0.3 else x})
    assert share(bandit, rng, 1000) > 0.93


@pytest.mark.parametrize("change", [lambda x: x / 1000, lambda x: x + 10], ids=["divided", "shifted"])
def test_a_number_that_changes_its_unit_is_learned_about_as_soon_as_by_a_new_bandit(change, rng):
    old, new = kb.Bandit(range(3), seed=0), kb.Bandit(range(3), seed=0)
    run(old, rng, 30_000, batch=500)
    shares = [share(each, rng, 4000, context=lambda x: {"x": change(x)}, batch=20) for each in (old, new)]
    assert shares[0] > shares[1] - 0.06 > 0.85


def test_an_irrelevant_time_or_request_id_costs_nothing(rng):
    def outcome(extra):
        rounds, bandit = iter(range(10**6)), kb.Bandit(range(5), epsilon=0.2, seed=0)
        options = {"best": lambda x: np.minimum(2.5 * (x + 1), 4).astype(int), "batch": 200}
        batches, hits = run(bandit, rng, 30_000, context=lambda x: {"x": x} | extra(next(rounds)), **options)
        return hits[-5000:].mean(), np.mean([batch.known for batch in batches[-50:]])

    start, (plain, known) = dt.datetime(2026, 1, 1), outcome(lambda _: {})
    assert min(plain, known) > 0.5
    for extra in (lambda n: {"at": start + dt.timedelta(minutes=n)}, lambda n: {"request": f"r{n}"}):
        found = outcome(extra)
        assert found[0] > plain - 0.025
        assert found[1] > known - 0.15


class TestListsOfFour:
    APPEAL = np.linspace(0.1, 0.45, 8)

    def clicks(self, slate, rng):
        return [rng.random() < self.APPEAL[slot.action] / 2**slot.position for slot in slate]

    def top_share(self, seed):
        rng, bandit = np.random.default_rng(seed), kb.Bandit(range(8), seed=seed)
        for _ in range(100):
            slots = [slot for _ in range(50) for slot in bandit.choose(k=4)]
            bandit.learn_many(slots, self.clicks(slots, rng))
        return bandit.probabilities()[7]

    def test_the_best_item_ends_on_top(self):
        assert sum(self.top_share(seed) > 0.7 for seed in range(10)) >= 8

    def test_a_log_that_showed_the_best_low_down_ranks_it_first(self, rng):
        shown = np.argsort(np.arange(8) + rng.normal(0, 2.5, (15_000, 8)), axis=1)[:, :4]
        slots = np.tile(np.arange(4), len(shown))
        clicks = rng.random(shown.size) < self.APPEAL[shown.ravel()] / 2.0**slots
        rows = pl.DataFrame({"action": shown.ravel(), "reward": clicks, "position": slots})
        bandit = kb.Bandit(range(8), seed=0).fit(kb.read_log(rows))
        assert np.all(np.diff(bandit.estimates_many([None])[0, ::2]) > 0.04)


def test_a_user_id_teaches_that_users_taste(rng):
    genres, tastes, seen, hits = np.arange(250) % 5, rng.integers(5, size=900), [[] for _ in range(900)], []
    bandit = kb.Bandit({item: {"genre": f"g{genre}"} for item, genre in enumerate(genres)}, seed=0)
    for user in rng.permutation(np.arange(900).repeat(40)).tolist():
        decision = bandit.choose({"user_id": user}, exclude=seen[user])
        seen[user].append(decision.action)
        hits.append(genres[decision.action] == tastes[user])
        bandit.learn(decision, rng.random() < (0.7 if hits[-1] else 0.1))
    assert np.mean(hits[-9000:]) > 0.88


def test_text_beside_a_useful_label_costs_little():
    def earned(with_text):
        rng, bandit, total = np.random.default_rng(0), kb.Bandit(range(6), seed=0), 0
        skill = rng.uniform(0.2, 0.7, (8, 6))
        for tasks in rng.integers(8, size=(300, 20)):
            prompts = [" ".join(f"w{word}" for word in rng.zipf(1.3, 30) % 3000) for _ in tasks]
            texts = [{"prompt": kb.Text(prompt)} if with_text else {} for prompt in prompts]
            batch = bandit.choose_many(
                [{"task": str(task)} | text for task, text in zip(tasks, texts, strict=True)]
            )
            bandit.learn_many(batch, rng.random(20) < skill[tasks, batch.actions])
            total += skill[tasks, batch.actions].mean() / 300
        return total

    assert earned(with_text=True) > earned(with_text=False) - 0.008


@pytest.mark.parametrize(
    ("kind", "reward"), [("unit", 0), ("unit", 1), ("unit", 0.3), ("real", 0), ("real", -7e5)]
)
def test_constant_rewards_become_known(kind, reward, rng):
    bandit = kb.Bandit(range(3), reward=kind, seed=0)
    batches = run(bandit, rng, 10_000, pay=lambda hits: np.full(len(hits), reward))[0]
    assert not batches[0].known.any()
    assert batches[-1].known.mean() > 0.9
    assert batches[-1].estimates == pytest.approx(reward, abs=bandit.epsilon)


@pytest.mark.parametrize("policy", ["default", "thompson", "linucb", "epsilon-greedy", "squarecb", "fastcb"])
@pytest.mark.parametrize("features", [None, {"size": 1.0}])
def test_neither_order_nor_a_tie_favours_an_action(policy, features, rng):
    bandit = kb.Bandit({action: features and {"size": action} for action in range(3)}, policy=policy, seed=0)
    run(bandit, rng, 200)
    bandit.add_actions({"new": features, "newer": features})
    forwards = bandit.probabilities({"x": 0.3}, among=bandit.actions)
    assert bandit.probabilities({"x": 0.3}, among=bandit.actions[::-1]) == pytest.approx(forwards, abs=1e-6)
    assert bandit.probabilities({"x": 0.3}, among=["new", "newer"]) == pytest.approx(
        {"new": 0.5, "newer": 0.5}
    )


def test_a_loser_is_found_to_win_in_a_segment_that_a_late_field_names():
    def final_share(seed):
        rng, bandit = np.random.default_rng(seed), kb.Bandit([0, 1], seed=seed)
        for start in range(0, 45_000, 500):
            contexts, is_vip = (
                pl.DataFrame({"z": rng.random(500)}),
                (rng.random(500) < 0.5) & (start >= 30_000),
            )
            vip = pl.Series("vip", np.where(is_vip, "y", "n"))
            batch = bandit.choose_many(contexts.with_columns(vip) if start >= 30_000 else contexts)
            second = np.array(batch.actions) == 1
            bandit.learn_many(batch, rng.random(500) < np.where(second, 0.1 + 0.3 * is_vip, 0.2))
        return second[is_vip].mean()

    assert np.median([final_share(seed) for seed in range(3)]) > 0.9


def test_regret_keeps_flattening():
    def regrets(seed):
        rng, bandit = np.random.default_rng(seed), kb.Bandit(range(5), seed=seed)
        rates = np.linspace(0.03, 0.05, 5)
        for _ in range(100):
            batch = bandit.choose_many(np.zeros((5000, 0)))
            yield np.mean(rates[-1] - rates[batch.actions]) / np.mean(rates[-1] - rates)
            bandit.learn_many(batch, rng.random(5000) < rates[batch.actions])

    # One run is mostly luck. Thompson sampling's median is 0.005, and a uniform share of 1% would add 0.01.
    runs = np.array([list(regrets(seed)) for seed in range(7)])
    assert np.median(runs[:, 50:].mean(axis=1)) < min(np.median(runs[:, :25].mean(axis=1)) / 10, 0.008)


def test_it_beats_thompson_sampling_that_ignores_the_context():
    losses = []
    for seed, family in enumerate(["many-actions", "one-field", "pair", "stories", "revenue", "swings"]):
        world = Traffic(family, seed=seed, actions=10, rate=0.05, batch=1000, rounds=40_000)
        peer = BetaThompson(world.actions, reward=world.reward, seed=0)
        ours = kb.Bandit(world.actions, reward=world.reward, seed=0)
        losses.append(play(ours, world).loss / play(peer, world).loss)
    assert np.exp(np.mean(np.log(losses))) < 0.8


@pytest.mark.parametrize("seed", [1, 3])
def test_rare_clicks_on_many_actions_are_not_taken_for_a_labelled_table(seed):
    # One play in about as many as there are actions wins, just as if each context had a right action.
    world = Traffic("many-actions-daily", seed=seed, rounds=20_000)
    play(bandit := kb.Bandit(world.actions, seed=seed), world, seed)
    visitors = next(world.blocks(seed + 1))
    errors = np.abs(np.log(bandit.estimates_many(visitors.contexts.head(200)) / visitors.means[:200]))
    assert np.median(errors) < 0.7


def test_a_better_newcomer_is_found_where_the_context_decides(rng):
    shares = []
    for seed in range(4):
        bandit, chosen = kb.Bandit(["even", "odd", "never"], seed=seed), []
        for step, topic in enumerate(rng.integers(5, size=5000).tolist()):
            if step == 2500:
                bandit.add_actions(["fourth"])
            decision = bandit.choose({"topic": f"t{topic}"})
            right = "fourth" if topic == 4 else ("even", "odd")[topic % 2]
            bandit.learn(decision, decision.action == right)
            chosen += [decision.action == right] * (topic == 4)
        shares.append(np.mean(chosen[-200:]))
    assert min(shares) > 0.9


def test_a_pair_of_fields_that_shows_only_in_the_best_action_is_not_known_wrongly():
    world = Traffic("pair", seed=1020)
    run = play(bandit := kb.Bandit(world.actions, seed=1020), world, 1020)
    assert run.known.any()
    assert np.mean(np.abs(run.estimates - run.expected)[run.known] > bandit.epsilon) < 0.05
