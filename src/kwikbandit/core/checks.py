"""Checks of arguments. Each raises an `InputError` whose message has the argument's `name`."""

import math
from collections.abc import Iterable, Sized
from decimal import Decimal
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.errors import InputError, brief

LARGEST_COORDINATE = 1e50
_NUMBERS = (float, int, np.bool_, Decimal, Real)
"""The abstract class comes last because it is slow to test."""


def number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return `value` as a finite float in [low, high], or in (low, high) if `strict`."""
    try:
        result = float(value) if isinstance(value, _NUMBERS) else math.nan
    except (OverflowError, ValueError):
        result = math.nan
    if math.isfinite(result) and (low < result < high if strict else low <= result <= high):
        return result
    limits = [f"{'above' if strict else 'at least'} {low:g}"] if low > -math.inf else []
    limits += [f"{'below' if strict else 'at most'} {high:g}"] if high < math.inf else []
    raise InputError(
        f"{name} must be a finite number {' and '.join(limits)}".rstrip() + f", not {brief(value)}"
    )


def flag(name: str, value: object) -> bool:
    """Return `value` as a bool. Text is refused, since "no" would count as true."""
    if isinstance(value, Integral | np.bool_) and value in (0, 1):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {brief(value)}")


def as_list(values: Iterable[Any], name: str, limit: int) -> list[Any]:
    """Return `values` as a list. More than `limit` are refused before they can fill the memory."""
    try:
        fits = not isinstance(values, Sized) or len(values) <= limit
    except OverflowError:
        fits = False
    if fits:
        # A set's order differs between runs, which would defeat the seed.
        items = (
            sorted(values, key=repr)
            if isinstance(values, set | frozenset)
            else list(islice(values, limit + 1))
        )
        if len(items) <= limit:
            return items
    raise InputError(f"{name} passes the limit of {limit:,} values")


def whole(name: str, value: object, low: int = 0, high: float = math.inf) -> int:
    """Return `value` as an int in [low, high]."""
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    limit = f"at least {low}" if high == math.inf else f"from {low} to {high:.0f}"
    raise InputError(f"{name} must be a whole number, {limit}, not {brief(value)}")


def finite_array(name: str, values: Any, *dimensions: int) -> Floats:
    """Return a float copy of `values`, which must be finite and have one of these numbers of axes."""
    try:
        given = np.asarray(values)
        if given.dtype.kind in "biufO" and given.ndim in dimensions:
            array = np.array(given, np.float64, order="C")
            if (np.abs(array) <= LARGEST_COORDINATE).all():
                return array
    except (TypeError, ValueError, OverflowError):
        pass
    shapes = " or ".join(("a number", "a list of numbers", "a matrix")[axes] for axes in dimensions)
    raise InputError(
        f"{name} must be {shapes}, finite and within {LARGEST_COORDINATE:g}, not {brief(values)}"
    )
