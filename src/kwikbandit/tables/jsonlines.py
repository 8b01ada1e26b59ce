"""Read JSON Lines, and JSON files that hold one array of objects."""

import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from kwikbandit.core.codec import TAG
from kwikbandit.core.errors import InputError
from kwikbandit.tables.cells import CellTypes
from kwikbandit.tables.chunk import BadRow, Chunk
from kwikbandit.tables.irregular import irregular_column, is_irregular
from kwikbandit.tables.json_shapes import ShapeDecoder, as_frame, may_escape_colons, nested
from kwikbandit.tables.text import count_byte, lines_of, text_blocks

MAX_NESTING = 64
JSON_SUFFIX = "_json"
_SAMPLED_LINES = 256
_CONTEXT = "context"
_KEPT_AS_TEXT = {("candidates",), ("action_features",)}
_NULL = r":\s*null"
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def scan_json(
    path: Path, text: Collection[str], exact: Collection[str], encoding: str | None
) -> Iterator[Chunk]:
    """Yield the file in chunks.

    The values of the fields named in `exact` must keep their types. Where a column could not hold them, they
    come as JSON text in the column NAME_json.
    """
    blocks = text_blocks(path, encoding)
    first = next(blocks, b"")
    if not first or first.isspace():
        raise InputError(f"{path} is empty; it needs one JSON object a line")
    if first.lstrip().startswith(b"["):
        try:
            records = json.loads(b"".join([first, *blocks]))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        yield _from_lines(map(json.dumps, records), 1, text, exact, path)
        return
    line, shapes = 1, ShapeDecoder(lambda path: path in _KEPT_AS_TEXT)
    for block in chain([first], blocks):
        count = count_byte(block, "\n")
        frame = _read_with_polars(block, count, exact)
        if frame is None and _CONTEXT in exact:
            frame = _read_with_contexts(block, count, exact, shapes)
        if frame is not None and frame.height == count:
            yield Chunk(frame, np.arange(line, line + count))
        else:
            yield _from_lines(lines_of(block), line, text, exact, path)
        line += count


def parse_object(text: str, decoder: json.JSONDecoder) -> dict[str, Any]:
    """Parse one line as a JSON object. A `ValueError` says what is wrong with it."""
    try:
        record = decoder.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error.msg} (character {error.pos + 1})") from None
    except RecursionError:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING} levels") from None
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    if (
        text.count("{") + text.count("[") > MAX_NESTING
        and _depth(_STRING.sub("", text).encode()) > MAX_NESTING
    ):
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING} levels")
    return record


def _depth(data: bytes) -> int:
    characters = np.frombuffer(data, np.uint8) | 0x20  # Folds [ and ] onto { and }.
    brackets = characters[(characters == ord("{")) | (characters == ord("}"))]
    return int(np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0))


def _most_brackets(block: bytes) -> int:
    """Return the most brackets that one line opens. That bounds its depth, whatever its strings hold."""
    characters = np.frombuffer(block, np.uint8)
    opened = np.flatnonzero(characters | 0x20 == ord("{"))
    return int(np.diff(np.searchsorted(opened, np.flatnonzero(characters == ord("\n"))), prepend=0).max())


def _read_with_polars(block: bytes, count: int, exact: Collection[str]) -> pl.DataFrame | None:
    """Read a block as a table, or return None if Polars would fail on it or change a value."""
    text = functools.cache(lambda: pl.Series([block.decode()]))
    one_object_a_line = count_byte(block, "{") == count
    nests = not one_object_a_line or b"[" in block
    # Polars recurses without a limit, and makes a column of every key of a nested object.
    if nests and (_holds(text(), exact, r"[\[{]") or _most_brackets(block) > MAX_NESTING):
        return None
    # Finding the fields in every line takes longer than reading them, so flat lines are sampled first.
    for sample in (_SAMPLED_LINES, None) if one_object_a_line else (None,):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(block, infer_schema_length=sample)
            strings = frame.select(pl.col(pl.String))
            spare = count_byte(block, ":") - sum(column.count() for column in frame)
            if sample is None or not spare or spare == _colons_outside_cells(strings, block, text()):
                # Polars turns other values among strings into strings, so only such a column can hide any.
                start = r"[-\d\[{]" if nests else r"[-\d]"
                mixed = [it.name for it in _string_leaves(frame) if it.str.contains(f"^{start}").any()]
                return None if mixed and _holds(text(), mixed, start) else frame
    return None


def _string_leaves(columns: Iterable[pl.Series]) -> Iterator[pl.Series]:
    """Yield the columns of strings at every depth, each under the name of its own field."""
    for column in columns:
        if column.dtype == pl.String:
            yield column
        elif column.dtype == pl.Struct:
            yield from _string_leaves(column.struct.unnest())
        elif column.dtype == pl.List:
            yield from _string_leaves([column.explode(empty_as_null=False)])


def _read_with_contexts(
    block: bytes, count: int, exact: Collection[str], shapes: ShapeDecoder
) -> pl.DataFrame | None:
    """Read lines whose contexts all have the same fields, as a struct. Return None for any others."""
    if (decoded := shapes.decode(block, count)) is None:
        return None
    for path, column in decoded.columns.items():
        # A field that is absent must not come back as None, and a tag marks a value that JSON lacks.
        changed = path[0] == _CONTEXT and (len(path) == 1 or column.has_nulls() or TAG in path)
        other = (
            path[0] != _CONTEXT
            and str(path[0]).casefold() in exact
            and (path[1:] or column.dtype.is_nested())
        )
        if changed or other or any(type(key) is int for key in path):
            return None
    columns = nested(decoded.columns)
    for (name,), raw in decoded.texts.items():
        texts = [text or None for text in raw]
        if name not in exact or any(text and text[:1] not in b"[{" for text in set(texts)):
            return None
        columns[f"{name}{JSON_SUFFIX}"] = pl.Series(texts, dtype=pl.Binary).cast(pl.String)
    return as_frame(columns)


def _colons_outside_cells(strings: pl.DataFrame, block: bytes, text: pl.Series) -> int | None:
    """Count the colons of flat lines that belong to nulls or lie inside strings, if that can be done."""
    if may_escape_colons(block):
        return None
    total = text.str.count_matches(_NULL).item()
    for column in strings:
        if inside := int(column.str.count_matches(":", literal=True).sum()):
            # A string may hold what looks like a null, whose colon must not count twice.
            total += inside - int(column.str.count_matches(_NULL).sum())
    return int(total)


def _holds(text: pl.Series, names: Collection[str], start: str) -> bool:
    """Return whether a field with one of these names has a value that starts so."""
    escaped = list(map(pl.escape_regex, names))
    # A pattern's size is limited.
    choices = ("|".join(escaped[first : first + 200]) for first in range(0, len(escaped), 200))
    return any(text.str.contains(rf'(?i)"(?:{either})"\s*:\s*{start}').item() for either in choices)


class _Decoder(json.JSONDecoder):
    """Uses msgspec until a line needs the slower standard library, as NaN and half an emoji do."""

    def __init__(self) -> None:
        super().__init__(parse_constant=_not_finite)
        self._is_strict = True

    def decode(self, s: str, *_: Any) -> Any:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(s)
        self._is_strict = False
        return super().decode(s)

    def encode(self, value: Any) -> str:
        """Write a part of what was decoded as JSON again."""
        return msgspec.json.encode(value).decode() if self._is_strict else json.dumps(value)


def _from_lines(
    lines: Iterable[str], first: int, text: Collection[str], exact: Collection[str], path: Path
) -> Chunk:
    records, starts, bad, decoder = [], [], [], _Decoder()
    for line, written in enumerate(lines, first):
        try:
            if written.strip():
                records.append(parse_object(written, decoder))
                starts.append(line)
        except ValueError as error:
            bad.append(BadRow(line, str(error)))
    for name in {name for record in records for name in record if name.casefold() in exact}:
        kinds = {type(record.get(name)) for record in records} - {type(None)}
        if kinds & {dict, list} or (str in kinds and len(kinds) > 1):
            for record in records:
                value = record.pop(name, None)
                record[name + JSON_SUFFIX] = None if value is None else decoder.encode(value)
    irregular = []
    for name in dict.fromkeys(key for it in records for key in it if type(it[key]) in (dict, list)):
        if is_irregular(values := [record.get(name) for record in records]):
            irregular.append(irregular_column(name, values, decoder.encode))
            records = [record | {name: None} for record in records]
    try:
        frame = pl.DataFrame(records, infer_schema_length=None, strict=False).with_columns(irregular)
    except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path}, from line {first}: give each field one type ({reason})") from error
    if not frame.width:
        starts = []
    # A field of numbers with a stray "n/a" would otherwise become a field of categories.
    strings = frame.select(pl.col(pl.String)).columns
    mixed = [name for name in strings if any(type(record.get(name)) in (int, float) for record in records)]
    return CellTypes(text).apply(Chunk(frame, np.array(starts, np.int64), bad), mixed)


def _not_finite(word: str) -> float | None:
    return None if word == "NaN" else float(word)
