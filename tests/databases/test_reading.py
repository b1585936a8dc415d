import errno
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

import synthgate as sg
from synthgate.io.databases import reading
from synthgate.io.databases.reading import snapshots
from synthgate.io.reading import open_table

STRICT = ["duckdb", pytest.param("postgres", marks=pytest.mark.external)]


def test_values_are_read_by_their_declared_types(database):
    address = database.run(
        "CREATE TABLE t (n BIGINT, x DOUBLE PRECISION, price DECIMAL(8,2), zip VARCHAR(9), "
        "yes BOOLEAN, day DATE, seen TIMESTAMP)",
        "INSERT INTO t VALUES (9007199254740993, 2, 3, '00471', TRUE, '2030-01-31', "
        "'2030-01-31 23:59:58'), (-1, 0.30000000000000004, 0.25, 'NA', FALSE, '1999-12-01', "
        "'1999-12-01 00:00:01'), (NULL, 1e-300, NULL, NULL, NULL, NULL, NULL)",
    )
    assert sg.read_table(address).to_dict(as_series=False) == {
        "n": [2**53 + 1, -1, None],
        "x": [2.0, 0.1 + 0.2, 1e-300],
        "price": [3, 0.25, None],
        "zip": ["00471", "NA", None],
        "yes": [True, False, None],
        "day": [date(2030, 1, 31), date(1999, 12, 1), None],
        "seen": [datetime(2030, 1, 31, 23, 59, 58), datetime(1999, 12, 1, 0, 0, 1), None],
    }


@pytest.mark.parametrize("engine", STRICT)
def test_types_that_sqlite_lacks(new, engine):
    token = "0b7e7dee-87b4-4a2c-9d1e-5f0a3c6b8e21"
    address = new(engine).run(
        "CREATE TYPE mood AS ENUM ('low', 'high')",
        "CREATE TABLE t (seen TIMESTAMPTZ, ends DATE, clock TIME, span INTERVAL, token UUID, "
        "mood mood, wide NUMERIC(30,4), plain NUMERIC)",
        "INSERT INTO t VALUES ('2030-01-01 09:00:00+09', 'infinity', '08:30:00', '2 days 3 hours', "
        f"'{token}', 'high', 12345678901234567890.1234, 1.234)",
    )
    found = sg.read_table(address).row(0)
    moments = (datetime(2030, 1, 1, tzinfo=UTC), None, time(8, 30), timedelta(hours=51))
    assert found[:-1] == (*moments, token, "high", Decimal("12345678901234567890.1234"))
    assert float(found[-1]) == 1.234


def test_any_name_is_only_a_name(database):
    table, columns = 'a"; DROP TABLE kept; --', ["select", 'say "x"', "*", "Größe 5%?"]
    written = '"a""; DROP TABLE kept; --"'
    address = database.run(
        "CREATE TABLE kept (n INT)",
        f'CREATE TABLE {written} ("select" INT, "say ""x""" INT, "*" INT, "Größe 5%?" INT)',
        f"INSERT INTO {written} VALUES (1, 2, 3, 4)",
    )
    found = sg.read_table(address, {"input": {"table": table}})
    assert (found.columns, found.rows()) == (columns, [(1, 2, 3, 4)])
    assert database.tables == {"kept", table}


def test_a_table_must_be_named_if_there_are_several(database):
    address = database.run(
        "CREATE TABLE visits (n INT)",
        "CREATE TABLE wards (n INT)",
        "INSERT INTO visits VALUES (1), (7)",
        "CREATE VIEW long AS SELECT n FROM visits WHERE n > 5",
    )
    with pytest.raises(sg.InputError, match="has visits, wards; name a table"):
        sg.read_table(address)
    with pytest.raises(sg.InputError, match=r"no table 'visit'\. Did you mean 'visits'"):
        sg.read_table(address, {"input": {"table": "visit"}})
    assert sg.read_table(address, {"input": {"table": "LONG"}}).rows() == [(7,)]


def test_bytes_must_be_dropped(database):
    kind = "BYTEA" if database.engine == "postgres" else "BLOB"
    address = database.run(f"CREATE TABLE t (n INT, photo {kind})", "INSERT INTO t VALUES (1, 'a')")
    with pytest.raises(sg.InputError, match=r"'photo' is of type .* --drop"):
        open_table(address)
    assert open_table(address, sg.load_spec({"drop": ["photo"]})).collect().height == 1


def test_a_long_table_is_read_in_partitions(database, monkeypatch):
    monkeypatch.setattr(reading, "partition_rows", lambda _: 15_000)
    address = database.run(
        "CREATE TABLE t (n INT, word TEXT)",
        "INSERT INTO t WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE "
        "n < 199) SELECT 200 * a.n + b.n, 'w' || b.n FROM r a, r b",
    )
    frames = list(snapshots(address, ["t"])[0].source.frames())
    assert [len(each) for each in frames] == [15_000, 15_000, 10_000]
    rows = sorted((int(n), word) for each in frames for n, word in each.rows())
    assert rows == [(n, f"w{n % 200}") for n in range(40_000)]


def test_a_full_disk_during_the_read_is_reported_as_such(database, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    address = database.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1), (2), (3), (4)")
    monkeypatch.setattr(reading, "partition_rows", lambda _: 1)
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", no_room)
    with pytest.raises(sg.InputError, match="set TMPDIR"):
        sg.read_table(address)


def test_sqlite_keeps_every_digit_of_a_whole_number_beside_a_fraction(new):
    address = new("sqlite").run("CREATE TABLE t (n)", f"INSERT INTO t VALUES (0.5), ({2**53 + 1})")
    assert open_table(address).collect()["n"].to_list() == ["0.5", str(2**53 + 1)]


def test_sqlite_cells_that_are_not_of_their_columns_type(new):
    address = new("sqlite").run(
        "CREATE TABLE t (age INTEGER, wage REAL, anything)",
        "INSERT INTO t VALUES (30, 1.5, 1), (41.5, '', 2.5), ('', 2, '3')",
    )
    with pytest.raises(sg.InputError, match=r"holds 41.5.*type = \"float\""):
        sg.read_table(address)
    found = sg.read_table(address, {"columns": {"age": {"type": "float"}}})
    assert found.rows() == [(30, 1.5, 1), (41.5, None, 2.5), (None, 2, 3)]


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def test_a_write_during_the_read_is_not_seen(new, engine, monkeypatch):
    database, read = new(engine), reading._read
    address = database.run(
        *["PRAGMA journal_mode = WAL"] * (engine == "sqlite"),
        "CREATE TABLE a (n INT)",
        "CREATE TABLE b (n INT)",
        "INSERT INTO a VALUES (1)",
        "INSERT INTO b VALUES (1)",
    )

    def read_after_a_write(*arguments):
        database.run("UPDATE a SET n = n + 1", "UPDATE b SET n = n + 1")
        return read(*arguments)

    monkeypatch.setattr(reading, "_read", read_after_a_write)
    found = [int(each.source.collect().item()) for each in snapshots(address, ["a", "b"])]
    assert found == [1, 1]
    assert database.rows("SELECT n FROM b") == [(3,)]


def test_a_sqlite_file_that_is_being_written_is_refused(new, monkeypatch):
    database, connect = new("sqlite"), sqlite3.connect
    with closing(database.connect()) as writer:
        writer.executescript("CREATE TABLE t (n); BEGIN EXCLUSIVE")
        monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, timeout=0))
        with pytest.raises(sg.InputError, match="database is locked"):
            sg.read_table(database.address)


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_file_is_left_as_it_is_and_a_damaged_one_is_refused(new, engine):
    path = Path(new(engine).address)
    with pytest.raises(sg.InputError, match="no such file"):
        sg.read_table(path)
    path = Path(new(engine).run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)"))
    path = path.rename(path.with_name("a #1?.db"))
    before = path.read_bytes()
    assert sg.read_table(path).rows() == [(1,)]
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {path.name: before}
    for content in (before[: len(before) // 3], b"n,m\n1,2\n" * 100):
        path.write_bytes(content)
        with pytest.raises(sg.InputError, match="Cannot read"):
            sg.read_table(path)


def test_a_missing_driver_names_the_extra(new, monkeypatch):
    address = new("duckdb").run("CREATE TABLE t (n INT)")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(sg.InputError, match=r"\.\[sql\]"):
        sg.read_table(address)
