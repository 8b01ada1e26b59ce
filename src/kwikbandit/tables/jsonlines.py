"""JSON Lines, and JSON files that hold one array of objects."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kwikbandit.core.errors import InputError
from kwikbandit.tables.cells import CellTypes
from kwikbandit.tables.chunk import BadRow, Chunk
from kwikbandit.tables.text import count_byte, lines_of, text_blocks

MAX_NESTING = 64
JSON_SUFFIX = "_json"
ESCAPED_COLON = "\\u003"
"""How a colon starts that is not written as one. Where it occurs, colons cannot be counted."""
_SAMPLED_LINES = 256
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def scan_json(
    path: Path, text: Collection[str], exact: Collection[str], encoding: str | None
) -> Iterator[Chunk]:
    """A field named in `exact` that is nested, or mixes numbers and strings, comes as text in NAME_json."""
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
    line = 1
    for block in chain([first], blocks):
        count = count_byte(block, "\n")
        frame = _read_clean(block, count, exact)
        if frame is not None and frame.height == count:
            yield Chunk(frame, np.arange(line, line + count))
        else:
            yield _from_lines(lines_of(block), line, text, exact, path)
        line += count


def parse_object(text: str, decoder: json.JSONDecoder) -> dict[str, Any]:
    """One line as a JSON object. A `ValueError` says what is wrong with it."""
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
    """The most that one line opens. Unlike its depth, brackets in strings cannot make that too low."""
    characters = np.frombuffer(block, np.uint8)
    opened = np.flatnonzero(characters | 0x20 == ord("{"))
    return int(np.diff(np.searchsorted(opened, np.flatnonzero(characters == ord("\n"))), prepend=0).max())


def _read_clean(block: bytes, count: int, exact: Collection[str]) -> pl.DataFrame | None:
    text = pl.Series([block.decode()])
    # Polars recurses without a limit, and makes a column of every key of a nested object.
    if _most_brackets(block) > MAX_NESTING or _holds(text, exact, r"[\[{]"):
        return None
    # Finding the fields in every line takes longer than reading them, so flat lines are sampled first.
    for sample in (_SAMPLED_LINES, None) if count_byte(block, "{") == count else (None,):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(block, infer_schema_length=sample)
            strings = frame.select(pl.col(pl.String))
            if sample is None or _has_every_field(frame, strings, block, text):
                return None if _holds(text, strings.columns, r"[-\d]") else frame
    return None


def _has_every_field(frame: pl.DataFrame, strings: pl.DataFrame, block: bytes, text: pl.Series) -> bool:
    """Whether each colon of flat lines belongs to a cell, to a null, or to the inside of a string."""
    cells = sum(column.count() for column in frame)
    if (others := count_byte(block, ":") - cells) == 0:
        return True
    inside = sum(column.str.count_matches(":", literal=True).sum() for column in strings)
    nulls = text.str.count_matches(r'\w"\s*:\s*null').item()
    return bool(others == inside + nulls) and ESCAPED_COLON.encode() not in block


def _holds(text: pl.Series, names: Collection[str], start: str) -> bool:
    """Whether a field with one of these names has a value that starts so."""
    escaped = list(map(pl.escape_regex, names))
    # A pattern's size is limited.
    choices = ("|".join(escaped[first : first + 200]) for first in range(0, len(escaped), 200))
    return any(text.str.contains(rf'(?i)"(?:{either})"\s*:\s*{start}').item() for either in choices)


def _from_lines(
    lines: Iterable[str], first: int, text: Collection[str], exact: Collection[str], path: Path
) -> Chunk:
    records, starts, bad, decoder = [], [], [], json.JSONDecoder(parse_constant=_not_finite)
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
                record[name + JSON_SUFFIX] = None if value is None else json.dumps(value)
    try:
        frame = pl.DataFrame(records, infer_schema_length=None, strict=False)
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
