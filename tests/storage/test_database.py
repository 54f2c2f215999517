import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from meshd_nodes.mind.log.schema import open_database
from meshd_nodes.storage.database import Database
from meshd_nodes.storage.files import edit_schema
from meshd_protocol.errors import MeshError
from tests.devices import ROOT, pair

NOTES = ["CREATE TABLE notes (text)"]
DAMAGES = {
    "emptied": lambda data: b"",
    "cut to its header": lambda data: data[:100],
    "cut at a page": lambda data: data[:-1024],
    "cut in its last page": lambda data: data[:-10],
    "zeroed": lambda data: bytes(len(data)),
    "with a page zeroed": lambda data: data[:-1024] + bytes(1024),
    "overwritten with text": lambda data: b"not a database\n".ljust(len(data)),
}


@pytest.fixture
def path(tmp_path):
    with closing(Database(str(tmp_path / "notes.db"), NOTES)) as database:
        for _ in range(20):
            database.write("INSERT INTO notes VALUES (?)", "word " * 50)
    return tmp_path / "notes.db"


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_database_is_refused_by_name_and_left_as_it_is(path, damage):
    path.write_bytes(damaged := DAMAGES[damage](path.read_bytes()))
    with pytest.raises(MeshError, match="It is damaged") as refusal:
        Database(str(path), NOTES)
    assert (refusal.value.code, str(path) in refusal.value.message) == ("storage", True)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("emptied", [True, False], ids=["emptied", "deleted"])
def test_the_log_of_a_database_that_is_gone_is_neither_deleted_nor_adopted(path, emptied):
    crashed = path.with_name("crashed.db")
    with closing(Database(str(path), NOTES)) as database:
        database.write("INSERT INTO notes VALUES ('only in the log')")
        log = path.with_name("notes.db-wal").read_bytes()
    crashed.with_name("crashed.db-wal").write_bytes(log)
    if emptied:
        crashed.touch()
    with pytest.raises(MeshError, match="It is damaged"):
        Database(str(crashed), NOTES)
    assert crashed.with_name("crashed.db-wal").read_bytes() == log


def test_a_database_from_a_newer_meshd_or_in_use_is_not_called_damaged(path):
    with pytest.raises(MeshError, match="newer meshd"):
        Database(str(path), [])
    with closing(Database(str(path), NOTES)), pytest.raises(MeshError, match="other program"):
        Database(str(path), NOTES)


@pytest.mark.parametrize(
    "sql",
    ["SELECT newer(1)", "SELECT FROM", "CREATE VIRTUAL TABLE a USING absent", "SELECT ?"],
)
def test_a_statement_that_sqlite_refuses_is_not_called_damage(path, sql):
    with closing(Database(str(path), NOTES)) as database, pytest.raises(MeshError) as refusal:
        database.write(sql)
    assert "damaged" not in refusal.value.message
    assert f"SQLite here is {sqlite3.sqlite_version}" in refusal.value.message


def test_a_schema_in_a_newer_sqlites_syntax_is_not_called_damage(path):
    edit_schema(str(path), "UPDATE sqlite_master SET sql = sql || ' ?'")
    with pytest.raises(MeshError, match="Keep the file"):
        Database(str(path), NOTES)


NEWER_THAN_3_26 = re.compile(
    r"ON CONFLICT\s+DO UPDATE|RETURNING|\) STRICT|DROP COLUMN|MATERIALIZED|NULLS (FIRST|LAST)"
    r"|GENERATED ALWAYS|(RIGHT|FULL)( OUTER)? JOIN|VACUUM INTO|DISTINCT FROM|FILTER \(WHERE"
    r"|sqlite_schema|\b(iif|IIF|unixepoch|octet_length|concat_ws)\("
)


def test_no_sql_needs_more_than_the_sqlite_of_rhel_8():
    files = (file for folder in ("meshd", "nodes") for file in (ROOT / folder).rglob("*.py"))
    assert [file for file in files if NEWER_THAN_3_26.search(file.read_text("utf-8"))] == []


@pytest.mark.parametrize("added", ["", " ?"], ids=["as it is", "too new for any SQLite"])
def test_a_minds_database_of_0_1_0_becomes_one_that_an_old_sqlite_can_read(tmp_path, added):
    file = shutil.copy(ROOT / "tests/samples/0.1.0/mind.db", tmp_path)
    sql = f"'CREATE {added}' || substr(sql, 7)"
    edit_schema(file, f"UPDATE sqlite_master SET sql = {sql} WHERE name = 'list'")
    with closing(open_database(file)) as database:
        schema = "\n".join(row[0] or "" for row in database.read("SELECT sql FROM sqlite_master"))
        assert database.read("SELECT * FROM conversations")
    assert "CREATE TRIGGER list" in schema and not NEWER_THAN_3_26.search(schema)


def test_a_migration_keeps_the_rows_and_one_that_fails_changes_nothing(path):
    with pytest.raises(MeshError):
        Database(str(path), [*NOTES, "DELETE FROM notes; DROP TABLE missing"])
    with closing(Database(str(path), [*NOTES, "ALTER TABLE notes ADD seen DEFAULT 1"])) as newer:
        assert newer.read("SELECT sum(seen) FROM notes")[0][0] == 20


def test_steps_that_are_settled_together_happen_all_or_not_at_all(path):
    with closing(Database(str(path), NOTES)) as database:
        with pytest.raises(MeshError):
            database.settle_together({"DELETE FROM notes": [[]], "DELETE FROM missing": [[]]})
        assert len(database.read("SELECT * FROM notes")) == 20


def test_a_large_value_leaves_no_large_file_behind(path):
    with closing(Database(str(path), NOTES)) as database:
        row = database.write("INSERT INTO notes VALUES (zeroblob(16000000))").lastrowid
        database.settle("UPDATE notes SET text = NULL WHERE rowid = ?", row)
        database.shrink()
        database.write("INSERT INTO notes VALUES ('the log starts again')")
        assert path.stat().st_size < 100_000
        assert path.with_name("notes.db-wal").stat().st_size < 5_000_000


@pytest.fixture(scope="module")
def stopped(module_device, laptop):
    """A device with something in each database."""
    device = module_device("desk")
    pair(laptop, device)
    device.cli("run", "local", "--id", "first", "--", "true", check=True)
    device.cli("down", check=True)
    return device


@pytest.mark.parametrize("name", ["peers.db", "calls.db", "journal.db"])
@pytest.mark.parametrize("damage", ["emptied", "garbled"])
def test_a_daemon_names_its_damaged_database(stopped, tmp_path, name, damage):
    file = stopped.state / name
    shutil.copy(file, tmp_path)
    if damage == "emptied":
        file.write_bytes(b"")
    else:
        table, column = {"p": ("peers", "record"), "c": ("calls", "status")}.get(
            name[0], ("runs", "status")
        )
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(f"UPDATE {table} SET {column} = x'c1c1'")
    try:
        done = stopped.cli("wait", "first")
        assert done.returncode and str(file) in done.stderr and "It is damaged" in done.stderr
        assert damage != "emptied" or file.read_bytes() == b""
    finally:
        stopped.cli("down", "--force")
        shutil.copy(tmp_path / name, file)
