import copy

import numpy as np
import pytest

import kwikbandit as kb


def teach(bandit, rate, batches=10, size=300, among=None, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(batches):
        contexts = [{"plan": plan} for plan in rng.choice(["free", "pro"], size, p=[0.7, 0.3]).tolist()]
        batch = bandit.choose_many(contexts, among=among)
        rates = [rate(action, it["plan"]) for action, it in zip(batch.actions, contexts, strict=True)]
        bandit.learn_many(batch, rng.random(size) < rates)


def test_a_clear_winner_settles_and_looking_changes_nothing():
    bandit = kb.Bandit(["a", "b", "c"], seed=0)
    assert not bandit.standings().settled
    teach(bandit, lambda action, _: 0.5 if action == "b" else 0.1)
    before, found = bandit.to_bytes(), bandit.standings()
    assert (found.leader, found.settled, found.varies) == ("b", True, False)
    best = found.table.row(0, named=True)
    assert best["action"] == "b"
    assert best["low"] < 0.5 < best["high"]
    assert best["probability_best"] > 0.95
    assert found.table["probability_best"].sum() == pytest.approx(1)
    assert bandit.standings().table.equals(found.table)
    assert bandit.to_bytes() == before
    assert bandit.standings(exclude=["b"]).leader != "b"


def test_intervals_are_about_as_wide_as_the_data_asks_although_there_is_a_context():
    bandit = kb.Bandit(["a", "b"], policy=kb.policies.Default(min_exploration=0.3), seed=0)
    teach(bandit, lambda action, _: 0.1 if action == "a" else 0.05, batches=30)
    found, plays = bandit.standings(), bandit.report()["plays"][1]
    loser = found.table.row(1, named=True)
    assert found.settled
    assert loser["high"] - loser["low"] == pytest.approx(2 * 1.96 * np.sqrt(0.05 * 0.95 / plays), rel=0.6)


def test_it_says_when_no_action_is_best_for_everyone():
    bandit = kb.Bandit(["a", "b"], seed=0)
    teach(bandit, lambda action, plan: 0.6 if (action == "b") == (plan == "pro") else 0.1)
    found = bandit.standings()
    assert (found.leader, found.settled, found.varies) == ("a", False, True)
    assert found.summary.startswith("No single action is best for everyone")
    assert found.table["best_for"].to_list() == pytest.approx([0.7, 0.3], abs=0.1)
    assert (bandit.standings({"plan": "pro"}).leader, bandit.standings({"plan": "pro"}).settled) == (
        "b",
        True,
    )


def test_an_action_gains_nothing_from_having_played_in_the_good_times():
    leaders = []
    for seed in range(12):
        bandit = kb.Bandit(["early", "both", "late"], seed=seed)
        teach(bandit, lambda action, _: {"early": 0.4, "both": 0.5}[action], among=["early", "both"])
        teach(bandit, lambda action, _: {"both": 0.1, "late": 0.2}[action], 20, among=["both", "late"])
        assert bandit.report().sort("mean_reward")["action"][-1] != "late"
        found = bandit.standings()
        assert found.leader == "late" or not found.settled
        leaders.append(found.leader)
    # "early" is not seen after the fall, so one run in a hundred puts the fall down to "both" alone.
    assert leaders.count("late") >= 11


def test_a_loaded_bandit_does_not_settle_before_it_has_seen_visitors():
    bandit = kb.Bandit(["a", "b"], seed=0)
    teach(bandit, lambda action, plan: 0.6 if (action == "b") == (plan == "pro") else 0.1)
    found = copy.deepcopy(bandit).standings()
    assert not found.settled
    assert found.summary.startswith("No recent visitors")


def test_a_policy_without_estimates_is_refused():
    with pytest.raises(kb.InputError, match="cannot estimate rewards"):
        kb.Bandit(["a", "b"], policy="uniform").standings()


def test_the_lock_is_free_between_two_contexts():
    bandit, depths = kb.Bandit(["a", "b"], seed=0), [0]
    bandit.choose_many([None] * 3)

    class NotingLock:
        def __enter__(self):
            depths.append(depths[-1] + 1)

        def __exit__(self, *_):
            depths.append(depths[-1] - 1)

    bandit._lock = NotingLock()
    bandit.standings()
    assert depths[-7:] == [0, 1, 0, 1, 0, 1, 0]
