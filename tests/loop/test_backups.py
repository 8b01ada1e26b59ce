import threading

import pytest

import kwikbandit as kb
from kwikbandit.loop import backup, restore
from kwikbandit.loop.internals import runtime_of
from tests.loop.conftest import close_windows, eventually, teach, totals
from tests.loop.test_schema import restore as restore_released


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_backup_under_load_restores_all_that_was_acknowledged(database, slot, tmp_path, request, kind):
    teach(slot, "a", rounds=1)
    checkpoint, acknowledged, stop = slot.checkpoint(), [], threading.Event()

    def serve():
        while not stop.is_set():
            decision = slot.choose()
            slot.reward(decision.id, 1)
            acknowledged.append(decision.id)

    server = threading.Thread(target=serve)
    server.start()
    try:
        eventually(lambda: len(acknowledged) > 10)
        before = list(acknowledged)
        count = backup(database, tmp_path / "copy.db")
    finally:
        stop.set()
        server.join()
    assert [file.name for file in tmp_path.glob("*copy*")] == ["copy.db"]
    saved = (tmp_path / "copy.db").read_bytes()
    target = tmp_path / "new.db" if kind == "sqlite" else request.getfixturevalue("postgres").new_database()
    assert restore(tmp_path / "copy.db", target) == count >= 100 + len(before)
    assert (tmp_path / "copy.db").read_bytes() == saved
    with kb.connect(target, learn=False) as connection:
        restored = connection["home"]
        assert set(restored.reward_many(before, [0] * len(before))) == {"duplicate"}
        close_windows(restored)
        assert totals(restored)[0] == restored.status().decisions == count
        assert restored.predict() == restored.rebuild().predict()
        restored.roll_back(checkpoint)
        assert totals(restored)[0] == 100
        assert restored.choose()
        assert restored.history()[-1].kind == "create"


def test_nothing_but_an_unused_backup_is_overwritten(database, slot, tmp_path):
    copy, notes = tmp_path / "copy.db", tmp_path / "notes.txt"
    notes.write_text("mine, and long enough not to pass for an empty database" * 20)
    assert backup(database, copy) == 0
    slot.choose()
    assert backup(database, copy) == 1
    with pytest.raises(kb.InputError, match="has bandits already"):
        restore(copy, database)
    with pytest.raises(kb.Error, match="not a database"):
        restore(notes, tmp_path / "new.db")
    kb.connect(copy).close()
    for source, target, message in [
        (database, copy, "is in use or is not a backup"),
        (database, notes, "is in use or is not a backup"),
        (database, tmp_path / "nowhere" / "copy.db", "cannot write"),
        (database, "postgresql://host/name", "a backup is a file"),
        (tmp_path / "missing.db", tmp_path / "other.db", "there is no database"),
    ]:
        with pytest.raises(kb.InputError, match=message):
            backup(source, target)
    assert notes.read_text().startswith("mine")
    assert slot.status().decisions == 1


def test_a_restored_file_gets_its_write_ahead_log_on_first_use(database, slot, tmp_path):
    slot.choose()
    backup(database, tmp_path / "copy.db")
    restore(tmp_path / "copy.db", tmp_path / "new.db")
    with kb.connect(tmp_path / "new.db", learn=False) as connection:
        settings = "SELECT * FROM pragma_journal_mode, pragma_page_size, pragma_auto_vacuum"
        assert runtime_of(connection).database.run(settings) == [("wal", 512, 2)]


def test_a_backup_can_be_restored_into_an_empty_database_that_is_open(database, slot, tmp_path):
    slot.choose()
    backup(database, tmp_path / "copy.db")
    with kb.connect(tmp_path / "new.db", learn=False) as connection:
        restore(tmp_path / "copy.db", tmp_path / "new.db")
        assert connection["home"].status().decisions == 1


def test_a_backup_before_an_upgrade_leaves_the_schema_alone(database, tmp_path):
    restore_released("0.1.0.db", database, tmp_path)
    backup(database, tmp_path / "copy.db")
    for each in (database, tmp_path / "copy.db"):
        opened = kb.loop.schema.open_existing(each, read_only=True)
        assert kb.loop.schema.version(opened) == 1
        opened.close()
    restore(tmp_path / "copy.db", tmp_path / "new.db")
    with kb.connect(tmp_path / "new.db", learn=False) as connection:
        assert totals(connection["home"]) == (32, 11.5)


def test_a_script_may_start_with_a_backup(monkeypatch):
    monkeypatch.delattr(kb, "loop")
    assert kb.loop.backup is backup
