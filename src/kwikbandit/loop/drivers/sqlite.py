"""The driver for SQLite."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from kwikbandit.loop.deadlines import new_deadline
from kwikbandit.loop.drivers.interface import Driver, Row, values

_Item = TypeVar("_Item")
_ROWS_PER_INSERT = 64
_LOCK_POLL_SECONDS = 0.0003
_INCREMENTAL = 2
"""What `PRAGMA auto_vacuum` reports in that mode."""
_FREE_BYTES_KEPT, _SHRINK_SECONDS = 1 << 20, 0.002

# A commit writes each page that it touches whole, so small pages mean few bytes.
_PRAGMAS_OF_A_NEW_FILE = ("page_size=512", "auto_vacuum=INCREMENTAL")
_WRITE_AHEAD_LOG = ("journal_mode=WAL", "synchronous=FULL")
# Deleting a rollback journal is what commits, and only this level flushes the deletion.
_ROLLBACK_JOURNAL = ("synchronous=EXTRA",)
_PRAGMAS = (
    "fullfsync=ON",
    "secure_delete=ON",
    "max_page_count=4294967294",
    # The commit that fills the write-ahead log to so many pages waits for them to be copied to the file.
    "wal_autocheckpoint=2000",
    "journal_size_limit=4194304",
    # `compaction` renames tables, and a user's views must go on naming the original.
    "legacy_alter_table=ON",
    # This read opens the write-ahead log, so that its inode can be noted.
    "schema_version",
)


class _Connection(sqlite3.Connection):
    wal_inode: int | None


class SQLite(Driver):
    failure = sqlite3.Error
    one_writer = True
    compacts_on_erasure = True
    types: ClassVar = {"int": "INTEGER", "real": "REAL", "bytes": "BLOB"}
    now = "kwik_now()"
    row_id = "rowid"
    for_update = ""
    lock_schema = "SELECT 1"
    has_table = "SELECT 1 FROM sqlite_master WHERE name = ?"
    begin_snapshot = "BEGIN"
    wipe_freed_pages: ClassVar = {True: "PRAGMA secure_delete=ON", False: "PRAGMA secure_delete=FAST"}

    def __init__(self, path: str, *, read_only: bool = False) -> None:
        self.name, self.read_only = path, read_only
        self.path = Path(path).expanduser().resolve()
        self._file, self._wal = str(self.path), f"{self.path}-wal"
        self._inode: int | None = None
        self.starts_write_ahead_log = True
        """Without this log, filling a new file writes each page once. A file that has one keeps it."""

    def connect(self) -> sqlite3.Connection:
        if self._inode is not None:
            _check_inode(self._file, self._inode)
        if self.read_only:
            return sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True, isolation_level=None)
        connection = sqlite3.connect(
            self.path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        # SQLite's own clock has only milliseconds.
        connection.create_function("kwik_now", 0, lambda: time.time())
        is_new = self._pragma(connection, "page_count") == 0
        journal = _WRITE_AHEAD_LOG if self.starts_write_ahead_log else _ROLLBACK_JOURNAL
        for setting in (*(_PRAGMAS_OF_A_NEW_FILE if is_new else ()), *journal, *_PRAGMAS):
            self.run(connection, f"PRAGMA {setting}")
        self._inode, connection.wal_inode = self._inode or _inode(self._file), _inode(self._wal)
        return connection

    def begin(self, connection: sqlite3.Connection, deadline: float) -> None:
        self.run(connection, "BEGIN IMMEDIATE", (), deadline)

    def confirm(self, connection: _Connection) -> None:
        _check_inode(self._file, self._inode)
        _check_inode(self._wal, connection.wal_inode)

    def run(
        self,
        connection: sqlite3.Connection,
        sql: str,
        parameters: Sequence[Any] = (),
        deadline: float | None = None,
    ) -> list[Row]:
        # SQLite's own wait for a lock backs off to 100 ms a try, which starves a process beside a busy one.
        while True:
            try:
                return connection.execute(sql, parameters).fetchall()
            except sqlite3.OperationalError as error:
                deadline = deadline or new_deadline()
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_LOCK_POLL_SECONDS)

    def insert(self, connection: sqlite3.Connection, table: str, columns: str, rows: Sequence[Row]) -> None:
        # `executemany` would give up the GIL at every row, and wait to get it back.
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            clause, parameters = values(rows[start : start + _ROWS_PER_INSERT])
            connection.execute(f"INSERT INTO {table} {columns} {clause}", parameters)

    def chunks(self, items: list[_Item]) -> list[list[_Item]]:
        if len(items) == 1:
            return [items]
        # A connection keeps each statement that it compiles, so lengths are padded to a power of two.
        return [
            chunk + chunk[:1] * ((1 << (len(chunk) - 1).bit_length()) - len(chunk))
            for chunk in super().chunks(items)
        ]

    def stream(self, connection: sqlite3.Connection, sql: str, size: int) -> Iterator[list[Row]]:
        cursor = connection.execute(sql)
        while rows := cursor.fetchmany(size):
            yield rows

    def enable_shrinking(self, connection: sqlite3.Connection) -> None:
        if self._pragma(connection, "auto_vacuum") != _INCREMENTAL:
            self.run(connection, "PRAGMA auto_vacuum=INCREMENTAL")
            self.run(connection, "VACUUM")

    def shrink(self, connection: sqlite3.Connection) -> bool:
        mode, page_size, pages, free = (
            self._pragma(connection, name)
            for name in ("auto_vacuum", "page_size", "page_count", "freelist_count")
        )
        # Some is left for new rows, or a steady log would shrink and grow by turns.
        spare = free - max(pages // 4, _FREE_BYTES_KEPT // page_size)
        if mode != _INCREMENTAL or spare <= 0:
            return False
        self.begin(connection, new_deadline())
        # Each page may take a search of the whole free list, so a step is limited by its time.
        deadline = time.thread_time() + _SHRINK_SECONDS
        while spare and time.thread_time() < deadline:
            connection.execute("PRAGMA incremental_vacuum(1)")
            spare -= 1
        self.run(connection, "COMMIT")
        if not spare:
            self.run(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
        return True

    def empty_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        deadline = new_deadline()
        while self._pragma(connection, "wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError(
                    "a long read, such as a backup, keeps deleted bytes in the write-ahead log; try again"
                )
            time.sleep(_LOCK_POLL_SECONDS)

    def _pragma(self, connection: sqlite3.Connection, name: str) -> int:
        return int(self.run(connection, f"PRAGMA {name}")[0][0])


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _check_inode(path: str, expected: int | None) -> None:
    """Raise if the file was deleted or replaced, because SQLite would go on committing to it."""
    if _inode(path) != expected:
        raise sqlite3.OperationalError(f"{path} was deleted or replaced; restore it and restart")
