import json
import shutil
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.source import Source
from synthgate.io.databases.catalogue import Reference
from synthgate.io.databases.writing import NewTable, create_tables
from tests.databases.conftest import Scratch
from tests.postgres import PASSWORD
from tests.support import readable

WAIVED = {"severity": dict.fromkeys(["C40-201", "C40-202"], "warn")}
SHOP = {"Customer list", "products", "orders"}


def fill(database, people=500):
    rng = np.random.default_rng(0)
    kinds = enumerate(rng.choice(["firm", "person"], people).tolist())
    bought = [(n, *each) for n in range(people) for each in [("tea", 1), ("tea", 5)][: n % 3]]
    return database.run(
        'CREATE TABLE "Customer list" (id INT PRIMARY KEY, kind TEXT)',
        "CREATE TABLE products (sort TEXT, size INT, price DECIMAL(6,2), since DATE, "
        "PRIMARY KEY (sort, size))",
        'CREATE TABLE orders (customer INT REFERENCES "Customer list", sort TEXT, size INT, '
        "PRIMARY KEY (customer, sort, size), FOREIGN KEY (sort, size) REFERENCES products)",
        f'INSERT INTO "Customer list" VALUES {", ".join(map(str, kinds))}',
        "INSERT INTO products VALUES ('tea', 1, 2.5, '2030-01-31'), ('tea', 5, 9, NULL)",
        f"INSERT INTO orders VALUES {', '.join(map(str, bought))}",
    )


def released(address, folder):
    spec = {"severity": WAIVED["severity"] | {"links": "warn"}}
    options = {"spec": spec, "epsilon": 9, "public": "products", "home": folder / "home"}
    assert sg.release(address, folder / "out", **options)
    return folder / "out", folder / "home"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return released(fill(Scratch("sqlite", str(folder / "shop.db"))), folder)


def check_shop(database, counts):
    assert database.tables == SHOP
    assert counts == {n: database.rows(f'SELECT count(*) FROM "{n}"')[0][0] for n in SHOP}
    assert min(counts["orders"], counts["Customer list"]) > 300
    products = database.rows("SELECT sort, size, price, since FROM products ORDER BY size")
    assert [(*row[:2], float(row[2]), str(row[3])) for row in products] == [
        ("tea", 1, 2.5, "2030-01-31"),
        ("tea", 5, 9, "None"),
    ]
    for broken in (
        "INSERT INTO orders VALUES (-1, 'tea', 1)",
        "INSERT INTO orders SELECT min(customer), 'tea', 2 FROM orders",
        "INSERT INTO orders SELECT * FROM orders LIMIT 1",
    ):
        with pytest.raises(Exception, match=r"(?i)constraint"):
            database.run(broken)


def test_a_database_file_comes_back_as_one(shop):
    folder, home = shop
    assert sg.verify(folder, home=home)
    assert [file.name for file in folder.glob("synthetic*")] == ["synthetic.db"]
    assert "The database <code>synthetic.db</code>" in (folder / "README.html").read_text()
    with closing(Scratch("sqlite", str(folder / "synthetic.db")).connect()) as connection:
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
        assert len(connection.execute("PRAGMA foreign_key_list(orders)").fetchall()) == 3


def test_a_database_is_evaluated_against_its_release(shop):
    real, synthetic = shop[0].with_name("shop.db"), shop[0] / "synthetic.db"
    found = sg.evaluate(real, synthetic, public="products", metrics=["tv"])
    assert found["tv"].raw < 0.2


def test_a_release_is_loaded_with_its_keys_enforced(shop, database):
    check_shop(database, sg.load(shop[0], database.address, home=shop[1]))


@pytest.mark.external
def test_from_one_server_to_another_with_no_trace_of_the_password(new, tmp_path, cli, caplog):
    caplog.set_level("DEBUG", "synthgate")
    folder, home = released(fill(new("postgres")), tmp_path)
    assert {file.stem for file in folder.glob("synthetic/*.parquet")} == SHOP
    target = new("postgres")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYNTHGATE_HOME", str(home))
        status, output, message = cli("load", folder, target.address, "--json")
    assert status == 0
    check_shop(target, json.loads(output)["rows"])
    texts = [readable(file) for file in folder.rglob("*.*")]
    texts += [file.read_bytes().decode("latin-1") for file in home.rglob("*") if file.is_file()]
    assert PASSWORD not in "".join([*texts, output, message, caplog.text])


def test_nothing_is_overwritten(shop, database):
    database.run('CREATE TABLE "ORDERS" (n INT)', 'INSERT INTO "ORDERS" VALUES (1)')
    with pytest.raises(sg.InputError, match="already has a table 'orders'"):
        sg.load(shop[0], database.address, home=shop[1])
    assert (database.tables, database.rows('SELECT * FROM "ORDERS"')) == ({"ORDERS"}, [(1,)])


def test_a_release_that_does_not_verify_is_not_loaded(shop, cli, monkeypatch):
    with pytest.raises((sg.NotVerifiedError, sg.InputError), match="key"):
        sg.load(shop[0], "new.sqlite")
    monkeypatch.setenv("SYNTHGATE_HOME", str(shop[1]))
    shutil.copytree(shop[0], "changed")
    Scratch("sqlite", "changed/synthetic.db").run("DELETE FROM orders")
    status, _, message = cli("load", "changed", "new.sqlite")
    assert (status, "nothing was loaded" in message) == (1, True)
    assert not Path("new.sqlite").exists()
    assert cli("load", shop[0], shop[0] / "new.sqlite")[0] == 2
    assert cli("load", shop[0], "new.csv")[0] == 2
    assert "Customer list: " in cli("load", shop[0], "new.sqlite")[1]


@pytest.mark.parametrize("exists", [True, False])
def test_a_broken_key_leaves_no_table(database, exists):
    if exists:
        database.run("CREATE TABLE old (n INT)")
    parent, child = (Source.of(pl.DataFrame({"n": rows}), {}) for rows in ([1], [1, 2]))
    tables = [
        NewTable("a", parent, ("n",)),
        NewTable("b", child, references=(Reference("a", ("n",), ("n",)),)),
    ]
    with pytest.raises(sg.InputError, match=r"(?i)foreign key"):
        create_tables(database.address, tables)
    assert Path(database.address).exists() == (exists and database.engine != "postgres")
    assert database.tables == ({"old"} if exists else set())


def test_values_and_names_survive_a_load(database):
    frame = pl.DataFrame(
        {
            'say "x"; --': [2**53 + 1, None],
            "Größe": [0.1 + 0.2, 1e-300],
            "price": [Decimal("2.50"), Decimal("-0.05")],
            "zip": ["00471", ""],
            "yes": [True, False],
            "day": [date(2030, 1, 31), None],
            "seen": [datetime(2030, 1, 31, 8, 0, 0, 250_000), None],
            "sent": [datetime(2030, 1, 31, 8, tzinfo=UTC), None],
            "clock": [time(8, 30, 1), None],
            "span": [timedelta(hours=51), None],
        }
    )
    create_tables(database.address, [NewTable('a "b".c', Source.of(frame, {}))])
    if database.engine == "sqlite":
        frame = frame.with_columns(pl.col("span").dt.total_seconds())
    found = sg.read_table(database.address).cast({"price": pl.Decimal(9, 2)})
    assert found.to_dicts() == frame.to_dicts()


def test_a_release_of_a_text_file_is_loaded_with_its_types(new, tmp_path):
    rng, real, database = np.random.default_rng(0), tmp_path / "real.csv", new("duckdb")
    choices = (["00471", "51200"], ["1,5", "2,25"], ["03.04.2030", "25.04.2030"])
    rows = zip(*(rng.choice(each, 1000) for each in choices), strict=True)
    real.write_text("\n".join(["zip;total;day", *map(";".join, rows)]))
    assert sg.release(real, tmp_path / "out", spec=WAIVED, epsilon=9)
    assert list(sg.load(tmp_path / "out", database.address, table="sales")) == ["sales"]
    written = pl.read_csv(tmp_path / "out" / "synthetic.csv", separator=";", infer_schema=False)
    assert database.rows("SELECT * FROM sales") == [
        (code, float(total.replace(",", ".")), datetime.strptime(day, "%d.%m.%Y").date())
        for code, total, day in written.rows()
    ]
