"""Read Vowpal Wabbit's JSON and DSJSON, which Azure Personalizer also logged, line by line."""

import functools
import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import msgspec

from kwikbandit.core.context import MAX_DEPTH, Text
from kwikbandit.core.decision import ActionId
from kwikbandit.core.errors import brief
from kwikbandit.core.rewards import LARGEST_REWARD
from kwikbandit.features.keys import names_an_id
from kwikbandit.features.reading import read_context
from kwikbandit.offline.formats import personalizer
from kwikbandit.offline.formats.events import Event, Parsed, feature_value, finite, read_label
from kwikbandit.offline.formats.vw_text import add_category, add_number, namespace, read_cb_label
from kwikbandit.offline.rows import to_json
from kwikbandit.tables import BadRow
from kwikbandit.tables.json_shapes import may_escape_colons
from kwikbandit.tables.jsonlines import parse_object


class _Repeats(dict[str, Any]):
    """An object in which a key occurs twice. Vowpal Wabbit takes both as features."""

    pairs: list[tuple[str, Any]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Repeats) and self.pairs == other.pairs


class _Candidates:
    """Caches the actions of the latest `_multi`, since consecutive lines mostly have the same."""

    def __init__(self) -> None:
        self._given: list[dict[str, Any]] = []
        self._offered: dict[ActionId, Any] = {}
        self.as_json = functools.lru_cache(maxsize=16)(self._as_json)

    def read(self, given: list[dict[str, Any]]) -> dict[ActionId, Any]:
        """Return the features by id."""
        ids = candidate_ids([action.get("_tag") for action in given])
        if given != self._given or ids != list(self._offered):
            self._offered, self._given = dict(zip(ids, map(action_features, given), strict=True)), given
            self.as_json.cache_clear()
        return self._offered

    def _as_json(self, *eligible: ActionId) -> str:
        return to_json({action: self._offered[action] for action in eligible})


def candidate_ids(tags: Sequence[Any]) -> list[ActionId]:
    """Return the tags if each candidate has its own, and else indices from 0."""
    named = set(map(type, tags)) <= {str, int} and len(set(tags)) == len(tags)
    return list(tags if named else range(len(tags)))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    if len(plain) == len(pairs):
        return plain
    repeats = _Repeats(plain)
    repeats.pairs = pairs
    return repeats


class _Decoder(json.JSONDecoder):
    """A decoder that keeps repeated keys. That is slow, so it is done only for lines that have some."""

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=_object)

    def decode(self, s: str, *_: Any) -> Any:
        with suppress(msgspec.DecodeError):
            record = msgspec.json.decode(s)
            # A key that was overwritten takes its colon with it.
            if msgspec.json.encode(record).count(b":") == s.count(":") and not may_escape_colons(s.encode()):
                return record
        return super().decode(s)


def looks_like_dsjson(lines: Iterable[str]) -> bool:
    return any(line.lstrip().startswith("{") and ('"_multi"' in line or '"_label' in line) for line in lines)


class LineReader:
    """Reads the lines of one file, one at a time."""

    def __init__(self) -> None:
        self._candidates, self._decoder = _Candidates(), _Decoder()

    def read(self, line: int, text: str) -> Sequence[Parsed]:
        if not text.strip():
            return []
        if not text.lstrip().startswith("{"):
            # Personalizer wrote checkpoints between decisions, which Vowpal Wabbit passes over too.
            is_cut = '"_multi"' in text
            return [BadRow(line, "it is the end of a decision whose start is missing") if is_cut else None]
        try:
            return _events(parse_object(text, self._decoder), self._candidates)
        except ValueError as error:
            return [BadRow(line, str(error))]
        except KeyError as error:
            return [BadRow(line, f"it has no {error}, which the outcome of a slot needs")]

    def read_candidate(self, text: bytes) -> tuple[Any, str]:
        """Read one object of a `_multi`, for its tag and its features as JSON text."""
        candidate = parse_object(text.decode(), self._decoder)
        return candidate.get("_tag"), to_json(action_features(candidate))


def _events(record: dict[str, Any], candidates: _Candidates) -> list[Event | None]:
    """Return a line's decision, or one for each of its slots, or None if it has no outcome."""
    dropped = finite(record.get("pdrop", 0), "pdrop")
    if not 0 <= dropped <= 1:
        raise ValueError(f"pdrop is {dropped:g}, but must be from 0 to 1")
    shared = record.get("c", record)
    if not isinstance(shared, dict):
        raise ValueError(f"c is {brief(shared)}, but must be an object")
    multi, slots = _objects(shared, "_multi"), _objects(shared, "_slots")
    labels = _labels(record, alone=not multi)
    for index, candidate in enumerate(multi if not labels else ()):
        if inner := _labels(candidate, alone=False):
            if labels:
                raise ValueError("a second candidate in _multi has a label, but a decision shows only one")
            labels = inner | {"_labelindex": index}
    outcomes = _objects(record, "_outcomes") or list(takewhile(lambda slot: "_label_cost" in slot, slots))
    if record.get("_skipLearn") or dropped == 1 or not (labels or outcomes):
        return [None]
    if any("_slot_id" in candidate for candidate in multi[:1]):
        raise ValueError("it is a slate whose slots have separate actions, which cannot be read")
    offered = candidates.read(multi)
    ids = list(offered)
    stamps = [None if record.get(key) is None else str(record[key]) for key in ("EventId", "Timestamp")]

    def event(action: ActionId, cost: Any, probability: Any, context: Any, eligible: Any, slot: int) -> Event:
        features = offered.get(action)
        return Event(
            action,
            *read_label(cost, probability),
            to_json(context),
            candidates.as_json(*eligible) if offered else labels.get("candidates"),
            to_json(features) if features else None,
            1 / (1 - dropped),
            slot,
            *stamps,
        )

    if outcomes:
        events: list[Event | None] = []
        for position, outcome in enumerate(outcomes):
            context = read_context_of(shared, slots[position] if position < len(slots) else None)
            ranking, probabilities = (_listed(outcome[key]) for key in ("_a", "_p"))
            ranked = [id_at(ids, index, "_a") for index in ranking]
            if not (ranked and probabilities):
                raise ValueError("the outcome of a slot has no action in _a, or no probability in _p")
            # An outcome may list every eligible action, or only the one taken.
            eligible = [action for action in ids if action in ranked]
            if not isinstance(outcome["_a"], list):
                allowed = [id_at(ids, index, "_inc") for index in _listed(outcome.get("_inc", []))] or ids
                taken = {earlier.action for earlier in events if earlier}
                eligible = [it for it in ids if it in ranked or (it in allowed and it not in taken)]
            events.append(
                event(ranked[0], outcome.get("_label_cost"), probabilities[0], context, eligible, position)
            )
        return events

    served, probabilities = (_listed(record.get(key, [])) if "c" in record else [] for key in ("a", "p"))
    if not all(type(index) is int for index in served):
        raise ValueError(f"a is {brief(served)}, but must list places in _multi")
    served = counted_from_one(served)
    if not offered:
        action = labels.get("_label_action")
        if type(action) is not int or action < 1:
            raise ValueError(f"the action is {brief(action)}, but actions are numbered from 1")
    elif "_labelindex" in labels:
        action = id_at(ids, labels["_labelindex"], "_labelIndex")
    else:
        number = labels.get("_label_action", served[0] if served else 0)
        action = id_at(ids, number - 1 if type(number) is int else number, "the action")
    probability = labels.get("_label_probability", probabilities[0] if probabilities else None)
    probability = without_dropping(probability, probabilities, dropped)
    eligible = eligible_ids(ids, served, action)
    return [event(action, labels.get("_label_cost"), probability, read_context_of(shared), eligible, 0)]


def counted_from_one(served: list[int]) -> list[int]:
    """Vowpal Wabbit does not read `a`, so some writers count it from 0."""
    return [index + 1 for index in served] if 0 in served else served


def eligible_ids(ids: list[ActionId], served: list[int], action: ActionId) -> list[ActionId]:
    """Return the ids at the places in `a`, with the action taken. If `a` is empty, all were eligible."""
    if not (served and ids) or sorted(served) == list(range(1, len(ids) + 1)):
        return ids
    shown = {id_at(ids, index - 1, "a") for index in served}
    return [other for other in ids if other in shown or other == action]


def without_dropping(probability: Any, listed: list[Any], dropped: float) -> Any:
    """Undo a label's own allowance for `pdrop`, which the row's weight would make a second time."""
    if not (dropped and listed):
        return probability
    allowed = finite(listed[0], "p") * (1 - dropped)
    return (
        listed[0]
        if math.isclose(finite(probability, "the probability"), allowed, rel_tol=1e-4)
        else probability
    )


def _objects(record: dict[str, Any], name: str) -> list[dict[str, Any]]:
    found = record.get(name) or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise ValueError(f"{name} must be a list of objects")
    return found


def _labels(record: dict[str, Any], *, alone: bool) -> dict[str, Any]:
    """Return the parts of a label, given as fields, an object or text. `alone` means without _multi."""
    labels = {key.lower(): value for key, value in record.items() if key.startswith("_label")}
    if "_label_ca" in labels:
        raise ValueError("it has a continuous action, which cannot be read")
    whole = labels.pop("_label", None)
    if isinstance(whole, dict):
        return labels | {f"_label_{key.lower()}": value for key, value in whole.items()}
    if whole is None or whole in ("shared", ""):
        return labels
    if not isinstance(whole, str):
        raise ValueError(f"the label {brief(whole)} is not action:cost:probability")
    # Among candidates a label's place says which was taken, so its number may be 0.
    number, colon, rest = whole.partition(":")
    if (label := read_cb_label((whole if alone or not colon else f"1:{rest}").split())) is None:
        return labels
    action = label[0] if alone else int(number[:19]) if number.isdecimal() else number
    parts = {"_label_action": action, "_label_cost": -label[1], "_label_probability": label[2]}
    return labels | parts | {"candidates": label[3]}


def read_context_of(shared: dict[str, Any], slot: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the context, without Personalizer's wrappers, so that fields have the names that Rank had."""
    if wrapped := _holds_objects(shared, "FromUrl"):
        rest = _features({name: value for name, value in shared.items() if name != "FromUrl"})
        context = rest | _merged(shared["FromUrl"])
    else:
        context = _features(shared)
    if slot is None:
        return context
    if wrapped or _holds_objects(slot, "sj"):
        return context | {"_slot": {"id": slot.get("_id"), "features": _merged(_objects(slot, "sj"))}}
    return context | {"slot": _features(slot)}


def action_features(action: dict[str, Any]) -> dict[str, Any]:
    """Return an action's features. Personalizer put them under `j`, and repeated the id under `i`."""
    repeats_id = isinstance(action.get("i"), dict) and action["i"].keys() <= {"constant", "id"}
    if _holds_objects(action, "j") or (repeats_id and action.get("j") is None):
        wrappers = ("i", "j") if repeats_id else ("j",)
        rest = _features({name: value for name, value in action.items() if name not in wrappers})
        return rest | _merged(_objects(action, "j"))
    return _features(action)


def _holds_objects(record: dict[str, Any], name: str) -> bool:
    return isinstance(record.get(name), list) and all(isinstance(item, dict) for item in record[name])


def _merged(objects: list[dict[str, Any]]) -> dict[str, Any]:
    return dict(read_context(personalizer.merge(objects), "the features").value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def id_at(ids: list[ActionId], index: Any, name: str) -> ActionId:
    if type(index) is not int or not 0 <= index < len(ids):
        raise ValueError(f"{name} points outside the {len(ids)} actions in _multi")
    return ids[index]


def _features(source: dict[str, Any], into: dict[str, Any] | None = None, depth: int = 1) -> dict[str, Any]:
    """Collect the features, except names with a leading underscore. A list of objects is a namespace."""
    into = {} if into is None else into
    if depth >= MAX_DEPTH - 1:
        raise ValueError(f"its features are nested deeper than the limit of {MAX_DEPTH - 2} levels")
    for name, value in source.pairs if isinstance(source, _Repeats) else source.items():
        plain = type(value) is str or (type(value) is float and abs(value) <= LARGEST_REWARD)
        # As in `choose`, the integers of a field that is named like an id are categories.
        plain = plain or (type(value) is int and names_an_id(name))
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
