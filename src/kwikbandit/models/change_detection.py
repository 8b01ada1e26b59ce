"""Detects an abrupt change, after which the past no longer holds, by restarting the regression."""

import math

from kwikbandit.core.stateful import Schema, Stateful
from kwikbandit.models.learning_kernels import ModelPosteriors, PosteriorPair
from kwikbandit.models.posterior import Totals
from kwikbandit.models.regression import Regression

NEVER = 1 << 62
"""A reward count that is never reached."""
_SHORTEST_TRIAL = 2048
"""The fewest rewards in a trial."""


class ChangeDetector(Stateful):
    """Runs a *restarted* regression beside the *incumbent* when rewards drop or most contexts are novel.

    The restarted one *serves*, that is, makes the decisions, while it predicts clearly better. It replaces
    the incumbent only by doing so for a whole trial. So after an outage the incumbent is still there, and
    serves again within a few rewards.
    """

    saved_as = "models.ChangeDetector"

    class Saved(Schema):
        incumbent: Regression
        restarted: Regression | None
        restarted_serves: bool
        since: int
        """When the trial began: the incumbent's reward count at the restart, or when the two last swapped."""
        cooldown: int
        """How many rewards to wait before another restart. It doubles with each restart that is dropped."""

    def __init__(self, incumbent: Regression) -> None:
        self.incumbent = incumbent
        self.restarted_serves = False
        self.since = 0
        self.cooldown = 0
        self.restarted: Regression | None = None

    def replace(self, old: Regression, new: Regression) -> None:
        new.posterior.lead = old.posterior.lead
        self.incumbent, self.restarted = (
            (new, self.restarted) if old is self.incumbent else (self.incumbent, new)
        )

    @property
    def serving(self) -> Regression:
        return self.restarted if self.restarted is not None and self.restarted_serves else self.incumbent

    @property
    def regressions(self) -> list[Regression]:
        return [self.incumbent] if self.restarted is None else [self.incumbent, self.restarted]

    @property
    def needs_exploration(self) -> bool:
        """Whether a trial is young and undecided. It cannot be won on the incumbent's best actions alone."""
        is_young = self.restarted is not None and self.restarted.posterior.learned < _SHORTEST_TRIAL
        return is_young and not self.restarted_serves

    @property
    def may_start(self) -> bool:
        has_cooled = self.incumbent.posterior.learned >= max(self.since + self.cooldown, _SHORTEST_TRIAL)
        return self.restarted is None and has_cooled

    def start(self, restarted: Regression) -> None:
        learned = self.incumbent.posterior.learned
        if learned > self.since + 2 * self.cooldown + _SHORTEST_TRIAL:
            self.cooldown = 0
        self.restarted, self.since = restarted, learned

    def for_kernels(self, takeover: float) -> PosteriorPair:
        """The record that the kernels read. The restarted posterior serves from a lead of `takeover` on."""
        pair = PosteriorPair()
        pair.incumbent = self.incumbent.posterior
        pair.restarted = self.regressions[-1].posterior
        pair.count = len(self.regressions)
        pair.restarted_serves = self.restarted_serves
        pair.wake_below, pair.wake_above = self._steady_leads(takeover)
        pair.lead_cap = 2 * takeover
        pair.deadline = self._deadline
        return pair

    def _steady_leads(self, takeover: float) -> tuple[float, float]:
        """The leads between which the same regression goes on serving."""
        return (takeover / 2, math.inf) if self.restarted_serves else (0.0, takeover)

    @property
    def _deadline(self) -> int:
        return self.since + max(_SHORTEST_TRIAL, self.since // 15)

    def is_due(self, takeover: float) -> bool:
        """Whether the two should swap, or the trial has ended."""
        return self.restarted is not None and (
            self._is_overturned(self.restarted, takeover) or self.incumbent.posterior.learned > self._deadline
        )

    def _is_overturned(self, restarted: Regression, takeover: float) -> bool:
        lowest, highest = self._steady_leads(takeover)
        return not lowest <= restarted.posterior.lead <= highest

    def resolve(self, takeover: float) -> None:
        """Let the better regression serve, and at the end of a trial drop the other."""
        if self.restarted is None or not self.is_due(takeover):
            return
        if self._is_overturned(self.restarted, takeover):
            self.restarted_serves = not self.restarted_serves
        elif self.restarted_serves:
            self.incumbent = self.restarted
            self.restarted = None
            self.restarted_serves = False
            self.cooldown = 0
        else:
            self.restarted = None
            self.cooldown = 2 * self.cooldown + 512
        self.since = self.incumbent.posterior.learned


def posteriors_of(parts: list[ChangeDetector], totals: Totals, takeover: float) -> ModelPosteriors:
    """The record through which the kernels teach all these parts."""
    pairs = [part.for_kernels(takeover) for part in parts]
    found = ModelPosteriors()
    found.first = pairs[0]
    found.amount = pairs[-1]
    found.two_parts = len(parts) > 1
    found.totals = totals
    found.next_maintenance = NEVER
    return found
