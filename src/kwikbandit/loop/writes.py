"""Calls as they wait for a commit, each with a place for its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from kwikbandit.core.decision import Decision
from kwikbandit.core.errors import Error, InputError
from kwikbandit.loop.errors import UnavailableError
from kwikbandit.loop.formats import DecisionRecord, to_json
from kwikbandit.loop.records import decision_of, has_tags, slot_id
from kwikbandit.loop.replica import Replica
from kwikbandit.loop.settings import Settings

Decider = Callable[[Replica, Settings], list[DecisionRecord]]
"""One request, as a function that asks a model for its decisions. It can be run again on a newer model."""
DecisionCall = tuple[Decider, str | None, bool]
"""A decider, the caller's own id if there is one, and whether the decisions are deferred."""
STALE = "stale"
"""The result of decisions that were made before a change which their process had not seen."""


class Outcome(StrEnum):
    """What became of a reward or an activation. Each member equals its name in lower case.

    Attributes:
        ACCEPTED: It is stored, and will be learned.
        DUPLICATE: The decision has its reward already, or has had this receipt.
        LATE: The window has closed. The reward is kept in the log, and is not learned.
        EARLY: No decision has this id yet. The call is stored, and waits at least ten minutes for one.
        UNKNOWN: No decision has this id, and either too many calls are waiting or the bandit has never been
            given an id. In the second case the call still waits, if sending it again could not count twice.

    Examples:
        >>> with kb.connect("shop.db") as connection:
        ...     bandit = connection.bandit("home", ["boots"])
        ...     decision = bandit.choose()
        ...     print(bandit.reward(decision.id, 1.0), bandit.reward(decision.id, 1.0))
        accepted duplicate
    """

    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    LATE = "late"
    UNKNOWN = "unknown"
    EARLY = "early"


@dataclass(slots=True, eq=False)
class DecisionWrite:
    """One request's decisions. If the caller's own id is stored already, the result is the stored ones."""

    id: str
    """The commit fills this in, unless it is the caller's own."""
    has_own_id: bool
    is_shown: bool
    """False for deferred decisions."""
    revision: int | None
    """The `State.revision` that the model had. None stores the decisions whatever has changed since."""
    decider: Decider
    replica: Replica
    decided_under: Settings | None = None
    """None until `decide` has run."""
    records: Sequence[DecisionRecord] = ()
    """One for each slot."""
    records_json: Sequence[str] = ()
    error: InputError | None = None
    """Why there are no records. It is reported unless the request proves to be a retry, or stale."""
    is_retry: bool = False
    removed: frozenset[int] = frozenset()
    """The slots of a retry whose actions have been removed since."""
    result: Any = None
    batch: object = None

    def decide(self, settings: Settings) -> None:
        """Run the decider, and keep its records or its error."""
        self.decided_under, self.error = settings, None
        try:
            self.records = self.decider(self.replica, settings)
            self.records_json = list(map(to_json, self.records))
        except InputError as error:
            self.error = error

    def decisions(self) -> list[Decision]:
        """Return the committed decisions, one for each slot, or raise the error."""
        is_encoded = self.is_retry or any(map(has_tags, self.records_json))
        return [
            decision_of(record, slot_id(self.id, slot), slot in self.removed, is_encoded=is_encoded)
            for slot, record in enumerate(result_of(self))
        ]


@dataclass(slots=True)
class RewardWrite:
    id: str
    value: float
    receipt: str | None = None
    slot_name: str | None = None
    """Names a slot of the request `id`, for callers that do not know the slot's own id."""
    event: str | None = None
    is_never_resent: bool = False
    """Whether its sender is told of success whatever the outcome, as Personalizer's clients are."""
    result: Any = None
    batch: object = None


@dataclass(slots=True)
class ActivationWrite:
    id: str
    result: Any = None
    batch: object = None


Write = DecisionWrite | RewardWrite | ActivationWrite
_Write = TypeVar("_Write", bound=Write)


def as_batch(writes: list[_Write]) -> list[_Write]:
    """Make one caller's writes a *batch*, of which none is stored if one is refused."""
    if len(writes) > 1:
        batch = object()
        for write in writes:
            write.batch = batch
    return writes


def result_of(write: Write) -> Any:
    """Return the result of a committed write, or raise its error."""
    result = write.result
    if result is None:
        raise UnavailableError("the commit was interrupted; try again")
    if not isinstance(result, Exception):
        return result
    if isinstance(result, Error):
        # A whole group shares one error, and an exception that is raised again grows its traceback.
        raise type(result)(*result.args) from result
    raise result
