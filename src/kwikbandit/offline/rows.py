"""Consecutive rows of a log, in the one form that every format is read into."""

import functools
import json
from dataclasses import dataclass, fields, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from kwikbandit.catalogue.catalogue import action_ids
from kwikbandit.core import codec
from kwikbandit.core.arrays import Flags, Floats, Ints
from kwikbandit.core.context import Contexts, Text
from kwikbandit.core.decision import ActionId, Batch
from kwikbandit.features.reading import read_context
from kwikbandit.features.tables import read_contexts

LEAST_PROBABILITY = 1e-30

Offered = dict[ActionId, Any]
"""A row's candidates, each with its features or None."""


def to_json(value: Any) -> str:
    data = codec.encode(value)
    try:
        return msgspec.json.encode(data).decode()
    except UnicodeEncodeError:
        # Loggers that cut text short leave half an emoji, which only an escape can write.
        return json.dumps(data, separators=(",", ":"))


def from_json(text: str | None) -> Any:
    if text is None:
        return None
    try:
        data = msgspec.json.decode(text)
    except msgspec.DecodeError:
        # The slower parser takes that half, and the NaN that Python's loggers write.
        data = json.loads(text)
    return codec.decode(data) if '"$"' in text else data


@functools.lru_cache(maxsize=256)
def read_offered(text: str) -> Offered:
    """Candidates written as a list of ids, a list of objects with an `id`, or a mapping to features."""
    given = from_json(text)
    if isinstance(given, list) and given and all(isinstance(item, dict) for item in given):
        ids = action_ids([item.pop("id", None) for item in given], "candidates")
        return dict(zip(ids, given, strict=True))
    ids = action_ids(given, "candidates")
    return given if isinstance(given, dict) else dict.fromkeys(ids)


def factorise(column: pl.Series) -> tuple[list[Any], Ints]:
    """The distinct values, null among them, and the place of each row's value in that list."""
    if column.dtype == pl.Null or column.is_empty():
        return [None][: len(column)], np.zeros(len(column), np.int64)
    distinct = column.unique(maintain_order=True)
    codes = column.replace_strict(distinct, pl.int_range(len(distinct), eager=True), return_dtype=pl.Int64)
    return distinct.to_list(), codes.to_numpy(writable=True)


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked rows, column by column. Row i took the action `distinct[codes[i]]`."""

    contexts: pl.DataFrame | pl.Series
    """A column for each field, or one of JSON text."""
    distinct: list[ActionId]
    codes: Ints
    rewards: Floats
    probabilities: Floats
    """NaN if the log has none."""
    weights: Floats | None = None
    """How many rows each stands for, where the logger dropped some at random."""
    positions: Ints | None = None
    """Slots, as the log numbers them."""
    continues: Flags | None = None
    """Whether each row belongs to the same request as the one before."""
    times: Floats | None = None
    ids: pl.Series | None = None
    candidates: pl.Series | None = None
    """JSON text for `read_offered`. Null means any action."""
    features: pl.Series | None = None
    """Those of the action taken, as JSON text."""
    free_text: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ints) -> "Rows":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {
            name: column[rows]
            for name, column in columns.items()
            if isinstance(column, np.ndarray | pl.Series | pl.DataFrame) and len(column)
        }
        return replace(self, **taken)

    @property
    def size_in_bytes(self) -> int:
        columns = (self.contexts, self.ids, self.candidates, self.features)
        return 32 * len(self) + int(sum(column.estimated_size() for column in columns if column is not None))

    def next_request(self, row: int) -> int:
        """The first row from `row` on that starts a request."""
        while self.continues is not None and row < len(self) and self.continues[row]:
            row += 1
        return min(row, len(self))

    def raw_contexts(self) -> list[Any]:
        if isinstance(self.contexts, pl.Series):
            return list(map(from_json, self.contexts.to_list()))
        if not self.contexts.width:
            return [{} for _ in range(len(self))]
        contexts = self.contexts.to_dicts()
        for name in self.free_text:
            for context in contexts:
                context[name] = context[name] and Text(context[name])
        return contexts

    def with_json_contexts(self) -> "Rows":
        if isinstance(self.contexts, pl.Series):
            return self
        return replace(self, contexts=pl.Series(list(map(to_json, self.raw_contexts())), dtype=pl.String))

    def checked_contexts(self) -> Contexts:
        flat = isinstance(self.contexts, pl.DataFrame) and self.contexts.width and not self.free_text
        return read_contexts(self.contexts if flat else self.raw_contexts())

    def batch(self, contexts: Contexts, first_position: int) -> Batch:
        """The rows as decisions that a policy can learn from."""
        described, keys = [None], self.codes
        if self.features is not None:
            described, kinds = factorise(self.features)
            keys = keys * len(described) + kinds
        if len(self.distinct) * len(described) <= len(self):
            present = np.bincount(keys) > 0
            used, codes = np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
        else:
            used, codes = np.unique(keys, return_inverse=True)
        pairs = [divmod(key, len(described)) for key in used.tolist()]
        checked = [read_context(from_json(text), "features") if text else None for text in described]
        return Batch(
            contexts,
            [self.distinct[code] for code, _ in pairs],
            codes,
            self.probabilities,
            np.full(len(self), np.nan),
            np.zeros(len(self), bool),
            [checked[kind] for _, kind in pairs] if any(checked) else None,
            None if self.positions is None else self.positions - first_position,
        )
