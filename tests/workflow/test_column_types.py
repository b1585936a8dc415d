"""Columns that people type in their own way, from the real file to the released one."""

import csv
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.source import Origin
from synthgate.data.types import ColumnType
from synthgate.io.reading import read_back
from synthgate.io.writing import write_table
from tests.support import COPULA, OPEN, readable

ROWS = 12_000
FEW_HELD_OUT = {
    "tolerances": {"tv": 0.3, "w1": 0.5, "pair_tv": 0.5, "mmd": 0.5, "impossible": 1, "ties": 9}
}
SECRET = "ask Dr Quixote"


def typed(rows):
    rng = np.random.default_rng(0)
    age = rng.integers(0, 8, rows) * 8
    income = rng.normal(30_000 + 300 * age, 4_000).astype(int).astype(str).astype(object)
    income[age < 16] = "N"
    income[:3] = SECRET
    days = pl.Series(rng.integers(18_000, 19_000, rows), dtype=pl.Int32).cast(pl.Date)
    weight = rng.normal(70, 9, rows).round(1).astype(str)
    return pl.DataFrame(
        {
            "age": age,
            "income": income.tolist(),
            "weight": np.where(rng.random(rows) < 0.04, "unknown", weight),
            "opened": days.dt.to_string("%Y%m%d").cast(pl.Int64),
            "month": days.shuffle(0).dt.to_string("%Y%m").cast(pl.Int64),
            "took": [f"{m // 60}:{m % 60:02}:00" for m in rng.integers(0, 2_400, rows)],
            "diagnosis": rng.choice(["250.0", "250.00", "401.9"], rows),
            "label": rng.choice(["=1+1", "-", "+30"], rows),
        }
    )


def assert_right(rows, tie):
    """`rows` hold the cells of a released file, as text."""
    assert rows.columns == typed(3).columns
    is_child, has_code = rows["age"].cast(pl.Int64) < 16, rows["income"].eq_missing("N")
    assert has_code.mean() == pytest.approx(0.25, abs=0.04)
    assert has_code.filter(is_child).mean() > tie
    assert rows["income"].cast(pl.Int64, strict=False).mean() == pytest.approx(40_800, rel=0.05)
    assert rows["weight"].eq_missing("unknown").mean() == pytest.approx(0.04, abs=0.02)
    assert rows["weight"].cast(pl.Float64, strict=False).mean() == pytest.approx(70, abs=2)
    for name, coding in (("opened", "%Y%m%d"), ("month", "%Y%m")):
        days = sorted(datetime.strptime(cell, coding).date() for cell in rows[name].drop_nulls())
        assert date(2020, 4, 1) < days[len(days) // 2] < date(2021, 1, 1)
    assert rows["took"].str.contains(r"^[1-9]?[0-9]:[0-5][0-9]:00$").all()
    hours = rows["took"].str.extract("^([0-9]+)").cast(pl.Int64)
    assert (hours >= 24).mean() == pytest.approx(0.4, abs=0.06)
    assert set(rows["diagnosis"]) == {"250.0", "250.00", "401.9"}


def test_a_private_release_keeps_them(tmp_path):
    typed(ROWS).write_csv(tmp_path / "real.csv")
    private = sg.release(tmp_path / "real.csv", tmp_path / "out", spec=FEW_HELD_OUT)
    with (private.folder / "synthetic.csv").open(newline="") as file:
        rows = pl.DataFrame(list(csv.DictReader(file))).select(pl.all().replace("", None))
    assert_right(rows, tie=0.9)
    assert set(rows["label"]) == {"'=1+1", "-", "+30"}
    assert not any(SECRET in readable(p) for p in [private.model_path, *private.folder.iterdir()])


def test_a_release_of_stored_strings_without_privacy_keeps_them(tmp_path):
    real = typed(4_000)
    sg.fit(real, tmp_path / "model", spec=COPULA, **OPEN)
    rows = sg.load_model(tmp_path / "model").sample(seed=0)
    assert rows.schema == real.schema
    assert_right(rows.cast(pl.String), tie=0.6)  # a copula blurs any step; untied it is 0.25
    assert SECRET not in readable(tmp_path / "model")


@pytest.mark.parametrize("options", [{}, OPEN], ids=["private", "open"])
def test_rare_words_are_pooled_and_listed(tmp_path, options):
    rng = np.random.default_rng(0)
    doses = [*map(str, rng.integers(10, 900, 15_250)), *(f">{n}" for n in range(900, 1_650))]
    real = pl.DataFrame({"dose": rng.permutation(doses), "arm": rng.choice(["a", "b"], 16_000)})
    real.write_csv(tmp_path / "real.csv")
    result = sg.release(tmp_path / "real.csv", tmp_path / "out", spec=FEW_HELD_OUT, **options)
    cells = pl.read_csv(result.folder / "synthetic.csv", infer_schema=False)["dose"]
    share = pytest.approx(750 / 16_000, abs=0.02)
    assert cells.eq_missing("(other)").mean() == share
    assert result.manifest.dataset.columns[0].pooled == share
    assert not cells.str.contains(">").any()


@pytest.mark.parametrize("way", ["private", "open", "given"])
def test_a_column_of_placeholders_publishes_no_codes(tmp_path, way):
    rng, keys = np.random.default_rng(0), ["EMP-10442", "jsmith"]
    for name in ("real.csv", "given.csv", "held.csv"):
        ids = rng.permutation([*map(str, rng.integers(100_000, 103_000, 7_000)), *keys * 500])
        pl.DataFrame({"manager_id": ids, "x": rng.normal(size=8_000)}).write_csv(tmp_path / name)
    given = {"synthetic": tmp_path / "given.csv", "holdout": tmp_path / "held.csv"}
    options = {"private": {}, "open": OPEN, "given": OPEN | given}
    real, out = tmp_path / "real.csv", tmp_path / "out"
    result = sg.release(real, out, spec=FEW_HELD_OUT, **options[way] | {"unit": "row"})
    rows = pl.read_csv(out / "synthetic.csv")
    assert rows.columns == ["manager_id", "x"]
    assert rows["manager_id"].min() > 103_000
    for file in filter(None, [result.model_path, *out.iterdir()]):
        assert not any(key in readable(file) for key in keys)


def test_a_condition_can_name_a_code():
    model = sg.fit(typed(1_000)[:, :3], spec=COPULA, **OPEN)
    assert set(model.sample(200, 0, where="income = 'N'")["income"]) == {"N"}
    assert model.sample(200, 0, where="income != 'N'")["income"].cast(pl.Int64).count() == 200
    assert model.sample(200, 0, where="income > 40000")["income"].cast(pl.Int64).min() > 40_000
    halved = model.sample(200, 0, shares={"weight": {"unknown": 0.5}})
    assert (halved["weight"] == "unknown").sum() == 100


def test_a_rule_can_name_a_code():
    rules = {"rules": {"checks": ["if age < 16 then income = 'N'", "income is not null"]}}
    rows = sg.fit(typed(1_000)[3:, :2], spec=COPULA | rules, **OPEN).sample(seed=0)
    assert set(rows.filter(pl.col("age") < 16)["income"]) == {"N"}
    assert not rows["income"].has_nulls()


def test_evaluate_measures_numbers_and_codes_each_on_their_own():
    real = pl.DataFrame({"x": [*(str(n % 97) for n in range(600)), *["N"] * 400]})
    blanked = real.select(pl.col("x").replace("N", None))
    found = sg.evaluate(real, blanked, metrics=["tv", "w1"])
    assert found["w1"].parts["columns"]["x"].value == pytest.approx(0, abs=1e-9)
    assert found["tv"].parts["columns"]["x (code)"].value == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("name", ["real.csv", "real.txt", "real.xlsx"])
def test_a_table_too_large_to_hold_is_read_back_whatever_its_names(tmp_path, name):
    rows = pl.DataFrame({"2019 total": ["=1+1", "two\nlines", "Total"]})
    types = {"2019 total": ColumnType("text")}
    write_table([rows], tmp_path / name, types)
    assert read_back(tmp_path / name, types, Origin()).collect().equals(rows)
