"""The base of the algorithms that reach their policies only through an optimisation oracle."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import field

from kwikbandit.core.arrays import Floats
from kwikbandit.core.errors import InputError, ModelFileError
from kwikbandit.core.stateful import Later
from kwikbandit.experts.classes.policy_class import Encoding, FiniteClass, Member
from kwikbandit.experts.classes.tabulated import tabulated
from kwikbandit.experts.expert_policy import ExpertPolicy
from kwikbandit.experts.history import History
from kwikbandit.features.rounding import Spreads
from kwikbandit.protocol.policy import Setup

_SAMPLED_POLICIES = 64
"""The number of a finite class's policies that are checked for whether rounding changes their actions."""
_ERROR_RATE, _ERROR_BURST = 0.05, 10
"""A leaky bucket: rounding may change this share of actions in the long run, plus this many rounds' worth."""


class OraclePolicy(ExpertPolicy):
    """Keeps the importance-weighted losses of past rounds, and plays a mixture of the oracle's answers."""

    class Saved(ExpertPolicy.Saved):
        oracle_calls: Later[int]
        members: Later[list[Member]]
        shares: Later[Floats]
        weighted_loss: Later[float]
        total_weight: Later[float]
        history: Later[History]
        spreads: Later[Spreads | None]
        rounding_errors: Later[float] = field(name="misread")

    contexts: list[Any] | None = None
    """A sample of contexts that stands for their distribution, in place of those seen so far."""

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.experts = tabulated(self.experts)
        self.oracle_calls = 0
        """The calls made to learn, and those behind the decisions that were learned."""
        self.members: list[Member] = []
        self.shares = np.zeros(0)
        self.weighted_loss, self.total_weight = 0.5, 1.0
        self.history = History(self.experts.action_count)
        self.spreads: Spreads | None = None
        self.rounding_errors = 0.0
        for encoding in self.experts.read_many(self.contexts or []):
            self.history.add(self._rounded(encoding), 1)

    def restored(self) -> None:
        if not hasattr(self, "history"):
            return
        experts, history = self.experts, self.history
        fits = history.costs.shape[1:] == (experts.action_count,) and self.shares.shape == (
            len(self.members),
        )
        if isinstance(experts, FiniteClass):
            fits = fits and all(type(member) is int and 0 <= member < experts.size for member in self.members)
        if not fits or (history.size and not experts.is_valid(history.encodings)):
            raise ModelFileError("the history does not match the experts")

    @abstractmethod
    def _after_round(self) -> None:
        """Called when a round has joined the history. So that it can be undone, replace attributes only."""

    def _update(self, encoding: Encoding, row: int, probability: float, loss: float, detail: Any) -> None:
        self._record(encoding, row, loss / probability)

    def _record_centred(self, encoding: Encoding, row: int, probability: float, loss: float) -> None:
        """Record the importance-weighted loss after subtracting the mean loss of a uniform action so far.

        This is a control variate. It shifts every policy's expected total alike, and removes the variance
        that comes only from which action was drawn. With rare clicks, or rewards that are all high, that is
        most of it.
        """
        centre = 1.0 if self.experts.wants_rewards else self.weighted_loss / self.total_weight
        self._record(encoding, row, (loss - centre) / probability)
        self.weighted_loss += loss / probability
        self.total_weight += 1 / probability

    def _record(self, encoding: Encoding, row: int, cost: float) -> None:
        self.history.add(self._rounded(encoding), self.contexts is None, row, cost)
        self.rounds += 1
        self._after_round()

    def _rounded(self, encoding: Encoding) -> Encoding:
        """The encoding as the history keeps it: a context's own numbers are rounded, for privacy."""
        if not self.experts.encodes_raw_numbers:
            return encoding
        rounded, self.spreads = (self.spreads or Spreads(max(len(encoding), 32))).round_row(encoding)
        if isinstance(self.experts, FiniteClass):
            self._check_rounding(self.experts, encoding, rounded)
        return rounded

    def _check_rounding(self, experts: FiniteClass, exact: Encoding, rounded: Encoding) -> None:
        """Raise `InputError` if rounding keeps changing the actions of a sample of the policies."""
        sampled = self._generator().integers(min(experts.size, 2**63), size=_SAMPLED_POLICIES)
        before, after = experts.checked_picks(sampled, np.array([exact, rounded]))
        self.rounding_errors = max(self.rounding_errors + float(np.mean(before != after)) - _ERROR_RATE, 0)
        if self.rounding_errors > _ERROR_BURST:
            raise InputError(
                f"the policies of {type(experts).__name__} go by more digits of a context's numbers than are "
                "kept; give it its own read(context), whose results are kept exactly, in model files too"
            )

    @property
    def _can_roll_back(self) -> bool:
        return True

    def _prepare_roll_back(self) -> None:
        self.history = self.history.successor()

    def _roll_back(self, attributes: dict[str, Any]) -> None:
        if self.history is not attributes["history"]:
            attributes["history"].undo(self.history)
        super()._roll_back(attributes)

    def _call_oracle(self, encodings: Any, costs: Floats) -> Member:
        self.oracle_calls += 1
        return self.experts.best(encodings, costs)

    def _follow_the_leader(self) -> None:
        self.members, self.shares = (
            [self._call_oracle(self.history.encodings, self.history.costs)],
            np.ones(1),
        )

    def _action_mass(self, encoding: Encoding) -> Floats:
        """The mixture's probability of each action, which is uniform until there is a mixture."""
        if self.members:
            return self.experts.vote(self.members, self.shares, encoding)
        return np.full(self.experts.action_count, 1 / self.experts.action_count)

    def _action_masses(self, encodings: list[Encoding]) -> Iterable[Floats]:
        if (
            not self.members
            or len({encoding.shape for encoding in encodings}) != 1
            or isinstance(self.experts, FiniteClass)
        ):
            return super()._action_masses(encodings)
        # A fitted model takes about as long for a batch as for one context.
        picks = self.experts.picks(self.members, np.array(encodings))
        return [np.bincount(row, self.shares, self.experts.action_count) for row in picks]  # type: ignore[misc, unused-ignore]

    def _generator(self) -> np.random.Generator:
        """Randomness that stays the same until the next reward, so that probabilities are exact."""
        return np.random.default_rng([self.setup.seed, self.rounds])

    def _policy_weights(self) -> tuple[Sequence[Member], Floats]:
        if not self.members and self.rounds:
            return [self.experts.best(self.history.encodings, self.history.costs)], np.ones(1)
        merged: dict[Member, float] = {}
        for member, share in zip(self.members, self.shares.tolist(), strict=True):
            merged[member] = merged.get(member, 0) + share
        return list(merged), np.array(list(merged.values()))
