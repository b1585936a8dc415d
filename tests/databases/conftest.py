"""Empty databases, each with a connection that does not go through synthgate."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import count

import duckdb
import pytest
from adbc_driver_postgresql import dbapi

from tests.postgres import server

_NUMBERS = count()


@dataclass(frozen=True)
class Scratch:
    engine: str
    address: str

    def connect(self):
        if self.engine == "postgres":
            return dbapi.connect(self.address, autocommit=True)
        if self.engine == "duckdb":
            return duckdb.connect(self.address)
        connection = sqlite3.connect(self.address, isolation_level=None, timeout=0)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def run(self, *statements):
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
        return self.address

    def rows(self, query):
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(query)
            return cursor.fetchall()

    @property
    def tables(self):
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if self.engine == "postgres":
            query = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'"
        return {name for (name,) in self.rows(query)}


@pytest.fixture(scope="session")
def server_url():
    with server() as url:
        yield url


@pytest.fixture
def new(request, tmp_path):
    def make(engine):
        name = f"scratch{next(_NUMBERS)}"
        if engine != "postgres":
            return Scratch(engine, str(tmp_path / f"{name}.{engine}"))
        url = request.getfixturevalue("server_url")
        Scratch(engine, f"{url}/postgres").run(f"CREATE DATABASE {name}")
        return Scratch(engine, f"{url}/{name}")

    return make


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.external)])
def database(request, new):
    return new(request.param)
