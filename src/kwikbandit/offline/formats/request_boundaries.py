"""Move the ends of chunks, so that the slots of one request stay together."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.column_roles import find_column
from kwikbandit.offline.formats.planning import bandit_names, late_rewards
from kwikbandit.offline.formats.tabular import Layout
from kwikbandit.offline.partitions import Summary
from kwikbandit.offline.rows import Rows
from kwikbandit.tables import BadRow, Chunk
from kwikbandit.tables.parquet import ParquetSlice


@dataclass(frozen=True)
class AlignedSlice:
    """A slice of a Parquet file, with its ends moved to where requests start."""

    part: ParquetSlice
    following: ParquetSlice | None
    layout: Layout

    def __call__(self) -> Rows:
        return self.layout.convert(self._chunk()).rows

    def survey(self) -> tuple[Summary, list[BadRow], int, int, set[str]]:
        """Check the slice. Return its summary, bad rows, unfinished and late counts, and bandits."""
        outcome = self.layout.convert(self._chunk())
        bandits = bandit_names(self.layout, outcome.kept.frame)
        late = late_rewards(self.layout, outcome.kept.frame)
        return Summary.of(outcome.rows), outcome.bad, outcome.unfinished, late, bandits

    def _chunk(self) -> Chunk:
        chunk = self.part.read()
        for role in ("action", "reward", "probability"):
            if role in self.layout.roles and not find_column(chunk.frame.columns, self.layout.roles[role]):
                raise InputError(f"{self.part.path} has no column {brief(self.layout.roles[role])}")
        if "request" not in self.layout.roles:
            return chunk
        if self.part.start:
            chunk = _cut(chunk, _first_request_rows(chunk, self.layout))[1]
        if self.following is not None:
            later = self.following.read()
            chunk = _joined(chunk, _cut(later, _first_request_rows(later, self.layout))[0])
        return chunk


def whole_requests(chunks: Iterator[Chunk], layout: Layout) -> Iterator[Chunk]:
    """Move the first request of each chunk to the chunk before, where it may have begun."""
    if "request" not in layout.roles:
        yield from chunks
        return
    held = next(chunks)
    for chunk in chunks:
        head, rest = _cut(chunk, _first_request_rows(chunk, layout))
        held = _joined(held, head)
        if len(rest.lines):
            yield held
            held = rest
    yield held


def _first_request_rows(chunk: Chunk, layout: Layout) -> int:
    requests = chunk.frame.get_column(layout.roles["request"], default=None)
    if requests is None or requests.is_empty() or requests[0] is None:
        return 0
    others = requests.ne_missing(requests[0]).arg_true()
    return int(others[0]) if len(others) else len(requests)


def _cut(chunk: Chunk, row: int) -> tuple[Chunk, Chunk]:
    return Chunk(chunk.frame[:row], chunk.lines[:row], chunk.bad), Chunk(chunk.frame[row:], chunk.lines[row:])


def _joined(one: Chunk, other: Chunk) -> Chunk:
    frame = pl.concat([one.frame, other.frame], how="diagonal_relaxed")
    return Chunk(frame, np.append(one.lines, other.lines), [*one.bad, *other.bad])
