"""A fast path for blocks of DSJSON whose contexts are built alike, as one application writes them.

It decides nothing itself. `dsjson` reads one context, whose values are markers for the columns, and one
line for each distinct set of candidates and action taken.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import polars as pl

from kwikbandit.core.arrays import Floats, Ints
from kwikbandit.core.rewards import LARGEST_REWARD
from kwikbandit.features.keys import names_an_id
from kwikbandit.offline.formats.dsjson import LineReader, read_context_of, without_dropping
from kwikbandit.offline.formats.events import Event, Parsed
from kwikbandit.offline.formats.times import posix_times
from kwikbandit.offline.rows import MIN_PROBABILITY, Rows, repeated_texts
from kwikbandit.tables.json_shapes import Decoded, Path, ShapeDecoder, as_frame, nested
from kwikbandit.tables.text import lines_of

_LABELS = ("_label_cost", "_label_probability", "_labelIndex")
_COLUMNS = {*_LABELS, "c", "EventId", "Timestamp", "pdrop", "_skipLearn"}
_CANDIDATES = ("c", "_multi")
_FIRST_MARKER = 1 << 30
"""Markers are so large that two which were added up are no marker."""
_decode_ranking = msgspec.json.Decoder(frozenset[int]).decode
_decode_probabilities = msgspec.json.Decoder(list[float]).decode


def parse_dsjson(blocks: Iterator[bytes]) -> Iterator[Parsed]:
    """Read each block as columns if that gives the same rows, and otherwise line by line."""
    shapes, reader, done = ShapeDecoder(_is_text), LineReader(), 0
    for block in blocks:
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        if (regular := read_regular(block, ends, shapes, reader)) is None:
            for line, text in enumerate(lines_of(block), done + 1):
                yield from reader.read(line, text)
        else:
            yield from regular
        done += len(ends)


def _is_text(path: Path) -> bool:
    return path[0] not in _COLUMNS or path == _CANDIDATES


def read_regular(block: bytes, ends: Ints, shapes: ShapeDecoder, reader: LineReader) -> list[Parsed] | None:
    """Return the block's rows and a None for each line without an outcome, or None if it is irregular.

    `ends` are the places of its line ends.
    """
    decisions, checkpoints, count = block, [], len(ends)
    if block[:1] != b"{" or (np.frombuffer(block, np.uint8)[ends[:-1] + 1] != ord("{")).any():
        lines = [line for line in block.split(b"\n") if line.strip()]
        checkpoints = [line for line in lines if not line.lstrip().startswith(b"{")]
        decisions = b"".join(line + b"\n" for line in lines if line.lstrip().startswith(b"{"))
        count = len(lines) - len(checkpoints)
    if (
        any(b'"_multi"' in line for line in checkpoints)
        or (decoded := shapes.decode(decisions, count)) is None
    ):
        return None
    try:
        rows = _rows(decoded, count, reader)
    except (ValueError, KeyError, TypeError, msgspec.DecodeError, pl.exceptions.PolarsError):
        return None
    return [*itertools.repeat(None, len(checkpoints) + count - len(rows)), rows]


def _rows(decoded: Decoded, count: int, reader: LineReader) -> Rows:
    """Return the lines that have an outcome. This raises for whatever `dsjson` has to judge."""
    top = {str(path[0]) for path in (*decoded.columns, *decoded.texts)}
    if any(name.startswith(("_label", "_outcomes")) for name in top - {*_LABELS, "_label_Action"}):
        raise ValueError("another kind of label")
    costs, probabilities, indices = (_numbers(decoded, name) for name in _LABELS)
    dropped = np.nan_to_num(_numbers(decoded, "pdrop")) if "pdrop" in top else np.zeros(count)
    labelled = ~(np.isnan(costs) & np.isnan(probabilities) & np.isnan(indices))
    if (numbered := decoded.texts.get(("_label_Action",))) and not labelled.all():
        labelled |= [len(text) > 0 for text in numbered]
    skipped = decoded.columns.get(("_skipLearn",), pl.Series([False])).fill_null(False).to_numpy()
    kept = np.flatnonzero(labelled & (skipped == 0) & (dropped != 1))
    if not (len(kept) and 0 <= dropped.min() <= dropped.max() <= 1):
        raise ValueError("no outcome, or a bad pdrop")
    costs, probabilities, dropped = costs[kept], probabilities[kept], dropped[kept]
    if not (
        np.abs(costs).max() <= LARGEST_REWARD
        and MIN_PROBABILITY <= probabilities.min() <= probabilities.max() <= 1
    ):
        raise ValueError("a bad label")
    for row in np.flatnonzero(dropped).tolist() if ("p",) in decoded.texts else ():
        listed = _decode_probabilities(decoded.texts["p",][kept[row]] or b"[]")
        probabilities[row] = without_dropping(probabilities[row], listed, dropped[row])

    def column(name: str) -> pl.Series | None:
        values = decoded.columns.get((name,))
        return None if values is None else values[kept].cast(pl.String)

    events, kinds = _distinct_events(decoded, kept, reader)
    index_of = {action: index for index, action in enumerate(dict.fromkeys(it.action for it in events))}
    contexts, times, ids = _contexts(decoded), column("Timestamp"), column("EventId")
    return Rows(
        contexts if len(kept) == count or not contexts.width else contexts[kept],
        list(index_of),
        np.array([index_of[event.action] for event in events])[kinds],
        0.0 - costs,
        probabilities,
        weights=1 / (1 - dropped) if dropped.any() else None,
        times=None if times is None else posix_times(times, {}),
        ids=None if ids is None else ids.alias("id"),
        candidates=repeated_texts("candidates", [event.candidates for event in events], kinds),
        features=repeated_texts("features", [event.features for event in events], kinds),
        omits_nulls=True,
    )


def _numbers(decoded: Decoded, name: str) -> Floats:
    column = decoded.columns[name,]
    if not column.dtype.is_numeric():
        raise ValueError("not a number")
    return column.cast(pl.Float64).to_numpy()


def _distinct_events(decoded: Decoded, rows: Ints, reader: LineReader) -> tuple[list[Event], Ints]:
    """Return an event for each distinct offer and action taken, and for each row the index of its own."""
    taken = decoded.columns["_labelIndex",].to_list()
    rankings = decoded.texts.get(("a",), [b""] * len(taken))
    served = {text: _decode_ranking(text or b"[]") for text in set(rankings)}
    offers: Any = zip(decoded.texts[_CANDIDATES], map(served.__getitem__, rankings), taken, strict=True)
    if len(rows) < len(taken):
        offers = map(list(offers).__getitem__, rows.tolist())
    index_of: dict[Any, int] = defaultdict(itertools.count().__next__)
    kinds = np.fromiter(map(index_of.__getitem__, offers), np.int64, len(rows))
    return [
        reader.read_offer(text or b"[]", sorted(ranked), index) for text, ranked, index in index_of
    ], kinds


def _contexts(decoded: Decoded) -> pl.DataFrame:
    """Return the columns under `c`, named and typed as `dsjson` would have them."""
    columns = {path[1:]: column for path, column in decoded.columns.items() if path[0] == "c"}
    if any(path[0] == "_slots" for path in columns):
        raise ValueError("slots")
    markers: dict[Path, int | str] = {}
    by_marker: dict[Any, pl.Series] = {}
    for number, (path, column) in enumerate(columns.items(), _FIRST_MARKER):
        is_number = column.dtype.is_numeric() or column.dtype == pl.Boolean
        if column.dtype.is_float() and np.nanmax(np.abs(column.to_numpy()), initial=0) > LARGEST_REWARD:
            raise ValueError("a number that is too large")
        if column.dtype.is_float() and names_an_id(str(path[-1])):
            raise ValueError("ids of which some may be integers, and so categories")
        markers[path] = marker = number if is_number else str(number)
        by_marker[marker] = column

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            parts = {name: filled(part) for name, part in value.items()}
            return {name: part for name, part in parts.items() if not isinstance(part, dict) or part}
        return by_marker[value].cast(pl.Float64) if isinstance(value, float) else by_marker[value]

    return as_frame(filled(read_context_of(nested(markers))))
