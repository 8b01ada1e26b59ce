"""A row of the log: its id, when it is learned, and the `Decision` that it stands for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from kwikbandit.core import codec
from kwikbandit.core.context import Context
from kwikbandit.core.decision import Decision
from kwikbandit.core.errors import InputError, brief
from kwikbandit.loop.database import Session
from kwikbandit.loop.drivers import Row, placeholders, values
from kwikbandit.loop.formats import DecisionRecord, read_record

MAX_ID = 256
_ISSUED_ID = re.compile(r"[0-9a-f]{16}-([0-9a-f]{8,11})(?:#([0-9]{1,4}))?")
_TAG_JSON = f'"{codec.TAG}"'
_FLOAT_COLUMNS = ("reward", "total", "late_reward")


class Timing:
    """The values of the column `timing`, which says when a decision is learned."""

    AT_CLOSE: Final = 0
    """When its reward window closes."""
    ON_ARRIVAL: Final = 1
    """It was learned when its reward arrived, as there was no default reward to wait for."""
    NEVER: Final = 2
    """It was made in logging mode."""
    ERASED: Final = 3
    RETRACTED: Final = 4
    """It was erased after its window had closed, so the journal counts it, but there is nothing to learn."""


@dataclass(slots=True, eq=False, repr=False)
class StoredDecision(Decision):
    """A decision that is on disk. Its id may be the caller's own."""

    id: str = ""
    """This is a field, so that libraries that turn dataclasses into JSON write it."""
    removed: bool = False
    """Whether this answers a retry with an action that has been removed since."""


def decision_of(
    record: DecisionRecord, decision_id: str = "", removed: bool = False, *, is_encoded: bool = True
) -> StoredDecision:
    """Build the decision of a record. Without `is_encoded`, its values are known to be plain JSON."""
    action, memo, context, features = record.action, record.memo, record.context, record.features
    if is_encoded:
        action, memo, context, features = map(codec.decode, (action, memo, context, features))
    return StoredDecision(
        action,
        record.probability,
        record.estimate,
        record.known,
        memo,
        # The model packs these when it learns the decision.
        Context(context, b""),
        None if features is None else Context(features, b""),
        record.position,
        decision_id,
        0,
        record.model_version,
        record.assignment and record.assignment.with_baseline(codec.decode),
        decision_id,
        removed,
    )


def has_tags(record_json: str) -> bool:
    """Whether a record may hold values that `codec` has to decode."""
    return _TAG_JSON in record_json


def read_decision(record_json: str) -> StoredDecision:
    """Build the decision of a stored record, to be learned."""
    return decision_of(read_record(record_json), is_encoded=has_tags(record_json))


def check_id(name: str, value: Any, limit: int = MAX_ID) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= limit or not value.isprintable():
        raise InputError(f"{name} must be a string of 1 to {limit} printable characters, not {brief(value)}")
    return value


def new_id_prefix() -> str:
    """Return a random prefix, which tells a decision from one of the same number that a failover lost."""
    return os.urandom(8).hex()


def issued_id(prefix: str, number: int) -> str:
    """Return the id of a bandit's n-th decision. It says where the row is, so it needs no index."""
    return f"{prefix}-{number:08x}"


def number_in(decision_id: str) -> int | None:
    """Return the number of the decision or slot that has this id, if `issued_id` could have made it."""
    issued = _ISSUED_ID.fullmatch(decision_id)
    return int(issued[1], 16) + int(issued[2] or 0) if issued else None


def slot_id(decision_id: str, slot: int) -> str:
    """Return a slot's id. The first slot has the request's id, and later ones add their number."""
    return f"{decision_id}#{slot}" if slot else decision_id


def update_decisions(session: Session, columns: Sequence[str], rows: list[Row]) -> None:
    """Set columns in the log. Each row is a seq, then a value for each of `columns`."""
    if len({row[1:] for row in rows}) == 1:
        # Clicks mostly come to this, which costs half as much as a join.
        assignments = ", ".join([f"{column} = ?" for column in columns])
        for seqs in session.driver.chunks([row[0] for row in rows]):
            sql = f"UPDATE kwik_decisions SET {assignments} WHERE seq IN {placeholders(len(seqs))}"
            session.send(sql, *rows[0][1:], *seqs)
        return
    # PostgreSQL would take a column of nulls for text.
    assignments = ", ".join(
        f"{column} = CAST(edit.column{n} AS DOUBLE PRECISION)"
        if column in _FLOAT_COLUMNS
        else f"{column} = edit.column{n}"
        for n, column in enumerate(columns, 2)
    )
    for chunk in session.driver.chunks(rows):
        clause, parameters = values(chunk)
        sql = f"UPDATE kwik_decisions SET {assignments} FROM ({clause}) AS edit WHERE seq = edit.column1"
        session.send(sql, *parameters)
