"""Vowpal Wabbit's JSON and DSJSON, which is also what Azure Personalizer logged."""

import functools
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from kwikbandit.core.context import MAX_DEPTH, Text
from kwikbandit.core.decision import ActionId
from kwikbandit.core.errors import brief
from kwikbandit.core.rewards import LARGEST_REWARD
from kwikbandit.features.reading import read_context
from kwikbandit.offline.formats.events import Event, Parsed, feature_value, finite, read_label
from kwikbandit.offline.formats.vw_text import Line, add_category, add_number, namespace
from kwikbandit.offline.rows import to_json
from kwikbandit.tables import BadRow
from kwikbandit.tables.jsonlines import ESCAPED_COLON, parse_object


class _Repeats(dict[str, Any]):
    """An object in which a key occurs twice. Vowpal Wabbit takes both as features."""

    pairs: list[tuple[str, Any]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Repeats) and self.pairs == other.pairs


class _Candidates:
    """The actions of the latest `_multi`. Lines in a row mostly have the same, which are then read once."""

    def __init__(self) -> None:
        self._given: list[dict[str, Any]] = []
        self._offered: dict[ActionId, Any] = {}
        self.as_json = functools.lru_cache(maxsize=16)(self._as_json)

    def read(self, given: list[dict[str, Any]]) -> dict[ActionId, Any]:
        """Ids are the actions' tags if each has its own, and otherwise their places, counted from 0."""
        tags = [action.get("_tag") for action in given]
        named = all(type(tag) in (str, int) for tag in tags) and len(set(tags)) == len(tags)
        ids: list[Any] = tags if named else list(range(len(given)))
        if given != self._given or ids != list(self._offered):
            self._offered, self._given = dict(zip(ids, map(_features, given), strict=True)), given
            self.as_json.cache_clear()
        return self._offered

    def _as_json(self, *eligible: ActionId) -> str:
        return to_json({action: self._offered[action] for action in eligible})


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    if len(plain) == len(pairs):
        return plain
    repeats = _Repeats(plain)
    repeats.pairs = pairs
    return repeats


class _Decoder(json.JSONDecoder):
    """Keeps repeated keys. That is slow, so it is done only for lines that have some."""

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=_object)

    def decode(self, s: str, *_: Any) -> Any:
        with suppress(msgspec.DecodeError):
            record = msgspec.json.decode(s)
            # A key that was overwritten takes its colon with it.
            if msgspec.json.encode(record).count(b":") == s.count(":") and ESCAPED_COLON not in s:
                return record
        return super().decode(s)


def looks_like_dsjson(lines: Iterable[str]) -> bool:
    return any(line.lstrip().startswith("{") and ('"_multi"' in line or '"_label' in line) for line in lines)


def parse_dsjson(lines: Iterable[Line]) -> Iterator[Parsed]:
    candidates, decoder = _Candidates(), _Decoder()
    for line, text in lines:
        if text.strip():
            try:
                yield from _events(parse_object(text, decoder), candidates)
            except ValueError as error:
                yield BadRow(line, str(error))
            except (TypeError, KeyError, IndexError, AttributeError) as error:
                yield BadRow(line, f"it does not have the shape of a DSJSON decision ({error!r})")


def _events(record: dict[str, Any], candidates: _Candidates) -> list[Event | None]:
    dropped = finite(record.get("pdrop", 0), "pdrop")
    if not 0 <= dropped <= 1:
        raise ValueError(f"pdrop is {dropped:g}, but must be from 0 to 1")
    shared = record.get("c", record)
    labels = {key.lower(): value for key, value in record.items() if key.startswith("_label")}
    labels |= {f"_label_{key.lower()}": value for key, value in (record.get("_label") or {}).items()}
    if record.get("_skipLearn") or dropped == 1 or not (labels or record.get("_outcomes")):
        return [None]
    offered = candidates.read(shared.get("_multi", []))
    ids = list(offered)
    stamps = [None if record.get(key) is None else str(record[key]) for key in ("EventId", "Timestamp")]

    def event(action: ActionId, cost: Any, chance: Any, context: Any, eligible: Any, slot: int) -> Event:
        features = offered.get(action)
        return Event(
            action,
            *read_label(cost, chance),
            to_json(context),
            candidates.as_json(*eligible) if offered else None,
            to_json(features) if features else None,
            1 / (1 - dropped),
            slot,
            *stamps,
        )

    if "_outcomes" in record:
        events: list[Event | None] = []
        for position, outcome in enumerate(record["_outcomes"]):
            slots = shared.get("_slots", [])
            context = _features(shared) | (
                {"slot": _features(slots[position])} if position < len(slots) else {}
            )
            ranking, chances = (_listed(outcome[key]) for key in ("_a", "_p"))
            ranked = [_at(ids, place, "_a") for place in ranking]
            eligible = [action for action in ids if action in ranked]
            events.append(
                event(ranked[0], outcome.get("_label_cost"), chances[0], context, eligible, position)
            )
        return events

    served, chances = (
        record.get("a", []) if "c" in record else [],
        record.get("p", []) if "c" in record else [],
    )
    if not offered:
        action = labels.get("_label_action")
        if type(action) is not int or action < 1:
            raise ValueError(f"the action is {brief(action)}, but actions are numbered from 1")
    elif "_labelindex" in labels:
        action = _at(ids, labels["_labelindex"], "_labelIndex")
    else:
        action = _at(ids, labels.get("_label_action", served[0] if served else 0) - 1, "the action")
    chance = labels.get("_label_probability", chances[0] if chances else None)
    if (
        dropped
        and chances
        and math.isclose(finite(chance, "the probability"), chances[0] * (1 - dropped), rel_tol=1e-4)
    ):
        # The label already allows for dropping, which the weight would do a second time.
        chance = chances[0]
    eligible = ids
    if served and offered and sorted(served) != list(range(1, len(ids) + 1)):
        shown = {_at(ids, place - 1, "a") for place in served}
        eligible = [other for other in ids if other in shown or other == action]
    return [event(action, labels.get("_label_cost"), chance, _features(shared), eligible, 0)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _at(ids: list[ActionId], place: Any, name: str) -> ActionId:
    if type(place) is not int or not 0 <= place < len(ids):
        raise ValueError(f"{name} points outside the {len(ids)} actions in _multi")
    return ids[place]


def _features(source: dict[str, Any], into: dict[str, Any] | None = None, depth: int = 1) -> dict[str, Any]:
    """Names that start with an underscore are not features, and a list of objects is one namespace."""
    into = {} if into is None else into
    if depth >= MAX_DEPTH - 1:
        raise ValueError(f"its features are nested deeper than the limit of {MAX_DEPTH - 2} levels")
    for name, value in source.pairs if isinstance(source, _Repeats) else source.items():
        plain = type(value) is str or (type(value) is float and abs(value) <= LARGEST_REWARD)
        if plain and name not in into and name[:1] != "_":
            into[name] = value
        elif name == "_text" and isinstance(value, str):
            into[name] = Text(value)
        elif name.startswith("_") or value is None:
            continue
        elif isinstance(value, str):
            add_category(into, name, value)
        elif isinstance(value, dict):
            _features(value, namespace(into, name), depth + 1)
        elif not isinstance(value, list):
            add_number(into, name, feature_value(name, value + 0))
        elif all(isinstance(item, dict) for item in value):
            for item in value:
                _features(item, namespace(into, name), depth + 1)
        else:
            into[name] = read_context({name: value}, "the features").value[name]
    return into
