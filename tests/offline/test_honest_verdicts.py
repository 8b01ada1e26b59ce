"""Ordinary logs on which an evaluation could be confidently wrong."""

import json

import numpy as np
import polars as pl
import pytest

import kwikbandit as kb
from kwikbandit.reports.evaluation import write_report

QUICK = {"estimator": "snips"}


def mailing(rng, rows=6000):
    """The e-mail works only by bringing a visit, after which 40% buy. Its value is 0.12."""
    mailed = rng.integers(2, size=rows)
    came = rng.random(rows) < 0.15 + 0.15 * mailed
    columns = {"age": rng.integers(18, 80, rows), "came": came * 1, "action": mailed, "probability": 0.5}
    return pl.DataFrame(columns | {"reward": came * (rng.random(rows) < 0.4) * 1})


def test_an_earlier_outcome_of_the_action_is_left_out(rng):
    table = mailing(rng)
    log = kb.read_log(table)
    assert log.columns.context == ("age",)
    assert kb.evaluate(log, {1: 1}).value == pytest.approx(table.filter(action=1)["reward"].mean(), abs=0.005)
    assert list(kb.read_log(table.drop("probability")).columns.left_out) == ["came"]


def test_results_of_the_action_are_found_whatever_their_type(rng):
    table = mailing(rng).drop("came")
    later = rng.normal(size=6000) + 0.4 * table["action"].to_numpy()
    forms = {
        "minutes": later,
        "page": np.where(later > 0, "offer", "home"),
        "at": np.where(later > 1, 1, np.nan),
    }
    assert set(kb.read_log(table.with_columns(**forms)).columns.left_out) == set(forms)


def test_what_the_logger_went_by_stays_in_the_context(rng):
    """One field sets the probabilities and another the actions on offer, so both predict the action."""
    vip, shop = rng.random(6000) < 0.5, rng.integers(2, size=6000)
    chance = np.where(vip, 0.9, 0.2)
    second = rng.random(6000) < chance
    table = pl.DataFrame({"vip": vip, "shop": shop, "action": 2 * shop + second, "reward": rng.random(6000)})
    for wrong_by in (1, 0.6):
        log = kb.read_log(table.with_columns(probability=wrong_by * np.where(second, chance, 1 - chance)))
        assert "vip" in log.columns.context
        assert not log.columns.left_out


def test_a_reward_model_that_foresees_the_action_is_set_aside(rng):
    table = mailing(rng)
    hidden = table.select("action", "reward", "probability", context=pl.struct("came").struct.json_encode())
    for log in (kb.read_log(table, context=["came"]), kb.read_log(hidden)):
        found = kb.evaluate(log, {1: 1})
        assert found.value == pytest.approx(table.filter(action=1)["reward"].mean(), abs=0.003)
        assert "reward model is not used" in found.notes[0]


def same_variants(rng, users=300, visits=25, sticky=True):
    """An A/A test whose users differ much."""
    user = rng.permutation(np.repeat(np.arange(users), visits))
    actions = rng.integers(2, size=users)[user] if sticky else rng.integers(2, size=len(user))
    rewards = rng.random(len(user)) < rng.beta(0.5, 2, users)[user]
    return pl.DataFrame({"user_id": user, "action": actions, "reward": rewards * 1, "probability": 0.5})


def test_users_who_keep_their_variant_are_the_unit(rng):
    found = [kb.evaluate(kb.read_log(same_variants(rng)), {1: 1}, **QUICK) for _ in range(60)]
    assert sum(it.verdict != "cannot tell" for it in found) <= 3
    assert all(it.probabilities_agree and not it.unsupported > 0.3 for it in found)
    assert found[0].effective_sample_size == pytest.approx(150, abs=25)
    assert "300 subjects" in found[0].notes[0]


def test_a_true_lift_between_users_is_still_found(rng):
    table = same_variants(rng)
    better = pl.col("reward") | (pl.col("action") * pl.Series(rng.random(7500) < 0.3))
    assert kb.evaluate(kb.read_log(table.with_columns(reward=better)), {1: 1}).verdict == "better"


def test_the_subject_is_found_wherever_it_is_and_only_if_it_keeps_its_action(rng):
    table = same_variants(rng, 100, 10)
    named = table.with_columns(pl.format("u{}", "user_id").alias("user_id"))
    nested = pl.struct(user=pl.struct(id="user_id")).struct.json_encode()
    sessions = table.with_columns(session_id=2 * pl.col("user_id") + pl.Series(rng.integers(2, size=1000)))
    logs = {
        "user_id": kb.read_log(table, ignore=["user_id"]),
        "shop": kb.read_log(named.rename({"user_id": "shop"})),
        "user.id": kb.read_log(table.with_columns(context=nested).drop("user_id"), ignore=["user"]),
    }
    for name, log in logs.items():
        assert (log.columns.roles["subject"], log.rearranged().summary.units) == (name, 100)
    assert kb.read_log(sessions).origin.subject == "user_id"
    fresh = same_variants(rng, 100, 10, sticky=False)
    assert kb.read_log(fresh).origin.subject is None
    assert kb.read_log(fresh, subject="user_id").origin.subject == "user_id"
    with pytest.raises(kb.InputError, match="no column 'who' for the subject"):
        kb.read_log(fresh, subject="who")


def test_a_split_keeps_each_user_on_one_side(rng):
    halves = kb.read_log(same_variants(rng, 100, 10)).split(0.5)
    past, recent = (set(half.to_polars()["context"].struct["user_id"]) for half in halves)
    assert (len(past), len(recent), past & recent) == (50, 50, set())


def test_totals_by_user_are_as_unsure_as_their_rows(rng):
    table = same_variants(rng)
    totals = table.group_by("user_id", "action").agg(clicks=pl.col("reward").sum(), impressions=pl.len())
    by_user = totals.with_columns(vip=pl.col("user_id") % 7 == 0)
    assert "vip" in kb.read_log(by_user, probability=0.5).columns.context
    found, expected = (
        kb.evaluate(kb.read_log(it, probability=0.5), {1: 1}, **QUICK) for it in (totals, table)
    )
    assert found.lift_interval == pytest.approx(expected.lift_interval, abs=0.005)


class SlowLearner(kb.Policy):
    """Favours "a" until it has learned 400 rewards, and "b" from then on."""

    capabilities = kb.Capability.DISTRIBUTION | kb.Capability.FIT
    learned = 0

    def distribution(self, context, offer):
        return np.array([0.7, 0.3] if self.learned < 400 else [0.3, 0.7])

    def decide(self, context, offer, draw):
        chances = self.distribution(context, offer)
        place = int(draw > chances[0])
        return offer.ids[place], chances[place], None, False, None

    def learn(self, decision, reward):
        self.learned += 1


def test_the_replay_of_the_policy_that_wrote_the_log_cannot_tell(rng):
    logger, rows = kb.Bandit(["a", "b"], policy=SlowLearner(), seed=0), []
    for _ in range(1000):
        decision = logger.choose()
        reward = float(rng.random() < {"a": 0.1, "b": 0.9}[decision.action])
        logger.learn(decision, reward)
        rows.append({"action": decision.action, "reward": reward, "probability": decision.probability})
    found = kb.evaluate(kb.read_log(rows), logger.untrained(), estimator="replay")
    # With only a part of the rows to learn from, the replay alone falls far behind.
    assert found.lift < -0.1
    assert (found.verdict, found.lift_interval[1] >= 0) == ("cannot tell", True)


def test_a_retrained_model_is_not_called_worse_for_its_time_of_learning(clicks, rng):
    table = clicks(400)
    right = (table["action"] == "b") == (table["x"] > 0)
    table = table.with_columns(reward=right, probability=pl.when(right).then(0.8).otherwise(0.2))
    log = kb.read_log(table.filter(right | pl.Series(rng.random(400) < 0.25)))
    bandit = kb.Bandit(policy="uniform").fit(log)
    assert kb.evaluate(log, bandit.untrained(), **QUICK).verdict == "worse"
    found = kb.evaluate(log, bandit, **QUICK)
    assert (found.verdict, "once trained" in found.reason) == ("cannot tell", True)


def test_three_effective_rows_give_no_headline_and_no_promise(rng, tmp_path):
    rare = np.arange(3000) % 1000 == 5
    rewards = ~rare & (rng.random(3000) < 0.21)
    log = kb.read_log({"action": rare * 1, "reward": rewards, "probability": np.where(rare, 0.001, 0.999)})
    found = kb.evaluate(log, {1: 1})
    assert (found.informative, found.more_rows, found.verdict) == (False, None, "cannot tell")
    assert -found.logged_value <= found.lift_interval[0] < found.lift_interval[1] <= 1 - found.logged_value
    assert "value   unknown" in repr(found)
    assert json.loads(json.dumps(found.to_dict()))["value"] is None
    write_report(tmp_path / "report.html", found)
    assert "unknown" in (tmp_path / "report.html").read_text()


def test_the_logging_policy_has_no_lift_and_gets_no_promise(rng):
    actions = rng.integers(3, size=2000)
    log = kb.read_log({"action": actions, "reward": rng.random(2000) < 0.21}, probability=0.333)
    found = kb.evaluate(log, dict.fromkeys(range(3), 1 / 3))
    assert (found.verdict, found.more_rows) == ("cannot tell", None)
    assert found.lift_interval == pytest.approx((0, 0), abs=0.003)
    assert "the policy that wrote the log" in found.reason


def test_later_rows_of_users_whom_the_model_knows_are_not_fresh(rng):
    table = same_variants(rng, 100, 20).with_columns(x=rng.random(2000))
    bandit = kb.Bandit(policy="uniform").fit(kb.read_log(table.head(1000)))
    drawn_again = table.with_columns(action=rng.integers(2, size=100)[table["user_id"]])
    for later, retrained in ((table, True), (drawn_again, False)):
        assert kb.evaluate(kb.read_log(later.tail(1000)), bandit, **QUICK).retrained == retrained


@pytest.mark.parametrize("time", ["date", "timestamp"])
def test_a_ramp_up_that_the_probabilities_do_not_show_blocks_a_verdict(time, rng):
    days = np.sort(rng.integers(20, size=20_000))
    shares = np.where(days < 10, 0.1, 0.5)
    actions, rewards = rng.random(len(days)) < shares, rng.random(len(days)) < 0.05 + 0.01 * days
    table = {time: np.datetime64("2024-03-05") + days, "action": actions * 1, "reward": rewards * 1}
    overall = kb.read_log(table, probability={1: 0.3, 0: 0.7})
    found = kb.evaluate(overall, {1: 1}, **QUICK)
    assert (found.verdict, found.probabilities_agree) == ("cannot tell", False)
    assert "changed over time" in found.reason
    assert not overall.columns.left_out
    logged = kb.read_log(table | {"probability": np.where(actions, shares, 1 - shares)})
    assert kb.evaluate(logged, {1: 1}, **QUICK).probabilities_agree
