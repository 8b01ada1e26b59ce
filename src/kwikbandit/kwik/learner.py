"""The KWIK protocol (Li, Littman and Walsh, 2008): predict to within epsilon, or say "don't know"."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import finite_array, number, whole
from kwikbandit.core.errors import InputError, brief
from kwikbandit.core.rewards import LARGEST_REWARD, Rewards
from kwikbandit.core.stateful import Schema, Stateful
from kwikbandit.persistence.graph import GraphEncoder

DEFAULT_DELTA = 0.05
_PREDICTION_METHODS = {
    "predict",
    "predict_many",
    "predict_each",
    "assess",
    "update",
    "scales",
    "_add_example",
    "_values",
}
"""The methods on which a learner's guarantee rests."""


class ContradictionError(InputError):
    """Raised when no function of a learner's class fits a value. The learner is left unchanged.

    Examples:
        >>> try:
        ...     kb.kwik.Parity().update([0, 0], 1)
        ... except kb.kwik.ContradictionError as error:
        ...     print(error)
        no parity gives 1 at [0, 0]; choose another learner
    """


class Settings(TypedDict, total=False):
    """The keywords that every learner takes; see `Learner`."""

    epsilon: float | None
    delta: float | None
    noise: float | None
    reward: str | tuple[float, float] | None
    dimension: int | None


def reward_scale(rewards: Rewards) -> float:
    """The width of the range of rewards, or 1 if there is none."""
    return rewards.high - rewards.low if rewards.bounded else 1.0


class Learner(Stateful, ABC):
    """The base of KWIK learners: regressors that predict to within epsilon or return None for "don't know".

    The protocol is that of section 3.1 and Definition 2. A subclass implements `reset`, `predict`, `update`
    and `dont_know_limit`. It sets its own attributes before it calls this constructor, which calls `reset`.
    Each action gets a deep copy of it, in which only functions are shared. It is not `certified` unless its
    class sets `certified = True`. Attributes that are plain data are saved with the bandit.

    In a bandit, a learner whose class sets `numeric = True` gets the context's numbers as a vector, and any
    other gets the context as it was given.

    Args:
        epsilon: The accuracy of a prediction. By default a tenth of the range of values, or 0.1.
        delta: The probability that any prediction ever misses it. By default 0.05.
        noise: The sub-Gaussian scale of the noise, such as a Gaussian's standard deviation. By default half
            the range of values, which holds for any noise (Hoeffding's lemma).
        reward: The range of values, as for `Bandit`, which puts its own in its place. By default "unit" for a
            learner that needs `noise` and has none, and otherwise "real".
        dimension: The length of a numeric input. By default that of the first one learned.

    Examples:
        >>> class Constant(kb.kwik.Learner):
        ...     def reset(self):
        ...         self.value = None
        ...
        ...     def predict(self, x):
        ...         return self.value
        ...
        ...     def update(self, x, y):
        ...         self.value = y
        ...
        ...     def dont_know_limit(self):
        ...         return 1
        >>> kb.kwik.referee(Constant(), lambda x: 0.3, range(100)).dont_knows
        1
    """

    class Saved(Schema):
        declared_epsilon: float | None
        declared_delta: float | None
        declared_noise: float | None
        dimension: int | None
        rewards: Rewards
        epsilon: float
        delta: float

    numeric = False
    """Whether a bandit hands over a context as a vector of its numbers, and not as it was given."""
    exponent: float = 2.0
    """The d of Corollary 2: B grows no faster than epsilon^-d, apart from logarithms."""
    needs_noise = False
    """Whether the learner cannot work without `noise` or a range of values."""
    noise_free: ClassVar[bool] = False
    """Whether the learner needs exact values."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("kwikbandit."):
            # A built-in learner's proof does not cover a user's subclass that predicts or learns differently.
            if "certified" not in vars(cls) and not _PREDICTION_METHODS.isdisjoint(vars(cls)):
                cls.certified = False  # type: ignore[assignment, method-assign]
            if not hasattr(cls, "__deepcopy__"):
                cls.__deepcopy__ = _copy_with_own_objects  # type: ignore[attr-defined]

    def __init__(
        self,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        noise: float | None = None,
        reward: str | tuple[float, float] | None = None,
        dimension: int | None = None,
    ) -> None:
        self.declared_epsilon = None if epsilon is None else _epsilon(epsilon)
        self.declared_delta = None if delta is None else _delta(delta)
        self.declared_noise = None if noise is None else number("noise", noise, 0, LARGEST_REWARD)
        if self.noise_free and self.declared_noise:
            raise InputError(f"{type(self).__name__} needs values without noise; choose another learner")
        self.dimension = None if dimension is None else whole("dimension", dimension)
        self.rewards = Rewards(reward or ("unit" if self.needs_noise and noise is None else "real"))
        self._begin(
            self.declared_epsilon or reward_scale(self.rewards) / 10, self.declared_delta or DEFAULT_DELTA
        )

    def _begin(self, epsilon: float, delta: float) -> None:
        if self.needs_noise and self.noise is None:
            raise InputError(
                f'{type(self).__name__} cannot tell the noise of reward="real"; '
                "give it noise=, or declare reward=(low, high)"
            )
        self.epsilon, self.delta = _epsilon(epsilon), _delta(delta)
        self.reset()

    def __repr__(self) -> str:
        shown = [
            f"{name}={value}" if value is True else f"{name}={value:g}"
            for name, value in self._repr_settings().items()
            if value is not None
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_settings(self) -> dict[str, Any]:
        """The settings for `repr`, with None for one that was not given."""
        return {"epsilon": self.epsilon, "delta": self.delta, "noise": self.declared_noise}

    @abstractmethod
    def reset(self) -> None:
        """Forget everything that was learned.

        Assign new containers and do not clear the old ones, which `fresh` may share with another learner.
        """

    @abstractmethod
    def predict(self, x: Any) -> float | None:
        """Predict the value of an input, without changing the learner.

        Args:
            x: The input.

        Returns:
            The value to within `epsilon`, or None for "don't know".
        """

    @abstractmethod
    def update(self, x: Any, y: float) -> None:
        """Learn the value of an input that got "don't know". If this raises, the learner is unchanged.

        Args:
            x: The input.
            y: Its observed value, with noise.
        """

    @abstractmethod
    def dont_know_limit(self) -> float:
        """The most don't-knows that any sequence of inputs can get, at `self.epsilon` and `self.delta`."""

    @property
    def certified(self) -> bool:
        """Whether the (epsilon, delta) guarantee is proved for these settings."""
        return False

    @property
    def noise(self) -> float | None:
        """The sub-Gaussian scale of the noise: as declared, or half the range of values, or None."""
        if self.declared_noise is None and self.rewards.bounded:
            return reward_scale(self.rewards) / 2
        return self.declared_noise

    def bound(
        self, epsilon: float | None = None, delta: float | None = None, dimension: int | None = None
    ) -> float:
        """Return the don't-know bound B(epsilon, delta) of Definition 2.

        Args:
            epsilon: The accuracy. By default this learner's.
            delta: The probability of failure. By default this learner's.
            dimension: The length of an input, if B depends on it and none has been learned.
        """
        duplicate = copy.copy(self)
        duplicate.dimension = self.dimension if dimension is None else whole("dimension", dimension)
        return duplicate.fresh(epsilon, delta).dont_know_limit()

    def fresh(
        self, epsilon: float | None = None, delta: float | None = None, rewards: Rewards | None = None
    ) -> Self:
        """Return an untrained learner with the same settings, apart from those given.

        Args:
            epsilon: Another accuracy.
            delta: Another probability of failure.
            rewards: Another range of values, such as a bandit's `setup.rewards`.
        """
        duplicate = copy.deepcopy(self) if hasattr(self, "__deepcopy__") else copy.copy(self)
        duplicate.rewards = rewards or self.rewards
        duplicate._begin(self.epsilon if epsilon is None else epsilon, self.delta if delta is None else delta)
        return duplicate

    def predict_many(self, inputs: Any) -> Floats:
        """Return `predict` for each input as an array, with NaN for "don't know".

        Args:
            inputs: A sequence of inputs, or a matrix with one in each row.
        """
        return np.array([self.predict(x) for x in inputs], np.float64)

    def predict_each(self, learners: Iterable[Self], x: Any) -> Iterator[float | None]:
        """Internal: the prediction of each of several learners like this one. An override shares work."""
        return (learner.predict(x) for learner in learners)

    def _vector(self, x: Any) -> Floats:
        vector = np.atleast_1d(finite_array("the input", x, 0, 1))
        self._check_length(len(vector))
        return vector

    def _check_length(self, length: int) -> None:
        if self.dimension not in (None, length):
            raise InputError(f"the input has {length} numbers, but this learner takes {self.dimension}")

    def _known_dimension(self) -> int:
        if self.dimension is None:
            raise InputError(
                "the bound depends on the length of the inputs; give dimension=, or learn one first"
            )
        return self.dimension


def _copy_with_own_objects(learner: Learner, memo: dict[int, Any]) -> Learner:
    """Deep-copy a user's learner, sharing only functions, so that each copy trains its own models."""
    state, encoder = learner.__getstate__(), GraphEncoder()
    encoder.encode(state)
    memo.update((id(each), each) for each in encoder.foreign if isinstance(each, partial))
    duplicate = memo[id(learner)] = object.__new__(type(learner))
    try:
        duplicate.__setstate__(copy.deepcopy(state, memo))
    except TypeError as error:
        raise InputError(
            f"each action needs its own copy of the {type(learner).__name__}, but that cannot be made "
            f"({error}); reach what is shared through a function"
        ) from error
    return duplicate


def check_learner(learner: Any, name: str = "learner") -> Learner:
    if isinstance(learner, type):
        raise InputError(f"{name} is the class {learner.__name__}; give an instance, {learner.__name__}()")
    if not isinstance(learner, Learner):
        raise InputError(f"{name} must be a kwik.Learner, such as SelfNormalised(), not {brief(learner)}")
    return learner


def _epsilon(epsilon: float) -> float:
    return number("epsilon", epsilon, 1 / LARGEST_REWARD, LARGEST_REWARD)


def _delta(delta: float) -> float:
    return number("delta", delta, 0, 1, strict=True)
