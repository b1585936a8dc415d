import re
import shlex
from pathlib import Path

import pytest

import synthgate as sg
from synthgate.cli.options import parse
from synthgate.data.layout import Layout
from synthgate.io.databases.writing import NewTable, create_tables
from synthgate.io.reading import open_table
from synthgate.workflow.catalogue import with_catalogue
from tests.related.tables import bank

SCHOOL = (
    "CREATE TABLE students (student INT PRIMARY KEY, keen BOOLEAN)",
    "CREATE TABLE courses (topic TEXT, term INT, PRIMARY KEY (topic, term))",
    "CREATE TABLE enrolments (who INT REFERENCES Students, term INT, topic TEXT, "
    "PRIMARY KEY (who, topic, term), "
    "FOREIGN KEY (topic, term) REFERENCES courses (topic, term))",
    "INSERT INTO students VALUES (1, TRUE)",
    "INSERT INTO courses VALUES ('art', 1)",
    "INSERT INTO enrolments VALUES (1, 1, 'art')",
)
SHOP = (
    "CREATE TABLE employees (id INT PRIMARY KEY, first_name TEXT, last_name TEXT, email TEXT)",
    "CREATE TABLE customers (id INT PRIMARY KEY, agent INT REFERENCES employees)",
    "CREATE TABLE products (id INT PRIMARY KEY, price REAL)",
    "CREATE TABLE orders (id INT PRIMARY KEY, customer INT REFERENCES customers, "
    "product INT REFERENCES products)",
    "CREATE TABLE refunds (id INT PRIMARY KEY, bought INT REFERENCES orders)",
    "INSERT INTO employees (id) VALUES (1)",
    "INSERT INTO customers VALUES (1, 1), (2, 1)",
    "INSERT INTO products VALUES (1, 9.5)",
    "INSERT INTO orders VALUES (1, 1, 1)",
)
STUDENTS = (SCHOOL[0], SCHOOL[3])


def tables_of(address, spec=None, **options):
    found = with_catalogue(address, sg.load_spec(spec), **options).tables
    return {name: (each.key, each.references, each.public) for name, each in found.items()}


def test_keys_and_references_need_no_spec(database):
    assert tables_of(database.run(*SCHOOL), public="courses") == {
        "students": (("student",), {}, False),
        "courses": (("topic", "term"), {}, True),
        "enrolments": (
            ("who", "topic", "term"),
            {"students": ("who",), "courses": ("topic", "term")},
            False,
        ),
    }


@pytest.mark.parametrize(
    ("statements", "root", "public"),
    [(SCHOOL, "students", "courses"), (SHOP, "customers", "products")],
)
def test_no_table_is_public_unasked_and_the_suggestion_works(new, statements, root, public):
    address = new("sqlite").run(*statements)
    with pytest.raises(sg.InputError, match="which tables are about people") as caught:
        tables_of(address)
    options = re.search(r"one person, pass (.*?)\. ", str(caught.value))[1]
    asked = parse(["release", address, *shlex.split(options)])
    spec = sg.load_spec(None).overridden("privacy", unit=asked.unit)
    layout = Layout.of(with_catalogue(address, spec, asked.table, asked.public).tables)
    assert (layout.root, layout.public) == (root, [public])


def test_a_child_alone_is_not_taken_for_one_row_a_person(new):
    address = new("sqlite").run(*SHOP)
    with pytest.raises(sg.InputError, match="--table customers, or pass --unit customer"):
        tables_of(address, table="orders")
    spec = with_catalogue(address, sg.load_spec({"privacy": {"unit": "customer"}}), "orders")
    assert (spec.input.table, spec.tables) == ("orders", {})
    assert spec.columns["id"].placeholder == "identifier"


def test_the_spec_adds_what_the_catalogue_lacks(new):
    address = new("sqlite").run(*STUDENTS, "CREATE TABLE marks AS SELECT 1 AS who")
    said = {"tables": {"marks": {"references": {"students": "who"}}}}
    assert tables_of(address, said)["marks"] == (None, {"students": ("who",)}, False)


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("t (id INT PRIMARY KEY, a INT REFERENCES students, b INT REFERENCES t)", "to itself"),
        ("t (id INT PRIMARY KEY, a INT REFERENCES students, b INT REFERENCES students)", "2 times"),
    ],
)
def test_a_reference_between_people_must_be_dropped(new, table, problem):
    address = new("sqlite").run(
        *STUDENTS, f"CREATE TABLE {table}", "INSERT INTO t VALUES (1, 1, 1)"
    )
    with pytest.raises(sg.InputError, match=rf"{problem}.* --drop t\.b"):
        tables_of(address)
    assert tables_of(address, {"drop": ["t.b"]})["t"][1] == {"students": ("a",)}


def test_a_table_on_its_own_cannot_refer_to_itself_either(new):
    address = new("sqlite").run("CREATE TABLE staff (id INT PRIMARY KEY, boss REFERENCES staff)")
    with pytest.raises(sg.InputError, match=r"to itself.* --drop boss\."):
        tables_of(address)
    assert tables_of(address, {"drop": ["boss"]}) == {}


def test_a_key_made_of_references_takes_in_the_parents(new):
    address = new("sqlite").run(
        *SCHOOL,
        "CREATE TABLE exams (exam INT PRIMARY KEY)",
        "CREATE TABLE results (who INT, topic TEXT, term INT, exam INT REFERENCES exams, "
        "PRIMARY KEY (who, exam), FOREIGN KEY (who, topic, term) REFERENCES enrolments)",
        "INSERT INTO exams VALUES (1)",
        "INSERT INTO results VALUES (1, 'art', 1, 1)",
    )
    spec = with_catalogue(address, sg.load_spec(None), public=["courses", "exams"])
    assert Layout.of(spec.tables).tables["results"].key == ("who", "exam", "topic", "term")


def test_an_empty_table_must_be_left_out(new):
    address = new("sqlite").run(*SCHOOL, "CREATE TABLE fines (who INT REFERENCES students)")
    with pytest.raises(sg.InputError, match=r"in fines; .* --table courses,enrolments,students\."):
        tables_of(address, public="courses")


def test_init_writes_the_declared_keys(new, cli):
    address = new("sqlite").run(*SCHOOL)
    assert cli("init", address, "--public", "courses", "-o", "all.toml")[0] == 0
    assert '[tables.students.columns."keen"]' in Path("all.toml").read_text()
    assert tables_of(address, "all.toml") == tables_of(address, public="courses")
    assert cli("init", address, "--table", "students", "-o", "one.toml")[0] == 0
    assert sg.load_spec("one.toml").input.table == "students"


def test_init_proposes_keys_where_none_is_declared(new, cli):
    address = new("duckdb").address
    create_tables(address, [NewTable(name, open_table(rows)) for name, rows in bank(200).items()])
    with pytest.raises(sg.InputError, match=r"No references are declared .* `synthgate init"):
        tables_of(address)
    assert cli("init", address, "-o", "spec.toml")[0] == 0
    assert tables_of(address, "spec.toml")["loans"][1] == {"customers": ("customer",)}


def test_budget_knows_a_database_by_its_private_tables(new, cli):
    sg.Ledger().spend("school", ["student", "keen", "who", "term", "topic"], 1, 0, "external")
    status, output, _ = cli("budget", "--table", new("sqlite").run(*SCHOOL), "--public", "courses")
    assert (status, "school" in output) == (0, True)


def test_orphans_stop_a_release_before_it_spends(new, cli):
    address = new("sqlite").run(
        "PRAGMA foreign_keys = OFF",
        *SCHOOL,
        "INSERT INTO enrolments VALUES (2, 1, 'art')",
    )
    status, _, message = cli("release", address, "-o", "out", "--public", "courses")
    assert status == 2
    assert "1 row of enrolments has a reference that is no key of students" in message
    assert not Path("out").exists()
    assert not sg.Ledger().standings()


def test_the_options_are_refused_for_a_file(cli, saved):
    status, _, message = cli("fit", saved("a,b\n1,2\n"), "-o", "m", "--table", "a")
    assert (status, "are for a database" in message) == (2, True)
