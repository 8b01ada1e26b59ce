"""Settle a table's `Layout` from the first rows that have each column."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.column_roles import (
    ReadOptions,
    assign_roles,
    find_column,
    is_export,
    need_column,
    stays_context,
)
from kwikbandit.offline.formats.fields import FieldChoice
from kwikbandit.offline.formats.ids import are_numbers
from kwikbandit.offline.formats.screening import DESCRIBES_ACTION, kind_of, reason_to_leave_out
from kwikbandit.offline.formats.tabular import Layout
from kwikbandit.offline.formats.times import settle_format
from kwikbandit.offline.leaks import GIVES_REWARD_AWAY
from kwikbandit.offline.log import Columns
from kwikbandit.offline.subjects import ROW, names_a_subject
from kwikbandit.tables import Chunk
from kwikbandit.tables.dates import ISO
from kwikbandit.tables.jsonlines import JSON_SUFFIX

SCREENED_ROWS = 20_000
_FEWEST_SUBJECTS = 16


class Plan:
    """The layout so far. In JSON Lines and in folders of Parquet, a column may first appear at any row.

    `untyped` says that the source is text under a header, which cannot tell the id 7 from the id "7".
    """

    def __init__(self, first: Chunk, options: ReadOptions, *, untyped: bool) -> None:
        self._options, self._seen = options, dict.fromkeys(first.frame.columns)
        self.layout, self.columns = _plan(first, options.about(self._seen), untyped=untyped)
        if untyped:
            self.fields()

    def unseen(self, names: Collection[str]) -> list[str]:
        seen = {name.removesuffix(JSON_SUFFIX) for name in self._seen}
        return [name for name in names if name.removesuffix(JSON_SUFFIX) not in seen]

    def extend(self, chunk: Chunk, where: str) -> None:
        """Settle what becomes of the columns that this chunk is the first to have."""
        frame, layout = chunk.frame, self.layout
        if not (late := self.unseen(frame.columns)) or not frame.height:
            return
        self._seen |= dict.fromkeys(late)
        start = min(frame[name].is_not_null().arg_max() or 0 for name in late)
        roles = {role: name.removesuffix(JSON_SUFFIX) for role, name in layout.roles.items()}
        absent = {name: None for name in roles.values() if not find_column(frame.columns, name)}
        sample = Chunk(frame[start:].with_columns(**absent), chunk.lines[start:])
        options = replace(self._options.about(frame.columns), roles=roles, bandit=None)
        options = replace(options, time_format=layout.time_format) if "time" in roles else options
        more, found = _plan(sample, options, untyped=False)
        gained = {role: name for role, name in more.roles.items() if role not in roles and name in late}
        for role, name in gained.items():
            if role in ("probability", "position", "request", "count", "trials") or (
                role == "context" and layout.context
            ):
                raise InputError(
                    f"column {brief(name)} holds the {role}, but first appears at {where} "
                    f"{sample.lines[0]}; give it in every row, or leave it out with ignore=... (--ignore)"
                )

        def joined(earlier: tuple[str, ...], later: tuple[str, ...]) -> tuple[str, ...]:
            return (*earlier, *(name for name in later if name in late))

        self.layout = layout = replace(
            layout,
            roles=layout.roles | gained,
            context=joined(layout.context, more.context),
            action_features=joined(layout.action_features, more.action_features),
            free_text=joined(layout.free_text, more.free_text),
            text=joined(layout.text, more.text),
            subject=layout.subject or more.subject,
            time_format=more.time_format if "time" in gained else layout.time_format,
        )
        left_out = self.columns.left_out | {name: why for name, why in found.left_out.items() if name in late}
        kinds = found.kinds | self.columns.kinds
        kinds = {name: kinds[name] for name in layout.context}
        self.columns = Columns(layout.roles, layout.context, layout.action_features, left_out, kinds)

    def fields(self) -> FieldChoice:
        """Return the names asked for that are no columns. Refuse any that cannot be a field inside one."""
        options, whole = self._options, "context" in self.layout.roles

        def inner(names: Sequence[str]) -> list[str]:
            absent = [name for name in names if not find_column(self._seen, name)]
            for name in absent:
                if not (whole or find_column(self.layout.context, name.partition(".")[0])):
                    need_column(self._seen, name, "the context")
            return absent

        for name in options.text:
            need_column(self._seen, name, "text")
        only = inner(options.context or ()) or None
        return FieldChoice(only, inner(options.ignore), inner(options.free_text))


def _plan(first: Chunk, options: ReadOptions, *, untyped: bool) -> tuple[Layout, Columns]:
    """Assign the roles, and make each other column context, an action feature, or unused."""
    frame = first.frame
    roles = assign_roles(frame, options)
    layout = Layout(
        roles,
        exported=is_export(frame.columns) and "context" in roles,
        subject=_subject(frame, roles, options),
        split=options.split,
        decimal_comma=first.decimal_comma,
        losses=options.losses,
        default_reward=options.default_reward,
        time_format=options.time_format or (settle_format(frame[roles["time"]]) if "time" in roles else ISO),
    )
    if options.bandit is not None:
        layout = replace(
            layout, only={need_column(frame.columns, "bandit", "the bandit's name"): options.bandit}
        )
    sample = layout.convert(Chunk(frame.head(SCREENED_ROWS), first.lines[:SCREENED_ROWS]))
    rows, kept = sample.rows, sample.kept
    as_text = {need_column(frame.columns, name, "text") for name in options.text}
    if untyped and roles["action"] not in as_text and not roles["action"].endswith(JSON_SUFFIX):
        numeric = are_numbers(rows.distinct, roles["action"], first.decimal_comma)
        layout = replace(layout, numeric_actions=numeric)

    if ROW in frame:
        # The context of a wide table's row is repeated for each action.
        firsts = kept.frame[ROW].is_first_distinct().to_numpy()
        rows, kept = rows[np.flatnonzero(firsts)], kept.keep(firsts)

    def named(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(need_column(frame.columns, name, "the context") for name in names)

    free_text, ignored = named(options.free_text), named(options.ignore)
    used = {*roles.values(), *(name.removesuffix(JSON_SUFFIX) for name in roles.values())}
    chosen = None if options.context is None else {*named(options.context), *free_text}
    for name in sorted(used.intersection(chosen or ())):
        if name in (roles["action"], roles["reward"], roles.get("probability")):
            raise InputError(
                f"column {brief(name)} is known only after the decision, so it cannot be context"
            )
    reasons: dict[str, str | None] = {}
    for column in kept.frame:
        name = column.name
        dated = chosen is None and "context" not in roles and stays_context(column, roles, options)
        if name == ROW or (name in used and name not in (chosen or ()) and not dated):
            continue
        if name in ignored:
            reasons[name] = "as asked"
        elif "context" in roles:
            reasons[name] = f"the context is in column {brief(roles['context'])}"
        elif chosen is not None:
            reasons[name] = None if name in chosen else "as asked"
        elif name in options.derived:
            reasons[name] = GIVES_REWARD_AWAY
        elif name in free_text or not len(rows):
            reasons[name] = None
        else:
            reasons[name] = reason_to_leave_out(column, rows)
    context = tuple(name for name, reason in reasons.items() if reason is None)
    described = tuple(
        name for name, why in reasons.items() if why == DESCRIBES_ACTION and "features" not in roles
    )
    left_out = {
        name: reason for name, reason in reasons.items() if reason and name not in {*described, *used}
    }
    layout = replace(layout, context=context, action_features=described)
    if "context" not in roles:
        layout = replace(layout, free_text=tuple(name for name in free_text if name in context))
        layout = replace(
            layout,
            text=tuple(name for name in context if name in as_text and not frame[name].dtype.is_nested()),
        )
    kinds = {name: kind_of(kept.frame[name]) for name in context}
    kinds |= dict.fromkeys(layout.text, "category") | dict.fromkeys(layout.free_text, "free text")
    return layout, Columns(roles, context, described, left_out, kinds)


def _subject(frame: pl.DataFrame, roles: dict[str, str], options: ReadOptions) -> str | None:
    """Return the column that names a person. Of several, that with the fewest values holds the others."""
    if options.subject is not None:
        return find_column(frame.columns, options.subject)
    named = [column for column in frame if names_a_subject(column.name) and column.name not in roles.values()]
    plain = [it for it in named if it.dtype.is_numeric() or it.dtype in (pl.String, pl.Categorical)]
    # A column such as "member" may hold kinds, not people.
    many = [column for column in plain if column.n_unique() > min(_FEWEST_SUBJECTS, len(frame) // 2)]
    return min(many, key=pl.Series.n_unique).name if many else None


def late_rewards(layout: Layout, frame: pl.DataFrame) -> int:
    """Return how many of these rows of an export had a reward after their window closed."""
    is_known = layout.exported and "late_reward" in frame.columns
    return int((frame["late_reward"].cast(pl.Float64, strict=False) != 0).sum()) if is_known else 0


def bandit_names(layout: Layout, frame: pl.DataFrame) -> set[str]:
    """Return the bandits whose decisions these rows of an export are."""
    name = layout.roles.get("bandit")
    return set(frame[name].drop_nulls().unique().cast(pl.String)) if name in frame.columns else set()
