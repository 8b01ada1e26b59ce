"""A table's layout, settled from the first rows that have each column."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.layout import Wishes, assign_roles, find_column, is_export, need_column
from kwikbandit.offline.formats.screening import DESCRIBES_ACTION, reason_to_leave_out
from kwikbandit.offline.formats.tabular import Layout, is_integer
from kwikbandit.offline.log import Columns
from kwikbandit.tables import Chunk
from kwikbandit.tables.jsonlines import JSON_SUFFIX

SCREENED_ROWS = 20_000


class Plan:
    """The layout so far. In JSON Lines and in folders of Parquet, a column may first appear at any row.

    `untyped` says that the source is text under a header, which cannot tell the id 7 from the id "7".
    """

    def __init__(self, first: Chunk, wishes: Wishes, *, untyped: bool) -> None:
        self._wishes, self._seen = wishes, dict.fromkeys(first.frame.columns)
        if untyped:
            self.check_names()
        self.layout, self.columns = _plan(first, wishes.about(self._seen), untyped=untyped)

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
        wishes = replace(self._wishes.about(frame.columns), roles=roles, bandit=None)
        more, found = _plan(sample, wishes, untyped=False)
        gained = {role: name for role, name in more.roles.items() if role not in roles and name in late}
        for role, name in gained.items():
            if role in ("probability", "position", "request") or (role == "context" and layout.context):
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
        )
        left_out = self.columns.left_out | {name: why for name, why in found.left_out.items() if name in late}
        self.columns = Columns(layout.roles, layout.context, layout.action_features, left_out)

    def check_names(self) -> None:
        """Refuse a column that was asked for, and has not appeared."""
        wishes = self._wishes
        for name in (*(wishes.context or ()), *wishes.ignore, *wishes.free_text):
            need_column(self._seen, name, "the context")
        for name in wishes.text:
            need_column(self._seen, name, "text")


def _plan(first: Chunk, wishes: Wishes, *, untyped: bool) -> tuple[Layout, Columns]:
    frame = first.frame
    roles = assign_roles(frame, wishes)
    layout = Layout(roles, exported=is_export(frame.columns) and "context" in roles)
    if wishes.bandit is not None:
        layout = replace(
            layout, only={need_column(frame.columns, "bandit", "the bandit's name"): wishes.bandit}
        )
    sample = layout.convert(Chunk(frame.head(SCREENED_ROWS), first.lines[:SCREENED_ROWS]))
    rows = sample.rows
    as_text = {need_column(frame.columns, name, "text") for name in wishes.text}
    if untyped and roles["action"] not in as_text and not roles["action"].endswith(JSON_SUFFIX):
        layout = replace(layout, integer_actions=all(is_integer(str(action)) for action in rows.distinct))

    def named(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(need_column(frame.columns, name, "the context") for name in names)

    free_text, ignored = named(wishes.free_text), named(wishes.ignore)
    used = {*roles.values(), *(name.removesuffix(JSON_SUFFIX) for name in roles.values())}
    chosen = None if wishes.context is None else {*named(wishes.context), *free_text}
    for name in sorted(used.intersection(chosen or ())):
        if name in (roles["action"], roles["reward"], roles.get("probability")):
            raise InputError(
                f"column {brief(name)} is known only after the decision, so it cannot be context"
            )
    reasons: dict[str, str | None] = {}
    for column in sample.kept.frame:
        name = column.name
        if name in used and name not in (chosen or ()):
            continue
        if name in ignored:
            reasons[name] = "as asked"
        elif "context" in roles:
            reasons[name] = f"the context is in column {brief(roles['context'])}"
        elif chosen is not None:
            reasons[name] = None if name in chosen else "as asked"
        elif name in free_text or not len(rows):
            reasons[name] = None
        else:
            reasons[name] = reason_to_leave_out(column, rows)
    context = tuple(name for name, reason in reasons.items() if reason is None)
    described = tuple(
        name for name, why in reasons.items() if why == DESCRIBES_ACTION and "features" not in roles
    )
    left_out = {name: reason for name, reason in reasons.items() if reason and name not in described}
    layout = replace(layout, context=context, action_features=described)
    if "context" not in roles:
        layout = replace(layout, free_text=tuple(name for name in free_text if name in context))
    return layout, Columns(roles, context, described, left_out)


def bandit_names(layout: Layout, frame: pl.DataFrame) -> set[str]:
    """The bandits whose decisions these rows of an export are."""
    name = layout.roles.get("bandit")
    return set(frame[name].drop_nulls().unique().cast(pl.String)) if name in frame.columns else set()
