"""Checks that need the whole log, since the first rows of a sorted file are not like the rest."""

from collections.abc import Collection
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.column_roles import ReadOptions, find_column
from kwikbandit.offline.formats.fields import FieldChoice
from kwikbandit.offline.leaks import CAME_AFTER, find_leaks, split_has_changed
from kwikbandit.offline.log import Log
from kwikbandit.offline.ordering import sampled
from kwikbandit.offline.partitions import Spool
from kwikbandit.offline.rows import Rows
from kwikbandit.offline.subjects import find_subject, subject_keys, subject_values
from kwikbandit.tables.cells import plain_spelling

_SAMPLED_ROWS = 65_536
_SAMPLED_BYTES = 1 << 24


def check_spelling(log: Log) -> None:
    """Refuse ids that differ only in case or spacing, as typing and merging files leave them."""
    spellings: dict[str, str] = {}
    for action in log.actions:
        if isinstance(action, str) and action not in log.origin.action_features:
            plain = plain_spelling(action).casefold()
            if (other := spellings.setdefault(plain, action)) != action:
                column = log.columns.roles["action"]
                raise InputError(
                    f"column {brief(column)} has both {brief(other)} and {brief(action)}, "
                    "which differ only in case, spacing, Unicode form or a last stop; spell them alike, "
                    f"or keep them apart with text=[{brief(column)}] (--text)"
                )


def with_whole_log_checks(
    log: Log, options: ReadOptions, fields: FieldChoice, executor: Executor | None
) -> Log:
    """Return the log with its subject found, and without leaks and unwanted fields."""
    size = min(_SAMPLED_ROWS, max(_SAMPLED_BYTES * len(log) // log.summary.size_in_bytes, 2000))
    sample, columns = sampled(log.partitions, size, executor), log.columns
    subject = find_subject(sample) if options.subject is None else _asked_subject(sample, options.subject)
    draws = np.ones(len(sample)) if sample.counts is None else sample.counts
    if subject is not None:
        draws = pl.Series(subject_keys(subject, sample)).is_first_distinct().to_numpy().astype(float)
    declared = {find_column(columns.context, name) for name in (*(options.context or ()), *options.free_text)}
    leaks = find_leaks(sample, set(columns.context) - declared - {subject}, draws)
    if leaks.get(time := columns.roles.get("time", "")) == CAME_AFTER:
        del leaks[time]
    partitions = log.partitions
    if leaks or subject is not None:
        partitions = [partition.viewed(partial(_without, set(leaks), subject)) for partition in partitions]
    if fields:
        partitions = Spool().keep_all(fields.apply(partition.load()) for partition in partitions)
        fields.check_names()
    columns = replace(
        columns,
        roles=columns.roles if subject is None else columns.roles | {"subject": subject},
        context=tuple(name for name in columns.context if name not in leaks),
        left_out=columns.left_out | leaks | dict.fromkeys(fields.ignore, "as asked"),
        kinds={name: kind for name, kind in columns.kinds.items() if name not in leaks},
    )
    changed = split_has_changed(sample, draws)
    return Log(partitions, replace(log.origin, columns=columns, subject=subject, split_has_changed=changed))


def _asked_subject(sample: Rows, name: str) -> str:
    if sample.subjects is not None:
        return sample.subjects.name
    if subject_values(sample, name).null_count() == len(sample):
        raise InputError(f"there is no column {brief(name)} for the subject, nor such a field in the context")
    return name


def _without(leaks: Collection[str], subject: str | None, rows: Rows) -> Rows:
    """Drop these columns, and set the subject aside, where no choice of fields can lose it."""
    if subject is not None:
        rows = replace(rows, subjects=subject_values(rows, subject).alias(subject))
    if isinstance(rows.contexts, pl.DataFrame):
        rows = replace(rows, contexts=pl.DataFrame([it for it in rows.contexts if it.name not in leaks]))
    return rows
