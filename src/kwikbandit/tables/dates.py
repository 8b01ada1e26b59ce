"""Parse dates and times as people write them."""

import numpy as np
import polars as pl

from kwikbandit.core.errors import InputError, brief

ISO = "%Y-%m-%d"
_LONG_YEARS = (
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y", "%a, %d %B %Y"),
)
_SHORT_YEARS = ("%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d.%m.%y", "%d %B %y", "%d-%B-%y")
_SHORT_YEARS_FIRST = ("%y/%m/%d", "%y-%m-%d", "%y.%m.%d")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f %#z", "T%H%M%S")
_ZONE = r"(Z|[-+]\d\d:?\d\d)$"
_TRIED_CELLS = 64


def moments(cells: pl.Series) -> pl.Series:
    """Parse ISO 8601 times. Those with an offset are moved to UTC, and anything else becomes null."""
    cells = cells.str.replace(" ", "T", literal=True).str.replace(r"(T\d\d:\d\d)($|[-+Z])", "${1}:00${2}")
    zoned = cells.str.contains(_ZONE).fill_null(False)
    plain = cells.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
    if not zoned.any():
        return plain
    moved = cells.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False)
    return moved.zip_with(zoned, plain.dt.replace_time_zone("UTC"))


def read_times(cells: pl.Series, format: str = ISO) -> pl.Series:
    """Return times in UTC, with null for what does not fit. `format` may leave out the time of day."""
    found = pl.Series([None] * len(cells), dtype=pl.Datetime("us"))
    if format == ISO:
        found = moments(cells).dt.replace_time_zone(None)
    if found.null_count() > cells.null_count():
        cells = cells.str.strip_chars().str.replace(r" (UTC|GMT)$", "").str.replace(r",( \d+:)", "${1}")
    for clock in _CLOCKS if "%H" not in format and "%I" not in format else ("",):
        if found.null_count() == cells.null_count():
            break
        try:
            more = cells.str.to_datetime(format + clock, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{brief(format)} is no format of a date, such as %d/%m/%Y") from error
        found = found.fill_null(more.dt.replace_time_zone(None))
    return found


def date_formats(cells: pl.Series) -> list[str]:
    """Return the formats that fit the most cells, if that is most of them. Two mean ambiguous dates."""
    distinct = cells.drop_nulls().unique(maintain_order=True)
    some = distinct.gather_every(len(distinct) // _TRIED_CELLS + 1)

    def fits_most(format: str) -> bool:
        return 2 * read_times(some, format).count() > len(some)

    if not some.str.contains(r"\d").any():
        return []
    if some.str.contains(r"^\s*\d{4}-").any() and fits_most(ISO):
        return [ISO]
    formats = _LONG_YEARS if some.str.contains(r"\d{4}").any() else _SHORT_YEARS + _SHORT_YEARS_FIRST
    readings = {format: read_times(distinct, format) for format in filter(fits_most, formats)}
    most = max((times.count() for times in readings.values()), default=0)
    best = [format for format, times in readings.items() if times.count() == most]
    # Two digits fit a day as well as a year, but a wrong reading scatters the days of a month over decades.
    if any(format in _SHORT_YEARS_FIRST for format in best):
        spans = {format: np.ptp(readings[format].drop_nulls().dt.epoch("s").to_numpy()) for format in best}
        usual = [format for format in best if format not in _SHORT_YEARS_FIRST]
        least = min((spans[format] for format in usual), default=np.inf)
        best = [format for format in best if format not in usual and 10 * spans[format] < least] or usual
    return best[:1] if all(readings[format].equals(readings[best[0]]) for format in best) else best
