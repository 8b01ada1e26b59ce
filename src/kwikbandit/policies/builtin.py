"""The named policies."""

from typing import Any

import numpy as np

from kwikbandit.core.checks import number, whole
from kwikbandit.models.bases import Shape
from kwikbandit.models.belief import MOST_ASSESSED
from kwikbandit.policies.modelled import ModelledPolicy
from kwikbandit.policies.rule import FIRST_ORDER, GREEDY, SAMPLED, SQUARE, STEERED, Rule

_ASSESSED = 8
_NOISE_COLUMNS = 256


def _rule(kind: int, *, optimism: float = 0, gamma: float = 0, floor: float = 0, assessed: int = 0) -> Rule:
    rule = Rule()
    rule.kind, rule.optimism, rule.gamma, rule.floor, rule.assessed = kind, optimism, gamma, floor, assessed
    return rule


class Default(ModelledPolicy):
    """A nonlinear model, explored by first-order inverse-gap weights over optimistic scores.

    Args:
        min_exploration: Each of K eligible actions has at least the chance `min_exploration / K`.
        optimism: Scales how much doubt about an action counts in its favour.
        gamma: The higher, the less is left to chance.
    """

    _curved = True

    def __init__(self, *, min_exploration: float = 1e-4, optimism: float = 1.0, gamma: float = 300.0) -> None:
        rule = _rule(
            STEERED,
            optimism=number("optimism", optimism, 0, 100),
            gamma=number("gamma", gamma, 0, 1e12),
            floor=number("min_exploration", min_exploration, 1e-9, 1),
            assessed=_ASSESSED,
        )
        super().__init__(Shape(curved=self._curved, probit=True), rule)


class Linear(Default):
    """`Default` without its nonlinear features, for the lowest latency."""

    _curved = False


class LinUCB(ModelledPolicy):
    """Ridge regression, playing the highest mean plus `alpha` standard deviations. It logs probability 1."""

    def __init__(self, alpha: float = 1.0) -> None:
        rule = _rule(GREEDY, optimism=number("alpha", alpha, 0, 100), assessed=MOST_ASSESSED)
        super().__init__(Shape(curved=False, probit=False), rule)


class Thompson(ModelledPolicy):
    """Thompson sampling, from a histogram of `samples` posterior draws so that its chances are exact."""

    def __init__(self, samples: int = 64) -> None:
        rule = _rule(SAMPLED, optimism=2, assessed=MOST_ASSESSED)
        shape = whole("samples", samples, 1, 10_000), _NOISE_COLUMNS
        rule.noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        super().__init__(Shape(curved=False, probit=True), rule)


class EpsilonGreedy(ModelledPolicy):
    """Plays the best estimate, but a uniformly random action with chance `exploration`."""

    def __init__(self, exploration: float = 0.05) -> None:
        super().__init__(
            Shape(curved=False, probit=True), _rule(GREEDY, floor=number("exploration", exploration, 0, 1))
        )


class SquareCB(ModelledPolicy):
    """Inverse-gap weights 1 / (K + g gap) over a square-loss model, with g = gamma * sqrt(K t).

    Given a scikit-learn-style incremental `regressor`, it makes a `RegressorPolicy` around that.
    """

    _first_order = False

    def __new__(cls, regressor: Any = None, *, gamma: float = 10.0) -> Any:
        if regressor is None:
            return super().__new__(cls)
        from kwikbandit.policies.regressor import RegressorPolicy

        return RegressorPolicy(regressor, first_order=cls._first_order, gamma=gamma)

    def __init__(self, regressor: Any = None, *, gamma: float = 10.0) -> None:
        rule = _rule(FIRST_ORDER if self._first_order else SQUARE, gamma=number("gamma", gamma, 0, 1e12))
        super().__init__(Shape(curved=True, probit=self._first_order), rule)


class FastCB(SquareCB):
    """First-order weights y / (K y + g gap) over a log-loss model, where y is the best estimate."""

    _first_order = True
