"""The base of convex spaces, and those that can be sampled in closed form: the simplex, ball and box."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import LARGEST_COORDINATE, finite_array, number, whole
from kwikbandit.core.errors import InputError, brief
from kwikbandit.core.space import Space
from kwikbandit.core.stateful import Schema

MAX_DIMENSION = 10_000
TOLERANCE = 1e-7
"""How far rounding may put a point outside a space, relative to the size of the space."""

Point = tuple[float, ...]


class ConvexSpace(Space):
    """A bounded convex set of points.

    Attributes:
        dimension: How many coordinates a point has.
    """

    class Saved(Schema):
        dimension: int

    dimension: int

    def __contains__(self, action: Any) -> bool:
        # Every `learn` asks this of a tuple of floats, which needs no slow conversion.
        plain = type(action) is tuple and all(
            type(x) is float and abs(x) <= LARGEST_COORDINATE for x in action
        )
        try:
            point = np.array(action) if plain else finite_array("action", action, 1)
        except InputError:
            return False
        return len(point) == self.dimension and bool(self._contains(point))

    def sample(self, rng: np.random.Generator) -> Point:
        """Return a point drawn uniformly from the space.

        Args:
            rng: The source of randomness.
        """
        return tuple(self._draw(rng).tolist())

    @abstractmethod
    def bounds(self) -> tuple[Floats, Floats]:
        """Return two arrays: the least and the greatest value of each coordinate."""

    @abstractmethod
    def _contains(self, point: Floats) -> Any: ...

    @abstractmethod
    def _draw(self, rng: np.random.Generator) -> Floats: ...


class Simplex(ConvexSpace):
    """The space of mixtures: tuples of non-negative shares that add up to 1.

    Args:
        dimension: The number of shares, from 1 to 10,000.

    Examples:
        >>> space = kb.Simplex(3)
        >>> (0.2, 0.3, 0.5) in space, (0.5, 0.5, 0.5) in space
        (True, False)
    """

    saved_as = "core.Simplex"

    def __init__(self, dimension: int) -> None:
        self.dimension = whole("dimension", dimension, 1, MAX_DIMENSION)

    def __repr__(self) -> str:
        return f"Simplex({self.dimension})"

    def bounds(self) -> tuple[Floats, Floats]:
        return np.full(self.dimension, float(self.dimension == 1)), np.ones(self.dimension)

    def _contains(self, point: Floats) -> Any:
        return point.min() >= -TOLERANCE and abs(point.sum() - 1) <= TOLERANCE

    def _draw(self, rng: np.random.Generator) -> Floats:
        return rng.dirichlet(np.ones(self.dimension))


class Ball(ConvexSpace):
    """The space of points within a Euclidean distance of the origin.

    Args:
        dimension: The number of coordinates, from 1 to 10,000.
        radius: The greatest distance.

    Examples:
        >>> space = kb.Ball(2, radius=5)
        >>> (3, 4) in space, (4, 4) in space
        (True, False)
    """

    saved_as = "core.Ball"

    class Saved(ConvexSpace.Saved):
        radius: float

    def __init__(self, dimension: int, radius: float = 1.0) -> None:
        self.dimension = whole("dimension", dimension, 1, MAX_DIMENSION)
        self.radius = number("radius", radius, 0, LARGEST_COORDINATE, strict=True)

    def __repr__(self) -> str:
        return f"Ball({self.dimension}, radius={self.radius:g})"

    def bounds(self) -> tuple[Floats, Floats]:
        return np.full(self.dimension, -self.radius), np.full(self.dimension, self.radius)

    def _contains(self, point: Floats) -> Any:
        return np.linalg.norm(point) <= self.radius * (1 + TOLERANCE)

    def _draw(self, rng: np.random.Generator) -> Floats:
        direction = rng.standard_normal(self.dimension)
        length: float = self.radius * rng.random() ** (1 / self.dimension)
        return direction * (length / math.hypot(*direction))


class Box(ConvexSpace):
    """The space of points whose coordinates each lie in an interval.

    Args:
        low: The least value of each coordinate, or one number for all.
        high: The greatest value of each coordinate, or one number for all.
        dimension: The number of coordinates, up to 10,000. By default it is the length of `low` and
            `high`, or 1 if both are numbers.

    Examples:
        >>> kb.Box(0, 1, dimension=2)
        Box([0.0, 0.0], [1.0, 1.0])
        >>> (25.0, 0.1) in kb.Box([10, 0], [50, 0.3])
        True
    """

    saved_as = "core.Box"

    class Saved(ConvexSpace.Saved):
        low: Floats
        high: Floats

    def __init__(self, low: Any, high: Any, dimension: int | None = None) -> None:
        ends = [finite_array("low", low, 0, 1), finite_array("high", high, 0, 1)]
        lengths = {len(end) for end in ends if end.ndim}
        if dimension is not None:
            lengths.add(whole("dimension", dimension, 1, MAX_DIMENSION))
        if len(lengths) > 1:
            raise InputError(f"low, high and dimension must agree in length, but give {sorted(lengths)}")
        self.dimension = whole("the length of low and high", max(lengths, default=1), 1, MAX_DIMENSION)
        self.low: Floats = np.full(self.dimension, ends[0])
        self.high: Floats = np.full(self.dimension, ends[1])
        for place in np.flatnonzero(self.low > self.high)[:1]:
            raise InputError(f"low is above high in coordinate {place}; swap them")

    def __repr__(self) -> str:
        return f"Box({brief(self.low.tolist())}, {brief(self.high.tolist())})"

    def bounds(self) -> tuple[Floats, Floats]:
        return self.low, self.high

    def _contains(self, point: Floats) -> Any:
        return all(
            low - TOLERANCE * (high - low) <= value <= high + TOLERANCE * (high - low)
            for low, value, high in zip(self.low.tolist(), point.tolist(), self.high.tolist(), strict=True)
        )

    def _draw(self, rng: np.random.Generator) -> Floats:
        return self.low + (self.high - self.low) * rng.random(self.dimension)
