"""What only a server has: passwords, other sessions, and a connection that can be lost."""

import socket
import threading
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path
from select import select
from urllib.parse import urlsplit

import polars as pl
import pytest
from adbc_driver_postgresql import dbapi

import synthgate as sg
from synthgate.data.source import Source
from synthgate.io.databases import reading
from synthgate.io.databases.postgres import parsed_url
from synthgate.io.databases.writing import NewTable, create_tables
from tests.postgres import PASSWORD

LONG = "CREATE TABLE t AS SELECT n, n % 7 AS m FROM generate_series(1, 100000) AS n"


@contextmanager
def cut_after(count, url):
    """The URL of a relay to the test's server, which hangs up once `count` bytes have passed."""
    port = urlsplit(url).port

    def relay():
        with suppress(OSError):
            while True:
                near, left = listener.accept()[0], count
                with near, socket.create_connection(("127.0.0.1", port)) as far:
                    while left and (data := (end := select([near, far], [], [])[0][0]).recv(left)):
                        (far if end is near else near).sendall(data)
                        left -= len(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.external
def test_a_connection_lost_during_the_read_spends_and_writes_nothing(new, cli):
    with cut_after(900_000, new("postgres").run(LONG)) as url:
        status, _, message = cli("release", url, "-o", "out")
    assert status == 2
    assert "Cannot read postgresql://127.0.0.1" in message
    assert "connection" in message
    assert not Path("out").exists()
    assert not sg.Ledger().standings()


@pytest.mark.external
def test_an_error_after_some_rows_is_not_the_end_of_the_table(new):
    address = new("postgres").run(LONG, "CREATE VIEW v AS SELECT 1 / (n - 90000) AS x FROM t")
    with pytest.raises(sg.InputError, match="division by zero"):
        sg.read_table(address, {"input": {"table": "v"}})


@pytest.mark.external
def test_a_connection_lost_during_a_load_leaves_no_table(new):
    database = new("postgres")
    tables = [
        NewTable(name, Source.of(pl.DataFrame({"n": range(rows)}), {}))
        for name, rows in (("short", 5), ("long", 100_000))
    ]
    refusal = pytest.raises(sg.InputError, match=r"Cannot write to .*connection")
    with cut_after(900_000, database.address) as url, refusal:
        create_tables(url, tables)
    assert database.tables == set()
    assert create_tables(database.address, tables) == {"short": 5, "long": 100_000}


@pytest.mark.external
@pytest.mark.parametrize("name", ["b", "of_b"])
def test_a_table_cannot_be_emptied_before_its_turn(new, name, monkeypatch):
    """PostgreSQL would show no row of it, even to an earlier snapshot."""
    database, read = new("postgres"), reading._read
    database.run("CREATE TABLE b AS SELECT 1 AS n", "CREATE VIEW of_b AS SELECT n FROM b")

    def read_after_emptying(*arguments):
        with pytest.raises(dbapi.Error, match="lock timeout"):
            database.run("SET lock_timeout = 1", "TRUNCATE b")
        return read(*arguments)

    monkeypatch.setattr(reading, "_read", read_after_emptying)
    assert sg.read_table(database.address, {"input": {"table": name}}).rows() == [(1,)]


@pytest.mark.external
def test_reading_cannot_write(new):
    address = new("postgres").run("CREATE SEQUENCE s", "CREATE VIEW v AS SELECT nextval('s') AS n")
    with pytest.raises(sg.InputError, match="read-only transaction"):
        sg.read_table(address, {"input": {"table": "v"}})


@pytest.mark.external
def test_schemas_partitions_and_materialised_views(new):
    address = new("postgres").run(
        "CREATE TABLE t (n INT) PARTITION BY LIST (n)",
        "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)",
        "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)",
        "INSERT INTO t VALUES (1), (2)",
        "CREATE SCHEMA old",
        "CREATE MATERIALIZED VIEW old.t AS SELECT 3 AS n",
    )
    assert sg.read_table(address).rows() == [(1,), (2,)]
    assert sg.read_table(address, {"input": {"table": "old.t"}}).rows() == [(3,)]


@pytest.mark.external
def test_a_refused_connection_does_not_show_the_password(server_url, monkeypatch):
    bare = server_url.replace(f":{PASSWORD}", "")
    for url, reason in (
        (f"{server_url}/absent", "does not exist"),
        (server_url.replace(PASSWORD, f"{PASSWORD}%21") + "/postgres", "authentication failed"),
        (f"{bare}/absent?password={PASSWORD}", "does not exist"),
        (f"{server_url}/postgres?sslmode=sometimes", "sslmode"),
    ):
        with pytest.raises(sg.InputError, match=reason) as caught:
            sg.read_table(url)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert reading.catalogue_of(f"{bare}/postgres") == []


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:top@secret@host/db",
        "postgresql://ann:top/secret@host/db",
        "postgresql://ann:top?secret@host/db",
        "postgresql://ann:top%secret@host/db",
        "postgresql://ann:top secret@host/db",
        "postgresql://ann:secret/db",
        "postgresql://host/db?password=top&secret",
        "postgresql:/ann:secret@host/db",
        "mysql://ann:secret@host/db",
        "host=host password=secret",
    ],
)
def test_a_url_that_could_be_misread_is_refused_without_quoting_it(url):
    with pytest.raises(sg.InputError, match="A server is given as") as caught:
        parsed_url(url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("words", [["verify"], ["sample", "-o", "x.csv"], ["key"], []])
def test_a_url_in_the_wrong_place_is_shown_without_its_password(cli, words):
    _, *said = cli(*words, "postgresql://ann:secret@host/db")
    assert "ann:***@host" in "".join(said)
    assert "secret" not in "".join(said)
