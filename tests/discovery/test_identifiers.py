"""The rows decide what a column is, in any language. Its name is a hint."""

import numpy as np
import polars as pl
import pytest
from faker import Faker

from synthgate.data.schema import Column, Table
from synthgate.data.text.cell_forms import PERSONAL, forms_of
from synthgate.data.types import type_of
from synthgate.discovery.roles.identifiers import ColumnValues, identifier_tests
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.schema import exact_table
from synthgate.spec import load_spec

ROWS = 2_000


def kinds(table, **spec):
    found = exact_table(pl.DataFrame(table), load_spec(spec)).placeholders
    return {name: placeholder.kind for name, placeholder in found.items()}


def made_up(provider, count, locale="en_US"):
    faker = Faker(locale)
    faker.seed_instance(0)
    return [getattr(faker, provider)() for _ in range(count)]


def drawn(values):
    return np.random.default_rng(0).choice(values, ROWS)


@pytest.mark.parametrize(
    ("name", "kind", "of"),
    [
        *((name, "identifier", "person") for name in ("patient_id", "CustomerID", "Account #")),
        *((name, "identifier", "person") for name in ("SSN", "id_customer", "hashed_user_id")),
        *((name, "identifier", "row") for name in ("Unnamed: 0", "row", "index", "rownames")),
        *((name, None, None) for name in ("*", "$", "%")),
        ("user", "identifier", "maybe person"),
        ("manager_id", "identifier", "other person"),
        ("caseid", "identifier", "record"),
        ("store_id", "identifier", None),
        ("E-Mail Address", "email", "person"),
        ("FirstName", "first_name", "other person"),
        ("phone2", "phone", None),
        ("doctor_notes", "text", None),
        *((name, None, None) for name in ("paid", "humid", "has_email", "cost_per_user", "hotel")),
        *((name, None, None) for name in ("product_name", "PhoneService", "customer_type")),
    ],
)
def test_what_a_name_suggests(name, kind, of):
    assert (hint_of(name).kind, hint_of(name).of) == (kind, of)


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        ("email", ["a.b@example.org", "Desk <desk+1@mail.example.com>", "é@example.org"]),
        ("phone", ["+44 20 7946 0958", "(415) 555-0142", "415.555.0142 x7", "020 7946 0958"]),
        ("ip_address", ["192.0.2.17", "2001:db8::1f3:7a"]),
        ("account", ["000-12-3456", "4111 1111 1111 1111", "GB82 WEST 1234 5698 7654 32"]),
        ("address", ["12 Example Street", "Musterstraße 5", "3 rue de l'Exemple"]),
    ],
)
def test_contacts_are_known_by_their_form(form, cells):
    assert forms_of(pl.Series(cells)).to_list() == [form] * len(cells)


def test_ordinary_labels_point_to_nobody():
    labels = [
        *("Santa Clara", "North Carolina", "Victoria Park", "Never married", "4 Wheel Drive"),
        *("Chicken Alfredo", "Native American", "2030-01-31", "10-20-30", "1.2.3", "100-200"),
        *("12 months or more", "E11.65", "United Kingdom", "Strongly agree", "90210-1234", "@home"),
    ]
    assert not forms_of(pl.Series(labels)).is_in(PERSONAL).any()


@pytest.mark.parametrize("locale", ["en_US", "fr_FR", "pl_PL", "ru_RU", "zh_CN", "ja_JP", "ko_KR"])
def test_full_names_are_known_in_any_language_and_jobs_and_colours_are_not(locale):
    table = {
        column: drawn(made_up(provider, 50, locale))
        for column, provider in zip("abc", ("name", "job", "color_name"), strict=True)
    }
    assert kinds(table) == {"a": "name"}


@pytest.mark.parametrize(
    "spell", [str.upper, str.lower, lambda name: ", ".join(name.split()[::-1])]
)
def test_full_names_are_known_however_they_are_written(spell):
    given, family = made_up("first_name", 50), made_up("last_name", 50)
    assert kinds({"x": drawn([spell(f"{a} {b}") for a, b in zip(given, family, strict=True)])})


@pytest.mark.parametrize(
    "name", ["name", "pid", "email", "phone", "user_id", "id", "notes", "address", "surname", "row"]
)
def test_a_few_common_values_are_data_whatever_the_name(name):
    assert not kinds({name: drawn(["aaa", "bbb", "ccc", "ddd"])})
    assert not kinds({name: drawn(range(7))})


def test_identifiers_and_free_text_are_known_without_a_name():
    rng = np.random.default_rng(0)
    table = {
        "Kundennummer": rng.permutation(ROWS) + 50_000,
        "référence": [f"K-{row:05}" for row in range(ROWS)],
        "備考": made_up("paragraph", ROWS),
        "Betrag": rng.integers(0, 10**6, ROWS),
        "Punkte": rng.integers(0, ROWS, ROWS),
        "Antwort": drawn([f"I would rather have option {n} than the others" for n in range(5)]),
    }
    assert kinds(table) == {"Kundennummer": "identifier", "référence": "identifier", "備考": "text"}


@pytest.mark.parametrize("name", ["Unnamed: 0", "row", "index", "column_1"])
def test_a_counter_is_known_even_in_a_sample_and_an_index_of_prices_is_not(name):
    rng = np.random.default_rng(0)
    assert kinds({name: rng.choice(10_000, 300, replace=False)}) == {name: "identifier"}
    assert not kinds({name: rng.integers(90, 400, ROWS)})


def test_a_few_given_names_beside_a_few_surnames_are_full_names():
    table = {"first_name": drawn(["Aaq", "Bbq"]), "last_name": drawn(["Ccq", "Ddq"])}
    assert kinds(table) == {name: name for name in table}


def test_the_spec_outranks_the_rows():
    table = {"a": drawn(made_up("safe_email", 20)), "b": drawn(["x", "y"])}
    declared = {"a": {"placeholder": False}, "b": {"placeholder": "company"}}
    assert kinds(table) == {"a": "email"}
    assert kinds(table, columns=declared) == {"b": "company"}


@pytest.mark.parametrize("name", ["mobile", "fax", "x_id"])
def test_numbers_with_fractions_are_measurements_whatever_their_name(name):
    whole = pl.DataFrame({name: [4155550100.0 + row for row in range(50)] + [None, float("nan")]})
    assert list(kinds(whole)) == [name]
    assert not kinds(whole / 8)


@pytest.mark.parametrize("name", ["x", "row", "id", "user_id", "phone", "surname"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Int64])
def test_one_row_moves_each_score_and_the_counts_of_forms_by_at_most_one(name, dtype):
    rng, moved = np.random.default_rng(0), 0
    candidate = identifier_tests(Table({name: Column(type_of(dtype()))}), load_spec(None), ROWS)[
        name
    ]
    pool = [None, "a@example.org", "two words", "4155550142", *map(str, range(-9, 20))]
    for _ in range(25):
        cells = pl.Series(rng.choice(pool[: rng.integers(2, 33)], 40).tolist(), dtype=pl.String)
        before, after = (
            ColumnValues(each.cast(dtype, strict=False)) for each in (cells[1:], cells)
        )
        moves = np.subtract(candidate.scores(before), candidate.scores(after))
        assert np.abs(moves).max() <= 1
        assert np.count_nonzero(moves) <= candidate.count
        assert np.abs(np.subtract(before.form_counts(), after.form_counts())).sum() == 1
        moved += moves.any()
    assert moved
