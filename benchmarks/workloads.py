"""Made-up raw inputs for timing."""

import datetime as dt
import functools

import numpy as np
import polars as pl

from kwikbandit import Text

_REQUESTS = 500
ACTIONS = [f"item{number}" for number in range(10)]
CONTEXTS = [
    {f"f{place}": value for place, value in enumerate(row)}
    for row in np.random.default_rng(0).normal(size=(2000, 20)).round(4).tolist()
]
"""What the servers are sent."""


def _numbers(rng, count):
    return {f"n{place}": value for place, value in enumerate(rng.normal(size=count).round(4).tolist())}


def _categories(rng, count, values):
    return {f"c{place}": f"v{value}" for place, value in enumerate(rng.integers(values, size=count))}


def _words(rng, count):
    return [f"w{word}" for word in rng.zipf(1.2, count) % 50_000]


def _with_gaps(rng):
    return {name: value if rng.random() < 0.8 else None for name, value in _numbers(rng, 19).items()}


CONTEXT_KINDS = {
    "20 mixed fields": lambda rng: _numbers(rng, 15) | _categories(rng, 4, 5),
    "one number": lambda rng: {},
    "500 numbers": lambda rng: _numbers(rng, 499),
    "20 numbers, a fifth missing": _with_gaps,
    "20 categories of a million values": lambda rng: _categories(rng, 19, 10**6),
    "10 tags": lambda rng: {"tags": _words(rng, 10)},
    "2,000 tags": lambda rng: {"tags": _words(rng, 2000)},
    "text of 10 words": lambda rng: {"query": Text(" ".join(_words(rng, 10)))},
    "text of 1,000 words": lambda rng: {"query": Text(" ".join(_words(rng, 1000)))},
    "a vector of 32": lambda rng: {"embedding": rng.normal(size=32)},
    "a vector of 768": lambda rng: {"embedding": rng.normal(size=768)},
    "nested fields and a time": lambda rng: {
        "user": _numbers(rng, 8) | {"device": _categories(rng, 4, 5)},
        "at": dt.datetime(2025, 1, 1) + dt.timedelta(days=365 * rng.random()),
    },
}


@functools.cache
def _contexts(kind):
    rng = np.random.default_rng(0)
    return [{"lead": round(rng.random(), 4), **CONTEXT_KINDS[kind](rng)} for _ in range(_REQUESTS)]


def requests(kind, actions):
    """Contexts, each with its right action, which the field `lead` decides."""
    return [(context, actions[int(context["lead"] * 9.99) % len(actions)]) for context in _contexts(kind)]


def items(count):
    """Actions with eight features each."""
    rng = np.random.default_rng(1)
    return {action: _numbers(rng, 6) | _categories(rng, 2, 10) for action in range(count)}


def labelled_table(count):
    """Twenty numbers, and one of ten labels that is linear in them."""
    rng = np.random.default_rng(2)
    numbers = rng.normal(size=(count, 20)).round(4)
    labels = (numbers @ rng.normal(size=(20, 10))).argmax(axis=1)
    return pl.DataFrame(numbers, [f"n{place}" for place in range(20)]).with_columns(label=labels)


def vw_text(record, prefix=""):
    """A raw record in Vowpal Wabbit's format, with none of the escaping or scaling that real data needs."""
    parts = []
    for name, value in (record or {}).items():
        kind = type(value)
        if kind is float:
            parts.append(f"{prefix}{name}:{value:g}")
        elif kind is str:
            parts.append(f"{prefix}{name}={value}")
        elif kind is list:
            parts += value
        elif kind is Text:
            parts.append(value.text.lower())
        elif kind is np.ndarray:
            parts += [f"e{place}:{entry:g}" for place, entry in enumerate(value.tolist())]
        elif kind is dict:
            parts.append(vw_text(value, f"{prefix}{name}."))
        elif kind is dt.datetime:
            parts.append(f"month={value.month} weekday={value.weekday()} hour={value.hour}")
    return " ".join(parts)
