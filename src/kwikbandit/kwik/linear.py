"""The base of the KWIK learners for linear functions."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from msgspec import field

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import finite_array, flag, number
from kwikbandit.core.errors import InputError
from kwikbandit.core.rewards import LARGEST_REWARD
from kwikbandit.kwik.learner import Learner, Settings, reward_scale

MAX_FEATURES = 2_000
LARGEST_NORM = 1_000
RAW_NORM = 128
"""The largest Euclidean norm of a context after `raw_encoding`."""
NORM_TOLERANCE = 1 + 1e-6
"""Vectors normalised in single precision come out slightly long."""


class LinearSettings(Settings, total=False):
    """The keywords that every linear learner takes; see `LinearLearner`."""

    intercept: bool
    max_norm: float
    weight_bound: float | None
    raw: bool


def check_norm(norm: float, max_norm: float, name: str) -> None:
    if not norm <= max_norm * NORM_TOLERANCE:
        raise InputError(
            f"{name} has Euclidean norm {norm:.6g} (a category or tag counts as 1), but the guarantee needs "
            f"at most {max_norm:g}; scale it down, or give the learner a larger max_norm, or raw=True"
        )


class LinearLearner(Learner):
    """The base of the learners that predict `weights @ x`, and know x where quadratic forms in x are small.

    Each keeps one or two matrices A, its *forms*. The *uncertainty* of x is the sum, or for `StrehlLittman`
    the largest, of `scale * sqrt(x @ A @ x)` over them. It is a bound on the error in units of epsilon, so x
    is known if it is at most 1.

    An input may have 2,000 numbers. A linear learner is `certified` only with a range of values or a
    `weight_bound`.

    Args:
        intercept: Whether the function has a constant term.
        max_norm: The largest Euclidean norm of an input, from 0.001 to 1,000. Longer ones are refused.
        weight_bound: A bound on the norm of the true weights, with the intercept counted from the middle of
            the range. By default each weight may be as large as the range of values.
        raw: Whether a bandit encodes contexts of any scale for this learner. Then no field may change the
            mean reward by more than the range of rewards across the values that it takes. This sets
            `max_norm`, and doubles the default bound on each weight. A context that needs more than 512
            columns (2,000 if its norm is at most 1) is never known.
        settings: The keywords of `Learner`: `epsilon`, `delta`, `noise`, `reward` and `dimension`.

    Examples:
        >>> learner = kb.kwik.Span(intercept=True, max_norm=10)
        >>> learner.update([0], 1)
        >>> learner.update([2], 5)
        >>> round(learner.predict([10]), 6)
        21.0
    """

    class Saved(Learner.Saved):
        intercept: bool
        max_norm: float
        declared_weight_bound: float | None
        raw: bool
        open_ended: bool
        centre: float
        weights: Floats
        forms: Floats
        count: int
        largest_deviation: float = field(name="largest")

    numeric = True
    initial_diagonals: ClassVar[tuple[float, ...]]
    """Each form starts as this multiple of the identity."""
    tested_forms: ClassVar[slice] = slice(None)
    """The forms that the uncertainty uses, which are the last ones."""
    separate_tests: ClassVar[bool] = False
    """Whether the uncertainty is the largest of its terms, and not their sum."""

    def __init__(
        self,
        *,
        intercept: bool = False,
        max_norm: float = 1.0,
        weight_bound: float | None = None,
        raw: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        self.intercept, self.raw = flag("intercept", intercept), flag("raw", raw)
        if self.raw and (max_norm != 1 or settings.get("dimension") is not None):
            raise InputError(
                "raw=True sets the length and the norm of inputs; leave out dimension and max_norm"
            )
        self.max_norm = number("max_norm", RAW_NORM if raw else max_norm, 1 / LARGEST_NORM, LARGEST_NORM)
        if weight_bound is not None:
            weight_bound = number("weight_bound", weight_bound, 0, LARGEST_REWARD, strict=True)
        self.declared_weight_bound = weight_bound
        self.open_ended = False
        """Whether inputs may differ in length, as if padded with zeros. Contexts gain fields this way."""
        super().__init__(**settings)

    def _repr_settings(self) -> dict[str, Any]:
        norm = None if self.raw or self.max_norm == 1 else self.max_norm
        flags = {"intercept": self.intercept or None, "raw": self.raw or None}
        return (
            super()._repr_settings() | flags | {"max_norm": norm, "weight_bound": self.declared_weight_bound}
        )

    def reset(self) -> None:
        rewards = self.rewards
        self.centre = (rewards.low + rewards.high) / 2 if self.intercept else 0.0
        self.weights: Floats = np.full(int(self.intercept), self.centre)
        """The intercept, if there is one, and then a weight for each number."""
        self.forms: Floats = np.multiply.outer(self.initial_diagonals, np.eye(len(self.weights)))
        self.count, self.largest_deviation = 0, 0.0

    def restored(self) -> None:
        size = len(self.weights)
        self.weights = np.array(self.weights, np.float64).reshape(size)
        self.forms = np.array(self.forms, np.float64).reshape(len(self.initial_diagonals), size, size)

    @property
    def certified(self) -> bool:
        return self.rewards.bounded or self.declared_weight_bound is not None

    @abstractmethod
    def scales(self) -> tuple[float, ...]:
        """Internal: the scale of each tested form. The last is for the bias, and holds the weight bound."""

    def bias_scale_per_weight(self) -> float:
        """Internal: for an input with n weights, the last of `scales` is at least this times sqrt(n).

        Coordinates that were never learned have true weights too, so the bound on the norm grows with them.
        """
        by_range = self.rewards.bounded and self.declared_weight_bound is None
        return self.weight_bound(0) / self.epsilon if by_range else 0.0

    @abstractmethod
    def _add_example(self, x: Floats, y: float) -> None:
        """Update `weights` and `forms`. `x` is as long as `weights`."""

    def predict(self, x: Any) -> float | None:
        estimate = float(self.predict_many(self._vector(x)[None])[0])
        return None if math.isnan(estimate) else estimate

    def predict_many(self, inputs: Any) -> Floats:
        estimates, uncertainties = self.assess(inputs)
        return np.where(uncertainties <= 1, estimates, np.nan)

    def assess(self, inputs: Any) -> tuple[Floats, Floats]:
        """Estimate the value of each input, whether or not it is known.

        Args:
            inputs: A matrix with an input in each row.

        Returns:
            The estimates and their uncertainties. An input is known if its uncertainty is at most 1.
        """
        rows = finite_array("the inputs", inputs, 2)
        self.check(rows.shape[1], math.sqrt((rows * rows).sum(axis=1).max(initial=0)))
        padded = self._padded(rows)
        seen, unseen = padded[:, : len(self.weights)], padded[:, len(self.weights) :]
        squares = ((seen @ self.forms[self.tested_forms]) * seen).sum(axis=2)
        if unseen.size:
            squares += np.multiply.outer(
                self.initial_diagonals[self.tested_forms], (unseen * unseen).sum(axis=1)
            )
        scales = np.array(self.scales())
        scales[-1] = max(scales[-1], self.bias_scale_per_weight() * math.sqrt(padded.shape[1]))
        # The floor keeps an infinite scale from meeting a zero.
        terms = scales[:, None] * np.sqrt(np.maximum(squares, 1e-300))
        uncertainties = terms.max(axis=0) if self.separate_tests else terms.sum(axis=0)
        return np.minimum(np.maximum(seen @ self.weights, self.rewards.low), self.rewards.high), uncertainties

    def update(self, x: Any, y: float) -> None:
        vector = self._vector(x)
        self.check(len(vector), math.sqrt(vector @ vector))
        self.learn_checked(vector, self.rewards.check(y, "the value"))

    def detached(self) -> Self:
        """Internal: a copy that can learn without changing this one. Only two arrays change in place."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = vars(self).copy()
        duplicate.weights, duplicate.forms = self.weights.copy(), self.forms.copy()
        return duplicate

    def learn_checked(self, x: Floats, y: float) -> None:
        """Internal: `update` for an input that has passed `check`."""
        if not self.open_ended:
            self.dimension = len(x)
        padded = x if len(x) == len(self.weights) and not self.intercept else self._padded(x)
        if len(padded) > len(self.weights):
            self._widen(len(padded))
        if not self.count and self.intercept and not self.rewards.bounded and not self.certified:
            # With no range of values to take the middle of, the intercept starts from the first value.
            self.centre = self.weights[0] = y
        self.count += 1
        self.largest_deviation = max(self.largest_deviation, abs(y - self.centre))
        self._add_example(padded, y)

    def check(self, length: int, norm: float, name: str = "the input") -> None:
        """Internal: raise `InputError` for an input whose length or norm the guarantee does not cover."""
        self._check_length(length)
        if length > MAX_FEATURES:
            raise InputError(
                f"{name} has {length:,} numbers and categories, counting those learned before, but a "
                f"linear KWIK learner takes at most {MAX_FEATURES:,}; leave out ids and free text"
            )
        if not length and not self.intercept:
            raise InputError(f"{name} has no numbers; give some, or make the learner with intercept=True")
        check_norm(norm, self.max_norm, name)

    def weight_bound(self, size: int) -> float:
        """Return S, the bound that is assumed on the norm of the true weights.

        Unless it was declared, S is the bound on one weight times sqrt(size + 1), which leaves room for one
        new category. Without a range of values, the bound on one weight is guessed from the values seen.

        Args:
            size: The number of weights.
        """
        if self.declared_weight_bound is not None:
            return self.declared_weight_bound
        if self.rewards.bounded:
            # A weight of the raw encoding is at most twice its field's effect.
            each = (2 if self.raw else 1) * max(
                reward_scale(self.rewards), self.centre - self.rewards.low, self.rewards.high - self.centre
            )
        else:
            each = max(2 * self.largest_deviation, 10 * self.epsilon) if self.count else math.inf
        return each * math.sqrt(size + 1) / min(self.max_norm, 1)

    def _size(self) -> int:
        return self._known_dimension() + self.intercept

    def _elliptical_potential_bound(self, least_leverage: Callable[[float], float]) -> float:
        """B, if every don't-know has a leverage `x @ inv(V) @ x` of at least `least_leverage(ln det V)`.

        V is the identity plus the outer products of the inputs. Each don't-know multiplies det V by one plus
        its leverage, while n inputs of norm L in d dimensions give ln det V <= d ln(1 + n L^2 / d)
        (Abbasi-Yadkori et al., 2011). The loop descends to the largest n that allows both.
        """
        size, count = self._size(), 1e300
        for _ in range(30):
            log_det = size * math.log1p(count * (self.max_norm**2 + self.intercept) / size)
            if not (step := math.log1p(least_leverage(log_det))) > 1e-290:
                return math.inf
            count = log_det / step + 1
        return math.floor(count)

    def _padded(self, x: Floats) -> Floats:
        """`x` with the intercept's 1 in front, and with zeros up to the number of weights."""
        end = x.shape[-1] + self.intercept
        if not self.intercept and end >= len(self.weights):
            return x
        padded = np.zeros((*x.shape[:-1], max(end, len(self.weights))))
        padded[..., : self.intercept] = 1
        padded[..., self.intercept : end] = x
        return padded

    def _widen(self, size: int) -> None:
        """Add coordinates that have not been learned, up to `size` weights."""
        old = len(self.weights)
        forms = np.multiply.outer(self.initial_diagonals, np.eye(size))
        forms[:, :old, :old] = self.forms
        self.forms, self.weights = forms, np.append(self.weights, np.zeros(size - old))
