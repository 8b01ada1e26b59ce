"""`read_log`: read and check any source once, and return it as a `Log`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from kwikbandit.catalogue.ids import action_ids
from kwikbandit.catalogue.reading import read_features
from kwikbandit.core.checks import flag, number
from kwikbandit.core.decision import ActionId
from kwikbandit.core.errors import InputError, brief
from kwikbandit.features.tables import as_polars, is_table
from kwikbandit.offline.executors import InProcess, map_in_order, prefetched
from kwikbandit.offline.formats import sources, wide
from kwikbandit.offline.formats.column_roles import ReadOptions, find_column
from kwikbandit.offline.formats.dsjson_regular import parse_dsjson
from kwikbandit.offline.formats.events import gather
from kwikbandit.offline.formats.fields import FieldChoice
from kwikbandit.offline.formats.options import column_names, known_split
from kwikbandit.offline.formats.planning import Plan, bandit_names, late_rewards
from kwikbandit.offline.formats.request_boundaries import AlignedSlice, whole_requests
from kwikbandit.offline.formats.tabular import MISSING_REWARD, Layout
from kwikbandit.offline.formats.vw_text import parse_text
from kwikbandit.offline.formats.wide_margins import SummaryRowCheck
from kwikbandit.offline.log import Columns, Log, Origin
from kwikbandit.offline.partitions import MEMORY_BUDGET, Partition, Spool
from kwikbandit.offline.summary_rows import check_summary_rows
from kwikbandit.offline.whole_log_checks import check_spelling, with_whole_log_checks
from kwikbandit.processes import polars_threads
from kwikbandit.tables import BadRow, Chunk, read_table, scan_table
from kwikbandit.tables.files import as_path
from kwikbandit.tables.parquet import ParquetSlice, parquet_slices
from kwikbandit.tables.text import text_blocks

_BAD_ROWS_KEPT = 100
_BAD_ROWS_SHOWN = 5
_NO_CLICK = "If an empty reward means no click, give default_reward=0 (--default-reward 0)."
_VW_ROLES = {"reward": "minus the cost in the label", "context": "the shared features"}


@polars_threads.needed
def read_log(
    source: Any,
    *,
    action: str | None = None,
    reward: str | Sequence[str] | None = None,
    loss: str | None = None,
    default_reward: float | None = None,
    probability: str | float | Mapping[ActionId, float] | None = None,
    count: str | None = None,
    trials: str | None = None,
    weight: str | None = None,
    subject: str | None = None,
    context: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    position: str | None = None,
    request: str | None = None,
    candidates: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    actions: Any = None,
    text: Sequence[str] = (),
    free_text: Sequence[str] = (),
    bandit: str | None = None,
    skip_bad_rows: bool = False,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    executor: Executor | None = None,
) -> Log:
    """Read and check a log of past decisions. Print the result to see which columns are used.

    A role that is not named goes to a column with a usual name, such as `item_id` for the action. Names
    match in any letter case.

    Args:
        source: A Polars, pandas or Arrow table, or the path of a CSV, TSV, Excel, JSON Lines, Parquet,
            Vowpal Wabbit or DSJSON file, or of a folder of Parquet files.
        action: The column with the id of the action taken.
        reward: The column of rewards. For a table with one for each action, a list of columns or a
            pattern such as "score:*".
        loss: In place of `reward`, a column in which lower is better. The reward is minus its value.
        default_reward: What an empty reward means, such as 0 for no click.
        probability: The column with the probability that the action had. Or a known split: one number,
            a mapping from actions to numbers, or text such as "1/3" or "a=0.9,b=0.1".
        count: The column that says how many decisions a row stands for, if its reward is their mean.
        trials: The same, if its reward is their total.
        weight: For a log that was thinned, the column with the inverse of a row's probability of being kept.
        subject: The column or field that names who keeps one action over many rows, if it is not found.
        context: The columns, or fields of the context, that were known before the decision. By default
            they are all others, except those that came after it or only identify the row.
        ignore: Columns, or fields of the context, to leave out.
        position: The column with the slot in a list, counted from 0 or 1.
        request: The column whose value the slots of one list share.
        candidates: The column that lists the actions on offer.
        time: The column with the time of the decision.
        time_format: How dates are written, such as "%d/%m/%Y", if they do not show it.
        actions: Features of actions: a mapping, or a table or its path with the ids in the first column.
        text: Columns to keep as text, exactly as written, even if they look like numbers.
        free_text: Columns of prose, which are read as `Text`.
        bandit: The bandit whose decisions to read, from an export that holds several.
        skip_bad_rows: Whether to skip and count bad rows. Otherwise they are an error.
        format: One of csv, excel, json, parquet, vw, vw-cb, vw-adf and dsjson, if it is not detected.
        encoding: The encoding of a text file, if it is not UTF-8.
        sheet: The sheet of a spreadsheet, if it is not the largest.
        executor: Where to check the files of a Parquet log. By default they are checked in this process.

    Returns:
        The log, which `Bandit.fit` and `evaluate` take.

    Raises:
        InputError: If a column is missing or ambiguous, or a row is bad. The message names the line.

    Examples:
        >>> table = {"country": ["NZ", "DE"], "item": ["boots", "cap"], "click": [1, 0], "p": [0.5, 0.2]}
        >>> kb.read_log(table, probability="p")
        the table: 2 rows, 2 actions
          probability     p
          action          item
          reward          click
          context         country (category)
    """
    skip_bad_rows = flag("skip_bad_rows", skip_bad_rows)
    if reward is not None and loss is not None:
        raise InputError("give reward=... or loss=..., not both")
    given = loss or reward
    rewards, split = () if given is None else column_names("reward", given), known_split(probability)
    named: dict[str, Any] = {"action": action, "reward": rewards[0] if len(rewards) == 1 else None}
    named |= {"probability": None if split is not None else probability}
    named |= {"count": count, "trials": trials, "weight": weight, "position": position}
    named |= {"request": request, "candidates": candidates, "time": time}
    options = ReadOptions(
        roles={role: column_names(role, [name])[0] for role, name in named.items() if name is not None},
        context=None if context is None else column_names("context", context),
        ignore=column_names("ignore", ignore),
        text=column_names("text", text),
        free_text=column_names("free_text", free_text),
        bandit=bandit,
        subject=None if subject is None else column_names("subject", [subject])[0],
        split=split,
        rewards=rewards if len(rewards) > 1 else (),
        losses=loss is not None,
        default_reward=None if default_reward is None else number("default_reward", default_reward),
        time_format=None if time_format is None else str(time_format),
    )
    if format not in (None, *sources.TABLE_FORMATS, *sources.VW_FORMATS):
        known = ", ".join(sources.TABLE_FORMATS + sources.VW_FORMATS)
        raise InputError(f"format must be one of {known}, not {brief(format)}")
    exact = options.names_for("action", "context", "candidates", "features")
    as_text = [
        *options.text,
        *options.ignore,
        *options.free_text,
        *options.names_for("action", "request", "id"),
        *(() if time_format is None else options.names_for("time")),
    ]
    if not isinstance(source, str | os.PathLike):
        reader = _Reader("the table", "row", skip_bad_rows, options)
        reader.read_chunks(sources.frame_chunks(source, as_text, exact), untyped=False)
        return reader.finish(actions)
    path = sources.open_bandit_log(as_path(source))
    format = format or sources.detect_format(path, encoding)
    reader = _Reader(str(path), "row" if format == "parquet" else "line", skip_bad_rows, options)
    if format in sources.VW_FORMATS:
        if replace(options, context=None, ignore=(), free_text=(), subject=None) != ReadOptions():
            raise InputError(f"{path} is in a Vowpal Wabbit format, which has no columns to name")
        blocks = prefetched(text_blocks(path, encoding))
        reader.read_events(parse_dsjson(blocks) if format == "dsjson" else parse_text(blocks, format))
    elif format == "parquet":
        reader.read_parquet(parquet_slices(path), executor or InProcess())
    else:
        chunks = scan_table(path, format=format, text=as_text, exact=exact, encoding=encoding, sheet=sheet)
        reader.read_chunks(prefetched(chunks), untyped=format != "json")
    if actions is None:
        actions = sources.open_bandit_items(path, reader.columns.roles.values())
    return reader.finish(actions)


@dataclass
class _Reader:
    """Collects the partitions and the bad rows of one source."""

    name: str
    unit: str
    skip_bad_rows: bool
    options: ReadOptions
    fields: FieldChoice = field(default_factory=FieldChoice)
    layout: Layout | None = None
    columns: Columns = field(default_factory=Columns)
    partitions: list[Partition] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
    skipped: int = 0
    unrewarded: int = 0
    """How many of the skipped rows had no reward."""
    unfinished: int = 0
    late: int = 0
    bandits: set[str] = field(default_factory=set)
    partitioned: bool = False
    executor: Executor | None = None
    """Where the partitions can be loaded, if they stay in their files."""
    spool: Spool = field(default_factory=Spool)

    def read_events(self, parsed: Any) -> None:
        self.columns = Columns(dict(_VW_ROLES))
        self.fields = FieldChoice(self.options.context, self.options.ignore, self.options.free_text)
        for rows, bad, unfinished in gather(parsed):
            self._count(self.name, bad, unfinished)
            if rows is not None:
                if rows.ids is not None:
                    self.columns.roles["id"] = "the tag or EventId"
                if rows.times is not None:
                    self.columns.roles["time"] = "Timestamp"
                self.partitions.append(self.spool.keep(rows))

    def read_chunks(self, chunks: Iterator[Chunk], *, untyped: bool) -> None:
        """Read a table. `untyped` says that it is text, which cannot tell the id 7 from the id "7"."""
        for first in chunks:
            if len(first.lines):
                if scores := wide.reward_columns(first.frame.columns, self.options):
                    self.options = wide.as_long(self.options, first.frame, scores)
                    summary_check = SummaryRowCheck(f"{self.name}, {self.unit}", len(scores))
                    self.read_chunks(
                        wide.melted(chain([first], chunks), scores, summary_check), untyped=untyped
                    )
                    return
                plan = Plan(first, self.options, untyped=untyped)
                for chunk in whole_requests(chain([first], chunks), plan.layout):
                    plan.extend(chunk, f"{self.name}, {self.unit}")
                    outcome = plan.layout.convert(chunk)
                    self._count(self.name, outcome.bad, outcome.unfinished)
                    self.late += late_rewards(plan.layout, outcome.kept.frame)
                    self.bandits |= bandit_names(plan.layout, outcome.kept.frame)
                    self.partitions.append(self.spool.keep(outcome.rows))
                self.layout, self.columns, self.fields = plan.layout, plan.columns, plan.fields()
                return
            self._count(self.name, first.bad, 0)

    def read_parquet(self, slices: list[ParquetSlice], executor: Executor) -> None:
        """Read a small file into memory. Larger ones are only checked, and are read again when needed."""
        filled = ((part, chunk) for part in slices if len((chunk := part.read()).lines))
        opening, first = next(filled, (None, None))
        if first is None:
            return
        self.partitioned = len({part.path for part in slices}) > 1
        small = not self.partitioned and first.frame.estimated_size() * len(slices) < MEMORY_BUDGET * 0.8
        if small or wide.reward_columns(first.frame.columns, self.options):
            chunks = (first if part is opening else part.read() for part in slices)
            self.read_chunks(prefetched(chunks), untyped=False)
            return
        plan, self.executor = Plan(first, self.options, untyped=False), executor
        for part in slices:
            if plan.unseen(part.columns):
                plan.extend(part.read(), f"{part.path}, row")
        self.layout, self.columns, self.fields = plan.layout, plan.columns, plan.fields()
        # A slice that begins inside a request leaves those rows to the slice before.
        following = [*slices[1:], None]
        spans = [
            AlignedSlice(part, later if later and later.path == part.path else None, plan.layout)
            for part, later in zip(slices, following, strict=True)
        ]
        for span, survey in zip(spans, map_in_order(executor, AlignedSlice.survey, spans), strict=True):
            summary, bad, unfinished, late, bandits = survey
            self._count(str(span.part.path), bad, unfinished)
            self.late += late
            self.bandits |= bandits
            self.partitions.append(Partition(span, summary))

    def _count(self, name: str, bad: Sequence[BadRow], unfinished: int) -> None:
        """Count the rows that are not used, and raise for bad ones unless they are to be skipped."""
        unrewarded = sum(problem.startswith(MISSING_REWARD) for _, problem in bad)
        if bad and not self.skip_bad_rows:
            listed = "".join(
                f"\n{name}, {self.unit} {line}: {problem}" for line, problem in bad[:_BAD_ROWS_SHOWN]
            )
            more = f"\nand at least {len(bad) - _BAD_ROWS_SHOWN:,} more" if len(bad) > _BAD_ROWS_SHOWN else ""
            raise InputError(
                f"{listed[1:]}{more}\n"
                "Correct such rows, or skip them with skip_bad_rows=True (--skip-bad-rows)."
                + (f"\n{_NO_CLICK}" if unrewarded else "")
            )
        self.bad += bad[: _BAD_ROWS_KEPT - len(self.bad)]
        self.skipped += len(bad)
        self.unrewarded += unrewarded
        self.unfinished += unfinished

    def finish(self, actions: Any) -> Log:
        self.spool.finish()
        if len(self.bandits) > 1:
            raise InputError(
                f"{self.name} holds the decisions of several bandits ({', '.join(sorted(self.bandits))}); "
                "name one with bandit=... (--bandit)"
            )
        features, names = _action_features(actions, self.partitions)
        columns = replace(self.columns, action_features=(*self.columns.action_features, *names))
        counts = self.skipped, tuple(self.bad), self.unfinished, self.late
        log = Log(self.partitions, Origin(self.name, columns, features, *counts, self.partitioned))
        if not len(log):
            why = f"; {self.unit} {self.bad[0].line}: {self.bad[0].problem}" if self.bad else ""
            why += f"; {self.unfinished:,} have no outcome yet" if self.unfinished else ""
            raise InputError(f"{self.name} has no rows to use{why}")
        least, greatest = log.reward_range()
        if self.unrewarded and least > 0 and (least == greatest or self.unrewarded > len(log)):
            raise InputError(
                f"skipping the {self.unrewarded:,} rows of {self.name} that have no reward would leave only "
                f"rewarded ones. {_NO_CLICK} Otherwise filter them out first."
            )
        layout = self.layout
        if layout and not layout.exported and not find_column(self.options.text, layout.roles["action"]):
            check_spelling(log)
            check_summary_rows(log)
        return with_whole_log_checks(log, self.options, self.fields, self.executor)


def _action_features(actions: Any, partitions: list[Partition]) -> tuple[dict[ActionId, Any], list[str]]:
    """Return the features of each action, and the names of their columns."""
    if actions is None:
        return {}, []
    names: list[str] = []
    if isinstance(actions, str | Path) or is_table(actions):
        table = as_polars(actions) if is_table(actions) else read_table(actions)
        table = table.drop(name for name in table.columns[:1] if name == "unnamed 1")
        if not table.width:
            raise InputError("actions has no columns; give the ids in the first")
        ids, names = action_ids(table.to_series(0).to_list(), "actions"), table.columns[1:]
        if not is_table(actions):
            # A file does not say whether an id is 7 or "7", so the log decides.
            logged = {str(action): action for partition in partitions for action in partition.summary.actions}
            ids = [logged.get(str(action), action) for action in ids]
        actions = dict(zip(ids, table[names].to_dicts() if names else [None] * len(ids), strict=True))
    if not isinstance(actions, Mapping):
        raise InputError(
            f"actions must be a mapping from ids to features, a table or a path, not {brief(actions)}"
        )
    checked = (features.value for features in read_features(actions, "actions"))
    return dict(zip(action_ids(actions, "actions"), checked, strict=True)), names
