"""What every generator must do. A new generator joins by adding its name to GENERATORS."""

import math
import os
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from synthgate.codec.stored import dump
from synthgate.errors import InputError
from synthgate.expressions.regions import Region
from synthgate.model.model import Model, load_model
from synthgate.sampling import sampler
from tests.generators.fitted import GENERATORS, fit

ROWS = 4000


def where(present, values):
    return pl.Series(values).scatter(np.flatnonzero(~present), None)


@pytest.fixture(scope="module")
def real():
    rng = np.random.default_rng(0)
    paid, shop = rng.random(ROWS) < 0.6, rng.integers(2, size=ROWS)
    return pl.DataFrame(
        {
            "status": np.where(paid, "paid", "open"),
            "late_fee": where(~paid, rng.integers(500, 3000, ROWS) / 100),
            "branch": rng.choice(["00471", "08830", "51200"], ROWS),
            "children": rng.choice(5, ROWS, p=[0.55, 0.2, 0.15, 0.07, 0.03]).astype(np.uint16),
            "member": rng.random(ROWS) < 0.3,
            "insured": where(rng.random(ROWS) < 0.8, rng.random(ROWS) < 0.5),
            "dose": where(rng.random(ROWS) < 0.05, rng.choice([2.5, 5.0], ROWS)),
            "shop": np.array(["north", "south"])[shop],
            "size": np.where(rng.random(ROWS) < 0.2 + 0.6 * shop, "S", "L"),
            "colour": np.where(rng.random(ROWS) < 0.2 + 0.6 * shop, "red", "blue"),
            "salary": [*rng.integers(20_000, 90_000, ROWS - 1), 7_654_321],
            "job": [*rng.choice(["clerk", "nurse"], ROWS - 1), "falconer"],
            "closed": pl.Series([None] * ROWS, dtype=pl.Date),
            "born": [
                *(date(1950, 1, 1) + timedelta(int(d)) for d in rng.integers(0, 20_000, ROWS - 2)),
                *(date(1492, 8, 3), date(9999, 12, 31)),
            ],
        }
    )


@pytest.fixture(scope="module", params=GENERATORS)
def model(request, real):
    return fit(real, request.param)


@pytest.fixture(scope="module")
def rows(model):
    return model.sample(20_000, seed=0)


def share(frame, *tests):
    return frame.filter(*tests).height / frame.height


def test_output_has_the_names_order_types_and_precision_of_the_input(real, rows):
    assert rows.schema == real.schema
    assert set(rows["branch"]) == {"00471", "08830", "51200"}


def test_nulls_appear_where_and_as_often_as_in_the_input(real, rows):
    assert rows["closed"].null_count() == rows.height
    for name in real.columns:
        assert rows[name].is_null().mean() == pytest.approx(real[name].is_null().mean(), abs=0.025)
        assert rows[name].has_nulls() == real[name].has_nulls()


def test_a_null_keeps_its_tie(rows):
    assert ((rows["status"] == "paid") == rows["late_fee"].is_null()).mean() > 0.9


def test_every_value_of_a_small_count_keeps_its_share(real, rows):
    for value in range(5):
        expected = (real["children"] == value).mean()
        assert (rows["children"] == value).mean() == pytest.approx(expected, abs=0.025)


def test_no_tie_is_invented(model, rows):
    # A copula has one correlation a pair, which only approximates independence within a level.
    tolerance = 0.15 if model.generator.name == "copula" else 0.08
    for _, shop in rows.group_by("shop"):
        assert abs(np.corrcoef(shop["size"] == "S", shop["colour"] == "red")[0, 1]) < tolerance


def test_what_one_person_alone_has_is_in_neither_the_rows_nor_the_parameters(model, rows):
    assert "falconer" not in str(dump(Model, model).fields)
    assert "7654321" not in str(dump(Model, model).fields)
    assert not any((array == 7_654_321).any() for array in dump(Model, model).arrays.values())
    assert rows["salary"].max() < 1_000_000
    assert rows["born"].is_between(date(1800, 1, 1), date(2200, 1, 1)).all()


def test_conditions_give_exactly_the_rows_asked_for(model):
    assert model.sample(20, 0, "late_fee is null")["late_fee"].to_list() == [None] * 20
    assert model.sample(50, 0, "dose = 2.5")["dose"].to_list() == [2.5] * 50
    narrow = model.sample(200, 0, "salary between 50001 and 50005 and born < 1960-01-01")
    assert narrow["salary"].is_between(50_001, 50_005).all()
    assert narrow["born"].max() < date(1960, 1, 1)


@pytest.mark.parametrize("condition", ["branch = '99999'", "member is null", "closed > 2020-01-01"])
def test_an_impossible_condition_is_refused(model, condition):
    with pytest.raises(InputError, match=condition):
        model.sample(5, 0, condition)


def test_a_condition_gives_the_models_own_conditional_distribution(model, rows):
    expected = rows.filter(pl.col("colour") == "red", pl.col("size") == "S")
    got = model.sample(4000, 1, "colour = 'red' and size = 'S'")
    south = pl.col("shop") == "south"
    assert share(got, south) == pytest.approx(share(expected, south), abs=0.03)
    assert share(got, south) > 0.85


def test_the_probability_of_a_condition_is_its_share_of_a_sample(model, rows):
    within = {"size": Region(levels=frozenset("S")), "salary": Region(intervals=((0, 40_000),))}
    expected = share(rows, pl.col("size") == "S", pl.col("salary") <= 40_000)
    rng = np.random.default_rng(0)
    assert model.generator.probability(within, rng) == pytest.approx(expected, rel=0.12)
    assert model.generator.probability({"member": Region(null=True)}, rng) == 0


def test_a_saved_model_gives_the_same_rows_and_replicates(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.sample(500, seed=11).equals(model.sample(500, seed=11))
    assert not loaded.sample(500, seed=12).equals(model.sample(500, seed=11))
    assert (loaded.theta_ref, loaded.objective) == (model.theta_ref, model.objective)
    assert loaded.pooled == model.pooled
    ours, theirs = (each.replicates(1, np.random.default_rng(0))[0] for each in (model, loaded))
    assert ours.sample(50, seed=0).equals(theirs.sample(50, seed=0))


def test_replicates_spread_about_as_much_as_refits_would(model):
    replicates = model.replicates(12, np.random.default_rng(0))
    member = {"member": Region(levels=frozenset({"true"}))}
    shares = [each.generator.probability(member, np.random.default_rng(0)) for each in replicates]
    assert 0.2 < np.std(shares, ddof=1) / math.sqrt(0.3 * 0.7 / ROWS) < 4


def test_the_objective_is_recorded(model):
    objective = model.objective
    assert objective.divergence in ("kl", "js", "w1", "mmd")
    assert math.isfinite(objective.D)
    assert (objective.penalty, objective.R) == (1, 0)


@pytest.mark.parametrize("kind", GENERATORS)
def test_declared_levels_and_bounds_are_kept_to(kind):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.normal(0, 10, 1000), "s": rng.choice(list("abc"), 1000)})
    columns = {"x": {"bounds": [-5, 5]}, "s": {"levels": list("abc"), "nullable": False}}
    rows = fit(table, kind, columns=columns).sample(seed=0)
    assert rows["x"].is_between(-5, 5).all()
    assert set(rows["s"]) == set("abc")


@pytest.mark.parametrize("kind", ["copula", "autoregressive"])
def test_large_integers_lose_no_digit(kind):
    table = pl.DataFrame({"n": [7, None, 2**53 + 1] * 100})
    assert set(fit(table, kind).sample(seed=0)["n"]) == {7, None, 2**53 + 1}


FRESH_PROCESS = """
import polars as pl
from fitted import fit
table = pl.DataFrame({"a": list("xyz") * 99, "b": [1, 2, 5] * 99, "name": ["n"] * 297})
for kind in ("copula", "autoregressive"):
    rules = {"checks": ["if a = 'x' then b = 1"], "combinations": [{"columns": ["a", "b"]}]}
    model = fit(table, kind, seed=11, rules=rules)
    print(model.theta_ref, model.sample(50, 11, "a != 'y' or b = 2").write_csv())
"""


def test_one_seed_gives_one_table_in_two_fresh_processes():
    first, second = (
        subprocess.run(
            [sys.executable, "-c", FRESH_PROCESS],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parent,
            capture_output=True,
            check=True,
        ).stdout
        for hash_seed in "12"
    )
    assert first == second != b""


def random_column(rng, rows):
    whole = rng.integers(0, rng.choice([1, 3, 100]), rows)
    moments = [datetime(2031, 3, 1) + timedelta(hours=7.5 * int(n)) for n in whole]
    makers = [
        lambda: pl.Series(whole).cast(pl.Int8),
        lambda: pl.Series(whole * 10**15).cast(pl.UInt64),
        lambda: pl.Series(rng.standard_cauchy(rows)),
        lambda: pl.Series(whole / 10 - 3).cast(pl.Float32),
        lambda: pl.Series([Decimal(int(n)) / 4 for n in whole], dtype=pl.Decimal(38, 2)),
        lambda: pl.Series(whole % 2 == 0),
        lambda: pl.Series([f"é '{n}" for n in whole]),
        lambda: pl.Series([f"key{n}" for n in range(rows)]),
        lambda: pl.Series(moments).dt.date(),
        lambda: pl.Series(moments).dt.time(),
        lambda: pl.Series(moments).dt.cast_time_unit("ns"),
        lambda: (
            pl.Series(moments).dt.replace_time_zone("UTC").dt.convert_time_zone("America/Denver")
        ),
        lambda: pl.Series(moments) - moments[0],
    ]
    return where(rng.random(rows) >= rng.choice([0, 0, 0.3, 1]), rng.choice(makers)())


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", GENERATORS)
def test_any_schema_fits_saves_and_samples(kind, seed, tmp_path):
    rng = np.random.default_rng([seed, GENERATORS.index(kind)])
    names = rng.permutation(["a", "*", "^a$", "0", "net mass (kg)", "count", "key", "id", "名"])
    count = int(rng.choice([400, 1000] if kind == "marginal" else [30, 400]))
    table = pl.DataFrame({str(n): random_column(rng, count) for n in names[: rng.integers(1, 7)]})
    first = table.columns[0]
    rules = {"checks": [f"if `{first}` is null then `{table.columns[-1]}` is null"]}
    fit(table, kind, rules=rules).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    rows = model.sample(300, seed=0)
    assert (rows.height, rows.schema) == (300, table.schema)
    assert all(row[0] is not None or row[-1] is None for row in rows.rows())
    if first not in model.not_modelled and rows.get_column(first).null_count() < 300:
        assert not model.sample(9, 0, f"`{first}` is not null").get_column(first).has_nulls()


def test_halves_that_are_drawn_at_once_are_those_drawn_in_turn(model, monkeypatch):
    monkeypatch.setattr(type(model.generator), "draws_in_halves", True)
    monkeypatch.setattr(sampler, "_ROWS_TO_SHARE", 100)
    at_once = model.sample(20_001, seed=3)
    monkeypatch.setattr(sampler, "in_parallel", lambda *arguments: list(map(*arguments)))
    assert at_once.equals(model.sample(20_001, seed=3))
    assert at_once.height == 20_001
    assert not at_once[:100].equals(at_once[10_000:10_100])
