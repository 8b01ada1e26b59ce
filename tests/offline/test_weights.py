"""What each row counts for: probabilities, thinning and totals."""

import json

import numpy as np
import polars as pl
import pytest

import kwikbandit as kb


def weighted_means(log):
    """Each action's mean reward and total weight, as a model gets them."""
    sums = {action: np.zeros(2) for action in log.actions}
    for batch, rewards in log.training_batches():
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        for action, reward, weight in zip(batch.actions, rewards, weights, strict=True):
            sums[action] += weight * reward, weight
    return [total / weight for total, weight in sums.values()], [weight for _, weight in sums.values()]


def test_even_probabilities_need_no_weights(clicks):
    assert next(kb.read_log(clicks(50)).training_batches())[0].weights is None


def test_weights_undo_a_logger_that_went_by_something_else_and_sum_to_the_effective_rows(hidden_logger):
    table = hidden_logger(0.7)
    means, totals = weighted_means(kb.read_log(table))
    assert means == pytest.approx([0.175, 0.225], abs=0.015)
    inverses = [1 / table.filter(action=action)["probability"] for action in (0, 1)]
    assert totals == pytest.approx([it.sum() ** 2 / (it**2).sum() for it in inverses])


@pytest.mark.parametrize("form", ["dsjson", "pdrop", "sample_weight", "weight"])
def test_a_log_thinned_by_reward_keeps_its_rate(thinned, tmp_path, form):
    source = (
        thinned
        if form == "pdrop"
        else thinned.with_columns((1 / (1 - pl.col("pdrop"))).alias(form)).drop("pdrop")
    )
    if form == "dsjson":
        source = tmp_path / "log.json"
        lines = (
            {"_label_cost": -reward, "_label_probability": p, "_label_Action": 1 + action, "pdrop": dropped}
            for action, reward, p, dropped in thinned.iter_rows()
        )
        source.write_text("\n".join(map(json.dumps, lines)))
    log = kb.read_log(source)
    means, totals = weighted_means(log)
    assert means == pytest.approx([0.05, 0.05], abs=0.01)
    assert sum(totals) < len(log)
    found = kb.evaluate(log, {log.actions[0]: 1}, estimator="snips")
    assert (found.value, found.probabilities_agree) == (pytest.approx(0.05, abs=0.01), True)


TOTALS = {
    "count": {"action": list("aabb"), "reward": [1, 0, 1, 0], "count": [100, 900, 200, 800]},
    "n, and an empty group": {
        "action": list("aabbc"),
        "click": [1, 0, 1, 0, 1],
        "n": [100, 900, 200, 800, 0],
    },
    "rates": {"action": list("ab"), "reward": [0.1, 0.2], "impressions": [1000, 1000]},
    "sums": {"action": list("ab"), "clicks": [100, 200], "impressions": [1000, 1000]},
}


@pytest.mark.parametrize("form", TOTALS)
def test_totals_are_the_decisions_that_they_count(form):
    log = kb.read_log(TOTALS[form], probability=0.5)
    assert weighted_means(log) == (pytest.approx([0.1, 0.2]), pytest.approx([1000, 1000]))
    assert "2,000 decisions" in repr(log)
    found = kb.evaluate(log, {"b": 1})
    assert (found.value, found.rows, found.verdict) == (pytest.approx(0.2), 2000, "better")
    # The lift is half the difference of two rates, whose normal interval is 0.05 +- 0.0155.
    assert found.lift_interval == pytest.approx((0.0345, 0.0655), abs=0.002)
    assert found.effective_sample_size == pytest.approx(1000)


def test_totals_of_another_week_are_fresh_rows():
    bandit = kb.Bandit(policy="uniform").fit(kb.read_log(TOTALS["count"]))
    later = kb.read_log(TOTALS["count"] | {"count": [90, 910, 210, 790]}, probability=0.5)
    assert not kb.evaluate(later, bandit).retrained
    with pytest.raises(kb.InputError, match="cannot be replayed or retrained"):
        kb.evaluate(kb.read_log(TOTALS["count"], probability=0.5), bandit)
    with pytest.raises(kb.InputError, match="cannot be split"):
        later.split()


def test_a_count_that_could_mean_several_things_is_asked_about(clicks, rng):
    sales = {"action": ["a", "b"], "reward": [420.5, 610.0], "count": [100, 100]}
    raw = clicks(100).with_columns(count=rng.integers(1, 5, 100))
    for table in (sales, raw):
        with pytest.raises(kb.InputError, match=r"column 'count' may count.*trials="):
            kb.read_log(table)
    assert kb.read_log(sales, trials="count").mean_reward == pytest.approx(5.1525)
    assert kb.read_log(sales, count="count").mean_reward == pytest.approx(515.25)
    assert "count" in kb.read_log(raw, context=["x", "count"]).columns.context
    assert "frequency" in kb.read_log(raw.rename({"count": "frequency"})).columns.context
    with pytest.raises(kb.InputError, match="reward_range"):
        kb.evaluate(kb.read_log(sales, trials="count", probability=0.5), {"a": 1})


@pytest.mark.parametrize(
    "name", ["action_probability", "logging_prob", "ActionProb", "p_logged", "p", "prob"]
)
def test_probabilities_are_found_under_other_names(hidden_logger, rng, name):
    table = hidden_logger(0.7).head(2000).rename({"probability": name})
    log = kb.read_log(table.with_columns(churn_probability=rng.uniform(0.1, 0.5, 2000)))
    assert (log.columns.roles["probability"], log.columns.context) == (name, ("churn_probability",))


def test_two_columns_that_could_be_the_probability_are_asked_about(clicks):
    with pytest.raises(kb.InputError, match="logging_prob, policy_prob may hold"):
        kb.read_log(clicks(9).rename({"probability": "logging_prob"}).with_columns(policy_prob=0.3))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *((half, [0.5, 0.5]) for half in (0.5, "0.5", "1/2", "50%")),
        ({1: 0.9, 2: 0.1}, [0.9, 0.1]),
        ("1=0.9, 2=1/10", [0.9, 0.1]),
    ],
)
def test_a_known_split_needs_no_column(given, expected):
    log = kb.read_log({"action": [1, 2], "reward": [0, 1]}, probability=given)
    assert log.to_polars()["probability"].to_list() == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [(50, "probability"), ({1: 0.9}, "no share for the action 2"), ("1=0.9,2=0.9", "add up")],
)
def test_an_impossible_split_is_refused(given, message):
    with pytest.raises(kb.InputError, match=message):
        kb.read_log({"action": [1, 2], "reward": [0, 1]}, probability=given)


def test_dear_weights_are_used_only_where_they_matter(hidden_logger, rng):
    def effective_rows(table):
        return sum(weighted_means(kb.read_log(table))[1])

    table = hidden_logger(0.98, 6000)
    keen = (pl.col("action") == 0) == (pl.col("probability") > 0.5)
    assert effective_rows(table) < 600
    assert effective_rows(table.with_columns(keen=keen)) == pytest.approx(6000)
    assert effective_rows(table.with_columns(reward=rng.integers(2, size=6000))) == pytest.approx(6000)


@pytest.mark.parametrize("name", ["Impr.", "Unique Users", "delivered"])
def test_totals_out_of_a_column_with_an_unusual_name_get_a_question_that_names_it(name):
    days = {"day": np.repeat(list("abcdefg"), 2), "action": ["A", "B"] * 7}
    table = days | {name: np.arange(5000, 5014), "conversions": np.arange(200, 214)}
    with pytest.raises(kb.InputError, match=f"column '{name}' may count the decisions"):
        kb.read_log(table, reward="conversions")
    log = kb.read_log(table, reward="conversions", trials=name)
    assert log.mean_reward == pytest.approx(206.5 / 5006.5)
