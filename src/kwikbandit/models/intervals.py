"""An action's score as an estimate of its reward, an interval, and whether that is known."""

import math

from kwikbandit.core.jit import hot_step
from kwikbandit.models.audit import misfit
from kwikbandit.models.belief import BLOCK, NOISE, PLAYS, Belief
from kwikbandit.models.links import normal_cdf
from kwikbandit.models.scoring import GAP_AS_NOISE, unexplained

_MISFIT_MARGIN = 2.0
"""Grid cells see only part of an error, and errors are not Gaussian."""
_UNAUDITED, _UNAUDITED_LINEAR = 4.0, 26.0
"""Allows for an error that the audit has had too few plays to see, as this many more weights."""


@hot_step
def expected_reward(belief: Belief, mean: float, variance: float) -> float:
    if belief.binary:
        mean = normal_cdf(mean / math.sqrt(1 + variance + GAP_AS_NOISE * unexplained(belief)))
    return min(max(belief.centre + belief.scale * mean, belief.lowest), belief.highest)


@hot_step
def describe(belief: Belief, row: int, mean: float, variance: float) -> tuple[float, float, float, bool]:
    """The estimate, the ends of its interval and whether it is known, from what `assess` gave."""
    action, estimate = belief.actions[row], expected_reward(belief, mean, variance)
    if belief.work.context.strange:
        return estimate, belief.lowest, belief.highest, False
    noise = max(belief.noise, float(action[NOISE]))
    reach = belief.width * math.sqrt(variance * noise / belief.noise + unexplained(belief))
    low, high = mean - reach, mean + reach
    if belief.binary:
        low, high = normal_cdf(low), normal_cdf(high)
        noise = low * (1 - high) + 0.25 * (high - low)
    error = _MISFIT_MARGIN * misfit(belief.audit, int(action[BLOCK]))
    if belief.contexts.size > 1:
        error += (
            (_UNAUDITED if len(belief.contexts.curved) else _UNAUDITED_LINEAR) * noise / (action[PLAYS] + 1)
        )
    middle, doubt = (estimate - belief.centre) / belief.scale, error * belief.width**2
    low = max(estimate - belief.scale * math.sqrt((middle - low) ** 2 + doubt), belief.lowest)
    high = min(estimate + belief.scale * math.sqrt((high - middle) ** 2 + doubt), belief.highest)
    epsilon = belief.epsilon or 0.1 * belief.scale * math.sqrt(belief.moments[1])
    return estimate, low, high, action[PLAYS] > 0 and max(estimate - low, high - estimate) <= epsilon
