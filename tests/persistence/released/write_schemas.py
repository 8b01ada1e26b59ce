"""Record the schemas of this format version: `python -m tests.persistence.released.write_schemas`.

The record of a released version never changes.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import NDArray

import kwikbandit
from kwikbandit.core.stateful import CLASSES, Schema, Stateful
from kwikbandit.persistence.modelfile import VERSION

RECORD = Path(__file__).with_name(f"format-{VERSION}.txt")


def our_classes():
    for module in pkgutil.walk_packages(kwikbandit.__path__, "kwikbandit."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    return {tag: kind for tag, kind in sorted(CLASSES.items()) if kind.__module__.startswith("kwikbandit.")}


def describe(kind):
    """A type in words that no renaming of our classes can change."""
    origin, parts = get_origin(kind), get_args(kind)
    # Newer versions of NumPy keep the alias, where older ones expand it.
    if origin is NDArray:
        return f"array[{describe(parts[0])}]"
    if origin is np.ndarray:
        return f"array[{describe(get_args(parts[1])[0])}]"
    if origin in (list, tuple, set, frozenset, dict):
        return f"{origin.__name__}[{', '.join(map(describe, parts))}]"
    if origin is not None:
        return " | ".join(sorted(map(describe, parts)))
    if isinstance(kind, type) and issubclass(kind, Schema):
        fields = msgspec.structs.fields(kind)
        assert all(field.required for field in fields), f"a default in {kind} would hide a missing field"
        return "{" + ", ".join(f"{field.encode_name}: {describe(field.type)}" for field in fields) + "}"
    if isinstance(kind, type) and issubclass(kind, Stateful):
        return "object"
    words = {Any: "any", msgspec.UnsetType: "later", type(None): "None", ...: "..."}
    return words.get(kind) or getattr(kind, "__name__", repr(kind))


def schemas():
    return [f"{tag} {describe(kind.Saved)}" for tag, kind in our_classes().items() if kind.has_schema]


if __name__ == "__main__":
    RECORD.write_text("\n".join(schemas()) + "\n")
