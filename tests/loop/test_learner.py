import itertools
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait

import polars as pl
import pytest

import kwikbandit as kb
from kwikbandit.loop import Snapshot, UnavailableError, closing, drivers, learner, snapshots
from kwikbandit.loop.internals import runtime_of
from kwikbandit.loop.state import read_state
from tests.loop.conftest import close_windows, eventually, state_of, step, teach, totals

CONTEXT = {"x": 0.5}


def best_action(model):
    probabilities = model.probabilities(CONTEXT)
    return max(probabilities, key=probabilities.get)


def test_followers_get_what_the_learner_learns(opener):
    follower = opener(["a", "b", "c"], default_reward=None)
    leader = opener(learn=True)
    for _ in range(4):
        decisions = follower.choose_many([CONTEXT] * 100)
        follower.reward_many([d.id for d in decisions], [d.action == "c" for d in decisions])
    eventually(lambda: runtime_of(follower).follower.replica.examples == 400)
    assert best_action(follower) == "c"
    assert follower.predict(CONTEXT) == leader.model().predict(CONTEXT)
    eventually(lambda: follower.status().lag == 0)


def learned_in_the_background(slot):
    follower = runtime_of(slot).follower
    follower.background_step(state_of(slot))
    return follower.replica.examples


def test_a_follower_learns_closed_windows_after_the_learner(opener, monkeypatch, no_background_work):
    monkeypatch.setattr(learner, "LEASE", 1000)
    monkeypatch.setattr("kwikbandit.loop.follower._LONGEST_REST_SECONDS", 0)
    monkeypatch.setattr("kwikbandit.loop.follower._LEARNER_WAIT_SECONDS", 1000)
    follower, leader = opener(["a", "b"], reward_window=0), opener()
    follower.choose()
    step(leader)
    assert learned_in_the_background(follower) == 1
    follower.choose()
    closing.close_windows(runtime_of(leader).database, leader.name)
    assert learned_in_the_background(follower) == 1
    step(leader)
    assert learned_in_the_background(follower) == 2


@pytest.mark.parametrize("reason", ["the learner is slow", "the learner has gone", "learning on arrival"])
def test_a_follower_goes_ahead_of_the_learner(opener, monkeypatch, no_background_work, reason):
    monkeypatch.setattr(learner, "LEASE", 1000)
    monkeypatch.setattr("kwikbandit.loop.follower._LEARNER_WAIT_SECONDS", 0 if "slow" in reason else 1000)
    follower = opener(["a", "b"], default_reward=None if "arrival" in reason else 0)
    leader, follower_decision = opener(), follower.choose()
    leader.reward(follower_decision.id, 1)
    leader.configure(reward_window=0)
    runtime_of(follower).follower.refresh(max_backlog=0)
    closing.close_windows(runtime_of(leader).database, leader.name)
    step(leader)
    runtime_of(leader).database.run("UPDATE kwik_bandits SET applied = 0")
    if "gone" in reason:
        runtime_of(leader).learner.release_lease()
    assert runtime_of(follower).follower.replica.examples == 0
    assert learned_in_the_background(follower) == 1


def test_one_learner_at_a_time_and_another_when_it_falls_silent(opener, monkeypatch):
    monkeypatch.setattr(learner, "LEASE", 1000)
    first, second = opener(["a"], reward_window=0), opener()
    first.choose()
    step(first)
    first.choose()
    step(second)
    assert first.status().open == 1
    runtime_of(first).database.run("UPDATE kwik_bandits SET lease_ends = lease_ends - 2000")
    step(second)
    first.choose()
    step(first)
    assert first.status().open == 1
    runtime_of(second).learner.release_lease()
    step(first)
    assert totals(runtime_of(first).follower.replica.model) == (3, 0)


def test_replaying_the_log_rebuilds_the_model_across_restarts_and_changes(slot, opener):
    teach(slot, "a", rounds=1)
    slot.add_actions({"d": {"price": 2.0}, 1: None, "1": {"tags": ["new"]}})
    slot.checkpoint()
    second = opener()
    teach(second, "d", rounds=1)
    waiting = second.choose(CONTEXT, among=["b"])
    slot.remove_actions(["b"])
    slot.add_actions(pl.DataFrame({"id": ["d", "e"], "price": [3.0, 1.0]}))
    slot.reward(waiting.id, 1)
    slot.reward(slot.choose(CONTEXT, among={"visitor": {"price": 9.0}}).id, 1)
    teach(slot, "e", rounds=1)
    models = [slot.model(), second.model(), opener().model(), slot.rebuild()]
    assert all(model.predict(CONTEXT) == models[0].predict(CONTEXT) for model in models)
    assert all(model.actions == ["a", "c", "d", 1, "1", "e"] for model in models)
    assert totals(models[-1])[0] == 302


def test_the_loop_learns_just_what_a_bandit_in_memory_would(slot):
    twin, decisions = (
        kb.Bandit(["a", "b", "c"], seed=0),
        slot.choose_many([{"x": n, "c": "nz"} for n in range(60)]),
    )
    slot.reward_many([d.id for d in decisions[::-3]], [1] * 20)
    close_windows(slot)
    for n, decision in enumerate(decisions):
        twin.replay(decision, float(n % 3 == 2))
    assert slot.predict(CONTEXT) == twin.predict(CONTEXT)


def test_a_failure_of_any_statement_loses_and_repeats_nothing(tmp_path, monkeypatch):
    """Fails the first statement, then the second, and so on; each both before and after it takes effect."""
    real, countdown = drivers.SQLite.run, [-1]

    def run(self, connection, sql, *rest):
        countdown[0] -= 1
        if countdown[0] == 0 and not afterwards:
            raise sqlite3.OperationalError("disk I/O error")
        rows = real(self, connection, sql, *rest)
        if countdown[0] == 0:
            raise sqlite3.OperationalError("disk I/O error")
        return rows

    monkeypatch.setattr(drivers.SQLite, "run", run)
    monkeypatch.setattr("kwikbandit.loop.connection_runtime.TICK", 1000)
    monkeypatch.setattr("kwikbandit.loop.learner.LEASE", 0)
    with kb.connect(tmp_path / "shop.db", learn=False) as connection:
        slot = connection.bandit("home", ["a"], policy="uniform")
        for turn in itertools.count():
            countdown[0], afterwards = turn // 2 + 1, turn % 2
            for call in (
                lambda key: slot.configure(reward_window=600),
                lambda key: slot.choose(id=key),
                lambda key: slot.reward(key, 1),
                lambda key: slot.add_actions([key]),
                lambda key: slot.configure(reward_window=0),
                lambda key: step(slot),
                lambda key: runtime_of(slot).learner.save(),
                lambda key: snapshots.purge(runtime_of(slot).database),
            ):
                try:
                    call(str(turn))
                except UnavailableError:
                    call(str(turn))
            if countdown[0] > 0:
                break
        countdown[0] = -1
        assert turn > 80
        for model in (slot, slot.rebuild()):
            assert totals(model) == (turn + 1, turn + 1)
            assert len(model.actions) == turn + 2


def test_a_change_of_actions_binds_other_processes_at_once(slot, opener):
    other = opener()
    other.choose()
    teach(slot, "a", rounds=1)
    slot.remove_actions(["a", "b"])
    assert {d.action for d in other.choose_many([CONTEXT] * 20)} == {"c"}
    slot.add_actions(["new"])
    assert other.choose(among=["new"]).action == "new"
    with pytest.raises(kb.InputError, match="unknown action"):
        other.remove_actions(["c", "never"])
    other.set_actions(["a", "z"])
    assert slot.actions == other.actions == slot.rebuild().actions == ["a", "z"]
    assert totals(other)[0] == 101


def test_rolling_back_forgets_lessons_but_not_actions(slot, opener):
    other = opener()
    teach(slot, "a")
    good, before = slot.checkpoint(), slot.predict(CONTEXT, among=["a"])
    slot.remove_actions(["c"])
    teach(slot, "b")
    other.catch_up()
    poisoned = slot.checkpoint()
    slot.roll_back(good)
    other.choose()
    assert other.predict(CONTEXT, among=["a"]) == before
    assert other.actions == ["a", "b"]
    close_windows(slot)
    assert totals(other)[0] == totals(slot.rebuild())[0] == 301
    slot.roll_back(poisoned)
    assert totals(other)[0] == 600
    slot.reset()
    assert (totals(other)[0], other.actions) == (0, ["a", "b"])
    with pytest.raises(kb.InputError, match="no snapshot 999"):
        slot.roll_back(999)


def test_a_slow_learner_cannot_publish_over_a_rollback(slot, opener, monkeypatch):
    other, upload = opener(), snapshots.upload
    teach(slot, "a", rounds=1)

    def slow_upload(*arguments):
        monkeypatch.setattr(snapshots, "upload", upload)
        other.roll_back(0)
        return upload(*arguments)

    monkeypatch.setattr(snapshots, "upload", slow_upload)
    runtime_of(slot).learner.save()
    assert totals(slot) == totals(opener()) == (0, 0)


def test_retention_deletes_only_what_a_snapshot_holds(slot, tmp_path):
    teach(slot, "a", rounds=1)
    early = slot.checkpoint()
    slot.add_actions(["d"])
    teach(slot, "a", rounds=1)
    still_open = slot.choose()
    slot.configure(retention=0)
    runtime_of(slot).learner._prune(read_state(runtime_of(slot).database, slot.name))
    assert slot.export(tmp_path / "log.parquet") == 100
    assert totals(slot.rebuild())[0] == 200
    slot.checkpoint()
    eventually(lambda: step(slot) or slot.export(tmp_path / "log.parquet") == 0)
    assert slot.reward(still_open.id, 1) == "accepted"
    assert totals(slot.rebuild())[0] == 200
    slot.roll_back(early)
    assert (totals(slot)[0], slot.actions[-1]) == (100, "d")


def test_retention_deletes_the_lists_of_actions_that_no_decision_needs(opener, tmp_path):
    slot = opener([0], policy="uniform", retention=0)
    for action in range(1, 6):
        slot.choose()
        close_windows(slot)
        slot.choose()
        slot.add_actions([action])
        slot.checkpoint()
        step(slot)
    slot.export(tmp_path / "log.parquet", include_open=True)
    assert pl.read_parquet(tmp_path / "log.parquet")["candidates"].to_list() == ["[0,1,2,3,4]"]
    assert runtime_of(slot).database.run("SELECT count(*) FROM kwik_catalogues") == [(3,)]


def test_nothing_is_learned_while_a_request_holds_the_model(opener):
    slot = opener(["a"], policy="uniform")
    slot.choose()
    replica = runtime_of(slot).follower.replica
    with ThreadPoolExecutor(1) as pool, replica.lock:
        learning = pool.submit(close_windows, slot)
        eventually(lambda: not replica.is_in_order or learning.done())
        assert not wait([learning], 0.1).done
        # `report` would wait for the learner, which is waiting for this lock.
        assert replica.model._rewards_learned == 0
    assert totals(replica.model) == (1, 0)


def test_a_restart_reads_none_of_the_log_before_the_snapshot(slot, opener):
    teach(slot, "b")
    slot.checkpoint()
    for table in ("kwik_decisions", "kwik_journal"):
        runtime_of(slot).database.run(f"DELETE FROM {table}")
    assert best_action(opener()) == "b"


def test_few_snapshots_are_kept_and_they_reach_far_back():
    kept = []
    for number in range(4000):
        kept.append(Snapshot(number, 600.0 * number, 0, 0, 0, number == 5, ""))
        worth = snapshots.worth_keeping(kept)
        kept = [each for each in kept if each.number in worth]
    ages = [(3999 - each.number) / 6 for each in kept if not each.pinned]
    assert len(kept) <= 12
    assert kept[0].number == 5
    assert all(any(hours <= age <= 2 * hours for age in ages) for hours in (1, 24, 168))
