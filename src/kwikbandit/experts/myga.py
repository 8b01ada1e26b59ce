"""MYGA (Allen-Zhu, Bubeck and Li, 2018): exponential weights over the experts and truncations of its play.

The *majority* is the smallest set of heaviest actions that holds half of the experts' weight, and the rest
are the *minority*. Truncating at s moves each minority probability of at most s to the majority. Each
threshold s has an *auxiliary expert*, which advises the truncation at s of the overall mixture.
"""

import math
from typing import Any

import numpy as np

from kwikbandit.core.arrays import Floats, Ints
from kwikbandit.core.errors import InputError, ModelFileError, brief
from kwikbandit.core.stateful import Later
from kwikbandit.experts.classes.policy_class import Encoding, foreign_decision_error
from kwikbandit.experts.exponential_weights import WeightedPolicy, played_index
from kwikbandit.kernels.jit import kernel
from kwikbandit.protocol.policy import Setup

_GRID_RATIO = 1.25
MAX_FULL_GRID = 10_000_000


@kernel
def truncated(split: Floats, threshold: float) -> Floats:
    """Give the minority's probabilities that are at most `threshold` to the majority, in proportion.

    `split` holds a distribution in two rows: its majority actions, and its minority actions.
    """
    majority, minority = split[0], split[1]
    probabilities, freed = np.zeros(len(majority)), 0.0
    for action in range(len(probabilities)):
        if minority[action] <= threshold:
            freed += minority[action]
        else:
            probabilities[action] = minority[action]
    return probabilities + majority * (1 + freed / majority.sum())  # type: ignore[no-any-return]


@kernel
def fixed_point(mass: Floats, offset: float, thresholds: Floats, log_weights: Floats) -> Floats:
    """The distribution q that is the weighted mean of the real advice and of its own truncations.

    The real experts put `mass` exp(`offset`) on the actions. Auxiliary expert j truncates at
    `thresholds[j]`, which ascend. The result is split as `truncated` takes it.

    With z the real experts' mean advice and W their weight, a minority action's q is the least solution of
    q = z W / (W + the weight of the auxiliary experts whose threshold is at least q).
    """
    total = mass.sum()
    log_real = math.log(total) + offset
    # `above[j]` is the weight of the auxiliary experts from j on, over that of the real ones.
    above = np.zeros(len(thresholds) + 1)
    for index in range(len(thresholds) - 1, -1, -1):
        above[index] = above[index + 1] + math.exp(min(log_weights[index] - log_real, 600.0))
    split, majority_share = np.zeros((2, len(mass))), 0.0
    for action in np.argsort(-mass, kind="mergesort"):
        share = mass[action] / total
        if majority_share < 0.5:
            split[0, action] = share
            majority_share += share
            continue
        # From 0 the iteration only rises, so one sweep over the thresholds reaches the least solution.
        index = 0
        while index < len(thresholds) and thresholds[index] < share / (1 + above[index]):
            index += 1
        split[1, action] = share / (1 + above[index])
    scale = (1 - split[1].sum()) / majority_share
    for action in range(len(mass)):
        split[0, action] *= scale
    return split


@kernel
def charge_truncations(
    log_weights: Floats, thresholds: Floats, split: Floats, place: int, cost: float
) -> None:
    """Charge each auxiliary expert `cost` times the probability that it gave to the action at `place`."""
    minority, majority = np.sort(split[1]), split[0].sum()
    freed, next_freed = 0.0, 0
    for index in range(len(thresholds)):
        while next_freed < len(minority) and minority[next_freed] <= thresholds[index]:
            freed += minority[next_freed]
            next_freed += 1
        kept = split[1, place] if split[1, place] > thresholds[index] else 0.0
        log_weights[index] -= cost * (kept + split[0, place] * (1 + freed / majority))


class Myga(WeightedPolicy):
    """MYGA, from "Make the Minority Great Again" (Allen-Zhu, Bubeck and Li, 2018), with first-order regret.

    It answers Q1 of Agarwal et al. (2017) in expectation: given `grid="full"`, `horizon` and `best_loss`,
    expected regret is O(sqrt(K L* ln(N + T)) + K ln(N + T)). It runs EXP4 with auxiliary experts, each of
    which advises the mixture without its actions below a threshold. The constants in eta = min(sqrt(ln(N + T)
    / (K L*)), 1 / (4 K)) are our own, and it never plays a minority action below 2 eta.

    Args:
        experts: The policies, as for `Exp4`.
        horizon: T, the number of rewards to come. It is required for the full grid, and is then at most 10^7.
        best_loss: L*, or a bound on it. By default the learner's own loss so far.
        learning_rate: A fixed eta in place of the tuned one, above 0 and at most 100.
        grid: The thresholds of the auxiliary experts. "full" is the proved grid, every multiple of 1 / (2 T),
            and costs O(T) a round. "geometric" spaces them by a factor of 1.25, costs O(log L*) a round, and
            has no proof.

    Examples:
        >>> policy = kb.experts.Myga([lambda context: "a", lambda context: "b"])
        >>> bandit = kb.Bandit(["a", "b"], policy=policy, seed=0)
        >>> for _ in range(50):
        ...     decision = bandit.choose()
        ...     bandit.learn(decision, decision.action == "b")
        >>> round(bandit.probabilities()["b"], 6)
        1.0
    """

    saved_as = "experts.Myga"

    class Saved(WeightedPolicy.Saved):
        grid: str
        thresholds: Later[Floats]
        log_weights: Later[Floats]
        gamma: Later[float]

    clips = True

    def __init__(
        self,
        experts: Any,
        *,
        horizon: int | None = None,
        best_loss: float | None = None,
        learning_rate: float | None = None,
        grid: str = "geometric",
    ) -> None:
        super().__init__(experts, horizon=horizon, best_loss=best_loss, learning_rate=learning_rate)
        if not isinstance(grid, str) or grid not in ("geometric", "full"):
            raise InputError(f'grid must be "geometric" or "full", not {brief(grid)}')
        if grid == "full" and (self.horizon or math.inf) > MAX_FULL_GRID:
            raise InputError(f'grid="full" needs a horizon, of at most {MAX_FULL_GRID:,}')
        self.grid = grid

    @property
    def proved(self) -> bool:
        return self._as_tuned and self.grid == "full" and self.best_loss is not None

    def start(self, setup: Setup) -> None:
        self.thresholds = np.zeros(0)
        self.log_weights = np.zeros(0)
        """The log-weight of the auxiliary expert of each threshold."""
        super().start(setup)

    def restored(self) -> None:
        super().restored()
        if hasattr(self, "thresholds") and self.thresholds.shape != self.log_weights.shape:
            raise ModelFileError("the auxiliary weights do not match their thresholds")

    def _tuned_rate(self) -> float:
        best_loss = max(self.progress_bound if self.best_loss is None else self.best_loss, 1)
        log_size = math.log(self.experts.size + (self.horizon or best_loss))
        return min(
            1 / (4 * self._effective_action_count),
            math.sqrt(log_size / (self._effective_action_count * best_loss)),
        )

    def _retune(self) -> None:
        super()._retune()
        self.gamma = min(2 * self.eta, 0.5)
        if self.grid == "full":
            steps = 2 * self._known_horizon()
            lowest = math.ceil(self.gamma * steps)
            self.gamma, thresholds = lowest / steps, np.arange(lowest + 1, steps // 2 + 1) / steps
        else:
            count = math.ceil(math.log(0.5 / self.gamma, _GRID_RATIO))
            thresholds = 0.5 * _GRID_RATIO ** np.arange(1.0 - count, 1)
        # Both grids keep their top end. A threshold that joins starts level with its neighbour.
        kept = self.log_weights[max(len(self.log_weights) - len(thresholds), 0) :]
        joined = np.full(len(thresholds) - len(kept), kept[0] if len(kept) else self.weights.offset)
        self.thresholds, self.log_weights = thresholds, np.concatenate([joined, kept])

    def _prepare_roll_back(self) -> None:
        super()._prepare_roll_back()
        self.log_weights = self.log_weights.copy()

    def _temper(self, power: float) -> None:
        super()._temper(power)
        self.log_weights *= power

    def _distribution_from_mass(self, mass: Floats, offset: float) -> tuple[Floats, Any]:
        split = fixed_point(mass, offset, self.thresholds, self.log_weights)
        return truncated(split, self.gamma), split

    def _charge(
        self, encoding: Encoding, row: int, rows: Ints | None, probability: float, loss: float, logged: Any
    ) -> None:
        if loss:
            place = played_index(logged, row, rows, self.experts.action_count)
            if logged.shape[:-1] != (2,) or not logged[0].any():
                raise foreign_decision_error()
            super()._charge(encoding, row, rows, probability, loss, logged)
            charge_truncations(
                self.log_weights, self.thresholds, logged, place, self.eta * loss / probability
            )
