"""The space of points that meet linear inequalities, with its barycentric spanner and its sampler."""

from typing import Any

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import finite_array, whole
from kwikbandit.core.errors import InputError
from kwikbandit.core.spaces.convex import TOLERANCE, ConvexSpace

MAX_POLYTOPE_DIMENSION = 200


class Polytope(ConvexSpace):
    """The space of points x with `A @ x <= b`, which must be bounded and not empty.

    Write an equation as two inequalities.

    Args:
        A: A matrix with a row for each inequality, and a column for each of at most 200 coordinates.
        b: The limit of each inequality.

    Attributes:
        spanner: Internal. An approximate barycentric spanner (Awerbuch and Kleinberg, 2004): vertices of
            which every point is an affine combination with no weight above `SPANNER_WEIGHT` in size.

    Examples:
        >>> triangle = kb.Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
        >>> (0.2, 0.3) in triangle, (0.8, 0.8) in triangle
        (True, False)
    """

    saved_as = "core.Polytope"

    class Saved(ConvexSpace.Saved):
        A: Floats
        b: Floats
        low: Floats
        high: Floats
        spanner: Floats

    SPANNER_WEIGHT = 1.1

    def __init__(self, A: Any, b: Any) -> None:
        self.A, self.b = finite_array("A", A, 2), finite_array("b", b, 1)
        if len(self.A) != len(self.b):
            raise InputError(f"A has {len(self.A)} rows but b has {len(self.b)}; give one limit a row")
        self.dimension = whole("the number of columns of A", self.A.shape[1], 1, MAX_POLYTOPE_DIMENSION)
        axes = np.eye(self.dimension)
        self.low: Floats = np.array([self.furthest(-axis) @ axis for axis in axes])
        self.high: Floats = np.array([self.furthest(axis) @ axis for axis in axes])
        self.spanner = self._improve_spanner(self._independent_corners())

    def __repr__(self) -> str:
        return f"Polytope({len(self.b)} inequalities in {self.dimension} dimensions)"

    def bounds(self) -> tuple[Floats, Floats]:
        return self.low, self.high

    def furthest(self, direction: Floats) -> Floats:
        """Internal. Return a point with the greatest inner product with `direction`."""
        from scipy.optimize import linprog

        # The solver's tolerances are absolute, so a faint direction would count as none.
        costs = -direction / (np.abs(direction).max() or 1.0)
        solved = linprog(costs, A_ub=self.A, b_ub=self.b, bounds=(None, None), method="highs-ds")
        if not solved.success:
            raise InputError(f"A @ x <= b must hold for a bounded, non-empty set of x: {solved.message}")
        return np.asarray(solved.x, np.float64) + 0.0

    def weights(self, corners: Floats) -> Floats:
        """Internal. Return the W for which `(x - corners[0]) @ W + (1, 0, ...)` gives x's weights."""
        others: Floats = np.linalg.pinv((corners[1:] - corners[0]) / self._widths()) / self._widths()[:, None]
        return np.column_stack([-others.sum(axis=1), others])

    def _widths(self) -> Floats:
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def _independent_corners(self) -> Floats:
        """Return affinely independent vertices that span the polytope. A flat one needs fewer."""
        corners, widths = [self.furthest(np.ones(self.dimension))], self._widths()
        covered = np.zeros((1, self.dimension))
        for count in range(self.dimension):
            normal = np.linalg.svd(covered)[2][count]
            ends = [self.furthest(sign * normal / widths) for sign in (1, -1)]
            distances = [abs((end - corners[0]) / widths @ normal) for end in ends]
            if max(distances) > TOLERANCE:
                corners.append(ends[np.argmax(distances)])
                normal = (corners[-1] - corners[0]) / widths
            covered = np.vstack([covered, normal])
        return np.array(corners)

    def _improve_spanner(self, corners: Floats) -> Floats:
        """Swap in any vertex whose weight is too great. This ends, as each swap multiplies the volume."""
        swapped = len(corners) > 1
        while swapped:
            swapped = False
            for place, sign in np.ndindex(len(corners), 2):
                direction = self.weights(corners)[:, place]
                corner = self.furthest(direction if sign else -direction)
                if abs((corner - corners[0]) @ direction + (place == 0)) > self.SPANNER_WEIGHT:
                    corners[place], swapped = corner, True
        return corners

    def _contains(self, point: Floats) -> Any:
        sizes = np.abs(self.A) @ np.maximum(np.abs(self.low), np.abs(self.high))
        return (self.A @ point <= self.b + TOLERANCE * sizes).all()

    def _draw(self, rng: np.random.Generator) -> Floats:
        """Sample exactly by rejection from the bounding box, or failing that by hit-and-run (Smith, 1984)."""
        edges = self.spanner[1:] - self.spanner[0]
        if len(edges) == self.dimension:
            candidates = rng.uniform(self.low, self.high, (256, self.dimension))
            for inside in candidates[(candidates @ self.A.T <= self.b).all(axis=1)][:1]:
                return np.asarray(inside)
        point: Floats = rng.dirichlet(np.ones(len(self.spanner))) @ self.spanner
        # Constraints that are equations are parallel to every edge, so they cannot stop the walk.
        binding = (np.abs(edges @ self.A.T) > TOLERANCE * (np.abs(edges) @ np.abs(self.A.T))).any(axis=0)
        A, b = self.A[binding], self.b[binding]
        for direction in rng.standard_normal((20 * len(edges), len(edges))) @ edges:
            rates = A @ direction
            limits = np.maximum(b - A @ point, 0) / rates
            point = point + rng.uniform(limits[rates < 0].max(), limits[rates > 0].min()) * direction
        return point
