"""Columns as people write them."""

import datetime as dt
import json

import polars as pl
import pytest

import kwikbandit as kb

OCTOBER = [dt.datetime(2020, 10, day, tzinfo=dt.UTC).timestamp() for day in (7, 25)]


def times_of(cells, name="time", **options):
    log = kb.read_log({name: cells, "action": ["a"] * len(cells), "reward": [0] * len(cells)}, **options)
    return log.partitions[0].load().times.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["7/10/2020", "25/10/2020"],
        ["10/7/2020 12:00 AM", "10/25/2020 0:00"],
        ["07.10.20", "25.10.20"],
        ["2020/10/07", "2020/10/25 00:00:00"],
        ["2020-10-07", "2020-10-25 02:00:00+02:00"],
        ["2020-10-07 00:00:00 UTC", "2020-10-25 00:00:00.000 UTC"],
        ["7 Oct 2020", "25 October 2020"],
        ["Oct 7, 2020", "October 25, 2020"],
        [1000 * seconds for seconds in OCTOBER],
        [int(seconds) * 10**9 for seconds in OCTOBER],
    ],
)
def test_times_are_read_however_they_are_written(cells):
    assert times_of(cells) == OCTOBER


@pytest.mark.parametrize("format", ["%y/%m/%d", "%d/%m/%y", "%y-%m-%d", "%d.%m.%y", "%d%m%Y", "%m%d%Y"])
def test_days_keep_their_order_wherever_the_year_stands(format):
    days = [dt.datetime(2023, 12, 20, tzinfo=dt.UTC) + dt.timedelta(day) for day in range(40)]
    cells = [day.strftime(format) for day in days]
    for given in (cells, list(map(int, cells))) if cells[0].isdigit() else (cells,):
        assert times_of(given) == [day.timestamp() for day in days]


def test_a_time_that_cannot_be_told_is_refused_with_the_cause():
    with pytest.raises(
        kb.InputError, match=r"'7/10/2020', in which the day or the month may come first.*time_format"
    ):
        times_of(["7/10/2020", "8/10/2020"], "date")
    assert times_of(["7/10/2020"], time_format="%d/%m/%Y") == OCTOBER[:1]
    with pytest.raises(kb.InputError, match="row 2: the time is 'soon'"):
        times_of(["7/10/2020", "25/10/2020", "soon"])
    with pytest.raises(kb.InputError, match="'Monday', which is no known way"):
        times_of(["Monday", "Friday"], "when", time="when")


def test_a_given_format_overrules_the_one_that_the_dates_suggest(tmp_path):
    (path := tmp_path / "log.csv").write_text("time,action,reward\n2020/07/10,a,1\n2020/07/10,b,0\n")
    assert kb.read_log(path, time_format="%Y/%d/%m").summary.earliest == OCTOBER[0]


def test_a_time_of_day_is_context_and_a_date_is_both():
    days = [dt.date(2020, 10, 7), dt.date(2020, 10, 25)]
    log = kb.read_log({"time": ["evening", "noon"], "date": days, "action": ["a", "b"], "reward": [0, 1]})
    assert (log.columns.roles["time"], log.columns.context) == ("date", ("time", "date"))
    assert kb.read_log({"date": ["Q1 2024"], "action": ["a"], "reward": [0]}).columns.context == ("date",)


@pytest.mark.parametrize("stray", ["CAP", "cap ", "cap.", "\N{FULLWIDTH LATIN SMALL LETTER C}ap"])
def test_an_action_spelled_in_two_ways_is_refused_unless_meant(stray):
    table = {"item": ["cap", "boots"] * 150 + [stray], "reward": [0] * 301}
    with pytest.raises(kb.InputError, match=r"column 'item' has both .* differ only in case"):
        kb.read_log(table)
    assert len(kb.read_log(table, text=["item"]).actions) == 3


def test_the_summary_shows_how_each_column_is_read(clicks):
    table = clicks(40).with_columns(zip=pl.int_range(pl.len()) % 3, tags=pl.lit(["vip"]), vip=pl.col("x") > 1)
    log = kb.read_log(table, text=["zip"])
    assert "x (number), country (category), zip (category), tags (tags), vip (true or false)" in repr(log)
    assert log.to_polars()["context"][1]["zip"] == "1"


def test_empty_rewards_are_filled_but_not_skipped_to_leave_only_clicks(tmp_path):
    (path := tmp_path / "log.csv").write_text("action,click\na,1\na,\nb,\nb,\n")
    for options in ({}, {"skip_bad_rows": True}):
        with pytest.raises(kb.InputError, match="default_reward=0"):
            kb.read_log(path, **options)
    assert kb.read_log(path, default_reward=0).mean_reward == 0.25


def test_a_cost_is_not_taken_for_a_reward():
    table = {"action": ["a", "b"], "cost": [3, 1]}
    with pytest.raises(kb.InputError, match="loss="):
        kb.read_log(table, reward="cost")
    assert kb.read_log(table, loss="cost").reward_range() == (-3, -1)


@pytest.fixture(params=["export", "struct", "dsjson"])
def with_fields(request, tmp_path):
    """A log whose context is one column, with an address at two depths."""
    context = {"email": "a@example.com", "age": 31, "user": {"email": "b@example.com", "town": "Lima"}}
    if request.param == "struct":
        return pl.DataFrame({"context": [context], "action": "a", "reward": 1})
    path = tmp_path / ("log.parquet" if request.param == "export" else "log.json")
    if request.param == "dsjson":
        path.write_text(json.dumps({"_label": "1:0:1"} | context))
        return path
    with kb.connect(tmp_path / "shop.db") as connection:
        slot = connection.bandit("home", actions=["a"], reward_window=600)
        slot.reward(slot.choose(context).id, 1)
        slot.export(path, include_open=True)
    pl.read_parquet(path).with_columns(open=False).write_parquet(path)
    return path


def test_fields_inside_a_context_can_be_left_out_or_chosen(with_fields):
    def context(**options):
        return next(kb.read_log(with_fields, **options).training_batches())[0][0].context

    assert context(ignore=["email", "user.email"]) == {"age": 31, "user": {"town": "Lima"}}
    assert context(context=["Age", "user.town"]) == {"age": 31, "user": {"town": "Lima"}}
    assert context(context=["age"], free_text=["email"]) == {"age": 31, "email": kb.Text("a@example.com")}
    with pytest.raises(kb.InputError, match=r"no column 'mail', nor such a field.*email, age"):
        context(ignore=["mail"])


@pytest.mark.parametrize("kind", [int, float])
def test_an_integer_id_is_a_category_in_the_fit_and_after_it(rng, kind):
    users, actions = rng.integers(1000, 1010, 3000), rng.integers(2, size=3000)
    log = kb.read_log({"user_id": users.astype(kind), "action": actions, "reward": actions == users % 2})
    assert "user_id (category)" in repr(log)
    bandit = kb.Bandit(policy="linear", seed=0).fit(log)
    assert all(bandit.predict({"user_id": user})[user % 2].estimate > 0.8 for user in range(1000, 1010))
