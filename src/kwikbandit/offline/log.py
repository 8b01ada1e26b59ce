"""`Log`: past decisions with their rewards, and the record of how they were read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import Any

import numpy as np
import polars as pl

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import number
from kwikbandit.core.decision import ActionId, Batch
from kwikbandit.core.errors import InputError
from kwikbandit.offline.executors import prefetched
from kwikbandit.offline.fingerprints import MAX_FINGERPRINTS, Fingerprint, Fingerprinter, merged
from kwikbandit.offline.ordering import arranged, by_time
from kwikbandit.offline.partitions import MEMORY_BUDGET, Partition, Spool, Summary
from kwikbandit.offline.rows import Rows, from_json, share_types
from kwikbandit.offline.subjects import ROW, subject_keys
from kwikbandit.offline.weighting import Weighting, choose_weighting
from kwikbandit.processes import polars_threads
from kwikbandit.tables import BadRow
from kwikbandit.tables.chunk import CHUNK_ROWS

_NAMED = 12
_PERIODS = 64
"""A log with times is learned in this many batches, so that a model can follow what drifts."""
_LEAST_BATCH = 128
_PART_BYTES = 1 << 24


@dataclass(frozen=True)
class Columns:
    """What became of each column of a log's source.

    Attributes:
        roles: The column that gave each role, such as "action" or "reward".
        context: The columns that form the context.
        action_features: The columns that describe the action taken.
        left_out: Every other column, with the reason why it is not used.
        kinds: How a model reads each column of the context, such as "number" or "category".

    Examples:
        >>> log = kb.read_log({"age": [31, 58], "item": ["cap", "boots"], "click": [0, 1]})
        >>> log.columns.roles, log.columns.kinds
        ({'action': 'item', 'reward': 'click'}, {'age': 'number'})
    """

    roles: dict[str, str] = field(default_factory=dict)
    context: tuple[str, ...] = ()
    action_features: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """Where a log came from, and what was found while it was read."""

    name: str
    columns: Columns = field(default_factory=Columns)
    action_features: dict[ActionId, Any] = field(default_factory=dict)
    skipped: int = 0
    bad_rows: tuple[BadRow, ...] = ()
    unfinished: int = 0
    late: int = 0
    """How many rows of an export had a reward after their window closed."""
    partitioned: bool = False
    subject: str | None = None
    """The field that names who keeps one action over many rows. See `offline.subjects`."""
    split_has_changed: bool = False
    """Whether the actions' shares differ between periods by more than the probabilities allow."""
    sides: dict[str, int] = field(default_factory=dict)
    """For each split that led to this log, 0 if it was the early side and 1 if the late one."""


class Log:
    """Past decisions with their rewards, as `read_log` returns them.

    A log never changes, and its rows need not fit in memory. `len` gives the number of rows, and printing
    it shows what became of each column.

    Examples:
        >>> log = kb.read_log({"item": ["cap", "boots", "cap", "boots"], "click": [0, 1, 0, 0]})
        >>> len(log), log.actions, log.mean_reward
        (4, ['boots', 'cap'], 0.25)
    """

    def __init__(self, partitions: Sequence[Partition], origin: Origin) -> None:
        self.partitions = [partition for partition in partitions if partition.summary.rows]
        self.origin = origin
        self.summary = Summary.total(partition.summary for partition in self.partitions)
        self._fingerprint: dict[str, Any] | None = None

    def __len__(self) -> int:
        return self.summary.rows

    def parts(self) -> Iterator[Any]:
        """Internal: yield the log as values that each fit in memory, to be sent to another process."""
        yield self.origin, len(self.partitions)
        for partition in self.partitions:
            # Loading may take Polars' threads, so it is left to the side that has them.
            yield partition if polars_threads.are_lost() else partition.loaded()

    @classmethod
    def from_parts(cls, parts: Iterator[Any]) -> "Log":
        """Internal: rebuild a log from what `parts` yielded."""
        (origin, count), spool = next(parts), Spool()
        partitions = [spool.keep(partition.load(), partition.summary) for partition in islice(parts, count)]
        spool.finish()
        return cls(partitions, origin)

    @cached_property
    def actions(self) -> list[ActionId]:
        """Every action that was taken, sorted."""
        return sorted(self.summary.actions, key=lambda action: (isinstance(action, str), action))

    @property
    def columns(self) -> Columns:
        """What became of each column of the source."""
        return self.origin.columns

    @property
    def skipped(self) -> int:
        """How many bad rows of the source were skipped."""
        return self.origin.skipped

    @property
    def bad_rows(self) -> tuple[BadRow, ...]:
        """The first hundred of the skipped rows, each with its line and its problem."""
        return self.origin.bad_rows

    @property
    def unfinished(self) -> int:
        """How many rows the source marks as having no outcome, such as open decisions."""
        return self.origin.unfinished

    @property
    def has_probabilities(self) -> bool:
        """Whether the log says with which probability each action was taken."""
        return not math.isnan(self.summary.least_probability)

    @property
    def mean_reward(self) -> float:
        """The mean reward of a decision, with counts and sampling weights taken into account."""
        return self.summary.reward / self.summary.weight

    @property
    def first_position(self) -> int:
        """Internal: the number that the log gives to the first slot, which is 0 or 1."""
        return 0 if 0 in self.summary.positions else 1

    @property
    def may_be_chronological(self) -> bool:
        """Internal: whether the rows may be in the order of the decisions."""
        return self.summary.chronological and not self.summary.sorted_by_outcome

    def with_source_order(self) -> "Log":
        """Internal: number the rows, if they have no times and their order may stand in for those."""
        if self.summary.timed or not self.may_be_chronological:
            return self
        starts = accumulate((partition.summary.rows for partition in self.partitions), initial=0)
        pairs = zip(self.partitions, starts, strict=False)
        return Log(
            [partition.viewed(partial(_with_source_order, start)) for partition, start in pairs], self.origin
        )

    def rearranged(self) -> "Log":
        """Internal: return the same rows by subject if there is one, or else by time, or else shuffled."""
        subject = self.origin.subject
        key = partial(subject_keys, subject) if subject else by_time if self.summary.timed else None
        parts = arranged(
            self.with_source_order().partitions, key, self._part_rows, whole_keys=subject is not None
        )
        return Log(Spool().keep_all(parts), self.origin)

    @property
    def _part_rows(self) -> int:
        return max(256, min(CHUNK_ROWS, _PART_BYTES * len(self) // self.summary.size_in_bytes))

    def split(self, share: float = 0.5) -> tuple["Log", "Log"]:
        """Split the log in two, to fit on one part and evaluate on the other.

        A log with times is split at a time. Without times the rows are dealt at random, in a way that does
        not depend on their order. The slots of a request, and the rows of a subject, stay together.

        Args:
            share: The share of the rows in the first part, between 0 and 1.

        Returns:
            The earlier part and the later part.

        Raises:
            InputError: If a part would be empty, or the log is a table of totals.

        Examples:
            >>> table = {"step": [3, 1, 4, 2], "action": ["c", "a", "d", "b"], "reward": [0, 1, 0, 1]}
            >>> past, recent = kb.read_log(table, time="step").split(0.75)
            >>> past.actions, recent.actions
            (['a', 'b', 'c'], ['d'])
        """
        early, late = self._halves(share)
        return early, late

    @polars_threads.needed
    def _halves(self, share: float) -> Iterator["Log"]:
        wanted = round(number("share", share, 0, 1, strict=True) * len(self))
        if self.summary.counted and self.origin.subject is None:
            raise InputError("a table of totals cannot be split by rows; make one table for each period")
        in_order = self.summary.timed and self.may_be_chronological and self.origin.subject is None
        early, late = [], []
        for partition in (self if in_order else self.rearranged()).partitions:
            size = partition.summary.rows
            if wanted >= size:
                early.append(partition)
            elif wanted <= 0:
                late.append(partition)
            else:
                cut = partition.load().next_unit(wanted)
                early.append(partition.cut(0, cut))
                late.append(partition.cut(cut, size))
            wanted -= size
        cut_name = f"{share:g} of {len(self)} rows with rewards of {self.summary.reward:.9g}"
        halves = [
            Log(partitions, replace(self.origin, sides=self.origin.sides | {cut_name: side}))
            for side, partitions in enumerate((early, late))
        ]
        if not all(map(len, halves)):
            raise InputError(f"splitting {len(self)} rows at {share:g} leaves one side empty")
        yield from halves

    @polars_threads.needed
    def to_polars(self) -> pl.DataFrame:
        """Return all rows as a table in memory.

        Returns:
            The columns action, reward, probability and context, and those of weight, count, position,
            candidates and features that the log has. The context is a struct, or else JSON text if the
            source is not a table or a field changes its type.

        Examples:
            >>> log = kb.read_log({"age": [31], "item": ["cap"], "click": [1]}, probability=0.5)
            >>> log.to_polars().to_dicts()
            [{'action': 'cap', 'reward': 1.0, 'probability': 0.5, 'context': {'age': 31}}]
        """
        parts = [partition.load() for partition in self.partitions]
        if any(rows.omits_nulls for rows in parts) or not share_types([rows.contexts for rows in parts]):
            parts = [rows.with_json_contexts() for rows in parts]
        return pl.concat(map(self._frame, parts), how="diagonal_relaxed")

    def _frame(self, rows: Rows) -> pl.DataFrame:
        kinds = set(map(type, self.actions))
        kind = pl.Object if str in kinds and len(kinds) > 1 else pl.Float64 if float in kinds else None
        actions = [rows.distinct[code] for code in rows.codes.tolist()]
        flat = rows.contexts
        columns = {
            "action": pl.Series(actions, dtype=kind),
            "reward": rows.rewards,
            "probability": pl.Series(rows.probabilities).fill_nan(None),
            "context": flat if isinstance(flat, pl.Series) else flat.to_struct() if flat.width else None,
            "weight": rows.weights,
            "count": rows.counts,
            "position": rows.positions,
            "candidates": None if rows.candidates is None else rows.candidates.cast(pl.String),
            "features": None if rows.features is None else rows.features.cast(pl.String),
        }
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def action_catalogue(self) -> dict[ActionId, Any]:
        """Return each action with its latest features, or with None, as `Bandit.add_actions` takes them."""
        logged = {action: from_json(self.summary.actions[action]) for action in self.actions}
        return logged | self.origin.action_features

    def reward_range(self) -> tuple[float, float]:
        """Return the least and the greatest reward."""
        return self.summary.lowest[0], self.summary.highest[0]

    @cached_property
    def weighting(self) -> Weighting | None:
        """Internal: how much each row counts in a fit, or None if each counts once."""
        return choose_weighting(self.partitions, self.summary, self.action_catalogue(), self.first_position)

    @polars_threads.needed
    def training_batches(self) -> Iterator[tuple[Batch, Floats]]:
        """Internal: yield the rows for `Bandit.fit`. A thread prepares each next batch meanwhile."""
        yield from prefetched(self._batches())

    def _batches(self) -> Iterator[tuple[Batch, Floats]]:
        weighting = self.weighting
        # Packing contexts is most of a fingerprint's cost, so it is taken on the way.
        fingerprinter = self._fingerprinter() if self._fingerprint is None else None
        for rows in self._in_learning_order():
            contexts = rows.checked_contexts()
            if fingerprinter is not None:
                fingerprinter.add(rows, contexts)
            batch = rows.batch(contexts, self.first_position)
            batch.weights = None if weighting is None else weighting.of(rows)
            yield batch, rows.rewards
        if fingerprinter is not None:
            self._finish(fingerprinter)

    def _in_learning_order(self) -> Iterator[Rows]:
        if not self.summary.timed:
            return arranged(self.partitions, None, self._part_rows)
        size = min(max(len(self) // _PERIODS, _LEAST_BATCH), self._part_rows)
        large = self.summary.size_in_bytes > MEMORY_BUDGET
        # Partitions that follow each other in time need not be sorted on disk.
        if (
            large
            and self.may_be_chronological
            and all(partition.summary.timed for partition in self.partitions)
        ):
            return (rows for partition in self.partitions for rows in arranged([partition], by_time, size))
        return arranged(self.partitions, by_time, size)

    @polars_threads.needed
    def fingerprint(self) -> Fingerprint:
        """Internal: the record by which these rows are recognised in another log."""
        if self._fingerprint is None:
            fingerprinter = self._fingerprinter()
            for partition in self.partitions:
                rows = partition.load()
                fingerprinter.add(rows, rows.checked_contexts())
            self._finish(fingerprinter)
        assert self._fingerprint is not None
        summary, has_times = self.summary, self.summary.earliest <= self.summary.latest
        return self._fingerprint | {
            "context": list(self.columns.context),
            "sides": self.origin.sides,
            "period": [summary.earliest, summary.latest] if has_times else None,
            "stamped_by": "time" if has_times else "id" if "id" in self.columns.roles else None,
        }

    def fingerprints_with(self, earlier: Sequence[Fingerprint]) -> list[Fingerprint]:
        """Internal: what a model keeps of this log and of those that it was fitted on before."""
        kept = [*earlier, self.fingerprint()]
        if len(kept) <= MAX_FINGERPRINTS:
            return kept
        return [merged(kept[: 1 - MAX_FINGERPRINTS]), *kept[1 - MAX_FINGERPRINTS :]]

    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(by_subject=self.origin.subject not in (None, ROW))

    def _finish(self, fingerprinter: Fingerprinter) -> None:
        for partition in self.partitions:
            fingerprinter.add_runs(partition.load())
        self._fingerprint = fingerprinter.sketches

    def describe(self) -> list[tuple[str, str]]:
        """Return how the source was read, as pairs of a heading and its text."""
        columns = self.columns
        lines = [(role, name) for role, name in columns.roles.items() if role != "context"]
        typed = [
            f"{name} ({columns.kinds[name]})" if name in columns.kinds else name for name in columns.context
        ]
        lines.append(("context", columns.roles.get("context") or _some(typed) or "none"))
        if columns.action_features:
            lines.append(("action features", _some(columns.action_features)))
        lines += [("left out", f"{name}: {reason}") for name, reason in columns.left_out.items()]
        if self.skipped:
            line, problem = self.bad_rows[0]
            lines.append(("skipped", f"{self.skipped:,} bad rows; the first is line {line}: {problem}"))
        if self.unfinished:
            lines.append(("passed over", f"{self.unfinished:,} rows that are marked as having no outcome"))
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Return how the source was read, as data that can be written as JSON."""
        counts = {"rows": len(self), "skipped": self.skipped, "unfinished": self.unfinished}
        return {"name": self.origin.name, **counts, "columns": asdict(self.columns)}

    def __repr__(self) -> str:
        title = f"{self.origin.name}: {len(self):,} rows, {len(self.actions):,} actions"
        title += f", {self.summary.plays:,.0f} decisions" if self.summary.counted else ""
        return "\n".join([title, *(f"  {heading:<16}{text}" for heading, text in self.describe())])


def _with_source_order(start: int, rows: Rows) -> Rows:
    indices = np.arange(start, start + len(rows), dtype=float)
    return replace(rows, source_order=indices) if rows.source_order is None else rows


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
