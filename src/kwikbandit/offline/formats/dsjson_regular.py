"""A fast path for blocks of DSJSON whose contexts are built alike, as one application writes them.

It decides nothing itself: `dsjson_columns` applies the rules of `dsjson` to whole columns.
"""

import itertools
from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl

from kwikbandit.core.arrays import Floats, Ints
from kwikbandit.core.rewards import LARGEST_REWARD
from kwikbandit.offline.formats.dsjson import LineReader, read_context_of, without_dropping
from kwikbandit.offline.formats.dsjson_columns import CANDIDATES, as_features, distinct_offers
from kwikbandit.offline.formats.events import Parsed
from kwikbandit.offline.formats.times import posix_times
from kwikbandit.offline.rows import MIN_PROBABILITY, Rows, repeated_texts
from kwikbandit.tables.json_shapes import Decoded, Path, ShapeDecoder
from kwikbandit.tables.text import lines_of

_LABELS = ("_label_cost", "_label_probability", "_labelIndex")
_COLUMNS = {*_LABELS, "c", "EventId", "Timestamp", "pdrop", "_skipLearn"}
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
    return path[0] not in _COLUMNS or path == CANDIDATES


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

    offers, kinds = distinct_offers(decoded, kept, reader)
    index_of = {action: index for index, action in enumerate(dict.fromkeys(it.action for it in offers))}
    contexts, times, ids = _contexts(decoded), column("Timestamp"), column("EventId")
    return Rows(
        contexts if len(kept) == count or not contexts.width else contexts[kept],
        list(index_of),
        np.array([index_of[offer.action] for offer in offers])[kinds],
        0.0 - costs,
        probabilities,
        weights=1 / (1 - dropped) if dropped.any() else None,
        times=None if times is None else posix_times(times, {}),
        ids=None if ids is None else ids.alias("id"),
        candidates=repeated_texts("candidates", [offer.candidates for offer in offers], kinds),
        features=repeated_texts("features", [offer.features for offer in offers], kinds),
        omits_nulls=True,
    )


def _numbers(decoded: Decoded, name: str) -> Floats:
    column = decoded.columns[name,]
    if not column.dtype.is_numeric():
        raise ValueError("not a number")
    return column.cast(pl.Float64).to_numpy()


def _contexts(decoded: Decoded) -> pl.DataFrame:
    """Return the columns under `c`."""
    columns = {path[1:]: column for path, column in decoded.columns.items() if path[0] == "c"}
    if any(path[0] == "_slots" for path in columns):
        raise ValueError("slots")
    return as_features(columns, read_context_of)
