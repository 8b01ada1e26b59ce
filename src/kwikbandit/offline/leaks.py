"""Find leaks, which are columns that were filled in after the decision, in a sample of the whole log.

Such a column makes any model look good on the log and fail in service.
"""

import math
import re
from collections.abc import Collection, Iterator
from statistics import NormalDist

import numpy as np
import polars as pl

from kwikbandit.core.arrays import Flags, Floats, Ints
from kwikbandit.offline.derived_columns import is_copy, is_derived
from kwikbandit.offline.rows import Rows

GIVES_REWARD_AWAY = "it gives the reward away"
CAME_AFTER = "it predicts the random draw of the action, so it came after it"
STEP_TO_REWARD = "every reward comes with it and it varies with the action, so it came after the action"

_MIN_ROWS = 20
_FALSE_ALARM = 1e-4
_STEP_SCORE = 1.5
_COMMONEST = 16
_TOLERANCE = 1.01
_is_funnel_step = re.compile(
    r"(is_|has_|was_|did_)?(visit(ed)?|open(ed)?|view(ed)?|engaged|responded|(add(ed)?_to_)?cart|checkout|"
    r"lead|sign(ed)?_?up|install(ed)?|order(ed)?|purchase|bought)",
    re.IGNORECASE,
).fullmatch


def find_leaks(sample: Rows, names: Collection[str], draws: Floats) -> dict[str, str]:
    """Return those of the named context columns that are leaks, each with the reason.

    `draws` says for how many independent draws of an action each row stands.
    """
    table = sample.contexts
    if not isinstance(table, pl.DataFrame):
        return {}
    # Polars would take a name such as "*" for a pattern.
    columns = {it.name: it.alias("value") for it in table if it.name in names and not it.dtype.is_nested()}
    few = len(sample) < _MIN_ROWS
    reasons = {
        name: GIVES_REWARD_AWAY
        for name, it in columns.items()
        if is_copy(it, sample) or ((few or sample.counts is not None) and is_derived(it, sample))
    }
    if few:
        return reasons
    balance = _Balance(sample, draws)
    alarm = _alarm(sample, len(columns))
    rewarded = sample.rewards > sample.rewards.min()
    for name, given in columns.items():
        column = given.fill_nan(None) if given.dtype.is_float() else given
        flags = list(_as_flags(column))
        if name in reasons or _gives_reward_away(column, flags, sample, rewarded):
            reasons[name] = GIVES_REWARD_AWAY
        elif balance.logged and balance.largest_excess(_parts(column)) > alarm:
            reasons[name] = CAME_AFTER
        elif (step := _step_to_reward(flags, sample.codes, rewarded)) is not None and (
            _is_funnel_step(name)
            or balance.largest_excess([step]) > (_STEP_SCORE if balance.logged else alarm)
        ):
            reasons[name] = STEP_TO_REWARD
    return reasons


def split_has_changed(sample: Rows, draws: Floats) -> bool:
    """Return whether an action is more common in some period than the logged probabilities allow.

    The time is known before the draw, so this is no leak: the probabilities are wrong, as after a ramp-up.
    """
    if sample.times is None or len(sample) < _MIN_ROWS:
        return False
    balance = _Balance(sample, draws)
    periods = _parts(pl.Series("value", sample.times, nan_to_null=True))
    return balance.logged and balance.largest_excess(periods) > _alarm(sample, 1)


def _alarm(sample: Rows, columns: int) -> float:
    """The score that raises an alarm. The risk of a false one is shared among columns, parts and actions."""
    return -NormalDist().inv_cdf(_FALSE_ALARM / (max(columns, 1) * _COMMONEST * len(sample.distinct)))


class _Balance:
    """A test of covariate balance under inverse-propensity weights.

    In any subset of the rows that was settled before the draw, 1 / p on an action's rows and 0 on the others
    averages at most 1. That holds for adaptive loggers too, and where an action was not on offer. Without
    probabilities, an action's share of all rows stands in for them.
    """

    def __init__(self, sample: Rows, draws: Floats) -> None:
        self.logged = not np.isnan(sample.probabilities).any()
        self._codes, self._size = sample.codes, len(sample.distinct)
        self._weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        self._draws = draws * self._weights
        total = self._draws.sum()
        shares = np.bincount(self._codes, self._draws, self._size) / total
        self._inverse = 1 / (sample.probabilities if self.logged else np.maximum(shares, 1e-9)[self._codes])
        # Probabilities that are wrong throughout are no fault of one column.
        ratios = np.bincount(self._codes, self._draws * self._inverse, self._size) / total
        self._limits = np.full(self._size, 1.03)
        self.logged &= self.largest_excess([np.ones(len(sample), bool)]) < 4
        self._limits = _TOLERANCE * np.maximum(ratios, 1)

    def largest_excess(self, parts: Collection[Flags]) -> float:
        """Return the most standard errors by which an action is too common in one of the subsets."""
        largest = 0.0
        for part in map(np.flatnonzero, parts):
            codes, draws, inverse = self._codes[part], self._draws[part], self._inverse[part]
            squared = draws * self._weights[part]
            total, crossed, squares = (
                np.bincount(codes, column, self._size)
                for column in (draws * inverse, squared * inverse, squared * inverse**2)
            )
            variance = squares - 2 * self._limits * crossed + self._limits**2 * squared.sum()
            scores = (total - self._limits * draws.sum()) / np.sqrt(np.maximum(variance, 1))
            largest = max(largest, float(scores.max()))
        return largest


def _parts(column: pl.Series) -> list[Flags]:
    """Return subsets of rows: by common value or by low and high values, and with and without a value."""
    present = column.is_not_null().to_numpy()
    parts = [present, ~present] if column.has_nulls() else []
    if not present.any():
        return []
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
        numbers = column.to_physical().cast(pl.Float64).to_numpy()
        some = np.sort(numbers[present][:: len(column) // 2048 + 1])
        low, middle, high = (some[int(share * len(some))] for share in (0.1, 0.5, 0.9))
        # Integers may be codes, of which any one may stand out.
        codes = np.unique(some if column.dtype.is_integer() else some[:0])
        if 0 < len(codes) <= _COMMONEST:
            return [*parts, *(numbers == code for code in codes), numbers > low]
        return [*parts, numbers <= low, numbers <= middle, numbers > middle, numbers > high]
    commonest = column.drop_nulls().value_counts().sort("count", "value", descending=True).head(_COMMONEST)
    return [*parts, *(column.eq_missing(value).to_numpy() for value in commonest["value"])]


def _as_flags(column: pl.Series) -> Iterator[Flags]:
    """Yield each way to read a column as a flag: present, absent, zero, not zero, or one of a few values."""
    present = column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(column), bool)
    yield present
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        nonzero = present & (column.cast(pl.Float64).to_numpy() != 0)
        yield from (~present, nonzero, present & ~nonzero)
    elif column.head(64).n_unique() <= 9 and len(values := column.drop_nulls().unique().sort()) <= 8:
        yield from (column.eq_missing(value).to_numpy() for value in values)


def _step_to_reward(flags: list[Flags], actions: Ints, rewarded: Flags) -> Flags | None:
    """Find a flag that most rows lack and every rewarded row has, like the visit before a purchase."""
    hits = np.count_nonzero(rewarded)
    for flag in flags if hits else ():
        share = np.count_nonzero(flag) / len(flag)
        if 0 < share < 0.7 and flag[rewarded].all() and hits * math.log(share) < math.log(1e-6):
            return flag if np.ptp(actions[rewarded]) else None
    return None


def _gives_reward_away(column: pl.Series, flags: list[Flags], sample: Rows, rewarded: Flags) -> bool:
    actions, rewards = sample.codes, sample.rewards
    if not rewarded.any():
        return False
    if any(_only_when(rewarded, flag, actions) for flag in flags):
        return True
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return False
    numbers = column.cast(pl.Float64).fill_null(0).to_numpy()
    hits, misses = numbers.compress(rewarded), numbers.compress(~rewarded)
    if min(len(hits), len(misses)) >= 10 and np.ptp(actions.compress(rewarded)):
        for sign in (1, -1):
            # Nearly every rewarded row lies beyond nearly every other.
            edge = np.quantile(sign * hits[:: len(hits) // 4096 + 1], 0.05)
            if np.mean(sign * misses >= edge) <= 0.02:
                return True
    step = len(numbers) // 4096 + 1
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(numbers[::step], rewards[::step])[0, 1]) > 0.995)


def _only_when(rewarded: Flags, marked: Flags, actions: Ints) -> bool:
    """Return whether a flag occurs only on rewarded rows, whatever the action, too often for chance."""
    count, rate = np.count_nonzero(marked), np.count_nonzero(rewarded) / len(rewarded)
    if not count or (marked & ~rewarded).any():
        return False
    if np.array_equal(marked, rewarded):
        return bool(min(count, len(marked) - count) >= 3)
    return bool(rate < 0.5 and count * math.log(rate) < math.log(1e-9) and np.ptp(actions[marked]))
