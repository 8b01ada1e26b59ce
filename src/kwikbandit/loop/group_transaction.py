"""The transaction that stores a group of decisions, rewards and activations."""

from collections.abc import Sequence
from typing import Any

from kwikbandit.core.errors import Error, InputError, brief
from kwikbandit.loop import window_clock
from kwikbandit.loop.database import Database, Session
from kwikbandit.loop.drivers import Row
from kwikbandit.loop.errors import UnavailableError
from kwikbandit.loop.formats import DecisionRecord, read_record
from kwikbandit.loop.records import Timing, issued_id, new_id_prefix, slot_id
from kwikbandit.loop.reward_join import RewardJoin
from kwikbandit.loop.rule_counters import StoredCounters
from kwikbandit.loop.state import SEQ_BITS, State, lock_if_unchanged, lock_state, update_state
from kwikbandit.loop.writes import STALE, DecisionWrite, Write
from kwikbandit.rules.counters import Draft

_COLUMNS = (
    "(record, slots, id, seq, known, active, indexed_id, exposure, bandit, time, clock, timing, fallback)"
)
_RECORD, _SLOTS = 0, 1
"""Places in a row of those columns."""


class _BatchRefusedError(Exception):
    """Rolls back a transaction in which a batch (see `writes.as_batch`) was stored only in part."""

    def __init__(self, batch: object, cause: Exception) -> None:
        self.batch, self.cause = batch, cause


class GroupStore:
    """Commits one bandit's groups, one at a time."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._last_state: State | None = None
        """The bandit's row as the last commit left it."""
        self._is_only_writer = False
        """Whether the last commit found the row as the one before had left it."""

    def commit(self, writes: Sequence[Write], deadline: float) -> bool:
        """Set each write's result, which may be an error. Returns whether the journal got new examples."""
        while writes:
            try:
                return self._commit_all(writes, deadline)
            except _BatchRefusedError as wrong:
                _fail([write for write in writes if write.batch is wrong.batch], wrong.cause)
                writes = [write for write in writes if write.batch is not wrong.batch]
            except Error as error:
                _fail(writes, error)
                break
        return False

    def _commit_all(self, writes: Sequence[Write], deadline: float) -> bool:
        with self._database.transaction(deadline) as session:
            before = self._lock(session)
            results, after = GroupTransaction(session, before).store(writes)
            for write, result in results:
                if write.batch and isinstance(result, Exception):
                    raise _BatchRefusedError(write.batch, result)
        # Only now are the results true.
        for write, result in results:
            write.result = result
        self._last_state = after
        return after.position != before.position

    def _lock(self, session: Session) -> State:
        """Lock the bandit's row. Its many columns are read only if another writer may have changed them."""
        last = self._last_state
        if last is not None and self._is_only_writer and (state := lock_if_unchanged(session, last)):
            return state
        state = lock_state(session, self._name)
        self._is_only_writer = last is None or last.row_version == state.row_version
        return state


def _fail(writes: Sequence[Write], error: Exception) -> None:
    for write in writes:
        write.result = error


class GroupTransaction:
    """Stores one group. New decisions go in first, so a reward may share the group of its decision."""

    def __init__(self, session: Session, state: State) -> None:
        self._session, self._state, self._settings = session, state, state.settings
        self._changes = window_clock.tick(state)
        """What is to be written to the bandit's row."""
        self._rows: dict[str, Row] = {}
        """The new rows of the log, by id."""
        self._id_prefix, self._exposure, self._is_full = "", state.exposure, False
        self._counters: StoredCounters | None = None
        self._reward_join: RewardJoin | None = None

    @property
    def _join(self) -> RewardJoin:
        """A group of plain decisions never needs this."""
        self._reward_join = self._reward_join or RewardJoin(self._session, self._state)
        return self._reward_join

    def store(self, writes: Sequence[Write]) -> tuple[list[tuple[Write, Any]], State]:
        """Return each write with its result, and the bandit's row as it will be after the commit."""
        decisions = [write for write in writes if isinstance(write, DecisionWrite)]
        own_ids = [write for write in decisions if write.has_own_id]
        results = self._store_decisions(decisions, own_ids) if decisions else []
        if own_ids or len(decisions) < len(writes):
            feedback = [write for write in writes if not isinstance(write, DecisionWrite)]
            join = self._join
            join.find([write.id for write in feedback])
            results += [(write, join.join(write)) for write in feedback]
            self._changes |= join.store()
        row_version = update_state(self._session, self._state, **self._changes)
        return results, self._state.replace(row_version=row_version, **self._changes)

    def _store_decisions(
        self, writes: list[DecisionWrite], with_own_ids: list[DecisionWrite]
    ) -> list[tuple[Write, Any]]:
        state, changes, self._id_prefix = self._state, self._changes, new_id_prefix()
        if with_own_ids:
            self._join.find(_slot_ids(with_own_ids))
        results: list[tuple[Write, Any]] = [(write, self._add_rows(write)) for write in writes]
        self._session.insert("kwik_decisions", list(self._rows.values()), _COLUMNS)
        changes["head"] = state.head + len(self._rows)
        if self._exposure != state.exposure:
            changes["exposure"] = self._exposure
        if self._counters is not None:
            self._counters.store(self._session)
        if with_own_ids:
            changes["own_ids"] = 1
            self._join.join_early_calls([each for each in _slot_ids(with_own_ids) if each in self._rows])
        return results

    def _add_rows(self, write: DecisionWrite) -> Any:
        """Add a row for each of a request's slots, if it is new and valid. Returns the write's result."""
        state, settings, rows = self._state, self._settings, self._rows
        if write.revision is not None and write.revision != state.revision:
            return STALE
        write.is_retry = write.has_own_id and self._is_taken(write.id)
        if write.is_retry:
            return self._stored_records(write.id)
        counts, earlier = None, write.decided_under
        if earlier is None or earlier.ignore != settings.ignore or settings.rules.needs_counters:
            try:
                counts = self._decide_under_lock(write)
            except self._session.driver.failure:
                raise
            except Exception as error:
                # A user's own function may raise anything, and that must not fail the rest of the group.
                return error
        if refusal := write.error or self._refusal(write):
            return refusal
        seq, slots = state.head + len(rows), len(write.records)
        if not write.has_own_id:
            write.id = issued_id(self._id_prefix, seq + 1 - (state.number << SEQ_BITS))
        timing = Timing.NEVER if settings.mode == "logging" else Timing.AT_CLOSE
        for slot, record in enumerate(write.records):
            row_id = slot_id(write.id, slot)
            rows[row_id] = (
                write.records_json[slot], 1 if slot else slots, row_id, seq + 1 + slot, int(record.known),
                int(write.is_shown), int(write.has_own_id), self._exposure,
                state.number, state.now, self._changes["clock"], timing, settings.default_reward,
            )  # fmt: skip
            if record.assignment:
                self._exposure += record.assignment.exposure
        if counts is not None:
            counts.commit()
        return write.records

    def _refusal(self, write: DecisionWrite) -> Error | None:
        """Return the reason, if there is one, why the log cannot take these decisions."""
        state, slots, max_open = self._state, len(write.records), self._settings.max_open
        self._is_full |= state.head + len(self._rows) + slots - state.closed > max_open
        if self._is_full:
            return UnavailableError(
                f"the bandit has reached its limit of {max_open:,} open decisions; "
                "wait for windows to close, shorten reward_window or raise max_open"
            )
        if write.has_own_id and slots > 1:
            later_ids = _slot_ids([write])[1:]
            self._join.find(later_ids)
            for taken in filter(self._is_taken, later_ids):
                return InputError(f"a slot needs the id {brief(taken)}, which is taken; use another id")
        return None

    def _is_taken(self, decision_id: str) -> bool:
        return decision_id in self._rows or decision_id in self._join.found

    def _decide_under_lock(self, write: DecisionWrite) -> Draft:
        """Decide with the stored counters and settings, and return the counts to keep if it is stored.

        Caps must narrow the offer before the draw. Rejecting a drawn action would falsify its probability.
        """
        self._counters = self._counters or StoredCounters(self._session, self._state)
        counts = self._counters.draft()
        with write.replica.model._using_counters(counts):
            write.decide(self._settings)
        return counts

    def _stored_records(self, decision_id: str) -> list[DecisionRecord]:
        if decision_id in self._rows:
            slots = range(self._rows[decision_id][_SLOTS])
            return [read_record(self._rows[slot_id(decision_id, slot)][_RECORD]) for slot in slots]
        first = self._join.found[decision_id]
        sql = "SELECT record FROM kwik_decisions WHERE seq >= ? AND seq < ? ORDER BY seq"
        return [read_record(text) for (text,) in self._session.run(sql, first.seq, first.seq + first.slots)]


def _slot_ids(writes: list[DecisionWrite]) -> list[str]:
    """Return the distinct ids of these requests' slots. One that is not yet decided counts as one slot."""
    ids = (slot_id(write.id, slot) for write in writes for slot in range(len(write.records) or 1))
    return list(dict.fromkeys(ids))
