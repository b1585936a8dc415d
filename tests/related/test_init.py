"""`init` proposes keys, a unit and an order, and makes public only what it must."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.layout import Layout
from tests.related.tables import BANK, SCHOOL, bank, households, readings, school, visits


def proposed(tables):
    found = tomllib.loads(sg.starter_spec(tables))["tables"]
    found = {name: {k: v for k, v in own.items() if k != "columns"} for name, own in found.items()}
    Layout.of(sg.load_spec({"tables": found}).tables)
    return found


def with_staff(**columns):
    tables = bank(400)
    which = np.random.default_rng(0).integers(1, 41, tables["loans"].height)
    staff = pl.DataFrame({"desk_id": range(1, 41), **columns})
    return tables | {"loans": tables["loans"].with_columns(desk_id=which), "desks": staff}


def test_composite_keys_public_tables_and_the_order_are_found():
    results = SCHOOL["results"] | {"key": ["student", "subject", "term", "exam"]}
    assert proposed(school(400)) == SCHOOL | {"results": results}


def test_a_few_orphans_and_null_references_do_not_hide_a_reference():
    tables, place = bank(400), pl.int_range(pl.len())
    customer = pl.when(place < 5).then(-1).when(place % 10 > 0).then("customer")
    assert proposed(tables | {"loans": tables["loans"].with_columns(customer=customer)}) == BANK


def test_a_reference_under_another_name_is_found_by_its_values_and_marked():
    tables = bank(400, seed=3)
    tables["loans"] = tables["loans"].rename({"customer": "Halter"})
    assert proposed(tables)["loans"]["references"] == {"customers": "Halter"}
    assert "only the values match" in sg.starter_spec(tables)


def test_a_lookup_is_made_public_with_a_warning(caplog):
    assert proposed(with_staff(floor=[1, 2] * 20))["desks"] == {"key": "desk_id", "public": True}
    assert "as they go out unchanged: desks" in caplog.text


def test_a_table_that_may_be_of_people_is_never_made_public():
    found = proposed(with_staff(contact=[f"s{n}@example.org" for n in range(40)]))
    assert found == BANK | {"loans": BANK["loans"] | {"drop": ["desk_id"]}}


def test_the_spec_holds_no_value_or_count():
    one, other = (sg.starter_spec(bank(300 + 50 * seed, seed)) for seed in (1, 2))
    assert one == other


def test_tables_without_links_are_refused():
    tables = {"customers": bank(200)["customers"], "sums": pl.DataFrame({"x": [0.5, 1.25]})}
    with pytest.raises(sg.InputError, match="No table was found to refer to another"):
        sg.starter_spec(tables)


@pytest.mark.parametrize(
    ("make", "privacy"),
    [
        (visits, {"unit": "patient", "order": "day"}),
        (readings, {"unit": "patient", "order": "at"}),
        (households, {"unit": "household"}),
    ],
)
def test_one_table_gets_its_unit_and_an_order_if_it_has_one(make, privacy):
    assert tomllib.loads(sg.starter_spec(make(300)))["privacy"] == privacy


def test_a_workbook_or_a_folder_without_a_spec_is_sent_to_init(cli):
    from xlsxwriter import Workbook

    Path("bank").mkdir()
    with Workbook("bank.xlsx") as book:
        for name, frame in bank(200).items():
            frame.write_excel(book, name)
            frame.write_csv(f"bank/{name}.csv")
    for real in ("bank", "bank.xlsx"):
        status, _, message = cli("release", real, "-o", "out")
        assert status == 2
        assert f"`synthgate init {real} -o spec.toml`" in message
        assert proposed(real) == BANK
