"""Read Vowpal Wabbit's text: `--cb`, with a line a decision, and ADF and CCB, with a line a candidate."""

import functools
import re
from collections.abc import Iterable, Iterator
from itertools import chain, count, groupby
from typing import Any

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.events import Event, Parsed, feature_value, finite, read_label
from kwikbandit.offline.formats.vw_regular import read_regular
from kwikbandit.offline.rows import to_json
from kwikbandit.tables import BadRow
from kwikbandit.tables.text import count_byte, lines_of

Line = tuple[int, str]
_SEARCHED_LINES = 10_000
_LABELLED = re.compile(
    r"(shared(\s[^|]*)?|(ccb|slates) (shared|action|slot)[^|]*|ca [^|]*|"
    r"(\d+\s+)*\d+:[^\s:|]+:[^\s:|]+[^|]*)\|"
).match
_is_label = re.compile(r"\d+:[^:]*:[^:]*|\d+:-?[\d.]+|\d+(:[-+\d.e]+){2}(,\d+:[\d.e-]+)+").fullmatch
_UNSUPPORTED = {"slates": "slates whose slots have separate actions", "ca": "continuous actions"}


def looks_like_vw(lines: Iterable[str]) -> bool:
    return any(_LABELLED(line.lstrip()) for line in lines)


def numbered_lines(blocks: Iterable[bytes]) -> Iterator[Line]:
    return enumerate(chain.from_iterable(map(lines_of, blocks)), 1)


def parse_text(blocks: Iterator[bytes], format: str) -> Iterator[Parsed]:
    """Parse the blocks of a file. `format` is "vw-cb", "vw-adf", or "vw" to tell them apart."""
    first = next(blocks, b"\n")
    blocks = chain([first], blocks)
    if (kind := first[:64].decode(errors="replace").lstrip().partition(" ")[0]) in _UNSUPPORTED:
        raise InputError(
            f"the log is in Vowpal Wabbit's format for {_UNSUPPORTED[kind]}, which cannot be read"
        )
    if format == "vw-adf" or (format == "vw" and _is_adf(first.decode().split("\n", _SEARCHED_LINES)[:-1])):
        for blank, run in groupby(numbered_lines(blocks), key=lambda line: not line[1].strip()):
            if not blank:
                lines = list(run)
                yield from _ccb_events(lines) if lines[0][1].split()[0] == "ccb" else [_adf_event(lines)]
        return
    done = 0
    for block in blocks:
        if (rows := read_regular(block)) is not None:
            yield rows
        else:
            for line, text in enumerate(lines_of(block), done + 1):
                try:
                    if text.strip():
                        yield _cb_event(text)
                except ValueError as error:
                    yield BadRow(line, str(error))
        done += count_byte(block, "\n")


def _is_adf(lines: list[str]) -> bool:
    """Detect ADF, in which a run of lines has one label at most, and most lines have none."""
    words = functools.cache(_words)
    heads = [words(text.partition("|")[0])[0] if text.strip() else None for text in lines]
    if any(head and head[0] in ("shared", "ccb") for head in heads):
        return True
    runs = [list(run) for blank, run in groupby(heads, key=lambda head: head is None) if not blank]
    labels = [sum(":" in str(head) for head in run) for run in runs]
    several = sum(found > 1 for found in labels)
    return 2 * several < len(runs) and sum(labels) < sum(map(len, runs))


def _words(head: str) -> tuple[list[str], str | None]:
    """Return the words of a label, and the tag: a last word that touches the bar or starts with a quote."""
    words = head.split()
    if not words or words in (["shared"], ["ccb", words[-1]]):
        return words, None
    # Vowpal Wabbit takes even a label that touches the bar for a tag, which nobody means.
    label = _is_label(words[-1]) and not any(":" in word for word in words[:-1])
    if words[-1].startswith("'") or not (head[-1].isspace() or label):
        return words[:-1], words[-1].removeprefix("'")
    return words, None


def _label(word: str) -> tuple[str, float, float]:
    action, cost, probability, *extra = *word.split(":"), None
    if len(extra) > 1:
        raise ValueError(f"the label {brief(word)} is not action:cost:probability")
    return (str(action), *read_label(cost or None, probability or None))


def _split(text: str) -> tuple[list[str], str | None, str]:
    head, bar, body = text.partition("|")
    if not bar:
        raise ValueError('it has no "|" before its features')
    return (*_words(head), body)


def read_cb_label(words: list[str]) -> tuple[int, float, float, str | None] | None:
    """Return the action, its reward, its probability and the candidates, or None without an outcome."""
    labels = [word for word in words if ":" in word]
    allowed = [word.partition(":")[0] for word in words]
    for word in allowed:
        if not word.isdecimal() or not 0 < int(word[:19]) < 2**32:
            raise ValueError(f"the action is {brief(word)}, but actions are numbered from 1")
    if not labels:
        return None
    if len(labels) > 1:
        raise ValueError("it has several costs, but a decision shows only one")
    action, reward, probability = _label(labels[0])
    candidates = to_json(list(dict.fromkeys(map(int, allowed)))) if len(allowed) > 1 else None
    return int(action), reward, probability, candidates


def _cb_event(text: str) -> Event | None:
    words, tag, body = _split(text)
    label = read_cb_label(words)
    return label and Event(*label[:3], to_json(_features(body)), label[3], id=tag)


def _adf_event(lines: list[Line]) -> Parsed:
    context: dict[str, Any] = {}
    bodies: list[str] = []
    label = None
    for line, text in lines:
        try:
            words, _, body = _split(text)
            if words[:1] == ["shared"]:
                if line != lines[0][0]:
                    raise ValueError("a shared line must come first; put a blank line between decisions")
                context = _features(body)
                continue
            if words and ":" in words[0]:
                if label is not None:
                    raise ValueError("a second candidate has a label; put a blank line between decisions")
                label = (len(bodies), *_label(words[0])[1:])
            elif words and not words[0].isdecimal():
                raise ValueError(f"the label {brief(words[0])} is not action:cost:probability")
            bodies.append(_features_json(body))
        except ValueError as error:
            return BadRow(line, str(error))
    if label is None:
        return None
    return Event(*label, to_json(context), _offered(bodies, range(len(bodies))), bodies[label[0]])


def _offered(bodies: list[str], indices: Iterable[int]) -> str:
    pairs = ",".join(f"[{index},{bodies[index]}]" for index in indices)
    return f'{{"$":"map","v":[{pairs}]}}'


def _ccb_events(lines: list[Line]) -> list[Parsed]:
    """Read a conditional contextual bandit's slots, up to the first that has no outcome."""
    context: dict[str, Any] = {}
    bodies: list[str] = []
    events: list[Event | None] = []
    for line, text in lines:
        try:
            words, _, body = _split(text)
            match words[:2]:
                case ["ccb", "shared"] if line == lines[0][0]:
                    context = _features(body)
                case ["ccb", "action"] if not events:
                    bodies.append(_features_json(body))
                case ["ccb", "slot"]:
                    seen, earlier = context | {"slot": _features(body)}, [it.action for it in events if it]
                    events.append(_slot(words[2:], seen, bodies, earlier) if all(events) else None)
                case _:
                    raise ValueError(
                        'it must start with "ccb shared", "ccb action" or "ccb slot", in that order'
                    )
        except ValueError as error:
            return [BadRow(line, str(error))]
    return list(events)


def _slot(words: list[str], context: Any, bodies: list[str], earlier: list[Any]) -> Event | None:
    """Read a slot. Its words are the outcome, with the chosen action first, and the actions allowed."""
    outcome = next((word.partition(",")[0] for word in words if ":" in word), None)
    if outcome is None:
        return None
    action, reward, probability = _label(outcome)
    indices = [action, *(index for word in words if ":" not in word for index in word.split(","))]
    for index in (index for index in indices if not index.isdecimal() or int(index[:19]) >= len(bodies)):
        raise ValueError(f"the action is {brief(index)}, but the {len(bodies)} actions are numbered from 0")
    chosen, allowed = int(action), sorted(set(map(int, indices))) if indices[1:] else range(len(bodies))
    offered = _offered(bodies, (index for index in allowed if index == chosen or index not in earlier))
    return Event(
        chosen, reward, probability, to_json(context), offered, bodies[chosen], position=len(earlier)
    )


@functools.lru_cache(maxsize=4096)
def _features_json(body: str) -> str:
    return to_json(_features(body))


def _features(body: str) -> dict[str, Any]:
    """Read features. A namespace is a nested mapping, `name=value` a category, and a bare word is 1."""
    everything: dict[str, Any] = {}
    # Only spaces and tabs part words: a no-break space is part of one.
    for section in body.replace("\t", " ").split("|"):
        head, *words = section.split(" ")
        name, colon, factor = head.partition(":")
        scale = finite(factor, f"the scale of {brief(name)}") if colon else 1.0
        space, unnamed = namespace(everything, name) if name else everything, count()
        for word in filter(None, words):
            name, colon, value = word.partition(":")
            if (number := _number(value) if colon else 1.0) is None:
                add_category(space, name, value)
            elif "=" in name and scale * number == 1:
                add_category(space, *name.split("=", 1))
            else:
                add_number(space, name or str(next(unnamed)), scale * feature_value(name, number))
    return everything


def _number(text: str) -> float | None:
    """Return the number, or None. `float` alone would take the size "10_12" for 1012."""
    try:
        return float(text) if text.isascii() and "_" not in text else None
    except ValueError:
        return None


def namespace(parent: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the mapping of this name. If a feature has the name, a prime is added to it."""
    while not isinstance(space := parent.setdefault(name, {}), dict):
        name += "'"
    return space


def add_number(space: dict[str, Any], name: str, value: float) -> None:
    """Add a numeric feature. A repeated name adds up, as in Vowpal Wabbit."""
    while not isinstance(earlier := space.get(name, 0.0), float):
        name += "'"
    space[name] = earlier + value


def add_category(space: dict[str, Any], name: str, value: str) -> None:
    """Add a category. A repeated name becomes a list of tags."""
    while not isinstance(earlier := space.setdefault(name, []), str | list):
        name += "'"
    if isinstance(earlier, list) and earlier:
        earlier.append(value)
    else:
        space[name] = [earlier, value] if isinstance(earlier, str) else value
