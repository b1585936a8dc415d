from itertools import islice

import numpy as np
import polars as pl
import pytest

from synthgate import load_model, read_table
from synthgate.errors import InputError
from tests.generators.fitted import fit


@pytest.fixture(scope="module")
def model():
    rng, rows = np.random.default_rng(0), 6000
    x = rng.integers(0, 100, rows)
    table = {
        "x": x,
        "y": x // 2 + rng.integers(0, 50, rows),
        "z": rng.integers(0, 100, rows),
        "colour": pl.Series(rng.choice(["red", "blue", "it's", ""], rows, p=[0.7, 0.1, 0.1, 0.1])),
        "email": [f"user{row}@example.org" for row in range(rows)],
    }
    frame = pl.DataFrame(table).with_columns(pl.col("colour").replace("", None))
    return fit(frame, rules={"checks": ["z >= 0"]})


@pytest.mark.parametrize(
    ("where", "test"),
    [
        ("x < 20 or y < 30", (pl.col("x") < 20) | (pl.col("y") < 30)),
        ("colour is null or z > 96", pl.col("colour").is_null() | (pl.col("z") > 96)),
        ("x > y + 20 or z = 5", (pl.col("x") > pl.col("y") + 20) | (pl.col("z") == 5)),
        ("x * z < 100", pl.col("x") * pl.col("z") < 100),
    ],
)
def test_a_condition_gives_what_filtering_a_large_sample_would(model, where, test):
    expected, got = model.sample(60_000, seed=1).filter(test), model.sample(6000, 2, where)
    assert got.filter(test).height == 6000
    for name in "xyz":
        assert got[name].mean() == pytest.approx(expected[name].mean(), abs=2)
    both = (pl.col("x") < 20) & (pl.col("y") < 30)
    assert got.filter(both).height / 6000 == pytest.approx(
        expected.filter(both).height / expected.height, abs=0.03
    )


def test_rare_branches_come_in_proportion_without_waiting_for_them(model):
    # About 2 in a million rows match, so rejection alone would be refused as too rare.
    rows = model.sample(3000, 0, "x = 99 and y = 50 and z = 3 or x = 99 and y = 50 and z in (8, 9)")
    assert (rows["z"] == 3).mean() == pytest.approx(1 / 3, abs=0.12)


def test_target_shares_are_met_exactly_in_one_table_and_along_a_stream(model):
    shares = {"colour": {"it's": 0.5, None: 0.2}}
    rows = model.sample(1000, 0, where="x > 50", shares=shares)
    assert ((rows["colour"] == "it's").sum(), rows["colour"].null_count()) == (500, 200)
    assert (rows["colour"] == "red").sum() == pytest.approx(300 * 7 / 8, abs=25)
    assert rows["x"].min() > 50
    assert rows["email"].n_unique() == 1000
    assert rows["colour"].head(100).n_unique() > 2
    stream = pl.concat(islice(model.batches(None, 0, shares={"x": {"7": 0.1}}, size=3), 100))
    assert (stream["x"] == 7).sum() == 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": "x > 5 and x < 3"}, "`x > 5 and x < 3` is impossible"),
        ({"where": "z < 0"}, "impossible under the rule `z >= 0`"),
        ({"where": "colour = 'green'"}, "`colour = 'green'` is impossible"),
        ({"where": "x is null"}, "`x is null` is impossible"),
        ({"where": "x * y < 0"}, r"`x \* y < 0` is impossible or too rare"),
        ({"where": "email = 'a'"}, "'email' is not modelled"),
        ({"where": ""}, "expected a column"),
        ({"shares": {"colour": {"red": 0.8, "blue": 0.8}}}, "add up to 1.6"),
        ({"shares": {"colour": {"red": float("nan")}}}, "numbers of at least 0"),
        ({"shares": {"colour": {"green": 0.5}}}, "'green'` is impossible"),
        ({"shares": {"color": {"red": 0.5}}}, "Did you mean 'colour'"),
        ({"shares": {"x": {"1 or true": 0.5}}}, "cannot be compared"),
        ({"rows": -1}, "whole number"),
        ({"seed": 1.5}, "whole number"),
    ],
    ids=str,
)
def test_what_cannot_be_sampled_is_refused_by_name(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.sample(**{"rows": 5} | arguments)


def test_no_rows_still_have_the_columns(model):
    assert model.sample(0).schema == model.sample(0, where="x > 3").schema == model.sample(1).schema


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_shares_conditions_and_rules_take_a_name_like_a_pattern(name, tmp_path):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({name: rng.choice(["u", "v"], 500), "a": rng.normal(size=500)})
    rules = {
        "checks": [f"if a > 1 then \"{name}\" = 'u'"],
        "unique": [[name, "a"]],
        "combinations": [{"columns": name}],
    }
    fit(table, rules=rules).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.sample(100, 0, shares={name: {"u": 0.2}})[name].to_list().count("u") == 20
    assert set(model.sample(50, 0, where="a > 1")[name].to_list()) == {"u"}
    assert f"combinations of ({name})" in model.rules.violations(model.draw(5, rng).frame)
    model.save_partitions(tmp_path / "rows", 10, 0, where=f"\"{name}\" = 'v'")
    assert read_table(tmp_path / "rows")[name].to_list() == ["v"] * 10


def test_a_rare_condition_on_a_derived_column_gives_the_rows_that_filtering_would():
    rng = np.random.default_rng(0)
    price, qty = rng.lognormal(2, 0.6, 2000).round(2), rng.integers(1, 6, 2000)
    table = pl.DataFrame({"price": price, "qty": qty, "total": (price * qty).round(2)})
    model = fit(table, rules={"checks": ["total = price * qty"]})
    filtered = model.sample(400_000, 1).top_k(2_000, by="total")
    rows = model.sample(2_000, 2, where=f"total >= {filtered['total'].min()}")
    assert rows["qty"].mean() == pytest.approx(filtered["qty"].mean(), abs=0.06)
