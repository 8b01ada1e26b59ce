"""Past decisions with their rewards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from kwikbandit.core.arrays import Floats
from kwikbandit.core.checks import number
from kwikbandit.core.decision import ActionId, Batch
from kwikbandit.core.errors import InputError
from kwikbandit.offline.fingerprints import Fingerprinter
from kwikbandit.offline.pieces import Piece, Summary
from kwikbandit.offline.rows import Rows, from_json
from kwikbandit.tables import BadRow

_NAMED = 12


@dataclass(frozen=True)
class Columns:
    """What became of each column of the source."""

    roles: dict[str, str] = field(default_factory=dict)
    """The column that gave the action, the reward and so on."""
    context: tuple[str, ...] = ()
    action_features: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    """Each other column, with the reason."""


@dataclass(frozen=True)
class Origin:
    """How a log was read."""

    name: str
    columns: Columns = field(default_factory=Columns)
    action_features: dict[ActionId, Any] = field(default_factory=dict)
    skipped: int = 0
    bad_rows: tuple[BadRow, ...] = ()
    unfinished: int = 0
    partitioned: bool = False


class Log:
    """What `read_log` returns. It never changes, and its rows need not fit in memory."""

    def __init__(self, pieces: Sequence[Piece], origin: Origin) -> None:
        self.pieces = [piece for piece in pieces if piece.summary.rows]
        self.origin = origin
        self.summary = Summary.total(piece.summary for piece in self.pieces)
        self._fingerprint: dict[str, Any] | None = None

    def __len__(self) -> int:
        return self.summary.rows

    @cached_property
    def actions(self) -> list[ActionId]:
        """Every action that was taken, sorted."""
        return sorted(self.summary.actions, key=lambda action: (isinstance(action, str), action))

    @property
    def columns(self) -> Columns:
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
        return not math.isnan(self.summary.least_probability)

    @property
    def mean_reward(self) -> float:
        return self.summary.reward / self.summary.weight

    @property
    def first_position(self) -> int:
        """The number that the log gives to the first slot: 0 or 1."""
        return 0 if 0 in self.summary.positions else 1

    def split(self, share: float = 0.5) -> tuple["Log", "Log"]:
        """The first `share` of the rows, and the rest. The slots of one request stay together."""
        wanted = round(number("share", share, 0, 1, strict=True) * len(self))
        early, late = [], []
        for piece in self.pieces:
            size = piece.summary.rows
            if wanted >= size:
                early.append(piece)
            elif wanted <= 0:
                late.append(piece)
            else:
                cut = piece.load().next_request(wanted)
                early.append(piece.cut(0, cut))
                late.append(piece.cut(cut, size))
            wanted -= size
        halves = Log(early, self.origin), Log(late, self.origin)
        if not all(map(len, halves)):
            raise InputError(f"splitting {len(self)} rows at {share:g} leaves one side empty")
        return halves

    def to_polars(self) -> pl.DataFrame:
        """All rows in memory: action, reward, probability, context, and what else the log has.

        The context is a struct, or else JSON text if the source has that or a field changes its type.
        """
        parts = [piece.load() for piece in self.pieces]
        if not _share_types([rows.contexts for rows in parts]):
            parts = [rows.with_json_contexts() for rows in parts]
        return pl.concat(map(self._frame, parts), how="diagonal_relaxed")

    def _frame(self, rows: Rows) -> pl.DataFrame:
        mixed = len(set(map(type, self.actions))) > 1
        actions = [rows.distinct[code] for code in rows.codes.tolist()]
        flat = rows.contexts
        columns = {
            "action": pl.Series(actions, dtype=pl.Object if mixed else None),
            "reward": rows.rewards,
            "probability": pl.Series(rows.probabilities).fill_nan(None),
            "context": flat if isinstance(flat, pl.Series) else flat.to_struct() if flat.width else None,
            "weight": rows.weights,
            "position": rows.positions,
            "candidates": rows.candidates,
            "features": rows.features,
        }
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def action_catalogue(self) -> dict[ActionId, Any]:
        logged = {action: from_json(self.summary.actions[action]) for action in self.actions}
        return logged | self.origin.action_features

    def reward_range(self) -> tuple[float, float]:
        return self.summary.lowest[0], self.summary.highest[0]

    def lessons(self) -> Iterator[tuple[Batch, Floats]]:
        # Packing contexts is most of a fingerprint's cost, so it is taken on the way.
        fingerprinter = Fingerprinter() if self._fingerprint is None else None
        for piece in self.pieces:
            rows = piece.load()
            contexts = rows.checked_contexts()
            if fingerprinter is not None:
                fingerprinter.add(rows, contexts)
            yield rows.batch(contexts, self.first_position), rows.rewards
        if fingerprinter is not None:
            self._fingerprint = fingerprinter.finish()

    def fingerprint(self) -> dict[str, Any]:
        if self._fingerprint is None:
            fingerprinter = Fingerprinter()
            for piece in self.pieces:
                fingerprinter.add(piece.load())
            self._fingerprint = fingerprinter.finish()
        return self._fingerprint | {"context": list(self.columns.context)}

    def describe(self) -> list[tuple[str, str]]:
        """How the source was read, as headings with their text."""
        columns = self.columns
        lines = [(role, name) for role, name in columns.roles.items() if role != "context"]
        lines.append(("context", columns.roles.get("context") or _some(columns.context) or "none"))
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
        """How the source was read, as JSON data."""
        counts = {"rows": len(self), "skipped": self.skipped, "unfinished": self.unfinished}
        return {"name": self.origin.name, **counts, "columns": asdict(self.columns)}

    def __repr__(self) -> str:
        title = f"{self.origin.name}: {len(self):,} rows, {len(self.actions):,} actions"
        return "\n".join([title, *(f"  {heading:<16}{text}" for heading, text in self.describe())])


def _share_types(contexts: list[pl.DataFrame | pl.Series]) -> bool:
    """Whether one struct can hold them all. Polars would turn what differs into text that cannot be read."""
    kinds: dict[str, Any] = {}
    for table in contexts:
        if isinstance(table, pl.Series):
            return False
        for name, kind in table.schema.items():
            broad = pl.Float64 if kind.is_numeric() else kind
            if kind != pl.Null and kinds.setdefault(name, broad) != broad:
                return False
    return True


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
