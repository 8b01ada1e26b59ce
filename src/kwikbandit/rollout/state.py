"""A rollout's settings and challengers, and how a reward is added to its statistics."""

import math
from typing import TYPE_CHECKING

from kwikbandit.catalogue.offer import Offer
from kwikbandit.core.context import Context
from kwikbandit.core.decision import (
    BANDIT,
    CONTROL,
    FIRST_MODEL,
    Action,
    Assignment,
    Decision,
)
from kwikbandit.core.errors import InputError, brief
from kwikbandit.core.rewards import Rewards
from kwikbandit.rollout.challengers import MAX_CHALLENGERS, Challenger
from kwikbandit.rollout.lift import Lift
from kwikbandit.rollout.loss_limit import LossLimit
from kwikbandit.rollout.settings import RolloutSettings
from kwikbandit.rollout.subjects import group_thresholds

if TYPE_CHECKING:
    from kwikbandit.rollout.evidence import Evidence
    from kwikbandit.rollout.kernels import RolloutKernels

_KEPT_COMPARISONS = 10
"""`lift` still answers for this many of the latest ended challengers."""


class RolloutState:
    """The part of `Rollout` that rewards and calls such as `challenge` change."""

    def __init__(self, settings: RolloutSettings, champion: str = FIRST_MODEL) -> None:
        self.settings, self.limit = settings, LossLimit()
        self.evidence: Evidence | None = None
        self.champion = champion
        """The champion's name as a challenger, by which its decisions, and so its memos, are recognised."""
        self.challengers: dict[str, Challenger] = {}
        self.ended: list[str] = []
        """The names of past challengers, which cannot be used again."""
        self.restored()

    def restored(self) -> None:
        settings, treated = self.settings, 1 - self.settings.control
        shares = {CONTROL: settings.control} | {
            name: treated * it.share for name, it in self.challengers.items()
        }
        shares[BANDIT] = treated * (1 - sum(it.share for it in self.challengers.values()))
        self.shares = {name: share for name, share in shares.items() if share > 0}
        """Each group's share of all subjects."""
        has_stages = settings.control or settings.max_loss or settings.apprentice or self.challengers
        # After a promotion it stays active, since decisions must still record which model drew them.
        self.active = bool(has_stages or self.champion != FIRST_MODEL)
        """If this is False, a bandit without rules calls its policy directly."""
        self._has_warned = False
        self._kernels: RolloutKernels | None = None
        self._default_baseline: tuple[Offer | None, Action] = None, None
        """A cache: the last offer that came without a baseline, and the baseline that it got."""
        self._thresholds = group_thresholds(self.shares)
        self._only_group = next(iter(self.shares)) if len(self.shares) == 1 else None

    def configure(self, settings: RolloutSettings) -> None:
        self.settings = settings
        self.restored()

    def kernels(self) -> "RolloutKernels":
        """Return the compiled functions, which are loaded on first use."""
        if self._kernels is None:
            # Importing the package must not load Numba.
            from kwikbandit.rollout.kernels import RolloutKernels

            self._kernels = RolloutKernels(self.limit, self.evidence)
        return self._kernels

    def record(self, decision: Decision, reward: float, rewards: Rewards) -> None:
        """Add a reward to all statistics, under the settings that held when its decision was made."""
        assignment = decision.assignment
        if assignment is not None and (assignment.shares or assignment.baseline_weight is not None):
            evidence = self._evidence() if assignment.shares else None
            self.add_to_sums(self.kernels(), assignment, decision.checked_context, reward, rewards)
            self.limit.pending = self.limit.pending_without(assignment.exposure)
            if evidence is not None and len(evidence.comparisons) > 1:
                evidence.compare_challengers(assignment, assignment.gain(reward))

    def add_to_sums(
        self,
        kernels: "RolloutKernels",
        assignment: Assignment,
        context: Context,
        reward: float,
        rewards: Rewards,
    ) -> None:
        """Add a reward to the limit's sums and the control group's comparison, in one atomic step."""
        shares, weight, forecast, gain = (
            assignment.shares,
            assignment.baseline_weight,
            assignment.forecast,
            reward,
        )
        if assignment.value != 1 or assignment.cost:
            gain = assignment.gain(reward)
            if shares:
                self._evidence().is_priced = True
        # `max_loss` is a share of the total reward, so rewards are shifted to be at least 0. It ignores
        # costs, whereas the comparison's `gain` is net of them.
        least = rewards.low if rewards.low < 0 and rewards.bounded else 0.0
        kernels.add_reward(
            kernels.arrays,
            assignment.value * (reward - least),
            -1.0 if weight is None else weight,
            assignment.exposure,
            context.packed,
            kernels.field_keys[assignment.subject_field],
            gain,
            math.nan if forecast is None else forecast,
            assignment.bucket,
            shares.get(CONTROL, 0.0) if shares else -1.0,
            assignment.group == CONTROL,
        )

    def _evidence(self) -> "Evidence":
        if self.evidence is None:
            self.evidence, self._kernels = _new_evidence(), None
        return self.evidence

    def lift(self, challenger: str | None, rewards: Rewards) -> Lift:
        evidence, (low, high) = self.evidence or _new_evidence(), rewards.span
        comparisons, max_difference = evidence.comparisons, math.inf if evidence.is_priced else high - low
        if challenger is None:
            found = comparisons[CONTROL].lift(BANDIT, CONTROL, max_difference)
            if not (self.settings.control or found.decisions_against):
                raise InputError("there is no control group to compare with; set control, such as to 0.05")
            return found
        if not isinstance(challenger, str) or challenger == CONTROL or challenger not in comparisons:
            raise self._unknown(challenger)
        return comparisons[challenger].lift(challenger, BANDIT, max_difference)

    def admit(self, name: str, challenger: Challenger) -> None:
        """Add a challenger, or change the share of one that is running."""
        others = [it.share for other, it in self.challengers.items() if other != name]
        if name in self.ended:
            raise InputError(f"the challenge {brief(name)} has ended; use a new name")
        if len(others) >= MAX_CHALLENGERS:
            raise InputError(f"there are {MAX_CHALLENGERS} challengers already; promote or drop one first")
        if sum(others) + challenger.share > 0.99:
            raise InputError(
                "the challengers' shares must add up to at most 0.99; to give one all, promote it"
            )
        if name not in self.challengers:
            self._evidence().add_challenger(name)
        self.challengers[name] = challenger
        self.restored()

    def running(self, name: str) -> Challenger:
        """Return a running challenger, or raise `InputError`."""
        if not isinstance(name, str) or name not in self.challengers:
            raise self._unknown(name)
        return self.challengers[name]

    def end(self, name: str, *, promoted: bool = False) -> None:
        self.running(name)
        del self.challengers[name]
        self.ended.append(name)
        self.champion = name if promoted else self.champion
        for old in self.ended[:-_KEPT_COMPARISONS]:
            self._evidence().comparisons.pop(old, None)
        self.restored()

    def take_over_from(self, present: "RolloutState") -> None:
        """Replace a later rollout, in a rollback. All challenges end, and all their names stay used."""
        for name in list(self.challengers):
            self.end(name)
        self.ended = list(dict.fromkeys([*self.ended, *present.ended, *present.challengers]))

    def _unknown(self, name: object) -> InputError:
        return InputError(f"there is no challenger {brief(name)}; those running are {list(self.challengers)}")


def _new_evidence() -> "Evidence":
    from kwikbandit.rollout import evidence

    return evidence.Evidence()
