"""SmoothIGW (Zhu and Mineiro, 2022): inverse-gap weighting on a space of actions."""

import math
import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kwikbandit.catalogue.catalogue import Catalogue
from kwikbandit.catalogue.offer import PER_REQUEST, Offer
from kwikbandit.core.context import Context
from kwikbandit.core.decision import Action, Decision
from kwikbandit.core.errors import InputError
from kwikbandit.core.space import Space
from kwikbandit.core.spaces import ConvexSpace, Product
from kwikbandit.core.stateful import Later
from kwikbandit.features.reading import EMPTY, read_context
from kwikbandit.features.tables import ListedContexts
from kwikbandit.policies.builtin import SquareCB
from kwikbandit.protocol.policy import Capability, Choice, Policy, Setup

POOL = 128
_MOST_SAMPLES = 32 * POOL
_EARLY_REWARDS = 2048
_EARLY_PERIOD = 16
_LATE_PERIOD = 128
_CLIMB_STEPS = (0.3, 0.1, 0.03)
_NEIGHBOURS = 12
_BUMPS = 10


class SmoothIGW(Policy):
    """Inverse-gap weighting on a space of actions (Zhu and Mineiro, 2022).

    It draws a point from a base measure and plays it with probability 1 / (1 + g gap), or else plays its best
    point. The base measure is uniform on a pool of 128 points, which learning keeps renewing: half are
    uniform samples of the space, and half are peaks of the reward model in recent contexts. So a decision's
    probability is not a density. It is the exact probability of that point, given the pool at the time.

    Args:
        gamma: Higher values explore less. After t rewards g is gamma sqrt(t / 128), for gaps in standard
            deviations of the reward.

    Examples:
        >>> bandit = kb.Bandit(kb.Box([5.0], [20.0]), policy=kb.policies.SmoothIGW(), seed=0)
        >>> (price,) = bandit.choose({"country": "NZ"}).action
        >>> 5 <= price <= 20
        True
    """

    saved_as = "policies.SmoothIGW"

    class Saved(Policy.Saved):
        scorer: SquareCB
        pool: list[Action]
        learned: int
        renewals: int
        space: Later[Space]

    capabilities = Capability.SPACES | Capability.FIT | Capability.FORGETTING
    transient = ("_offer", "_rows")

    def __init__(self, gamma: float = 10.0) -> None:
        self.scorer = SquareCB(gamma=gamma)
        """Over a pool of K, its weights 1 / (K + K g gap) are those of drawing and then keeping a point."""
        self.pool: list[Action] = []
        self.learned = self.renewals = 0

    def start(self, setup: Setup) -> None:
        if not isinstance(setup.space, ConvexSpace | Product):
            raise InputError("SmoothIGW needs a space such as Box as its actions; for a list use the default")
        super().start(setup)
        self.space: ConvexSpace | Product = setup.space
        rng = np.random.default_rng([setup.seed, 0])
        distinct = dict[Action, None]()
        for _ in range(_MOST_SAMPLES):
            distinct[self.space.sample(rng)] = None
            if len(distinct) == POOL:
                break
        self.pool = list(distinct)
        # Square loss would judge the sales at low prices by the noise of those at high prices.
        self.scorer.options.probit = True
        self.scorer.start(replace(setup, catalogue=Catalogue(), space=None))
        self._register(range(len(self.pool)))
        self.restored()

    def restored(self) -> None:
        self._rows = {point: row for row, point in enumerate(self.pool)}
        if self.pool:
            self._offer = Offer(self.scorer.setup.catalogue)

    def share_lock(self, lock: "threading.RLock") -> None:
        self.scorer.share_lock(lock)

    def decide(self, context: Context, offer: Offer, draw: float) -> Choice:
        row, probability, estimate, _, _ = self.scorer.decide(context, self._offer, draw)
        return self.pool[row], probability, estimate, False, None

    def learn(self, decision: Decision, reward: float) -> None:
        row = self._rows.get(decision.action)
        features = read_context(self._features(decision.action)) if row is None else self._offer.features(row)
        # Only the point's features are learned, so the pool is free to change.
        self.scorer.model.learn(
            decision.checked_context, (features or EMPTY).packed, PER_REQUEST, decision.position, reward
        )
        self.learned += 1
        period = _EARLY_PERIOD if self.learned < _EARLY_REWARDS else _LATE_PERIOD
        if self.learned % period == 0 and len(self.pool) == POOL:
            self._renew(decision.checked_context)

    def _features(self, point: Action) -> dict[str, Any]:
        if isinstance(self.space, Product):
            return {str(place): repr(value) for place, value in enumerate(point)}
        if len(point) > 1:
            return {str(place): value for place, value in enumerate(point)}
        # One number leaves room in the model for a parabola, and for bumps that form a narrow peak anywhere.
        low, high = (end.item() for end in self.space.bounds())
        unit = (point[0] - low) / (high - low or 1)
        bumps = {str(bump): math.exp(-((unit * (_BUMPS - 1) - bump) ** 2) / 2) for bump in range(_BUMPS)}
        return bumps | {"unit": unit, "square": (unit - 0.5) ** 2}

    def _register(self, rows: Iterable[int]) -> None:
        described = {row: self._features(self.pool[row]) for row in rows}
        self.scorer.actions_changed(self.scorer.setup.catalogue.add(described))

    def _renew(self, context: Context) -> None:
        """Replace the oldest uniform sample and the oldest peak."""
        self.renewals += 1
        rng = np.random.default_rng([self.setup.seed, self.renewals])
        oldest = self.renewals % (POOL // 2)
        newcomers = {oldest: self.space.sample(rng), POOL // 2 + oldest: self._climb(context, rng)}
        for row, point in newcomers.items():
            if point not in self.pool:
                self.pool[row] = point
        self._register(newcomers)
        self.restored()

    def _climb(self, context: Context, rng: np.random.Generator) -> Action:
        """A point near the pool's best that the model likes at least as much."""
        point = self.pool[self.scorer.distribution(context, self._offer).argmax()]
        for step in _CLIMB_STEPS:
            points = [point, *(self._neighbour(point, step, rng) for _ in range(_NEIGHBOURS))]
            given: dict[Any, Context] = {
                str(i): read_context(self._features(each)) for i, each in enumerate(points)
            }
            offer = Offer(self._offer.catalogue, list(given), given)
            point = points[self.scorer.estimates(ListedContexts([context]), offer).argmax()]
        return point

    def _neighbour(self, point: Action, step: float, rng: np.random.Generator) -> Action:
        other = self.space.sample(rng)
        if isinstance(self.space, Product):
            changed = rng.random(len(point)) < max(step, 1 / len(point))
            return tuple(
                new if change else old for old, new, change in zip(point, other, changed, strict=True)
            )
        # A step towards another point always stays inside, but only a step away can reach the boundary.
        move = step * np.subtract(other, point)
        away = np.clip(point - move, *self.space.bounds())
        return tuple((away if rng.random() < 0.7 and away in self.space else point + move).tolist())
