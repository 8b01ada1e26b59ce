"""All that differs between SQLite and PostgreSQL."""

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from kwikbandit.core.errors import InputError, brief, require

PATIENCE = 10
"""Seconds to wait for a lock or a server before giving up."""

Row = tuple[Any, ...]
_Item = TypeVar("_Item")
_CHUNK = 512
_WORTH_COPYING = 64


class Driver(ABC):
    """Opens connections and runs SQL that has `?` for each parameter."""

    name: str
    """The database, as it may be shown: without a password."""
    failure: type[Exception]
    types: ClassVar[dict[str, str]]
    now: ClassVar[str]
    """POSIX time by the one clock that every user of the database shares."""
    begin: ClassVar[str]
    for_update: ClassVar[str]
    lock_schema: ClassVar[str]
    has_table: ClassVar[str]
    one_writer: ClassVar[bool]

    @abstractmethod
    def connect(self) -> Any: ...

    def confirm(self, connection: Any) -> None:  # noqa: B027
        """Raise `failure` if what was just committed cannot have reached the database."""

    @abstractmethod
    def run(self, connection: Any, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def send(self, connection: Any, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Run a statement of a transaction, now or just ahead of the next `run`."""
        self.run(connection, sql, parameters)

    @abstractmethod
    def insert(self, connection: Any, table: str, rows: Sequence[Row]) -> None: ...

    def chunks(self, items: list[_Item]) -> Iterator[list[_Item]]:
        """`items` in lists that each fit one statement. An item may come more than once in its list."""
        return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))


def values(rows: Sequence[Row]) -> tuple[str, list[Any]]:
    """A VALUES clause and its parameters."""
    marks = f"({','.join('?' * len(rows[0]))})"
    return f"VALUES {','.join([marks] * len(rows))}", [value for row in rows for value in row]


class _Connection(sqlite3.Connection):
    log_inode: int | None


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _check_inode(path: str, expected: int | None) -> None:
    """SQLite goes on committing to files that were deleted under it."""
    if _inode(path) != expected:
        raise sqlite3.OperationalError(f"{path} was deleted or replaced; restore it and restart")


class SQLite(Driver):
    failure = sqlite3.Error
    types: ClassVar = {"int": "INTEGER", "real": "REAL", "bytes": "BLOB"}
    now = "kwik_now()"
    begin = "BEGIN IMMEDIATE"
    for_update = ""
    lock_schema = "SELECT 1"
    has_table = "SELECT 1 FROM sqlite_master WHERE name = ?"
    one_writer = True

    def __init__(self, path: str) -> None:
        self.name = path
        self.path = Path(path).expanduser().resolve()
        self._file, self._log = str(self.path), f"{self.path}-wal"
        self._inode: int | None = None

    def connect(self) -> sqlite3.Connection:
        if self._inode is not None:
            _check_inode(self._file, self._inode)
        connection = sqlite3.connect(
            self.path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.create_function("kwik_now", 0, lambda: time.time())
        settings = "journal_mode=WAL synchronous=FULL fullfsync=ON journal_size_limit=67108864 schema_version"
        for setting in settings.split():
            self.run(connection, f"PRAGMA {setting}")
        self._inode, connection.log_inode = self._inode or _inode(self._file), _inode(self._log)
        return connection

    def confirm(self, connection: _Connection) -> None:
        _check_inode(self._file, self._inode)
        _check_inode(self._log, connection.log_inode)

    def run(self, connection: sqlite3.Connection, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        # SQLite's own wait backs off to 100 ms a try, which starves a process beside a busy writer.
        deadline = None
        while True:
            try:
                return connection.execute(sql, parameters).fetchall()
            except sqlite3.OperationalError as error:
                deadline = deadline or time.monotonic() + PATIENCE
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.0003)

    def insert(self, connection: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
        # Many rows to a statement, because each step waits its turn for the interpreter's lock.
        for start in range(0, len(rows), 64):
            clause, parameters = values(rows[start : start + 64])
            connection.execute(f"INSERT INTO {table} {clause}", parameters)

    def chunks(self, items: list[_Item]) -> Iterator[list[_Item]]:
        # A connection keeps each statement that it compiles, so lengths are rounded up to a power of two.
        for chunk in super().chunks(items):
            yield chunk + chunk[:1] * ((1 << (len(chunk) - 1).bit_length()) - len(chunk))


_SESSION_SETTINGS = f"""
    SET lock_timeout = '{PATIENCE}s';
    -- This frees a bandit whose row is locked by a machine that froze.
    SET idle_in_transaction_session_timeout = '60s';
    -- Numbers that come back as text must be exact.
    SET extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    -- The usual method keeps a core busy for so long with each snapshot that decisions wait.
    SELECT set_config(name, 'lz4', false) FROM pg_settings
        WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""


class _Line:
    """A connection to PostgreSQL, and the statements that wait to share its next round trip."""

    def __init__(self, server: Any, quote: Callable[[Any], bytes]) -> None:
        self.server, self.quote = server, quote
        self.waiting: list[bytes] = []

    def flush(self) -> list[Row]:
        """Run what is waiting, and return the rows of the last."""
        statements, self.waiting = self.waiting, []
        if not statements:
            return []
        # Several statements in one message can give their results only as text.
        cursor = self.server.execute(b";".join(statements), binary=len(statements) == 1)
        while cursor.nextset():
            pass
        return [] if cursor.rownumber is None else list(cursor.fetchall())

    def close(self) -> None:
        self.server.close()


class PostgreSQL(Driver):
    types: ClassVar = {"int": "BIGINT", "real": "DOUBLE PRECISION", "bytes": "BYTEA"}
    now = "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    for_update = " FOR UPDATE"
    lock_schema = "SELECT pg_advisory_xact_lock(1802987883)"
    has_table = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
    one_writer = False

    def __init__(self, url: str) -> None:
        self._psycopg = require("psycopg", "postgres")
        self.failure = self._psycopg.Error
        try:
            given = self._psycopg.conninfo.conninfo_to_dict(url)
        except self.failure:
            # The library's message may quote the password.
            raise InputError(
                "the database URL cannot be read; write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with special characters percent-encoded"
            ) from None
        self.name = f"the PostgreSQL database {given.get('dbname', '')}".rstrip()
        waits = {"connect_timeout": 5, "tcp_user_timeout": PATIENCE * 1000, "keepalives_idle": PATIENCE}
        self._options = waits | given | {"client_encoding": "utf8"}

    def connect(self) -> _Line:
        # Nothing is prepared: a plan made while a table was empty would go on scanning it once it is large.
        connection = self._psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        connection.execute(_SESSION_SETTINGS)
        return _Line(connection, self._psycopg.adapt.Transformer(connection).as_literal)

    def run(self, connection: _Line, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        self.send(connection, sql, parameters)
        return connection.flush()

    def send(self, connection: _Line, sql: str, parameters: Sequence[Any] = ()) -> None:
        # Statements that share a message cannot have parameters, so psycopg quotes the values.
        connection.waiting.append(
            sql.encode().replace(b"?", b"%b") % tuple(map(connection.quote, parameters))
        )

    def insert(self, connection: _Line, table: str, rows: Sequence[Row]) -> None:
        if len(rows) >= _WORTH_COPYING:
            connection.flush()
            with connection.server.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return
        clause, parameters = values(rows)
        if bytes in map(type, rows[0]):
            # Quoted, a model file would be twice as long.
            connection.flush()
            connection.server.execute(f"INSERT INTO {table} {clause.replace('?', '%s')}", parameters)
        else:
            self.send(connection, f"INSERT INTO {table} {clause}", parameters)


def driver_for(target: str | os.PathLike[str]) -> Driver:
    """The driver for a file's path, a `sqlite:///` URL or a `postgresql://` URL."""
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"the database must be a path or a postgresql:// URL, not {brief(target)}")
    scheme, is_url, rest = os.fspath(target).partition("://")
    kind = scheme.partition("+")[0]
    if is_url and kind in ("postgres", "postgresql"):
        return PostgreSQL(f"postgresql://{rest}")
    if is_url and kind != "sqlite":
        raise InputError(f"{scheme}:// is not supported; give a file's path or a postgresql:// URL")
    path = rest.removeprefix("/") if is_url else scheme
    if path in ("", ":memory:"):
        raise InputError("the database must be a file, so that it lasts; use Bandit to work in memory")
    return SQLite(path)
