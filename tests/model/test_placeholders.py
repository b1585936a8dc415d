import ipaddress
import zipfile

import numpy as np
import polars as pl
import pytest

from synthgate.data.schema import Placeholder
from synthgate.data.types import ColumnType, type_of
from synthgate.model.model import load_model
from synthgate.sampling.placeholders import KINDS, distinct_values, fresh_values
from tests.generators.fitted import fit

TEXT = ColumnType("text")


def fresh(kind, column_type=TEXT, rows=1000):
    serials = np.arange(rows, dtype=np.uint64)
    return fresh_values(Placeholder(kind), serials, 12345, column_type, np.random.default_rng(0))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_varied_text_and_as_many_distinct_values_as_it_claims(kind):
    values = fresh(kind, rows=70_000)
    assert values.dtype == pl.String
    assert values.str.len_chars().min() > 0
    assert values.n_unique() >= (70_000 if distinct_values(Placeholder(kind), TEXT) else 100)


def test_contacts_lie_in_reserved_ranges():
    assert fresh("email").str.contains(r"^[a-z]+\.[a-z]+\.\d{10}@example\.org$").all()
    assert fresh("url").str.starts_with("https://example.org/").all()
    assert fresh("phone", rows=70_000).str.contains(r"^[2-9]\d\d-555-01\d\d( x1)?$").all()
    assert (fresh("phone", type_of(pl.Int64())) // 100 % 100_000 == 555_01).all()
    documentation = ipaddress.ip_network("2001:db8::/32")
    assert all(ipaddress.ip_address(text) in documentation for text in fresh("ip_address"))


@pytest.mark.parametrize(
    "dtype",
    [pl.Int8(), pl.UInt16(), pl.Int32(), pl.UInt64(), pl.Float32(), pl.Decimal(38, 2)],
    ids=str,
)
def test_numeric_identifiers_keep_their_type_and_avoid_small_numbers(dtype):
    rows = min(distinct_values(Placeholder("identifier"), type_of(dtype)), 30_000)
    values = fresh("identifier", type_of(dtype), rows)
    assert (values.dtype, values.n_unique()) == (dtype, rows)
    assert not values.cast(pl.Int64).is_between(0, rows - 1).any()


@pytest.mark.parametrize("kind", ["copula", "marginal"])
def test_nothing_of_an_identifier_reaches_the_output_or_the_model_file(kind, tmp_path):
    rows = range(3000)
    table = pl.DataFrame(
        {
            "id": [row + 1 for row in rows],
            "owner": [7_000_000 + row // 20 for row in rows],
            "name": ["Zebulon Quux", "Xanthe Quux"] * 1500,
            "email": [None if row % 4 == 0 else f"user{row}@example.org" for row in rows],
            "misc": [f"user{row}@example.org" for row in rows],
            "phone": ["020 7946 0001" if row < 120 else None for row in rows],
            "store_id": [row % 3 for row in rows],
            "street": ["paved", "gravel"] * 1500,
        }
    )
    model = fit(table, kind, unit="owner")
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"Quux" not in content
    assert b"@example" not in content
    assert list(model.not_modelled) == ["id", "owner", "name", "email", "misc", "phone"]
    output = model.sample(5000, seed=0)
    assert output.schema == table.schema
    for name in model.not_modelled:
        assert set(output[name]).isdisjoint(table[name].drop_nulls())
        assert name in model.made_up
    assert output["email"].null_count() / 5000 == pytest.approx(0.25, abs=0.04)
    assert output["id"].n_unique() == output["misc"].n_unique() == 5000
    assert set(output["store_id"]) == {0, 1, 2}
    assert set(output["street"]) == {"paved", "gravel"}


def test_a_table_of_150_000_labels_alone_gives_fresh_ones():
    table = pl.DataFrame({"label": [f"L{row}" for row in range(150_000)]})
    output = fit(table).sample(seed=0)["label"]
    assert output.n_unique() == 150_000
    assert set(output).isdisjoint(table["label"])


def test_a_unique_key_is_an_identifier_whatever_its_name():
    table = pl.DataFrame({"n": range(500), "name": ["a"] * 500, "x": [1, 2] * 250})
    rows = pl.concat(fit(table, rules={"unique": ["n", "name"]}).batches(30_000, 0, size=7000))
    assert rows["n"].n_unique() == rows["name"].n_unique() == 30_000


def test_codes_are_rolled_up_before_they_are_learnt():
    table = pl.DataFrame({"code": [f"{'EJ'[row % 2]}11.{row}" for row in range(1000)]})
    model = fit(table, columns={"code": {"prefix": 3}})
    assert set(model.sample(seed=0)["code"]) == set(model.prepare(table)["code"]) == {"E11", "J11"}


def test_a_model_shows_names_like_patterns_as_they_were_given(tmp_path):
    jobs = [f"job {n % 2 if n % 10 else n}" for n in range(1000)]
    table = pl.DataFrame({"*": [f"u{n}@example.org" for n in range(1000)], "^job$": jobs})
    fitted = fit(table)
    fitted.save(tmp_path / "model")
    for model in (fitted, load_model(tmp_path / "model")):
        assert (list(model.not_modelled), list(model.pooled)) == (["*"], ["^job$"])
