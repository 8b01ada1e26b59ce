"""JSON lines that are built alike, decoded by msgspec straight into columns.

A *shape* says which fields an object may have, and the type of each. It is inferred from some lines, and
becomes a msgspec struct, which decodes several times faster than dictionaries do and refuses any line that
does not fit. Callers read such blocks line by line instead, which also names the line at fault.
"""

import functools
import math
import operator
import struct
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
import polars as pl

from kwikbandit.tables.text import count_byte

_NO_TEXT = msgspec.Raw()
_SAMPLED_LINES = 64
_PIECE_BYTES = 1 << 18
"""A block is decoded in pieces of this size, whose objects fit in the processor's cache."""
_MAX_FIELDS = 2048
_MAX_DEPTH = 8
_MAX_EMPTY_CELLS = 4
"""For each filled one. Sparser objects take less room as text."""
_LEAF_TYPES: dict[frozenset[type], tuple[Any, Any]] = {
    frozenset({str}): (str, pl.String),
    frozenset({bool}): (bool, pl.Boolean),
    frozenset({int}): (int, pl.Int64),
    frozenset({float}): (float, pl.Float64),
    frozenset({int, float}): (float, pl.Float64),
}

Path = tuple[str | int, ...]
"""The keys, and the indices in lists of objects, that lead to a value."""


def may_escape_colons(text: bytes) -> bool:
    """Return whether a colon may be written as an escape, in which case colons cannot be counted."""
    # Searching for one byte is many times faster than searching for several.
    return b"\\" in text and b"\\u003" in text


class _IrregularError(Exception):
    """The values have no shape."""


class _Shape(NamedTuple):
    annotation: Any
    dtype: Any = None
    """The type of a leaf's column. A leaf without one is kept as JSON text."""
    parts: dict[Any, "_Shape"] | None = None
    """An object's fields by name, or the objects of a list by index."""

    @property
    def absent(self) -> Any:
        """The value of a field that a line lacks."""
        return _NO_TEXT if self.annotation is msgspec.Raw else math.nan if self.annotation is float else None


class Decoded(NamedTuple):
    """The values of a block's lines by path, with null or empty text where a line lacks one."""

    columns: dict[Path, pl.Series]
    texts: dict[Path, list[bytes]]


class ShapeDecoder:
    """Decodes the blocks of one file. `is_text` says which paths to keep as JSON text."""

    def __init__(self, is_text: Callable[[Path], bool]) -> None:
        self._is_text = is_text
        self._examples: list[Any] = []
        self._shape: _Shape | None = None

    def decode(self, block: bytes, count: int) -> Decoded | None:
        """Decode `count` lines, or return None unless the columns hold exactly what the lines say."""
        try:
            if self._shape is None:
                self._widen(b"\n".join(block.split(b"\n", _SAMPLED_LINES)[:-1]))
            try:
                return self._decode(block, count)
            except msgspec.ValidationError:
                self._widen(block)
                return self._decode(block, count)
        except (_IrregularError, ValueError, OverflowError, TypeError, RecursionError, msgspec.DecodeError):
            self._shape, self._examples = None, []
            return None

    def _widen(self, lines: bytes) -> None:
        """Infer a shape that fits these lines, and a sample of those that it was inferred from before."""
        records = msgspec.json.Decoder().decode_lines(lines)
        if not all(type(record) is dict for record in records):
            raise _IrregularError
        self._shape = self._infer([*self._examples, *records], ())
        self._examples = [*self._examples[:_SAMPLED_LINES], *records[:_SAMPLED_LINES]]

    def _infer(self, values: list[Any], path: Path) -> _Shape:
        if path and self._is_text(path):
            return _Shape(msgspec.Raw)
        kinds = frozenset(map(type, values))
        if kinds in _LEAF_TYPES:
            return _Shape(*_LEAF_TYPES[kinds])
        if kinds == {dict} and len(path) < _MAX_DEPTH:
            return self._infer_object(values, path)
        if kinds != {list}:
            raise _IrregularError
        kinds = frozenset(map(type, chain.from_iterable(values)))
        if kinds in _LEAF_TYPES:
            annotation, dtype = _LEAF_TYPES[kinds]
            return _Shape(list[annotation], pl.List(dtype))  # type: ignore[valid-type]
        if kinds != {dict} or len(set(map(len, values))) > 1 or len(values[0]) > _MAX_FIELDS:
            raise _IrregularError
        items = [
            self._infer(list(item), (*path, index)) for index, item in enumerate(zip(*values, strict=True))
        ]
        return _Shape(tuple[*(item.annotation for item in items)], parts=dict(enumerate(items)))  # type: ignore[misc]

    def _infer_object(self, objects: list[dict[str, Any]], path: Path) -> _Shape:
        names = dict.fromkeys(chain.from_iterable(objects))
        filled = sum(map(len, objects)) / len(objects)
        if len(names) > min(_MAX_FIELDS, (1 + _MAX_EMPTY_CELLS) * (filled + 1)):
            raise _IrregularError
        parts = {
            name: self._infer([it[name] for it in objects if name in it], (*path, name)) for name in names
        }
        # A field's name need not be an identifier, so attributes are numbered.
        fields = [
            (f"field{index}", part.annotation, msgspec.field(default=part.absent, name=name))
            for index, (name, part) in enumerate(parts.items())
        ]
        return _Shape(msgspec.defstruct("Object", fields, forbid_unknown_fields=True, gc=False), parts=parts)

    def _decode(self, block: bytes, count: int) -> Decoded | None:
        assert self._shape is not None
        decoder, collector = msgspec.json.Decoder(self._shape.annotation), _collector(self._shape)
        start = 0
        while start < len(block):
            end = block.find(b"\n", start + _PIECE_BYTES) + 1 or len(block)
            collector.add(decoder.decode_lines(memoryview(block)[start:end]))
            start = end
        decoded = Decoded({}, {})
        lines, colons = collector.finish(decoded, ())
        # A key that occurs twice loses its first value, and with it a colon.
        complete = colons == count_byte(block, ":") and not may_escape_colons(block)
        return decoded if complete and lines == count else None


class _Collector(Protocol):
    """Gathers the values at one path, piece by piece."""

    def add(self, values: list[Any]) -> None: ...

    def finish(self, decoded: Decoded, path: Path) -> tuple[int, int]:
        """Add a column for each leaf. Return how many values are present, and how many colons they hold."""


def _collector(shape: _Shape) -> _Collector:
    if shape.parts is not None:
        return _Objects(shape.parts)
    if shape.dtype is None:
        return _Texts()
    return _Floats() if shape.annotation is float else _Values(shape.dtype)


class _Objects:
    """Objects, or lists of objects, whose parts each have a collector."""

    def __init__(self, parts: dict[Any, _Shape]) -> None:
        self._parts = {key: _collector(part) for key, part in parts.items()}
        self._absent = [part.absent for part in parts.values()]
        self._is_list, self._present = 0 in parts, 0

    def add(self, values: list[Any]) -> None:
        as_tuple: Any = tuple if self._is_list else msgspec.structs.astuple
        missing = 0 if all(values) else values.count(None)
        rows: Any = map(as_tuple, values)
        if missing:
            rows = (self._absent if it is None else as_tuple(it) for it in values)
        # Slicing one flat list is several times faster than transposing with zip.
        cells = functools.reduce(operator.iadd, rows, list[Any]())
        for index, part in enumerate(self._parts.values()):
            part.add(cells[index :: len(self._parts)])
        self._present += len(values) - missing

    def finish(self, decoded: Decoded, path: Path) -> tuple[int, int]:
        colons = 0
        for key, part in self._parts.items():
            present, inside = part.finish(decoded, (*path, key))
            colons += inside if self._is_list else inside + present * (1 + key.count(":"))
        return self._present, colons


class _Texts:
    """Values that are kept as JSON text."""

    def __init__(self) -> None:
        self._texts: list[bytes] = []
        self._colons = 0

    def add(self, values: list[msgspec.Raw]) -> None:
        if values and values.count(values[0]) == len(values):
            # Candidates mostly repeat, and one object for them all is hashed only once.
            self._texts += [text := bytes(values[0])] * len(values)
            self._colons += text.count(b":") * len(values)
            return
        # Joining and splitting is several times faster than converting each value. JSON holds no NUL.
        joined = b"\0".join(values)
        self._texts += joined.split(b"\0") if values else ()
        self._colons += count_byte(joined, ":")

    def finish(self, decoded: Decoded, path: Path) -> tuple[int, int]:
        decoded.texts[path] = self._texts
        return len(self._texts) - self._texts.count(b""), self._colons


class _Floats:
    """Floats, which are packed at once so that their objects can be freed. NaN marks a missing one."""

    def __init__(self) -> None:
        self._packed = bytearray()

    def add(self, values: list[float]) -> None:
        self._packed += struct.Struct(f"{len(values)}d").pack(*values)

    def finish(self, decoded: Decoded, path: Path) -> tuple[int, int]:
        column = decoded.columns[path] = pl.Series(np.frombuffer(self._packed).copy(), nan_to_null=True)
        return column.count(), 0


class _Values:
    """Strings, integers, booleans and lists."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._values = dtype, list[Any]()

    def add(self, values: list[Any]) -> None:
        self._values += values

    def finish(self, decoded: Decoded, path: Path) -> tuple[int, int]:
        column = decoded.columns[path] = pl.Series(self._values, dtype=self._dtype)
        strings = column.explode(empty_as_null=False) if self._dtype == pl.List(pl.String) else column
        colons = strings.str.count_matches(":", literal=True).sum() if strings.dtype == pl.String else 0
        return column.count(), int(colons)


def nested(leaves: dict[Path, Any]) -> Any:
    """Put values that are given by path back into objects and lists."""
    if () in leaves:
        return leaves[()]
    parts: dict[Any, dict[Path, Any]] = {}
    for (key, *rest), value in leaves.items():
        parts.setdefault(key, {})[tuple(rest)] = value
    values = {key: nested(part) for key, part in parts.items()}
    return list(values.values()) if any(type(key) is int for key in values) else values


def as_frame(columns: dict[str, Any]) -> pl.DataFrame:
    """Make a table of columns by name, in which a nested mapping of columns becomes a struct."""
    return pl.DataFrame(
        [
            as_frame(column).to_struct(name) if isinstance(column, dict) else column.alias(name)
            for name, column in columns.items()
        ]
    )
