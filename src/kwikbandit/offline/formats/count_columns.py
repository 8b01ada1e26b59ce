"""Recognise columns by which a row stands for several decisions: counts, and sampling weights."""

import re
from collections.abc import Collection, Mapping

import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.screening import plain_name
from kwikbandit.tables.cells import answers_as_digits

_PREFIX = r"((n|num|no|number|total)_(of_)?)?"
_is_surely_a_count = re.compile(
    r"counts?|cnt|count\(.*\)|(row|record)_count|(n|num)_(rows|records|obs)"
).fullmatch
_may_be_a_count = re.compile(
    rf"n|len|size|total|freq|frequency|{_PREFIX}(impressions|trials|plays|pulls|sends|sent|shown|views|"
    r"exposures|visitors|visits|sessions|users|decisions|requests)|(impression|trial|view)_count"
).fullmatch
_is_total = re.compile(
    rf"{_PREFIX}(clicks|conversions|successes|wins|purchases|orders|opens|signups|rewards)|"
    r"(total|sum)_.*|.*_(total|sum)|(click|conversion)_count"
).fullmatch


def counting_role(frame: pl.DataFrame, roles: Mapping[str, str], free: Collection[str]) -> dict[str, str]:
    """Return the role of a `free` column that says how many decisions a row stands for, if there is one."""
    rewards = answers_as_digits(frame[roles["reward"]])
    if not rewards.dtype.is_numeric() and rewards.dtype not in (pl.Boolean, pl.String):
        return {}
    rewards = rewards.cast(pl.Float64, strict=False)
    if rewards.null_count() == len(rewards):
        return {}
    is_total, shares = bool(_is_total(plain_name(rewards.name))), rewards.is_between(0, 1).all()
    for name in sorted(free, key=lambda name: not _names_a_count(plain_name(name))):
        column, plain = frame[name], plain_name(name)
        if not column.dtype.is_numeric() or not (column >= 0).all():
            continue
        if plain == "weight" and "weight" not in roles and ("context" in roles or _follows(column, rewards)):
            return {"weight": name}
        sure = bool(_is_surely_a_count(plain))
        is_named = _names_a_count(plain)
        # Whatever its name, a column that is never below a total of rewards may be what they are out of.
        holds_totals = is_total and not shares and (rewards <= column).all()
        if roles.keys() & {"count", "trials"} or not (is_named or holds_totals):
            continue
        if (column % 1 != 0).any() or not (column > 1).any():
            continue
        grouped = _is_grouped(frame, roles, name)
        if is_named and (holds_totals or (is_total and grouped)):
            return {"trials": name}
        if grouped and shares:
            return {"count": name}
        if grouped or sure:
            raise InputError(
                f"column {brief(name)} may count the decisions in each row. If so, name it with count=... "
                f"(--count) where {brief(rewards.name)} is the reward of each, or with trials=... (--trials) "
                "where it is their total. If not, name it in context=... or ignore=..."
            )
    return {}


def _names_a_count(plain: str) -> bool:
    return bool(_is_surely_a_count(plain) or _may_be_a_count(plain))


def _follows(column: pl.Series, rewards: pl.Series) -> bool:
    """Return whether the rewarded rows have one value and the others another, as after thinning by reward."""
    pairs = pl.DataFrame({"value": column, "rewarded": rewards > rewards.min()})
    return len(column) >= 20 and pairs.n_unique() == column.n_unique() == pairs["rewarded"].n_unique() == 2


def _is_grouped(frame: pl.DataFrame, roles: Mapping[str, str], count: str) -> bool:
    """Return whether the table looks grouped: contexts recur, but never with one action and reward."""
    action, reward = roles["action"], roles["reward"]
    measures = {action, reward, count, roles.get("probability")}
    keys = [
        column
        for column in frame
        if column.name not in measures
        and not column.dtype.is_float()
        and not column.dtype.is_object()
        and not (_is_total(plain := plain_name(column.name)) or _may_be_a_count(plain))
    ]
    if keys and pl.DataFrame(keys).n_unique() > 0.75 * len(frame):
        return False
    # Rewards that are means or totals differ by chance, and so do not tell rows apart.
    outcome = [frame[reward]] if frame[reward].n_unique() <= 10 else []
    return pl.DataFrame([*keys, frame[action], *outcome]).n_unique() == len(frame)
