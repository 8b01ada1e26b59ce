"""KWIK learners for noisy linear regression.

V is the identity plus the sum of the outer products of the inputs learned, and Q is its inverse. The error of
the ridge estimate at x is a noise term, which scales with sqrt(x'Qx), plus a bias of at most S |Qx|, where S
bounds the norm of the true weights.
"""

import math
from typing import Unpack

import numpy as np
from msgspec import field

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import number
from kwikbandit.kernels.jit import vector_kernel
from kwikbandit.kwik.learner import reward_scale
from kwikbandit.kwik.linear import LinearLearner, LinearSettings

_WEIGHT_OF_ZERO = 0.01
"""What a value of 0 counts towards measuring the noise. Revenue is mostly zeros, which hide its scale."""


@vector_kernel
def _ridge_step(forms: Floats, weights: Floats, x: Floats, y: float) -> tuple[float, float]:
    """Add one example to the forms Q and Q @ Q and to the weights, by the Sherman-Morrison formula.

    Returns its leverage x'Qx and its residual, both from before the update.
    """
    size, inverse, square = len(x), forms[0], forms[1]
    qx, qqx = np.zeros(size), np.zeros(size)
    leverage, qx_squared, error = 0.0, 0.0, y
    for i in range(size):
        for j in range(size):
            qx[j] += inverse[i, j] * x[i]
    for i in range(size):
        leverage += qx[i] * x[i]
        qx_squared += qx[i] * qx[i]
        error -= weights[i] * x[i]
        for j in range(size):
            qqx[j] += inverse[i, j] * qx[i]
    gain = 1 / (1 + leverage)
    for i in range(size):
        qqx[i] -= qx[i] * gain * qx_squared / 2
    for i in range(size):
        step, square_step = gain * qx[i], gain * qqx[i]
        weights[i] += step * error
        for j in range(size):
            inverse[i, j] -= step * qx[j]
            square[i, j] -= step * qqx[j] + square_step * qx[j]
    return leverage, error


def _confidence_radius(log_det: float, delta: float) -> float:
    """The radius sqrt(ln det V + 2 ln(1 / delta)) of Abbasi-Yadkori et al. (2011), in units of the noise."""
    return math.sqrt(log_det - 2 * math.log(delta))


class WalshLinear(LinearLearner):
    """Ridge regression that knows x once |Qx| < alpha (Walsh, Szita, Diuk and Littman, 2009).

    Q is the inverse of the regularised Gram matrix. The experiment of section 6 uses this learner. No
    constant is known that turns `alpha` into an epsilon, so it is never `certified`.

    Args:
        alpha: The threshold, for inputs of norm 1. By default epsilon over the range of values.
        settings: The keywords of `LinearLearner` and of `Learner`.

    Examples:
        >>> learner = kb.kwik.WalshLinear(alpha=0.22)
        >>> while learner.predict([1.0]) is None:
        ...     learner.update([1.0], 0.5)
        >>> learner.count, round(learner.predict([1.0]), 6)
        (4, 0.4)
    """

    saved_as = "kwik.WalshLinear"

    class Saved(LinearLearner.Saved):
        declared_alpha: float | None

    initial_diagonals = (1.0, 1.0)
    tested_forms = slice(1, 2)

    def __init__(self, alpha: float | None = None, **settings: Unpack[LinearSettings]) -> None:
        self.declared_alpha = None if alpha is None else number("alpha", alpha, 1e-6)
        super().__init__(**settings)

    @property
    def alpha(self) -> float:
        """The threshold in use."""
        return self.declared_alpha or self.epsilon / reward_scale(self.rewards)

    @property
    def certified(self) -> bool:
        return False

    def scales(self) -> tuple[float, ...]:
        # The last factor makes the test strict.
        return ((1 if self.raw else self.max_norm) / self.alpha * (1 + 1e-12),)

    def bias_scale_per_weight(self) -> float:
        return 0.0

    def _add_example(self, x: Floats, y: float) -> None:
        _ridge_step(self.forms, self.weights, x, y)

    def dont_know_limit(self) -> float:
        # The trace of Q starts at the size, and each don't-know takes |Qx|^2 / (1 + x'Qx) off it.
        return math.ceil(
            self._size() * (1 + self.max_norm**2 + self.intercept) * (self.max_norm / self.alpha) ** 2
        )


class SelfNormalised(LinearLearner):
    """Ridge regression that knows x once its confidence interval is within epsilon. The default learner.

    With Q the inverse of the regularised Gram matrix V, and S the `weight_bound`, x is known if

        noise * sqrt(ln det V + 2 ln(1 / delta)) * sqrt(x'Qx) + S |Qx| <= epsilon

    The first term is the self-normalised bound of Abbasi-Yadkori, Pál and Szepesvári (2011), which holds at
    all times and for inputs chosen by an adversary. The second bounds the bias of the regularisation. For
    values with no declared range, an undeclared `noise` or `weight_bound` is measured from the values, and
    the learner is then not `certified`.

    Args:
        intercept: Whether the function has a constant term.
        max_norm: The largest Euclidean norm of an input.
        weight_bound: A bound on the norm of the true weights, as for `LinearLearner`.
        raw: Whether a bandit encodes contexts of any scale for this learner, as for `LinearLearner`.
        settings: The keywords of `Learner`: `epsilon`, `delta`, `noise`, `reward` and `dimension`.

    Examples:
        >>> learner = kb.kwik.SelfNormalised(epsilon=0.1, noise=0.1, weight_bound=1)
        >>> inputs = np.random.default_rng(0).uniform(-0.7, 0.7, (500, 2))
        >>> kb.kwik.referee(learner, lambda x: x @ [0.6, -0.3], inputs, noise=0.1).passed
        True
        >>> abs(learner.predict([0.5, 0.1]) - 0.27) <= 0.1
        True
    """

    saved_as = "kwik.SelfNormalised"

    class Saved(LinearLearner.Saved):
        log_det: float = field(name="volume")
        squared_error: float
        effective_count: float = field(name="evidence")

    initial_diagonals = (1.0, 1.0)

    def reset(self) -> None:
        super().reset()
        self.log_det, self.squared_error, self.effective_count = 0.0, 0.0, 0.0

    @property
    def certified(self) -> bool:
        return super().certified and self.noise is not None

    def scales(self) -> tuple[float, ...]:
        noise = self.noise
        noise_term = (self._measured_noise() if noise is None else noise) * _confidence_radius(
            self.log_det, self.delta
        )
        return noise_term / self.epsilon, self.weight_bound(len(self.weights)) / self.epsilon

    def _measured_noise(self) -> float:
        """An upper confidence limit for the standard deviation of Gaussian noise, and at least epsilon.

        Chernoff's bound on the lower tail of a chi-square gives the residual variance times exp(c + sqrt(2
        c)), with c = 2 ln(1 / delta) / n. Taking n as the count minus ln det V is our own.
        """
        degrees_of_freedom, log_inverse_delta = self.count - self.log_det, -math.log(self.delta)
        if degrees_of_freedom < 1 or self.effective_count < log_inverse_delta:
            return math.inf
        tail = 2 * log_inverse_delta / min(degrees_of_freedom, self.effective_count)
        variance = (self.squared_error / degrees_of_freedom) * math.exp(min(tail + math.sqrt(2 * tail), 100))
        return max(math.sqrt(variance), self.epsilon)

    def _add_example(self, x: Floats, y: float) -> None:
        leverage, error = _ridge_step(self.forms, self.weights, x, y)
        self.log_det += math.log1p(leverage)
        self.effective_count += 1 if y else _WEIGHT_OF_ZERO
        self.squared_error += error * error / (1 + leverage)

    def dont_know_limit(self) -> float:
        noise, weights = self.noise, self.weight_bound(self._size())
        if noise is None:
            return math.inf
        # Since |Qx|^2 <= x'Qx, a don't-know has a leverage above (epsilon / (noise * radius + S))^2.
        return self._elliptical_potential_bound(
            lambda log_det: (self.epsilon / (noise * _confidence_radius(log_det, self.delta) + weights)) ** 2
        )


def default_learner() -> SelfNormalised:
    """The learner that both algorithms use unless they are given another."""
    return SelfNormalised(intercept=True, raw=True)


class StrehlLittman(LinearLearner):
    """Least squares in the directions that are well observed (Strehl and Littman, 2007).

    It knows x when the root of its leverage in the eigenvectors of the Gram matrix with eigenvalue 1 or more
    is at most `alpha1`, and its length in the other eigenvectors is at most `alpha2`. The default thresholds
    are our own, and only with them is it `certified`. They give three quarters of epsilon to the noise,
    through the bound of `SelfNormalised`, and one quarter to the other directions.

    Args:
        alpha1: The threshold for the well-observed directions.
        alpha2: The threshold for the others.
        settings: The keywords of `LinearLearner` and of `Learner`.

    Examples:
        >>> learner = kb.kwik.StrehlLittman(alpha1=0.6, alpha2=0.1)
        >>> for value in (0.4, 0.5, 0.6):
        ...     learner.update([1.0, 0.0], value)
        >>> round(learner.predict([1.0, 0.0]), 6), learner.predict([0.0, 1.0])
        (0.5, None)
    """

    saved_as = "kwik.StrehlLittman"

    class Saved(LinearLearner.Saved):
        alpha1: float | None
        alpha2: float | None
        needs_noise: bool
        log_det: float = field(name="volume")
        gram: Floats
        moments: Floats

    initial_diagonals = (0.0, 1.0)
    separate_tests = True

    def __init__(
        self, alpha1: float | None = None, alpha2: float | None = None, **settings: Unpack[LinearSettings]
    ) -> None:
        self.alpha1 = None if alpha1 is None else number("alpha1", alpha1, 1e-6)
        self.alpha2 = None if alpha2 is None else number("alpha2", alpha2, 1e-6)
        self.needs_noise = alpha1 is None
        super().__init__(**settings)

    def reset(self) -> None:
        super().reset()
        size = len(self.weights)
        self.log_det, self.gram, self.moments = 0.0, np.zeros((size, size)), np.zeros(size)

    @property
    def certified(self) -> bool:
        return super().certified and self.alpha1 is None and self.alpha2 is None

    def scales(self) -> tuple[float, ...]:
        return self._scales(self.log_det, len(self.weights))

    def bias_scale_per_weight(self) -> float:
        return 0.0 if self.alpha2 else super().bias_scale_per_weight() / 0.25

    def _scales(self, log_det: float, size: int) -> tuple[float, float]:
        # An eigenvalue l >= 1 has (l + 1) / l^2 <= 2 / l, so the noise adds at most
        # sqrt(2) * noise * radius * alpha1 to the error. The other directions add at most S * alpha2.
        noise_term = math.sqrt(2) * (self.noise or 0.0) * _confidence_radius(log_det, self.delta)
        return (
            1 / self.alpha1 if self.alpha1 else noise_term / (0.75 * self.epsilon),
            1 / self.alpha2 if self.alpha2 else self.weight_bound(size) / (0.25 * self.epsilon),
        )

    def _widen(self, size: int) -> None:
        more = (0, size - len(self.weights))
        self.gram, self.moments = np.pad(self.gram, more), np.pad(self.moments, more)
        super()._widen(size)

    def _add_example(self, x: Floats, y: float) -> None:
        self.gram = self.gram + np.outer(x, x)
        self.moments = self.moments + (y - self.centre) * x
        values, vectors = np.linalg.eigh(self.gram)
        well_observed = values >= 1 - 1e-12
        self.forms[0] = (vectors[:, well_observed] / values[well_observed]) @ vectors[:, well_observed].T
        self.forms[1] = vectors[:, ~well_observed] @ vectors[:, ~well_observed].T
        self.weights = self.forms[0] @ self.moments
        self.weights[0] += self.centre
        self.log_det = float(np.log1p(np.abs(values)).sum())

    def dont_know_limit(self) -> float:
        # A don't-know has a leverage of at least min(alpha1, alpha2)^2 / 2.
        return self._elliptical_potential_bound(
            lambda log_det: 0.5 / max(self._scales(log_det, self._size())) ** 2
        )
