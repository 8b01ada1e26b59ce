"""Decisions, rewards and activations, stored many to a transaction and answered once it commits."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from kwikbandit.core.errors import Error, InputError, brief
from kwikbandit.loop import journal
from kwikbandit.loop.database import Database, Session
from kwikbandit.loop.drivers import Row, values
from kwikbandit.loop.errors import UnavailableError
from kwikbandit.loop.records import Record, Timing, read_record, slot_id, to_json
from kwikbandit.loop.state import State, lock_state, update_state

MAX_RECEIPTS = 1000


class Outcome(StrEnum):
    """What became of a reward or an activation."""

    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    LATE = "late"
    UNKNOWN = "unknown"


class Decide:
    """Decisions to store under one id. If a caller's own id is there already, `records` become those."""

    __slots__ = (
        "active",
        "answer",
        "batch",
        "id",
        "later",
        "own_id",
        "problem",
        "records",
        "revision",
        "texts",
    )

    def __init__(self, decision_id: str, own_id: bool, active: bool, revision: int | None) -> None:
        self.id, self.own_id, self.active = decision_id, own_id, active
        self.revision = revision
        """That of the model which decided. None stores the decisions whatever has changed since."""
        self.later = 0
        """How many decisions come after these in their batch, which needs room as a whole."""
        self.records: list[Record] = []
        self.texts: list[str] = []
        self.problem: InputError | None = None
        """Why there are no records. It stands unless the request proves to be a retry, or stale."""
        self.answer: Any = None
        self.batch: object = None


@dataclass(slots=True)
class Reward:
    id: str
    value: float
    receipt: str | None = None
    answer: Any = None
    batch: object = None


@dataclass(slots=True)
class Activate:
    id: str
    answer: Any = None
    batch: object = None


Write = Decide | Reward | Activate
_Write = TypeVar("_Write", bound=Write)
STALE = "stale"
"""The answer to decisions made before a change that their maker had not seen."""


@dataclass(slots=True)
class _Open:
    """The columns of a decision that rewards need."""

    id: str
    seq: int
    time: float
    slots: int
    active: int
    timing: int
    fallback: float | None
    reward: float | None
    receipts: str | None


class _WrongBatchError(Exception):
    """Undoes a transaction in which a batch was stored in part."""

    def __init__(self, batch: object, cause: InputError) -> None:
        self.batch, self.cause = batch, cause


def as_batch(writes: list[_Write]) -> list[_Write]:
    """Tie writes together, so that none is stored if one proves to be wrong."""
    batch = object() if len(writes) > 1 else None
    for write in writes:
        write.batch = batch
    return writes


def commit(database: Database, name: str, writes: Sequence[Write]) -> bool:
    """Set each write's `answer`, which may be an `Error`. Returns whether there is more to learn at once."""
    while writes:
        try:
            return _commit_all(database, name, writes)
        except _WrongBatchError as wrong:
            _refuse([write for write in writes if write.batch is wrong.batch], wrong.cause)
            writes = [write for write in writes if write.batch is not wrong.batch]
        except Error as error:
            _refuse(writes, error)
            break
    return False


def _commit_all(database: Database, name: str, writes: Sequence[Write]) -> bool:
    with database.transaction() as session:
        group = _Group(session, lock_state(session, name))
        answers = group.store(writes)
        for write in writes:
            if write.batch and isinstance(answers[id(write)], InputError):
                raise _WrongBatchError(write.batch, answers[id(write)])
    for write in writes:
        write.answer = answers[id(write)]
    return bool(group.arrivals)


def _refuse(writes: Sequence[Write], error: Error) -> None:
    for write in writes:
        write.answer = error


class _Group:
    """One transaction. New decisions go in first, so a reward may share it with its decision."""

    def __init__(self, session: Session, state: State) -> None:
        self.session, self.state, self.settings = session, state, state.settings
        self.found: dict[str, _Open] = {}
        self.edited: dict[int, _Open] = {}
        self.arrivals: list[int] = []
        self.full = False
        self.counts: Counter[Outcome] = Counter()

    def store(self, writes: Sequence[Write]) -> dict[int, Any]:
        state = self.state
        decides = [write for write in writes if isinstance(write, Decide)]
        others = [write for write in writes if not isinstance(write, Decide)]
        rows: dict[str, Row] = {}
        self._find([slot_id(w.id, n) for w in decides if w.own_id for n in range(len(w.texts) or 1)])
        answers = {id(write): self._decide(write, rows) for write in decides}
        self.session.insert("kwik_decisions", list(rows.values()))
        changes = {"head": state.head + len(rows)} if rows else {}
        if others:
            self._find([write.id for write in others])
            for write in others:
                answers[id(write)] = self._reward(write) if type(write) is Reward else self._activate(write)
            self._write_edits()
            changes |= {outcome.value: getattr(state, outcome) + n for outcome, n in self.counts.items()}
            changes |= journal.append_lessons(self.session, state, [(seq, seq, 1) for seq in self.arrivals])
        if changes:
            update_state(self.session, state, **changes)
        return answers

    def _find(self, ids: list[str]) -> None:
        wanted = [each for each in dict.fromkeys(ids) if each not in self.found]
        for chunk in self.session.driver.chunks(wanted):
            # The subquery hides the number: PostgreSQL would scan a bandit that its statistics lack.
            rows = self.session.run(
                "SELECT id, seq, time, slots, active, timing, fallback, reward, receipts FROM kwik_decisions "
                f"WHERE bandit = (SELECT ?) AND id IN ({','.join('?' * len(chunk))})",
                self.state.number,
                *chunk,
            )
            self.found.update((row[0], _Open(*row)) for row in rows)

    def _decide(self, write: Decide, rows: dict[str, Row]) -> Any:
        state, settings = self.state, self.settings
        if write.own_id and (write.id in self.found or write.id in rows):
            return self._stored(write.id, rows)
        if write.revision is not None and write.revision != state.revision:
            return STALE
        if write.problem is not None:
            return write.problem
        count = len(write.texts)
        self.full |= state.head + len(rows) + count + write.later - state.closed > settings.max_open
        if self.full:
            return UnavailableError(
                f"the bandit has reached its limit of {settings.max_open:,} open decisions; "
                "wait for windows to close, shorten reward_window or raise max_open"
            )
        ids = [slot_id(write.id, slot) for slot in range(count)]
        for clash in ids[1:]:
            if clash in self.found or clash in rows:
                return InputError(f"a slot needs the id {brief(clash)}, which is taken; use another id")
        timing = int(Timing.NEVER if settings.mode == "logging" else Timing.AT_CLOSE)
        for each, record, text in zip(ids, write.records, write.texts, strict=True):
            rows[each] = (
                state.head + len(rows) + 1, state.number, each, state.now, count, int(record.known),
                int(write.active), timing, settings.default_reward, None, None, text,
            )  # fmt: skip
            count = 1
        return write.records

    def _stored(self, decision_id: str, rows: dict[str, Row]) -> list[Record]:
        if decision_id in rows:
            slots = range(rows[decision_id][4])
            return [read_record(rows[slot_id(decision_id, slot)][-1]) for slot in slots]
        first = self.found[decision_id]
        stored = self.session.run(
            "SELECT record FROM kwik_decisions WHERE seq >= ? AND seq < ? ORDER BY seq",
            first.seq,
            first.seq + first.slots,
        )
        return [read_record(text) for (text,) in stored]

    def _reward(self, write: Reward) -> Outcome | Error:
        row = self.found.get(write.id)
        outcome = Outcome.UNKNOWN if row is None else self._join(row, write)
        if isinstance(outcome, Outcome):
            self.counts[outcome] += 1
        return outcome

    def _join(self, row: _Open, write: Reward) -> Outcome | Error:
        aggregation, rewards = self.settings.aggregation, self.state.recipe.rewards
        receipts = json.loads(row.receipts) if row.receipts and write.receipt else []
        final = aggregation == "first" or row.timing == Timing.ON_ARRIVAL
        if (row.reward is not None and final) or write.receipt in receipts:
            return Outcome.DUPLICATE
        if self._is_closed(row):
            return Outcome.LATE
        if len(receipts) >= MAX_RECEIPTS:
            return InputError(f"a decision takes at most {MAX_RECEIPTS:,} rewards with receipts")
        if row.reward is None:
            row.reward = write.value
        elif aggregation == "max":
            row.reward = max(row.reward, write.value)
        else:
            row.reward = min(max(row.reward + write.value, rewards.low), rewards.high)
        if write.receipt:
            row.receipts = to_json([*receipts, write.receipt])
        self._edit(row)
        return Outcome.ACCEPTED

    def _activate(self, write: Reward | Activate) -> Outcome:
        first = self.found.get(write.id)
        if first is None:
            return Outcome.UNKNOWN
        ids = [slot_id(first.id, slot) for slot in range(first.slots)]
        self._find(ids)
        waiting = [self.found[each] for each in ids if each in self.found and not self.found[each].active]
        if not waiting:
            return Outcome.DUPLICATE
        if self._is_closed(first):
            return Outcome.LATE
        for row in waiting:
            row.active = 1
            self._edit(row)
        return Outcome.ACCEPTED

    def _is_closed(self, row: _Open) -> bool:
        return row.seq <= self.state.closed or self.state.now >= row.time + self.settings.reward_window

    def _edit(self, row: _Open) -> None:
        self.edited[row.seq] = row
        # Only where silence is skipped may a reward go ahead: otherwise clicks would outrun non-clicks.
        settled = row.fallback is None and row.reward is not None and self.settings.aggregation == "first"
        if settled and row.active and row.timing == Timing.AT_CLOSE:
            row.timing = int(Timing.ON_ARRIVAL)
            self.arrivals.append(row.seq)

    def _write_edits(self) -> None:
        edits = [(row.seq, row.active, row.timing, row.reward, row.receipts) for row in self.edited.values()]
        for chunk in self.session.driver.chunks(edits):
            clause, parameters = values(chunk)
            self.session.send(
                "UPDATE kwik_decisions SET active = e.column2, timing = e.column3, receipts = e.column5, "
                f"reward = CAST(e.column4 AS DOUBLE PRECISION) FROM ({clause}) AS e WHERE seq = e.column1",
                *parameters,
            )
