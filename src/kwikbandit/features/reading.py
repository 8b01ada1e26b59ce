"""One raw context, checked, copied and packed. `packing` walks it; this explains the rarer values."""

import datetime as dt
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from kwikbandit.core.context import MAX_DEPTH, MAX_FEATURES, Context, Text
from kwikbandit.core.errors import InputError, brief
from kwikbandit.core.jit import compiled_for
from kwikbandit.core.objects import OBJECT
from kwikbandit.features.packing import (
    INFINITE,
    SPELLING,
    STAND_IN,
    TOO_DEEP,
    TOO_MANY,
    VECTOR,
    WORDS,
    Packer,
    pack,
)

MAX_TEXT = 2_000_000
EMPTY = Context(None, bytes(8))

# Chinese and Japanese are written without spaces, so each character counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_find_words = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+").findall
_blank = object.__new__
_REASONS = {
    INFINITE: "is infinite; give a finite number, or None if it is missing",
    TOO_DEEP: f"is nested deeper than the limit of {MAX_DEPTH} levels",
    TOO_MANY: f"passes the limit of {MAX_FEATURES:,} numbers and tokens",
}
_idle: list[tuple[Callable[[Packer, Any], Any], Packer, list[Any]]] = []
"""Packers not in use. Another thread may need one while a walk is calling back into Python."""


class _RefusalError(Exception):
    """What is wrong with a value, to be said after its name."""


def read_context(context: Any, name: str = "context") -> Context:
    """Check, copy and pack a context of any kind. Errors call it `name`."""
    if context is None:
        return EMPTY
    try:
        walk, packer, trail = tools = _idle.pop()
    except IndexError:
        trail = []
        packer = Packer(_simplify, _spell_name, _refuse, trail=trail)
        walk, packer, trail = tools = compiled_for(pack, Packer._numba_type_, OBJECT), packer, trail
    try:
        # Skipping `__init__` saves a tenth of the time.
        checked = _blank(Context)
        checked.value, checked.packed = walk(packer, context)
    except _RefusalError as refusal:
        path = "".join(f"[{brief(step)}]" for step in reversed(trail))
        raise InputError(f"{name}{path} {refusal}") from None
    finally:
        if trail:
            trail.clear()
        _idle.append(tools)
    if type(context) is dict or isinstance(checked.value, dict | np.ndarray):
        return checked
    if isinstance(checked.value, list) and set(map(type, checked.value)) <= {float, int, bool, type(None)}:
        return read_context(np.array(checked.value, np.float64), name)
    raise InputError(f"{name} must be a mapping, a 1-D array of numbers or None, not {brief(context)}")


def _refuse(why: int) -> NoReturn:
    raise _RefusalError(_REASONS[why])


def _spell_name(name: Any) -> str:
    if not isinstance(name, str | int | np.integer):
        raise _RefusalError(f"has the field name {brief(name)}; names must be strings")
    return str.__str__(name if isinstance(name, str) else str(name))


def _simplify(value: Any) -> tuple[int, Any, Any]:
    """A value that is not plain data, in the terms of `packing.SPELLING`."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
        if len(value) > MAX_FEATURES:
            _refuse(TOO_MANY)
        copy = np.array(value, np.float64)
        return VECTOR, copy.tobytes(), copy
    if isinstance(value, Text):
        if len(value.text) > MAX_TEXT:
            raise _RefusalError(f"is longer than the limit of {MAX_TEXT:,} characters")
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
            _refuse(TOO_MANY)
        case Mapping():
            return dict(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case np.ndarray() if value.ndim > 1:
            raise _RefusalError(f"has shape {value.shape}; a vector must have one dimension")
        case np.ndarray() if value.ndim or value.dtype != object:
            return np.asarray(value).tolist()
        case np.datetime64() | np.timedelta64():
            return value.astype(f"{value.dtype.kind}8[us]").item()
        case np.generic() if value.dtype.kind in "biuU":
            return value.item()
        case str():
            return str.__str__(value)
        case Real() | Decimal():
            try:
                return float(value)
            except (OverflowError, ValueError):
                _refuse(INFINITE)
        case _ if hasattr(value, "to_numpy"):
            return np.asarray(value.to_numpy())
    raise _RefusalError(
        f"is a {type(value).__name__}; give a number, string, boolean, date, Text, list, mapping or None"
    )


def _moment(value: dt.date | dt.time) -> dict[str, Any]:
    """A date is its day number, weekday and season; a time is a point on the clock's circle."""
    fields: dict[str, Any] = {}
    if isinstance(value, dt.date):
        day = value.toordinal()
        angle = math.tau * day / 365.2425
        fields = {"day": day, "weekday": str(day % 7), "season": [math.sin(angle), math.cos(angle)]}
    if isinstance(value, dt.datetime | dt.time):
        angle = math.tau * (value.hour + value.minute / 60) / 24
        fields["clock"] = [math.sin(angle), math.cos(angle)]
    return fields
