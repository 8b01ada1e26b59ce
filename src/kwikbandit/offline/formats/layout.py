"""Which column of a table holds what."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from kwikbandit.core.errors import InputError, brief
from kwikbandit.offline.formats.screening import plain_name
from kwikbandit.tables.jsonlines import JSON_SUFFIX

USUAL_NAMES = {
    "action": ("action", "action_id", "arm", "item_id", "item"),
    "reward": ("reward", "click"),
    "probability": ("probability", "propensity", "propensity_score", "pscore", "action_prob"),
    "position": ("position", "slot"),
    "request": ("request", "request_id", "slate", "slate_id"),
    "candidates": ("candidates",),
    "features": ("action_features",),
    "context": ("context",),
    "time": ("time", "timestamp", "ts", "datetime", "event_time"),
    "id": ("id", "event_id", "decision_id"),
}
_EXPORT_NAMES = {"features": "features", "bandit": "bandit", "open": "open"}
_EXPORTED = {"id", "action", "probability", "reward", "time", "context"}


@dataclass(frozen=True)
class Wishes:
    """What the caller said about the columns."""

    roles: dict[str, str] = field(default_factory=dict)
    context: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    free_text: Sequence[str] = ()
    bandit: str | None = None

    def names_for(self, *roles: str) -> list[str]:
        """The names that columns with these roles could have."""
        return [
            name
            for role in roles
            for name in ([self.roles[role]] if role in self.roles else USUAL_NAMES[role])
        ]

    def about(self, columns: Collection[str]) -> "Wishes":
        """Less what was said of context columns other than these."""

        def present(names: Sequence[str]) -> list[str]:
            return [name for name in names if find_column(columns, name)]

        return replace(
            self,
            context=None if self.context is None else present(self.context),
            ignore=present(self.ignore),
            text=present(self.text),
            free_text=present(self.free_text),
        )


def find_column(columns: Collection[str], name: str) -> str | None:
    """The column with this name, whatever its case. One written as JSON comes first."""
    for wanted in (name + JSON_SUFFIX, name):
        if wanted in columns:
            return wanted
    alike = {plain_name(column): column for column in columns}
    return alike.get(plain_name(name) + JSON_SUFFIX) or alike.get(plain_name(name))


def need_column(columns: Collection[str], name: str, purpose: str) -> str:
    found = find_column(columns, name)
    if found is None:
        raise InputError(
            f"there is no column {brief(name)} for {purpose}; the columns are {_listed(columns)}"
        )
    return found


def _listed(columns: Collection[str]) -> str:
    return ", ".join(name[:40] for name in list(columns)[:30]) + (", ..." if len(columns) > 30 else "")


def is_export(columns: Collection[str]) -> bool:
    return {name.removesuffix(JSON_SUFFIX) for name in columns} >= _EXPORTED


def assign_roles(frame: pl.DataFrame, wishes: Wishes) -> dict[str, str]:
    """The column of each role: the one asked for, or else a free one with a usual name and fitting values."""
    roles = {role: need_column(frame.columns, name, f"the {role}") for role, name in wishes.roles.items()}
    for role, name in roles.items():
        if (first := next(other for other in roles if roles[other] == name)) != role:
            raise InputError(f"column {brief(name)} cannot hold both the {first} and the {role}")
    spoken_for = [*(wishes.context or ()), *wishes.ignore, *wishes.free_text]
    taken = {*roles.values(), *(need_column(frame.columns, name, "the context") for name in spoken_for)}
    usual = USUAL_NAMES
    if is_export(frame.columns):
        usual = usual | {role: (name,) for role, name in _EXPORT_NAMES.items()}
    for role, names in usual.items():
        free = [name for name in frame.columns if name not in taken]
        found = (column for name in names if (column := find_column(free, name)))
        fitting = next((column for column in found if _fits(role, frame[column], frame, roles)), None)
        if role not in roles and fitting:
            roles[role] = fitting
            taken.add(fitting)
    for role in ("action", "reward"):
        if role not in roles:
            raise InputError(
                f"name the column that holds the {role}, with {role}=... or --{role}; "
                f"the columns are {_listed(frame.columns)}"
            )
    if "request" in roles and "position" not in roles:
        raise InputError("requests with several slots need a column of positions; name it with position=...")
    if wishes.context is not None:
        roles.pop("context", None)
    return roles


def _fits(role: str, column: pl.Series, frame: pl.DataFrame, roles: dict[str, str]) -> bool:
    kind, values = column.dtype, column.drop_nulls()
    match role:
        case "position":
            if not kind.is_numeric() or "action" not in roles or values.is_empty():
                return False
            numbers = values.to_numpy()
            slots = "candidates" in frame.columns or numbers.max() <= frame[roles["action"]].n_unique()
            return bool(slots and numbers.min() in (0, 1) and not (numbers % 1).any())
        case "request":
            return "position" in roles
        case "candidates" | "features" | "context":
            if kind == pl.String:
                return bool(values.head(100).str.contains(r"^\s*([\[{]|null$)").mean() != 0)
            return kind == pl.Null or isinstance(kind, pl.List if role == "candidates" else pl.Struct)
        case "time":
            if kind == pl.String:
                return bool(values.head(100).str.contains(r"\d{4}|\d+/\d+/\d+").all())
            return kind in (pl.Datetime, pl.Date) or (kind.is_numeric() and bool((values > 30_000).all()))
    return True
