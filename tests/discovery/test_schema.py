"""A run and a comparison get their types and roles from the same code."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.matching import match_columns
from synthgate.discovery.schema import discover_schema, exact_schema, uncompared_columns
from synthgate.discovery.types.exact import check_readable
from synthgate.io.reading import open_table
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec

ROWS = 2_000
SPEC = load_spec({"privacy": {"unit": "who"}})


@pytest.fixture
def source():
    rng = np.random.default_rng(0)
    table = {
        "who": np.arange(ROWS) // 2,
        "desk": rng.choice([f"desk{n}@example.org" for n in range(20)], ROWS),
        "pay": [*map(str, rng.integers(100, 900, ROWS - 300)), *["withheld"] * 300],
        "job": rng.choice(["cook", "clerk"], ROWS),
    }
    return open_table(pl.DataFrame(table))


def test_a_run_without_noise_and_a_comparison_find_the_same_types_and_roles(source):
    values, exact = exact_schema(source, SPEC)
    reasons = {name: each.reason for name, each in exact.placeholders.items()}
    assert reasons == {"who": "it identifies the privacy unit", "desk": "it is a contact"}
    assert list(exact.modelled.columns) == ["pay", "pay (code)", "job"]
    for types in (None, check_readable(source, SPEC)):
        run = discover_schema(Curator(Dataset.of(source)), SPEC, rows=ROWS, seed=0, types=types)
        assert (run.table.types, run.table.placeholders) == (exact.types, exact.placeholders)
        assert run.open().collect().equals(values.collect())


def test_exact_types_cannot_steer_a_private_run(source):
    curator = Curator(Dataset.of(source), Account("training", 1.0))
    with pytest.raises(AssertionError, match="steer"):
        discover_schema(curator, SPEC, rows=ROWS, seed=0, types=check_readable(source))


def test_a_stratum_is_compared_whatever_its_role_and_weights_are_not(source):
    spec = load_spec({"evaluation": {"strata": ["desk"], "weights": "who"}})
    assert uncompared_columns(exact_schema(source, spec)[1], spec) == {
        "who": "it holds the weights"
    }


def test_a_code_needs_ten_people_however_their_dropped_key_is_spelt():
    who = [*map(str, range(ROWS)), *"abcdefghi", *"ABCDEFGHI"]
    source = open_table(pl.DataFrame({"who": who, "x": ["1.5", *who[1:ROWS], *["secret"] * 18]}))
    for spelling, is_published in (("exact", True), ("loose", False)):
        spec = load_spec({"drop": ["who"], "privacy": {"unit": "who", "unit_spelling": spelling}})
        assert ("secret" in check_readable(source, spec)["x"].codes) == is_published


def test_only_a_true_companion_may_be_missing_from_another_table(source):
    assert match_columns(source, check_readable(source)).names == source.names
    with pytest.raises(sg.InputError, match=r"no column 'pay \(code\)'"):
        match_columns(source, dict.fromkeys(["pay", "pay (code)"]))


def test_a_column_whose_name_has_no_letters_is_compared():
    real = pl.DataFrame({"*": np.random.default_rng(0).integers(10**4, 10**6, ROWS), "k": "a"})
    doubled = pl.DataFrame({"*": real.to_series().to_numpy() * 2, "k": "a"})
    assert sg.evaluate(real, doubled, metrics="w1").result == "fail"


def test_bounds_that_do_not_fit_their_column_are_refused_by_a_comparison():
    table = pl.DataFrame({"day": pl.Series(np.arange(ROWS, dtype=np.int32) % 90).cast(pl.Date)})
    spec = {"columns": {"day": {"bounds": ["03/01/1970", "04/01/1970"]}}}
    with pytest.raises(sg.InputError, match="bounds"):
        sg.evaluate(table, table, metrics="tv", spec=spec)
