"""The packing kernel's Python callbacks, which simplify values that are not plain data, or refuse them."""

import datetime as dt
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn
from uuid import UUID

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.context import MAX_DEPTH, MAX_FEATURES, MAX_TEXT, MAX_VALUES, Text
from kwikbandit.core.errors import brief

SPELLING, STAND_IN, VECTOR, WORDS = range(4)
"""How `simplify` has simplified a value, in its result `(treatment, simpler, copy)`.

SPELLING: `simpler` replaces the value. STAND_IN: `simpler` is packed, but the context keeps `copy`. VECTOR:
`simpler` is the bytes of float64 numbers. WORDS: it is a string whose words are separated by ASCII characters
other than letters, digits and underscores.
"""
INFINITE, TOO_DEEP, TOO_MANY, TOO_LARGE = range(4)
"""Why the kernel may call `refuse`."""

_COPIED_AT_ONCE = 500
# Chinese and Japanese are written without spaces, so each character counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_find_words = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+").findall
_REASONS = {
    INFINITE: "is infinite; give a finite number, or None if it is missing",
    TOO_DEEP: f"is nested deeper than the limit of {MAX_DEPTH} levels",
    TOO_MANY: f"passes the limit of {MAX_FEATURES:,} numbers and tokens",
    TOO_LARGE: f"passes the limit of {MAX_VALUES:,} values, with None and repeats",
}


class RefusalError(Exception):
    """Says what is wrong with a value. The caller puts the value's name before the message."""


def refuse(why: int) -> NoReturn:
    raise RefusalError(_REASONS[why])


def spell_name(name: Any) -> str:
    if not isinstance(name, str | int | np.integer):
        raise RefusalError(f"has the field name {brief(name)}; names must be strings")
    return str.__str__(name if isinstance(name, str) else str(name))


def as_floats(array: Any) -> Floats:
    """A copy of an array of numbers, in which masked entries are missing."""
    copy = np.empty(array.shape)
    # For more numbers than this NumPy lets go of the GIL, too briefly for a waiting thread to get it. That
    # restarts the thread's timer, so a busy caller would starve it.
    for start in range(0, len(array), _COPIED_AT_ONCE):
        copy[start : start + _COPIED_AT_ONCE] = array[start : start + _COPIED_AT_ONCE]
    if hasattr(array, "mask"):
        copy[np.ma.getmaskarray(array)] = np.nan
    return copy


def simplify(value: Any) -> tuple[int, Any, Any]:
    """Convert a value that is not plain data to `(treatment, simpler, copy)`, as described at `SPELLING`."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
        if len(value) > MAX_FEATURES:
            refuse(TOO_MANY)
        copy = as_floats(value)
        return VECTOR, copy.tobytes(), copy
    if isinstance(value, Text):
        if len(value.text) > MAX_TEXT:
            raise RefusalError(f"is longer than the limit of {MAX_TEXT:,} characters")
        text = str.casefold(value.text)
        return WORDS, text if text.isascii() else " ".join(_find_words(text)), value
    if type(value).__name__ in ("NAType", "NaTType"):
        return SPELLING, None, None
    if isinstance(value, dt.date | dt.time):
        return STAND_IN, _moment(value), value
    if isinstance(value, dt.timedelta):
        return STAND_IN, value.total_seconds(), value
    return SPELLING, _plainer(value), None


def _plainer(value: Any) -> Any:
    match value:
        case Mapping() | list() | tuple() | set() | frozenset() if len(value) > MAX_FEATURES:
            refuse(TOO_MANY)
        case Mapping():
            return dict(value.items())
        case _ if (named := _named_row(value)) is not None:
            return named
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case np.ndarray() if value.ndim > 1:
            raise RefusalError(f"has shape {value.shape}; a vector must have one dimension")
        case np.ndarray():
            # An array of no dimensions may hold itself.
            if not isinstance(items := value.tolist(), np.ndarray) and not hasattr(items, "to_numpy"):
                return items
        case np.datetime64() | np.timedelta64():
            return value.astype(f"{value.dtype.kind}8[us]").item()
        case np.generic() if value.dtype.kind in "biuU":
            return value.item()
        case str():
            return str.__str__(value)
        case UUID():
            return str(value)
        case Real() | Decimal():
            try:
                return float(value)
            except (OverflowError, ValueError):
                refuse(INFINITE)
        case _ if hasattr(value, "to_numpy"):
            return np.asarray(value.to_numpy())
    raise RefusalError(
        f"is a {type(value).__name__}; give a number, string, boolean, date, Text, list, mapping or None"
    )


def _named_row(value: Any) -> dict[Any, Any] | None:
    """A table's row by its columns' names: a pandas Series, a named tuple, a NumPy or database record."""
    if hasattr(value, "_asdict"):
        # `itertuples` puts the row's label first.
        labelled = type(value).__name__ == "Pandas" and value._fields[:1] == ("Index",)
        return dict(list(value._asdict().items())[labelled:])
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if not (hasattr(value, "keys") and hasattr(value, "__len__")) or getattr(value, "ndim", 1) != 1:
        return None
    if len(value) > MAX_FEATURES:
        refuse(TOO_MANY)
    names = list(value.keys())
    if all(isinstance(name, int | np.integer) for name in names):
        return None
    if len(set(names)) < len(names):
        raise RefusalError("has a column's name twice; give each column its own")
    return dict(zip(names, value, strict=True))


def _moment(value: dt.date | dt.time) -> dict[str, Any]:
    """A date is its day number, weekday and season; a time is a point on the clock's circle."""
    fields: dict[str, Any] = {}
    if isinstance(value, dt.date):
        day = value.toordinal()
        angle = math.tau * day / 365.2425
        fields = {"day": day, "weekday": str(day % 7), "season": [math.sin(angle), math.cos(angle)]}
    if isinstance(value, dt.datetime | dt.time):
        angle = math.tau * (value.hour + value.minute / 60 + value.second / 3600) / 24
        fields["clock"] = [math.sin(angle), math.cos(angle)]
    return fields
