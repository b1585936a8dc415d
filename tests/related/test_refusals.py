"""Shapes and keys that one ε cannot cover are refused before the spend, with a remedy."""

import polars as pl
import pytest

import synthgate as sg
from tests.related.tables import BANK, bank, stores, visits

CUSTOMERS, LOANS = BANK.values()
PLACE = pl.int_range(pl.len())
OPEN_LOANS = LOANS | {"public": True}


def refusal(real, spec, **options):
    with pytest.raises(sg.InputError) as raised:
        sg.fit(real, spec=spec, **options)
    assert not sg.Ledger().standings()
    return str(raised.value)


def changed(table, **columns):
    tables = bank(400)
    return tables | {table: tables[table].with_columns(**columns)}


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ({"loans": {"key": "loan"}}, "have no common parent"),
        ({"customers": CUSTOMERS | {"references": {"loans": "age"}}}, "form a cycle"),
        ({"customers": CUSTOMERS | {"references": {"customers": "age"}}}, "form a cycle"),
        ({"loans": OPEN_LOANS}, "whose keys it would publish"),
        ({"loans": LOANS | {"references": {"customers": "client"}}}, "names no column 'client'"),
        ({"loans": LOANS | {"key": ["loan", "amount"]}}, "if 'loan' is an identifier, put it last"),
        ({"loans": LOANS | {"drop": ["customer"]}}, "cannot be dropped"),
        ({"loans": LOANS | {"order": "rate"}}, "declare its `levels` from first to last"),
        ({"cards": LOANS}, "has no table 'cards'"),
    ],
)
def test_a_spec_that_does_not_fit(tables, reason):
    assert reason in refusal(bank(400), {"tables": BANK | tables})


def test_tables_of_nothing_but_keys():
    dropped = ["kind", "age", "rate", "amount"]
    assert "nothing but keys" in refusal(bank(400), {"tables": BANK}, drop=dropped)


def test_a_repeated_key_is_refused_even_where_orphans_are_dropped():
    real = changed("loans", loan=pl.col("loan").clip(2))
    spec = {"tables": BANK, "privacy": {"drop_rows_without_unit": True}}
    assert "2 rows of loans have the key of an earlier row" in refusal(real, spec)


def test_orphans_are_refused_and_the_remedy_leaves_them_out():
    is_orphan = PLACE % 4 == 0
    real = changed(
        "loans",
        customer=pl.when(is_orphan).then(-1).otherwise("customer"),
        rate=pl.when(is_orphan).then(pl.lit("lost")).otherwise("rate"),
    )
    message = refusal(real, {"tables": BANK})
    assert "is no key of customers" in message
    assert "drop_rows_without_unit = true" in message
    spec = {"tables": BANK, "privacy": {"drop_rows_without_unit": True}}
    assert {*sg.fit(real, spec=spec, no_dp=True).sample()["loans"]["rate"]} == {"fixed", "variable"}


def test_too_few_people_and_the_remedy_for_those_that_are_none():
    sales = stores(25, 80)
    real = {"stores": sales.select("store").unique(), "sales": sales}
    tables = {
        "stores": {"key": "store"},
        "sales": {"key": ["store", "day"], "references": {"stores": "store"}, "order": "day"},
    }
    assert "set `public = true` under [tables.stores]" in refusal(real, {"tables": tables})
    assert "pass --unit row and no --order" in refusal(sales, None, unit="store", order="day")
    tables = {
        "stores": {"key": "store", "public": True},
        "sales": {"references": {"stores": "store"}},
    }
    drawn = sg.fit(real, spec={"tables": tables}).sample()
    assert drawn["stores"].equals(real["stores"])
    assert {*drawn["sales"]["store"]} == {*sales["store"]}


def test_a_persons_key_gets_a_hint_at_the_order():
    assert "--unit patient to protect each with all their rows, with --order" in refusal(
        visits(400), None
    )


def test_a_message_names_the_place_in_the_spec_of_that_table():
    real = changed("loans", amount=pl.format("{}/02/2020", PLACE % 12 + 1))
    message = refusal(real, {"tables": BANK})
    assert message.startswith("In the table loans:")
    assert "[tables.loans." in message


def test_a_holdout_may_not_share_people(tmp_path):
    with pytest.raises(sg.InputError, match="200 keys of customers are in both"):
        sg.release(bank(400), tmp_path / "out", spec={"tables": BANK}, holdout=bank(200))
