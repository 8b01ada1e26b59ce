"""The space of all combinations of the values of discrete variables."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kwikbandit.core.checks import as_list, whole
from kwikbandit.core.errors import InputError, brief
from kwikbandit.core.space import Space
from kwikbandit.core.stateful import Schema

MAX_VARIABLES = 10_000
MAX_VALUES = 1_000_000


class Product(Space):
    """The space of all combinations of one value for each variable. An action is a tuple of values.

    Args:
        *variables: A list of values for each variable. The lists may also come in one list, or in one
            mapping from the variables' names. A value is a string, a number, a boolean or None.

    Examples:
        >>> page = kb.Product({"colour": ["red", "blue"], "size": [12, 14, 16]})
        >>> page.size
        6
        >>> page.named(("red", 14))
        {'colour': 'red', 'size': 14}
    """

    saved_as = "core.Product"

    class Saved(Schema):
        dimension: int
        names: list[str | int]
        values: list[list[Any]]

    transient = ("places",)

    def __init__(self, *variables: Any) -> None:
        given: Any = variables
        if len(variables) == 1 and _is_collection(variables[0]):
            only = (
                variables[0]
                if isinstance(variables[0], Mapping)
                else as_list(variables[0], "variables", MAX_VALUES)
            )
            given = only if isinstance(only, Mapping) or any(map(_is_collection, only)) else [only]
        named = given if isinstance(given, Mapping) else dict(enumerate(given))
        self.dimension = whole("the number of variables", len(named), 1, MAX_VARIABLES)
        self.names: list[str | int] = [_plain(name, "a variable's name") for name in named]
        self.values: list[list[Any]] = [_values(name, values) for name, values in named.items()]
        self.restored()

    def restored(self) -> None:
        self.places = [{value: place for place, value in enumerate(values)} for values in self.values]

    def __repr__(self) -> str:
        return f"Product({self.dimension} variables, about 10^{math.log10(self.size):.1f} actions)"

    @property
    def size(self) -> int:
        """The number of actions."""
        return math.prod(map(len, self.values))

    def __contains__(self, action: Any) -> bool:
        try:
            return (
                isinstance(action, tuple | list)
                and len(action) == self.dimension
                and all(map(dict.__contains__, self.places, action))
            )
        except TypeError:
            return False

    def sample(self, rng: np.random.Generator) -> tuple[Any, ...]:
        """Return an action drawn uniformly from the space.

        Args:
            rng: The source of randomness.
        """
        return self.at(rng.integers(list(map(len, self.values))).tolist())

    def at(self, places: Iterable[int]) -> tuple[Any, ...]:
        """Return the action with the given index in each variable's list.

        Args:
            places: An index for each variable.
        """
        return tuple(map(list.__getitem__, self.values, places))

    def named(self, action: tuple[Any, ...]) -> dict[str | int, Any]:
        """Return an action as a dict from the variables' names to their values.

        Args:
            action: An action of this space.
        """
        if action not in self:
            raise InputError(f"{brief(action)} is not an action of this space")
        return dict(zip(self.names, action, strict=True))


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _plain(value: Any, name: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) not in (str, int, float, bool, type(None)) or value != value:
        raise InputError(f"{name} must be a string, a number, a boolean or None, not {brief(value)}")
    return value


def _values(name: Any, values: Any) -> list[Any]:
    if not _is_collection(values):
        raise InputError(f"the variable {brief(name)} needs a list of values, not {brief(values)}")
    ordered = as_list(values, f"the variable {brief(name)}", MAX_VALUES)
    plain = [_plain(value, f"a value of the variable {brief(name)}") for value in ordered]
    if not plain or len(set(plain)) < len(plain):
        raise InputError(
            f"the variable {brief(name)} needs at least one value, each once, not {brief(plain)}"
        )
    return plain
