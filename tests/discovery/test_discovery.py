import math
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.codec.parts import ColumnPart
from synthgate.data.binning import POOLED
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.cells.exact.cells import exact_cells, number_cells
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.errors import InputError
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec


def discovered(frame, units=None, **columns):
    sample = OpenSample(frame, np.arange(frame.height) if units is None else units)
    types = {name: type_of(dtype) for name, dtype in frame.schema.items()}
    return exact_cells(
        sample, Table.declared(types, load_spec({"columns": columns})), np.random.default_rng(0)
    )


def round_trip(frame, units=None, **columns):
    found = discovered(frame, units, **columns)
    return found.codec.decode(found.codec.encode(found.open.frame), np.random.default_rng(0))


def cells_of(values, units=None):
    values = pl.Series(values)
    units = np.arange(len(values)) if units is None else units
    return number_cells(values, type_of(values.dtype), units, 128)


def random_numbers(rng, rows):
    numbers = rng.standard_t(rng.choice([1, 3, 30]), rows) * 10.0 ** rng.integers(-1, 5)
    numbers[rng.random(rows) < rng.choice([0, 0.3, 0.95])] = rng.choice(numbers)
    forms = [numbers, np.abs(numbers).round(2), numbers.astype(int), numbers.astype(int) * 25 + 3]
    return forms[rng.integers(len(forms))]


@pytest.mark.parametrize("seed", range(6))
def test_values_stay_inside_the_real_range_on_their_grid_and_spikes_stay_exact(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        rows = rng.choice([10, 15, 22, 35, 80, 600])
        numbers = random_numbers(rng, rows)
        cells = cells_of(
            numbers, rng.permutation(rows) if rows < 80 else rng.integers(60, size=rows)
        )
        drawn = cells.draw_numbers(cells.encode(pl.Series(numbers)), rng)
        assert numbers.min() <= drawn.min() <= drawn.max() <= numbers.max()
        if numbers.dtype.kind == "i" and (numbers % 25 == 3).all() and len(set(numbers)) > 4:
            assert (drawn % 25 == 3).all()
        if rows == 600 and np.mean(numbers == np.median(numbers)) > 0.9:
            assert np.mean(drawn == np.median(numbers)) > 0.85


@pytest.mark.parametrize("people", [1, 9])
def test_how_extreme_a_few_people_are_changes_nothing(people):
    salaries = np.random.default_rng(0).integers(20_000, 90_000, 2000)
    units = np.append(np.arange(2000), 2000 + np.arange(45) % people)
    first, second = (cells_of([*salaries, *[top] * 45], units) for top in (7_654_321, 10**12))
    assert first.highs.max() < 100_000
    for name in ("lows", "highs", "mass", "cell"):
        assert np.array_equal(getattr(first, name), getattr(second, name))


def test_no_edge_of_a_continuous_column_is_a_real_value():
    numbers = np.random.default_rng(0).lognormal(size=3000)
    cells = cells_of(numbers)
    assert not np.isin(numbers, [cells.lows, cells.highs]).any()


def test_a_long_tail_keeps_its_mean():
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(20):
        numbers = rng.lognormal(size=2000)
        cells = cells_of(numbers)
        errors.append(np.average(cells.lows + cells.highs, weights=cells.mass) / 2 - numbers.mean())
    standard_error = math.sqrt((math.e - 1) * math.e / 2000)
    assert abs(np.mean(errors)) < standard_error / 3


def test_a_level_needs_ten_units_however_many_rows_it_has():
    frame = pl.DataFrame({"job": ["clerk"] * 10 + ["falconer"] * 90 + ["nurse"] * 100})
    units = np.concatenate([np.arange(10), 10 + np.arange(90) % 9, 20 + np.arange(100)])
    assert set(round_trip(frame, units)["job"]) == {"clerk", "nurse", POOLED}
    assert discovered(frame, units).pooled == {"job": 0.45}


def test_a_column_of_rare_levels_is_pooled_whole():
    frame = pl.DataFrame({"note": [f"n{row}" for row in range(100)], "n": [1] * 100})
    assert set(round_trip(frame)["note"]) == {POOLED}


def test_declarations_are_obeyed():
    days = [date(2030, 1, 1) + timedelta(day) for day in range(300)]
    frame = pl.DataFrame({"s": ["a", "b", None] * 99 + ["rare"] * 3, "n": range(300), "day": days})
    rows = round_trip(
        frame,
        s={"levels": ["a", "rare"], "nullable": False},
        n={"levels": [3, 4]},
        day={"bounds": [days[50], days[99]]},
    )
    assert (set(rows["s"]), set(rows["n"])) == ({"a", "rare"}, {3, 4})
    assert rows["day"].is_between(days[50], days[99]).all()


def test_fewer_than_ten_values_need_bounds_or_become_null():
    frame = pl.DataFrame({"x": [1.5, 2.5, 9.5]})
    with pytest.raises(InputError, match=r"'x'.*declare its bounds"):
        discovered(frame)
    assert round_trip(frame, x={"bounds": [100, 200]})["x"].is_between(100, 200).all()
    assert round_trip(pl.DataFrame({"x": [1.5, None] * 9}))["x"].null_count() == 18


def test_filling_nulls_or_infinities_does_not_make_a_rare_value_common():
    numbers = [*np.random.default_rng(0).normal(size=30), 7654.321]
    frame = pl.DataFrame(
        {
            "job": ["clerk"] * 30 + ["falconer"] + [None] * 2000,
            "blank": numbers + [None] * 2000,
            "endless": numbers + [math.inf] * 2000,
        }
    )
    rows = round_trip(frame, job={"nullable": False}, blank={"nullable": False})
    assert set(rows["job"]) == {"clerk", POOLED}
    assert rows["blank"].is_between(-9, 9).all(ignore_nulls=False)
    assert rows["endless"].is_between(-9, 9).all()
    assert rows["endless"].null_count() == 2000


@pytest.mark.parametrize("rho", [math.inf, 50.0])
def test_both_methods_find_the_same_levels_and_only_the_exact_one_opens_its_rows(rho):
    frame = pl.DataFrame({"job": ["clerk"] * 700 + [f"job {n}" for n in range(300)]})
    dataset = Dataset.of(Source.of(frame, {"job": type_of(pl.String())}))
    curator = Curator(dataset, Account("training", rho, 1e-9))
    cells = discover_cells(curator, frame.height, np.random.default_rng(0))
    assert cells.codec.cells[ColumnPart("job")].levels == ("clerk", POOLED)
    assert cells.pooled == pytest.approx({"job": 0.3}, abs=0.01)
    assert isinstance(cells.sample, OpenSample) == math.isinf(rho)
