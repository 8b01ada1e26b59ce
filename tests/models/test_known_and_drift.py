import numpy as np
import pytest

import kwikbandit as kb
from benchmarks.known import CHANGES, WORLDS, honesty, recovery
from kwikbandit.kernels.jit import hot_kernel
from kwikbandit.models.drift import MEAN, Drift, pass_rounds, update_drift
from kwikbandit.models.hyperparameters import Hyperparameters
from kwikbandit.models.refitting import refit


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(("policy", "noise"), [(None, None), (None, 0.1), ("linear", None)])
def test_few_known_predictions_miss(world, policy, noise):
    assert honesty(world, policy, noise=noise, rounds=15_000)[2] <= 0.05


@pytest.mark.parametrize("world", ["no effect of context", "linear", "rare clicks"])
def test_most_become_known_in_an_easy_world(world):
    assert honesty(world, rounds=400_000 if world == "rare clicks" else 25_000)[1] > 0.7


@pytest.mark.parametrize("policy", [None, "linear"])
def test_a_context_far_from_all_data_is_not_known(policy, rng):
    bandit = kb.Bandit(["a"], policy=policy, epsilon=0.1, seed=0)
    contexts = [{"x": x, "y": y, "shop": "north"} for x, y in rng.uniform(size=(6000, 2))]
    bandit.learn_many(bandit.choose_many(contexts), rng.random(6000) < 0.3)
    usual = {"x": 0.5, "y": 0.5, "shop": "north"}
    prediction = bandit.predict(usual)["a"]
    assert prediction.known
    assert prediction.low < 0.3 < prediction.high
    for change in ({"x": 50.0}, {"y": -1e300}, {"shop": "south"}, {"z": 3.0}):
        assert not bandit.predict(usual | change)["a"].known, change
    bandit.add_actions(["new"])
    assert not bandit.predict(usual)["new"].known


@pytest.mark.parametrize("change", CHANGES)
def test_the_default_recovers_in_a_fraction_of_the_steady_run(change):
    # Only the few plays that go to a loser can show that it has improved.
    share = 0.9 if change == "another overtakes the best" else 0.25
    assert np.median([recovery(change, seed=seed) for seed in range(3)]) < 20_000 * share


def test_a_steady_world_keeps_its_model(rng):
    bandit = kb.Bandit(range(3), seed=0)
    incumbent = bandit.policy.model.predictor.first
    for _ in range(100):
        batch = bandit.choose_many(rng.normal(size=(500, 2)))
        bandit.learn_many(batch, rng.random(500) < 0.2 + 0.1 * np.array(batch.actions))
        assert bandit.policy.model.predictor.first is incumbent


def test_half_life_weighs_rewards_by_their_age(rng):
    bandit, rewards = kb.Bandit(["a"], reward="real", half_life=2000, seed=0), rng.normal(size=30_000)
    rewards[-2000:] += 0.04
    for some in rewards.reshape(-1, 100):
        bandit.learn_many(bandit.choose_many([None] * 100), some)
    weights = 0.5 ** (np.arange(len(rewards))[::-1] / 2000)
    prediction = bandit.predict()["a"]
    assert prediction.estimate == pytest.approx(np.average(rewards, weights=weights), abs=0.01)
    assert (prediction.high - prediction.low) / 2 > 1.96 / np.sqrt(weights.sum() * 1.2)


def test_a_refit_leaves_the_arrays_of_a_stand_in_alone(rng):
    bandit = kb.Bandit(["a", "b"], seed=0)
    for x in rng.normal(size=60):
        decision = bandit.choose({"x": x})
        bandit.learn(decision, (x > 0) == (decision.action == "a"))
    model = bandit.policy.model
    [regression] = model.regressions
    drift = regression.posterior.drift
    drift.leader, drift.clock, drift.level[:, 1], drift.log_odds[0] = 1, 5000, 0.5, -7
    twin = regression.posterior.stand_in()
    arrays = twin.actions, twin.drift.level, twin.drift.shifts, twin.calibration.cells
    before = [array.copy() for array in arrays]
    refit(regression, model.settings)
    assert all(map(np.array_equal, arrays, before))


def test_large_batches_of_a_steady_world_do_not_set_the_actions_swinging():
    rng = np.random.default_rng(2)
    numbers = rng.normal(size=(50_000, 20)).round(4)
    labels = (numbers @ rng.normal(size=(20, 10))).argmax(axis=1)
    bandit, rates = kb.Bandit(range(10), seed=0), []
    for rows in np.split(np.tile(np.arange(50_000), 4), 40):
        batch = bandit.choose_many(numbers[rows])
        rewards = np.array(batch.actions) == labels[rows]
        bandit.learn_many(batch, rewards)
        rates.append(rewards.mean())
    assert np.mean(rates[-15:]) > 0.95


def test_a_batch_counts_in_full_towards_a_shift_whatever_its_order():
    found = []
    for residuals in ([1.0] * 300 + [0.0] * 300, [0.0] * 300 + [1.0] * 300):
        drift = Drift(Hyperparameters(level_memories=(0,), action_memories=(32,), barriers=(0,)))
        drift.reserve(1)
        pass_rounds(drift, 600)
        for residual in residuals:
            update_drift_once(drift, residual - drift.shifts[1, MEAN, 0])
        found.append(drift.shifts[1, MEAN, 0])
    # The prior variance is capped at 0.02, which counts as 50 rewards.
    assert found == pytest.approx([300 / 650] * 2)


@hot_kernel
def update_drift_once(drift, residual):
    update_drift(drift, 1, residual, 1.0)


@pytest.mark.parametrize("seed", range(3))
def test_revenue_recovers_soon_when_tastes_rotate_to_actions_that_had_lost(seed):
    rng, bandit, shares = np.random.default_rng(seed), kb.Bandit(range(3), reward="real", seed=seed), []
    for number in range(30):
        groups = rng.integers(2, size=200)
        batch = bandit.choose_many([{"group": str(group)} for group in groups])
        is_best = np.array(batch.actions) == (groups + (number >= 12)) % 3
        sales = rng.random(200) < np.where(is_best, 0.6, 0.1)
        bandit.learn_many(batch, sales * rng.lognormal(3, 1, 200))
        shares.append(is_best.mean())
    assert np.mean(shares[-3:]) > 0.9


RATES = np.array([0.05, 0.04, 0.035, 0.03, 0.02])


def play_batches(rates_at, size, rounds, seed):
    """For each batch, the share of the best reward that is lost, and the share that is known but wrong."""
    rng, losses, misses = np.random.default_rng(seed), [], []
    bandit = kb.Bandit(range(len(rates_at(0))), seed=seed)
    for start in range(0, rounds, size):
        batch, rates = bandit.choose_many(np.zeros((size, 0))), rates_at(start)
        means = rates[batch.actions]
        losses.append(1 - means.mean() / rates.max())
        misses.append(np.mean(batch.known & (np.abs(batch.estimates - means) > bandit.epsilon)))
        bandit.learn_many(batch, rng.random(size) < means)
    return np.array(losses), np.array(misses)


@pytest.mark.parametrize("seed", range(2))
def test_a_fall_of_the_best_action_is_not_taken_for_a_fall_of_all(seed):
    losses, _ = play_batches(
        lambda t: RATES[[1, 0, 2, 3, 4]] if t >= 100_000 else RATES, 20_000, 400_000, seed
    )
    assert losses[-5:].mean() < 0.03


@pytest.mark.parametrize("seed", range(2))
def test_a_weekly_season_in_daily_batches_costs_little_and_is_not_known(seed):
    losses, misses = play_batches(
        lambda t: RATES * (1 + np.sin(2 * np.pi * t / 35_000) / 2), 5000, 300_000, seed
    )
    assert losses[20:].mean() < 0.04
    assert misses[20:].mean() < 0.02


def test_a_misfit_is_seen_even_if_clicks_are_rare(rng):
    bandit, misses = kb.Bandit(["a"], seed=0), []
    for _ in range(50):
        places = rng.normal(size=(5000, 2))
        batch, rates = bandit.choose_many(places), np.where(np.sum(places**2, axis=1) < 1.4, 0.045, 0.015)
        misses.append(np.mean(batch.known & (np.abs(batch.estimates - rates) > bandit.epsilon)))
        bandit.learn_many(batch, rng.random(5000) < rates)
    assert np.mean(misses) < 0.02


def test_a_collapse_of_the_best_action_is_soon_told_from_a_season_though_clicks_are_rare():
    before, after = np.array([0.06, 0.02, 0.02]), np.array([0.02, 0.06, 0.02])
    runs = [play_batches(lambda t: before if t < 20_000 else after, 100, 40_000, seed) for seed in range(8)]
    assert np.mean([losses[200:] for losses, _ in runs]) < 0.07
