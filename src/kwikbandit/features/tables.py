"""Many raw contexts, checked and packed column by column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kwikbandit.core.arrays import Words
from kwikbandit.core.context import MAX_FEATURES, Context, Contexts
from kwikbandit.core.errors import InputError, brief
from kwikbandit.features.keys import ROOT, field_key, token_key, vector_keys
from kwikbandit.features.reading import read_context

if TYPE_CHECKING:
    import polars as pl


def is_table(value: Any) -> bool:
    """Whether `value` is a Polars, pandas or Arrow table."""
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def as_polars(table: Any) -> "pl.DataFrame":
    """A table of any library as a Polars table that later edits of the original do not reach."""
    import polars as pl

    if isinstance(table, pl.DataFrame):
        return table.clone()
    try:
        if type(table).__module__.startswith("pandas"):
            return pl.from_pandas(table.copy())
        return pl.DataFrame(table)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"the table cannot be read; give each column one name and one type: {error}"
        ) from error


class ListedContexts(Contexts):
    """Contexts that were read one by one."""

    def __init__(self, rows: Iterable[Context]) -> None:
        # Keeping the rows themselves would make the garbage collector take as long as reading them.
        self._values, words, ends = [], bytearray(), [0]
        for row in rows:
            self._values.append(row.value)
            words += row.packed
            ends.append(len(words) >> 3)
        self.words, self.starts = np.frombuffer(words, np.uint64), np.array(ends, np.int64)

    def value(self, row: int) -> Any:
        return self._values[row]


class _RectangularContexts(Contexts):
    """Contexts that all have the same numbers and categories."""

    def __init__(self, source: Any, count: int, columns: "_Columns") -> None:
        self._source = source
        numbers = sum(map(len, columns.keys))
        width = 1 + 2 * numbers + len(columns.tokens)
        if numbers + len(columns.tokens) > MAX_FEATURES:
            raise InputError(f"the table passes the limit of {MAX_FEATURES:,} numbers and tokens a row")
        words = np.empty((count, width), np.uint64)
        words[:, : 1 + numbers] = np.concatenate([np.array([numbers], np.uint64), *columns.keys])
        if numbers:
            values = words.view(np.float64)[:, 1 + numbers : 1 + 2 * numbers]
            np.concatenate(columns.numbers, axis=1, out=values, casting="unsafe")
        for place, tokens in enumerate(columns.tokens, 1 + 2 * numbers):
            words[:, place] = tokens
        self.words, self.starts = words.ravel(), np.arange(count + 1) * width

    def value(self, row: int) -> Any:
        if isinstance(self._source, np.ndarray):
            return self._source[row].copy()
        return self._source.row(row, named=True) if self._source.width else {}


class _Columns:
    """The numbers and tokens of a table, in blocks of columns."""

    def __init__(self) -> None:
        self.keys: list[Words] = []
        self.numbers: list[Any] = []
        self.tokens: list[Words] = []

    def add_numbers(self, keys: Words, block: Any, names: Sequence[Any]) -> None:
        if block.dtype.kind == "f" and np.isinf(block).any():
            row, place = np.argwhere(np.isinf(block))[0]
            raise InputError(
                f"column {brief(names[place])} is infinite in row {row}; "
                "give a finite number, or leave it empty if it is missing"
            )
        self.keys.append(keys)
        self.numbers.append(block)

    def add_table(self, table: "pl.DataFrame", parent: int) -> bool:
        """Add every column, or return False if one has to be read row by row."""
        import polars as pl

        schema = dict(zip(table.columns, table.dtypes, strict=True))
        plain = [name for name, kind in schema.items() if kind.is_numeric() or kind in (pl.Boolean, pl.Null)]
        if plain:
            keys = np.array([field_key(parent, name) for name in plain], np.uint64)
            numbers = table if len(plain) == len(schema) else table[plain]
            # A cast starts a query, which takes longer than deciding on a hundred rows.
            ready = {type(schema[name]) for name in plain} <= {pl.Float64, pl.Float32, pl.Int64}
            self.add_numbers(keys, (numbers if ready else numbers.cast(pl.Float64)).to_numpy(), plain)
        others = sorted(schema.keys() - plain, key=table.get_column_index)
        return all(self._add_column(table[name], field_key(parent, name)) for name in others)

    def _add_column(self, column: "pl.Series", key: int) -> bool:
        import polars as pl

        kind = column.dtype
        if isinstance(kind, pl.Struct):
            return self.add_table(column.struct.unnest(), key)
        if isinstance(kind, pl.String | pl.Categorical | pl.Enum):
            strings = column.cast(pl.String)
            distinct = strings.unique().drop_nulls()
            keys = np.array([*(token_key(key, token) for token in distinct.to_list()), 0], np.uint64)
            codes = strings.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
            self.tokens.append(keys[codes.to_numpy()])
            return True
        if isinstance(kind, pl.List | pl.Array) and kind.inner.is_numeric() and not column.has_nulls():
            lengths = (column.list.len() if isinstance(kind, pl.List) else column.arr.len()).unique()
            if len(lengths) == 1 and 0 < (size := lengths[0]) <= MAX_FEATURES:
                block = column.cast(pl.Array(pl.Float64, size)).to_numpy()
                self.add_numbers(vector_keys(key, size), block, [column.name] * size)
                return True
        return False


def read_contexts(contexts: Any) -> Contexts:
    """Check and pack a table, a 2-D array or a sequence of contexts."""
    if isinstance(contexts, Contexts):
        return contexts
    columns = _Columns()
    if isinstance(contexts, np.ndarray) and contexts.dtype.kind in "biuf":
        if contexts.ndim != 2:
            raise InputError(f"contexts has shape {contexts.shape}; give a 2-D array with one context a row")
        matrix = np.array(contexts, np.float64)
        width = min(matrix.shape[1], MAX_FEATURES + 1)
        columns.add_numbers(vector_keys(ROOT, width), matrix, range(width))
        return _RectangularContexts(matrix, len(matrix), columns)
    if is_table(contexts):
        if hasattr(contexts, "select_dtypes") and any(kind.name == "object" for kind in contexts.dtypes):
            return read_contexts(contexts.to_dict("records"))
        table = as_polars(contexts)
        if columns.add_table(table, ROOT):
            return _RectangularContexts(table, len(contexts), columns)
        contexts = table.iter_rows(named=True)
    if isinstance(contexts, str | bytes | Mapping) or not isinstance(contexts, Iterable):
        raise InputError(
            f"contexts must be a table, a 2-D array or a list of contexts, not {brief(contexts)}"
        )
    return ListedContexts(_read_each(contexts))


def _read_each(contexts: Iterable[Any]) -> Iterator[Context]:
    for row, context in enumerate(contexts):
        try:
            yield read_context(context)
        except InputError as error:
            raise InputError(f"row {row}: {error}") from error
