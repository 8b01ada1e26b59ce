import polars as pl
import pytest

import kwikbandit as kb
from tests.loop.conftest import close_windows, eventually, state_of, totals

DAY = 86400


def decide(slot, count):
    return [decision.id for decision in slot.choose_many([None] * count)]


@pytest.mark.parametrize("jump", [3600, -720, -DAY, 365 * DAY])
def test_neither_an_outage_nor_setting_the_clock_uses_up_a_window(wall, opener, tmp_path, jump):
    slot = opener(["a"], policy="uniform")
    ids = decide(slot, 1000)
    wall.run(slot, 90)
    wall.jump(jump)
    restarted = opener()
    wall.run(restarted, 490)
    assert (totals(restarted), restarted.export(tmp_path / "log.parquet")) == ((0, 0), 0)
    assert restarted.status().lag == 0
    assert set(restarted.reward_many(ids[1:], [1] * 999)) == {"accepted"}
    wall.run(restarted, 45)
    assert restarted.reward(ids[0], 1) == "late"
    assert totals(restarted) == (1000, 999)


def test_a_normal_end_and_crashes_in_a_row_use_up_no_window(wall, database):
    with kb.connect(database) as connection:
        ids = decide(connection.bandit("home", ["a"], policy="uniform"), 10)
    for decision_id in ids:
        wall.jump(DAY)
        with kb.connect(database) as connection:
            connection["home"].catch_up()
            assert connection["home"].reward(decision_id, 1) == "accepted"


def test_a_bandit_that_only_short_scripts_use_still_learns(wall, database):
    learned, ids = [], []
    for _ in range(5):
        with kb.connect(database) as connection:
            slot = connection.bandit("home", ["a"], policy="uniform")
            slot.reward_many(ids, [1] * len(ids))
            ids = decide(slot, 10)
            learned.append(totals(slot))
        wall.jump(DAY)
    assert learned == [(0, 0), (0, 0), (10, 10), (20, 20), (30, 30)]


def test_a_worker_that_ends_while_others_go_on_closes_no_window(wall, database, opener):
    slot = opener(["a"], policy="uniform")
    [before] = decide(slot, 1)
    wall.jump(3600)
    with kb.connect(database) as connection:
        decide(connection["home"], 1)
    wall.run(slot, 60)
    wall.jump(3600)
    assert slot.reward(before, 1) == "accepted"


def test_windows_run_by_themselves_only_beside_a_process_that_may_send_rewards(database, monkeypatch):
    with kb.connect(database, learn=False) as connection:
        decide(connection.bandit("home", ["a"], policy="uniform", reward_window=1), 1)
    with kb.connect(database, learn=False) as connection:
        watcher, stopped = connection["home"], state_of(connection["home"])
        eventually(lambda: state_of(watcher).now > stopped.now + 1.2)
        assert (state_of(watcher).clock, totals(watcher)) == (stopped.clock, (0, 0))
        watcher.reward("nobody", 1)
        eventually(lambda: totals(watcher) == (1, 0))


@pytest.mark.parametrize(("aggregation", "expected"), [("first", 0.5), ("max", 0.75), ("sum", 1)])
def test_late_rewards_stay_in_the_log_and_are_not_learned(opener, tmp_path, aggregation, expected):
    slot = opener(["a"], policy="uniform", aggregation=aggregation)
    late, _ = decide(slot, 2)
    close_windows(slot)
    assert slot.reward_many([late] * 2, [0.5, 0.75]) == ["late"] * 2
    slot.export(tmp_path / "log.parquet")
    assert pl.read_parquet(tmp_path / "log.parquet")["reward", "late_reward"].rows() == [
        (0, expected),
        (0, None),
    ]
    assert totals(slot) == totals(slot.rebuild()) == (2, 0)
    seen = []
    found = kb.evaluate(kb.read_log(tmp_path / "log.parquet"), lambda context: seen.append(context) or "a")
    assert not any(seen)
    assert any("are not counted: 1 in the export" in note for note in found.notes)
