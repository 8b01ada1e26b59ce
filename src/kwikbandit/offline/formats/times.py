"""Read the column of times as seconds since 1970."""

import numpy as np
import polars as pl

from kwikbandit.core.arrays import Floats
from kwikbandit.core.errors import InputError, brief
from kwikbandit.tables.dates import ISO, date_formats, read_times

MIN_DATE = 30_000
"""1982 in a spreadsheet's count of days. A smaller number is more likely an hour or a duration."""
_LATEST_SECONDS = 1e11
"""The year 5138. A larger number counts milliseconds or less."""
_YEAR_LAST = ("%d%m%Y", "%m%d%Y")


def holds_times(column: pl.Series) -> bool:
    """Return whether a column with a usual name is the time. Numbered steps may stand for it."""
    values = column.drop_nulls()
    if column.dtype in (pl.String, pl.Categorical):
        dated = values.head(100).cast(pl.String).str.contains(r"\d{4}|\d+[-/. ]\w+[-/. ]\d+")
        return 2 * dated.sum() >= len(dated)
    if not column.dtype.is_numeric() or values.is_empty():
        return column.dtype in (pl.Datetime, pl.Date) or values.is_empty()
    if (values > MIN_DATE).all():
        return True
    distinct = values.n_unique()
    ordered = distinct > 24 and (values.is_sorted() or values.is_sorted(descending=True))
    return ordered or (column.dtype.is_integer() and distinct == len(values) > 24)


def settle_format(column: pl.Series) -> str:
    """Return the format of the column's dates, or raise an `InputError` if it cannot be told."""
    is_text = column.dtype in (pl.String, pl.Categorical)
    if not (is_text or column.dtype.is_integer()) or column.null_count() == len(column):
        return ISO
    cells = column.cast(pl.String).drop_nulls()
    if cells.cast(pl.Float64, strict=False).count() < len(cells):
        formats = date_formats(cells)
    else:
        # A number is in order as it stands, unless it is a date that ends in its year.
        ends_in_year = cells.str.contains(r"^\d{3,4}(199|20[0-4])\d$").all()
        fitting = (it for it in _YEAR_LAST if not read_times(cells.str.zfill(8), it).has_nulls())
        formats = (list(fitting) if ends_in_year else []) or [ISO]
    if len(formats) == 1:
        return formats[0]
    why, example = "which is no known way to write a time", "%d/%m/%Y %H:%M"
    if formats:
        why, example = "in which the day or the month may come first", '" or "'.join(formats)
    raise InputError(
        f'column {brief(column.name)} has {brief(cells[0])}, {why}; give time_format="{example}" '
        "(--time-format), or leave the column out with ignore=... (--ignore)"
    )


def posix_times(column: pl.Series, problems: dict[int, str], format: str = ISO) -> Floats | None:
    """Return the times, or None if the column is empty. A time without a zone is taken as UTC."""
    if column.null_count() == len(column):
        return None
    if column.dtype in (pl.Datetime, pl.Date):
        return (column.dt.epoch("us") / 1e6).to_numpy()
    if format in _YEAR_LAST:
        column = column.cast(pl.String).replace("", None).str.zfill(8)
    if column.dtype.is_numeric():
        return _in_seconds(column.cast(pl.Float64).to_numpy())
    if column.dtype not in (pl.String, pl.Categorical):
        raise InputError(f"column {brief(column.name)} holds {column.dtype}, but the time needs a date")
    cells = column.cast(pl.String).replace("", None)
    numbers = cells.cast(pl.Float64, strict=False)
    if format == ISO and numbers.count() == cells.count():
        return _in_seconds(numbers.to_numpy())
    times = read_times(cells, format)
    for row in (times.is_null() & cells.is_not_null()).arg_true():
        problem = f"the time is {brief(cells[row])}, which does not fit {format}"
        problems.setdefault(row, f"{problem} (column {brief(column.name)})")
    return (times.dt.epoch("us") / 1e6).to_numpy()


def _in_seconds(numbers: Floats) -> Floats:
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    for _ in ("milli", "micro", "nano"):
        numbers = np.where(numbers > _LATEST_SECONDS, numbers / 1000, numbers)
    return numbers
