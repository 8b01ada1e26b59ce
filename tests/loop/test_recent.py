import json
from collections import Counter

import numpy as np

from kwikbandit.loop import periods, recent
from kwikbandit.loop.internals import runtime_of
from tests.loop.conftest import close_windows, state_of


def test_recent_plays_are_the_latest_closed_and_the_latest_open(slot, monkeypatch):
    monkeypatch.setattr(recent, "RECENT", 30)
    monkeypatch.setattr(recent, "RECENT_OPEN", 5)
    window, closed = recent.RecentPlays(), []
    for _ in range(3):
        decisions = slot.choose_many([None] * 20)
        slot.reward_many([d.id for d in decisions], np.arange(20) / 20)
        plays = window.read(runtime_of(slot).database, state_of(slot))
        assert plays["action"].tolist() == [d.action for d in closed[-30:] + decisions[-5:]]
        np.testing.assert_equal(
            plays["reward"], [n % 20 / 20 for n in range(len(closed))][-30:] + [np.nan] * 5
        )
        close_windows(slot)
        closed += decisions


def test_a_sample_is_even_over_time_and_over_slots(wall, opener, monkeypatch):
    monkeypatch.setattr(recent, "SAMPLED", 100)
    slot = opener(["old", "first", "second"], mode="logging", policy="uniform")
    slot.choose_many([None] * 50)
    wall.jump(100)
    for _ in range(120):
        slot.choose(k=2, baseline=["first", "second"])
    plays, stride = recent.sample(runtime_of(slot).database, state_of(slot), wall.now - 1)
    counts = Counter(plays["action"])
    assert (stride, counts["old"]) == (4, 0)
    assert 59 <= len(plays) <= 61
    assert 20 <= counts["first"] <= 40
    assert not len(recent.sample(runtime_of(slot).database, state_of(slot), wall.now + 1)[0])


def test_a_sparse_sample_takes_runs_of_neighbours_and_is_still_even(opener, monkeypatch):
    monkeypatch.setattr(recent, "SAMPLED", 40)
    slot = opener(["a", "b"], policy="uniform")
    slot.choose_many([None] * 2559)
    state = state_of(slot)
    plays, stride = recent.sample(runtime_of(slot).database, state, 0)
    numbers = plays["seq"] - state.pruned
    assert stride == 64
    # The first run would start at the number 0, which no decision has.
    assert Counter(numbers // 256) == {0: 3} | dict.fromkeys(range(1, 10), 4)
    assert len(set(numbers // 4)) == 10


def test_periods_merge():
    assert periods.merge([(59, 1, 1.0, 0), (60, 2, 0.5, 1), (119, 3, 1.0, 3)], 60) == [
        (0, 1, 1, 0),
        (60, 5, 1.5, 4),
    ]


def test_what_a_play_says_of_other_policies_and_of_gain():
    def play(seq, **assignment):
        record = {"action": "a", "probability": 0.5, "eligible": 4, "baseline": "b"}
        return seq, 0.0, 1.0, json.dumps(record | ({"assignment": assignment} if assignment else {}))

    rows = [
        play(1),
        play(2, group="control", value=5, cost=2),
        play(3, group="bandit", value=5, cost=2, budgeted=True, barred=["c", "d"]),
        play(4, group="bandit", forced=True),
        play(5, group="bandit", outside=True),
    ]
    plays = recent._plays(rows, closed=4)
    np.testing.assert_equal(plays["gain"], [1, 3, 5, 1, np.nan])
    assert plays["uniform"].tolist() == [0.25, 0.25, 0.5, 1, 0]
    assert plays["explored"].tolist() == [True, False, True, True, True]
    assert plays["is_baseline"].tolist() == [False, False, False, True, False]


def test_erased_decisions_leave_the_recent_plays(opener):
    slot, plays = opener(["a"], policy="uniform"), recent.RecentPlays()
    slot.choose_many([{"user": "ann"}, {"user": "bob"}])
    close_windows(slot)
    assert len(plays.read(runtime_of(slot).database, state_of(slot))) == 2
    slot.forget("ann", field="user", compact=False)
    assert len(plays.read(runtime_of(slot).database, state_of(slot))) == 1
