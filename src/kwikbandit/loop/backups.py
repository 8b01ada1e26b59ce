"""Copying a live database to one SQLite file, and that file to a new database of either kind."""

import os
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from kwikbandit.core.errors import InputError
from kwikbandit.loop import schema
from kwikbandit.loop.database import Database, Session
from kwikbandit.loop.drivers import Driver, SQLite, driver_for
from kwikbandit.loop.errors import UnavailableError
from kwikbandit.persistence.modelfile import sync_folder

Target = str | os.PathLike[str]
_BACKUP_APPLICATION_ID = 0x4B57494B
"""What `PRAGMA application_id` holds in a backup: the letters KWIK."""


def backup(database: Target, path: Target) -> int:
    """Copy everything that a database had acknowledged when this began, while it goes on being used.

    Args:
        database: The path of a SQLite file, or a `postgresql://` URL.
        path: The SQLite file to write, which only its owner can read. An earlier backup there is replaced
            atomically, and any other file is refused.

    Returns:
        The number of decisions in the backup.

    Examples:
        >>> with kb.connect("shop.db") as connection:
        ...     _ = connection.bandit("home", ["boots", "sandals"]).choose()
        ...     kb.loop.backup("shop.db", "monday.db")
        1
    """
    target = driver_for(path)
    if not isinstance(target, SQLite):
        raise InputError("a backup is a file; to copy to PostgreSQL, restore that file there")
    with closing(schema.open_existing(database)) as source:
        if target.path.exists() and not _is_backup(target.path):
            raise InputError(f"{path} exists, and is in use or is not a backup; give another name")
        try:
            with tempfile.TemporaryDirectory(dir=target.path.parent, prefix=".kwik-backup-") as folder:
                partial_copy = Path(folder, "whole")
                partial_copy.touch(0o600)
                with closing(_open_to_fill(SQLite(str(partial_copy)))) as copy:
                    count = _copy(source, copy)
                    copy.run(f"PRAGMA application_id={_BACKUP_APPLICATION_ID}")
                partial_copy.replace(target.path)
            sync_folder(target.path.parent)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return count


def _is_backup(path: Path) -> bool:
    """Whether this is an unused backup. Connecting to one turns on its write-ahead log, and may add to it."""
    with suppress(UnavailableError), closing(Database(SQLite(str(path), read_only=True))) as file:
        return file.run("PRAGMA application_id") + file.run("PRAGMA journal_mode") == [
            (_BACKUP_APPLICATION_ID,),
            ("delete",),
        ]
    return False


def restore(path: Target, database: Target) -> int:
    """Copy a backup into a database that has no bandits, wholly or not at all.

    Args:
        path: A file that `backup` wrote.
        database: The path of a SQLite file, or a `postgresql://` URL.

    Returns:
        The number of decisions restored.

    Examples:
        >>> with kb.connect("shop.db") as connection:
        ...     _ = connection.bandit("home", ["boots", "sandals"]).choose()
        >>> _ = kb.loop.backup("shop.db", "monday.db")
        >>> kb.loop.restore("monday.db", "restored.db")
        1
    """
    with (
        closing(schema.open_existing(path, read_only=True)) as source,
        closing(_open_to_fill(driver_for(database))) as target,
    ):
        count = _copy(source, target)
        schema.migrate(target)
    return count


def _open_to_fill(driver: Driver) -> Database:
    if isinstance(driver, SQLite):
        driver.starts_write_ahead_log = False
    return Database(driver)


def _copy(source: Database, target: Database) -> int:
    with source.snapshot() as reading, target.transaction() as writing:
        writing.run(target.driver.lock_schema)
        if schema.version(writing) and writing.run("SELECT 1 FROM kwik_bandits"):
            raise InputError(f"{target.driver.name} has bandits already; restore into a new database")
        for table in schema.tables(writing):
            writing.run(f"DROP TABLE {table}")
        # A backup keeps the schema that it found, so that it can be taken before an upgrade.
        schema.apply(writing, schema.version(reading))
        for table in schema.tables(writing)[1:]:
            _copy_table(reading, writing, table)
        count: int = writing.run("SELECT count(*) FROM kwik_decisions")[0][0]
    return count


def _copy_table(reading: Session, writing: Session, table: str) -> None:
    # Rows of the other tables may hold megabytes each.
    size = 2000 if table in ("kwik_decisions", "kwik_periods", "kwik_early", "kwik_subjects") else 16
    for rows in reading.driver.stream(reading.connection, f"SELECT * FROM {table}", size):
        writing.insert(table, rows)
        # This sends them, which would otherwise wait for the next query.
        writing.run("SELECT 1")
