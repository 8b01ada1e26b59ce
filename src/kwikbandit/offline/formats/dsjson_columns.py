"""Read the features and the candidates of many DSJSON lines at once, by the rules of `dsjson`."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from kwikbandit.core.arrays import Ints
from kwikbandit.core.codec import TAG, tagged
from kwikbandit.core.decision import ActionId
from kwikbandit.core.rewards import LARGEST_REWARD
from kwikbandit.features.keys import names_an_id
from kwikbandit.offline.formats.dsjson import (
    LineReader,
    action_features,
    candidate_ids,
    counted_from_one,
    eligible_ids,
    id_at,
)
from kwikbandit.tables.json_shapes import Decoded, Path, ShapeDecoder, as_frame, nested

CANDIDATES = ("c", "_multi")
_FIRST_MARKER = 1 << 30
"""Markers are so large that two which were added up are no marker."""
_FEW_CANDIDATES = 100
"""Up to this many are read sooner one by one than as columns."""
_decode_ranking = msgspec.json.Decoder(frozenset[int]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class LoggedOffer(NamedTuple):
    """The action taken, with the candidates and its own features as JSON text."""

    action: ActionId
    candidates: str
    features: str | None


def as_features(columns: dict[Path, pl.Series], read: Callable[[Any], dict[str, Any]]) -> pl.DataFrame:
    """Name and type the columns as `read` would each object, by giving it one whose values are markers."""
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

    return as_frame(filled(read(nested(markers))))


def distinct_offers(decoded: Decoded, rows: Ints, reader: LineReader) -> tuple[list[LoggedOffer], Ints]:
    """Return each distinct set of candidates with its action taken, and for each row the index of its own."""
    taken = decoded.columns["_labelIndex",].to_list()
    rankings = decoded.texts.get(("a",), [b""] * len(taken))
    served = {text: _decode_ranking(text or b"[]") for text in set(rankings)}
    keys: Any = zip(decoded.texts[CANDIDATES], map(served.__getitem__, rankings), taken, strict=True)
    if len(rows) < len(taken):
        keys = map(list(keys).__getitem__, rows.tolist())
    index_of: dict[Any, int] = defaultdict(itertools.count().__next__)
    kinds = np.fromiter(map(index_of.__getitem__, keys), np.int64, len(rows))
    # Lines mostly offer some of the same items, so each distinct candidate is read once.
    number_of: dict[bytes, int] = defaultdict(itertools.count().__next__)
    items = {
        multi: list(map(number_of.__getitem__, b"\0".join(_decode_items(multi)).split(b"\0")))
        for multi in dict.fromkeys(key[0] for key in index_of)
    }
    tags, written = _tags_and_features(list(number_of), reader)
    features, offers = list(map(msgspec.Raw, written)), []
    for multi, ranking, index in index_of:
        numbers = items[multi]
        ids = candidate_ids([tags[number] for number in numbers])
        offered = dict(zip(ids, map(features.__getitem__, numbers), strict=True))
        action = id_at(ids, index, "_labelIndex")
        eligible = eligible_ids(ids, counted_from_one(list(ranking)), action)
        if len(eligible) < len(ids):
            offered = {other: offered[other] for other in eligible}
        own = written[numbers[index]]
        offers.append(LoggedOffer(action, _as_json(offered), None if own == "{}" else own))
    return offers, kinds


def _tags_and_features(texts: list[bytes], reader: LineReader) -> tuple[list[Any], list[str]]:
    """Return each tag, and the features as JSON. Candidates with the same fields are read as columns."""
    lines = b"\n".join([*texts, b""])
    if b'"_slot_id"' in lines:
        raise ValueError("a slate")
    if len(texts) > _FEW_CANDIDATES and (decoded := ShapeDecoder(lambda _: False).decode(lines, len(texts))):
        columns = decoded.columns
        if not any(column.has_nulls() or TAG in path for path, column in columns.items()):
            with suppress(ValueError, KeyError, TypeError):
                table = as_features(columns, action_features)
                written = table.write_ndjson().split("\n")[:-1] if table.width else ["{}"] * len(texts)
                tags = columns["_tag",].to_list() if ("_tag",) in columns else [None] * len(texts)
                # A column of floats no longer shows which tags were integers.
                if type(tags[0]) is not float:
                    return tags, written
    tags, written = map(list, zip(*map(reader.read_candidate, texts), strict=True))
    return tags, written


def _as_json(offered: dict[ActionId, msgspec.Raw]) -> str:
    """Do as `to_json`, for features that are JSON already."""
    is_object = TAG not in offered and set(map(type, offered)) == {str}
    return msgspec.json.encode(offered if is_object else tagged("map", list(offered.items()))).decode()
