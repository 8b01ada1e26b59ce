"""Parse cells of text as numbers, booleans and dates, with one type a column for the whole file."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from unicodedata import normalize

import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.tables.chunk import Chunk
from kwikbandit.tables.dates import date_formats, moments, read_times

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?"]
"""These mean "missing" among numbers and dates. Among text they may be a country or a category."""
_POINT_NUMBER = r"^[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?$"
_COMMA_NUMBER = r"^[-+]?([1-9]\d{0,2}([. ']\d{3})+|\d+)(,\d+)?([eE][-+]?\d+)?$"
_CODE = r"^(0\d+|\d{19,})$"
_MOMENT = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_WRITTEN_DATE = r"^(\d\d?[-/. ]\w+[-/. ]\d{4}|\d{4}[/.]\d\d?[/.]\d\d?|\pL+ \d\d?,? \d{4})\b"
_ANSWERS = dict.fromkeys(("yes", "y", "true", "t"), "1") | dict.fromkeys(("no", "n", "false", "f"), "0")
_SAMPLE = 4096
_STRAY_SHARE = 0.01


def _without_currency(cells: pl.Series) -> pl.Series:
    return cells.str.normalize("NFKC").str.replace(r"^([-+]?)\p{Sc} ?| ?\p{Sc}$", "${1}")


def _point_numbers(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers
    cells = _without_currency(cells)
    bare = cells.str.replace_all("[, ']", "").zip_with(cells.str.contains(_POINT_NUMBER), cells)
    return bare.cast(pl.Float64, strict=False)


def _comma_numbers(cells: pl.Series) -> pl.Series:
    cells = _without_currency(cells)
    bare = cells.str.replace_all("[. ']", "").str.replace(",", ".", literal=True)
    return bare.zip_with(cells.str.contains(_COMMA_NUMBER), cells).cast(pl.Float64, strict=False)


def _booleans(cells: pl.Series) -> pl.Series:
    words = {"true": True, "false": False}
    return cells.str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)


def _dates(cells: pl.Series) -> pl.Series:
    return cells.str.to_date("%Y-%m-%d", strict=False)


def _written_dates(format: str, has_clock: bool, cells: pl.Series) -> pl.Series:
    times = read_times(cells, format).alias(cells.name)
    return times if has_clock else times.dt.date()


Parser = Callable[[pl.Series], pl.Series]
_TYPE_NAMES: dict[Parser, str] = {
    _point_numbers: "a number",
    _comma_numbers: "a number",
    _booleans: "true or false",
    moments: "a time",
}
"""What each parser reads, if not a date."""


def _present(cells: pl.Series) -> pl.Series:
    return ~cells.str.to_lowercase().is_in(_MISSING).fill_null(True)


def tidy(cells: pl.Series) -> pl.Series:
    """Strip spaces, give each accent and space one spelling, and make empty cells null."""
    cells = cells.str.strip_chars().replace("", None)
    # Normalising takes many times longer than seeing that all is ASCII.
    if cells.str.len_bytes().equals(cells.str.len_chars()):
        return cells
    return cells.str.normalize("NFC").str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)


def answers_as_digits(column: pl.Series) -> pl.Series:
    """Write 1 for yes or true and 0 for no or false, in any case. Columns that are not text stay."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    return column.cast(pl.String).str.strip_chars().str.to_lowercase().replace(_ANSWERS)


def plain_spelling(text: str) -> str:
    """Return one spelling for words that differ only in width, spacing or a last stop."""
    return " ".join(normalize("NFKC", text).split()).rstrip(".,;")


class CellTypes:
    """Settles each column's type from its first values, and holds later chunks to it."""

    def __init__(self, text: Collection[str], separator: str = "\t") -> None:
        self._text = {name.casefold() for name in text}
        self._separator = separator
        self._parsers: dict[str, Parser | None] = {}
        self._whole: dict[str, bool] = {}

    def quick_schema(self, names: Sequence[str]) -> dict[str, pl.DataType]:
        """Return the types that a CSV reader can produce directly. Other columns come as text."""
        numbers = {name for name in names if self._parsers.get(name) is _point_numbers}
        return {
            name: (pl.Int64() if self._whole[name] else pl.Float64()) if name in numbers else pl.String()
            for name in names
        }

    def guess_numbers(self, head: pl.DataFrame) -> "CellTypes":
        """Return types in which only the columns that are plain numbers in the first rows are settled."""
        guess = CellTypes(self._text, self._separator)
        for cells in head:
            numbers = cells.cast(pl.Float64, strict=False)
            plain = numbers.null_count() == cells.null_count() < len(cells)
            doubtful = cells.str.contains(_CODE).any() or self._is_ambiguous(cells)
            if plain and not doubtful and not self._is_text(cells.name):
                guess._parsers[cells.name] = _point_numbers
                guess._narrow(cells, numbers)
        return guess

    def apply(self, chunk: Chunk, only: Collection[str] | None = None) -> Chunk:
        """Type the columns that are still text. A cell that does not fit makes its row bad."""
        typed, problems = [], {}
        for raw in chunk.frame:
            if raw.dtype != pl.String or (only is not None and raw.name not in only):
                continue
            cells, name = tidy(raw), raw.name
            if self._is_text(name):
                self._parsers[name] = None
            if name not in self._parsers and _present(cells).any():
                self._parsers[name] = self._choose(cells.filter(_present(cells)))
            parser = self._parsers.get(name)
            if parser is None:
                typed.append(cells if name in self._parsers else _all_null(cells))
                continue
            values = parser(cells)
            if values.has_nulls():
                kind = _TYPE_NAMES.get(parser, "a date")
                for row in (values.is_null() & _present(cells)).arg_true():
                    problems[row] = (
                        f"column {brief(name)} has {brief(cells[row])}, which is not {kind}; "
                        "correct it, or have the column read as text"
                    )
            typed.append(self._narrow(cells, values) if values.dtype.is_float() else values)
        return chunk._replace(frame=chunk.frame.with_columns(typed)).reject(problems).without_empty_rows()

    def _is_text(self, name: str) -> bool:
        return name.casefold() in self._text

    def _is_ambiguous(self, cells: pl.Series) -> bool:
        """Return whether every mark in a column could as well stand for thousands as for decimals."""
        mark = {"\t": ",", ";": r"\."}.get(self._separator)
        if mark is None or not cells.str.contains(mark).any():
            return False
        return bool(cells.str.contains(rf"^[-+]?(0|[1-9]\d{{0,2}}({mark}\d{{3}})?)$").all())

    def _narrow(self, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Return integers if the column has held only whole numbers so far, and else floats."""
        numbers = numbers.fill_nan(None)
        integers = cells.cast(pl.Int64, strict=False)
        whole = self._whole.get(cells.name, True) and integers.null_count() == numbers.null_count()
        self._whole[cells.name] = whole
        return integers if whole else numbers

    def _choose(self, cells: pl.Series) -> Parser | None:
        """Return the parser that fits nearly all cells, or None for text."""
        sample = cells.gather_every(len(cells) // _SAMPLE + 1)
        if sample.str.contains(_CODE).any():
            return None
        numbers = [_point_numbers, _comma_numbers]
        if self._separator == ";" and sample.str.contains(",", literal=True).any():
            numbers.reverse()
        others: list[Parser] = [moments] if sample.str.contains(_MOMENT).any() else [_booleans, _dates]
        # Dates in which the day or the month may come first have two formats, and stay text.
        if (
            2 * sample.str.contains(_WRITTEN_DATE).sum() > len(sample)
            and len(formats := date_formats(cells)) == 1
        ):
            others = [partial(_written_dates, formats[0], sample.str.contains(":", literal=True).any())]
        fewest, best = len(sample), None
        for parser in [*numbers, *others]:
            if (misfits := parser(sample).null_count()) < fewest:
                fewest, best = misfits, parser
            if not fewest:
                break
        if best is None or fewest > max(_STRAY_SHARE * len(sample), len(sample) >= 4):
            return None
        if self._is_ambiguous(sample):
            marked = sample.filter(sample.str.contains("[.,]"))[0]
            raise InputError(
                f"column {brief(cells.name)} has {brief(marked)}, whose mark may be for decimals or "
                "thousands; save the file separated by commas, with decimal points and no grouping"
            )
        return best


def _all_null(cells: pl.Series) -> pl.Series:
    return pl.Series(cells.name, [None] * len(cells))
